"""An `AtenGraph` at one set of sizes, and its conversion to the C++ planner's `TracedGraph`."""

import json
from collections.abc import Sequence
from typing import Any

import torch

from aoe import _calls, _core
from aoe._compile.aten_graph import (
    AtenGraph,
    Instruction,
    Ref,
    Size,
    Symbolic,
    TensorType,
    refs_in,
    substitute,
)


class UnknownSizeError(Exception):
    """A size depends on data."""


class Sizes:
    """The values that one call's arguments give to a graph's symbolic sizes."""

    def __init__(self, graph: AtenGraph, args: Sequence[Any]) -> None:
        self._types = graph.types
        self._known: dict[Size, Any] = {}
        for kind, arg in zip(graph.types, args, strict=False):
            if isinstance(kind, Symbolic) and isinstance(arg, int):
                self._known[kind.expression] = arg
            elif isinstance(kind, TensorType) and arg is not None:
                sizes = zip(kind.shape, arg.shape, strict=True)
                self._known.update(pair for pair in sizes if not isinstance(pair[0], int))
        self.shape = tuple(self._known.values())
        # An activation may have other strides than it was traced with, so shapes take precedence.
        for kind, arg in zip(graph.types, args, strict=False):
            if isinstance(kind, TensorType) and arg is not None:
                traced = (*kind.strides, kind.offset)
                for size, real in zip(traced, (*arg.stride(), arg.storage_offset()), strict=True):
                    if getattr(size, "is_Symbol", False):
                        self._known.setdefault(size, real)
        self._symbols = dict(self._known)

    def number(self, size: Size) -> Any:
        if isinstance(size, int):
            return size
        if size not in self._known:
            value = size.xreplace(self._symbols)
            if value.free_symbols:
                raise UnknownSizeError
            kind = int if value.is_Integer else float if value.is_number else bool
            self._known[size] = kind(value)
        return self._known[size]

    def of(self, ref: Ref) -> Any:
        """A `TensorType` of integers, or a number. None if it is not known."""
        kind = self._types[ref.index]
        try:
            if isinstance(kind, TensorType):
                shape, strides = (tuple(map(self.number, s)) for s in (kind.shape, kind.strides))
                return TensorType(kind.dtype, shape, strides, self.number(kind.offset), kind.device)
            return kind and self.number(kind.expression)
        except UnknownSizeError:
            return None


def same_strides(kind: TensorType, strides: Sequence[int]) -> bool:
    return all(a == b or n == 1 for n, a, b in zip(kind.shape, kind.strides, strides, strict=True))


