"""Decides which shapes of a graph to compile, so that changing shapes cannot stall a run."""

import collections
import enum
from collections.abc import Hashable

MAX_COMPILED = 32
# This many bucket compilations need not wait. They cover all lengths up to a few thousand.
FREE_BUCKET_COMPILES = 24
# A shape gets exact kernels once it has been seen this often, and in over half of the calls.
MIN_CALLS_TO_DOMINATE = 16
MAX_COUNTED = 4096

TOO_RARE = "its shapes change, and this one has not been seen often enough to be compiled"
TOO_MANY = f"its shapes change, and {MAX_COMPILED} of them have been compiled already"


class Sizing(enum.Enum):
    """The values of C++'s `aten::Sizing` that a compiled graph can have."""

    EXACT = "exact"
    ONLY_BUCKETS = "only_buckets"


class ShapeCounts:
    """Counts the shapes that one graph is called with.

    A rare shape waits before it is compiled. `urgent` skips that wait while a dump is recorded.
    """

    def __init__(self, takes_buckets: bool, may_dominate: bool) -> None:
        self.calls = 0
        self._takes_buckets = takes_buckets
        self._may_dominate = may_dominate
        self._counts: collections.Counter[Hashable] = collections.Counter()
        self._admitted: set[Hashable] = set()  # Shapes that have exact kernels of their own.
        self._deferred: set[Hashable] = set()  # Shapes that wait for kernels which no bucket has.
        self._bucket_compiles = 0

    def choose_sizing(self, shape: Hashable, urgent: bool) -> Sizing | str:
        """Counts a shape with no exact program. Says how to run it, or why PyTorch must."""
        if len(self._counts) == MAX_COUNTED and shape not in self._counts:
            self._counts.clear()
            self._deferred.clear()
        self._counts[shape] += 1
        seen = self._counts[shape]
        wait = None if shape in self._admitted else _why_wait(seen, len(self._admitted), urgent)
        if not self._takes_buckets:
            return wait or self._admit(shape)
        dominates = seen >= MIN_CALLS_TO_DOMINATE and 2 * seen > self.calls
        if dominates and self._may_dominate and not wait:
            return self._admit(shape)
        if shape in self._deferred and (wait := self._why_buckets_wait(shape, urgent)):
            return wait
        return Sizing.ONLY_BUCKETS

    def request_compile(self, shape: Hashable, urgent: bool) -> str | None:
        """For an `ONLY_BUCKETS` shape that needs new kernels. Returns why it must wait, or None."""
        if wait := self._why_buckets_wait(shape, urgent):
            self._deferred.add(shape)
            return wait
        self._deferred.discard(shape)
        self._bucket_compiles += 1
        return None

    def _why_buckets_wait(self, shape: Hashable, urgent: bool) -> str | None:
        return _why_wait(self._counts[shape], self._bucket_compiles - FREE_BUCKET_COMPILES, urgent)

    def _admit(self, shape: Hashable) -> Sizing:
        self._admitted.add(shape)
        return Sizing.EXACT


def _why_wait(seen: int, compiled: int, urgent: bool) -> str | None:
    """Compiling takes seconds, so the nth shape waits until it has been seen n - 1 times."""
    if compiled >= MAX_COMPILED:
        return TOO_MANY
    return TOO_RARE if seen < compiled and not urgent else None
