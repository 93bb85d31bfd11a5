"""Calls that stay with PyTorch overwrite an operand where eager mode would, and nowhere else."""

import random

import pytest
import torch
from oracle import check_compiled, compiled, missed

import aoe

pytestmark = pytest.mark.usefixtures("graph_mode")


def operators_run(function, *inputs):
    function(*inputs)
    with torch.profiler.profile() as profile:
        function(*inputs)
    return {event.key.removeprefix("aten::") for event in profile.key_averages()}


@pytest.mark.parametrize("on_pytorch", [False, True])
def test_temporaries_are_not_copied(on_pytorch):
    aoe.set_context(precompile_only=on_pytorch)

    def function(x, rows):
        y = x * 2
        y[rows] = x[2:]
        y[:, ::2] = x[:, 1::2]
        return y.index_add_(0, rows, x[:2]).frac_().sum(0)

    inputs = torch.randn(4, 6), torch.tensor([3, 1])
    check_compiled(function, *inputs)
    ran = operators_run(compiled(function), *inputs)
    assert {"index_put_", "index_add_", "frac_"} <= ran
    assert not ran & {"index_put", "slice_scatter", "index_add", "frac"}


def test_a_delayed_kernel_reads_its_operand_before_that_is_overwritten():
    def function(x):
        y = x.flip(0)
        # The kernels run after all three of PyTorch's calls.
        return (y * 2 + y.frac().flip(1)).sum(0)

    check_compiled(function, torch.randn(4, 6) * 3)
    assert missed() == {"flip", "frac"}


def test_a_cache_is_updated_without_a_copy():
    def step(cache, other, row, x):
        cache.index_copy_(0, row, x)
        before = other.sum(0)
        other.index_add_(0, row, x)
        return cache @ x.T, before

    inputs = torch.randn(4, 6), torch.randn(4, 6), torch.tensor([2]), torch.randn(1, 6)
    check_compiled(step, *inputs)
    ran = operators_run(compiled(step), *inputs)
    assert {"index_copy_", "index_add"} <= ran
    assert "index_copy" not in ran


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_with_views_and_saved_tensors(seed):
    steps = [
        torch.add,
        torch.mul,
        lambda a, b: a.tanh(),
        lambda a, b: a.t(),
        lambda a, b: a + a.t(),
        lambda a, b: a[:1].expand(3, 3) - b,
        lambda a, b: a.select_scatter(b[0], 0, 1),
        lambda a, b: a.masked_fill(b > 0, 0.5),
    ]
    draw = random.Random(seed)
    program = [
        (draw.choice(steps), draw.randint(1, min(i + 2, 3)), draw.randint(1, i + 2))
        for i in range(24)
    ]

    def function(*values):
        values = list(values)
        for step, a, b in program:
            values.append(step(values[-a], values[-b]))
        return values[-1] + values[-2] + values[-3] + values[0], values[12]

    # No kernel takes float64.
    x, y = torch.randn(2, 3, 3, dtype=torch.float64)
    check_compiled(function, x.clone().requires_grad_(), y.clone())
