"""Queries on Dynamo's graph, whose nodes are the user's own calls, before autograd sees them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols


def example_of(node: object) -> Any:
    return node.meta.get("example_value") if isinstance(node, fx.Node) else None


def is_plain(value: Any) -> bool:
    """Whether an example is a strided tensor on the CPU, whose sizes do not depend on data."""
    strided = type(value) is FakeTensor and value.layout == torch.strided and value.is_cpu
    return strided and not free_unbacked_symbols(value)


def is_unchanged(node: object) -> bool:
    """Whether the node is a plain tensor, to which nothing in the graph writes."""
    value = example_of(node)
    return is_plain(value) and not value.is_inference() and value._version == 0


def differentiates(graph: fx.Graph) -> bool:
    """Whether the graph takes derivatives itself, as for a gradient penalty or in forward mode."""
    return any(
        node.target is torch.autograd.grad
        or getattr(node.target, "__name__", "") == "_enter_dual_level"  # Its module varies.
        for node in graph.nodes
    )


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
