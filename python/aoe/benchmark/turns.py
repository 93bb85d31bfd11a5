"""Times several implementations of the same work in turns."""

import contextlib
import resource
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

MIN_ROUNDS = 5
_TURN_SECONDS = 0.002
_LONG_US = 10_000
_FEW_FAULTS = 100
_MAX_FAULTING_CALLS = 4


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


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def turn_us(entrant: Entrant) -> float:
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


def median_us(
    entrants: dict[str, Entrant], seconds: float, change_pool: Callable[[], None] = lambda: None
) -> dict[str, float]:
    """The median of each entrant's turns. `change_pool` runs between two thread pools' turns."""
    turns: dict[str, list[float]] = {name: [] for name in entrants}
    order = list(entrants)
    end = time.perf_counter() + seconds
    pool, rounds = "", 0
    several_pools = len({entrant.pool for entrant in entrants.values()}) > 1
    while rounds < MIN_ROUNDS or time.perf_counter() < end:
        for name in order:
            if several_pools and entrants[name].pool != pool:
                change_pool()
            pool = entrants[name].pool
            turns[name].append(turn_us(entrants[name]))
        order.reverse()
        rounds += 1
    return {name: statistics.median(us) for name, us in turns.items()}
