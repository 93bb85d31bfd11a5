"""Runs `aoe` with a separate bank for each run, and skips a run that has already finished."""

import importlib
import json
import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import aoe
from common.processes import run_logged

PROGRAM = Path(aoe.__file__).parents[2] / "bin" / "aoe"
EXAMPLES = Path(__file__).resolve().parents[3] / "examples"
NO_RACE = "--python=false"

Step = Callable[[], float]


@dataclass
class Run:
    folder: Path
    report: dict[str, Any]

    def use(self) -> None:
        """Makes its bank the one that this process and its children use."""
        use_bank_in(self.folder)


def use_bank_in(folder: Path) -> None:
    for variable, name in (
        ("TUNE_BANK_PATH", "bank"),
        ("AOE_BUILTIN_BANK_PATH", "empty"),
        ("XDG_CACHE_HOME", "cache"),
    ):
        (folder / name).mkdir(parents=True, exist_ok=True)
        os.environ[variable] = str(folder / name)


def dump_once(folder: Path, step: Callable[[], object]) -> Path:
    if not any(folder.glob("*manifest.json")):
        with aoe.dump(folder):
            step()
    return folder


def tune_once(
    folder: Path, source: Path, *flags: str, start_from: Run | None = None, program: Path = PROGRAM
) -> Run:
    """Tunes a dump or a model, from an empty bank or a copy of another run's.

    A run that was interrupted starts again.
    """
    finished = folder / "finished.json"
    if not finished.exists():
        shutil.rmtree(folder, ignore_errors=True)
        if start_from:
            shutil.copytree(start_from.folder / "bank", folder / "bank")
        use_bank_in(folder)
        flag = "--dump_path" if source.is_dir() else "--model"
        command = [str(program), f"{flag}={source}", f"--report={folder / 'report.json'}"]
        command += [f"--threads={torch.get_num_threads()}", *flags]
        run_logged(command, folder / "log")
        (folder / "report.json").rename(finished)
    return Run(folder, json.loads(finished.read_text()))


def time_ms(step: Step, seconds: float) -> list[float]:
    """The examples' way to time steps."""
    if str(EXAMPLES) not in sys.path:
        sys.path.insert(0, str(EXAMPLES))
    return list(importlib.import_module("training").time_ms(step, seconds))


def image(*shape: int) -> torch.Tensor:
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)
