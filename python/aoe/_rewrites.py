"""The changes that are made to ATen graphs before they are compiled.

`frontend/aten/idioms.cpp` makes the same ones to an eager dump, where they change a subgraph.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.nn import functional

from aoe import _calls, _core
from aoe._listing import TensorType, type_of

aten = torch.ops.aten

# A counter-based generator gives the same mask on a kernel and here. So a checkpointed block
# repeats its dropout even if its shape is compiled between the two runs.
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


def seed_dropouts(graph: fx.Graph) -> None:
    """Each dropout takes one number from PyTorch's generator."""
    nodes = graph.find_nodes(op="call_function", target=aten.native_dropout.default)
    nodes = [
        node
        for node in nodes
        if _on_cpu(node.args[0]) and isinstance(node.args[1], float) and node.args[2] is not False
    ]
    if not nodes:
        return
    first = next(node for node in graph.nodes if node.op != "placeholder")
    with graph.inserting_before(first):
        options: Any = {"dtype": torch.int64, "device": torch.device("cpu")}
        seeds = graph.call_function(aten.randint.default, (2**63 - 1, [len(nodes)]), options)
        seeds.meta["val"] = torch.empty(len(nodes), **options)
    for index, node in enumerate(nodes):
        x, p, _ = node.args
        node.target = torch.ops.aoe.dropout.default
        node.args = (x, p, 1 / (1 - p) if p < 1 else 0.0, seeds, index)


def _check_classes(target: torch.Tensor, classes: int, ignored: int) -> None:
    if not target.numel():
        return
    least, most = torch.aminmax(target)
    if int(least) < 0 or int(most) >= classes:
        wrong = target[((target < 0) | (target >= classes)) & (target != ignored)]
        if wrong.numel():
            raise IndexError(f"Target {int(wrong[0])} is out of bounds.")


def check_losses(graph: fx.Graph) -> None:
    """A kernel gives NaN for a target that is no class, where PyTorch raises an error."""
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


def _is_exact(bound: Any, dtype: torch.dtype) -> bool:
    """Whether a result that was clamped to the bound then compares as equal to it.

    A 16-bit result is rounded, but the gradient compares it with the bound in float32.
    """
    if dtype.itemsize > 2:
        return True
    if not isinstance(bound, int | float):
        return False
    significand, _ = math.frexp(bound)
    limits = torch.finfo(dtype)
    in_range = bound == 0 or limits.tiny <= abs(bound) <= limits.max
    return in_range and (2 * significand / limits.eps).is_integer()


def save_less(joint: fx.Graph) -> None:
    """Lets gradients do without tensors that would be saved only for them."""
    for node in joint.find_nodes(op="call_function", target=aten.hardtanh_backward.default):
        # The result is at a bound wherever the input was beyond it, and the next layer saves it.
        source = node.args[1]
        if not all(_is_exact(bound, source.meta["val"].dtype) for bound in node.args[2:]):
            continue
        while source.target in (aten.clone.default, aten.detach.default):
            source = source.args[0]
        for clamp in source.users:
            same = clamp.target is aten.hardtanh.default and clamp.args[1:] == node.args[2:]
            if same and clamp < node and not _is_returned(clamp):
                node.update_arg(1, clamp)
                break
    backward = aten.native_batch_norm_backward.default
    for node in joint.find_nodes(op="call_function", target=backward):
        if node.args[7] and _on_cpu(node.args[1]):  # In training it reads no running statistics.
            node.update_arg(3, None)
            node.update_arg(4, None)


def _for_each(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if any(tensor.is_cuda for tensor in _calls.tensors_in(args)):  # One launch takes them all.
        return NotImplemented
    if op in (torch.addcmul, torch.addcdiv) and len(args) == 4:
        return _for_each(lambda a, b, c, value: op(a, b, c, value=value), *args)
    count = next(len(arg) for arg in args if isinstance(arg, list | tuple))
    columns = [arg if isinstance(arg, list | tuple) else [arg] * count for arg in args]
    return [op(*row, **kwargs) for row in zip(*columns, strict=True)]


def _scatter_whole(
    flat: torch.Tensor, source: torch.Tensor, shape: Any, strides: Any, offset: Any = None
) -> Any:
    """The gradient of `as_strided`, with which global pooling keeps an image channels-last."""
    kind = TensorType(source.dtype, tuple(shape), tuple(strides), 0, "cpu")
    whole = kind.is_dense and flat.shape == (source.numel(),) and flat.dtype == source.dtype
    if not whole or not flat.is_contiguous() or flat.storage_offset() or offset:
        return NotImplemented
    order = sorted(range(source.dim()), key=lambda axis: -strides[axis])
    return source.permute(order).clone(memory_format=torch.contiguous_format).view(-1)


def _encoder_layer(x: torch.Tensor, width: int, heads: int, *rest: Any) -> Any:
    """What `nn.TransformerEncoderLayer` calls in inference. One with a mask stays whole."""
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
    """Only operators that hide several calls, such as an optimizer's `_foreach_` ones."""
    table: dict[Any, Callable[..., Any]] = {
        aten._transformer_encoder_layer_fwd.default: _encoder_layer,
        aten.as_strided_scatter.default: _scatter_whole,
    }
    for name in "add sub mul div neg abs sqrt reciprocal pow lerp addcmul addcdiv".split():
        packet = getattr(aten, f"_foreach_{name}")
        for overload in ("default", "List", "Scalar", "ScalarList", "ScalarAndTensor", "Tensor"):
            # That form of these two takes its numbers as the elements of one tensor.
            packed = overload == "Tensor" and name.startswith("addc")
            if overload in packet.overloads() and not packed:
                table[getattr(packet, overload)] = functools.partial(
                    _for_each, getattr(torch, name)
                )
    return table
