"""Lets calls that stay with PyTorch overwrite their first operand, as they do in eager mode.

Tracing turns `x.relu_()` or `cache.index_copy_(...)` into a call that makes a new tensor. That is
free inside a kernel, but PyTorch would allocate, and often copy, all of the tensor.
"""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from aoe._compile.aten_graph import AtenGraph, Instruction, Ref, TensorType, refs_in

# AOE has no kernels for these.
_INDEXED = (
    "index_put index_copy index_add index_fill index_reduce masked_scatter put scatter scatter_add "
    "scatter_reduce"
).split()


def _write_view(view: Callable[..., Any], x: Any, source: Any, *args: Any, **named: Any) -> Any:
    view(x, *args, **named).copy_(source)
    return x


@functools.cache
def _in_place_form(name: str) -> Callable[..., Any] | None:
    """A function with the operator's arguments, which writes its result to the first."""
    namespace, base, overload = name.split(".")
    aten = torch.ops.aten
    if namespace != "aten":
        return None
    if base in ("slice_scatter", "select_scatter"):
        view = aten.slice.Tensor if base == "slice_scatter" else aten.select.int
        return functools.partial(_write_view, view)
    op = getattr(getattr(aten, base), overload)
    twin = getattr(getattr(aten, f"{base}_", None), overload, None)
    if twin is None or not (torch.Tag.pointwise in op.tags or base in (*_INDEXED, "copy", "fill")):
        return None
    ours, theirs = (
        [(a.type, a.default_value) for a in one._schema.arguments] for one in (op, twin)
    )
    return twin if ours == theirs else None


def _can_overwrite(graph: AtenGraph, call: Instruction) -> bool:
    """Whether the call has an in-place form, and its result would fit its first operand."""
    if not isinstance(call.callee, str) or not call.args or not _in_place_form(call.callee):
        return False
    if not isinstance(call.args[0], Ref) or not isinstance(call.results, Ref):
        return False
    kind = graph.types[call.results.index]
    return (
        isinstance(kind, TensorType)
        and kind == graph.types[call.args[0].index]
        and kind.device == "cpu"
        and 0 not in kind.strides
    )


class _Memory:
    """Which of a graph's values share memory, and which memory is the graph's own."""

    def __init__(self, graph: AtenGraph) -> None:
        self._bases: dict[Ref, Ref] = {}
        self.own: set[Ref] = set()
        for call in graph.instructions:
            results = list(refs_in(call.results))
            if call.is_view:
                self._bases.update(dict.fromkeys(results, self.base(call.args[0])))
            elif _makes_new_tensors(call):
                first: dict[Any, Ref] = {}  # PyTorch may return one tensor for two equal gradients.
                self._bases.update({r: first.setdefault(graph.types[r.index], r) for r in results})
                self.own.update(results)
            else:  # It may return or keep its operands.
                self.own.difference_update(self.bases((call.args, call.kwargs)))

    def base(self, ref: Ref) -> Ref:
        return self._bases.get(ref, ref)

    def bases(self, value: object) -> list[Ref]:
        return [self.base(ref) for ref in refs_in(value)]


def _makes_new_tensors(call: Instruction) -> bool:
    name = call.callee
    return isinstance(name, str) and name.startswith(("aten.", "aoe.")) and not call.is_mutating


def overwriting_calls(graph: AtenGraph, order: Sequence[Instruction]) -> dict[int, Any]:
    """By a call's `id`, the in-place form that it may use if the calls run in this order."""
    # Whatever is computed from a symbolic zero may be one too, and those cannot be written to.
    if any(call.callee == "aten._efficientzerotensor.default" for call in graph.instructions):
        return {}
    memory = _Memory(graph)
    live = set(memory.bases(graph.outputs))
    # A region's temporary may be in the block pool, where the user's own tensors must not be.
    results = (
        set() if graph.name == "backward" else set(memory.bases(graph.outputs[: graph.results]))
    )
    forms = {}
    for call in reversed(order):
        operands = memory.bases((call.args, call.kwargs))
        if operands and operands[0] in memory.own and _can_overwrite(graph, call):
            is_dead = operands[0] not in live and operands[0] not in operands[1:]
            if is_dead and call.results not in results:
                forms[id(call)] = _in_place_form(call.name)
        live.update(operands)
    return forms


def _update(name: str, *args: Any, **named: Any) -> Any:
    form: Any = _in_place_form(name)
    return form(*args, **named)


def update_inputs_directly(graph: AtenGraph) -> None:
    """Writes only the changed rows of an input, such as a cache of keys, and does not copy it."""
    copies = [call for call in graph.instructions if call.callee == "aten.copy_.default"]
    if not copies:
        return
    memory = _Memory(graph)
    returned = set(memory.bases(graph.outputs))
    readers = collections.defaultdict(list)
    for call in graph.instructions:
        for ref in refs_in((call.args, call.kwargs)):
            readers[ref].append(call)
    for copy in copies:
        given, changed = copy.args[:2]
        if given.index >= graph.inputs or len(readers[given]) != 2 or readers[copy.results]:
            continue
        call = readers[given][0]
        if (
            (call.results, *call.args[:1]) == (changed, given)
            and _can_overwrite(graph, call)
            and call.name.split(".")[1] in _INDEXED
            and not returned & {given, changed, copy.results}
        ):
            call.callee, call.args = _update, (call.name, *call.args)
            graph.instructions.remove(copy)
