"""--singleop files, against PyTorch in float64."""

import json

import numpy as np
import onnx_runs
import pytest
import torch
from torch.nn import functional
from torch.nn.grad import conv2d_input, conv2d_weight

import aoe

KINDS = {bool: "bool", int: "int", float: "float", str: "string", list: "list_int"}


def entry(op, inputs, outputs, layout="ND", **attributes):
    def descs(shapes):
        return [{"format": layout, "shape": shape, "type": "float"} for shape in shapes]

    attr = [{"name": k, "type": KINDS[type(v)], "value": v} for k, v in attributes.items()]
    return {"op": op, "input_desc": descs(inputs), "output_desc": descs(outputs), "attr": attr}


def channels_last(function):
    return lambda *images: function(*(x.permute(0, 3, 1, 2) for x in images)).permute(0, 2, 3, 1)


X, W, Y = [2, 4, 7, 6], [6, 4, 3, 3], [2, 6, 4, 6]
WINDOW = {"strides": [1, 1, 2, 1], "pads": [1, 1, 1, 1], "dilations": [1, 1, 1, 1]}
GROUPED = {"groups": 2, "strides": [1, 2, 1, 1], "dilations": [1, 1, 2, 1]}
POOL = {"ksize": [1, 1, 3, 3], "strides": [1, 1, 2, 2], "pads": [1, 1, 1, 1]}
CASES = [
    (
        entry("Conv2D", [X, W, [6]], [[2, 6, 3, 7]], "NCHW", **WINDOW | {"pads": [0, 1, 2, 1]}),
        lambda x, w, b: functional.conv2d(functional.pad(x, [2, 1, 0, 1]), w, b, (2, 1)),
    ),
    (
        entry("Conv2D", [[1, 7, 6, 4], [6, 3, 3, 2]], [[1, 3, 2, 6]], "NHWC", **GROUPED)
        | {"name": "grouped nhwc"},
        channels_last(lambda x, w: functional.conv2d(x, w, None, (2, 1), 0, (1, 2), 2)),
    ),
    (
        entry("Conv2DBackpropInputD", [W, Y], [X], "NCHW", input_size=X, **WINDOW),
        lambda w, dy: conv2d_input(X, w, dy, (2, 1), 1),
    ),
    (
        entry("Conv2DBackpropFilter", [X, [4], Y], [W], "NCHW", **WINDOW),
        lambda x, _, dy: conv2d_weight(x, W, dy, (2, 1), 1),
    ),
    (
        entry("AvgPoolV2", [X], [[2, 4, 4, 3]], "NCHW", **POOL),
        lambda x: functional.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    ),
    (
        entry("MatMul", [[3, 5], [4, 5], [4]], [[3, 4]], transpose_x2=True),
        functional.linear,
    ),
    (
        entry("BatchMatMul", [[2, 5, 3], [2, 5, 4]], [[2, 3, 4]], adj_x1=True, adj_x2=False),
        lambda a, b: a.mT @ b,
    ),
    (
        entry("GEMM", [[3, 5], [5, 4], [3, 4], [], [1]], [[3, 4]], transpose_a=False),
        lambda a, b, c, alpha, beta: alpha * a @ b + beta * c,
    ),
    (entry("Add", [[3, 4], [4]], [[3, 4]]), torch.add),
    (entry("SoftmaxV2", [[3, 4]], [[3, 4]], axes=[0]), lambda x: x.softmax(0)),
    (entry("ReduceMeanD", [[3, 4]], [[3]], axes=[-1]), lambda x: x.mean(1)),
    (
        entry("LayerNorm", [[3, 4], [4], [4]], [[3, 4]], begin_norm_axis=-1, epsilon=0.1),
        lambda x, w, b: functional.layer_norm(x, [4], w, b, 0.1),
    ),
]
ADD = entry("Add", [[2], [2]], [[2]])


def test_operators(tmp_path):
    path = tmp_path / "ops.json"
    text = json.dumps([each for each, _ in CASES], indent=1)
    path.write_text(text, encoding="utf-16", newline="\r\n")
    onnx_runs.convert(path)
    for index, (each, function) in enumerate(CASES):
        (file,) = (tmp_path / "ops").glob(each.get("name", f"{index}_{each['op']}_*") + ".om")
        inputs = [torch.randn(desc["shape"]) for desc in each["input_desc"]]
        (got,) = aoe.Session(file).run(None, {f"x{i}": x.numpy() for i, x in enumerate(inputs)})
        wanted = function(*(x.double() for x in inputs)).numpy()
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-5, err_msg=each["op"])


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        (ADD, "must be a JSON array"),
        ([ADD, ADD | {"op": "Sort"}], 'entry 1 ("Sort"): the operator is not supported'),
        ([ADD | {"inputs": []}], 'it has the field "inputs"'),
        ([ADD | {"name": "../add"}], "no slash"),
        ([ADD | {"name": "add"}] * 2, "an earlier entry has the name"),
        ([entry("Add", [[2], [2]], [[3]])], "says float32 3, but the operator gives float32 2"),
        ([entry("Add", [[-1], [2]], [[2]])], "input_desc[0]: its shape has an open size"),
        ([entry("Add", [[2], [2]], [[2]], "NC1HWC0")], 'its format is "NC1HWC0"'),
        ([entry("Add", [[2], [2]], [[2]], alpha=2.0)], 'attribute "alpha" is not supported'),
        ([entry("Add", [[2**30, 2**30], [1]], [[2]])], "too large"),
        ([entry("Conv2D", [X, W], [Y], "NCHW", strides=[2, 1])], "strides must hold 4 integers"),
    ],
)
def test_refusals(entries, cause, tmp_path):
    path = tmp_path / "ops.json"
    path.write_text(json.dumps(entries))
    with pytest.raises(onnx_runs.RefusedError) as caught:
        onnx_runs.convert(path)
    assert f"{path}: " in str(caught.value)
    assert cause in str(caught.value)
    assert not list(tmp_path.rglob("*.om"))
