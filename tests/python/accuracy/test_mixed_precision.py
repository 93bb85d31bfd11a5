"""bfloat16 and float16 calls: PyTorch's dtypes and strides, and values rounded only once."""

import json

import pytest
import torch
import torch.nn.functional as F
from dumps import dumped_keys, dumped_tasks
from networks import flat_gradients
from oracle import (
    assert_close,
    evaluate,
    forced,
    generated_ops,
    kernel_values,
    miss_reasons,
)

import aoe
from aoe import _core
from aoe._race import compare

ROUNDING = {torch.bfloat16: 2**-8, torch.float16: 2**-11}


def narrow(*shape, dtype=torch.bfloat16, last=False):
    layout = torch.channels_last if last else torch.contiguous_format
    return torch.randn(shape).to(dtype, memory_format=layout).requires_grad_()


def wide(*shape):
    return torch.randn(shape, requires_grad=True)


def check(function, *inputs, ops, roundings=3):
    """`ops` names the operators that must have run on generated kernels, every time."""

    def copies(dtype=None):
        floats = [
            x.detach().to(dtype if x.is_floating_point() else None, copy=True) for x in inputs
        ]
        return [
            copy.requires_grad_(x.requires_grad) for copy, x in zip(floats, inputs, strict=True)
        ]

    ours = copies()
    with forced():
        actual = evaluate(function, ours)
    if any("Linux does not let this process use AMX" in reason for reason in miss_reasons()):
        pytest.skip("this sandbox offers AMX, and then refuses it")
    missed = {miss["op"].split(".")[1] for miss in aoe.stats()["misses"]}
    assert generated_ops() >= set(ops.split())
    assert not missed & set(ops.split()) - {"_to_copy"}
    tolerance = roundings * max(ROUNDING.get(tensor.dtype, 0) for tensor in actual)
    plain, exact = evaluate(function, copies()), evaluate(function, copies(torch.float64))
    for mine, theirs, wanted in zip(actual, plain, exact, strict=True):
        assert (mine.dtype, mine.stride()) == (theirs.dtype, theirs.stride())
        assert_close(mine, wanted, tolerance)


@pytest.mark.parametrize("dtype", list(ROUNDING))
def test_a_long_product_is_rounded_once(dtype):
    x, w, b = (narrow(*shape, dtype=dtype) for shape in [(13, 3000), (21, 3000), (21,)])
    check(F.linear, x, w, b, ops="addmm mm sum", roundings=1)


@pytest.mark.parametrize("last", [False, True], ids=["nchw", "nhwc"])
def test_convolution(last):
    inputs = narrow(2, 6, 9, 8, last=last), narrow(4, 6, 3, 3, last=last), narrow(4)
    check(lambda *t: F.conv2d(*t, padding=1), *inputs, ops="convolution convolution_backward")


def test_max_pool():
    ops = "max_pool2d_with_indices max_pool2d_with_indices_backward"
    check(lambda x: F.max_pool2d(x, 3, 2, 1), narrow(2, 9, 11, 10, last=True), ops=ops)


@pytest.mark.parametrize("parameter", [wide, narrow], ids=["mixed", "alike"])
def test_norms(parameter):
    def batch(x, weight, bias, mean, variance):
        return torch.native_batch_norm(x, weight, bias, mean, variance, True, 0.3, 1e-5)

    statistics = parameter(10).detach(), parameter(10).detach().abs()
    inputs = narrow(3, 10, 5, 7, last=True), parameter(10), parameter(10), *statistics
    check(batch, *inputs, ops="native_batch_norm native_batch_norm_backward")
    inputs = narrow(7, 19), parameter(19), parameter(19)
    ops = "native_layer_norm native_layer_norm_backward"
    check(lambda x, w, b: torch.native_layer_norm(x, (19,), w, b, 1e-5), *inputs, ops=ops)


def test_attention():
    flash = "_scaled_dot_product_flash_attention_for_cpu"
    inputs = narrow(2, 3, 9, 16), narrow(2, 3, 11, 16), narrow(2, 3, 11, 16)
    check(F.scaled_dot_product_attention, *inputs, ops=f"{flash} {flash}_backward")


def test_promotion_and_casts():
    def mix(x, y, number, half):
        return F.gelu(x) * number, x + y, x * half, y.mT.to(x.dtype), x.sum(0, dtype=y.dtype)

    inputs = narrow(5, 19), wide(5, 19), torch.tensor(0.5), narrow(19, dtype=torch.float16)
    check(mix, *(x.detach() for x in inputs), ops="gelu mul add _to_copy sum")


def test_pytorch_still_rejects_mixed_products():
    with forced(), pytest.raises(RuntimeError, match="dtype"):
        torch.mm(narrow(3, 4), wide(4, 5))


def small_network():
    torch.manual_seed(0)
    nn = torch.nn
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Tanh(), nn.Flatten(), nn.Linear(288, 10)
    return nn.Sequential(*layers), torch.randn(4, 3, 8, 8), torch.arange(4)


def gradients(model, x, target, autocast=True):
    with torch.autocast("cpu", enabled=autocast):
        loss = F.cross_entropy(model(x), target)
    return flat_gradients(loss, model)


@pytest.mark.usefixtures("graph_mode")
def test_reduced_precision_rounds_only_large_products_and_is_dumped(monkeypatch, graphs):
    monkeypatch.setattr(_core, "products_policy", lambda on: "rounded" if on else "as_given")
    x, wide, thin = torch.randn(64, 32), torch.randn(32, 64), torch.randn(32, 4)
    products = torch.compile(lambda: (x @ wide, x @ thin), backend="aoe")
    assert_close(products()[0], x.double() @ wide.double())
    aoe.set_context(enable_reduce_precision=True)
    with aoe.dump(graphs):
        rounded, kept = products()
    assert_close(rounded, x.bfloat16().double() @ wide.bfloat16().double())
    assert_close(kept, x.double() @ thin.double())
    dumped = dumped_keys(graphs, fused=True)
    assert any(key.startswith("matmul.bf16") for key in dumped)
    assert dumped <= kernel_values("key")

    # Release 0.1.0 wrote this policy on chips with AMX.
    (manifest,) = graphs.glob("*manifest.json")
    manifest.write_text(manifest.read_text().replace('"rounded"', '"no_bfloat16"'))
    assert any(key.startswith("matmul.f32") for key in dumped_keys(graphs, fused=True) - dumped)


@pytest.mark.usefixtures("graph_mode")
def test_a_compiled_step_under_autocast():
    model, x, target = small_network()
    exact = gradients(model, x, target, autocast=False)
    ours = gradients(torch.compile(model, backend="aoe"), x, target)
    assert_close(ours, exact.double(), 0.02)
    assert any(".bf16" in key for key in kernel_values("key"))
    assert all("int64" in reason for reason in miss_reasons())


def test_an_autocast_dump_can_be_raced_and_has_the_keys_that_are_looked_up(graphs):
    model, x, target = small_network()
    with aoe.dump(graphs):
        gradients(model, x, target)
    tasks = dumped_tasks(graphs)
    with forced():
        gradients(model, x, target)
    keys = kernel_values("key")
    assert keys == {task["key"] for task in tasks}
    assert {key.split(".")[0] for key in keys if ".bf16" in key} >= {"conv", "matmul", "copy"}
    for task in tasks:
        request = {"call": json.loads(task["call"]), "part": task["part"], "threads": 1}
        assert min(compare.race(request | {"seconds": 0})["framework_us"]) > 0
