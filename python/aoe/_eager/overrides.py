"""Registers overrides with PyTorch's dispatcher. Each runs `python/bindings/eager/override.h`."""

import contextlib
import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from aoe import _calls, _core, _cuda
from aoe._calls import Operator

_NUMBER_DTYPES = {
    bool: torch.bool,
    int: torch.int64,
    float: torch.float64,
    complex: torch.complex128,
}


def dispatch_key(on_cuda: bool) -> str:
    return _cuda.DISPATCH_KEY if on_cuda else "CPU"


class _OperatorAdapter:
    """Everything about one operator that a `_core.Override` needs PyTorch's Python API for."""

    plain_types = _calls.PLAIN_TYPES

    def __init__(self, op: Operator, on_cuda: bool, on_new_plan: Callable[[], None]) -> None:
        self.op = op
        self.name = str(op)
        self._base = self.name.split(".")[1].removesuffix("_")
        self._in_place = op._schema.is_mutable
        self.parameters = _calls.parameters(op)
        self.on_new_plan = on_new_plan
        self.thread_count = torch.get_num_threads
        self.allocate: Callable[..., Any] = _cuda.allocate if on_cuda else _calls.allocate
        self.gpu = _cuda.LaunchHooks(self.name) if on_cuda else None
        self._original = torch.library.get_kernel(op, dispatch_key(on_cuda)).call_boxed

    def describe(self, values: Sequence[Any]) -> str:
        return json.dumps(_calls.describe_call(self.op, values))

    def allocation(
        self, shape: list[int], strides: list[int], dtype: str, device: int
    ) -> tuple[Any, ...]:
        """The arguments with which `allocate` makes such a tensor."""
        arguments = tuple(shape), tuple(strides), getattr(torch, dtype)
        return (*arguments, device) if self.gpu else arguments

    def original_for(self, values: Sequence[Any]) -> Callable[..., Any]:
        """PyTorch's own kernel, wrapped if `values` has numbers where its schema has tensors."""
        numbers = [
            index
            for index, (p, value) in enumerate(zip(self.op._schema.arguments, values, strict=True))
            if isinstance(p.type, torch.TensorType) and isinstance(value, int | float | complex)
        ]
        if not numbers:
            return self._original
        if self._base in ("add", "sub", "mul", "div"):
            return self._call_out_form
        if self._base == "copy":
            return self._copy_number
        if self._base == "_to_copy":
            return lambda keys, number, **kwargs: self._original(
                keys, _exact_tensor(number), **kwargs
            )

        def with_tensors(keys: Any, *args: Any, **kwargs: Any) -> Any:
            return self._original(keys, *_numbers_as_tensors(args, numbers), **kwargs)

        return with_tensors

    def _copy_number(self, keys: Any, target: Any, number: Any, *rest: Any) -> Any:
        """PyTorch casts the 1 of `x + 1` with a copy, which must wrap around and not raise."""
        return self._original(keys, target, _exact_tensor(number), *rest)

    def _call_out_form(self, _: Any, left: Any, right: Any, **kwargs: Any) -> Any:
        """Calls the operator's `out=` form, which is never overridden.

        The 1 of `x + 1` is a wrapped number: a tensor with its own promotion rules. An override
        receives it as a Python number, and only the dispatcher can wrap it again.
        """
        if self._in_place:
            out = left
        else:
            dtype = torch.result_type(left, right)
            if self._base == "div" and not (dtype.is_floating_point or dtype.is_complex):
                dtype = torch.get_default_dtype()
            if self.gpu:
                out = next(_calls.tensors_in((left, right))).new_empty(0, dtype=dtype)
            else:
                out = self.allocate((0,), (1,), dtype)
        with torch._C._AutoDispatchBelowADInplaceOrView():
            return getattr(torch, self._base)(left, right, **kwargs, out=out)


def _exact_tensor(number: Any) -> torch.Tensor:
    unsigned = isinstance(number, int) and number >= 2**63
    dtype = torch.uint64 if unsigned else _NUMBER_DTYPES[type(number)]
    return torch.scalar_tensor(number, dtype=dtype, device="cpu")


def _numbers_as_tensors(args: Sequence[Any], numbers: Sequence[int]) -> list[Any]:
    peers = [value for value in args if isinstance(value, torch.Tensor)]
    values = list(args)
    for index in numbers:
        dtype = torch.result_type(peers[-1], args[index]) if peers else None
        values[index] = torch.tensor(args[index], dtype=dtype, device="cpu")
    return values


def make_override(
    op: Operator,
    router: _core.Router,
    on_cuda: bool = False,
    on_new_plan: Callable[[], None] = lambda: None,
) -> _core.Override:
    """The override falls back on `op`'s current kernel, so call this before registering any."""
    return _core.Override(router, _OperatorAdapter(op, on_cuda, on_new_plan))


def register(overrides: Mapping[Operator, _core.Override], on_cuda: bool) -> torch.library.Library:
    """The overrides stay in place until the returned library's `_destroy()`."""
    library = torch.library.Library("aten", "IMPL")
    key = dispatch_key(on_cuda)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for op, override in overrides.items():
            library.impl(op, override, key, with_keyset=True, allow_override=True)
    return library


@contextlib.contextmanager
def overriding(op: Operator, override: _core.Override, on_cuda: bool = False) -> Iterator[None]:
    library = register({op: override}, on_cuda)
    try:
        yield
    finally:
        library._destroy()
