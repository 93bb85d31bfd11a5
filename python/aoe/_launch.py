"""What `aoe dump` and `aoe exec` do inside each process of a script, once it has imported PyTorch.

Each process writes a JSON note, and `python/launcher/launch.h` adds up the notes for the user.
"""

import atexit
import contextlib
import datetime
import json
import os
import sys
import threading
import warnings
from functools import partial, wraps
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

import aoe

_BARRIER_TIMEOUT = datetime.timedelta(minutes=5)


def start() -> None:
    _write_note()
    if os.environ.get("AOE_LAUNCH_COMPILE"):
        _replace_inductor()
    if os.environ["AOE_LAUNCH"] == "exec":
        aoe.enable()
        atexit.register(_note_usage)
    else:
        _Dumper(
            Path(os.environ["AOE_LAUNCH_DUMP_PATH"]),
            int(os.environ["AOE_LAUNCH_SKIP"]),
            int(os.environ["AOE_LAUNCH_STEPS"]),
        )


def _replace_inductor() -> None:
    original = torch.compile

    @wraps(original)
    def compile_with_aoe(*args: Any, **kwargs: Any) -> Any:
        from torch._dynamo.backends import registry

        default = getattr(registry, "get_default_backend", lambda: "inductor")
        if (kwargs.get("backend") or default()) == "inductor":
            from aoe._compile.backend import compile_graph

            # Otherwise one side effect in a checkpointed layer, as Transformers' layers have, keeps
            # all the layers from being compiled. PyTorch 2.9 may lack the setting.
            with contextlib.suppress(AttributeError):
                torch._dynamo.config.skip_fwd_side_effects_in_bwd_under_checkpoint = True
            # The mode and the options are Inductor's own, except for one that Dynamo takes.
            given = kwargs.get("options") or {}
            options = {key: given[key] for key in given.keys() & {"guard_filter_fn"}}
            kwargs.update(backend=compile_graph, mode=None, options=options or None)
        return original(*args, **kwargs)

    torch.compile = compile_with_aoe


def _write_note(**fields: object) -> None:
    # The folder is missing on another host, and after the command has ended.
    with contextlib.suppress(OSError):
        Path(os.environ["AOE_LAUNCH_NOTES"], f"{os.getpid()}.json").write_text(json.dumps(fields))


def _note_usage() -> None:
    _write_note(
        **aoe.stats(),
        inductor="torch._inductor.graph" in sys.modules,
        compiled="aoe._compile.backend" in sys.modules,
    )


class _Dumper:
    """Records the steps, and then ends the script."""

    def __init__(self, folder: Path, skip: int, steps: int) -> None:
        from aoe._record import hook

        self._in_process_group = hook.in_process_group
        self._new_mode = partial(hook.DumpMode, folder, skip, steps, False)
        self._skip = skip
        self._begin()
        # A launcher such as torchrun computes nothing, and the command reports an empty dump.
        warnings.filterwarnings("ignore", "aoe: no operator ran")
        register_optimizer_step_pre_hook(self._before_step)
        register_optimizer_step_post_hook(self._after_step)
        atexit.register(self._at_exit)
        if skip:  # Record in forked children too. Ranks take optimizer steps, and loaders never do.
            os.register_at_fork(after_in_child=self._begin)

    def _begin(self) -> None:
        self._mode = self._new_mode()
        self._steps_taken = self._running = 0
        self._ending = False

    def _before_step(self, *_: object) -> None:
        if self._ending:  # The script caught SystemExit, and went on.
            _exit_at_once()
        self._running += 1

    def _after_step(self, *_: object) -> None:
        self._running = max(0, self._running - 1)
        if self._running:
            return
        self._steps_taken += 1
        _write_note(steps=self._steps_taken, ended=self._mode.finished, error=self._mode.error)
        if not self._mode.finished:
            return
        self._ending = True
        # Wait for the slower ranks, which would fail if their peers exited during their step.
        if self._in_process_group():
            with contextlib.suppress(RuntimeError):
                dist.barrier(async_op=True).wait(_BARRIER_TIMEOUT)
        if threading.current_thread() is not threading.main_thread():
            _exit_at_once()
        sys.exit(0)

    def _at_exit(self) -> None:
        # If the script ended after the skipped steps, what was recorded is not a step.
        if self._skip and self._steps_taken <= self._skip:
            self._mode.abandon()
        self._mode.process_ended()
        if self._mode.error:
            _write_note(steps=self._steps_taken, error=self._mode.error)
        if self._ending and self._in_process_group():
            dist.destroy_process_group()


def _exit_at_once() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
