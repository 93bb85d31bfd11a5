"""Runs a described call on made-up arguments, and compares results."""

import functools
import json
import math
import random
import time
from collections.abc import Sequence
from typing import Any

import torch

from aoe import _calls, _core, _cuda
from aoe._calls import Json, Operator
from aoe._eager import overrides

_DTYPES = {
    name: getattr(torch, name)
    for name in ("float32", "bfloat16", "float16", "int64", "uint8", "bool")
}
_CONSTANTS = {
    str(constant): constant
    for constant in (
        *_DTYPES.values(),
        torch.strided,
        torch.contiguous_format,
        torch.channels_last,
        torch.preserve_format,
    )
}
_POSITIVE_ARGUMENTS = ("running_var", "save_invstd", "save_var", "rstd", "total_weight", "tensor2")
_POSITIVE_OPERATORS = ("div", "log", "pow", "reciprocal", "rsqrt", "sqrt", "nll_loss_forward")
_starts = random.Random(0)


def operator_of(call: Json) -> Operator:
    """Finds the call's operator. A dump is not trusted, so it must be one that AOE lowers."""
    key = overrides.dispatch_key(_calls.on_cuda(call))
    op = _calls.find_operator(call["op"], key) if call["op"] in _core.eager_operators() else None
    if op is None:
        raise ValueError(f"{call['op']} is not an operator that AOE and this PyTorch both have")
    return op


@functools.cache
def _random_block(device: str) -> torch.Tensor:
    """Numbers from -1 to 1. The count is a prime, so that no two rows of a tensor are equal."""
    numbers = torch.empty(65521).uniform_(-1, 1, generator=torch.Generator().manual_seed(0))
    return numbers.to(device)


def fill_randomly(memory: torch.Tensor, low: float, high: float) -> None:
    """Repeats a block of numbers, as drawing each one would take longer than the race."""
    block = _random_block(str(memory.device))
    start = _starts.randrange(len(block))
    block = torch.cat((block[start : start + len(memory)], block[: min(start, len(memory))]))
    block = block * ((high - low) / 2) + (high + low) / 2
    whole = len(memory) // len(block) * len(block) if len(memory) else 0
    if whole:
        memory[:whole].view(-1, len(block)).copy_(block)
    memory[whole:].copy_(block[: len(memory) - whole])


def _tensor(described: Json, positive: bool) -> torch.Tensor:
    shape, strides = described["shape"], described["strides"]
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    device = _cuda.DEVICE if described.get("device") == "cuda" else "cpu"
    memory = torch.empty(max(span, 0), dtype=_DTYPES[described["dtype"]], device=device)
    if memory.is_floating_point():
        fill_randomly(memory, *((0.5, 1.5) if positive else (-1, 1)))
    elif memory.dtype == torch.bool:
        memory.bernoulli_()
    else:
        memory.zero_()
    return memory.as_strided(shape, strides)


def _value(described: Any, positive: bool) -> Any:
    if isinstance(described, list):
        return [_value(item, positive) for item in described]
    if isinstance(described, str):
        return _CONSTANTS.get(described, described)
    if not isinstance(described, dict):
        return described
    if "scalar" not in described:
        return _tensor(described, positive)
    number = described["scalar"]
    return float(number) if isinstance(number, str) else number


def memory_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty(0).set_(tensor.untyped_storage())


def _make_consistent(name: str, v: dict[str, Any]) -> None:
    """Puts indices in range, and computes what a gradient's forward call would have saved."""
    aten = torch.ops.aten
    if name.startswith("nll_loss"):
        memory_of(v["target"]).random_(v["self"].shape[1])
    elif name == "embedding":
        memory_of(v["indices"]).random_(len(v["weight"]))
    elif name == "embedding_dense_backward":
        memory_of(v["indices"]).random_(v["num_weights"])
    elif name == "index_select":
        memory_of(v["index"]).random_(len(v["self"]))
    elif name == "max_pool2d_with_indices_backward":
        window = [v[key] for key in ("kernel_size", "stride", "padding", "dilation", "ceil_mode")]
        v["indices"].copy_(aten.max_pool2d_with_indices(v["self"], *window)[1])
    elif name == "_scaled_dot_product_flash_attention_for_cpu_backward":
        out, logsumexp = aten._scaled_dot_product_flash_attention_for_cpu(
            *(v[key] for key in ("query", "key", "value", "dropout_p", "is_causal")),
            attn_mask=v["attn_mask"],
            scale=v["scale"],
        )
        v["out"].copy_(out)
        v["logsumexp"].copy_(logsumexp)


