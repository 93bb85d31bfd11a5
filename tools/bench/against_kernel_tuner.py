#!/usr/bin/env python3
"""Tunes the example C and OpenCL problems with Kernel Tuner and, in half its time, with AOE.

Each run starts with an empty bank and empty caches. Kernel Tuner gets a number of trials, because
its strategies fit their schedules to that and not to a time limit. It checks no results, and is not
charged for starting Python. AOE then gets half the wall time of that seed's quickest strategy.

All winners are timed again in turn, by this script, and their results are checked. Kernel Tuner's
best strategy is the one with the best median.

It needs `pip install kernel_tuner pyopencl`, and takes about five minutes. With --work, it
continues where it was stopped.
"""

import ctypes
import json
import multiprocessing
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import aoe
from aoe._programs import find_program
from common.cli import make_parser, work_folder

EXAMPLES = Path(__file__).resolve().parents[2] / "examples/problems"
# Kernel Tuner's trials for each problem.
TRIALS = {"stencil": 100, "matmul": 40}
# A run of AOE may take this much longer than its budget.
OVERRUN = 1.05
# Kernel Tuner's two best on the recorded spaces of search_spaces.py.
STRATEGIES = ["simulated_annealing", "adaptive_tabu_greywolf"]

# Kernel Tuner wants a C function to return its own time.
TIMED_CALL = """
#include <time.h>
float timed({parameters}) {{
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  {name}({arguments});
  clock_gettime(CLOCK_MONOTONIC, &end);
  return (end.tv_sec - start.tv_sec) * 1e3 + (end.tv_nsec - start.tv_nsec) / 1e6;
}}
"""

Tiling = dict[str, int]
Run = dict[str, Any]


class Problem:
    """One of the examples, in the terms of Kernel Tuner's `tune_kernel`."""

    def __init__(self, name: str) -> None:
        self.path = EXAMPLES / name / f"{name}.json"
        file = json.loads(self.path.read_text())
        self.size: int = file["Sizes"]["N"]
        self.kernel = file["KernelSpecification"]
        self.options: list[str] = self.kernel.get("CompilerOptions", [])
        space = file["ConfigurationSpace"]
        self.knobs = {k["Name"]: eval(k["Values"]) for k in space["TuningParameters"]}
        self.default = {k["Name"]: k["Default"] for k in space["TuningParameters"]}
        self.conditions = [self.sized(one["Expression"]) for one in space["Conditions"]]
        self.source = self.path.with_name(self.kernel["KernelFile"]).read_text()
        self.is_c = self.kernel["Language"] == "C"
        if self.is_c:
            names = [one["Name"] for one in self.kernel["Arguments"]]
            self.source += TIMED_CALL.format(
                name=self.kernel["KernelName"],
                parameters=", ".join([*(f"float* {name}" for name in names[:-1]), "int n"]),
                arguments=", ".join(names),
            )

    def sized(self, expression: str) -> str:
        return re.sub(r"\bN\b", str(self.size), expression)

    def extents(self, field: str, tiling: Tiling) -> tuple[int, ...]:
        return tuple(eval(self.sized(one), dict(tiling)) for one in self.kernel[field].values())

    def arguments(self) -> list[Any]:
        """The output, the inputs, and N."""
        lengths = [eval(self.sized(one["Size"])) for one in self.kernel["Arguments"][:-1]]
        inputs = [np.random.default_rng(0).random(n, np.float32) for n in lengths[1:]]
        return [np.zeros(lengths[0], np.float32), *inputs, np.int32(self.size)]


