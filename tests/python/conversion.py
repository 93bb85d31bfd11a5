"""A small ONNX model with a float64 oracle for its results."""

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

ROWS = 11


def weights(seed=0):
    random = np.random.default_rng(seed)
    shapes = {"filter": (16, 8, 3, 3), "bias": (16,), "head": (16, 10), "table": (ROWS, 6)}
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def save_model(path, batch="batch", tokens=5, seed=0):
    """image → conv → relu → mean → matmul → logits, and beside it ids → gather → rows."""
    nodes = [
        helper.make_node("Conv", ["image", "filter", "bias"], ["c"], pads=[1, 1, 1, 1]),
        helper.make_node("Relu", ["c"], ["r"]),
        helper.make_node("ReduceMean", ["r"], ["m"], axes=[2, 3], keepdims=0),
        helper.make_node("MatMul", ["m", "head"], ["logits"]),
        helper.make_node("Gather", ["table", "ids:0"], ["../rows"]),
    ]
    port = helper.make_tensor_value_info
    graph = helper.make_graph(
        nodes,
        "model",
        [
            port("image", TensorProto.FLOAT, [batch, 8, 12, 12]),
            port("ids:0", TensorProto.INT64, [batch, tokens]),
        ],
        [
            port("logits", TensorProto.FLOAT, [batch, 10]),
            port("../rows", TensorProto.FLOAT, [batch, tokens, 6]),
        ],
        [numpy_helper.from_array(array, name) for name, array in weights(seed).items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def feed(batch=1, tokens=5, seed=0):
    random = np.random.default_rng(seed)
    return {
        "image": random.standard_normal((batch, 8, 12, 12), np.float32),
        "ids:0": random.integers(0, ROWS, (batch, tokens)),
    }


def assert_right(outputs, inputs, seed=0):
    w = {name: torch.from_numpy(array).double() for name, array in weights(seed).items()}
    image = torch.from_numpy(np.array(inputs["image"], np.float64))
    features = torch.conv2d(image, w["filter"], w["bias"], padding=1).relu().mean((2, 3))
    logits = (features @ w["head"]).numpy()
    assert outputs[0].shape == logits.shape
    assert np.linalg.norm(outputs[0] - logits) < 1e-5 * np.linalg.norm(logits)
    np.testing.assert_array_equal(outputs[1], weights(seed)["table"][inputs["ids:0"]])
