"""Keeps tracing from decomposing operators that AOE leaves to PyTorch.

PyTorch replaces these by Python decompositions while it traces, in the hope that a compiler fuses
the pieces. Left to PyTorch, the pieces (`index`, `index_put`) are several times slower than the
operator's own kernel.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._export.utils import _collect_all_valid_cia_ops_for_aten_namespace as composite_operators

_PREFIXES = ("upsample_", "_upsample_", "hardshrink", "multi_margin_loss", "multilabel_margin_loss")
_KEYS = (torch._C.DispatchKey.Autograd, torch._C.DispatchKey.CompositeImplicitAutograd)


@functools.cache
def _operators() -> list[Any]:
    names = (name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names())
    parts = (name.partition(".") for name in names if name.startswith(_PREFIXES))
    return [getattr(getattr(torch.ops.aten, base), form or "default") for base, _, form in parts]


@contextlib.contextmanager
def kept_whole(inputs: Sequence[Any]) -> Iterator[None]:
    """Does nothing if sizes are dynamic, as the operators' own shape rules need fixed ones."""
    dynamic = any(isinstance(value, torch.SymInt) for value in inputs)
    removed = {
        op: {key: op.py_kernels.pop(key) for key in _KEYS if key in op.py_kernels}
        for op in ([] if dynamic else _operators())
    }
    listed_before = composite_operators.cache_info().currsize > 0
    try:
        for op in removed:
            op._dispatch_cache.clear()
        yield
    finally:
        for op, kernels in removed.items():
            op.py_kernels.update(kernels)
            op._dispatch_cache.clear()
        if not listed_before:  # A list that was made meanwhile would break torch.export.
            composite_operators.cache_clear()
