"""The dispatch mode that records ATen calls, and the hooks that start and end its steps."""

import atexit
import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode

from aoe import _calls, _core
from aoe._calls import Operator
from aoe._messages import warn
from aoe._record import child_dumps

# Without an optimizer a step ends only with the process, which may serve requests for days.
MAX_CALLS = 500_000

# By device, the operators whose kernels only call other operators. Eager mode overrides those inner
# calls, so they are what is recorded.
_LAYERS = ("aten._transformer_encoder_layer_fwd.", "aten._native_multi_head_attention.")
_COMPOSITES = {"CPU": ("aten._foreach_", *_LAYERS), "CUDA": _LAYERS}


def _inner_kernel(op: Operator, tensors: Sequence[torch.Tensor]) -> Callable[..., Any] | None:
    """The kernel that implements `op` by calling other operators, if it has one."""
    if any(_calls.why_not_plain(tensor) for tensor in tensors):
        return None
    devices = {tensor.device.type.upper() for tensor in tensors}
    for key, composites in _COMPOSITES.items():
        if devices == {key} and str(op).startswith(composites):
            keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))
            return partial(op.redispatch, keys)
    # Autograd would have decomposed these, but `inference_mode` skips it.
    if (
        devices <= {"CPU", "CUDA"}
        and _calls.has_kernel(op, "CompositeImplicitAutograd")
        and not any(_calls.has_kernel(op, device) for device in devices)
    ):
        return partial(op._op_dk, torch._C.DispatchKey.CompositeImplicitAutograd)
    return None


