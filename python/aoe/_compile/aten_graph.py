"""An FX graph of ATen calls as plain data, which can be cached and needs no fake tensors."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor

Size = Any  # An integer, or a SymPy expression where shapes are dynamic.

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
# They share their argument's memory, though their schemas do not say so.
_UNDECLARED_VIEWS = ("aten._unsafe_view.", "aten.unsafe_split.", "aten.unsafe_split_with_sizes.")


@dataclasses.dataclass(frozen=True)
class Ref:
    """A reference to one of an `AtenGraph`'s values."""

    index: int


@dataclasses.dataclass(frozen=True)
class TensorType:
    dtype: torch.dtype
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    offset: Size
    device: str

    @property
    def is_dense(self) -> bool:
        """Whether the tensor has a fixed size, and neither gaps nor overlaps in memory."""
        if not all(isinstance(size, int) for size in (*self.shape, *self.strides)):
            return False
        reach = 1
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size != 1 and stride != reach:
                return False
            reach *= size
        return reach > 0


@dataclasses.dataclass(frozen=True)
class Symbolic:
    expression: Size


@functools.cache
def _operator_named(name: str) -> Any:
    return functools.reduce(getattr, name.split("."), torch.ops)


@dataclasses.dataclass
class Instruction:
    callee: str | Callable[..., Any]  # An operator is stored by name, as it cannot be pickled.
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: Any  # A `Ref`, or nested lists of them.

    @property
    def target(self) -> Any:
        return _operator_named(self.callee) if isinstance(self.callee, str) else self.callee

    @property
    def name(self) -> str:
        return str(getattr(self.callee, "__name__", self.callee))

    @property
    def is_view(self) -> bool:
        name = self.callee
        return isinstance(name, str) and (self.target.is_view or name.startswith(_UNDECLARED_VIEWS))

    @property
    def is_mutating(self) -> bool:
        return isinstance(self.callee, str) and self.target._schema.is_mutable


@dataclasses.dataclass
class AtenGraph:
    name: str
    # What is known of each value: None for anything but a plain tensor or a symbolic number.
    types: list[TensorType | Symbolic | None]
    inputs: int  # How many of the first values are inputs.
    instructions: list[Instruction]
    outputs: list[Any]
    results: int  # How many outputs are results. The rest are saved for the backward graph.
    weights: frozenset[int] = frozenset()  # The inputs that the user has frozen.
    gradients: tuple[int, ...] = ()  # The inputs that are gradients of results, or else None.
    # By output position, strides that would save a copy later.
    preferred_strides: dict[int, tuple[int, ...]] = dataclasses.field(default_factory=dict)


def refs_in(value: object) -> Iterator[Ref]:
    if isinstance(value, Ref):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from refs_in(item)


def substitute(value: Any, replace: Callable[[Any], Any], kind: type = Ref) -> Any:
    """Applies `replace` to each item of type `kind` in nested containers, which become plain."""
    if isinstance(value, kind):
        return replace(value)
    if isinstance(value, list | tuple):
        items = [substitute(item, replace, kind) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, Mapping):
        return {key: substitute(item, replace, kind) for key, item in value.items()}
    return value


def type_of(value: object) -> TensorType | Symbolic | None:
    if isinstance(value, _SYMBOLIC):
        return Symbolic(value.node.expr)
    if type(value) not in (FakeTensor, torch.Tensor, torch.nn.Parameter):
        return None
    assert isinstance(value, torch.Tensor)
    if value.layout != torch.strided or value.is_nested or value.is_neg() or value.is_conj():
        return None

    def size(number: Any) -> Size:
        return number.node.expr if isinstance(number, torch.SymInt) else number

    return TensorType(
        value.dtype,
        tuple(map(size, value.shape)),
        tuple(map(size, value.stride())),
        size(value.storage_offset()),
        value.device.type,
    )


def _constant(value: Any) -> Any:
    return value


def from_fx(name: str, module: fx.GraphModule, results: int | None = None) -> AtenGraph:
    graph = AtenGraph(name, [], 0, [], [], 0)
    values: dict[fx.Node, Any] = {}

    def define(example: object, whole: bool = False) -> Any:
        if isinstance(example, list | tuple) and not whole:
            return [define(item) for item in example]
        graph.types.append(type_of(example))
        return Ref(len(graph.types) - 1)

    for node in module.graph.find_nodes(op="placeholder"):
        values[node] = define(node.meta.get("val"), whole=True)
    graph.inputs = len(values)
    for node in module.graph.nodes:
        args, kwargs = substitute((node.args, node.kwargs), values.__getitem__, fx.Node)
        example = node.meta.get("val")
        if node.op == "output":
            graph.outputs = list(args[0])
        elif node.op == "get_attr":
            held = operator.attrgetter(node.target)(module)
            values[node] = define(held, whole=True)
            graph.instructions.append(Instruction(_constant, (held,), {}, values[node]))
        elif node.target is operator.getitem and isinstance(args[0], list):
            values[node] = args[0][args[1]]
        elif node.op != "placeholder":
            callee = node.target
            if isinstance(callee, torch._ops.OpOverload):
                callee = str(callee)
            values[node] = define(example)
            graph.instructions.append(Instruction(callee, args, kwargs, values[node]))
    graph.results = len(graph.outputs) if results is None else results
    return graph
