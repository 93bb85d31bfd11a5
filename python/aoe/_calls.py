"""Inspects ATen calls, and describes them in the JSON of `docs/reference/formats.md`."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from aoe import _cuda

Operator = Any  # A `torch._ops.OpOverload`, whose private attributes have no types.
Json = dict[str, Any]

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
# In training these update the running statistics, although their schemas do not say so.
_BATCH_NORMS = (torch.ops.aten.native_batch_norm.default, torch.ops.aten.cudnn_batch_norm.default)


class Described(dict[str, Any]):
    """A tensor's description, which may take the tensor's place among a call's arguments."""


def _empty_strided(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Any:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")


# Inductor's allocator skips the dispatcher, which is most of an allocation's cost.
allocate = getattr(torch._C._dynamo.guards, "_empty_strided_cpu", _empty_strided)


def allocator(shape: Sequence[int], strides: Sequence[int], dtype: str) -> Callable[[], Any]:
    return functools.partial(allocate, tuple(shape), tuple(strides), getattr(torch, dtype))


def find_operator(name: str, dispatch_key: str = "CPU") -> Operator | None:
    """The overload that `_core.eager_operators()` calls `name`, if this PyTorch has it."""
    _, base, overload = name.split(".")
    op = getattr(getattr(torch.ops.aten, base, None), overload, None)
    # Overriding an operator that only decomposes would take away its gradient.
    kernels = (dispatch_key, "CompositeExplicitAutograd")
    return op if op is not None and any(has_kernel(op, key) for key in kernels) else None


def has_kernel(op: Operator, key: str) -> bool:
    name = op.name()
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(
        name, key
    )


@functools.cache
def parameters(op: Operator) -> list[tuple[str, Any, bool]]:
    """Each parameter's name and default, and whether a number for it is a run-time scalar."""
    return [
        (p.name, p.default_value, any(t in str(p.type) for t in ("number", "float", "Tensor")))
        for p in op._schema.arguments
    ]


def bind(op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The value of each of the schema's arguments, in order, with defaults filled in."""
    rest = parameters(op)[len(args) :]
    return [*args, *(kwargs.get(name, default) for name, default, _ in rest)]


def unbind(op: Operator, values: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
    pairs = list(zip(op._schema.arguments, values, strict=True))
    return [v for p, v in pairs if not p.kwarg_only], {p.name: v for p, v in pairs if p.kwarg_only}


def written_arguments(op: Operator, values: Sequence[Any]) -> list[bool]:
    """Whether the call writes to each argument."""
    training = op in _BATCH_NORMS and values[5]
    return [
        bool(p.alias_info and p.alias_info.is_write) or (training and p.name.startswith("running_"))
        for p in op._schema.arguments
    ]


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def why_not_plain(tensor: torch.Tensor) -> str:
    """Why a tensor is not plain strided memory, or the empty string if it is."""
    if type(tensor) not in PLAIN_TYPES:
        return type(tensor).__name__
    if tensor.is_nested:
        return "nested"
    if tensor.layout != torch.strided:
        return str(tensor.layout).removeprefix("torch.")
    if tensor.is_neg():
        return "lazily negated"
    if tensor.is_conj():
        return "lazily conjugated"
    if tensor._is_zerotensor():
        return "symbolic zero"
    return ""


def describe_tensor(tensor: torch.Tensor) -> Json:
    with torch._C.DisableTorchFunction():
        shape = [] if tensor.is_nested else [int(size) for size in tensor.shape]
        strided = tensor.layout == torch.strided and not tensor.is_nested
        return {
            "dtype": str(tensor.dtype).removeprefix("torch."),
            "shape": shape,
            "strides": [int(stride) for stride in tensor.stride()] if strided else [0] * len(shape),
            "device": tensor.device.type,
            "special": why_not_plain(tensor),
        }


def _describe_value(value: object, scalar: bool) -> object:
    if isinstance(value, torch.Tensor):
        return describe_tensor(value)
    if isinstance(value, list | tuple):
        return [_describe_value(item, scalar) for item in value]
    if isinstance(value, float):
        return {"scalar": value if math.isfinite(value) else str(value)}
    if value is None or isinstance(value, bool | Described):
        return value
    if isinstance(value, int):
        return {"scalar": value} if scalar else value
    if isinstance(value, str | torch.dtype | torch.layout | torch.memory_format | torch.device):
        return "".join(filter(str.isprintable, str(value)))[:64]
    return type(value).__name__


def describe_call(op: Operator, values: Sequence[Any]) -> Json:
    arguments = [
        {"name": name, "value": _describe_value(value, scalar)}
        for (name, _, scalar), value in zip(parameters(op), values, strict=True)
    ]
    call: Json = {"op": str(op), "arguments": arguments, "results": []}
    if (allowed := _cuda.tf32_switch(call["op"])) and on_cuda(call) and allowed():
        call["tf32"] = True
    return call


def on_cuda(call: Json) -> bool:
    values = (argument["value"] for argument in call["arguments"])
    return any(isinstance(value, dict) and value.get("device") == "cuda" for value in values)


def describe_result(value: object) -> object:
    """A result that is not a tensor, such as that of `item()`, is data, and is left out."""
    if isinstance(value, list | tuple):
        return [describe_result(item) for item in value]
    return describe_tensor(value) if isinstance(value, torch.Tensor) else None
