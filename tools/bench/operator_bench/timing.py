"""Times several implementations of one operator in turns, and measures the machine's roofline."""

import contextlib
import ctypes
import functools
import json
import resource
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from aoe import _calls, _dev
from common.processes import wait_for_idle_threads

_MIN_ROUNDS = 5
_TURN_SECONDS = 0.002
_LONG_US = 10_000
_FEW_FAULTS = 100
_MAX_FAULTING_CALLS = 4
_PEAK_RUNS = 200


@dataclass
class Entrant:
    """One of the implementations that are timed."""

    microseconds: Callable[[], float]
    pool: str = "openmp"
    context: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
    buffers: object = None  # Kept alive, as a bound kernel holds only their addresses.


def timed(run: Callable[[], object]) -> Callable[[], float]:
    def microseconds() -> float:
        start = time.perf_counter()
        run()
        return (time.perf_counter() - start) * 1e6

    return microseconds


def keep_freed_memory() -> None:
    """Stops glibc from returning large blocks to the system. The next call's page faults would cost
    more than its kernel, and which side paid them would depend on the state of the heap."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(mmap_max, 0)


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def _turn_us(entrant: Entrant) -> float:
    with entrant.context():
        # The first call wakes the threads and fills the caches. For a long call that is negligible,
        # but page faults are not, so repeat it until the heap reuses a freed result.
        for _ in range(_MAX_FAULTING_CALLS):
            faults = _page_faults()
            first = entrant.microseconds()
            if _page_faults() - faults < _FEW_FAULTS:
                break
        if first > _LONG_US:
            return first
        end = time.perf_counter() + _TURN_SECONDS
        calls = [entrant.microseconds()]
        while time.perf_counter() < end:
            calls.append(entrant.microseconds())
    return statistics.median(calls)


def race_us(entrants: dict[str, Entrant], seconds: float) -> dict[str, float]:
    """The median of each entrant's turns."""
    turns: dict[str, list[float]] = {name: [] for name in entrants}
    order = list(entrants)
    end = time.perf_counter() + seconds
    pool, rounds = "", 0
    several_pools = len({entrant.pool for entrant in entrants.values()}) > 1
    while rounds < _MIN_ROUNDS or time.perf_counter() < end:
        for name in order:
            if several_pools and entrants[name].pool != pool:
                wait_for_idle_threads()
            pool = entrants[name].pool
            turns[name].append(_turn_us(entrants[name]))
        order.reverse()
        rounds += 1
    return {name: statistics.median(us) for name, us in turns.items()}


@dataclass
class Roofline:
    flops_per_s: float
    bytes_per_s: dict[int, float]  # By the size of the data, as each cache has its own.

    def bound_us(self, flops: float, size: int) -> float:
        """The shortest possible time. Between two measured sizes, the higher bandwidth counts."""
        below = max((s for s in self.bytes_per_s if s <= size), default=min(self.bytes_per_s))
        above = min((s for s in self.bytes_per_s if s >= size), default=below)
        bandwidth = max(self.bytes_per_s[below], self.bytes_per_s[above])
        return max(flops / self.flops_per_s, size / bandwidth) * 1e6


def _bytes_per_s(size: int, threads: int) -> float:
    """The best of a kernel that only reads, and one that reads and writes."""
    row = 2048
    data = torch.ones(size // 4 // row, row)
    half = len(data) // 2
    aten = torch.ops.aten
    best = 0.0
    for op, arguments, result in (
        (aten.sum.dim_IntList, [data, [1], False, None], torch.empty(len(data))),
        (aten.relu.default, [data[:half]], data[half:]),
    ):
        call = json.dumps(_calls.describe_call(op, arguments))
        kernel = _dev.compile_parts([(call, False, None)], threads)[0]
        entrant = Entrant(timed(kernel.bind(arguments, [result], threads).run))
        best = max(best, size * 1e6 / min(_turn_us(entrant) for _ in range(_MIN_ROUNDS)))
    return best


@functools.cache
def peak_of(threads: int) -> _dev.Peak:
    return _dev.Peak(threads)


def measure_roofline(threads: int) -> Roofline:
    sizes = [2**power for power in range(17, 28)]
    peak = peak_of(threads)
    best = max(peak.flops_per_s() for _ in range(_PEAK_RUNS))
    return Roofline(best, {s: _bytes_per_s(s, threads) for s in sizes})
