"""Compares AOE with TVM's MetaSchedule on convolutions and matmuls, in a tenth of its tuning time.

    .venv/bin/python -m venv ~/tvm
    ~/tvm/bin/pip install apache-tvm==0.27.0.post1 apache-tvm-ffi==0.1.14.post0
    ~/tvm/bin/pip install xgboost-cpu psutil cloudpickle
    .venv/bin/python tools/bench/against_tvm.py WORK --tvm ~/tvm

(With apache-tvm-ffi 0.1.16, which pip would choose, that release crashes on its first candidate.)

TVM gets this CPU as its target, its evolutionary search and XGBoost model, and a free choice of the
weights' layout. Where Winograd's algorithm applies it searches that too, and only the search with
the faster kernel counts towards its time. Both sides' kernels are checked against PyTorch, and
timed in turns in one process: with the weights as they come, and packed in advance. AOE has half of
its time for each: it tunes a dump, and then an ONNX model in which the weights are constant.

WORK keeps every finished search: the same command goes on where it was stopped.
"""

import argparse
import dataclasses
import functools
import importlib
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from aoe import _dev
from aoe._race import synthetic
from aoe.benchmark.turns import Entrant, timed
from common import cli, processes, runs
from operator_bench import catalog, compare, timing

TOLERANCE = 1e-4
MIN_BUDGET_SECONDS = 2
WEIGHT = 1  # The weight's position among the arguments of both mm and convolution.