def run_kernel_tuner(name: str, strategy: str, seed: int, folder: Path) -> Run:
    os.chdir(folder)
    os.environ |= {"XDG_CACHE_HOME": str(folder), "POCL_CACHE_DIR": str(folder / "pocl")}
    warnings.simplefilter("ignore")
    import kernel_tuner

    problem = Problem(name)
    random.seed(seed)
    np.random.seed(seed)
    arguments = problem.arguments()
    options = {"max_fevals": TRIALS[name]}
    if strategy == "adaptive_tabu_greywolf":
        # It cools down over `budget` evaluations, of which about half repeat earlier ones.
        options["budget"] = 2 * TRIALS[name]
    start = time.perf_counter()
    results, _ = kernel_tuner.tune_kernel(
        "timed" if problem.is_c else problem.kernel["KernelName"],
        problem.source,
        1 if problem.is_c else lambda tiling: problem.extents("GlobalSize", tiling),
        arguments,
        problem.knobs,
        restrictions=problem.conditions,
        block_size_names=None if problem.is_c else list(problem.kernel["LocalSize"].values()),
        compiler_options=problem.options,
        lang=problem.kernel["Language"],
        strategy=strategy,
        strategy_options=options,
        quiet=True,
    )
    seconds = time.perf_counter() - start
    winner = min((r for r in results if isinstance(r.get("time"), float)), key=lambda r: r["time"])
    tiling = {knob: int(winner[knob]) for knob in problem.knobs}
    return {"tiling": tiling, "seconds": seconds, "trials": len(results)}


def run_aoe(problem: Path, folder: Path, **flags: Any) -> Run:
    os.environ |= {"TUNE_BANK_PATH": str(folder), "XDG_CACHE_HOME": str(folder)}
    command = [find_program("aoe") or "aoe", f"--problem={problem}", f"--report={folder}/r.json"]
    command += [f"--{name}={value}" for name, value in flags.items()]
    start = time.perf_counter()
    subprocess.run([*command, "--progress_bar=off"], stdout=subprocess.DEVNULL, check=True)
    seconds = time.perf_counter() - start
    used = os.times()
    report = json.loads((folder / "r.json").read_text())
    spent = report["seconds_spent"]
    return {
        "tiling": aoe.best(problem),
        "seconds": seconds,
        "cpu_seconds": used.children_user + used.children_system,
        "trials": report["trials"],
        "own_seconds": seconds - spent["compile"] - spent["timing"] - spent["finals"],
    }


def run_empty_command(folder: Path) -> Run:
    """Its wall time is all overhead, with that of starting the command."""
    knobs = [{"Name": name, "Type": "int", "Values": "range(10)"} for name in "ABCDEF"]
    commands = {"Run": ["true", *(f"{{{name}}}" for name in "ABCDEF")]}
    problem = {"ConfigurationSpace": {"TuningParameters": knobs}, "Commands": commands}
    (folder / "empty.json").write_text(json.dumps(problem))
    return run_aoe(folder / "empty.json", folder, max_trials=300)


def load(problem: Problem, tiling: Tiling, arguments: list[Any], file: Path) -> Callable[[], float]:
    """A function that runs the tiling, leaves its result in `arguments[0]`, and returns its ms."""
    source = "".join(f"#define {knob} {value}\n" for knob, value in tiling.items()) + problem.source
    if problem.is_c:
        command = ["cc", "-shared", "-fPIC", *problem.options, "-xc", "-", "-o", str(file)]
        subprocess.run(command, input=source, text=True, check=True)
        function = ctypes.CDLL(str(file)).timed
        function.restype = ctypes.c_float
        pointers = [ctypes.c_void_p(one.ctypes.data) for one in arguments[:-1]]
        return lambda: float(function(*pointers, problem.size))

    import pyopencl as cl

    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    kernel = cl.Kernel(cl.Program(context, source).build(), problem.kernel["KernelName"])
    buffers = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=a) for a in arguments[:-1]]
    grid: Any = [problem.extents(field, tiling) for field in ("GlobalSize", "LocalSize")]

    def run() -> float:
        event = kernel(queue, *grid, *buffers, arguments[-1])
        cl.enqueue_copy(queue, arguments[0], buffers[0])
        return float(event.profile.end - event.profile.start) / 1e6

    return run


