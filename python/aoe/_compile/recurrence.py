"""LSTM and GRU layers, as matmuls around operators that do only the sequential work.

`graph/analysis/recurrence.h` describes the operators. The implementations here serve a graph that
stays with PyTorch.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from aoe._compile import transforms

_SAVED_PARTS = 5

_library = torch.library.Library("aoe", "FRAGMENT")
for _schema in (
    "lstm(Tensor x, Tensor w, Tensor h, Tensor c, bool reverse) -> (Tensor, Tensor, Tensor)",
    "gru(Tensor x, Tensor w, Tensor h, Tensor bias, bool reverse) -> (Tensor, Tensor)",
    "lstm_grad(Tensor dy, Tensor w, Tensor saved, Tensor dc, bool reverse)"
    " -> (Tensor, Tensor, Tensor)",
    "gru_grad(Tensor dy, Tensor w, Tensor saved, bool reverse) -> (Tensor, Tensor, Tensor)",
):
    _library.define(_schema)


def _sequence(like: Tensor, w: Tensor, parts: int) -> Tensor:
    return like.new_empty(like.shape[0], like.shape[1], parts * w.shape[1])


def _state(like: Tensor, w: Tensor) -> Tensor:
    return like.new_empty(1, like.shape[1], w.shape[1])


def _gru_results(x: Tensor, w: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return _sequence(x, w, 1), _sequence(x, w, _SAVED_PARTS)


def _lstm_results(x: Tensor, w: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return *_gru_results(x, w), _state(x, w)


def _lstm_grad_results(dy: Tensor, w: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return _sequence(dy, w, 4), _state(dy, w), _state(dy, w)


def _gru_grad_results(dy: Tensor, w: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return _sequence(dy, w, 3), _state(dy, w), _sequence(dy, w, 3)


def _steps(sequence: Tensor, reverse: bool) -> range:
    return range(len(sequence))[:: -1 if reverse else 1]


def _lstm(x: Tensor, w: Tensor, h: Tensor, c: Tensor, reverse: bool) -> tuple[Tensor, ...]:
    y, saved, last = _lstm_results(x, w)
    h, c = h[0], c[0]
    for t in _steps(x, reverse):
        i, f, g, o = torch.addmm(x[t], h, w.T).chunk(4, 1)
        i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
        saved[t] = torch.cat([i, f, g, o, c], 1)
        c = f * c + i * g
        y[t] = h = o * c.tanh()
    return y, saved, last.copy_(c)


def _gru(x: Tensor, w: Tensor, h: Tensor, bias: Tensor, reverse: bool) -> tuple[Tensor, ...]:
    y, saved = _gru_results(x, w)
    h = h[0]
    for t in _steps(x, reverse):
        given, terms = x[t].chunk(3, 1), torch.addmm(bias[0], h, w.T).chunk(3, 1)
        r, z = (given[0] + terms[0]).sigmoid(), (given[1] + terms[1]).sigmoid()
        n = (given[2] + r * terms[2]).tanh()
        saved[t] = torch.cat([r, z, n, terms[2], h], 1)
        y[t] = h = n + z * (h - n)
    return y, saved


def _lstm_grad(
    dy: Tensor, w: Tensor, saved: Tensor, dc: Tensor, reverse: bool
) -> tuple[Tensor, ...]:
    dx, dh, first = _lstm_grad_results(dy, w)
    dh.zero_()
    for t in _steps(dy, not reverse):
        i, f, g, o, c = saved[t].chunk(_SAVED_PARTS, 1)
        total, squashed = dh + dy[t], (f * c + i * g).tanh()
        dc = dc + total * o * (1 - squashed * squashed)
        gates = [dc * g * i * (1 - i), dc * c * f * (1 - f), dc * i * (1 - g * g)]
        dx[t] = torch.cat([*gates, total * squashed * o * (1 - o)], 2)[0]
        dh[0], dc = dx[t] @ w, dc * f
    return dx, dh, first.copy_(dc)


def _gru_grad(dy: Tensor, w: Tensor, saved: Tensor, reverse: bool) -> tuple[Tensor, ...]:
    dx, dh, terms = _gru_grad_results(dy, w)
    dh.zero_()
    for t in _steps(dy, not reverse):
        r, z, n, term, h = saved[t].chunk(_SAVED_PARTS, 1)
        total = dh[0] + dy[t]
        dn = total * (1 - z) * (1 - n * n)
        gates = [dn * term * r * (1 - r), total * (h - n) * z * (1 - z)]
        dx[t], terms[t] = torch.cat([*gates, dn], 1), torch.cat([*gates, dn * r], 1)
        dh[0] = torch.addmm(total * z, terms[t], w)
    return dx, dh, terms


def _weight_gradient(terms: Tensor, before: Tensor) -> Tensor:
    return terms.flatten(0, 1).T @ before.flatten(0, 1)


def _save_for_lstm(ctx: Any, inputs: Any, output: Any) -> None:
    _, w, h, _, ctx.reverse = inputs
    ctx.save_for_backward(w, output[1], h, output[0])


def _lstm_backward(ctx: Any, dy: Tensor, _: Tensor, dc: Tensor) -> Any:
    w, saved, h, y = ctx.saved_tensors
    dx, dh, dc = torch.ops.aoe.lstm_grad(dy, w, saved, dc, ctx.reverse)
    before = torch.cat([y, h])[1:] if ctx.reverse else torch.cat([h, y])[:-1]
    return dx, _weight_gradient(dx, before), dh, dc, None


def _save_for_gru(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.reverse = inputs[-1]
    ctx.save_for_backward(inputs[1], output[1])


def _gru_backward(ctx: Any, dy: Tensor, _: Tensor) -> Any:
    w, saved = ctx.saved_tensors
    dx, dh, terms = torch.ops.aoe.gru_grad(dy, w, saved, ctx.reverse)
    dw = _weight_gradient(terms, saved[..., -w.shape[1] :])
    return dx, dw, dh, terms.sum((0, 1), keepdim=True), None


for _name, _function, _results in (
    ("lstm", _lstm, _lstm_results),
    ("gru", _gru, _gru_results),
    ("lstm_grad", _lstm_grad, _lstm_grad_results),
    ("gru_grad", _gru_grad, _gru_grad_results),
):
    _library.impl(_name, _function, "CPU")
    torch.library.register_fake(f"aoe::{_name}", _results, lib=_library)
torch.library.register_autograd(
    "aoe::lstm", _lstm_backward, setup_context=_save_for_lstm, lib=_library
)
torch.library.register_autograd(
    "aoe::gru", _gru_backward, setup_context=_save_for_gru, lib=_library
)


def _direction(
    x: Tensor, states: Sequence[Tensor], weights: Sequence[Tensor], reverse: bool
) -> tuple[Tensor, ...]:
    """One direction of one layer: its results, and its last states."""
    w_x, w_h, *biases = weights
    if len(states) == 2:
        terms = functional.linear(x, w_x, biases[0] + biases[1] if biases else None)
        y, _, *others = torch.ops.aoe.lstm(terms, w_h, *states, reverse)
    else:
        bias = biases[1] if biases else w_h.new_zeros(w_h.shape[0])
        terms = functional.linear(x, w_x, *biases[:1])
        y, _, *others = torch.ops.aoe.gru(terms, w_h, states[0], bias.view(1, 1, -1), reverse)
    return y, y[:1] if reverse else y[-1:], *others


def layers(x: Tensor, first: Any, weights: Sequence[Tensor], *options: Any) -> Any:
    """`aten.lstm.input` or `aten.gru.input`. Returns `NotImplemented` for what has no kernel."""
    has_biases, count, dropout, training, bidirectional, batch_first = options
    states = [first] if isinstance(first, Tensor) else list(first)
    directions, each = 2 if bidirectional else 1, 4 if has_biases else 2
    if (
        len(weights) != count * directions * each  # An LSTM with a projection has more.
        or any(t.dtype != torch.float32 or not t.is_cpu for t in (x, *states, *weights))
        or torch.is_autocast_enabled("cpu")
        or transforms.are_active()
        or x.numel() == 0
    ):
        return NotImplemented
    x = x.transpose(0, 1) if batch_first else x
    last: list[Sequence[Tensor]] = []
    for layer in range(count):
        if layer > 0 and training and dropout:
            x = torch.dropout(x, dropout, True)
        results = []
        for i in range(layer * directions, (layer + 1) * directions):
            own = weights[i * each : (i + 1) * each]
            y, *ends = _direction(x, [s[i : i + 1] for s in states], own, i % directions == 1)
            results.append(y)
            last.append(ends)
        x = torch.cat(results, 2) if bidirectional else results[0]
    return x.transpose(0, 1) if batch_first else x, *map(torch.cat, zip(*last, strict=True))
