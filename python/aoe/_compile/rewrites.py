"""Edits FX graphs before they are compiled.

A rewrite that changes a subgraph is defined in `frontend/aten/traced_graph/rewrites.h`, which also
applies it to eager dumps. This file holds only what needs FX or PyTorch's own operators.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.nn import functional

from aoe import _calls, _core
from aoe._compile.aten_graph import TensorType, type_of

aten = torch.ops.aten

# The mask comes from a counter-based generator, so it is the same in a kernel and in `_dropout`.
# A checkpointed block therefore repeats its mask, even if it is compiled between its two runs.
_library = torch.library.Library("aoe", "FRAGMENT")
_library.define(
    "dropout(Tensor input, float p, float scale, Tensor seeds, int index) -> (Tensor, Tensor)"
)


def _dropout(x: torch.Tensor, p: float, scale: float, seeds: torch.Tensor, index: int) -> Any:
    mask = torch.empty(x.shape, dtype=torch.bool, device="cpu")
    if mask.numel():
        _core.fill_dropout_mask(mask, mask.numel(), int(seeds[index]), p)
    return aten.native_dropout_backward(x, mask, scale), mask


_library.impl("dropout", _dropout, "CPU")


def _on_cpu(node: Any) -> bool:
    kind = type_of(node.meta.get("val"))
    return isinstance(kind, TensorType) and kind.device == "cpu"


def _drops(node: Any) -> bool:
    """Whether the node is a dropout, or draws the seed of `aoe::attention`."""
    if node.target is aten.randint.default:
        return any(user.target is torch.ops.aoe.attention.default for user in node.users)
    if node.target is not aten.native_dropout.default:
        return False
    return _on_cpu(node.args[0]) and isinstance(node.args[1], float) and node.args[2] is not False


def seed_dropouts(graph: fx.Graph) -> None:
    """Replaces each dropout by `aoe::dropout`, with one seed from PyTorch's generator.

    Attention takes its seed in turn, and so has the same mask whether it is fused or not. The two
    runs of a checkpointed block may differ in that, as only the second needs gradients.
    """
    nodes: list[Any] = list(filter(_drops, graph.nodes))
    if not nodes:
        return
    first = next(node for node in graph.nodes if node.op != "placeholder")
    with graph.inserting_before(first):
        options: Any = {"dtype": torch.int64, "device": torch.device("cpu")}
        seeds = graph.call_function(aten.randint.default, (2**63 - 1, [len(nodes)]), options)
        seeds.meta["val"] = torch.empty(len(nodes), **options)
        # With a view for each, made here, the calls of repeated layers have the same arguments.
        for i, node in enumerate(nodes):
            if node.target is aten.randint.default:
                seed = graph.call_function(aten.select.int, (seeds, 0, i))
                seed.meta["val"] = seeds.meta["val"][i]
                node.replace_all_uses_with(seed)
            else:
                seed = graph.call_function(aten.slice.Tensor, (seeds, 0, i, i + 1))
                seed.meta["val"] = seeds.meta["val"][i : i + 1]
                x, p, _ = node.args
                node.target = torch.ops.aoe.dropout.default
                node.args = (x, p, 1 / (1 - p) if p < 1 else 0.0, seed, 0)
    for node in nodes:
        if node.target is aten.randint.default:
            graph.erase_node(node)


def _check_classes(target: torch.Tensor, classes: int, ignored: int) -> None:
    if not target.numel():
        return
    least, most = torch.aminmax(target)
    if int(least) < 0 or int(most) >= classes:
        wrong = target[((target < 0) | (target >= classes)) & (target != ignored)]
        if wrong.numel():
            raise IndexError(f"Target {int(wrong[0])} is out of bounds.")


def check_losses(graph: fx.Graph) -> None:
    """Inserts PyTorch's check of each loss's targets, as a kernel only gives NaN for bad ones."""
    fused = torch.ops.aoe.linear_cross_entropy.default
    for node in graph.find_nodes(op="call_function", target=fused):
        _, weight, _, _, target, ignored, _ = node.args
        with graph.inserting_before(node):
            graph.call_function(_check_classes, (target, len(weight.meta["val"]), ignored))
    for node in graph.find_nodes(op="call_function", target=aten.nll_loss_forward.default):
        scores, target, _, _, ignored = node.args
        if not _on_cpu(scores):
            continue
        with graph.inserting_before(node):
            classes = size = scores.meta["val"].shape[-1]
            if not isinstance(size, int):
                classes = graph.call_function(aten.sym_size.int, (scores, -1))
                classes.meta["val"] = size
            graph.call_function(_check_classes, (target, classes, ignored))


def _is_returned(node: fx.Node) -> bool:
    return any(
        user.op == "output" or (getattr(user.target, "is_view", False) and _is_returned(user))
        for user in node.users
    )


def _read_clamped_results(joint: fx.Graph) -> None:
    """See `find_clamped_results`. A value's number is the position of its node."""
    nodes = list(joint.nodes)
    positions = {node: position for position, node in enumerate(nodes)}
    forward = (aten.clone.default, aten.detach.default, aten.hardtanh.default)

    def flow_of(node: Any) -> _core.CallFlow:
        is_gradient = node.target is aten.hardtanh_backward.default
        if not is_gradient and node.target not in forward:
            return _core.CallFlow("", 0, positions[node], "", [], False)
        source, *rest = node.args[1:] if is_gradient else node.args
        dtype = str(source.meta["val"].dtype).removeprefix("torch.")
        bounds = [float(bound) if isinstance(bound, int | float) else str(bound) for bound in rest]
        return _core.CallFlow(
            str(node.target), positions[source], positions[node], dtype, bounds, _is_returned(node)
        )

    for gradient, result in _core.find_clamped_results(list(map(flow_of, nodes))).items():
        nodes[gradient].update_arg(1, nodes[result])


