"""The call counts behind `aoe.stats()`. Nothing here imports PyTorch."""

import collections
import dataclasses
from collections.abc import Iterable
from typing import Any

from aoe import _core

# Whether a generated kernel ran, the operator, the call, the key, the tiling's source or the reason
# for the miss, and the number of calls.
Row = tuple[bool, str, str, str, str, int]


@dataclasses.dataclass(eq=False)
class ProgramCounts:
    """The calls that one run of a compiled program makes, and how often it has run."""

    generated: int
    fallback: int
    rows: list[Row]
    runs: int = 0

    def __post_init__(self) -> None:
        _programs.append(self)

    def retire(self) -> None:
        """Adds the counts to the totals, for a program that will not run again."""
        _programs.remove(self)
        _retired.add(self.generated, self.fallback, self.rows, self.runs)


@dataclasses.dataclass
class _Totals:
    generated: int = 0
    fallback: int = 0
    calls: collections.Counter[tuple[bool, str, str, str, str]] = dataclasses.field(
        default_factory=collections.Counter
    )

    def add(self, generated: int, fallback: int, rows: Iterable[Row], runs: int = 1) -> None:
        self.generated += generated * runs
        self.fallback += fallback * runs
        for row in rows:
            self.calls[row[:-1]] += row[-1] * runs


_programs: list[ProgramCounts] = []
_retired = _Totals()


def reset() -> None:
    global _retired
    _retired = _Totals()
    for program in _programs:
        program.runs = 0


def summarize(routers: Iterable[_core.Router]) -> dict[str, Any]:
    """Adds up the counts of all compiled graphs and of eager mode's `routers`."""
    totals = dataclasses.replace(_retired, calls=_retired.calls.copy())
    for program in _programs:
        totals.add(program.generated, program.fallback, program.rows, program.runs)
    for router in routers:
        totals.add(router.generated_calls, router.fallback_calls, router.stats())
    result: dict[str, Any] = {"generated": totals.generated, "fallback": totals.fallback}
    result |= {"misses": [], "kernels": []}
    for (generated, op, call, key, note), calls in totals.calls.most_common():
        group, field = ("kernels", "source") if generated else ("misses", "reason")
        if calls:
            entry = {"op": op, "call": call, "key": key or None, field: note, "calls": calls}
            result[group].append(entry)
    return result
