"""Runs a function on generated kernels, and compares it with PyTorch in float64."""

import contextlib
import copy

import torch

import aoe


@contextlib.contextmanager
def forced():
    aoe.enable(force=True)
    try:
        yield
    finally:
        aoe.disable()


def copy_as(value, dtype):
    """Copies a tensor with the same strides and offset, which `to` and `clone` do not keep."""
    if not isinstance(value, torch.Tensor):
        return value
    memory = value.new_empty(0).set_(value.untyped_storage())
    memory = memory.to(dtype if value.dtype == torch.float32 else value.dtype, copy=True)
    twin = memory.as_strided(value.shape, value.stride(), value.storage_offset())
    return twin.requires_grad_(value.requires_grad)


def evaluate(function, inputs):
    """Returns the results, the gradients of the inputs that require one, and the inputs."""
    results = function(*inputs)
    results = [results] if isinstance(results, torch.Tensor) else list(results)
    tensors = [value for value in inputs if isinstance(value, torch.Tensor)]
    if wanted := [tensor for tensor in tensors if tensor.requires_grad]:
        seed = torch.randn(results[0].shape, generator=torch.Generator().manual_seed(1))
        results += torch.autograd.grad(results[0], wanted, seed.to(results[0].dtype))
    return [tensor.detach() for tensor in results + tensors if tensor is not None]


def assert_close(actual, expected, tolerance=2e-5, slack=1e-12):
    assert actual.shape == expected.shape
    if not expected.is_floating_point():
        assert torch.equal(actual, expected)
        return
    finite = expected.isfinite()
    actual = actual.double()
    torch.testing.assert_close(actual[~finite], expected[~finite].double(), equal_nan=True)
    error = (actual[finite] - expected[finite]).norm()
    assert error <= tolerance * expected[finite].norm() + slack


def clear_stats():
    aoe.enable()
    aoe.disable()


def kernel_values(field):
    """The values of one field, such as "key", over the kernels in `aoe.stats()`."""
    return {kernel[field] for kernel in aoe.stats()["kernels"]}


def miss_reasons():
    return {miss["reason"] for miss in aoe.stats()["misses"]}


def missed_because(text):
    return any(text in reason for reason in miss_reasons())


def generated_ops():
    return {op.split(".")[1] for op in kernel_values("op")}


def check(function, *inputs, ops, tolerance=2e-5):
    """`ops` names the operators that must have run on generated kernels, every time."""
    copies = [
        [copy_as(value, dtype) for value in inputs]
        for dtype in (torch.float32, torch.float32, torch.float64)
    ]
    with forced():
        actual = evaluate(function, copies[0])
    misses = [miss for miss in aoe.stats()["misses"] if miss["op"].split(".")[1] in ops.split()]
    assert not misses
    assert generated_ops() >= set(ops.split())
    plain = evaluate(function, copies[1])
    expected = evaluate(function, copies[2])
    for ours, theirs, exact in zip(actual, plain, expected, strict=True):
        assert (ours.dtype, ours.stride()) == (theirs.dtype, theirs.stride())
        assert_close(ours, exact, tolerance)


def compiled(function):
    return torch.compile(function, backend="aoe", dynamic=False)


def missed():
    """The operators that stayed with PyTorch, apart from the one that draws dropout's seeds."""
    return {miss["op"].split(".")[1] for miss in aoe.stats()["misses"]} - {"randint"}


def check_compiled(function, *inputs):
    actual, plain, expected = (
        evaluate(run, [copy_as(value, dtype) for value in inputs])
        for run, dtype in (
            (compiled(function), torch.float32),
            (function, torch.float32),
            (function, torch.float64),
        )
    )
    assert actual[0].stride() == plain[0].stride()
    for ours, theirs, exact in zip(actual, plain, expected, strict=True):
        assert ours.dtype == theirs.dtype
        assert_close(ours, exact)


def check_module(model, x):
    """Checks the compiled model's result, buffers and gradients, and returns the gradients."""

    def run(module, forward, x):
        y = forward(x)
        seed = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y.dtype)
        wanted = [x, *module.parameters()]
        gradients = torch.autograd.grad(y, wanted, seed) if y.requires_grad else ()
        return gradients, [y.detach(), *gradients, *module.buffers()]

    exact = copy.deepcopy(model).double()
    _, expected = run(exact, exact, copy_as(x, torch.float64))
    gradients, actual = run(model, compiled(model), x)
    assert aoe.stats()["generated"] > 0
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs)
    return gradients


def leaf(*shape, channels_last=False):
    tensor = torch.randn(shape)
    if channels_last:
        tensor = tensor.to(memory_format=torch.channels_last)
    return tensor.requires_grad_()
