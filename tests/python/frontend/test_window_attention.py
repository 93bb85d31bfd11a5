"""Swin's attention in an ONNX model, against PyTorch in float64."""

import onnx
import pytest
import torch
from command_line import run
from onnx_runs import convert, parse
from oracle import assert_close

import aoe

NODES = """
    _shape = Constant <value_ints = [-1, 2, 5, 4]> ()
    _x = Reshape (images, _shape)
    _keys = Transpose <perm = [0, 1, 3, 2]> (_x)
    _scores = MatMul (_x, _keys)
    _biased = Add (_scores, bias)
    _split = Constant <value_ints = [-1, 3, 2, 5, 5]> ()
    _windows = Reshape (_biased, _split)
    _masked = Add (_windows, mask)
    _merged = Constant <value_ints = [-1, 2, 5, 5]> ()
    _heads = Reshape (_masked, _merged)
    _weights = Softmax <axis = -1> (_heads)
    y = MatMul (_weights, _x)
"""


@pytest.mark.slow
@pytest.mark.parametrize("batch", ["2", "n"])
def test_a_bias_and_a_window_mask_are_part_of_one_kernel(batch, tmp_path):
    bias, mask = torch.randn(1, 2, 5, 5), -100 * torch.randint(2, (1, 3, 1, 5, 5)).float()
    model = parse(f"float[{batch},3,2,5,4] images", NODES)
    for name, weight in (("bias", bias), ("mask", mask)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight.numpy(), name))
    onnx.save(model, tmp_path / "model.onnx")
    converted = convert(tmp_path / "model.onnx")
    assert " attention " in run("run", "--model", converted, "--loop=1", "--profile").stdout
    for count in (1, 2, 5) if batch == "n" else (2,):
        images = torch.randn(count, 3, 2, 5, 4)
        x = images.double()
        expected = ((x @ x.mT + bias + mask).softmax(-1) @ x).flatten(0, 1)
        result = aoe.Session(converted).run(["y"], {"images": images.numpy()})[0]
        assert_close(torch.from_numpy(result), expected)