def _backward_readers(node: fx.Node) -> list[fx.Node]:
    return [
        user
        for user in node.users
        if user.meta.get("partitioner_tag") == "is_backward"
        and not isinstance(user.meta.get("val"), torch.SymInt)
    ]


def _is_cheap(node: fx.Node) -> bool:
    """Whether the forward graph computes the node, and the backward graph easily could again."""
    return (
        node.target in (aten.silu.default, aten.gelu.default, aten.mul.Tensor)
        and node.meta.get("partitioner_tag") != "is_backward"
        and "recompute" not in node.meta
        and _on_cpu(node)
    )


def _follows_from_saved(node: fx.Node) -> bool:
    return _is_cheap(node) and all(map(_backward_readers, node.all_input_nodes))


def _recompute(node: fx.Node) -> None:
    """Gives the node's readers in the backward graph a copy of it."""
    readers = _backward_readers(node)
    with node.graph.inserting_before(min(readers)):
        again = node.graph.node_copy(node)
    again.meta["partitioner_tag"] = "is_backward"
    for reader in readers:
        reader.replace_input_with(node, again)


def _recompute_layer_inputs(joint: fx.Graph) -> None:
    """A linear layer saves its input, though a gated activation's or an RMS norm's is cheap.

    That is a third of what a decoder would save.
    """
    for node in joint.find_nodes(op="call_function", target=aten.mul.Tensor):
        if not _is_cheap(node) or _backward_readers(node) or _is_returned(node):
            continue
        views = list(node.users)
        readers = [reader for view in views for reader in _backward_readers(view)]
        if (
            readers
            and all(view.target is aten.view.default for view in views)
            and all(reader.target in (aten.mm.default, aten.t.default) for reader in readers)
            and all(_backward_readers(x) or _follows_from_saved(x) for x in node.all_input_nodes)
        ):
            for view in filter(_backward_readers, views):
                _recompute(view)
            _recompute(node)


def _recompute_factors(joint: fx.Graph) -> None:
    """A gated activation and an RMS norm save a factor that follows from what they save anyway.

    Computing it again fuses into the gradient's product.
    """
    for node in list(joint.nodes):
        readers = _backward_readers(node) if _follows_from_saved(node) else []
        if readers and all(reader.target is aten.mul.Tensor for reader in readers):
            _recompute(node)


