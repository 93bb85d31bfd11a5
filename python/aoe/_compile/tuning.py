"""Tunes a graph for `auto_tune_mode`: writes it as a dump, and runs the `aoe` program on that."""

import subprocess
import sys
from pathlib import Path

import torch

from aoe import _core
from aoe._context import Context
from aoe._programs import find_program


def tune(traced: _core.TracedGraph, context: Context) -> str | None:
    """Returns an error message, or None on success."""
    program = find_program("aoe")
    if program is None:
        return "the aoe program is neither beside this Python nor on PATH."
    with _core.ScratchFolder() as folder:
        dump = Path(folder, "dump")
        recorder = _core.Recorder()
        recorder.add_graph(traced)
        recorder.end_step([])
        release = str(torch.__version__)
        recorder.write(dump, ("cpu", 0), torch.get_num_threads(), release, 0, 1, False)
        flags = {
            "dump_path": dump,
            "report": Path(folder, "report.json"),
            "auto_tune_mode": context.auto_tune_mode,
            "time_budget": context.time_budget,
            "max_trials": context.max_trials,
            "max_device_memory": context.max_device_memory,
            "log": "error",
            "progress_bar": "off",
        }
        command = [program, *(f"--{k}={v}" for k, v in flags.items() if v is not None)]
        print(f"aoe: tuning a graph with {context.auto_tune_mode}", file=sys.stderr)
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        return done.stderr.strip() or f"aoe exited with {done.returncode}."
    return None
