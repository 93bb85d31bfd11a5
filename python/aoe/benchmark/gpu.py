"""Checks every kernel family on a GPU, tunes, and compares with cuBLAS, cuDNN and Inductor.

Half of the time that the checks leave goes to tuning, and Inductor compiles as many cases as fit
in the rest. All sides have the same inputs and TF32 setting, and take turns. On a GPU a time is the
device's own, between two events, from a cold L2.
"""

import argparse
import dataclasses
import functools
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import aoe
from aoe import _core, _cuda, _programs
from aoe._eager import overrides
from aoe._race import synthetic
from aoe.benchmark import gpu_cases, turns
from aoe.benchmark.gpu_cases import PRECISIONS, Case, Check

# The error allowed against float64, and between two sides. The timed cases have longer sums.
CHECK_TOLERANCES = {"float32": 2e-5, "tf32": 2e-3, "float16": 2e-3, "bfloat16": 2e-2}
SIDE_TOLERANCES = CHECK_TOLERANCES | {"float32": 1e-4}
HEAD_START_CYCLES = 1_000_000
HEADING = (
    f"{'':12}{'':36}{'':9}{'PyTorch us':>11}{'Inductor us':>12}{'AOE us':>10}{'TFLOP/s':>9}"
    f"{'PyTorch':>9}{'Inductor':>9}{'race':>7}"
)


@dataclasses.dataclass
class Row:
    group: str
    name: str
    precision: str
    flops: float
    source: str  # Where AOE's tiling came from.
    us: dict[str, float]
    race: float | None

    def line(self) -> str:
        ours = self.us["aoe"]
        theirs = min(us for side, us in self.us.items() if side.startswith("pytorch"))
        inductor = self.us.get("inductor")
        cells = [
            (theirs, 11, 1),
            (inductor, 12, 1),
            (ours, 10, 1),
            (self.flops / ours / 1e6, 9, 2),
            (theirs / ours, 9, 2),
            (inductor and inductor / ours, 9, 2),
            (self.race, 7, 2),
        ]
        text = "".join(f"{x:{w}.{digits}f}" if x else f"{'-':>{w}}" for x, w, digits in cells)
        note = "" if self.source == "exact" else f"  [{self.source}]"
        return f"{self.group:12}{self.name:36}{self.precision:9}{text}{note}"


