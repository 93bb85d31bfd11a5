"""Attention in the forms for which PyTorch has no fused kernel on the CPU, or does not use it.

With dropout, PyTorch computes and saves all the scores, and `aoe::attention` takes its place. With
grouped queries, models often repeat the keys and values, which a kernel can read in place.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.nn import functional

from aoe import _calls, _core
from aoe._compile import transforms
from aoe._compile.torch_graph import arguments_of, example_of, is_unchanged, name_of

_SDPA = torch.ops.aten.scaled_dot_product_attention.default
_FLOATS = (torch.float32, torch.bfloat16, torch.float16)

# `graph/analysis/attention.h` defines the mask, and the two terms of the logsumexp.
_OPTIONS = "float dropout_p, bool is_causal, Tensor? attn_mask, float? scale, Tensor seed"
_library = torch.library.Library("aoe", "FRAGMENT")
_library.define(
    f"attention(Tensor query, Tensor key, Tensor value, {_OPTIONS}) -> (Tensor, Tensor)"
)
_library.define(
    "attention_backward(Tensor grad_out, Tensor query, Tensor key, Tensor value, Tensor out, "
    f"Tensor logsumexp, {_OPTIONS}) -> (Tensor, Tensor, Tensor)"
)


class _Scores:
    """What both operators compute first, in a graph that stays with PyTorch."""

    def __init__(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *options: Any) -> None:
        p, causal, mask, scale, seed = options
        self.group = q.shape[1] // k.shape[1]
        self.k, self.v = (x.float().repeat_interleave(self.group, 1) for x in (k, v))
        self.scale = q.shape[-1] ** -0.5 if scale is None else scale
        self.scores = (q.float() @ self.k.mT).mul_(self.scale)
        if mask is not None:
            self.scores += mask
        if causal:
            later = self.scores.new_ones(self.scores.shape[2:], dtype=torch.bool).triu_(1)
            self.scores.masked_fill_(later, -math.inf)
        kept = self.scores.new_empty(self.scores.shape, dtype=torch.bool)
        _core.fill_dropout_mask(kept, kept.numel(), int(seed), p)
        self.factors = kept.float().div_(1 - p)


def _attention(q: torch.Tensor, *rest: Any) -> Any:
    parts = _Scores(q, *rest)
    most = parts.scores.amax(-1, keepdim=True)
    most.masked_fill_(most == -math.inf, 0)
    weights = parts.scores.sub_(most).exp_()
    total = weights.sum(-1, keepdim=True).clamp_min_(1)
    out = weights.div_(total).mul_(parts.factors) @ parts.v
    return out.to(q.dtype).contiguous(), torch.cat((most, total.log()), -1).contiguous()


def _attention_backward(dout: torch.Tensor, q: torch.Tensor, *rest: Any) -> Any:
    k, v, out, logsumexp, *options = rest
    parts, dout = _Scores(q, k, v, *options), dout.float()
    weights = parts.scores.sub_(logsumexp[..., :1]).sub_(logsumexp[..., 1:]).exp_()
    dscores = (dout @ parts.v.mT).mul_(parts.factors).sub_((dout * out).sum(-1, keepdim=True))
    dscores.mul_(weights).mul_(parts.scale)
    repeated = dscores.mT @ q.float(), weights.mul_(parts.factors).mT @ dout
    dk, dv = (x.unflatten(1, (-1, parts.group)).sum(2) for x in repeated)
    return tuple(x.to(q.dtype).contiguous() for x in (dscores @ parts.k, dk, dv))


def _result_types(q: torch.Tensor, *_: Any) -> Any:
    return q.new_empty(q.shape), q.new_empty((*q.shape[:3], 2), dtype=torch.float32)


def _gradient_types(_: torch.Tensor, *rest: Any) -> Any:
    return tuple(x.new_empty(x.shape) for x in rest[:3])


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    q, k, v, ctx.p, ctx.causal, mask, ctx.scale, seed = inputs
    ctx.save_for_backward(q, k, v, *output, mask, seed)
    ctx.mark_non_differentiable(output[1])


def _differentiate(ctx: Any, dout: torch.Tensor, _: torch.Tensor) -> Any:
    *saved, mask, seed = ctx.saved_tensors
    options = ctx.p, ctx.causal, mask, ctx.scale, seed
    return *torch.ops.aoe.attention_backward(dout, *saved, *options), *[None] * len(options)


_library.impl("attention", _attention, "CPU")
_library.impl("attention_backward", _attention_backward, "CPU")
torch.library.register_fake("aoe::attention", _result_types, lib=_library)
torch.library.register_fake("aoe::attention_backward", _gradient_types, lib=_library)
torch.library.register_autograd("aoe::attention", _differentiate, setup_context=_save, lib=_library)


def _can_fuse(q: Any, k: Any, v: Any, mask: Any) -> bool:
    """PyTorch has already accepted the arguments, but it also broadcasts them."""
    if any(x.is_nested or x.dim() != 4 or x.dtype not in _FLOATS for x in (q, k, v)):
        return False
    if free_unbacked_symbols([x.shape for x in (q, k, v, mask) if x is not None]):
        return False
    if k.shape != v.shape or q.shape[0] != k.shape[0] or 0 in (*q.shape, *k.shape):
        return False
    if mask is not None:
        scores = (*q.shape[:3], k.shape[2])
        pairs = zip(reversed(mask.shape), reversed(scores), strict=False)
        if mask.requires_grad or mask.dim() > 4 or any(n != 1 and n != m for n, m in pairs):
            return False
    return bool(q.shape[1] % k.shape[1] == 0)


def _attend(
    q: Any, k: Any, v: Any, mask: Any = None, p: float = 0.0, causal: bool = False, **named: Any
) -> Any:
    # `sdpa_kernel` sets this flag for the CPU too.
    wanted = 0 < p < 1 and not transforms.are_active() and torch.backends.cuda.flash_sdp_enabled()
    if not wanted or not _can_fuse(q, k, v, mask):
        composite = torch._C.DispatchKey.CompositeImplicitAutograd
        return _SDPA._op_dk(composite, q, k, v, mask, p, causal, **named)
    if mask is not None:
        if mask.dtype == torch.bool:
            mask = torch.where(mask, q.new_zeros(()), q.new_full((), -math.inf))
        mask = mask[(None,) * (4 - mask.dim())]
    seed = torch.randint(2**63 - 1, (), device="cpu")
    return torch.ops.aoe.attention(q, k, v, p, causal, mask, named.get("scale"), seed)[0]


@contextlib.contextmanager
def fused_dropout(inputs: Sequence[Any]) -> Iterator[None]:
    """Makes tracing use `aoe::attention`, also where a function of PyTorch's calls attention."""
    key = torch._C.DispatchKey.AutogradCPU
    tensors = (value for value in inputs if isinstance(value, torch.Tensor))
    plain = (*_calls.PLAIN_TYPES, FakeTensor)  # The parts of a DDP model get fake inputs.
    if key in _SDPA.py_kernels or any(type(x) not in plain for x in tensors):
        yield
        return
    _SDPA.py_impl(key)(_attend)
    try:
        yield
    finally:
        del _SDPA.py_kernels[key]
        _SDPA._dispatch_cache.clear()


