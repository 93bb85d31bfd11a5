"""ONNX models with three spatial axes, against PyTorch in float64."""

import copy

import numpy as np
import onnx
import pytest
import torch
from onnx_runs import convert, parse
from oracle import assert_close
from torch import nn

import aoe

NODES = """
    _a = Conv <pads = [1, 1, 1, 1, 1, 1]> (x, w0, b0)
    _b = MaxPool <kernel_shape = [2, 2, 2], strides = [2, 2, 2]> (_a)
    _c = ConvTranspose <strides = [2, 2, 2]> (_b, w2, b2)
    _d = Conv <group = 4, strides = [2, 1, 1], pads = [1, 0, 1, 1, 0, 1]> (_c, w3, b3)
    y = AveragePool <kernel_shape = [2, 1, 3], pads = [1, 0, 1, 1, 0, 1]> (_d)
"""


@pytest.mark.parametrize("sizes", ["2,3,6,8,9", pytest.param("n,3,d,h,w", marks=pytest.mark.slow)])
def test_convolutions_and_poolings(sizes, tmp_path):
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv3d(3, 8, 3, padding=1),
        nn.MaxPool3d(2),
        nn.ConvTranspose3d(8, 4, 2, stride=2),
        nn.Conv3d(4, 4, 3, (2, 1, 1), (1, 0, 1), groups=4),
        nn.AvgPool3d((2, 1, 3), 1, (1, 0, 1), count_include_pad=False),
    )
    model = parse(f"float[{sizes}] x", NODES)
    for name, weight in network.state_dict().items():
        layer, kind = name.split(".")
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(weight.numpy(), kind[0] + layer)
        )
    onnx.save(model, tmp_path / "model.onnx")
    session = aoe.Session(convert(tmp_path / "model.onnx"))
    for shape in [(2, 3, 6, 8, 9), *([(1, 3, 9, 5, 4)] if "n" in sizes else [])]:
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        expected = copy.deepcopy(network).double()(torch.from_numpy(x).double()).detach()
        assert_close(torch.from_numpy(session.run(None, {"x": x})[0]), expected)