def save_fewer_tensors(joint: fx.Graph) -> None:
    """Rewrites gradients so that they do not read tensors that would be saved only for them."""
    if joint.find_nodes(op="call_function", target=aten.hardtanh_backward.default):
        _read_clamped_results(joint)
    _recompute_layer_inputs(joint)
    _recompute_factors(joint)
    backward = aten.native_batch_norm_backward.default
    for node in joint.find_nodes(op="call_function", target=backward):
        if node.args[7] and _on_cpu(node.args[1]):  # Training reads no running statistics.
            node.update_arg(3, None)
            node.update_arg(4, None)


def _for_each(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if any(tensor.is_cuda for tensor in _calls.tensors_in(args)):  # CUDA needs only one launch.
        return NotImplemented
    if op in (torch.addcmul, torch.addcdiv) and len(args) == 4:
        return _for_each(lambda a, b, c, value: op(a, b, c, value=value), *args)
    count = next(len(arg) for arg in args if isinstance(arg, list | tuple))
    columns = [arg if isinstance(arg, list | tuple) else [arg] * count for arg in args]
    return [op(*row, **kwargs) for row in zip(*columns, strict=True)]


def _scatter_whole(
    flat: torch.Tensor, source: torch.Tensor, shape: Any, strides: Any, offset: Any = None
) -> Any:
    """The gradient of the `as_strided` that global pooling calls to keep an image channels-last."""
    kind = TensorType(source.dtype, tuple(shape), tuple(strides), 0, "cpu")
    whole = kind.is_dense and flat.shape == (source.numel(),) and flat.dtype == source.dtype
    if not whole or not flat.is_contiguous() or flat.storage_offset() or offset:
        return NotImplemented
    order = sorted(range(source.dim()), key=lambda axis: -strides[axis])
    return source.permute(order).clone(memory_format=torch.contiguous_format).view(-1)


def _encoder_layer(x: torch.Tensor, width: int, heads: int, *rest: Any) -> Any:
    """Decomposes the fused inference call of `nn.TransformerEncoderLayer`, unless it has a mask."""
    qkv, out, (gelu, norm_first, eps) = rest[:2], rest[2:4], rest[4:7]
    first_norm, second_norm, wide, narrow = rest[7:9], rest[9:11], rest[11:13], rest[13:15]
    if x.is_nested or x.dim() != 3 or any(mask is not None for mask in rest[15:16]):
        return NotImplemented

    def attend(x: torch.Tensor) -> torch.Tensor:
        q, k, v = functional.linear(x, *qkv).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v)
        return functional.linear(mixed.transpose(1, 2).flatten(2), *out)

    def feed(x: torch.Tensor) -> torch.Tensor:
        activation: Any = functional.gelu if gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *wide)), *narrow)

    for block, (weight, bias) in ((attend, first_norm), (feed, second_norm)):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), weight, bias, eps))
        else:
            x = functional.layer_norm(x + block(x), (width,), weight, bias, eps)
    return x.contiguous()


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Decomposes only operators that bundle several calls, such as an optimizer's `_foreach_`."""
    table: dict[Any, Callable[..., Any]] = {
        aten._transformer_encoder_layer_fwd.default: _encoder_layer,
        aten.as_strided_scatter.default: _scatter_whole,
    }
    for name in "add sub mul div neg abs sqrt reciprocal pow lerp addcmul addcdiv".split():
        packet = getattr(aten, f"_foreach_{name}")
        for overload in ("default", "List", "Scalar", "ScalarList", "ScalarAndTensor", "Tensor"):
            # This overload of addcmul and addcdiv packs its scalars into one tensor.
            packed = overload == "Tensor" and name.startswith("addc")
            if overload in packet.overloads() and not packed:
                table[getattr(packet, overload)] = functools.partial(
                    _for_each, getattr(torch, name)
                )
    return table
