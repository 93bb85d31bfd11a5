"""Cuts a graph at its repeated layers, so that a new shape plans one of them and not all.

The search for repeats decides only where to cut. Parts are shared if they are equal in every way.
"""

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from aoe._compile.aten_graph import (
    AtenGraph,
    Instruction,
    Ref,
    Symbolic,
    TensorType,
    refs_in,
    substitute,
)
from aoe._compile.wrapper import Run, pytorch_function

MIN_REPEATS = 4
MIN_LAYER_CALLS = 16
_MAX_PERIODS_TRIED = 64


def _operands(call: Instruction) -> list[Ref]:
    return list(refs_in((call.args, call.kwargs)))


def _fingerprint(value: Any, of_ref: Callable[[Ref], Hashable]) -> Hashable:
    """Tells 1 from 1.0, and 0.0 from -0.0. Other objects are equal only to themselves."""
    if isinstance(value, Ref):
        return of_ref(value)
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return tuple(_fingerprint(item, of_ref) for item in value)
    return repr(value) if isinstance(value, int | float | str | torch.device) else id(value)


def _call_fingerprint(call: Instruction, of_ref: Callable[[Ref], Hashable]) -> Hashable:
    return _fingerprint((call.callee, call.args, call.kwargs, call.results), of_ref)


def _longest_repeat(tokens: Sequence[int], begin: int, end: int) -> tuple[int, int, int]:
    """The start, the end and the period of a run that repeats. The period is 0 if none does."""
    best, most_saved = (begin, begin, 0), 0
    for anchor in ((begin * (4 - i) + end * i) // 4 for i in (1, 2, 3)):
        later = range(anchor + MIN_LAYER_CALLS, end)
        periods = (i - anchor for i in later if tokens[i] == tokens[anchor])
        for period in itertools.islice(periods, _MAX_PERIODS_TRIED):
            first, last = anchor, anchor + period
            while first > begin and tokens[first - 1] == tokens[first - 1 + period]:
                first -= 1
            while last < end and tokens[last] == tokens[last - period]:
                last += 1
            saved = last - first - period
            if last - first >= MIN_REPEATS * period and saved > most_saved:
                best, most_saved = (first, last, period), saved
    return best


class _Cutter:
    def __init__(self, graph: AtenGraph) -> None:
        self._graph = graph
        shapes: dict[Hashable, int] = {}
        kinds = [shapes.setdefault(getattr(t, "shape", None), len(shapes)) for t in graph.types]
        seen: dict[Hashable, int] = {}
        self._tokens = [
            seen.setdefault(_call_fingerprint(call, lambda ref: kinds[ref.index]), len(seen))
            for call in graph.instructions
        ]
        self._last_reader = {
            ref: position
            for position, call in enumerate(graph.instructions)
            for ref in _operands(call)
        }

    def cuts(self, begin: int, end: int) -> list[int]:
        first, last, period = _longest_repeat(self._tokens, begin, end)
        if not period:
            return []
        # Cut where the fewest tensors are in use, as between two residual blocks. No kernel would
        # have fused much across that place.
        middle = range(first + period, first + 2 * period)
        start = min(middle, key=lambda place: self._live_tensors(place - period, place)) - period
        inner = list(range(start, last + 1, period))
        return [*self.cuts(begin, inner[0]), *inner, *self.cuts(inner[-1], end)]

    def _live_tensors(self, begin: int, place: int) -> int:
        return sum(
            isinstance(self._graph.types[ref.index], TensorType)
            and self._last_reader.get(ref, 0) >= place
            for call in self._graph.instructions[begin:place]
            for ref in refs_in(call.results)
        )


def _extract(
    graph: AtenGraph, calls: list[Instruction], inputs: list[Ref], outputs: list[Ref], results: int
) -> AtenGraph:
    made = [ref for call in calls for ref in refs_in(call.results)]
    local = {ref: Ref(index) for index, ref in enumerate((*inputs, *made))}
    types = [graph.types[ref.index] for ref in local]
    viewed = {call.args[0] for call in calls if call.is_view}
    for index, ref in enumerate(inputs):  # An offset matters only beside that of a view.
        if isinstance(kind := types[index], TensorType) and ref not in viewed:
            types[index] = dataclasses.replace(kind, offset=0)
    renamed = [
        Instruction(call.callee, *substitute((call.args, call.kwargs, call.results), local.get))
        for call in calls
    ]
    preferred = {graph.outputs[i]: strides for i, strides in graph.preferred_strides.items()}
    strides = {i: preferred[ref] for i, ref in enumerate(outputs) if ref in preferred}
    given = [local[ref] for ref in outputs]
    return AtenGraph(
        graph.name, types, len(inputs), renamed, given, results, preferred_strides=strides
    )


def _can_cut(graph: AtenGraph, sizes: list[Ref]) -> bool:
    """Each part must learn all sizes from the graph's inputs, and write to no other's tensor."""
    known = {getattr(graph.types[ref.index], "expression", None) for ref in sizes}
    numbers = {
        number
        for kind in graph.types
        if isinstance(kind, TensorType)
        for number in (*kind.shape, *kind.strides, kind.offset)
    }
    return (
        not graph.weights
        and all(getattr(number, "free_symbols", known) <= known for number in numbers)
        and not any(call.is_mutating for call in graph.instructions)
    )


def run_by_layers(graph: AtenGraph, compile_part: Callable[[AtenGraph], Run]) -> Run | None:
    """A function that runs the graph's parts in turn, or None if too few of them are equal."""
    count = len(graph.instructions)
    sizes = [Ref(i) for i in range(graph.inputs) if isinstance(graph.types[i], Symbolic)]
    if count < MIN_REPEATS * MIN_LAYER_CALLS or not _can_cut(graph, sizes):
        return None
    cuts = sorted({0, *_Cutter(graph).cuts(0, count), count})
    groups = [graph.instructions[begin:end] for begin, end in itertools.pairwise(cuts)]
    if len(groups) == 1:
        return None

    results = set(refs_in(graph.outputs[: graph.results]))
    needed = set(refs_in(graph.outputs))
    distinct: dict[Hashable, AtenGraph] = {}
    steps = []
    for calls in reversed(groups):
        made = dict.fromkeys(ref for call in calls for ref in refs_in(call.results))
        read = (ref for call in calls for ref in _operands(call) if ref not in made)
        inputs = list(dict.fromkeys((*sizes, *read)))
        # Like a saved tensor, one that only later parts read may have any layout.
        outputs = sorted((ref for ref in made if ref in needed), key=lambda ref: ref not in results)
        needed.update(inputs)
        part = _extract(graph, calls, inputs, outputs, len(results.intersection(outputs)))
        key = (
            tuple(_call_fingerprint(call, lambda ref: ref) for call in part.instructions),
            (*part.types, *part.outputs, part.results, *part.preferred_strides.items()),
        )
        steps.append((distinct.setdefault(key, part), inputs, outputs))
    if 3 * sum(len(part.instructions) for part in distinct.values()) > 2 * count:
        return None

    def unboxed(run: Run) -> Callable[..., Any]:
        return lambda *args: run(list(args))

    runs = {id(part): unboxed(compile_part(part)) for part in distinct.values()}
    whole = [Instruction(runs[id(part)], tuple(ins), {}, outs) for part, ins, outs in steps[::-1]]
    return pytorch_function(dataclasses.replace(graph, instructions=whole))
