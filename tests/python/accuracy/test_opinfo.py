"""PyTorch's own samples for the operators that AOE takes over, against PyTorch in float64.

A plain run takes one sample of some operators. `pytest --samples N` takes N of each, in each mode.
"""

import functools
import random

import pytest
import torch
from oracle import assert_close, compiled, copy_as, forced
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map

import aoe

EAGER = (
    """
    abs add addcdiv addcmul addmm baddbmm bmm ceil clamp cos div erf exp expm1 floor fmod
    lerp log log1p log_softmax masked_fill matmul maximum mean minimum mm mul
    native_batch_norm native_layer_norm neg reciprocal remainder round rsqrt sigmoid sign sin
    softmax sqrt sub sum tanh torch.ops.aten._safe_softmax.default trunc where
""".split()
    + [
        f"nn.functional.{name}"
        for name in """
    adaptive_avg_pool2d avg_pool2d batch_norm conv1d conv2d conv_transpose1d conv_transpose2d
    cross_entropy embedding gelu hardsigmoid hardswish hardtanh layer_norm leaky_relu linear
    max_pool2d nll_loss relu relu6 rms_norm scaled_dot_product_attention silu threshold
""".split()
    ]
)
# A plain run leaves these to test_vision_operators.py.
VISION = [
    f"nn.functional.{name}"
    for name in """
    adaptive_avg_pool3d avg_pool3d conv3d conv_transpose3d group_norm instance_norm interpolate
    max_pool3d upsample_bilinear upsample_nearest
""".split()
]
GRAPH_ONLY = """
    cat clone constant_pad_nd full_like ge ne nn.functional.mse_loss pow roll rsub
    select_scatter slice_scatter stack zeros_like
""".split()
# The share of the EAGER operators that a default run tests in each mode.
SHARE = {"eager": 0.5, "graph": 0.1}


@functools.cache
def infos():
    from torch.testing._internal.common_methods_invocations import op_db

    return op_db


def outcome(function, sample, dtype):
    """The results, and the gradients of their sum under fixed weights."""
    values = tree_map(lambda value: copy_as(value, dtype), sample)
    results = [r for r in tree_leaves(function(*values[0], **values[1])) if torch.is_tensor(r)]
    leaves = [v for v in tree_leaves(values) if torch.is_tensor(v) and v.requires_grad]
    gradients = []
    if leaves and results[0].requires_grad:
        seed = torch.randn(results[0].shape, generator=torch.Generator().manual_seed(1))
        gradients = torch.autograd.grad(results[0], leaves, seed.to(results[0]), allow_unused=True)
    return [tensor.detach() for tensor in (*results, *gradients) if tensor is not None]


def check_sample(op, sample, mode):
    def function(*args, **kwargs):
        return op(*args, **kwargs)

    exact = outcome(function, sample, torch.float64)
    plain = outcome(function, sample, torch.float32)
    if mode == "eager":
        with forced():
            actual = outcome(function, sample, torch.float32)
    else:
        torch._dynamo.reset()
        actual = outcome(compiled(function), sample, torch.float32)
    for ours, theirs, expected in zip(actual, plain, exact, strict=True):
        assert ours.dtype == theirs.dtype
        if ours.is_floating_point():
            # Where a result cancels, PyTorch's own float32 shows how much error to expect.
            their_error = (theirs - expected).nan_to_num(0, 0, 0).norm()
            size = expected.nan_to_num(0, 0, 0).norm()
            assert_close(
                ours, expected, 2e-5, slack=8 * their_error.item() + 1e-5 * (size < 1).item()
            )
        else:
            assert torch.equal(ours, theirs)
    return aoe.stats()["generated"] > 0


def pytest_generate_tests(metafunc):
    everything = metafunc.config.getoption("samples")
    cases = [("graph", name) for name in GRAPH_ONLY] + [
        (mode, name)
        for mode, share in SHARE.items()
        for name in EAGER + (VISION if everything else [])
        if everything or random.Random(mode + name).random() < share
    ]
    metafunc.parametrize(("mode", "name"), cases)


@pytest.mark.usefixtures("graph_mode")
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_samples(mode, name, pytestconfig):
    cases = []
    for info in (info for info in infos() if info.name == name):
        for sample in info.sample_inputs("cpu", torch.float32, info.supports_autograd):
            # Skip samples that draw random numbers, or change an argument that requires a gradient.
            if not sample.kwargs.get("dropout_p") and not sample.kwargs.get("max_norm"):
                # OpInfo's wrapper for attention sets the seed, which Dynamo cannot trace.
                op = functional.scaled_dot_product_attention if "attention" in name else info.op
                cases.append((op, ((sample.input, *sample.args), sample.kwargs)))
    random.Random(name).shuffle(cases)
    taken = 0
    for op, sample in cases:
        taken += check_sample(op, sample, mode)
        if taken == (pytestconfig.getoption("samples") or 1):
            break
    assert taken
