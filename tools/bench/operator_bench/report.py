"""Prints the table of operators, and compares their geometric means with the targets."""

import collections
import dataclasses
import statistics
from dataclasses import dataclass
from typing import Any

from operator_bench.compare import Result

HEADING = (
    f"{'microseconds':<54}{'default':>9}{'tuned':>9}{'PyTorch':>9}{'kernel':>9}{'packed':>9}{'ORT':>9}"
    f"{'ratio':>7}{'roof':>6}"
)
# A matmul is large where PyTorch reaches this share of the peak, which leaves no room for 1.15x.
_LARGE_MATMUL_SHARE = 0.85
_NOTABLE_SHARE_OF_MODEL = 0.01
# The time of a shorter call is mostly dispatch overhead.
_SHORT_US = 20

# Each group's title, target ratio, and a share of the roofline that is as good.
_TARGETS: dict[str, tuple[str, float | None, float | None]] = {
    "conv3x3": ("3x3 stride-1 convolutions and gradients", 2.0, None),
    "conv": ("other dense convolutions", 1.15, None),
    "depthwise": ("depthwise convolutions", 1.3, None),
    "depthwise_grad": ("depthwise gradients", 2.0, None),
    "matmul": ("matmuls", 1.15, None),
    "large_matmul": ("large matmuls", None, 0.92),
    "attention": ("attention", 1.3, None),
    "norm": ("norms, softmax and pooling", 1.5, 0.85),
    "pointwise": ("pointwise operators", None, None),
    "other": ("sums and embeddings", None, None),
}


@dataclass
class Row:
    title: str
    operators: int
    ratio: float
    share: float | None = None
    target_ratio: float | None = None
    target_share: float | None = None

    @property
    def met(self) -> bool | None:
        """None if there is no target."""
        goals = (self.ratio, self.target_ratio), (self.share or 0, self.target_share)
        reached = [value >= least for value, least in goals if least]
        return any(reached) if reached else None

    def __str__(self) -> str:
        goals = [f"{self.target_ratio}x"] if self.target_ratio else []
        goals += [f"{self.target_share:.0%}"] if self.target_share else []
        verdict = {True: "met", False: "MISSED", None: ""}[self.met]
        figures = f"{self.operators:>5}{self.ratio:>7.2f}x{_percent(self.share)}"
        return f"{self.title:<44}{figures}  {' or '.join(goals):<13}{verdict}".rstrip()


def _percent(share: float | None) -> str:
    return f"{share:>6.0%}" if share else f"{'-':>6}"


def line_of(result: Result) -> str:
    us = result.us
    times = us["default"], us["tuned"], result.pytorch_us, us["kernel"], us.get("tuned_packed")
    cells = "".join(f"{t:>9.1f}" if t else f"{'-':>9}" for t in (*times, us.get("onnxruntime")))
    note = "" if result.source == "exact" else f"  ({result.source})"
    ratio = f"{result.ratio():>7.2f}{_percent(result.share())}"
    return f"{result.operator.description:<54.54}{cells}{ratio}{note}"


def _group_of(result: Result) -> str:
    near_peak = (result.share(result.pytorch_us) or 0) >= _LARGE_MATMUL_SHARE
    large = result.operator.kind == "matmul" and result.compute_bound and near_peak
    return "large_matmul" if large else result.operator.kind


def notable(results: list[Result]) -> list[Result]:
    """The operators that take over 1% of PyTorch's time for some model's measured operators."""
    totals: dict[str, float] = collections.defaultdict(float)
    for result in results:
        for model, calls in result.operator.calls.items():
            totals[model] += calls * result.pytorch_us
    return [
        result
        for result in results
        if any(
            calls * result.pytorch_us > _NOTABLE_SHARE_OF_MODEL * totals[model]
            for model, calls in result.operator.calls.items()
        )
    ]


def summarize(results: list[Result]) -> list[Row]:
    rows = []
    for group, (title, target_ratio, target_share) in _TARGETS.items():
        if members := [result for result in results if _group_of(result) == group]:
            ratio = statistics.geometric_mean(result.ratio() for result in members)
            shares = [share for result in members if (share := result.share())]
            mean_share = statistics.geometric_mean(shares) if shares else None
            rows.append(Row(title, len(members), ratio, mean_share, target_ratio, target_share))
    if heavy := notable(results):
        worst = min(result.ratio() for result in heavy)
        rows.append(Row("the worst operator over 1% of its model", len(heavy), worst, None, 0.95))
    untuned = statistics.geometric_mean(result.ratio("default") for result in results)
    return [*rows, Row("untuned defaults, over all", len(results), untuned, None, 0.9)]


def print_summary(results: list[Result]) -> None:
    longer = [result for result in results if result.pytorch_us >= _SHORT_US]
    tables = {"geometric means, against the fastest peer": results}
    if 0 < len(longer) < len(results):
        tables[f"without those that take PyTorch under {_SHORT_US} us"] = longer
    for title, members in tables.items():
        print(f"\n{title:<44}count   ratio  roof  target", *summarize(members), sep="\n")
    print("\nthe worst of the operators that are over 1% of their model:")
    for result in sorted(notable(results), key=Result.ratio)[:5]:
        print(line_of(result))


def as_json(results: list[Result]) -> dict[str, Any]:
    return {
        "summary": [dataclasses.asdict(row) | {"met": row.met} for row in summarize(results)],
        "operators": [
            dataclasses.asdict(result)
            | {"ratio": result.ratio(), "default_ratio": result.ratio("default")}
            for result in results
        ],
    }