class GpuBenchmark:
    def __init__(self, options: argparse.Namespace, work: Path, end: float) -> None:
        self._options, self._work, self._end = options, work, end
        self._on_cuda = options.device_target == "GPU"
        self._device = _cuda.DEVICE if self._on_cuda else "cpu"
        self._longest_compile = 30.0
        self.passed: list[str] = []
        self.failures: list[str] = []

    def run(self) -> list[Row]:
        if self._on_cuda:
            _cuda.start(0)
        for check in gpu_cases.checks(self._options.tiny):
            try:
                self._check(check)
            except RuntimeError as error:
                self._fail(f"{check.family}: {check.name} in {check.precision}: {error}")
        self._check_in_the_tuner()

        cases = gpu_cases.Cases(self._device, self._options.tiny).all()
        races = self._tune(cases)
        print(f"\n{HEADING}")
        rows = []
        for position, case in enumerate(cases):
            try:
                rows.append(self._measure(case, races, reserve=2.0 * (len(cases) - position)))
                print(rows[-1].line(), flush=True)
            except (ArithmeticError, RuntimeError) as error:
                self._fail(f"{case.name} in {case.precision}: {error}")
        return rows

    def _seconds_left(self) -> float:
        return self._end - time.monotonic()

    def _pass(self, message: str) -> None:
        self.passed.append(message)
        print(f"ok  {message}", flush=True)

    def _fail(self, message: str) -> None:
        self.failures.append(message)
        print(f"WRONG: {message}", flush=True)

    def _check(self, check: Check) -> None:
        """Checks the default kernels, run by `aoe.enable()`, against float64 on the CPU."""
        _cuda.allow_tf32(check.precision == "tf32")
        inputs = [torch.randn(shape).to(PRECISIONS[check.precision]) for shape in check.shapes]
        seed = torch.randn(check.function(*(x.float() for x in inputs)).shape).to(inputs[0].dtype)

        def evaluate(dtype: torch.dtype, device: str) -> list[torch.Tensor]:
            leaves = [x.to(device, dtype, copy=True).requires_grad_() for x in inputs]
            y = check.function(*leaves)
            return [y.detach(), *torch.autograd.grad(y, leaves, seed.to(y))]

        expected = evaluate(torch.float64, "cpu")
        aoe.enable(force=True)
        try:
            actual = evaluate(inputs[0].dtype, self._device)
        finally:
            aoe.disable()
        error = max(map(synthetic.relative_error, (y.cpu() for y in actual), expected))
        kernels = len(aoe.stats()["kernels"])
        title = f"{check.family}: {check.name} in {check.precision}"
        if not kernels:
            reasons = {miss["reason"] for miss in aoe.stats()["misses"]}
            self._fail(f"{title} ran on no kernel of AOE's: {'; '.join(reasons)}")
        elif error > CHECK_TOLERANCES[check.precision]:
            self._fail(f"{title} differs from float64 by {error:.1e}")
        else:
            self._pass(f"{title}: {kernels} kernels, within {error:.1e} of float64")

    def _check_in_the_tuner(self) -> None:
        """The tuner times a kernel only after it has matched the reference on the device."""
        flags = (
            "--auto_tune_mode=NO_TUNE",
            f"--time_budget={self._seconds_left() / 8}",
            "--python=false",  # Nothing is raced.
        )
        for row in self._run_aoe("families", gpu_cases.attend_and_look_up, *flags):
            if row["default_us"] is None:
                self._fail(f"{row['description']}: {row['reason']}")
            else:
                self._pass(f"{row['description']}: it matches the float64 reference")

    def _tune(self, cases: list[Case]) -> dict[str, float]:
        """Tunes the cases. Returns PyTorch's time divided by ours in each race, by key."""

        def step() -> None:
            for case in cases:
                _cuda.allow_tf32(case.precision == "tf32")
                case.call(*case.tensors)

        seconds = max(self._seconds_left() / 2, 1)
        print(f"\ntuning {len(cases)} cases for at most {seconds:.0f} s", flush=True)
        flags = [f"--time_budget={seconds}", f"--python={sys.executable}"]
        if self._options.tiny:
            flags.append("--max_trials=2")
        rows = self._run_aoe("cases", step, *flags)
        print(f"{sum(row['trials'] for row in rows)} trials")
        return {r["key"]: r["framework_us"] / r["raced_us"] for r in rows if r["raced_us"]}

    def _run_aoe(self, name: str, step: Callable[[], None], *flags: str) -> list[dict[str, Any]]:
        """Returns the report's subgraphs. A failure is noted, and the benchmark goes on."""
        dump, report, log = (self._work / f"{name}{end}" for end in ("", ".json", ".log"))
        with aoe.dump(dump):
            step()
        report.unlink(missing_ok=True)
        command = [
            _programs.find_program("aoe") or "aoe",
            f"--dump_path={dump}",
            f"--report={report}",
            *flags,
        ]
        command += [f"--device_target={self._options.device_target}", "--device=0"]
        with log.open("w") as output:
            status = subprocess.run(command, stdout=output, stderr=subprocess.STDOUT).returncode
        if status:
            self._fail(f"aoe exited with {status}:\n{log.read_text()[-2000:]}")
        return json.loads(report.read_text())["subgraphs"] if report.exists() else []

    def _inductor(self, case: Case, reserve: float) -> Callable[..., torch.Tensor] | None:
        """A compile cannot be interrupted, so none starts unless the longest so far would fit."""
        if (
            self._options.no_inductor
            or self._seconds_left() - reserve < 1.5 * self._longest_compile
        ):
            return None
        start = time.monotonic()
        torch.compiler.reset()
        function = case.unfused or case.call
        compiled = torch.compile(function, mode="max-autotune-no-cudagraphs", dynamic=False)
        try:
            compiled(*case.tensors)
        except RuntimeError as error:
            print(f"Inductor fails on {case.name}: {str(error)[:200]}", file=sys.stderr)
            return None
        finally:
            self._longest_compile = max(self._longest_compile, time.monotonic() - start)
        return compiled

    def _measure(self, case: Case, races: dict[str, float], reserve: float) -> Row:
        """Raises `ArithmeticError` if any two sides disagree."""
        _cuda.allow_tf32(case.precision == "tf32")
        router = _core.bank_router([_core.KernelSelector(True, 0 if self._on_cuda else None)])
        override = overrides.make_override(case.op, router, self._on_cuda)
        functions = {"pytorch": case.call, "aoe": case.call, "pytorch_unfused": case.unfused}
        functions["inductor"] = self._inductor(case, reserve)
        expected = case.call(*case.tensors)
        entrants = {}
        for side, function in functions.items():
            if function is None:
                continue
            run = functools.partial(function, *case.tensors)
            entrant = turns.Entrant(device_clock(run) if self._on_cuda else turns.timed(run))
            if side == "aoe":
                entrant.context = lambda: overrides.overriding(case.op, override, self._on_cuda)
            with entrant.context():
                error = synthetic.relative_error(run(), expected)
            if error > SIDE_TOLERANCES[case.precision]:
                raise ArithmeticError(f"{side} differs from PyTorch by {error:.1e}")
            entrants[side] = entrant
        generated, _, _, key, note, _ = router.stats()[0]
        if not generated or router.fallback_calls:
            raise ArithmeticError(f"AOE handed the call back to PyTorch: {note}")
        us = turns.median_us(entrants, 0 if self._options.tiny else 0.5)
        return Row(case.group, case.name, case.precision, case.flops, note, us, races.get(key))


@functools.cache
def larger_than_l2() -> torch.Tensor:
    size = 2 * torch.cuda.get_device_properties(0).L2_cache_size
    return torch.empty(size, dtype=torch.uint8, device=_cuda.DEVICE)


def device_clock(run: Callable[[], object]) -> Callable[[], float]:
    def microseconds() -> float:
        begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        # The GPU spins while the host enqueues, so no side's Python is timed.
        torch.cuda._sleep(HEAD_START_CYCLES)
        larger_than_l2().zero_()
        begin.record()
        run()
        end.record()
        end.synchronize()
        return float(begin.elapsed_time(end)) * 1e3

    return microseconds