def _unrepeated(node: Any) -> Any:
    """If consecutive heads of `node` are copies of one head of another node, returns that."""
    if not is_unchanged(node):
        return None
    source, shape = None, example_of(node).shape
    if name_of(node) == "repeat_interleave":
        given = arguments_of(node, ("input", "repeats", "dim"))
        if isinstance(given.get("repeats"), int) and given.get("dim") in (1, -3):
            source = given["input"]
    elif name_of(node) in ("reshape", "flatten") and name_of(node.args[0]) == "expand":
        widened = node.args[0].args[0]
        every = slice(None)
        new_axis = {"getitem": ((every, every, None, every, every),), "unsqueeze": (2,)}
        if name_of(widened) in new_axis and widened.args[1:] == new_axis[name_of(widened)]:
            source = widened.args[0]
            before = example_of(source).shape
            if example_of(node.args[0]).shape[:-3] != before[:2]:
                return None
    if not is_unchanged(source) or len(shape) != 4:
        return None
    if example_of(source).requires_grad != example_of(node).requires_grad:
        return None
    before = example_of(source).shape
    return source if (before[0], *before[2:]) == (shape[0], *shape[2:]) else None


def share_grouped_heads(graph: fx.Graph) -> None:
    """Gives attention the keys and values from before they were repeated for grouped queries."""
    for node in graph.find_nodes(
        op="call_function", target=functional.scaled_dot_product_attention
    ):
        if len(node.args) < 3:
            continue
        k, v = map(_unrepeated, node.args[1:3])
        if k is None or v is None or example_of(k).shape != example_of(v).shape:
            continue
        heads = [example_of(x).shape[1:-2] for x in node.args[:3]]
        if heads[0] == heads[1] == heads[2]:
            node.args = (node.args[0], k, v, *node.args[3:])
            node.update_kwarg("enable_gqa", True)
