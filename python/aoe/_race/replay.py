"""Runs a dump's calls again, in their order and with their dataflow, on made-up data."""

import dataclasses
import functools
import importlib
import math
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch

from aoe import _cuda
from aoe._calls import Json
from aoe._race import synthetic

# A storage's number is unique within its scope, which is the eager calls or one compiled graph.
Storage = tuple[Hashable, int]

# A dump is not trusted, and an operator may take any other text as the name of a file.
_MODE_ARGUMENTS = ("approximate", "rounding_mode", "reduce", "padding", "mode", "side")
_REGION = "region"
_CONSTANT_TYPES = (torch.dtype, torch.layout, torch.memory_format)


class NoTimeError(Exception):
    """The deadline passed."""


@dataclasses.dataclass(frozen=True)
class View:
    """A tensor's place in a storage."""

    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: str

    @property
    def end(self) -> int:
        """The bytes of storage that it needs."""
        if 0 in self.shape:
            return 0
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return (self.offset + last + 1) * self.dtype.itemsize

    def of(self, base: torch.Tensor) -> torch.Tensor:
        if base.dtype != self.dtype:
            base = base.new_empty(0, dtype=self.dtype).set_(base.untyped_storage())
        return base.as_strided(self.shape, self.strides, self.offset)

    def describes(self, value: object) -> bool:
        return (
            isinstance(value, torch.Tensor)
            and (value.shape, value.dtype) == (self.shape, self.dtype)
            and value.untyped_storage().nbytes() >= self.end
        )


def view_of(scope: Hashable, tensor: Json, storage: int, offset: int = 0) -> View:
    dtype = getattr(torch, tensor["dtype"], None)
    return View(
        (scope, storage),
        offset,
        tuple(tensor["shape"]),
        tuple(tensor["strides"]),
        dtype if isinstance(dtype, torch.dtype) else torch.uint8,
        _cuda.DEVICE if tensor.get("device") == "cuda" else "cpu",
    )


def _fill(memory: torch.Tensor, fan_in: float | None) -> None:
    """The values keep a network's activations finite, and are in range as indices and masks."""
    if not memory.is_floating_point():
        memory.fill_(1)
    elif fan_in:
        synthetic.fill_randomly(memory, -math.sqrt(3 / fan_in), math.sqrt(3 / fan_in))
    else:
        synthetic.fill_randomly(memory, 0.5, 1.5)


