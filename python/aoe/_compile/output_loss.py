"""Fuses a language model's output projection with its cross-entropy.

`aoe::linear_cross_entropy` computes the gradients along with the loss, so no logits are saved.
`frontend/aten/single_call/graph_loss.cpp` describes its results.
"""

import operator
from typing import Any

import torch
from torch import fx
from torch.nn import functional

from aoe._compile.aten_graph import TensorType, type_of
from aoe._compile.torch_graph import arguments_of, example_of, is_unchanged, name_of

# With fewer classes, the logits are no larger than a model's other activations.
MIN_CLASSES = 4096

_LOSS_PARAMETERS = (
    "input target weight size_average ignore_index reduce reduction label_smoothing".split()
)
_RESHAPES = ("view", "reshape", "flatten")
_IDENTITIES = ("contiguous", "float", "to")

_library = torch.library.Library("aoe", "FRAGMENT")
_library.define(
    "linear_cross_entropy(Tensor input, Tensor weight, Tensor? bias, Tensor? logits, "
    "Tensor target, int ignore_index, bool[3] output_mask) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor)"
)


def _compute(x: Any, weight: Any, bias: Any, logits: Any, target: Any, *options: Any) -> Any:
    """For a graph that stays with PyTorch."""
    ignored, wanted = options
    scores = (functional.linear(x, weight, bias) if logits is None else logits).log_softmax(1)
    loss = functional.nll_loss(scores, target, ignore_index=ignored, reduction="sum")
    counted = (target != ignored)[:, None]
    dlogits = scores.exp_().scatter_(1, target[:, None] * counted, -1, reduce="add").mul_(counted)
    return (
        loss,
        counted.sum(dtype=x.dtype),
        dlogits @ weight if wanted[0] else x.new_empty(0),
        dlogits.T @ x if wanted[1] else x.new_empty(0),
        dlogits.sum(0) if wanted[2] else x.new_empty(0),
    )


def _result_types(x: torch.Tensor, weight: torch.Tensor, *rest: Any) -> Any:
    shapes = zip((x.shape, weight.shape, weight.shape[:1]), rest[-1], strict=True)
    gradients = (x.new_empty(shape if on else 0) for shape, on in shapes)
    return x.new_empty(()), x.new_empty(()), *gradients


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.wanted = inputs[-1]
    ctx.save_for_backward(*output[1:])
    ctx.mark_non_differentiable(*output[1:])


def _differentiate(ctx: Any, dloss: torch.Tensor, *_: Any) -> Any:
    count, *gradients = ctx.saved_tensors
    # If every target is ignored, a mean's gradient is infinite, but PyTorch's results are zero.
    factor = dloss.masked_fill(count == 0, 0)
    scaled = (g * factor if on else None for g, on in zip(gradients, ctx.wanted, strict=True))
    return *scaled, None, None, None, None


_library.impl("linear_cross_entropy", _compute, "CPU")
torch.library.register_fake("aoe::linear_cross_entropy", _result_types, lib=_library)
torch.library.register_autograd(
    "aoe::linear_cross_entropy", _differentiate, setup_context=_save, lib=_library
)


def _is_float32(node: object) -> bool:
    return is_unchanged(node) and example_of(node).dtype == torch.float32


def _selects_rows(node: Any) -> bool:
    """Whether the node is a slice that leaves the last axis whole, as in `logits[..., :-1, :]`."""
    if name_of(node) != "getitem" or not isinstance(node.args[1], tuple):
        return False
    index = node.args[1]
    if not index or not all(isinstance(part, slice) or part is Ellipsis for part in index):
        return False
    reaches_last = Ellipsis in index or len(index) == example_of(node).dim()
    return not reaches_last or index[-1] in (slice(None), Ellipsis)


def _path_from_projection(node: Any) -> list[Any]:
    """The nodes from a `linear` to `node`, if the later ones only select and flatten its rows."""
    path = [node]
    while name_of(path[0]) in _RESHAPES + _IDENTITIES:
        path.insert(0, path[0].args[0])
    while name_of(path[0]) in _IDENTITIES or _selects_rows(path[0]):
        path.insert(0, path[0].args[0])
    if name_of(path[0]) != "linear" or not all(map(_is_float32, path)):
        return []
    first, last = example_of(path[0]), example_of(node)
    classes = first.shape[-1] if first.dim() else 0
    fits = isinstance(classes, int) and classes >= MIN_CLASSES and last.shape[1:] == (classes,)
    return path if fits and last.requires_grad and last.shape[0] != 0 else []


