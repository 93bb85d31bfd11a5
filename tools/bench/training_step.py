"""Dumps, tunes and times a training step in eager mode, from an empty bank.

    .venv/bin/python tools/bench/training_step.py lenet --time_budget 30
    .venv/bin/python tools/bench/training_step.py resnet18 --time_budget 180

It exits 1 if a kernel is out of tolerance, or the loss does not follow PyTorch's.
"""

import argparse
import importlib
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import aoe
from aoe import _calls, _dev
from aoe._race import synthetic
from common import cli, processes, runs
from common.step_models import MODELS

TOLERANCE = 2e-5
LOSS_TOLERANCE = 0.01

Build = Callable[[], Callable[[], float]]


def tune(work: Path, budget: float) -> None:
    command = [str(runs.PROGRAM), f"--dump_path={work / 'graphs'}", f"--python={sys.executable}"]
    command += [f"--time_budget={budget}", "--report"]
    seconds, peak = processes.seconds_and_peak_bytes([*command, str(work / "report.json")])
    rows = subgraphs(work / "report.json")
    trials = sum(row["trials"] for row in rows)
    print(f"\ntuning:      {seconds:.1f} s, {trials} trials, {trials / seconds:.1f} a second")
    print(f"peak memory: {peak / 2**30:.2f} GiB, for all its processes together")
    if unreached := sum(row["status"] == "unreached" for row in rows):
        # A second run would tune them, and the step would be timed after twice the budget.
        print(f"unreached:   {unreached} of {len(rows)} subgraphs")
        return

    start = time.perf_counter()
    subprocess.run([*command, str(work / "again.json")], check=True, capture_output=True)
    seconds = time.perf_counter() - start
    again = subgraphs(work / "again.json")
    skipped = sum(row["status"] == "skipped" for row in again)
    print(f"second run:  {seconds:.2f} s, skipping {skipped} of {len(again)} subgraphs")


def subgraphs(report: Path) -> list[dict[str, Any]]:
    return list(json.loads(report.read_text())["subgraphs"])


def operator_error(call: str, part: int) -> float | None:
    """The error against PyTorch in float64. None if the call does not run on a generated kernel."""
    made_up = synthetic.isolated_call(call, part)
    wide = [
        v.double() if isinstance(v, torch.Tensor) and v.is_floating_point() else v
        for v in made_up.values
    ]
    wide = [torch.float64 if v is torch.float32 else v for v in wide]
    before = aoe.stats()["generated"]
    actual = made_up.outputs()
    if aoe.stats()["generated"] == before:
        return None
    args, kwargs = _calls.unbind(made_up.op, wide)
    expected = synthetic.outputs_of(made_up.op, wide, made_up.op(*args, **kwargs))
    return max(map(synthetic.relative_error, actual, expected))


def check_operators(folder: Path) -> bool:
    aoe.enable()
    errors = {
        task["key"]: error
        for task in _dev.read_workload(folder, False)["tasks"]
        if (error := operator_error(task["call"], task["part"])) is not None
    }
    aoe.disable()
    print("\nrelative error against float64:")
    for key, error in sorted(errors.items(), key=lambda item: -item[1]):
        print(f"  {error:.1e}  {key}")
    return all(error <= TOLERANCE for error in errors.values())


def losses(build: Build) -> list[float]:
    torch.manual_seed(0)
    step = build()
    return [step() for _ in range(20)]


def check_losses(build: Build) -> bool:
    plain = losses(build)
    aoe.enable()
    tuned = losses(build)
    aoe.disable()
    print("\nstep   PyTorch's loss   with AOE")
    for number, (theirs, ours) in enumerate(zip(plain, tuned, strict=True), 1):
        print(f"{number:4}   {theirs:14.6f} {ours:10.6f}")
    gap = max(abs(theirs - ours) for theirs, ours in zip(plain, tuned, strict=True)) / plain[0]
    print(f"largest gap: {gap:.1e} of the first loss")
    return gap <= LOSS_TOLERANCE


def run(options: argparse.Namespace, work: Path) -> bool:
    runs.use_bank_in(work)
    sys.path.insert(0, str(runs.EXAMPLES))

    def build() -> Callable[[], float]:
        return MODELS[options.model]().make_step()

    print(f"{options.model}, PyTorch {torch.__version__}, {torch.get_num_threads()} threads")

    if "tune" in options.stages:
        step = build()
        with aoe.dump(work / "graphs"):
            step()
        del step
        tune(work, options.time_budget)
    if "time" in options.stages:
        plain, tuned = importlib.import_module("training").compare_ms(build(), options.seconds)
        stats = aoe.stats()
        print(f"\nstep:        {plain:.2f} ms plain, {tuned:.2f} ms with AOE: {plain / tuned:.2f}x")
        print(f"subgraphs:   {len(stats['kernels'])} generated, {len(stats['misses'])} missed")
    return "check" not in options.stages or all(
        [check_operators(work / "graphs"), check_losses(build)]
    )


def main() -> int:
    stages = ["tune", "time", "check"]
    parser = cli.make_parser(__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--time_budget", type=float, default=30, help="seconds of tuning")
    parser.add_argument("--seconds", type=float, default=20, help="seconds of timing steps")
    parser.add_argument("--work", type=Path, help="keep the dump and bank here, or reuse those")
    parser.add_argument("--stages", nargs="+", choices=stages, default=stages)
    options = parser.parse_args()
    if "tune" not in options.stages and not (options.work and (options.work / "graphs").is_dir()):
        parser.error("without the tune stage, --work must name the folder of an earlier run")
    with cli.work_folder(options.work) as work:
        return 0 if run(options, work) else 1


if __name__ == "__main__":
    sys.exit(main())
