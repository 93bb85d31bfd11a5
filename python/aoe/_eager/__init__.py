"""Eager mode: `aoe.enable()` overrides PyTorch's kernels with those that the bank has."""

import atexit
import contextlib
import os
from collections.abc import Iterator

import torch

from aoe import _calls, _core, _cuda, _messages
from aoe._eager import overrides

# One for the CPU, and one for the GPUs once CUDA has started. They outlive `disable`, as
# `aoe.stats()` reads their counts.
routers: list[_core.Router] = []
_libraries: list[torch.library.Library] = []
# What each of the libraries registers, and whether that is for CUDA.
_registered: list[tuple[dict[_calls.Operator, _core.Override], bool]] = []


def _warn(message: str) -> None:
    _messages.warn(message, stacklevel=4)


def _override_operators(selectors: list[_core.KernelSelector], on_cuda: bool) -> None:
    """`selectors` has one entry for each device."""

    def show_warnings() -> None:
        for message in dict.fromkeys(m for one in selectors for m in one.take_warnings()):
            _warn(message)

    show_warnings()
    router = _core.bank_router(selectors)
    names = sorted({name for selector in selectors for name in selector.operators()})
    key = overrides.dispatch_key(on_cuda)
    ops = filter(None, (_calls.find_operator(name, key) for name in names))
    made = {op: overrides.make_override(op, router, on_cuda, show_warnings) for op in ops}
    _libraries.append(overrides.register(made, on_cuda))
    _registered.append((made, on_cuda))
    routers.append(router)


def enable(force: bool) -> None:
    if not hasattr(torch.library, "get_kernel"):
        raise RuntimeError(f"aoe.enable() needs PyTorch 2.9 or later, not {torch.__version__}")
    selector = _core.KernelSelector(bool(force), None)
    disable()
    routers.clear()
    _override_operators([selector], on_cuda=False)
    cpu_library = _libraries[0]

    def override_gpus() -> None:
        if cpu_library not in _libraries:  # `disable` or another `enable` came first.
            return
        try:
            gpus = [_core.KernelSelector(bool(force), index) for index in range(_core.gpu_count())]
            _override_operators(gpus, on_cuda=True)
        except (RuntimeError, ValueError) as error:
            _warn(f"CUDA's operators stay with PyTorch: {error}")

    # The bank depends on the GPU, and asking the driver before the script does would break `fork`.
    _cuda.when_started(override_gpus)


def overridden() -> set[str]:
    """The names of the operators that have an override now."""
    return {str(op) for made, _ in _registered for op in made}


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Like `disable` and then `enable`, but the overrides keep their plans and kernels."""
    registered = _registered.copy()
    disable()
    try:
        yield
    finally:
        _registered.extend(registered)
        _libraries.extend(overrides.register(*one) for one in registered)


def disable() -> None:
    _registered.clear()
    while _libraries:
        _libraries.pop()._destroy()


atexit.register(disable)
# A forked data loader has other shapes and one thread, so an override could only slow it down.
os.register_at_fork(after_in_child=disable)
