"""Puts overrides in place of PyTorch's kernels. `python/bindings/override.h` is what they run."""

import atexit
import contextlib
import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from aoe import _calls, _core, _cuda, _messages
from aoe._calls import Operator

_NUMBER_DTYPES = {
    bool: torch.bool,
    int: torch.int64,
    float: torch.float64,
    complex: torch.complex128,
}


def dispatch_key(on_cuda: bool) -> str:
    return _cuda.DISPATCH_KEY if on_cuda else "CPU"


class Site:
    """One operator, as its `_core.Override` needs it. Make it before the override is in place."""

    plain_types = _calls.PLAIN_TYPES

    def __init__(
        self, op: Operator, planned: Callable[[], None] = lambda: None, on_cuda: bool = False
    ) -> None:
        self.op = op
        self.name = str(op)
        self._base = self.name.split(".")[1].removesuffix("_")
        self._in_place = op._schema.is_mutable
        self.parameters = _calls.parameters(op)
        self.planned = planned
        self.thread_count = torch.get_num_threads
        self.allocate: Callable[..., Any] = _cuda.allocate if on_cuda else _calls.allocate
        self.gpu = _cuda.Launching(self.name) if on_cuda else None
        self._original = torch.library.get_kernel(op, dispatch_key(on_cuda)).call_boxed

    def describe(self, values: Sequence[Any]) -> str:
        return json.dumps(_calls.describe_call(self.op, values))

    def allocation(
        self, shape: list[int], strides: list[int], dtype: str, device: int
    ) -> tuple[Any, ...]:
        arguments = tuple(shape), tuple(strides), getattr(torch, dtype)
        return (*arguments, device) if self.gpu else arguments

    def original_for(self, values: Sequence[Any]) -> Callable[..., Any]:
        """PyTorch's own kernel, in a form that takes arguments such as these."""
        numbers = [
            index
            for index, (p, value) in enumerate(zip(self.op._schema.arguments, values, strict=True))
            if isinstance(p.type, torch.TensorType) and isinstance(value, int | float | complex)
        ]
        if not numbers:
            return self._original
        if self._base in ("add", "sub", "mul", "div"):
            return self._through_out
        if self._base == "copy":
            return self._copy_number
        if self._base == "_to_copy":
            return lambda keys, number, **kwargs: self._original(keys, _exactly(number), **kwargs)

        def with_tensors(keys: Any, *args: Any, **kwargs: Any) -> Any:
            return self._original(keys, *_numbers_as_tensors(args, numbers), **kwargs)

        return with_tensors

    def _copy_number(self, keys: Any, target: Any, number: Any, *rest: Any) -> Any:
        """PyTorch casts the 1 of `x + 1` by a copy, which wraps or overflows without an error."""
        return self._original(keys, target, _exactly(number), *rest)

    def _through_out(self, _: Any, left: Any, right: Any, **kwargs: Any) -> Any:
        """The 1 of `x + 1` is a tensor with promotion rules of its own. It reaches an override as
        a number, and only the dispatcher can make that tensor again, so this takes the `out=` form,
        which is never overridden."""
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


def _exactly(number: Any) -> torch.Tensor:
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


def _register(
    overrides: Iterable[tuple[Operator, _core.Override]], on_cuda: bool
) -> torch.library.Library:
    """They stay in place until the library's `_destroy()`."""
    library = torch.library.Library("aten", "IMPL")
    key = dispatch_key(on_cuda)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for op, override in overrides:
            library.impl(op, override, key, with_keyset=True, allow_override=True)
    return library


@contextlib.contextmanager
def overriding(op: Operator, override: _core.Override, on_cuda: bool = False) -> Iterator[None]:
    library = _register([(op, override)], on_cuda)
    try:
        yield
    finally:
        library._destroy()


# The CPU's, and once CUDA has started the GPUs'. They outlive `disable`, for `aoe.stats()`.
routers: list[_core.Router] = []
_libraries: list[torch.library.Library] = []


def _warn(message: str) -> None:
    _messages.warn(message, stacklevel=4)


def _override(devices: list[_core.Reuse], on_cuda: bool) -> None:
    def warn() -> None:
        for message in dict.fromkeys(m for reuse in devices for m in reuse.take_warnings()):
            _warn(message)

    warn()
    router = _core.bank_router(devices)
    names = sorted({name for reuse in devices for name in reuse.operators()})
    ops = filter(None, (_calls.find_operator(name, dispatch_key(on_cuda)) for name in names))
    overrides = [(op, _core.Override(router, Site(op, warn, on_cuda))) for op in ops]
    _libraries.append(_register(overrides, on_cuda))
    routers.append(router)


def enable(force: bool) -> None:
    if not hasattr(torch.library, "get_kernel"):
        raise RuntimeError(f"aoe.enable() needs PyTorch 2.9 or later, not {torch.__version__}")
    reuse = _core.Reuse(bool(force), None)
    disable()
    routers.clear()
    _override([reuse], on_cuda=False)
    first = _libraries[0]

    def override_gpus() -> None:
        """Which bank to read depends on the GPU, and asking the driver would break `fork`."""
        if first not in _libraries:
            return
        try:
            gpus = [_core.Reuse(bool(force), index) for index in range(_core.gpu_count())]
            _override(gpus, on_cuda=True)
        except (RuntimeError, ValueError) as error:
            _warn(f"CUDA's operators stay with PyTorch: {error}")

    _cuda.when_started(override_gpus)


def disable() -> None:
    while _libraries:
        _libraries.pop()._destroy()


atexit.register(disable)
# A forked loader has other shapes and one thread, so an override could only slow it down.
os.register_at_fork(after_in_child=disable)
