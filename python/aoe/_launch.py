"""What `aoe dump` and `aoe exec` do inside each process of a script, once it has imported PyTorch.

Each process leaves a note for `tools/cli/launch_command.cpp`, which speaks for them all.
"""

import atexit
import contextlib
import datetime
import json
import os
import sys
import threading
import warnings
from functools import partial
from pathlib import Path

import torch.distributed as dist
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

import aoe

_SLOWEST_RANK = datetime.timedelta(minutes=5)


def start() -> None:
    _leave_note()
    if os.environ["AOE_LAUNCH"] == "exec":
        aoe.enable()
        atexit.register(_note_usage)
    else:
        _Dumper(
            Path(os.environ["AOE_LAUNCH_DUMP_PATH"]),
            int(os.environ["AOE_LAUNCH_SKIP"]),
            int(os.environ["AOE_LAUNCH_STEPS"]),
        )


def _leave_note(**fields: object) -> None:
    # The folder is missing on another host, and after the command has ended.
    with contextlib.suppress(OSError):
        Path(os.environ["AOE_LAUNCH_NOTES"], f"{os.getpid()}.json").write_text(json.dumps(fields))


def _note_usage() -> None:
    _leave_note(**aoe.stats(), inductor="torch._inductor.graph" in sys.modules)


class _Dumper:
    """Records the steps, and then ends the script."""

    def __init__(self, folder: Path, skip: int, steps: int) -> None:
        from aoe import _hook

        self._in_a_group = _hook.in_a_group
        self._new_session = partial(_hook.Session, folder, skip, steps, False)
        self._skip = skip
        self._begin()
        # A launcher such as torchrun computes nothing, and the command reports an empty dump.
        warnings.filterwarnings("ignore", "aoe: no operator ran")
        register_optimizer_step_pre_hook(self._before_step)
        register_optimizer_step_post_hook(self._after_step)
        atexit.register(self._at_exit)
        if skip:  # A forked rank goes on to take steps, which a forked loader never does.
            os.register_at_fork(after_in_child=self._begin)

    def _begin(self) -> None:
        self._session = self._new_session()
        self._taken = self._running = 0
        self._ending = False

    def _before_step(self, *_: object) -> None:
        if self._ending:  # The script caught SystemExit, and went on.
            _exit_at_once()
        self._running += 1

    def _after_step(self, *_: object) -> None:
        self._running = max(0, self._running - 1)
        if self._running:
            return
        self._taken += 1
        _leave_note(steps=self._taken, ended=self._session.finished, error=self._session.error)
        if not self._session.finished:
            return
        self._ending = True
        # Or else a slower rank would lose its peers in mid-step.
        if self._in_a_group():
            with contextlib.suppress(RuntimeError):
                dist.barrier(async_op=True).wait(_SLOWEST_RANK)
        if threading.current_thread() is not threading.main_thread():
            _exit_at_once()
        sys.exit(0)

    def _at_exit(self) -> None:
        # What followed the skipped steps was the script's end, and no step.
        if self._skip and self._taken <= self._skip:
            self._session.abandon()
        self._session.process_ended()
        if self._session.error:
            _leave_note(steps=self._taken, error=self._session.error)
        if self._ending and self._in_a_group():
            dist.destroy_process_group()


def _exit_at_once() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
