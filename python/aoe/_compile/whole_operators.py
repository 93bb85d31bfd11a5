"""Keeps tracing from decomposing operators whose pieces are slower than the whole.

PyTorch replaces some by Python decompositions while it traces, in the hope that a compiler fuses
the pieces. Those (`index`, `index_put`) are several times slower than the operator's own kernel.
It turns an instance norm into a batch norm of one sample, which cannot be channels-last.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._export.utils import _collect_all_valid_cia_ops_for_aten_namespace as composite_operators

from aoe._compile import upsampling

_PREFIXES = ("upsample_", "_upsample_", "hardshrink", "multi_margin_loss", "multilabel_margin_loss")
_KEYS = (torch._C.DispatchKey.Autograd, torch._C.DispatchKey.CompositeImplicitAutograd)


@functools.cache
def _operators() -> list[Any]:
    names = (name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names())
    parts = (name.partition(".") for name in names if name.startswith(_PREFIXES))
    return [getattr(getattr(torch.ops.aten, base), form or "default") for base, _, form in parts]


def _instance_norm(x: torch.Tensor, weight: Any, bias: Any, *rest: Any) -> Any:
    mean, variance, uses_own_statistics, _, eps, _ = rest
    if uses_own_statistics and mean is None and variance is None and x.is_cpu and x.numel():
        # If this stays with PyTorch, its channels-last kernel would lose a large mean's variance.
        return torch.group_norm(x.contiguous(), x.shape[1], weight, bias, eps)
    return torch.ops.aten.instance_norm.default._op_dk(_KEYS[1], x, weight, bias, *rest)


def _kernels_of(op: Any) -> dict[Any, Any]:
    return {key: op.py_kernels[key] for key in _KEYS if key in op.py_kernels}


def _set_kernels(table: dict[Any, dict[Any, Any]]) -> None:
    for op, kernels in table.items():
        for key in _KEYS:
            op.py_kernels.pop(key, None)
        op.py_kernels.update(kernels)
        op._dispatch_cache.clear()


@contextlib.contextmanager
def kept_whole(inputs: Sequence[Any]) -> Iterator[None]:
    wanted: dict[Any, dict[Any, Any]] = {
        torch.ops.aten.instance_norm.default: dict.fromkeys(_KEYS, _instance_norm)
    }
    if any(isinstance(value, torch.SymInt) for value in inputs):
        # The operators' own shape rules need fixed sizes.
        for name in upsampling.NAMES:
            op = getattr(torch.ops.aten, name).vec
            kernels = _kernels_of(op).items()
            wanted[op] = {key: upsampling.through_twin(name, kernel) for key, kernel in kernels}
    else:
        wanted.update({op: {} for op in _operators()})
    original = {op: _kernels_of(op) for op in wanted}
    listed_before = composite_operators.cache_info().currsize > 0
    try:
        _set_kernels(wanted)
        yield
    finally:
        _set_kernels(original)
        if not listed_before:  # A list that was made meanwhile would break torch.export.
            composite_operators.cache_clear()