@dataclasses.dataclass
class Workload:
    """A convolution, with shapes in TVM's order of axes (NHWC and HWIO), or a matmul."""

    x: tuple[int, ...]
    weight: tuple[int, ...]
    algorithms: tuple[str, ...] = ("matmul",)
    stride: int = 1
    padding: int = 1

    def compute(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        if x.dim() == 2:
            return torch.mm(x, weight)
        x, weight = x.permute(0, 3, 1, 2), weight.permute(3, 2, 0, 1)
        return F.conv2d(x, weight, None, self.stride, self.padding).permute(0, 2, 3, 1)


WORKLOADS = {
    "matmul_bert": Workload((128, 768), (768, 3072)),
    "matmul_square": Workload((512, 512), (512, 512)),
    "conv3x3": Workload((1, 56, 56, 64), (3, 3, 64, 64), ("direct", "winograd")),
    "conv3x3_strided": Workload((1, 28, 28, 128), (3, 3, 128, 256), ("direct",), stride=2),
}


class Frozen(torch.nn.Module):
    def __init__(self, workload: Workload, weight: torch.Tensor) -> None:
        super().__init__()
        self.workload, self.weight = workload, torch.nn.Parameter(weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.workload.compute(x, self.weight)


def search_with_tvm(folder: Path, task: dict[str, Any], environment: Path) -> dict[str, Any]:
    if not (folder / "finished.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        command = [environment / "bin/python", Path(__file__).with_name("tvm_search.py"), folder]
        processes.run_logged([*command, json.dumps(task)], folder / "log")
    return dict(json.loads((folder / "finished.json").read_text()))


def tvm_entrants(folder: Path, workload: Workload, packed_shape: list[int]) -> dict[str, Entrant]:
    runtime = importlib.import_module("tvm").runtime
    x, weight = torch.randn(workload.x), torch.randn(workload.weight)
    expected = workload.compute(x, weight)
    entrants = {}
    # Only TVM knows the packed layout, so the packed kernel is checked with weights of all ones.
    for name, its_weight, wanted in (
        ("kernel", weight, expected),
        ("packed", torch.ones(packed_shape), workload.compute(x, torch.ones_like(weight))),
    ):
        tensors = [runtime.tensor(t.numpy()) for t in (x, its_weight, torch.zeros(wanted.shape))]
        run = functools.partial(runtime.load_module(str(folder / f"{name}.so"))["main"], *tensors)
        run()
        error = synthetic.relative_error(torch.from_numpy(tensors[-1].numpy()), wanted)
        if error > TOLERANCE:
            sys.exit(f"{folder / name}.so differs from PyTorch by {error:.1e}")
        entrants[name] = Entrant(timed(run), pool="tvm")
    return entrants


def tune_with_aoe(
    work: Path, workload: Workload, seconds: float
) -> tuple[dict[str, Entrant], float]:
    """Both forms of the kernel, and the seconds that tuning them took."""
    x, weight = torch.randn(workload.x), torch.randn(workload.weight)
    stored = weight
    if weight.dim() == 4:
        # Training keeps filters channels-last, and an ONNX file does not.
        filters = weight.permute(3, 2, 0, 1).contiguous()
        weight, stored = (w.permute(2, 3, 1, 0) for w in (runs.image(*filters.shape), filters))
    dumps = {
        form: runs.dump_once(work / f"dump-{form}", functools.partial(workload.compute, x, w))
        for form, w in (("kernel", weight), ("packed", stored))
    }
    model = work / "frozen.onnx"
    torch.onnx.export(Frozen(workload, stored).eval(), (x,), model, verbose=False)
    budget = max(int(seconds / 2), MIN_BUDGET_SECONDS)
    flags = f"--time_budget={budget}", runs.NO_RACE
    eager = runs.tune_once(work / f"aoe-dump-{budget}s", dumps["kernel"], *flags)
    frozen = runs.tune_once(work / f"aoe-model-{budget}s", model, *flags, start_from=eager)
    frozen.use()
    entrants: dict[str, Entrant] = {}
    threads = torch.get_num_threads()
    for form, constant in (("kernel", None), ("packed", WEIGHT)):
        operator = catalog.only_operator(dumps[form])
        (kernel,) = _dev.compile_parts([(json.dumps(operator.call), True, constant)], threads)
        if kernel.source != "exact":
            sys.exit(f"the form to be timed, '{form}', is not the one that was tuned")
        entrants |= compare.bare_entrants(operator, {form: kernel}, threads)
    return entrants, eager.report["seconds"] + frozen.report["seconds"]


def compare_with_tvm(name: str, options: argparse.Namespace) -> None:
    workload, threads = WORKLOADS[name], torch.get_num_threads()
    work = options.work.resolve() / f"{name}-{threads}-threads"
    searches, tvm_kernels = {}, {}
    for algorithm in workload.algorithms:
        folder = work / f"tvm-{algorithm}-{options.trials}-trials"
        task = {"algorithm": algorithm, "threads": threads, "trials": options.trials}
        found = search_with_tvm(folder, dataclasses.asdict(workload) | task, options.tvm)
        searches[algorithm] = found
        tvm_kernels[algorithm] = tvm_entrants(folder, workload, found["packed_shape"])
    tvm_times = timing.race_us({a: entrants["packed"] for a, entrants in tvm_kernels.items()}, 1)
    algorithm = min(tvm_times, key=tvm_times.__getitem__)
    theirs = searches[algorithm]

    ours, seconds = tune_with_aoe(work, workload, theirs["seconds"] / 10)
    entrants = ours | {f"tvm {form}": entrant for form, entrant in tvm_kernels[algorithm].items()}
    us = timing.race_us(entrants, options.seconds)

    print(f"{name}: TVM {theirs['release']}, {algorithm}, for {theirs['cpu']}, {threads} threads")
    print(f"  tuning  TVM {theirs['seconds']:8.0f} s   AOE {seconds:8.1f} s")
    for form in ours:
        tvm_us = us[f"tvm {form}"]
        ratio = f"{tvm_us / us[form]:.2f}x as fast"
        print(f"  {form:7} TVM {tvm_us:8.1f} us  AOE {us[form]:8.1f} us  {ratio}", flush=True)


def main() -> None:
    parser = cli.make_parser(__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--tvm", type=Path, required=True, help="TVM's virtual environment")
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--trials", type=int, default=1000, help="of each of TVM's searches")
    parser.add_argument("--seconds", type=float, default=20, help="of timing, for each workload")
    options = parser.parse_args()
    if options.trials <= 0:
        parser.error("--trials must be positive")
    release = "python{}.{}".format(*sys.version_info)
    packages = options.tvm / "lib" / release / "site-packages"
    if not (packages / "tvm").is_dir():
        parser.error(f"--tvm: {packages} has no TVM. See --help for how to install it.")
    sys.path.append(str(packages))
    # By default TVM assumes that half of the cores are hyperthreads, and leaves them unused.
    os.environ["TVM_NUM_THREADS"] = str(torch.get_num_threads())
    # Long enough for its threads to spin between its calls, but not through AOE's turn.
    os.environ["TVM_THREAD_POOL_SPIN_COUNT"] = "20000"
    # TVM starts new builder processes for each batch. Without bytecode they would be slower.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for name in options.workloads:
        compare_with_tvm(name, options)


if __name__ == "__main__":
    main()
