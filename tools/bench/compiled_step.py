"""Times whole training steps of `torch.compile(model, backend="aoe")` against eager and Inductor.

    .venv/bin/python tools/bench/compiled_step.py lenet --time_budget 60
    .venv/bin/python tools/bench/compiled_step.py resnet18 --time_budget 300 --work /tmp/resnet18

From an empty bank, it dumps and tunes a step, checks its gradients against float64, times the
sides in turns, profiles AOE's step, and measures peak memory and the first step in processes of
their own. It exits 1 if a gradient is out of tolerance.
"""

import argparse
import copy
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

import aoe
import training_step
from common import cli, processes, runs
from common.step_models import MODELS, Workload

PEERS = ["eager", "channels_last", "inductor"]
STAGES = ["tune", "check", "time", "memory", "start"]
TURN_SECONDS = 0.1
START_ROUNDS = 3
IN_FLOAT32 = "aoe, float32"
BACKENDS = {"aoe": "aoe", IN_FLOAT32: "aoe", "inductor": "inductor"}


def workload_of(options: argparse.Namespace) -> Workload:
    torch.manual_seed(0)
    return MODELS[options.model]()


def make_step(options: argparse.Namespace, side: str) -> Callable[[], float]:
    """All sides see the same batches."""
    work = workload_of(options)
    if side == "channels_last":
        work = work.channels_last()
    autocast = options.autocast and side != IN_FLOAT32
    return work.make_step(BACKENDS.get(side), options.compile_optimizer, autocast)


def check(options: argparse.Namespace) -> bool:
    """A deep network magnifies rounding, so the tolerance follows PyTorch's own error."""
    work = workload_of(options)
    for module in work.model.modules():
        if isinstance(module, torch.nn.Dropout) or type(module).__name__ == "StochasticDepth":
            vars(module)["p"] = 0
        elif isinstance(getattr(module, "dropout", None), float):  # Attention's dropout.
            vars(module)["dropout"] = 0.0

    def gradients(dtype: torch.dtype, backend: str | None) -> torch.Tensor:
        model = copy.deepcopy(work.model).to(dtype)
        batch = [x.to(dtype) if x.is_floating_point() else x for x in work.batches[0]]
        with torch.autocast("cpu", torch.bfloat16, enabled=options.autocast):
            loss = work.loss(torch.compile(model, backend=backend) if backend else model, *batch)
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, weights)])

    exact = gradients(torch.float64, None)
    theirs, ours = (
        float((gradients(torch.float32, backend) - exact).norm() / exact.norm())
        for backend in (None, "aoe")
    )
    torch.compiler.reset()
    print(f"\ngradients against float64: PyTorch {theirs:.1e}, AOE {ours:.1e}")
    return ours <= max(training_step.TOLERANCE, 10 * theirs)


def print_shares(step: Callable[[], float], steps: int) -> None:
    """What is left to PyTorch includes its autograd engine, its allocations and Python."""
    with torch.profiler.profile() as profile:
        start = time.perf_counter()
        for _ in range(steps):
            step()
        microseconds = (time.perf_counter() - start) * 1e6
    shares = {
        event.key: event.self_cpu_time_total / microseconds for event in profile.key_averages()
    }
    ours = sum(share for name, share in shares.items() if name.startswith("aoe::"))
    operators = {name: share for name, share in shares.items() if name.startswith("aten::")}
    costliest = sorted(operators, key=operators.__getitem__, reverse=True)[:3]
    print(f"{1 - ours:.1%} of its time is left to PyTorch, ", end="")
    print(f"whose operators take {sum(operators.values()):.1%}: ", end="")
    print(", ".join(f"{name} {operators[name]:.1%}" for name in costliest))