def time_winners(name: str, runs: list[Run], folder: Path) -> Run:
    """The median of each run's winner, and last of the default, over interleaved rounds."""
    problem = Problem(name)
    arguments = problem.arguments()
    tilings = [*(run["tiling"] for run in runs), problem.default]
    loaded = [load(problem, one, arguments, folder / f"{i}.so") for i, one in enumerate(tilings)]
    loaded[-1]()
    expected = arguments[0].copy()
    for function in loaded:
        arguments[0].fill(0)
        function()
        np.testing.assert_allclose(arguments[0], expected, rtol=1e-4, atol=1e-5)
    rounds = [[function() for function in loaded] for _ in range(60)]
    return {"ms": np.median(rounds, axis=0).tolist()}


class Steps:
    """Runs each step in a new process and a new folder, unless its result is there."""

    def __init__(self, work: Path, most: int | None) -> None:
        self.work, self.left = work, most

    def run(self, name: str, function: Callable[..., Run], *arguments: Any, **flags: Any) -> Run:
        folder, result = self.work / name, self.work / f"{name}.json"
        if not result.exists():
            if self.left == 0:
                sys.exit(f"Run it again to go on with {name}.")
            self.left = None if self.left is None else self.left - 1
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                done = pool.submit(function, *arguments, folder, **flags).result()
            result.write_text(json.dumps(done))
        run: Run = json.loads(result.read_text())
        return run


def compare(name: str, strategies: list[str], seeds: range, steps: Steps) -> None:
    tuners: dict[str, list[Run]] = {one: [] for one in [*strategies, "AOE"]}
    for seed in seeds:
        for one in strategies:
            tuners[one].append(steps.run(f"{name}-{one}-{seed}", run_kernel_tuner, name, one, seed))
        half_s = min(tuners[one][-1]["seconds"] for one in strategies) / 2
        flags = {"time_budget": round(half_s / OVERRUN, 2), "seed": seed}
        tuners["AOE"].append(steps.run(f"{name}-aoe-{seed}", run_aoe, Problem(name).path, **flags))
    runs = [run for some in tuners.values() for run in some]
    label = f"{name}-winners-{'-'.join(strategies)}-{len(seeds)}"
    *times, default_ms = steps.run(label, time_winners, name, runs)["ms"]
    for run, ms in zip(runs, times, strict=True):
        run["ms"] = ms

    def median(tuner: str, field: str) -> float:
        return float(statistics.median(run[field] for run in tuners[tuner]))

    print(f"\n{name}: the default takes {default_ms:.3f} ms")
    print(f"{'':24}{'seconds':>8}{'trials':>8}{'ms':>8}  ms of each seed")
    for tuner, some in tuners.items():
        figures = f"{median(tuner, 'seconds'):8.1f}{median(tuner, 'trials'):8.0f}"
        print(f"{tuner:24}{figures}{median(tuner, 'ms'):8.3f} ", *(f"{r['ms']:.3f}" for r in some))
    peer = min(strategies, key=lambda one: median(one, "ms"))
    own_ms = 1e3 * statistics.median(run["own_seconds"] / run["trials"] for run in tuners["AOE"])
    print(f"{peer}'s time / AOE's: {median(peer, 'ms') / median('AOE', 'ms'):.2f}")
    print(f"AOE's wall time / {peer}'s: {median('AOE', 'seconds') / median(peer, 'seconds'):.2f}")
    print(f"AOE spends {own_ms:.1f} ms a trial outside of building, checking and timing")


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--problems", nargs="+", choices=list(TRIALS), default=list(TRIALS))
    parser.add_argument("--strategies", nargs="+", default=STRATEGIES, help="Kernel Tuner's")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--work", type=Path, help="keep each run's result in this folder")
    parser.add_argument("--steps", type=int, help="stop after this many runs")
    args = parser.parse_args()
    # For both tuners and for the final times. Without it, PoCL's times jump by a factor of two.
    os.environ["POCL_AFFINITY"] = "1"
    with work_folder(args.work) as work:
        steps = Steps(work, args.steps)
        empty = steps.run("empty", run_empty_command)
        wall, cpu = (1e3 * empty[field] / empty["trials"] for field in ("seconds", "cpu_seconds"))
        print(f"A command that does nothing: {wall:.1f} ms a trial, and {cpu:.1f} ms of CPU time")
        for name in args.problems:
            compare(name, args.strategies, range(args.seeds), steps)


if __name__ == "__main__":
    main()
