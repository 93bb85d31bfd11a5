"""Compares the speed of this build with another, such as the last release's, on one model.

    .venv/bin/python tools/bench/against_build.py OTHER/build --model resnet18

Each side runs in a separate process with default tilings, and the sides take turns. The rows
compare a training step in eager and in graph mode, and inference at batch 1 after `atc`. The last
row compares this build's compiled inference, without frozen weights, with plain PyTorch. It exits 1
if the first results of two sides differ.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

import aoe
from common.processes import wait_for_idle_threads
from common.step_models import MODELS
from inference_bench.runner import turn_ms

THIS_BUILD = Path(__file__).parents[2] / "build"
Side = tuple[Path, str]


def prepare(model: str, work: str, build: Path, folder: Path) -> Callable[[], float]:
    """A function that does the work once, and returns a checksum of its result."""
    torch.manual_seed(0)
    workload = MODELS[model]()
    if work == "eager training":
        aoe.enable(force=True)
        return workload.make_step()
    if work == "compiled training":
        return workload.make_step("aoe")
    torch.set_grad_enabled(False)
    network = workload.model.eval()
    inputs = tuple(x[:1] for x in workload.batches[0][:-1])
    if work == "atc inference":
        torch.onnx.export(network, inputs, folder / "m.onnx", dynamo=False)
        command = [f"{build}/bin/atc", f"--model={folder}/m.onnx", f"--output={folder}/m"]
        subprocess.run(command, check=True)
        session = aoe.Session(folder / "m.om")
        feed = {port.name: x.numpy() for port, x in zip(session.get_inputs(), inputs, strict=True)}
        return lambda: float(abs(session.run(None, feed)[0]).sum())
    run = torch.compile(network, backend="aoe") if work == "compiled inference" else network
    return lambda: float(run(*inputs)[0].abs().sum())


def serve(model: str, work: str, build: Path, folder: Path) -> None:
    """Prints the checksum, and then the time of one turn for each line on stdin."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    run = prepare(model, work, build, folder)
    print(json.dumps(run()), file=answers)
    while sys.stdin.readline():
        ms = turn_ms(run)
        wait_for_idle_threads()
        print(json.dumps(ms), file=answers)


def start(model: str, side: Side, folder: Path) -> subprocess.Popen[str]:
    build, work = side
    folder.mkdir()
    variables = (
        "TUNE_BANK_PATH",
        "AOE_BUILTIN_BANK_PATH",
        "XDG_CACHE_HOME",
        "TORCHINDUCTOR_CACHE_DIR",
    )
    return subprocess.Popen(
        [sys.executable, "-Wignore", __file__, build, f"--model={model}", "--serve", work, folder],
        env=os.environ
        | dict.fromkeys(variables, str(folder))
        | {"PYTHONPATH": str(build / "python")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def answer(process: subprocess.Popen[str], ask: bool = True) -> float:
    if ask:
        print(file=process.stdin, flush=True)
    return float(process.stdout.readline() if process.stdout else "")


def compare(model: str, ours: Side, theirs: Side, seconds: float) -> bool:
    with (
        tempfile.TemporaryDirectory() as folder,
        start(model, ours, Path(folder, "ours")) as first,
        start(model, theirs, Path(folder, "theirs")) as second,
    ):
        agree = math.isclose(answer(first, ask=False), answer(second, ask=False), rel_tol=1e-4)
        times: dict[subprocess.Popen[str], list[float]] = {first: [], second: []}
        order, end = [first, second], time.perf_counter() + seconds
        while time.perf_counter() < end:
            for process in order:
                times[process].append(answer(process))
            order.reverse()
    our_ms, their_ms = (statistics.median(times[process]) for process in (first, second))
    note = "" if agree else "  THE RESULTS DIFFER"
    print(f"{ours[1]:20}{our_ms:9.2f}{their_ms:9.2f}{their_ms / our_ms:7.3f}x{note}", flush=True)
    return agree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("build", type=Path, help="the other build folder, for the same Python")
    parser.add_argument("--model", choices=list(MODELS), default="resnet18")
    parser.add_argument("--seconds", type=float, default=15, help="of timing for each row")
    parser.add_argument("--rows", nargs="+", type=int, default=[0, 1, 2, 3], help="row numbers")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    other = options.build.resolve()
    if options.serve:
        serve(options.model, options.serve[0], other, Path(options.serve[1]))
        return 0
    works = ("eager training", "compiled training", "atc inference")
    rows = [((THIS_BUILD, work), (other, work)) for work in works]
    rows.append(((THIS_BUILD, "compiled inference"), (THIS_BUILD, "plain inference")))
    print(f"{'':20}{'this ms':>9}{'other ms':>9}{'speed':>8}")
    chosen = (rows[number] for number in options.rows)
    results = [compare(options.model, ours, theirs, options.seconds) for ours, theirs in chosen]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
