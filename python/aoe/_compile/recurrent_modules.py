"""Lets Dynamo trace `nn.LSTM` and `nn.GRU` when it compiles for AOE.

Dynamo breaks the graph at these modules, because PyTorch would unroll their steps. Its switch for
that is global and it has no hook for one back end, so this wraps the method that reads the switch.
Other back ends in the process see no change.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo import config, symbolic_convert
from torch._dynamo.variables.builder import VariableBuilder
from torch._subclasses.fake_tensor import UnsupportedOperatorException

from aoe._compile import recurrence

aten = torch.ops.aten
_KEYS = (torch._C.DispatchKey.Autograd, torch._C.DispatchKey.CompositeImplicitAutograd)
# The attributes in which PyTorch's wrappers keep a back end.
_WRAPPED = ("_torchdynamo_orig_backend", "_torchdynamo_orig_callable", "compiler_fn")


def _is_tracing_for(backend: object) -> bool:
    translator: Any = getattr(symbolic_convert.tls, "current_tx", None)
    current = translator and translator.output.compiler_fn
    while current is not None and current is not backend:
        current = next((getattr(current, a) for a in _WRAPPED if hasattr(current, a)), None)
    return current is backend


def trace_for(backend: Callable[..., Any]) -> None:
    wrap_module = VariableBuilder.wrap_module

    @functools.wraps(wrap_module)
    def wrap(builder: VariableBuilder, module: torch.nn.Module) -> Any:
        if not isinstance(module, torch.nn.LSTM | torch.nn.GRU) or not _is_tracing_for(backend):
            return wrap_module(builder, module)
        with config.patch(allow_rnn=True):
            return wrap_module(builder, module)

    def decompose(op: Any, unrolled: Callable[..., Any], *args: Any) -> Any:
        if not _is_tracing_for(backend):
            return unrolled(*args)
        results = recurrence.layers(*args) if op._overloadname == "input" else NotImplemented
        if results is not NotImplemented:
            return results
        if config.allow_rnn:
            return unrolled(*args)
        raise UnsupportedOperatorException(op)  # Dynamo breaks the graph, as it would have.

    VariableBuilder.wrap_module = wrap  # type: ignore[assignment, method-assign]
    for op in (aten.lstm.input, aten.lstm.data, aten.gru.input, aten.gru.data):
        for key in op.py_kernels.keys() & _KEYS:
            op.py_kernels[key] = functools.partial(decompose, op, op.py_kernels[key])
        op._dispatch_cache.clear()