class SizedGraph:
    """A graph with concrete sizes.

    `known` has each value's concrete type or number, and `bases` has the number of its storage. A
    view has its base's storage. Any other value's storage has the same number as the value.
    """

    def __init__(self, graph: AtenGraph, args: Sequence[Any]) -> None:
        sizes = Sizes(graph, args)
        self.graph = graph
        self.known = [sizes.of(Ref(index)) for index in range(len(graph.types))]
        self.bases = list(range(len(graph.types)))
        # The calls that compute. A view or a size is evaluated only if PyTorch needs it later.
        self.events: list[Instruction] = []
        self._written: set[int] = set()
        for instruction in graph.instructions:
            results = [self.known[ref.index] for ref in refs_in(instruction.results)]
            operands = refs_in((instruction.args, instruction.kwargs))
            if results and all(isinstance(result, int | float) for result in results):
                continue
            if (
                instruction.is_view
                and None not in results
                and all(self.known[ref.index] is not None for ref in operands)
            ):
                base = self.bases[instruction.args[0].index]
            else:
                self.events.append(instruction)
                if instruction.callee != "aten.copy_.default":
                    continue
                base = self.bases[instruction.args[0].index]
                self._written.add(base)
            for ref in refs_in(instruction.results):
                self.bases[ref.index] = base
        self.strides = {
            index: tuple(args[index].stride())
            for index in range(graph.inputs)
            if isinstance(self.known[index], TensorType)
        }
        # Packing does not pay in an optimizer's step: weights change, and the rest is read once.
        trains = any(
            isinstance(arg, torch.nn.Parameter) and index in self._written
            for index, arg in enumerate(args)
        )
        self._weights = frozenset() if trains else graph.weights - self._written
        self.outputs = [
            position
            for position, output in enumerate(graph.outputs)
            if isinstance(output, Ref) and not isinstance(self.known[output.index], int | float)
        ]
        outputs = [graph.outputs[position] for position in self.outputs]
        calls = [(event.args, event.kwargs) for event in self.events]
        self._needed = {self.bases[ref.index] for ref in refs_in((calls, outputs))}

    def describe(
        self, level: int, sizing: str, products: str, pack_weights: bool
    ) -> _core.TracedGraph:
        inputs = [
            {
                "storage": index,
                "tensor": self._tensor(Ref(index)),
                "strides": strides,
                "constant": pack_weights and index in self._weights,
            }
            for index, strides in self.strides.items()
        ]
        outputs = []
        for position in self.outputs:
            ref = self.graph.outputs[position]
            storage, offset, _ = self._place(ref, False)
            outputs.append(
                {
                    "storage": storage,
                    "offset": offset,
                    "tensor": self._tensor(ref),
                    "saved": position >= self.graph.results,
                    "strides": self.graph.preferred_strides.get(position, ()),
                }
            )
        calls = list(map(self._call, self.events))
        contents = {"inputs": inputs, "calls": calls, "outputs": outputs}
        options = {"opt_level": level, "sizing": sizing, "products": products}
        return _core.TracedGraph(json.dumps(contents | options))

    def summary(self, event: int, with_shapes: bool) -> tuple[str, str]:
        """The event's operator, and a short description for `aoe.stats()`."""
        call = self.events[event]
        if not with_shapes:
            return call.name, f"{call.name}(...)"
        kinds = (self.known[ref.index] for ref in refs_in((call.args, call.kwargs)))
        shapes = (kind.shape for kind in kinds if isinstance(kind, TensorType))
        texts = ("x".join(map(str, shape)) or "scalar" for shape in shapes)
        return call.name, f"{call.name}({', '.join(texts)})"

    def _tensor(self, ref: Ref) -> Any:
        kind = self.known[ref.index]
        if kind is None:
            return _calls.Described(
                dtype="", shape=(), strides=(), special="known only at run time"
            )
        if not isinstance(kind, TensorType):
            return kind
        dtype = str(kind.dtype).removeprefix("torch.")
        return _calls.Described(
            dtype=dtype, shape=kind.shape, strides=kind.strides, device=kind.device
        )

    def _place(self, ref: Ref, written: bool) -> tuple[int, int, bool]:
        storage = self.bases[ref.index]
        kind, base = self.known[ref.index], self.known[storage]
        # A view that starts before its base gets an offset beyond any storage, to be refused.
        offset = kind.offset - base.offset if kind and base else 0
        return storage, offset if offset >= 0 else 2**48, written

    def _call(self, event: Instruction) -> _calls.Json:
        places = []

        def visit(ref: Ref, written: bool) -> Any:
            value = self._tensor(ref)
            if isinstance(value, _calls.Described):
                places.append(self._place(ref, written))
            return value

        if isinstance(event.callee, str):
            op = event.target
            values = _calls.bind(op, event.args, event.kwargs)
            described = [
                substitute(value, lambda ref, updated=updated: visit(ref, updated))  # type: ignore[misc]
                for value, updated in zip(values, _calls.written_arguments(op, values), strict=True)
            ]
            call = _calls.describe_call(op, described)
        else:
            operands = [visit(ref, False) for ref in refs_in((event.args, event.kwargs))]
            tensors = [value for value in operands if isinstance(value, _calls.Described)]
            call = {"op": event.name, "arguments": [{"name": "operands", "value": tensors}]}

        def result(ref: Ref) -> Any:
            value = visit(ref, True) if self.bases[ref.index] in self._needed else None
            return value if isinstance(value, _calls.Described) else None

        results = list(refs_in(event.results))
        return {**call, "results": list(map(result, results)), "tensors": places}
