"""Writes a pretrained model as float.onnx and as quantised.onnx, with inputs to run them on."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime import quantization
from onnxruntime.quantization import matmul_nbits_quantizer
from sklearn.datasets import load_sample_images
from torchvision.transforms import v2

Feeds = dict[str, Any]

TIMM_NAMES = {"resnet50": "resnet50.a1_in1k", "mobilenet_v2": "mobilenetv2_100.ra_in1k"}
MINILM = "Xenova/all-MiniLM-L6-v2"
TOKENS = 128
IMAGES = 32  # For calibration, and as many again for the error.
# English prose that every checkout has.
TEXT = Path(__file__).parents[3] / "LICENSE"


def sums_saturate() -> bool:
    """Without VNNI, the peers' x86 kernels overflow 16 bits unless weights have only 7 bits."""
    flags = Path("/proc/cpuinfo").read_text().split()
    return "avx2" in flags and not {"avx512_vnni", "avx_vnni"} & set(flags)


def photo_batches(batch: int) -> Iterator[Feeds]:
    """Endless, seeded random crops of the two photographs that come with scikit-learn."""
    photos = [torch.tensor(image).permute(2, 0, 1) / 255 for image in load_sample_images().images]
    normalise = v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    crop = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), normalise])
    torch.manual_seed(0)
    while True:
        crops = [crop(photos[i]) for i in torch.randint(len(photos), (batch,))]
        yield {"x": torch.stack(crops).numpy()}


def export(model: torch.nn.Module, feeds: Feeds, file: Path) -> None:
    inputs = tuple(map(torch.from_numpy, feeds.values()))
    names = list(feeds)
    torch.onnx.export(
        model.eval(), inputs, file, input_names=names, external_data=False, verbose=False
    )


class CalibrationReader:
    """What ONNX Runtime's quantiser reads its samples from."""

    def __init__(self, samples: list[Feeds]) -> None:
        self.samples = iter(samples)

    def get_next(self) -> Feeds | None:
        return next(self.samples, None)


def write_classifier(name: str, batch: int, folder: Path) -> list[Feeds]:
    """Static int8 in QDQ form, with a scale for each output channel."""
    import timm

    batches = photo_batches(batch)
    samples, held_out = ([next(batches) for _ in range(max(1, IMAGES // batch))] for _ in range(2))
    export(timm.create_model(TIMM_NAMES[name], pretrained=True), samples[0], folder / "float.onnx")
    quantization.quant_pre_process(
        folder / "float.onnx", folder / "prepared.onnx", skip_symbolic_shape=True
    )
    quantization.quantize_static(
        folder / "prepared.onnx",
        folder / "quantised.onnx",
        CalibrationReader(samples),
        per_channel=True,
        reduce_range=sums_saturate(),
        activation_type=quantization.QuantType.QUInt8,
    )
    return held_out


def token_ids(repository: str, count: int) -> Any:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    text = " ".join(TEXT.read_text().split())
    return tokenizer(text, truncation=True, max_length=count, return_tensors="np")["input_ids"]


def write_minilm(folder: Path) -> list[Feeds]:
    """Both files as they are published. The quantised one is dynamic int8."""
    from huggingface_hub import hf_hub_download

    for theirs, ours in (("model", "float"), ("model_quantized", "quantised")):
        shutil.copyfile(hf_hub_download(MINILM, f"onnx/{theirs}.onnx"), folder / f"{ours}.onnx")
    ids = token_ids(MINILM, TOKENS)
    return [{"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}]


class DecoderStep(torch.nn.Module):
    """One token's logits, given the keys and values of the earlier tokens."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor, past: torch.Tensor) -> torch.Tensor:
        import transformers

        cache = transformers.DynamicCache()
        for index, layer in enumerate(past):
            cache.update(layer[0], layer[1], index)
        logits: torch.Tensor = self.model(ids, past_key_values=cache).logits
        return logits


def write_smollm2(folder: Path) -> list[Feeds]:
    """One step after `TOKENS` tokens, with 4-bit weights in blocks of 32 (`MatMulNBits`)."""
    import transformers

    repository = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    ids = token_ids(repository, TOKENS + 1)
    with torch.no_grad():
        layers = model(torch.from_numpy(ids[:, :-1])).past_key_values.layers
    past = torch.stack([torch.stack([layer.keys, layer.values]) for layer in layers])
    feeds = {"ids": ids[:, -1:].copy(), "past": past.numpy()}
    export(DecoderStep(model), feeds, folder / "float.onnx")
    # The export transposes each weight at run time, and the quantiser takes only constants.
    quantization.quant_pre_process(
        folder / "float.onnx", folder / "prepared.onnx", skip_symbolic_shape=True
    )
    quantiser = matmul_nbits_quantizer.MatMulNBitsQuantizer(
        onnx.load(folder / "prepared.onnx"), block_size=32, is_symmetric=True, accuracy_level=4
    )
    quantiser.process()
    onnx.save(quantiser.model.model, folder / "quantised.onnx")
    return [feeds]


def write_expected(model: Path, samples: list[Feeds], folder: Path) -> None:
    """Writes inputs.npz, and the model's first output as expected.npy."""
    stacked = {key: np.stack([feeds[key] for feeds in samples]) for key in samples[0]}
    np.savez(folder / "inputs.npz", allow_pickle=False, **stacked)
    session = onnxruntime.InferenceSession(model)
    np.save(folder / "expected.npy", [session.run(None, feeds)[0] for feeds in samples])


def write(name: str, batch: int, folder: Path) -> None:
    if name in TIMM_NAMES:
        samples = write_classifier(name, batch, folder)
    else:
        samples = {"minilm": write_minilm, "smollm2": write_smollm2}[name](folder)
    write_expected(folder / "float.onnx", samples, folder)