def arguments_of(call: Json) -> list[Any]:
    """A value for each argument of this PyTorch's schema, with the described strides."""
    name = call["op"].split(".")[1]
    all_positive = name.removesuffix("_") in _POSITIVE_OPERATORS
    values = {
        a["name"]: _value(a["value"], all_positive or a["name"] in _POSITIVE_ARGUMENTS)
        for a in call["arguments"]
    }
    _make_consistent(name, values)
    return _calls.bind(operator_of(call), (), values)


def outputs_of(op: Operator, values: Sequence[Any], result: Any) -> list[torch.Tensor]:
    """The results that were asked for, then the arguments that were updated."""
    results = list(result) if isinstance(result, tuple) else [result]
    names = [name for name, _, _ in _calls.parameters(op)]
    if "output_mask" in names:
        wanted = values[names.index("output_mask")]
        results = [tensor for tensor, on in zip(results, wanted, strict=True) if on]
    return results + updated_tensors(op, values)


def updated_tensors(op: Operator, values: Sequence[Any]) -> list[torch.Tensor]:
    pairs = zip(values, _calls.written_arguments(op, values), strict=True)
    return list(_calls.tensors_in([value for value, updated in pairs if updated]))


class SyntheticCall:
    """A call on made-up tensors, which can be repeated from the same state."""

    def __init__(self, call: Json) -> None:
        self.op = operator_of(call)
        self.on_cuda = _calls.on_cuda(call)
        self.tf32 = bool(call.get("tf32"))
        self.values = arguments_of(call)
        self._args, self._kwargs = _calls.unbind(self.op, self.values)
        updated = updated_tensors(self.op, self.values)
        self._saved = [(memory, memory.clone()) for memory in map(memory_of, updated)]

    def restore(self) -> None:
        for memory, saved in self._saved:
            memory.copy_(saved)

    def outputs(self) -> list[torch.Tensor]:
        """Makes the call. Outputs that it updates in place are valid only until the next one."""
        self.restore()
        return outputs_of(self.op, self.values, self.op(*self._args, **self._kwargs))

    def microseconds(self) -> float:
        """Times the call, including the freeing of its results."""
        self.restore()
        if self.on_cuda:
            return _cuda.microseconds(lambda: self.op(*self._args, **self._kwargs))
        start = time.perf_counter()
        self.op(*self._args, **self._kwargs)
        return (time.perf_counter() - start) * 1e6


def isolated_call(call: str, part: int) -> SyntheticCall:
    """A call that does one part of `call`'s work, and as little else as PyTorch allows."""
    return SyntheticCall(json.loads(_core.isolate(call, part)))


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """‖actual - expected‖ / ‖expected‖; infinite if an integer, NaN or infinity differs."""
    if not expected.is_floating_point():
        return 0 if torch.equal(actual, expected) else math.inf
    if expected.itemsize == 2:
        expected = expected.float()
    actual = actual.to(expected.dtype)
    norm = float(torch.linalg.vector_norm(expected))
    if not math.isfinite(norm):
        odd = ~expected.isfinite()
        if not torch.allclose(actual[odd], expected[odd], equal_nan=True):
            return math.inf
        actual, expected = actual[~odd].double(), expected[~odd].double()
        norm = float(torch.linalg.vector_norm(expected))
    error = float(torch.linalg.vector_norm(actual - expected)) / (norm or 1)
    return math.inf if math.isnan(error) else error


def same_layout(a: torch.Tensor, b: torch.Tensor) -> bool:
    if a.shape != b.shape:
        return False
    return all(n <= 1 or x == y for n, x, y in zip(a.shape, a.stride(), b.stride(), strict=True))
