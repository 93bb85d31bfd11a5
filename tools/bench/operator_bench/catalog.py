"""The distinct operators of some dumps, sorted into classes."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aoe import _core, _dev
from aoe._calls import Json

CLASSES = "conv3x3 conv depthwise depthwise_grad matmul attention norm pointwise other".split()
_NORMS = "norm", "softmax", "pool", "mean", "nll_loss"


@dataclass
class Operator:
    key: str
    call: Json  # A call that does this operator's work, and as little else as PyTorch allows.
    description: str
    kind: str
    flops: float
    bytes: int
    calls: dict[str, float] = field(default_factory=dict)  # In one pass of each model.


def _convolution_kind(heavy: str, arguments: dict[str, Any]) -> str:
    weight = arguments["weight"]["shape"]
    if arguments["groups"] > 1 and weight[1] == 1:
        return "depthwise" if heavy == "conv" else "depthwise_grad"
    return "conv3x3" if weight[2:] == [3, 3] and max(arguments["stride"]) == 1 else "conv"


def _kind(name: str, call: Json) -> str:
    heavy = name.split("+")[0]
    arguments = {argument["name"]: argument["value"] for argument in call["arguments"]}
    if heavy.startswith("conv"):
        return _convolution_kind(heavy, arguments)
    if heavy in ("matmul", "attention", "attention_grad"):
        return heavy.removesuffix("_grad")
    if any(word in call["op"] for word in _NORMS):
        return "norm"
    return "other" if heavy.startswith("embedding") or "sum" in call["op"] else "pointwise"


def read_operators(dumps: dict[str, Path]) -> tuple[list[Operator], list[str]]:
    """The operators that have a kernel, and the names of the other operators that compute."""
    operators: dict[str, Operator] = {}
    left_out: set[str] = set()
    for model, folder in dumps.items():
        workload = _dev.read_workload(folder, False)
        if workload["problems"]:
            raise ValueError(f"{workload['problems'][0]}. Delete {folder} to dump it again.")
        left_out.update(op for op, why, _ in workload["untunable"] if "only views" not in why)
        for task in workload["tasks"]:
            text = _core.isolate(task["call"], task["part"])
            name, description, flops, size, refusal = _dev.describe_part(text)
            if refusal:
                left_out.add(description)
                continue
            call = json.loads(text)
            kind = _kind(name, call)
            if kind in ("norm", "pointwise"):
                shapes = (a["value"].get("shape") for a in call["arguments"] if _is_tensor(a))
                description = f"{call['op'].split('.')[1]} {'x'.join(map(str, next(shapes)))}"
            new = Operator(task["key"], call, description, kind, flops, size)
            operators.setdefault(task["key"], new).calls[model] = task["calls"]
    ordered = sorted(operators.values(), key=lambda o: (CLASSES.index(o.kind), o.description))
    return ordered, sorted(left_out)


def only_operator(dump: Path) -> Operator:
    (operator,), _ = read_operators({"": dump})
    return operator


def _is_tensor(argument: Json) -> bool:
    return isinstance(argument["value"], dict) and bool(argument["value"].get("shape"))
