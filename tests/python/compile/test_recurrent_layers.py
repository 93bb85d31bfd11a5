"""LSTM and GRU layers in graph mode, against PyTorch in float64."""

import copy

import pytest
import torch
from oracle import assert_close, clear_stats, kernel_values, missed
from torch import nn
from torch.utils._pytree import tree_leaves

import aoe

pytestmark = pytest.mark.usefixtures("graph_mode")
slow = pytest.mark.slow


class Caller(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, *state):
        self.layer.flatten_parameters()
        return self.layer(x, (state if len(state) == 2 else state[0]) if state else None)


def outcome(model, forward, inputs):
    """All results, and the gradients of their sum under fixed weights."""
    inputs = [x.to(next(model.parameters()).dtype).requires_grad_() for x in inputs]
    results = tree_leaves(forward(*inputs))
    generator = torch.Generator().manual_seed(1)
    loss = sum((y * torch.randn(y.shape, generator=generator)).sum() for y in results)
    gradients = torch.autograd.grad(loss, [*inputs, *model.parameters()])
    return [tensor.detach() for tensor in (*results, *gradients)]


def check_layer(model, forward, *inputs):
    exact = copy.deepcopy(model).double()
    expected = outcome(exact, exact, inputs)
    for ours, theirs in zip(outcome(model, forward, inputs), expected, strict=True):
        assert_close(ours, theirs)


def recurrent_kernels():
    return {key.split(".")[0] for key in kernel_values("key") if key.startswith(("lstm", "gru"))}


@pytest.mark.parametrize("on_pytorch", [False, pytest.param(True, marks=slow)])
@pytest.mark.parametrize("kind", [nn.LSTM, pytest.param(nn.GRU, marks=slow)])
def test_a_bidirectional_layer_with_a_given_state(kind, on_pytorch):
    aoe.set_context(precompile_only=on_pytorch)
    model = Caller(kind(7, 19, bidirectional=True, batch_first=True))
    state = torch.randn(2 if kind is nn.LSTM else 1, 2, 3, 19)
    forward = torch.compile(model, backend="aoe", fullgraph=True)
    check_layer(model, forward, torch.randn(3, 5, 7), *state)
    if not on_pytorch:
        name = kind.__name__.lower()
        assert recurrent_kernels() == {name, f"{name}_grad"}
        assert not missed()


@pytest.mark.parametrize("kind", [pytest.param(nn.LSTM, marks=slow), nn.GRU])
def test_stacked_layers_compile_nothing_for_a_new_length(kind):
    model = Caller(kind(8, 8, num_layers=2, bias=kind is nn.GRU))
    compiled = torch.compile(model, backend="aoe")

    def forward(x):
        torch._dynamo.mark_dynamic(x, 0)
        return compiled(x)

    check_layer(model, forward, torch.randn(11, 2, 8))
    warm = kernel_values("key")
    clear_stats()
    check_layer(model, forward, torch.randn(14, 2, 8))
    assert kernel_values("key") == warm
    assert len(recurrent_kernels()) == 2


@slow
def test_dropout_acts_between_layers_only_in_training():
    model = Caller(nn.LSTM(4, 6, num_layers=2, dropout=0.5))
    forward, x = torch.compile(model, backend="aoe"), torch.randn(5, 3, 4)
    assert not torch.equal(forward(x)[0], forward(x)[0])
    assert forward(x)[0].count_nonzero() == 5 * 3 * 6
    check_layer(model.eval(), forward, x)


@slow
def test_a_projection_and_packed_sequences_stay_with_pytorch():
    model = Caller(nn.LSTM(4, 6, proj_size=3))
    check_layer(model, torch.compile(model, backend="aoe"), torch.randn(5, 3, 4))

    layer = nn.GRU(4, 6)

    def packed(x):
        return layer(nn.utils.rnn.pack_padded_sequence(x, torch.tensor([5, 3, 2])))[1] * 2

    x = torch.randn(5, 3, 4)
    assert_close(torch.compile(packed, backend="aoe")(x).detach(), packed(x).detach().double())
    assert not recurrent_kernels()


def test_forward_mode_differentiates_a_layer():
    layer, x = nn.GRU(4, 6), torch.randn(5, 3, 4)

    def tangent(x):
        return torch.func.jvp(lambda x: layer(x)[0], (x,), (2 * x,))[1]

    ours = torch.compile(tangent, backend="aoe")(x)
    layer.double()
    assert_close(ours.detach(), tangent(x.double()).detach())


def test_another_back_end_still_breaks_its_graph():
    model = Caller(nn.LSTM(4, 6))
    torch.compile(model, backend="aoe")
    with pytest.raises(torch._dynamo.exc.Unsupported):
        torch.compile(model, backend="eager", fullgraph=True)(torch.randn(5, 3, 4))
