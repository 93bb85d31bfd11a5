"""Compares the gain that `aoe` reports for a step with the gain that the real script shows.

    .venv/bin/python tools/bench/whole_step.py lenet gru resnet18 smollm2_lora
    .venv/bin/python tools/bench/whole_step.py lenet volumes --compile

Each model is dumped and tuned from an empty bank. It exits 1 if the two gains are more than 15%
apart, or if a step of over 5 ms runs at less than 0.97 of PyTorch's speed.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import torch

import aoe
from common import cli, runs
from common.step_models import MODELS


def median_ms(steps: dict[str, runs.Step], enabled: str | None, seconds: float) -> dict[str, float]:
    """Times the steps in turns. The one called `enabled` runs under `aoe.enable()`."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    end = time.perf_counter() + seconds
    while not all(times.values()) or time.perf_counter() < end:
        for name, step in steps.items():
            if name == enabled:
                aoe.enable()
            times[name] += runs.time_ms(step, 0.03)
            aoe.disable()
    return {name: statistics.median(some) for name, some in times.items()}


def measure(name: str, options: argparse.Namespace, work: Path) -> bool:
    def make_step(backend: str | None) -> runs.Step:
        torch.manual_seed(0)
        return MODELS[name]().make_step(backend)

    runs.use_bank_in(work)
    backend = "aoe" if options.compile else None
    step = make_step(backend)
    step()
    dump = runs.dump_once(work / "dump", step)
    flags = f"--time_budget={options.time_budget}", f"--python={sys.executable}"
    run = runs.tune_once(work / "tuned", dump, *flags)
    run.use()
    torch.compiler.reset()
    # Two copies of one model can differ by several percent, so eager mode times one.
    plain = make_step(None)
    steps = {"before": plain, "after": make_step(backend) if backend else plain}
    real = median_ms(steps, None if backend else "after", options.seconds)
    gain = real["before"] / real["after"]
    line = f"{name:16} {real['before']:9.2f} {real['after']:9.2f} {gain:6.2f}x"
    if not (told := run.report["step"]):
        print(f"{line}   not timed, as {run.report['step_not_timed']}")
        return False
    off = told["gain"] / gain - 1
    line += f" {told['before_ms']:9.2f} {told['after_ms']:9.2f} {told['gain']:6.2f}x {off:+6.0%}"
    print(line, told["note"] or "", flush=True)
    return bool(abs(off) <= 0.15 and (gain >= 0.97 or real["before"] < 5))


def main() -> int:
    parser = cli.make_parser(__doc__)
    parser.add_argument("models", nargs="+", choices=MODELS)
    parser.add_argument("--compile", action="store_true", help="graph mode, in place of eager mode")
    parser.add_argument("--time_budget", type=float, default=30, help="seconds of tuning each")
    parser.add_argument("--seconds", type=float, default=10, help="seconds of timing each")
    parser.add_argument("--work", type=Path, help="keep the dumps and banks here, or reuse those")
    options = parser.parse_args()
    print(f"{'':16} {'the script: ms before, after':>27} {'the report':>27}  apart")
    with cli.work_folder(options.work) as work:
        mode = "compiled" if options.compile else "eager"
        passed = [measure(name, options, work / f"{name}-{mode}") for name in options.models]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
