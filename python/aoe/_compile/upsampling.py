"""Twins of PyTorch's upsampling operators that can be traced at dynamic sizes.

PyTorch's own have no shape rules for those, so it decomposes them into slow `index` calls.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp.decompositions import upsample_compute_output_size
from torch._prims_common import suggest_memory_format

from aoe._compile import transforms

NAMES = [
    *(f"{mode}{n}d" for mode in ("upsample_nearest", "_upsample_nearest_exact") for n in (1, 2, 3)),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"),
]

_library = torch.library.Library("aoe", "FRAGMENT")


def _run(op: Any, x: torch.Tensor, *rest: Any) -> Any:
    return op(x, *rest).contiguous(memory_format=suggest_memory_format(x))


def _result(backward: bool, x: torch.Tensor, size: Any, *rest: Any) -> torch.Tensor:
    shape = rest[0] if backward else (*x.shape[:2], *size)
    return torch.empty(
        shape, dtype=x.dtype, device=x.device, memory_format=suggest_memory_format(x)
    )


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.shape, ctx.size, ctx.rest = inputs[0].shape, inputs[1], inputs[2:]


def _gradient(op: Any, ctx: Any, dy: torch.Tensor) -> Any:
    return op(dy, ctx.size, ctx.shape, *ctx.rest), None, *(None for _ in ctx.rest)


def _define(name: str) -> None:
    for backward, own in ((False, name), (True, f"{name}_backward")):
        op = getattr(torch.ops.aten, own).default
        _library.define(str(op._schema).removeprefix("aten::"))
        _library.impl(own, functools.partial(_run, op), "CPU")
        torch.library.register_fake(
            f"aoe::{own}", functools.partial(_result, backward), lib=_library
        )
    gradient = functools.partial(_gradient, getattr(torch.ops.aoe, f"{name}_backward").default)
    torch.library.register_autograd(f"aoe::{name}", gradient, setup_context=_save, lib=_library)


for _name in NAMES:
    _define(_name)


def through_twin(name: str, decomposed: Callable[..., Any]) -> Callable[..., Any]:
    """Replaces the decomposition of the overload `vec`, which `interpolate` calls."""

    def upsample(x: torch.Tensor, size: Any, *rest: Any) -> Any:
        if not x.is_cpu or transforms.are_active():
            return decomposed(x, size, *rest)
        *corners, factors = rest
        size = upsample_compute_output_size(x.shape, size, factors)
        return getattr(torch.ops.aoe, name)(x, size, *corners, *(factors or []))

    return upsample
