"""Queries on Dynamo's graph, whose nodes are the user's own calls, before autograd sees them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor


def example_of(node: object) -> Any:
    return node.meta.get("example_value") if isinstance(node, fx.Node) else None


def is_unchanged(node: object) -> bool:
    """Whether the node is a plain tensor on the CPU, to which nothing in the graph writes."""
    value = example_of(node)
    plain = type(value) is FakeTensor and value.layout == torch.strided and value.is_cpu
    return plain and not value.is_inference() and value._version == 0


def name_of(node: object) -> str:
    """The name of the method, or of the function of PyTorch or `operator`, that a node calls."""
    if not isinstance(node, fx.Node) or node.op not in ("call_method", "call_function"):
        return ""
    if isinstance(node.target, str):
        return node.target
    module = getattr(node.target, "__module__", None)
    known = module in ("torch", "torch._C._nn", "torch.nn.functional", "_operator")
    return str(node.target.__name__) if known and node.args else ""


def arguments_of(node: fx.Node, names: Sequence[str]) -> dict[str, Any]:
    """The arguments that a call was given. `names` are those of its positional parameters."""
    return dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
