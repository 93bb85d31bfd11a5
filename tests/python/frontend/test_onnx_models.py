"""Exports of the common model families, against PyTorch in float64."""

import numpy as np
import onnx_families
import onnx_runs
import pytest

import aoe

# A family, whether to use the exporter based on torch.export, and an opset or None for the default.
QUICK = [("unet", False, 11), ("vit", False, 17)]
COSTLY = [
    *((family, False, 17) for family in onnx_families.FAMILIES if family != "vit"),
    *((family, True, None) for family in onnx_families.FAMILIES),
    *((family, False, 9) for family in ("resnet", "shufflenet", "squeezenet")),
    *((family, True, 23) for family in ("bert", "llama")),
    ("swin", False, 11),
]


def relative_error(got, wanted):
    assert got.shape == wanted.shape
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize(
    ("family", "dynamo", "opset"),
    [*QUICK, *(pytest.param(*each, marks=pytest.mark.slow) for each in COSTLY)],
)
def test_family(family, dynamo, opset, tmp_path):
    model, inputs = onnx_families.make(family)
    path = tmp_path / "model.onnx"
    wanted = onnx_families.export(model, inputs, path, dynamo=dynamo, opset_version=opset)
    feed = {f"x{i}": x.numpy() for i, x in enumerate(inputs)}
    (got,) = aoe.Session(onnx_runs.convert(path)).run(None, feed)
    assert relative_error(got, wanted) < 1e-5


@pytest.mark.slow
def test_minilm_from_the_hub(tmp_path):
    import onnxruntime
    from huggingface_hub import hf_hub_download

    path = tmp_path / "model.onnx"
    path.symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    ids = np.random.default_rng(0).integers(30000, size=(2, 24))
    mask = (np.arange(24) < [[24], [17]]).astype(np.int64)
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 1 - mask}
    (got,) = aoe.Session(onnx_runs.convert(path, "--input_shape", "input_ids:2,24")).run(None, feed)
    assert relative_error(got, onnxruntime.InferenceSession(path).run(None, feed)[0]) < 1e-5