def in_process_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _rank_and_count() -> tuple[int, int | None] | None:
    if in_process_group():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    for rank, count in (
        ("RANK", "WORLD_SIZE"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("SLURM_PROCID", "SLURM_NTASKS"),
    ):
        if os.environ.get(rank, "").isdecimal():
            size = os.environ.get(count, "")
            return int(os.environ[rank]), int(size) if size.isdecimal() else None
    return None


class _Storages:
    """Numbers the storages that a step uses, without keeping any alive."""

    def __init__(self) -> None:
        self._indices: dict[int, int] = {}
        # A weak reference also keeps its address from being given to another storage.
        self._references: list[StorageWeakRef | None] = []
        self._bytes: list[int] = []
        self._parameters: set[int] = set()

    def place(self, tensor: torch.Tensor) -> tuple[int, int]:
        """The number of the tensor's storage, and the tensor's offset in it."""
        if _calls.why_not_plain(tensor):
            return self._add(None), 0
        storage = tensor.untyped_storage()
        if storage._cdata not in self._indices:
            self._indices[storage._cdata] = self._add(StorageWeakRef(storage))
        index = self._indices[storage._cdata]
        self._bytes[index] = max(self._bytes[index], storage.nbytes())
        if isinstance(tensor, torch.nn.Parameter):
            self._parameters.add(index)
        return index, int(tensor.storage_offset())

    def summary(self) -> list[tuple[int, bool, bool]]:
        """Each storage's bytes, whether it holds a parameter, and whether it is still alive."""
        return [
            (self._bytes[index], index in self._parameters, not (weak and weak.expired()))
            for index, weak in enumerate(self._references)
        ]

    def _add(self, reference: StorageWeakRef | None) -> int:
        self._references.append(reference)
        self._bytes.append(0)
        return len(self._bytes) - 1


class DumpMode(TorchDispatchMode):
    """Skips `skip` steps and records `steps`. With `steps=None` it records until `finish`."""

    supports_higher_order_operators = True

    def __init__(self, folder: Path, skip: int, steps: int | None, append: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._folder, self._skip, self._steps, self._append = folder, skip, steps, append
        self._recorder = _core.Recorder()
        self._storages = _Storages()
        self._calls = 0
        self._device = torch.device("cpu")
        self._threads = 1
        self._ranks = _rank_and_count()
        self._was_in_group = False
        self._children = child_dumps.Watcher(folder)
        self._earlier_error = getattr(sys, "last_value", None)
        self.error = ""  # Why the dump was not written.
        self._optimizers_running = 0
        self._attached = False
        self._in_graph = False
        self.finished = False
        if append:  # A damaged dump is better reported before the step than after it.
            _core.check_recording(folder, self._rank())
        _modes.append(self)
        self._attach_if_due()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Without this, Dynamo would permanently skip any function that runs under the mode."""
        return True

    def __torch_dispatch__(
        self, func: Operator, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if (
            self.finished
            or self._in_graph
            or not isinstance(func, torch._ops.OpOverload)
            or func.namespace in ("profiler", "prim")
        ):
            return func(*args, **kwargs)
        values = _calls.bind(func, args, kwargs)
        tensors = list(_calls.tensors_in(values))
        if kernel := _inner_kernel(func, tensors):
            with self:
                return kernel(*args, **kwargs)

        # Described first, because the call may resize its arguments.
        call = _calls.describe_call(func, values)
        places = [
            (*self._storages.place(tensor), updated)
            for value, updated in zip(values, _calls.written_arguments(func, values), strict=True)
            for tensor in _calls.tensors_in(value)
        ]
        result = func(*args, **kwargs)

        results = result if isinstance(result, tuple) else (result,)
        call["results"] = _calls.describe_result(results)
        viewed = {storage for storage, _, _ in places} - {s for s, _, updated in places if updated}
        for tensor in _calls.tensors_in(results):
            storage, offset = self._storages.place(tensor)
            places.append((storage, offset, storage not in viewed))
        self._record(call, places, tensors)
        return result

    def _record(
        self, call: _calls.Json, places: list[tuple[int, int, bool]], tensors: list[torch.Tensor]
    ) -> None:
        if self._calls == MAX_CALLS:
            warn(f"the dump in {self._folder} ends at its limit of {MAX_CALLS} calls")
            self.finish_or_warn(detach=False)
            return
        try:
            self._recorder.add(json.dumps(call), places, self._phase())
        except ValueError as error:
            warn(f"a call of {call['op']} is left out of the dump, as its description {error}")
            return
        self._calls += 1
        self._note_threads_and_rank()
        for tensor in tensors:
            if tensor.device.type not in ("cpu", "meta"):
                self._device = tensor.device

    def record_graph(
        self, traced: _core.TracedGraph, run: Callable[[list[Any]], Any], args: list[Any]
    ) -> Any:
        """Runs a compiled graph, and records it whole in place of the calls that it makes."""
        if not self.finished and self._calls < MAX_CALLS:
            self._recorder.add_graph(traced)
            self._calls += max(1, min(traced.calls, MAX_CALLS - self._calls))
            self._note_threads_and_rank()
            for index in range(len(args)):
                if isinstance(args[index], torch.nn.Parameter):
                    self._storages.place(args[index])
        self._in_graph = True
        try:
            return run(args)
        finally:
            self._in_graph = False

    def _note_threads_and_rank(self) -> None:
        """Runs at each call, as a script may leave its process group before the dump is written."""
        self._threads = torch.get_num_threads()
        if not self._was_in_group and in_process_group():
            self._was_in_group = True
            self._ranks = _rank_and_count()

    def _phase(self) -> _core.Phase:
        if torch._C._current_graph_task_id() != -1:
            return _core.Phase.Backward
        if torch.is_grad_enabled():
            return _core.Phase.Forward
        return _core.Phase.Optimizer if self._optimizers_running else _core.Phase.NoGrad

    def _attach_if_due(self) -> None:
        if self._skip == 0 and not self._attached:
            self.__enter__()  # type: ignore[no-untyped-call]
            self._attached = True

    def detach(self) -> None:
        """Pops this mode. If another is on top, this one stays, idle, until a later attempt."""
        if self._attached and _get_current_dispatch_mode() is self:
            self.__exit__(None, None, None)  # type: ignore[no-untyped-call]
            self._attached = False
        if not self._attached and self in _modes:
            _modes.remove(self)

    def optimizer_began(self) -> None:
        self._optimizers_running += 1

    def optimizer_ended(self) -> None:
        self._optimizers_running = max(0, self._optimizers_running - 1)
        if self.finished:
            self.detach()
        elif self._optimizers_running or self._steps is None:
            return
        elif self._skip:
            self._skip -= 1
            self._attach_if_due()
        elif self._steps > 1:
            self._steps -= 1
            self._end_step()
        else:
            self.finish_or_warn()

    def _end_step(self) -> None:
        self._recorder.end_step(self._storages.summary())
        self._storages = _Storages()
        if not self._was_in_group:
            self._ranks = _rank_and_count() or self._ranks

    def abandon(self) -> None:
        self.finished = True
        self.detach()

    def finish(self, detach: bool = True) -> None:
        if self.finished:
            return
        self.finished = True
        if detach:
            self.detach()
        # A spawned loader runs the script's top level again, and with it `set_aoe`.
        if torch.utils.data.get_worker_info() is not None:
            return
        # The parent of `multiprocessing.spawn` records too, and may have a rank from its scheduler.
        # Its calls, such as those that build a data set, must not replace its children's dump.
        if self._children.dumped() and not (self._was_in_group or in_process_group()):
            return
        if not self._calls:
            warn(f"no operator ran while recording, so nothing was dumped to {self._folder}")
            return
        self._end_step()
        rank, ranks = self._ranks or (0, 1)
        release = str(torch.__version__)
        device = self._device.type, self._device.index or 0
        self._recorder.write(
            self._folder, device, self._threads, release, rank, ranks, self._append
        )
        child_dumps.announce(self._folder)

    def process_ended(self) -> None:
        """A step that an error cut short does not replace an earlier dump."""
        error = getattr(sys, "last_value", None)
        crashed = isinstance(error, Exception) and error is not self._earlier_error
        if crashed and not self.finished and _core.has_recording(self._folder, self._rank()):
            self.abandon()
            warn(f"the script failed, so the earlier dump in {self._folder} was kept")
        self.finish_or_warn()

    def _rank(self) -> int:
        return self._ranks[0] if self._ranks else 0

    def finish_or_warn(self, detach: bool = True) -> None:
        """Only warns if the dump cannot be written, so that training goes on."""
        try:
            self.finish(detach)
        except (RuntimeError, ValueError) as error:
            self.error = str(error)
            warn(f"the dump was not written: {error}")


_modes: list[DumpMode] = []


@contextlib.contextmanager
def record_block(folder: Path, append: bool) -> Iterator[None]:
    mode = DumpMode(folder, 0, None, append)
    try:
        yield
    except SystemExit:
        mode.finish()
        raise
    else:
        mode.finish()
    finally:
        mode.abandon()


def _before_optimizer(*_: object) -> None:
    for mode in _modes:
        mode.optimizer_began()


def _after_optimizer(*_: object) -> None:
    for mode in _modes[::-1]:
        mode.optimizer_ended()


def _at_exit() -> None:
    for mode in _modes[::-1]:
        mode.process_ended()


def _after_fork() -> None:
    for mode in _modes[::-1]:
        mode.abandon()


# These hooks are never removed, as PyTorch does not let a hook remove itself while it runs.
register_optimizer_step_pre_hook(_before_optimizer)
register_optimizer_step_post_hook(_after_optimizer)
atexit.register(_at_exit)
os.register_at_fork(after_in_child=_after_fork)
