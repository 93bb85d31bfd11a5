"""Leaves out the backward work for results that the loss does not use, such as returned logits.

Autograd would fill a gradient of zeros for each, and the backward graph would multiply them.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo import compiled_autograd
from torch._dynamo.eval_frame import skip_code

from aoe._compile.aten_graph import AtenGraph, Instruction, Ref, TensorType, refs_in, substitute
from aoe._compile.sized_graph import same_strides
from aoe._compile.torch_graph import example_of, is_plain

# A result of these is zero if one of the given operands is.
_ZERO_FROM = {
    **dict.fromkeys(("mm", "bmm", "mul"), (0, 1)),
    **dict.fromkeys(("clone", "_to_copy", "neg", "sum", "slice_backward", "select_backward"), (0,)),
}


def _skip_zero_fills(_: object) -> None:
    # Compiled autograd traces PyTorch's own backward graph, which needs every gradient. It may be
    # switched on after the forward pass, so this is decided only now.
    if not compiled_autograd.in_compiled_autograd_region:
        node: Any = torch._C._current_autograd_node()
        node.set_materialize_grads(False)


skip_code(_skip_zero_fills.__code__)  # A compiled function may call `backward`.


def without_zero_fills(module: fx.GraphModule, run: Callable[..., Any]) -> Callable[..., Any]:
    """Makes autograd pass None for the gradient of each result of `run` that has none."""
    results = [example_of(node) for node in module.graph.output_node().all_input_nodes]
    results = [value for value in results if getattr(value, "requires_grad", False)]
    # AOTAutograd would flatten a subclass's gradient, and only the gradient has an unbacked size.
    if len(results) < 2 or not all(map(is_plain, results)):
        return run

    def run_and_mark(*args: Any) -> Any:
        first = torch._C._autograd._get_sequence_nr()
        outputs = run(*args)
        for output in outputs:
            node: Any = getattr(output, "grad_fn", None)
            # An older node belongs to an input, and so to other code.
            if hasattr(node, "set_materialize_grads") and node._sequence_nr() >= first:
                node.register_prehook(_skip_zero_fills)
                break
        return outputs

    return run_and_mark


def _same_layout(a: object, b: object) -> bool:
    if not isinstance(a, TensorType) or not isinstance(b, TensorType):
        return False
    return (a.dtype, a.shape, a.offset) == (b.dtype, b.shape, b.offset) and same_strides(
        a, b.strides
    )


def with_zero_gradients(graph: AtenGraph, absent: Sequence[int]) -> AtenGraph:
    """The backward graph for the case that these inputs are zero. It does not read them."""
    types = list(graph.types)
    instructions = []
    filled: dict[Ref, Ref] = {}
    for index in absent:
        filled[Ref(index)] = Ref(len(types))
        types.append(types[index])
        instructions.append(
            Instruction("aten.zeros_like.default", (Ref(index),), {}, filled[Ref(index)])
        )
    zeros = set(filled.values())

    def renamed(value: Any) -> Any:
        return substitute(value, lambda ref: filled.get(ref, ref))

    for original in graph.instructions:
        call = dataclasses.replace(
            original, args=renamed(original.args), kwargs=renamed(original.kwargs)
        )
        is_zero = [isinstance(arg, Ref) and arg in zeros for arg in call.args]
        name = call.name.split(".")[1] if call.name.startswith("aten.") else ""
        if call.name == "aten.add.Tensor" and any(is_zero) and not call.kwargs:
            other = call.args[1 - is_zero.index(True)]
            if all(is_zero):
                zeros.add(call.results)
            elif isinstance(other, Ref) and _same_layout(
                types[other.index], types[call.results.index]
            ):
                call = Instruction("aten.clone.default", (other,), {}, call.results)
        elif any(is_zero[i] for i in ((0,) if call.is_view else _ZERO_FROM.get(name, ()))):
            zeros.update(refs_in(call.results))
        instructions.append(call)

    outputs = renamed(graph.outputs)
    needed = set(refs_in(outputs))
    kept = []
    for call in reversed(instructions):
        results = set(refs_in(call.results))
        if results & needed or not results & zeros:
            needed.update(refs_in((call.args, call.kwargs)))
            kept.append(call)
    return dataclasses.replace(
        graph, types=types, instructions=kept[::-1], outputs=outputs, gradients=()
    )
