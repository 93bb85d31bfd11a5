"""Measures what more tuning time, or an earlier bank, gains for ResNet-18's training step.

    .venv/bin/python tools/bench/tuning_time.py WORK budget
    .venv/bin/python tools/bench/tuning_time.py WORK transfer

`budget` tunes batch 8 from an empty bank for 120 s, and again for 20 minutes.
`transfer` tunes batch 16 for 30 s from batch 8's bank, and for 30 and 120 s from an empty one.

The step is then timed with each bank in turns. WORK keeps every finished run, for both cases.
"""

import argparse
import importlib
import statistics
import sys
import time
from pathlib import Path

import torch

import aoe
from common import cli, runs

sys.path.insert(0, str(runs.EXAMPLES))
resnet18, training = map(importlib.import_module, ("resnet18", "training"))

MIN_ROUNDS = 3


class Training:
    def __init__(self, options: argparse.Namespace, batch: int) -> None:
        torch.manual_seed(0)
        shape = batch, 3, options.side, options.side
        self._step = training.make_step(resnet18.model(), batch=shape, classes=1000)
        name = f"{'x'.join(map(str, shape))}-{torch.get_num_threads()}-threads"
        self._work = options.work.resolve() / name
        self._dump = runs.dump_once(self._work / "dump", self._step)

    def tune(self, seconds: float, start_from: runs.Run | None = None) -> runs.Run:
        name = f"{seconds:g}s" + (f"-after-{start_from.folder.name}" if start_from else "")
        flags = f"--time_budget={seconds}", f"--python={sys.executable}"
        return runs.tune_once(self._work / name, self._dump, *flags, start_from=start_from)

    def compare(self, banks: dict[str, runs.Run], seconds: float) -> None:
        """Times the step with each bank, and prints the times relative to the last bank's."""
        times: dict[str, list[float]] = {name: [] for name in ("PyTorch", *banks)}
        in_use = {}
        order, end, rounds = list(times), time.perf_counter() + seconds, 0
        while rounds < MIN_ROUNDS or time.perf_counter() < end:
            for name in order:
                if name in banks:
                    banks[name].use()
                    aoe.enable()
                times[name] += training.time_ms(self._step, 0)
                in_use[name] = len(aoe.stats()["kernels"])
                aoe.disable()
            order.reverse()
            rounds += 1

        ms = {name: statistics.median(steps) for name, steps in times.items()}
        last = [*banks][-1]
        print(f"{'':24} step ms  ÷ last  tuning s  trials  reached  in use")
        for name in times:
            line = f"{name:24} {ms[name]:7.1f} {ms[name] / ms[last]:7.3f}"
            if run := banks.get(name):
                rows = run.report["subgraphs"]
                reached = sum(row["tuned_us"] is not None for row in rows)
                line += f" {run.report['seconds']:9.0f} {run.report['trials']:7}"
                line += f" {f'{reached}/{len(rows)}':>8} {in_use[name]:7}"
            print(line)
        print(f"medians of {len(times[last])} steps each")


def main() -> None:
    parser = cli.make_parser(__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("case", choices=["budget", "transfer"])
    parser.add_argument("--brief", type=float, default=30, help="seconds of tuning batch 16")
    parser.add_argument("--usual", type=float, default=120, help="seconds of an ordinary run")
    parser.add_argument("--long", type=float, default=1200, help="seconds of the long run")
    parser.add_argument("--side", type=int, default=224, help="of an image")
    parser.add_argument("--seconds", type=float, default=60, help="of timing steps")
    options = parser.parse_args()
    if min(options.brief, options.usual, options.long, options.side) <= 0:
        parser.error("--brief, --usual, --long and --side must be positive")

    subject = Training(options, 8)
    usual = subject.tune(options.usual)
    if options.case == "budget":
        banks = {f"{options.usual:g} s": usual, f"{options.long:g} s": subject.tune(options.long)}
    else:
        subject = Training(options, 16)
        banks = {
            f"{options.brief:g} s, after batch 8": subject.tune(options.brief, usual),
            f"{options.brief:g} s, from empty": subject.tune(options.brief),
            f"{options.usual:g} s, from empty": subject.tune(options.usual),
        }
    subject.compare(banks, options.seconds)


if __name__ == "__main__":
    main()
