"""Measures what the first seconds of a tuning run give, from an empty bank.

    .venv/bin/python tools/bench/first_seconds.py coverage
    .venv/bin/python tools/bench/first_seconds.py rate --against OTHER/.venv/bin/aoe
    .venv/bin/python tools/bench/first_seconds.py share --model smollm2_lora --work WORK

`coverage` tunes EfficientNet-B0's step for 40 s. It exits 1 unless 85% of the subgraphs have a
record and a verdict.
`rate` tunes ResNet-18's step with this build and with another, each for 180 s, and compares their
trials a second. It exits 1 under twice the other's.
`share` tunes for 30 s and for 8 minutes, and times the real step with each bank. It exits 1 unless
the short run has 90% of the long one's gain.

With one `--work` folder, `rate --time_budget S` and `share --long S` share this build's long run.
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


def tune(work: Path, name: str, seconds: float, program: Path = runs.PROGRAM) -> runs.Run:
    # Another build's `aoe` finds the Python that is beside it.
    python = [f"--python={sys.executable}"] if program == runs.PROGRAM else []
    flags = f"--time_budget={seconds}", *python
    return runs.tune_once(work / f"{name}-{seconds:g}s", work / "dump", *flags, program=program)


def coverage(work: Path, options: argparse.Namespace, _: runs.Step) -> bool:
    rows = tune(work, "this", options.time_budget or 40).report["subgraphs"]
    done = [row for row in rows if row["tiling"] and row["beats_framework"] is not None]
    last_s = max(row["progress"][0]["seconds"] for row in done)
    print(f"{len(done)} of {len(rows)} have a record and a verdict, the last after {last_s:.1f} s")
    return len(done) >= 0.85 * len(rows)


def rate(work: Path, options: argparse.Namespace, _: runs.Step) -> bool:
    rates = {}
    for name, program in (("other", options.against), ("this", runs.PROGRAM)):
        report = tune(work, name, options.time_budget or 180, program).report
        rates[name] = report["trials"] / report["seconds"]
        spent = ", ".join(f"{part} {s:.1f}" for part, s in report["seconds_spent"].items())
        print(f"{name:5} {report['trials']} trials, {rates[name]:.1f} a second; seconds: {spent}")
    print(f"ratio: {rates['this'] / rates['other']:.2f}")
    return bool(rates["this"] >= 2 * rates["other"])


def share(work: Path, options: argparse.Namespace, step: runs.Step) -> bool:
    budgets = options.time_budget or 30, options.long
    tuned = [tune(work, "this", seconds) for seconds in budgets]
    banks = [None, *tuned]
    times: list[list[float]] = [[] for _ in banks]
    end = time.perf_counter() + options.seconds
    while not times[0] or time.perf_counter() < end:
        for bank, own in zip(banks, times, strict=True):
            if bank:
                bank.use()
                aoe.enable()
            own += runs.time_ms(step, 0)
            aoe.disable()
    plain, short, long = map(statistics.median, times)
    part = (plain / short - 1) / (plain / long - 1)
    print(f"PyTorch {plain:.1f} ms")
    for seconds, run, ms in zip(budgets, tuned, (short, long), strict=True):
        told = f"{run.report['step']['gain']:.2f}x" if run.report["step"] else "none"
        print(f"after {seconds:g} s: {ms:.1f} ms, {plain / ms:.2f}x; the run reported {told}")
    print(f"the short run has {part:.0%} of the long one's gain")
    return part >= 0.9


def main() -> int:
    cases = {"coverage": coverage, "rate": rate, "share": share}
    parser = cli.make_parser(__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--model", choices=MODELS, help="in place of the case's own")
    parser.add_argument("--time_budget", type=float, help="in place of the case's own")
    parser.add_argument("--against", type=Path, help="the other build's aoe, for rate")
    parser.add_argument("--long", type=float, default=480, help="seconds of the long run")
    parser.add_argument("--seconds", type=float, default=40, help="of timing steps")
    parser.add_argument("--work", type=Path, help="keep the runs here, or reuse those")
    options = parser.parse_args()
    if options.case == "rate" and not options.against:
        parser.error("rate needs --against")
    model = options.model or ("efficientnet_b0" if options.case == "coverage" else "resnet18")
    torch.manual_seed(0)
    step = MODELS[model]().make_step()
    step()
    with cli.work_folder(options.work) as work:
        runs.dump_once(work / model / "dump", step)
        return 0 if cases[options.case](work / model, options, step) else 1


if __name__ == "__main__":
    sys.exit(main())