def time_steps(options: argparse.Namespace) -> None:
    work = workload_of(options)
    names = [p for p in options.peers if p != "channels_last" or work.has_images] + ["aoe"]
    names += [IN_FLOAT32] if options.autocast else []
    steps = {name: make_step(options, name) for name in names}
    batches = len(work.batches)
    for name, step in steps.items():
        for _ in range(options.warm_up * batches if name in BACKENDS else batches):
            step()
    before = aoe.stats()
    times: dict[str, list[float]] = {name: [] for name in names}
    end = time.perf_counter() + options.seconds
    while len(times["aoe"]) < 3 or time.perf_counter() < end:
        for name, step in steps.items():
            turn_end = time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < turn_end:
                for _ in range(batches):
                    step()
                times[name].append((time.perf_counter() - start) * 1e3 / batches)

    medians = {name: statistics.median(samples) for name, samples in times.items()}
    print()
    for name, median in medians.items():
        print(f"{name + ':':15}{median:10.3f} ms   (median of {len(times[name])})")
    ours = medians.pop("aoe")
    if wide := medians.pop(IN_FLOAT32, None):
        print(f"AOE is {wide / ours:.2f}x as fast as its own float32 step")
    if medians:
        best = min(medians, key=medians.__getitem__)
        print(f"AOE is {medians[best] / ours:.2f}x as fast as the fastest peer, {best}")
    after = aoe.stats()
    generated, fallback = (after[count] - before[count] for count in ("generated", "fallback"))
    exact = sum(kernel["source"] == "exact" for kernel in after["kernels"])
    print(f"{generated / max(generated + fallback, 1):.1%} of its calls ran on kernels, ", end="")
    print(f"and {exact} of {len(after['kernels'])} subgraphs were tuned")
    print_shares(steps["aoe"], max(batches, min(20, round(1e3 / ours))))


def measure_alone(options: argparse.Namespace) -> None:
    """Prints the seconds until the first step ends, and the later steps' peak memory in MiB."""
    start = time.perf_counter()
    step = make_step(options, options.alone)
    step()
    seconds = time.perf_counter() - start
    Path("/proc/self/clear_refs").write_text("5")  # Resets the recorded peak.
    for _ in range(3 if "memory" in options.stages else 0):
        step()
    print(seconds, processes.own_peak_mib())


def compare_processes(options: argparse.Namespace, work: Path) -> None:
    def measure(side: str) -> list[float]:
        command = [sys.executable, *sys.argv, "--work", str(work), "--alone", side]
        done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
        return [float(word) for word in done.stdout.split()[-2:]]

    names = ["aoe"]
    names += ["eager"] if "memory" in options.stages else []
    names += ["inductor"] if "start" in options.stages and "inductor" in options.peers else []
    for name in names if "time" not in options.stages else []:
        measure(name)  # Warms its cache.
    samples: dict[str, list[list[float]]] = {name: [] for name in names}
    for turn in range(START_ROUNDS if "start" in options.stages else 1):
        for name in names:
            if turn == 0 or name != "eager":
                samples[name].append(measure(name))
    print()
    for name in names:
        seconds, peak = map(statistics.median, zip(*samples[name], strict=True))
        memory = f", and the process peaks at {peak:.0f} MiB" if "memory" in options.stages else ""
        print(f"{name + ':':15}builds and takes its first step in {seconds:.1f} s{memory}")


def run(options: argparse.Namespace, work: Path) -> bool:
    runs.use_bank_in(work)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(work / "inductor")
    torch.set_num_threads(options.threads)
    if options.alone:
        measure_alone(options)
        return True
    print(f"{options.model}, PyTorch {torch.__version__}, {options.threads} threads")
    if "tune" in options.stages:
        step = make_step(options, "aoe")
        with aoe.dump(work / "graphs"):
            for _ in workload_of(options).batches:
                step()
        del step
        torch.compiler.reset()
        training_step.tune(work, options.time_budget)
        aoe.enable()  # Clears the counts of the untuned step.
        aoe.disable()
    right = "check" not in options.stages or check(options)
    if "time" in options.stages:
        time_steps(options)
    if {"memory", "start"} & set(options.stages):
        compare_processes(options, work)
    return right


def main() -> int:
    parser = cli.make_parser(__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--time_budget", type=float, default=300, help="seconds of tuning")
    parser.add_argument("--seconds", type=float, default=20, help="seconds of timing steps")
    parser.add_argument("--warm_up", type=int, default=4, help="untimed passes over the batches")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument(
        "--autocast", action="store_true", help="in bfloat16; reuse a float32 run's --work"
    )
    parser.add_argument("--compile_optimizer", action="store_true", help="for AOE and Inductor")
    parser.add_argument("--work", type=Path, help="keep the dump and bank here, or reuse those")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--alone", help=argparse.SUPPRESS)
    options = parser.parse_args()
    with cli.work_folder(options.work) as work:
        return 0 if run(options, work) else 1


if __name__ == "__main__":
    sys.exit(main())