def _new_memory(view: View, size: int, fan_in: float | None = None) -> torch.Tensor:
    memory = torch.empty(-(-size // view.dtype.itemsize), dtype=view.dtype, device=view.device)
    _fill(memory, fan_in)
    return memory


class Inputs:
    """The storages that exist before the step. The replays of one step share them."""

    def __init__(self, parameter_sizes: set[int], on_cuda: bool) -> None:
        self.on_cuda = on_cuda
        self._parameter_sizes = parameter_sizes
        self._first_views: dict[Storage, View] = {}
        self._memory: dict[Storage, torch.Tensor] = {}
        self.sizes: dict[Storage, int] = {}  # In bytes, of these and of all other storages.
        self.written: set[Storage] = set()

    def note(self, view: View, written: bool = False) -> None:
        self._first_views.setdefault(view.storage, view)
        self.sizes[view.storage] = max(self.sizes.get(view.storage, 0), view.end)
        if written:
            self.written.add(view.storage)

    def _fan_in(self, storage: Storage) -> float | None:
        """For a matrix or a filter among the parameters. Only its size tells a graph's input."""
        shape = self._first_views[storage].shape
        is_weight = len(shape) > 1 and self.sizes[storage] in self._parameter_sizes
        return math.prod(shape[1:]) if is_weight else None

    def memory(self, storage: Storage) -> torch.Tensor:
        if storage not in self._memory:
            view, size = self._first_views[storage], self.sizes[storage]
            self._memory[storage] = _new_memory(view, size, self._fan_in(storage))
        return self._memory[storage]

    def restore(self) -> None:
        """A dump has placeholders for numbers such as the learning rate, which ruin the weights."""
        for storage in self.written & self._memory.keys():
            _fill(self._memory[storage], self._fan_in(storage))


@dataclasses.dataclass
class _Instruction:
    """A call whose operands and results are slots in a list of values."""

    function: Callable[..., Any]
    arguments: list[int]
    keywords: dict[str, int] = dataclasses.field(default_factory=dict)
    results: list[int | None] = dataclasses.field(default_factory=list)
    views: list[View | None] = dataclasses.field(default_factory=list)  # One for each result.
    op: str = ""
    last_uses: list[int] = dataclasses.field(default_factory=list)


def _flatten(value: Any) -> list[Any]:
    if not isinstance(value, list | tuple):
        return [value]
    return [leaf for item in value for leaf in _flatten(item)]


def _is_tensor(described: Any) -> bool:
    return isinstance(described, dict) and "shape" in described


def _tensors(call: Json) -> list[Json]:
    arguments = [argument["value"] for argument in call["arguments"]]
    return list(filter(_is_tensor, _flatten([arguments, call["results"]])))


def _only_views(call: Json) -> bool:
    written = (written for _, _, written in call["tensors"])
    return any(map(_is_tensor, _flatten(call["results"]))) and not any(written)


def _pack(*items: Any) -> tuple[list[Any]]:
    return (list(items),)


def _refuse(*_: Any, **__: Any) -> None:
    raise ValueError("the call cannot be made")


def _dropout(x: torch.Tensor, p: float, *_: Any) -> Any:
    return torch.ops.aten.native_dropout.default(x, p, True)


def _operator(name: str) -> Any:
    namespace, base, overload = (*name.split("."), "", "")[:3]
    if namespace == "aoe" and base != "dropout":
        importlib.import_module("aoe._compile.backend")  # It defines these operators.
    known = namespace in ("aten", "aoe")
    packet = getattr(getattr(torch.ops, namespace), base, None) if known else None
    op = getattr(packet, overload, None)
    return op if isinstance(op, torch._ops.OpOverload) else None


def _constant(name: str, described: Any) -> Any:
    if isinstance(described, dict):
        number = described["scalar"]
        return float(number) if isinstance(number, str) else number
    if name in ("high", "to") and described == 0:  # A dump drops the bounds of random integers.
        return 2
    if not isinstance(described, str) or name in _MODE_ARGUMENTS:
        return described
    if name == "device":
        return torch.device(_cuda.DEVICE if described.startswith("cuda") else "cpu")
    constant = vars(torch).get(described.removeprefix("torch."))
    if not isinstance(constant, _CONSTANT_TYPES):
        raise ValueError("a call with text is not made")
    return constant


class Replay:
    """Add the calls, `finish`, `check` once, and then `run`.

    A tensor is freed after its last use, so memory is allocated and reused as in the script.
    """

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._instructions: list[_Instruction] = []
        self._initial: list[Any] = []
        self._bases: dict[Storage, int] = {}
        self._views: dict[View, int] = {}
        self._given: dict[int, Storage | View] = {}  # The slots that inputs fill.
        self._previous: list[Any] = []
        self.left_out: set[str] = set()

    def _slot(self, value: Any = None) -> int:
        self._initial.append(value)
        return len(self._initial) - 1

    def _base(self, storage: Storage) -> int:
        """The slot of a tensor that starts where the storage does."""
        if storage not in self._bases:
            self._bases[storage] = self._slot()
            self._given[self._bases[storage]] = storage
        return self._bases[storage]

    def _tensor(self, view: View) -> int:
        if view not in self._views:
            base, slot = self._base(view.storage), self._slot()
            self._views[view] = slot
            if base in self._given:
                self._given[slot] = view
            else:
                made = _Instruction(view.of, [base], {}, [slot], [view])
                self._instructions.append(made)
        return self._views[view]

    def _list(self, slots: list[int]) -> int:
        packed = self._slot()
        self._instructions.append(_Instruction(_pack, slots, {}, [packed], [None]))
        return packed

    def _operand(self, name: str, described: Any, views: Iterator[View]) -> int:
        if _is_tensor(described):
            return self._tensor(next(views))
        if not isinstance(described, list):
            return self._slot(_constant(name, described))
        if any(map(_is_tensor, _flatten(described))):
            return self._list([self._operand(name, item, views) for item in described])
        return self._slot([_constant(name, item) for item in _flatten(described)])

    def _add(self, instruction: _Instruction, views: Sequence[View | None]) -> None:
        for view in views:
            slot = None if view is None else self._slot()
            if view is not None and slot is not None:
                self._views[view] = slot
                self._bases.setdefault(view.storage, slot)
            instruction.results.append(slot)
        instruction.views = list(views)
        self._instructions.append(instruction)

    def note_call(self, scope: Hashable, call: Json) -> list[View]:
        """`call` is an event: a described call, with a place for each of its tensors."""
        views = []
        for tensor, (storage, offset, written) in zip(_tensors(call), call["tensors"], strict=True):
            views.append(view_of(scope, tensor, storage, offset))
            self._inputs.note(views[-1], written)
        return views

    def add_call(
        self, scope: Hashable, call: Json, stand_in: Callable[..., None] | None = None
    ) -> None:
        """A `stand_in` runs in place of the operator, whose results are then made up."""
        views = self.note_call(scope, call)
        op = _operator(call["op"])
        # Such a call changes a tensor's shape, which another slot may hold too.
        if op is not None and torch.Tag.inplace_view in op.tags:
            if views and not views[0].end:
                self._bases.pop(views[0].storage, None)
            return
        # A view is made only once a call reads it. Most cost the script less than they would here.
        if _only_views(call):
            return

        function = _dropout if call["op"] == "aoe.dropout.default" else op and op._op
        instruction = _Instruction(stand_in or function, [])
        instruction.op = call["op"]
        named = {p.name for p in op._schema.arguments if p.kwarg_only} if op else set()
        rest = iter(views)
        try:
            for argument in call["arguments"]:
                slot = self._operand(argument["name"], argument["value"], rest)
                if argument["name"] in named:
                    instruction.keywords[argument["name"]] = slot
                else:
                    instruction.arguments.append(slot)
        except ValueError:
            instruction.function = _refuse
        if instruction.function is None or any(tensor.get("special") for tensor in _tensors(call)):
            instruction.function = _refuse
        results = _flatten(call["results"])
        rest = iter(views[len(views) - sum(map(_is_tensor, results)) :])
        self._add(instruction, [next(rest) if _is_tensor(one) else None for one in results])

    def add_region(
        self, region: Callable[..., Any], inputs: list[Storage], made: list[Storage]
    ) -> None:
        operands = self._list([self._base(storage) for storage in inputs])
        self._bases.update({storage: self._slot() for storage in made})
        results: list[int | None] = [self._bases[storage] for storage in made]
        self._instructions.append(_Instruction(region, [operands], {}, results, op=_REGION))

    def finish(self, kept: set[Storage]) -> int:
        """Returns the most bytes that it needs at once. `kept` lives until the next run starts."""
        last = {
            slot: instruction
            for instruction in self._instructions
            for slot in (
                *instruction.arguments,
                *instruction.keywords.values(),
                *instruction.results,
            )
            if slot is not None
        }
        staying = {self._bases.get(storage) for storage in kept} | self._given.keys()
        for slot, instruction in last.items():
            if slot not in staying and self._initial[slot] is None:
                instruction.last_uses.append(slot)

        sizes = {slot: self._inputs.sizes.get(storage, 0) for storage, slot in self._bases.items()}
        peak = live = sum(sizes.get(slot, 0) for slot in self._given)
        for instruction in self._instructions:
            live += sum(sizes.get(slot, 0) for slot in instruction.results if slot is not None)
            peak = max(peak, live)
            live -= sum(sizes.get(slot, 0) for slot in instruction.last_uses)
        return peak

    def check(self, deadline: float) -> float:
        """The first run. Made-up results take the place of those that a call fails to give."""
        for slot, given in self._given.items():
            if isinstance(given, View):
                self._initial[slot] = given.of(self._inputs.memory(given.storage))
            else:
                self._initial[slot] = self._inputs.memory(given)
        for instruction in self._instructions:
            instruction.function = functools.partial(
                self._checked_call, instruction, instruction.function, deadline
            )
        return self.run()[0]

    def _checked_call(
        self, instruction: _Instruction, function: Any, deadline: float, /, *args: Any, **named: Any
    ) -> Any:
        if time.perf_counter() > deadline:
            raise NoTimeError
        instruction.function = function
        try:
            value = function(*args, **named)
        except Exception:  # PyTorch may raise anything.
            if instruction.op == _REGION:
                raise
            if "." in instruction.op:  # Any other name is that of a helper of the back end.
                self.left_out.add(instruction.op)
            function = None
        if function is _pack or instruction.op == _REGION:
            return value
        if function is not None:
            values = _flatten(value)
            if len(values) >= len(instruction.views) and all(
                view is None or view.describes(one)
                for view, one in zip(instruction.views, values, strict=False)
            ):
                if isinstance(value, list | tuple) and len(values) != len(value):
                    instruction.function = lambda *a, **k: _flatten(function(*a, **k))
                return values
        made_up = [view and view.of(_new_memory(view, view.end)) for view in instruction.views]

        def substitute(*arguments: Any, **keywords: Any) -> Any:
            if function is not None:  # Its results' sizes depend on data, but it still takes time.
                function(*arguments, **keywords)
            return made_up

        instruction.function = substitute
        return made_up

    def run(self) -> tuple[float, dict[str, float]]:
        """The step's seconds, and the part of them that each operator took."""
        self._inputs.restore()
        on_cuda = self._inputs.on_cuda
        clock = time.perf_counter
        if on_cuda:
            torch.cuda.synchronize()
        stamps = [clock()]
        slots = self._previous = self._initial.copy()
        for instruction in self._instructions:
            arguments = [slots[slot] for slot in instruction.arguments]
            if instruction.keywords:
                keywords = {name: slots[slot] for name, slot in instruction.keywords.items()}
                value = instruction.function(*arguments, **keywords)
            else:
                value = instruction.function(*arguments)
            values = value if isinstance(value, list | tuple) else (value,)
            for slot, value in zip(instruction.results, values, strict=False):
                if slot is not None:
                    slots[slot] = value
            for slot in instruction.last_uses:
                slots[slot] = None
            del arguments, values, value
            stamps.append(clock())
        if on_cuda:
            torch.cuda.synchronize()
        seconds = clock() - stamps[0]
        by_operator: dict[str, float] = {}
        for instruction, start, end in zip(self._instructions, stamps, stamps[1:], strict=False):
            by_operator[instruction.op] = by_operator.get(instruction.op, 0) + end - start
        return seconds, by_operator
