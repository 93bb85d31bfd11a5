"""Runs a compiled graph's recurrent layers as eager mode would, for the time before tuning.

The graph has each layer as AOE's own operator between matmuls. PyTorch's fused layer may be twice
as fast as those are on PyTorch.
"""

import collections
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from aoe._calls import Json

StandIn = Callable[..., None]

_LAYERS = {"aoe.lstm.default": nn.LSTM, "aoe.gru.default": nn.GRU}
_GRADIENTS = ("aoe.lstm_grad.default", "aoe.gru_grad.default")
_MATMULS = ("aten.mm.default", "aten.addmm.default")


def _storages(call: Json, written: bool) -> list[int]:
    return [storage for storage, _, is_written in call["tensors"] if is_written == written]


def _shape(call: Json, argument: int) -> list[int]:
    return list(call["arguments"][argument]["value"]["shape"])


def _skip(*_: Any, **__: Any) -> None:
    """A matmul that is part of PyTorch's layer."""


class RecurrentLayers:
    def __init__(self, graphs: list[Json]) -> None:
        ops = [call["op"] for graph in graphs for call in graph["calls"]]
        self.present = any(op in _LAYERS for op in ops)
        # The forward passes that still await their backward pass.
        gradients = sum(op in _GRADIENTS for op in ops)
        self._pending: collections.deque[Any] = collections.deque(maxlen=gradients)

    def stand_ins(self, calls: list[Json]) -> dict[int, StandIn]:
        """By their positions in a graph, what to run in place of the calls of recurrent layers."""
        found: dict[int, StandIn] = {}
        products: dict[int, int] = {}  # The matmul that made each storage.
        gradients: set[int] = set()
        for index, call in enumerate(calls):
            read = _storages(call, written=False)
            if call["op"] in _MATMULS:
                products |= dict.fromkeys(_storages(call, written=True), index)
                if gradients.intersection(read):
                    found[index] = _skip
            elif call["op"] in _GRADIENTS:
                gradients.update(_storages(call, written=True))
                found[index] = self._backward
            elif call["op"] in _LAYERS and read[0] in products:
                product = calls[products[read[0]]]
                width = _shape(product, 1)[product["op"] == "aten.addmm.default"]
                layer = _LAYERS[call["op"]](width, _shape(call, 1)[1])
                x = torch.rand(*_shape(call, 0)[:2], width, requires_grad=True)
                found[products[read[0]]] = _skip
                found[index] = functools.partial(self._forward, layer, x)
        return found

    def _forward(self, layer: nn.Module, x: torch.Tensor, *_: Any) -> None:
        with torch.set_grad_enabled(bool(self._pending.maxlen)):
            self._pending.append((layer(x)[0], [x, *layer.parameters()]))

    def _backward(self, *_: Any) -> None:
        if self._pending:
            y, inputs = self._pending.pop()
            torch.autograd.grad(y, inputs, y.detach())
