"""`aoe test` after `--precision_mode`, and samples that cannot show an error."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnx_runs
import pytest
from command_line import atc, run
from onnx import numpy_helper

import aoe

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")


def save_model(path, weights):
    model = onnx_runs.parse("float[1, 2048] x", "y = MatMul(x, w)  best = ArgMax<axis = 1>(y)")
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    onnx.save(model, path)


def save_samples(inputs):
    Path("samples").mkdir()
    for index, x in enumerate(inputs):
        np.savez(f"samples/{index}.npz", x=x)


def test_a_mixture_is_judged_by_its_own_limit_over_all_samples():
    random = np.random.default_rng(0)
    weights = random.standard_normal((2048, 2048), np.float32)
    save_model("m.onnx", weights)
    save_model("other.onnx", weights * 1.2)
    inputs = random.standard_normal((8, 1, 2048), np.float32)
    save_samples(inputs)
    mode = ("--precision_mode=allow_mix_precision", "--max_error=0.05", "--time_budget=10")
    printed = atc("--model=m.onnx", "--output=m", "--samples=samples", *mode).stdout
    described = json.loads(atc("--mode=1", "--om=m.om").stdout)
    test = ("test", "--model=m.om", "--golden=m.onnx")
    if "Precision: unchanged" in printed:
        assert "precision_mode" not in described
        pytest.skip("no mixture was faster in this run")
    assert (described["precision_mode"], described["max_error"]) == ("allow_mix_precision", 0.05)

    printed = run(*test, "--samples=samples").stdout
    session = aoe.Session("m.om")
    got, exact = [session.run(None, {"x": x})[0] for x in inputs], np.float64(inputs) @ weights
    error = np.linalg.norm(got - exact) / np.linalg.norm(exact)
    assert float(re.search("relative error (.*?),", printed)[1]) == pytest.approx(error, rel=0.06)
    assert "best int64 [1,1]: not compared" in printed
    run(*test[:2], "--golden=other.onnx", "--samples=samples", status=1)
    run(*test, "--threshold=1e-4", status=1)
    assert "Give --samples or --input" in run(*test, status=2).stderr


@pytest.mark.parametrize(
    ("weight", "element", "warning"),
    [(0, 1, 'the output "y" is zero'), (1, np.nan, 'int8 is not tried for the layer "y"')],
)
def test_samples_that_mislead_get_a_warning(weight, element, warning):
    save_model("m.onnx", np.full((2048, 32), weight, np.float32))
    inputs = np.random.default_rng(0).standard_normal((8, 1, 2048), np.float32)
    inputs[..., 5] = element
    save_samples(inputs)
    mode = ("--precision_mode=allow_mix_precision", "--time_budget=10")
    assert warning in atc("--model=m.onnx", "--output=m", "--samples=samples", *mode).stderr


def test_bfloat16_is_measured_on_samples_without_an_output():
    save_model("m.onnx", np.ones((2048, 32), np.float32))
    save_samples([np.ones((1, 2048), np.float32)])
    mode = ("--precision_mode=allow_fp32_to_bf16", "--max_trials=1", "--report=r.json")
    run("--model=m.onnx", "--samples=samples", *mode)
    precision = json.loads(Path("r.json").read_text())["precision"]
    assert (precision["error"], precision["samples"]) == (0, 1)
