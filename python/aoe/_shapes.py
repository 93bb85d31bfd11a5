"""Decides what each shape of a graph is worth compiling, so that no run has a compile storm."""

import collections
import enum
from collections.abc import Hashable

MOST_COMPILED = 32
# Enough to warm every bucket of lengths up to a few thousand.
FREE_STALLS = 24
LEAST_TO_DOMINATE = 16
MOST_COUNTED = 4096

RARE = "its shapes change, and this one has not been met often enough to be compiled"
CROWDED = f"its shapes change, and {MOST_COMPILED} of them have been compiled already"


class Sizing(enum.Enum):
    """`Sizing` of `frontend/aten/recording.h`."""

    EXACT = "exact"
    BUCKETS = "buckets"
    ONLY_BUCKETS = "only_buckets"


class Census:
    """Counts the shapes that one graph meets."""

    def __init__(self, takes_buckets: bool, has_attention: bool) -> None:
        self.calls = 0
        self._takes_buckets = takes_buckets
        self._has_attention = has_attention
        self._meetings: collections.Counter[Hashable] = collections.Counter()
        self._admitted: set[Hashable] = set()  # They have exact kernels of their own.
        self._deferred: set[Hashable] = set()  # They need kernels that no bucket has.
        self._stalls = 0

    def meet(self, shape: Hashable, urgent: bool) -> Sizing | str:
        """How a shape that has no exact program is to run now, or why it stays with PyTorch."""
        if len(self._meetings) == MOST_COUNTED and shape not in self._meetings:
            self._meetings.clear()
            self._deferred.clear()
        self._meetings[shape] += 1
        met = self._meetings[shape]
        # A compile takes seconds, so the nth shape waits until it has been met n - 1 times.
        wait = None if shape in self._admitted else _wait(met, len(self._admitted), urgent)
        if not self._takes_buckets:
            return wait or self._admit(shape, Sizing.EXACT)
        if met >= LEAST_TO_DOMINATE and 2 * met > self.calls and not wait:
            return self._admit(shape, Sizing.EXACT)
        if self._has_attention and not wait:
            return self._admit(shape, Sizing.BUCKETS)
        if shape in self._deferred and (wait := self._stall_wait(shape, urgent)):
            return wait
        return Sizing.ONLY_BUCKETS

    def stall(self, shape: Hashable, urgent: bool) -> str | None:
        """Asks to compile for a shape that was to do with buckets. Says why not, if it must not."""
        if wait := self._stall_wait(shape, urgent):
            self._deferred.add(shape)
            return wait
        self._deferred.discard(shape)
        self._stalls += 1
        return None

    def _stall_wait(self, shape: Hashable, urgent: bool) -> str | None:
        return _wait(self._meetings[shape], self._stalls - FREE_STALLS, urgent)

    def _admit(self, shape: Hashable, sizing: Sizing) -> Sizing:
        self._admitted.add(shape)
        return sizing


def _wait(met: int, compiled: int, urgent: bool) -> str | None:
    if compiled >= MOST_COMPILED:
        return CROWDED
    return RARE if met < compiled and not urgent else None