def _fuse(loss: fx.Node) -> None:
    given = arguments_of(loss, _LOSS_PARAMETERS)
    target, ignored = given["target"], given.get("ignore_index", -100)
    reduction = given.get("reduction", "mean")
    path = _path_from_projection(given["input"])
    if (
        not path
        or not example_of(loss).requires_grad
        or example_of(target).dtype != torch.int64
        or not isinstance(ignored, int)
        or reduction not in ("mean", "sum")
        or given.get("label_smoothing", 0) != 0
        or any(given.get(name) is not None for name in ("weight", "size_average", "reduce"))
    ):
        return
    linear = arguments_of(path[0], ("input", "weight", "bias"))
    x, weight, bias = linear["input"], linear["weight"], linear.get("bias")
    if not all(_is_float32(one) for one in (x, weight, bias) if one is not None):
        return
    if example_of(weight).dim() != 2 or (
        bias and example_of(bias).shape != example_of(weight).shape[:1]
    ):
        return
    others = [user for node in path for user in node.users if user not in (*path, loss)]
    # Another gradient for the logits would repeat the products.
    if any(getattr(example_of(user), "requires_grad", False) for user in others):
        return
    wanted = [one is not None and example_of(one).requires_grad for one in (x, weight, bias)]

    graph = loss.graph
    with graph.inserting_before(loss):
        for node in filter(_selects_rows, path):
            x = graph.call_function(operator.getitem, (x, node.args[1]))
        x = graph.call_method("reshape", (x, -1, graph.call_method("size", (weight, 1))))
        logits = graph.call_method("detach", (path[-1],)) if others else None
        fused = graph.call_function(
            torch.ops.aoe.linear_cross_entropy.default,
            (x, weight, bias, logits, target, ignored, wanted),
        )
        result = graph.call_function(operator.getitem, (fused, 0))
        if reduction == "mean":
            count = graph.call_function(operator.getitem, (fused, 1))
            result = graph.call_function(operator.truediv, (result, count))
    result.meta = dict(loss.meta)
    loss.replace_all_uses_with(result)
    graph.erase_node(loss)


def fuse_output_losses(graph: fx.Graph) -> None:
    for loss in graph.find_nodes(op="call_function", target=functional.cross_entropy):
        _fuse(loss)


def _add_rows(table: torch.Tensor, dy: torch.Tensor, ids: torch.Tensor, padding: int) -> Any:
    rows, ids = dy.reshape(-1, table.shape[1]), ids.reshape(-1)
    return table.index_add_(0, ids, rows.masked_fill((ids == padding)[:, None], 0))


def add_tied_gradients_in_place(backward: fx.Graph) -> None:
    """Adds a tied embedding's few rows to the projection's gradient, without a second table."""
    aten = torch.ops.aten
    for node in backward.find_nodes(op="call_function", target=aten.add.Tensor):
        table: Any = node.args[0]
        rows: Any = node.args[1]
        if getattr(rows, "target", None) is not aten.embedding_dense_backward.default:
            continue
        dy, ids, classes, padding, by_frequency = rows.args
        kind = type_of(node.meta.get("val"))
        # These two make a new tensor, so overwriting it changes nothing else.
        is_new = table.target in (aten.mul.Tensor, aten.add.Tensor) and len(table.users) == 1
        if (
            is_new
            and isinstance(kind, TensorType)
            and kind.device == "cpu"
            and kind.dtype == torch.float32
            and kind.is_dense
            and all(type_of(one.meta.get("val")) == kind for one in (table, rows))
            and classes >= MIN_CLASSES
            and len(rows.users) == 1
            and not (by_frequency or node.kwargs)
        ):
            node.target, node.args = _add_rows, (table, dy, ids, padding)
            backward.erase_node(rows)
