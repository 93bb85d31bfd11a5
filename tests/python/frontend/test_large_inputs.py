"""Large graphs, masks, constants and JSON files. tools/bench/graph_size.py times them."""

import json
import os
import signal
import subprocess

import numpy as np
import onnx_runs
import pytest
from command_line import AOE, atc, run, subgraphs_in
from onnx_runs import RefusedError, parse

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")


def test_large_masks_are_not_stored(tmp_path):
    text = """upper = Trilu(x)
              lower = Trilu<upper=0>(x, k)
              whole = Trilu(n, k)
              _eye = EyeLike<k=-2>(x)
              shifted = Add(x, _eye)"""
    model = parse("float[700,600] x, int64[2,700,600] n, int64 k", text)
    random = np.random.default_rng(0)
    x = random.standard_normal((700, 600), np.float32)
    x[3, 1] = np.nan
    n = random.integers(2**60, size=(2, 700, 600))
    results = onnx_runs.run(model, {"x": x, "n": n, "k": np.array(-5)}, tmp_path)
    eye = np.eye(700, 600, -2, np.float32)
    for got, wanted in zip(
        results, [np.triu(x), np.tril(x, -5), np.triu(n, -5), x + eye], strict=True
    ):
        np.testing.assert_array_equal(got, wanted, strict=True)
    assert (tmp_path / "model.om").stat().st_size < x.size / 2


def test_a_large_causal_mask_is_not_stored(tmp_path):
    inputs = "float[1,1,400,8] q, float[1,1,200,8] past"
    model = parse(inputs, 'y, _k, _v = Attention<is_causal=1>(q, q, q, "", past, past)', 23)
    random = np.random.default_rng(0)
    q, past = (random.standard_normal((1, 1, n, 8), np.float32) for n in (400, 200))
    (y,) = onnx_runs.run(model, {"q": q, "past": past}, tmp_path)
    keys = np.concatenate([past, q], 2).astype(np.float64)
    weights = np.tril(np.exp(q @ keys.mT / 8**0.5), 200)
    np.testing.assert_allclose(y, weights / weights.sum(3, keepdims=True) @ keys, atol=1e-5)
    assert (tmp_path / "model.om").stat().st_size < weights.size


@pytest.mark.parametrize(
    "node",
    [
        "Tile(_one, _size)",
        "Expand(_one, _size)",
        "ConstantOfShape<value=uint8[1]{1}>(_size)",
        "Range(_start, _size, _step)",
        "OneHot(_start, _size, _two)",
    ],
)
def test_a_huge_constant_is_refused_by_name(node, tmp_path):
    text = f"""_one = Constant<value_floats=[1.0]>()
               _two = Constant<value_floats=[0.0, 1.0]>()
               _start = Constant<value_int=0>()
               _step = Constant<value_int=1>()
               _size = Constant<value_ints=[{2**30}]>()
               [huge] y = {node}"""
    with pytest.raises(RefusedError, match=r'node "huge": .* limit .* 2\^28 elements'):
        onnx_runs.run(parse("", text), {}, tmp_path)


def test_a_json_array_of_a_million_objects_is_read(tmp_path):
    # A parser that is quadratic in the number of objects would take minutes.
    (tmp_path / "many.json").write_text(json.dumps([{}] * 1_000_000))
    result = atc("--singleop", tmp_path / "many.json", "--output=out", status=2)
    assert 'entry 0: it lacks the field "op"' in result.stderr


@pytest.mark.parametrize(
    ("program", "number"), [("atc", signal.SIGTERM), ("atc", signal.SIGHUP), ("aoe", signal.SIGINT)]
)
def test_a_signal_ends_a_run_that_is_still_reading(program, number):
    # Nothing is ever written to this pipe, so only the signal can end the reading.
    os.mkfifo("ops.json")
    command = [
        AOE.with_name(program),
        "--singleop=ops.json",
        "--output=out",
        "--report=report.json",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            with open("ops.json", "w"):
                process.send_signal(number)
                assert process.wait(120) == 130
        finally:
            process.kill()
        assert "interrupted" in process.stderr.read()
    assert not os.listdir(os.environ["TMPDIR"])
    assert sorted(os.listdir()) == ["ops.json", "report.json"][: 2 if program == "aoe" else 1]


def test_the_budget_ends_a_run_that_is_still_reading():
    os.mkfifo("ops.json")
    result = run("--singleop=ops.json", "--time_budget=0.1", "--report=report.json")
    assert "the time budget ran out while it was being read" in result.stdout
    assert subgraphs_in("report.json") == []
