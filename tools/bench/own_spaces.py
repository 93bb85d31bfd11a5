"""Compares the kernels that 100 trials find with a long search's, on ten of AOE's own spaces.

    .venv/bin/python tools/bench/own_spaces.py WORK                          # minutes
    .venv/bin/python tools/bench/own_spaces.py WORK --long 3000 --seeds 3    # about six times that

Each search starts from an empty bank with its own seed, and the best kernels are then timed in
turns. The timing is spread over many passes through all the spaces, as a shared host favours one
tiling or another for seconds at a time. A ratio is the long search's kernel time divided by a short
search's, so below 1 the short search did worse. A ratio well above 1 shows noise, or a long search
that went wrong. The spread is the interquartile range of the ratio over the passes, and is small on
a quiet machine. WORK keeps every finished search, so the same command resumes an interrupted run.

The shapes are small or awkward. Their trials are cheap, and their kernels stay below the roofline,
where a search would end early. It exits 1 if a long search did end there.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F

from aoe import _dev
from aoe.benchmark.turns import Entrant
from common import cli, runs
from operator_bench import catalog, compare, timing

Step = Callable[[], object]
NO_BUDGET = "--time_budget=24h"
PASSES = 30
MARGIN = 0.03


def matmul(rows: int, depth: int, columns: int, linear: bool = False) -> Step:
    b = torch.randn(columns, depth).t() if linear else torch.randn(depth, columns)
    a = torch.randn(rows, depth)
    return lambda: torch.mm(a, b)


def conv(side: int, inputs: int, outputs: int, size: int, stride: int, grad: str = "") -> Step:
    x, weight = runs.image(2, inputs, side, side), runs.image(outputs, inputs, size, size)
    strides, padding = [stride] * 2, [size // 2] * 2
    if not grad:
        return lambda: F.conv2d(x, weight, None, strides, padding)
    y = F.conv2d(x, weight, None, strides, padding)
    window = strides, padding, [1, 1], False, [0, 0], 1
    mask = [grad == "input", grad == "weight", False]
    return lambda: torch.ops.aten.convolution_backward(y, x, weight, None, *window, mask)


SPACES: dict[str, Callable[[], Step]] = {
    "matmul_linear": lambda: matmul(64, 400, 120, linear=True),
    "matmul_prime": lambda: matmul(127, 251, 193),
    "matmul_thin": lambda: matmul(8, 512, 500, linear=True),
    "matmul_shallow": lambda: matmul(197, 64, 197, linear=True),
    "conv1x1": lambda: conv(14, 96, 200, 1, 1),
    "conv1x1_weight_grad": lambda: conv(28, 64, 128, 1, 2, "weight"),
    "conv3x3_strided": lambda: conv(14, 64, 72, 3, 2),
    "conv3x3_weight_grad": lambda: conv(14, 64, 72, 3, 2, "weight"),
    "conv3x3_input_grad": lambda: conv(14, 64, 72, 3, 2, "input"),
    "conv3x3_winograd": lambda: conv(14, 64, 64, 3, 1),
}


def search(name: str, options: argparse.Namespace) -> tuple[runs.Run, dict[str, Entrant]]:
    """Returns the long search, and the best kernel of every search."""
    threads = torch.get_num_threads()
    work = options.work.resolve() / f"{name}-{threads}-threads"
    dump = runs.dump_once(work / "dump", SPACES[name]())
    operator = catalog.only_operator(dump)

    def tune(trials: int, seed: int) -> runs.Run:
        flags = f"--max_trials={trials}", f"--seed={seed}", NO_BUDGET, runs.NO_RACE
        return runs.tune_once(work / f"{trials}-trials-seed-{seed}", dump, *flags)

    short = {f"seed {seed}": tune(options.short, seed) for seed in range(1, options.seeds + 1)}
    long = tune(options.long, 0)
    kernels = {}
    for label, run in (short | {"long": long, "default": long}).items():
        run.use()
        request = json.dumps(operator.call), label != "default", None
        (kernels[label],) = _dev.compile_parts([request], threads)
        if label != "default" and kernels[label].source != "exact":
            sys.exit(f"{run.folder} has no record of {operator.key}")
    return long, compare.bare_entrants(operator, kernels, threads)


def print_row(name: str, long: runs.Run, passes: list[dict[str, float]]) -> tuple[float, bool]:
    """Returns the short searches' mean ratio, and whether the long search used all its trials."""
    us = {label: statistics.median(one[label] for one in passes) for label in passes[0]}
    ratio = {label: statistics.median(one["long"] / one[label] for one in passes) for label in us}
    short = [label for label in us if label.startswith("seed")]
    ratios = [ratio[label] for label in short]
    low, _, high = statistics.quantiles(
        statistics.mean(one["long"] / one[label] for label in short) for one in passes
    )
    (row,) = long.report["subgraphs"]
    print(
        f"{name:20} {row['trials']:6} {row['stop']:>10} {long.report['seconds']:6.0f}"
        f" {us['long']:8.1f} {ratio['default']:8.3f} {statistics.mean(ratios):6.3f}"
        f" {high - low:7.3f} ",
        *(f"{one:.3f}" for one in ratios),
    )
    return statistics.mean(ratios), row["stop"] in ("max_trials", "exhausted")


def summarize(ratios: Sequence[float]) -> str:
    """Gives no mean, as ratios that scatter on both sides of 1 would average to 1."""
    behind = sum(ratio < 1 - MARGIN for ratio in ratios)
    ahead = sum(ratio > 1 + MARGIN for ratio in ratios)
    return (
        f"ratios from {min(ratios):.3f} to {max(ratios):.3f}; "
        f"{len(ratios) - behind - ahead} of {len(ratios)} spaces are within {MARGIN:.0%} of 1, "
        f"and the short searches are further behind on {behind} and further ahead on {ahead}"
    )


def main() -> int:
    parser = cli.make_parser(__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--spaces", nargs="+", choices=list(SPACES), default=list(SPACES))
    parser.add_argument("--short", type=int, default=100, help="trials of a short search")
    parser.add_argument("--long", type=int, default=400, help="trials of the long search")
    parser.add_argument("--seeds", type=int, default=1, help="short searches of each space")
    parser.add_argument("--seconds", type=float, default=3, help="of timing, for each space")
    options = parser.parse_args()
    if min(options.short, options.long, options.seeds, options.seconds) <= 0:
        parser.error("--short, --long, --seeds and --seconds must be positive")
    found = {name: search(name, options) for name in options.spaces}
    passes = [
        {
            name: timing.race_us(winners, options.seconds / PASSES)
            for name, (_, winners) in found.items()
        }
        for _ in range(PASSES)
    ]
    print(f"{'':20} {'the long search':^33} its time divided by")
    print(f"{'space':20} trials       stop      s       us  default  short  spread  by seed")
    rows = [print_row(name, found[name][0], [one[name] for one in passes]) for name in found]
    ratios, complete = zip(*rows, strict=True)
    print(summarize(ratios))
    return 0 if all(complete) else 1


if __name__ == "__main__":
    sys.exit(main())
