"""Simulates how evenly the default tilings share a step's work among many threads.

    .venv/bin/python tools/bench/balance.py --work DIR

This is a simulation. Every kernel is generated for the thread count, checked against PyTorch, and
then run on one core, where each task is timed. A free thread is assumed to take the next task, and
every stage with several tasks to cost --barrier_us. It knows nothing of shared caches, memory
bandwidth or NUMA, so a real machine will be slower.

  balance    the share of the threads' time that goes to tasks, without the barriers
  work       the tasks' total time over that of the tilings for one thread
  speed-up   the time of the tilings for one thread over the simulated time
"""

import argparse
import heapq
import json
from dataclasses import dataclass
from pathlib import Path

import torch

import aoe
from aoe import _calls, _dev
from aoe._race import synthetic
from common import cli, runs
from operator_bench import catalog
from operator_bench.models import MODELS


@dataclass
class Simulated:
    operator: catalog.Operator
    tiling: str
    tasks: list[int]  # Of each stage.
    work_s: float
    span_s: float  # Without barriers.
    total_s: float


def makespan(tasks: list[float], threads: int) -> float:
    free_at = [0.0] * threads
    for seconds in tasks:
        heapq.heapreplace(free_at, free_at[0] + seconds)
    return max(free_at)


def task_seconds(operator: catalog.Operator, kernel: _dev.CompiledPart) -> list[list[float]]:
    call = synthetic.SyntheticCall(operator.call)
    expected = call.outputs()[0].clone()
    args, kwargs = _calls.unbind(call.op, call.values)
    results = call.op(*args, **kwargs)
    bound = kernel.bind(call.values, list(results) if isinstance(results, tuple) else [results], 1)
    actual = synthetic.outputs_of(call.op, call.values, results)[0].fill_(torch.nan)
    call.restore()
    bound.run()
    if not synthetic.relative_error(actual, expected) <= 1e-3:
        raise ArithmeticError(f"{operator.description} is wrong with {kernel.tiling}")
    return [stage for stage in bound.task_seconds() if stage]


def simulate(operators: list[catalog.Operator], threads: int, barrier_s: float) -> list[Simulated]:
    """The times are for all of an operator's calls."""
    requests = [(json.dumps(operator.call), False, None) for operator in operators]
    rows = []
    for operator, kernel in zip(operators, _dev.compile_parts(requests, threads), strict=True):
        stages = task_seconds(operator, kernel)
        calls = sum(operator.calls.values())
        span = calls * sum(makespan(stage, threads) for stage in stages)
        barriers = calls * sum(min(len(stage), threads) > 1 for stage in stages)
        work = calls * sum(map(sum, stages))
        tasks = list(map(len, stages))
        rows.append(
            Simulated(operator, kernel.tiling, tasks, work, span, span + barriers * barrier_s)
        )
    return rows


def report(model: str, work: Path, options: argparse.Namespace) -> None:
    dump = work / model
    if not dump.exists():
        run_pass = MODELS[model](torch.channels_last)
        with aoe.dump(dump):
            run_pass()
    operators, _ = catalog.read_operators({model: dump})
    alone_s = sum(row.work_s for row in simulate(operators, 1, 0))
    for threads in options.threads:
        rows = simulate(operators, threads, options.barrier_us * 1e-6)
        work_s, total_s = sum(row.work_s for row in rows), sum(row.total_s for row in rows)
        balance = work_s / threads / sum(row.span_s for row in rows)
        figures = f"{balance:8.0%}{work_s / alone_s:7.2f}{alone_s / total_s:9.1f}"
        print(f"{model:24}{threads:8}{figures}", flush=True)
        for row in sorted(rows, key=lambda row: row.work_s / threads - row.span_s)[: options.worst]:
            share = f"{row.total_s / total_s:.0%} of the time"
            own = f"balance {row.work_s / threads / row.span_s:.0%}, tasks {row.tasks}"
            print(f"    {row.operator.description}: {share}, {own}\n        {row.tiling}")


def main() -> None:
    models = ["resnet50_inference", "resnet18_training", "mobilenet_v2_training", "bert_training"]
    parser = cli.make_parser(__doc__)
    parser.add_argument("--work", type=Path, help="keeps the dumps and the compiled kernels")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=models)
    parser.add_argument("--threads", nargs="+", type=int, default=[16, 64, 192])
    parser.add_argument("--barrier_us", type=float, default=3)
    parser.add_argument(
        "--worst", type=int, default=0, help="list this many kernels that idle most"
    )
    options = parser.parse_args()
    torch.manual_seed(0)
    print(f"{'simulated':24}{'threads':>8}{'balance':>8}{'work':>7}{'speed-up':>9}")
    with cli.work_folder(options.work) as work:
        runs.use_bank_in(work)
        for model in options.models:
            report(model, work, options)


if __name__ == "__main__":
    main()
