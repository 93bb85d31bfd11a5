"""Generates the Python function that runs a graph: its compiled regions, and PyTorch's calls."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from aoe._compile.aten_graph import AtenGraph, Instruction, Ref, TensorType, refs_in
from aoe._compile.in_place import overwriting_calls
from aoe._compile.sized_graph import SizedGraph, same_strides

Run = Callable[[list[Any]], Sequence[Any]]
Layout = tuple[list[int], list[int], int]  # Shape, strides and offset.


def conform(tensor: torch.Tensor, kind: TensorType) -> torch.Tensor:
    """The tensor, or a copy of it, in the dtype and strides that it was traced with."""
    if tensor.shape != kind.shape:
        raise RuntimeError(f"a tensor was traced with the shape {kind.shape}, not {tensor.shape}")
    strides = tensor.stride()
    same = strides == kind.strides or same_strides(kind, strides)
    if same and tensor.dtype == kind.dtype and not tensor.is_neg():
        return tensor
    copy = torch.empty_strided(kind.shape, kind.strides, dtype=kind.dtype, device=tensor.device)
    once = tuple(slice(None if stride else 1) for stride in kind.strides)
    copy[once].copy_(tensor[once])
    return copy


class WrapperWriter:
    """Writes a function that calls PyTorch, and deletes each variable after its last use.

    Constants and callees are passed as globals, so no text from the user goes into the source.
    `order` has the calls in the order in which they will run, including those inside regions.
    """

    def __init__(self, graph: AtenGraph, order: Sequence[Instruction]) -> None:
        self._graph = graph
        self._in_place = overwriting_calls(graph, order)
        calls = [(instruction.args, instruction.kwargs) for instruction in graph.instructions]
        self._used = set(refs_in((calls, graph.outputs)))
        self._globals: dict[str, Any] = {}
        self._lines: list[tuple[str, list[str]]] = []
        self._mentioned: list[str] = []
        inputs = "".join(f"{self._use(f'v{index}')}, " for index in range(graph.inputs))
        self._line(f"({inputs}) = args; args.clear()")

    def call(self, instruction: Instruction) -> None:
        # An operand may first need a line that defines it.
        for ref in refs_in((instruction.args, instruction.kwargs)):
            self._value(ref)
        self._mentioned.clear()
        operands = [self.text(arg) for arg in instruction.args]
        if instruction.kwargs:
            operands.append(f"**{self.text(instruction.kwargs)}")
        callee = self._in_place.get(id(instruction), instruction.target)
        if type(callee) is torch._ops.OpOverload:
            callee = callee._op  # This saves a Python frame.
        call = f"{self._global(callee)}({', '.join(operands)})"
        note = f"  # {instruction.callee!a}" if isinstance(instruction.callee, str) else ""
        note += ", in place" if id(instruction) in self._in_place else ""
        if isinstance(instruction.results, Ref):
            self._line(f"{self._use(f'v{instruction.results.index}')} = {call}{note}")
            return
        several = f"results{len(self._lines)}"
        self._line(f"{self._use(several)} = {call}{note}")

        def unpack(results: Any, path: str) -> None:
            if isinstance(results, list):
                for index, item in enumerate(results):
                    unpack(item, f"{path}[{index}]")
            elif results in self._used:
                self._line(f"{self._use(f'v{results.index}')} = {self._use(several)}{path}")

        unpack(instruction.results, "")

    def finish(self, outputs: Iterable[str]) -> tuple[Run, str]:
        """The function, and its source."""
        self._line(f"return ({''.join(f'{output}, ' for output in outputs)})")
        last = {name: index for index, (_, names) in enumerate(self._lines) for name in names}
        source = ["def run(args):"]
        for index, (line, names) in enumerate(self._lines):
            source.append(line)
            dead = [name for name in dict.fromkeys(names) if last[name] == index]
            if dead and index < len(self._lines) - 1:
                source.append(f"del {', '.join(dead)}")
        text = "\n    ".join(source) + "\n"
        exec(compile(text, f"<aoe {self._graph.name} graph>", "exec"), self._globals)
        return self._globals.pop("run"), text

    def _value(self, ref: Ref) -> str:
        return self._use(f"v{ref.index}")

    def _use(self, variable: str) -> str:
        self._mentioned.append(variable)
        return variable

    def _line(self, text: str) -> None:
        self._lines.append((text, self._mentioned))
        self._mentioned = []

    def _global(self, value: object) -> str:
        name = f"k{len(self._globals)}"
        self._globals[name] = value
        return name

    def text(self, value: Any) -> str:
        if isinstance(value, Ref):
            return self._value(value)
        if value is None or type(value) in (bool, int):
            return repr(value)
        if not any(refs_in(value)):
            return self._global(value)
        if isinstance(value, dict):
            return f"{{{', '.join(f'{self.text(k)}: {self.text(v)}' for k, v in value.items())}}}"
        items = "".join(f"{self.text(item)}, " for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items})"


def pytorch_function(graph: AtenGraph) -> Run:
    """A function that runs the whole graph on PyTorch, at any sizes."""
    writer = WrapperWriter(graph, graph.instructions)
    for instruction in graph.instructions:
        writer.call(instruction)
    return writer.finish([writer.text(output) for output in graph.outputs])[0]


class RegionWrapperWriter(WrapperWriter):
    """Also calls compiled regions. A storage's variable has the strides that the regions use."""

    def __init__(self, sized: SizedGraph, order: Sequence[Instruction]) -> None:
        super().__init__(sized.graph, order)
        self._sized = sized
        graph = sized.graph
        self._producers = {
            ref.index: instruction
            for instruction in graph.instructions
            for ref in refs_in(instruction.results)
        }
        self._defined = set(range(graph.inputs))
        self._checked = set(self._defined)  # Storages known to have the planned strides.
        self._restrided: set[int] = set()
        self._made: dict[int, Layout] = {}

    def call_pytorch(self, instruction: Instruction) -> None:
        self.call(instruction)
        self._defined.update(ref.index for ref in refs_in(instruction.results))

    def call_region(self, region: Run, inputs: Sequence[int], made: dict[int, Layout]) -> None:
        for storage in inputs:
            if storage not in self._checked:
                self._conform(storage, f"v{storage}")
        self._line(f"operands = [{', '.join(self._use(f'v{storage}') for storage in inputs)}]")
        results = "".join(f"{self._use(f'v{storage}')}, " for storage in made)
        self._line(f"({results}) = {self._global(region)}(operands)  # a region")
        self._made |= made
        self._defined.update(made)
        self._checked.update(inputs, made)

    def outputs(self, layouts: dict[int, Layout | None]) -> list[str]:
        graph = self._sized.graph
        for position, output in enumerate(graph.outputs):
            if not layouts.get(position):
                for ref in refs_in(output):
                    self._value(ref)
        self._mentioned.clear()
        texts = []
        given: dict[int, Ref] = {}
        for position, output in enumerate(graph.outputs):
            layout = layouts.get(position)
            if not layout:
                texts.append(self.text(output))
                continue
            storage = self._sized.bases[output.index]
            # Autograd sets each result's grad_fn, so two results must not be the same object.
            distinct = position < graph.results and given.setdefault(storage, output) != output
            whole = layout == self._made[storage] and not distinct
            texts.append(self._use(f"v{storage}") + ("" if whole else f".as_strided{layout}"))
        return texts

    def _conform(self, storage: int, variable: str) -> None:
        kind = self._global(self._sized.known[storage])
        call = f"{self._global(conform)}({self._use(f'v{storage}')}, {kind})"
        self._line(f"{self._use(variable)} = {call}")

    def _value(self, ref: Ref) -> str:
        index = ref.index
        known = self._sized.known[index]
        if isinstance(known, int | float):
            return self.text(known)
        real = self._sized.strides.get(index)
        if real is not None and not same_strides(known, real):
            if index not in self._restrided:
                self._restrided.add(index)
                self._conform(index, f"traced{index}")
            return self._use(f"traced{index}")
        if index not in self._defined:
            producer = self._producers[index]
            if producer.is_view:
                self.call_pytorch(producer)
            elif self._sized.bases[index] != index:  # It is what `copy_` wrote to.
                return self._value(producer.args[0])
            else:  # No kernel writes an empty tensor.
                options = {"dtype": known.dtype, "device": known.device}
                self.call_pytorch(Instruction(torch.empty, (known.shape,), options, ref))
        return super()._value(ref)
