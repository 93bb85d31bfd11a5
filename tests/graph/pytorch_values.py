"""Prints pytorch_values.h: what PyTorch, in float64, gives for the cases of reference_test.cpp.

python tests/graph/pytorch_values.py > tests/graph/pytorch_values.h
"""

import math

import torch
from torch.nn import functional

aten = torch.ops.aten
SPECIAL = [math.nan, math.inf, -math.inf, -7, -3, -0.5, 0, 0.5, 3, 7]
cases = {}


def wave(number, *shape):
    angles = torch.arange(math.prod(shape), dtype=torch.float64) * 0.7 + number
    return (2 * angles.sin()).float().double().reshape(shape).requires_grad_()


def record(name, *results):
    flat = [result.detach().double().flatten() for result in results]
    cases[name] = [float(x @ torch.arange(len(x), dtype=torch.float64).cos()) for x in flat]


def with_gradients(name, y, *inputs, also=()):
    record(name, y, *also, *torch.autograd.grad(y, inputs, wave(9, *y.shape)))


def pointwise():
    x = torch.tensor(SPECIAL, dtype=torch.float64)
    two = torch.full_like(x, 2)
    unary = "neg abs sqrt rsqrt reciprocal exp log erf tanh sigmoid relu hardsigmoid hardswish silu"
    unary += " log1p expm1 sin cos floor ceil trunc round sign isnan softplus"
    results = {name: getattr(aten, name)(x) for name in unary.split()}
    binary = "add sub mul div maximum minimum clamp_min clamp_max eq ne lt le gt ge"
    for name in f"{binary} pow fmod remainder".split():
        results[name] = getattr(aten, name)(x, torch.full_like(x, 0.5))
    for name in "tanh sigmoid silu gelu".split():
        results[f"{name}_backward"] = getattr(aten, f"{name}_backward")(two, x)
    results |= {
        "gelu": aten.gelu(x),
        "gelu_tanh": aten.gelu(x, approximate="tanh"),
        "elu": aten.elu(x, 0.5),
        "leaky_relu": aten.leaky_relu(x, 0.5),
        "threshold": aten.threshold(x, 0.5, 3),
        "hardtanh": aten.hardtanh(x, 0.5, 3),
        "lerp": aten.lerp(x, torch.full_like(x, 0.5), 3),
        "where": torch.where(x != 0, 0.5, 3),
        "masked_fill": aten.masked_fill(x, two != 0, 3),
        "gelu_tanh_backward": aten.gelu_backward(two, x, approximate="tanh"),
        "leaky_relu_backward": aten.leaky_relu_backward(two, x, 0.5, False),
        "threshold_backward": aten.threshold_backward(two, x, 0.5),
        "hardtanh_backward": aten.hardtanh_backward(two, x, 0.5, 3),
        "hardsigmoid_backward": aten.hardsigmoid_backward(two, x),
        "hardswish_backward": aten.hardswish_backward(two, x),
    }
    rounded = torch.fake_quantize_per_tensor_affine(x.float(), 0.5, 3, -4, 251)
    results |= {
        "quantize_linear": rounded / 0.5 + 3,
        "dequantize_linear": (x - 3) * 0.5,
        "add_dequantized": x + (0.5 + 4) * 3,
    }
    cases.update({name: y.double().tolist() for name, y in results.items()})


def heavy():
    record("matmul", wave(0, 2, 1, 3, 5) @ wave(1, 1, 4, 5, 2))
    x, w = wave(0, 2, 4, 19, 38), wave(1, 6, 2, 3, 2)
    with_gradients("conv", functional.conv2d(x, w, None, (1, 2), (4, 1), (2, 1), 2), x, w)
    x = wave(0, 2, 3, 7, 8)
    y, indices = functional.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True)
    with_gradients("max_pool", y, x, also=[indices])
    for counted in (0, 1):
        y = functional.avg_pool2d(x, 3, 2, 1, True, bool(counted))
        with_gradients(f"avg_pool{counted}", y, x)
    table = wave(0, 5, 3)
    with_gradients("embedding", functional.embedding(torch.arange(7) * 3 % 5, table, 1), table)
    q, k, v = wave(0, 2, 2, 3, 4), wave(1, 2, 2, 5, 4), wave(2, 2, 2, 5, 6)
    for name, mask in (("causal", None), ("masked", wave(3, 2, 1, 1, 5))):
        y = functional.scaled_dot_product_attention(q, k, v, mask, 0, mask is None, scale=0.25)
        with_gradients(f"attention_{name}", y, q, k, v)


def composites():
    x, w, b = wave(0, 3, 4, 5), wave(1, 4), wave(2, 4)
    with_gradients("softmax", x.softmax(1), x)
    with_gradients("log_softmax", x.log_softmax(2), x)
    for training in (True, False):
        stats = [wave(3, 4).detach(), wave(4, 4).detach().exp()]
        y = functional.batch_norm(x, *stats, w, b, training, 0.25, 0.125)
        with_gradients(f"batch_norm{training:d}", y, x, w, b, also=stats if training else [])
    scale, shift = wave(1, 4, 5), wave(2, 4, 5)
    y = functional.layer_norm(x, (4, 5), scale, shift, 0.125)
    with_gradients("layer_norm", y, x, scale, shift)
    with_gradients("rms_norm", functional.rms_norm(x, (4, 5), scale, 0.125), x, scale)
    target = (torch.arange(15) * 3 % 4).reshape(3, 5)
    for number, reduction in enumerate(("none", "mean", "sum")):
        y = functional.nll_loss(x, target, w.detach().exp(), ignore_index=2, reduction=reduction)
        with_gradients(f"nll_loss{number}", y, x)


def literal(value):
    return {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}.get(str(value), f"{value:.10g}")


if __name__ == "__main__":
    pointwise()
    heavy()
    composites()
    print(f"// Written by pytorch_values.py, with PyTorch {torch.__version__}.\n#pragma once\n")
    print("#include <cmath>\n#include <map>\n#include <string>\n#include <vector>\n")
    print("// clang-format off\n// NOLINTBEGIN(modernize-use-std-numbers)")
    print("inline const std::map<std::string, std::vector<double>> kPyTorch{")
    for name, values in cases.items():
        print(f'    {{"{name}", {{{", ".join(map(literal, values))}}}}},')
    print("};\n// NOLINTEND(modernize-use-std-numbers)\n// clang-format on")
