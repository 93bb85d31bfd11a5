#!/usr/bin/env python3
"""Compares search strategies on recorded spaces: optimum / best found, as a mean over seeds.

Kernel Tuner's strategies (--peers) need `pip install kernel_tuner`; the rest needs only `aoe`.
"""

import argparse
import csv
import json
import math
import random
import statistics
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

OURS = {
    "GA": ["--auto_tune_mode=GA"],
    "RL": ["--auto_tune_mode=RL"],
    "RL-model": ["--auto_tune_mode=RL", "--learning=model"],
    "RL-policy": ["--auto_tune_mode=RL", "--learning=policy"],
    "RL-none": ["--auto_tune_mode=RL", "--learning=none"],
    "random": ["--auto_tune_mode=random"],
}

# A strategy, a budget of trials, and the score of one seed.
Score = tuple[str, int, float]


def score(optimum_ms: float, times_ms: list[float | None]) -> float:
    return optimum_ms / min((ms for ms in times_ms if ms is not None), default=math.inf)


def run_ours(space: Path, args: argparse.Namespace) -> Iterator[Score]:
    for name in args.strategies:
        for seed in range(args.seeds):
            # A strategy is not told its budget, so every shorter run is a prefix of the longest.
            flags = [*OURS[name], f"--max_trials={max(args.trials)}", f"--seed={seed}", "--json"]
            done = subprocess.run([args.aoe, "replay", space, *flags], stdout=subprocess.PIPE)
            if not done.stdout:
                sys.exit(done.returncode or 1)
            report = json.loads(done.stdout)
            for budget in args.trials:
                yield name, budget, score(report["optimum_ms"], report["times_ms"][:budget])


def read_times(space: Path) -> dict[tuple[int, ...], float | None]:
    with space.open(newline="") as file:
        _, *rows = csv.reader(file)
    return {
        tuple(map(int, row[:-1])): None if row[-1] == "failed" else float(row[-1]) for row in rows
    }


def run_peers(space: Path, args: argparse.Namespace) -> list[Score]:
    """Runs Kernel Tuner's strategies, with their default options, in its simulation mode."""
    import kernel_tuner
    import numpy
    from kernel_tuner.interface import Options, strategy_map
    from kernel_tuner.util import TuningBudget

    times = read_times(space)
    optimum_ms = min(ms for ms in times.values() if ms is not None)
    knobs = {f"k{i}": sorted(set(column)) for i, column in enumerate(zip(*times, strict=True))}
    cache = {
        ",".join(map(str, row)): {
            **dict(zip(knobs, row, strict=True)),
            "time": ms or "RuntimeFailedConfig",
            **dict.fromkeys(["compile_time", "verification_time", "benchmark_time"], 0),
        }
        for row, ms in times.items()
    }
    scores: list[Score] = []

    # One custom strategy runs them all, as loading a space takes longer than searching it.
    def run_all(searchspace: Any, runner: Any, options: Any) -> list[Any]:
        assert searchspace.size == len(times)
        for name in args.peers:
            for budget in args.trials:
                for seed in range(args.seeds):
                    random.seed(seed)
                    numpy.random.seed(seed)
                    runner.visited_results.clear()
                    options["max_fevals"] = budget
                    options["budget"] = TuningBudget(None, budget)
                    options["strategy_options"] = Options({"max_fevals": budget})
                    strategy_map[name].tune(searchspace, runner, options)
                    tried = [tuple(map(int, key.split(","))) for key in runner.visited_results]
                    assert len(tried) <= budget
                    scores.append((name, budget, score(optimum_ms, [times[t] for t in tried])))
        return []

    def has_row(*values: Any, **named: int) -> bool:
        # Kernel Tuner passes the values in a row, by name, or in one dictionary.
        if values and isinstance(values[0], dict):
            return has_row(**values[0])
        return (values or tuple(named.values())) in times

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        file = Path(folder, "cache.json")
        header = {"device_name": "recorded", "kernel_name": "recorded", "problem_size": [1]}
        header |= {"tune_params_keys": list(knobs), "objective": "time"}
        file.write_text(json.dumps({**header, "tune_params": knobs, "cache": cache}))
        kernel_tuner.tune_kernel(
            "recorded",
            "__global__ void recorded() {}",
            1,
            [],
            knobs,
            restrictions=has_row,
            cache=file,
            simulation_mode=True,
            strategy=type("All", (), {"tune": run_all}),
            quiet=True,
        )
    return scores


def print_table(spaces: list[Path], scores: dict[tuple[str, int], list[list[float]]]) -> None:
    print("| Strategy | Trials |", " | ".join(space.stem for space in spaces), "| Mean |")
    print("|---" * (len(spaces) + 3) + "|")
    for (name, budget), by_space in sorted(scores.items(), key=lambda item: item[0][1]):
        means = [statistics.mean(seeds) for seeds in by_space]
        variance = sum(statistics.variance(seeds) / len(seeds) for seeds in by_space)
        cells = " | ".join(f"{mean:.3f}" for mean in means)
        overall = f"{statistics.mean(means):.3f} ± {math.sqrt(variance) / len(spaces):.3f}"
        print(f"| {name} | {budget} | {cells} | {overall} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a CSV file for each space")
    parser.add_argument("--aoe", type=Path, default=Path(__file__).parents[2] / ".venv/bin/aoe")
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--trials", type=int, nargs="+", default=[100, 200])
    parser.add_argument("--strategies", nargs="*", choices=list(OURS), default=list(OURS))
    parser.add_argument("--peers", nargs="*", default=[], help="such as genetic_algorithm")
    args = parser.parse_args()
    spaces = sorted(args.folder.glob("*.csv"))
    if not spaces:
        parser.error(f"{args.folder} holds no CSV file")
    if args.seeds < 2:
        parser.error("--seeds must be at least 2, to give a standard error")
    if args.strategies and not args.aoe.is_file():
        parser.error(f"{args.aoe} does not exist. Run tools/setup, or pass --aoe")

    scores: dict[tuple[str, int], list[list[float]]] = {}
    for index, space in enumerate(spaces):
        print(space.name, file=sys.stderr)
        peers = run_peers(space, args) if args.peers else []
        for name, budget, value in [*run_ours(space, args), *peers]:
            scores.setdefault((name, budget), [[] for _ in spaces])[index].append(value)
    print_table(spaces, scores)


if __name__ == "__main__":
    main()
