"""Times several implementations of one operator in turns, and measures the machine's roofline."""

import ctypes
import functools
import json
from dataclasses import dataclass

import torch

from aoe import _calls, _dev
from aoe.benchmark.turns import MIN_ROUNDS, Entrant, median_us, timed, turn_us
from common.processes import wait_for_idle_threads

_PEAK_RUNS = 200


def keep_freed_memory() -> None:
    """Stops glibc from returning large blocks to the system. The next call's page faults would cost
    more than its kernel, and which side paid them would depend on the state of the heap."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(mmap_max, 0)


def race_us(entrants: dict[str, Entrant], seconds: float) -> dict[str, float]:
    return median_us(entrants, seconds, wait_for_idle_threads)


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
        best = max(best, size * 1e6 / min(turn_us(entrant) for _ in range(MIN_ROUNDS)))
    return best


@functools.cache
def peak_of(threads: int) -> _dev.Peak:
    return _dev.Peak(threads)


def measure_roofline(threads: int) -> Roofline:
    sizes = [2**power for power in range(17, 28)]
    peak = peak_of(threads)
    best = max(peak.flops_per_s() for _ in range(_PEAK_RUNS))
    return Roofline(best, {s: _bytes_per_s(s, threads) for s in sizes})
