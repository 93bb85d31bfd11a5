"""Starts the processes of an inference benchmark: AOE's programs, and one runner for each side."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

Turns = dict[str, list[dict[str, float]]]


class RefusedError(Exception):
    """AOE does not take the input. The message is its own."""


def program(name: str, folder: Path, bank: str, *arguments: object) -> float:
    """Runs `aoe` or `atc` on one of the model's banks, and returns the seconds that it took."""
    places = {"TUNE_BANK_PATH": bank, "AOE_BUILTIN_BANK_PATH": "none", "XDG_CACHE_HOME": "cache"}
    for place in places.values():
        (folder / place).mkdir(exist_ok=True)
    environment = os.environ | {variable: str(folder / place) for variable, place in places.items()}
    command = [str(Path(sys.executable).with_name(name)), *map(str, arguments)]
    start = time.perf_counter()
    with (folder / f"{name}-{bank}.log").open("w") as log:
        done = subprocess.run(
            command, cwd=folder, env=environment, stdout=log, stderr=subprocess.PIPE, text=True
        )
    if done.returncode == 2:
        raise RefusedError(done.stderr.strip())
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start


def take_turns(
    entrants: dict[str, tuple[str, Path]], folder: Path, threads: int, seconds: float
) -> Turns:
    """Each entrant is a kind of runner and its file. Its first turn is a warm-up."""
    turns: Turns = {}
    runners: dict[str, subprocess.Popen[bytes]] = {}

    def read_turn(name: str) -> None:
        pipe = runners[name].stdout
        line = pipe.readline() if pipe else ""
        if not line:
            sys.exit(f"{name} failed. See {folder / 'runners.log'}")
        turns.setdefault(name, []).append(json.loads(line))

    with contextlib.ExitStack() as stack:
        log = stack.enter_context((folder / "runners.log").open("w"))
        for name, (kind, file) in entrants.items():
            command = [sys.executable, "-m", "inference_bench.runner", kind, file, folder, threads]
            runners[name] = stack.enter_context(
                subprocess.Popen(
                    [*map(str, command)],
                    cwd=Path(__file__).parent.parent,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    bufsize=0,
                )
            )
            read_turn(name)
        order, end = list(runners), time.perf_counter() + seconds
        while time.perf_counter() < end or len(turns[order[0]]) <= 5:
            for name in order:
                if pipe := runners[name].stdin:
                    pipe.write(b"\n")
                read_turn(name)
            order.reverse()
    return turns
