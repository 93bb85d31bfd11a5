"""Checks our kernels for one operator against PyTorch's and ONNX Runtime's, and times them all."""

import copy
import functools
import json
from dataclasses import dataclass, field
from typing import Any

import torch

from aoe import _calls, _dev
from aoe._calls import Json
from aoe._eager import overrides
from aoe._race import synthetic
from aoe.benchmark.turns import Entrant, timed
from operator_bench import onnx_peer
from operator_bench.catalog import Operator
from operator_bench.timing import Roofline, peak_of, race_us

# Each side has its own rounding, and each may use Winograd's algorithm.
_TOLERANCE = 1e-3
_IMAGE_OPERATORS = "convolution", "pool", "batch_norm", "mean"

# By (whether the tiling is the bank's, whether the weights are constant).
Kernels = dict[tuple[bool, bool], _dev.CompiledPart]


@dataclass
class Result:
    operator: Operator
    tiling: str
    source: str  # Where the tuned tiling came from: "exact" if this operator itself was tuned.
    us: dict[str, float] = field(default_factory=dict)
    roofline_us: float | None = None
    compute_bound: bool = False

    @property
    def pytorch_us(self) -> float:
        return min(us for name, us in self.us.items() if name.startswith("pytorch"))

    def ratio(self, ours: str = "tuned") -> float:
        """The lowest speed-up over a peer. Each is compared with our kernel for the same work."""
        ratios = [self.pytorch_us / self.us[ours]]
        if "onnxruntime" in self.us:
            ratios.append(self.us["onnxruntime"] / self.us[f"{ours}_packed"])
        return min(ratios)

    def share(self, us: float | None = None) -> float | None:
        """The share of the roofline's speed. Winograd can exceed 1, as it multiplies less."""
        return self.roofline_us and self.roofline_us / (us or self.us["kernel"])


def compile_kernels(operators: list[Operator], threads: int) -> list[Kernels]:
    """Compiles all the kernels in one batch, so that the compilers run in parallel."""
    requests: dict[tuple[int, bool, bool], tuple[str, bool, int | None]] = {}
    for index, operator in enumerate(operators):
        for constant in {None, onnx_peer.prepacked_argument(operator.call)}:
            for tuned in (False, True):
                call = json.dumps(operator.call)
                requests[index, tuned, constant is not None] = call, tuned, constant
    kernels: list[Kernels] = [{} for _ in operators]
    compiled = _dev.compile_parts(list(requests.values()), threads)
    for (index, tuned, prepacked), kernel in zip(requests, compiled, strict=True):
        kernels[index][tuned, prepacked] = kernel
    return kernels


def _seeded_call(call: Json) -> synthetic.SyntheticCall:
    torch.manual_seed(0)
    return synthetic.SyntheticCall(call)


def _in_other_layout(
    call: Json, made_up: synthetic.SyntheticCall
) -> synthetic.SyntheticCall | None:
    """The same call with NCHW images if they were channels-last, and the other way round."""
    images = [
        i for i, v in enumerate(made_up.values) if isinstance(v, torch.Tensor) and v.dim() == 4
    ]
    if not images or not any(word in call["op"] for word in _IMAGE_OPERATORS):
        return None
    planar = all(made_up.values[i].is_contiguous() for i in images)
    layout = torch.channels_last if planar else torch.contiguous_format
    call = copy.deepcopy(call)
    for i in images:
        like = torch.empty_like(made_up.values[i], memory_format=layout, device="meta")
        call["arguments"][i]["value"]["strides"] = list(like.stride())
    other = _seeded_call(call)
    for to, source in zip(*(_calls.tensors_in(t.values) for t in (other, made_up)), strict=True):
        to.copy_(source)
    return other


def _check(who: str, actual: list[torch.Tensor], expected: list[torch.Tensor]) -> None:
    for theirs, wanted in zip(actual, expected, strict=True):
        if (error := synthetic.relative_error(theirs, wanted)) > _TOLERANCE:
            raise ArithmeticError(f"{who} differs from PyTorch by {error:.1e}")


def _as_in_eager_mode(
    name: str,
    kernel: _dev.CompiledPart,
    made_up: synthetic.SyntheticCall,
    expected: list[torch.Tensor],
) -> Entrant:
    """Runs the kernel through the dispatcher. Each call allocates results and packs weights."""
    router = kernel.router()
    override = overrides.make_override(made_up.op, router)
    context = functools.partial(overrides.overriding, made_up.op, override)
    with context():
        _check(name, made_up.outputs(), expected)
    if not router.generated_calls:
        raise ArithmeticError(f"{name} handed the call back to PyTorch")
    return Entrant(made_up.microseconds, context=context)


def _bound(
    name: str,
    kernel: _dev.CompiledPart,
    made_up: synthetic.SyntheticCall,
    expected: list[torch.Tensor],
    results: Any,
    threads: int,
) -> Entrant:
    """Calls the kernel directly, on the arguments of `made_up` and the buffers of `results`."""
    tensors = list(results) if isinstance(results, tuple) else [results]
    time_kernel = timed(kernel.bind(made_up.values, tensors, threads).run)

    def microseconds() -> float:
        made_up.restore()
        return time_kernel()

    # Only the first result is sure to be this kernel's, and not another part's.
    first = synthetic.outputs_of(made_up.op, made_up.values, results)[0].fill_(torch.nan)
    microseconds()
    _check(name, [first], expected[:1])
    return Entrant(microseconds, buffers=results)


def bare_entrants(
    operator: Operator, kernels: dict[str, _dev.CompiledPart], threads: int
) -> dict[str, Entrant]:
    """Kernels of one operator, checked against PyTorch, and bound to the same buffers."""
    made_up = _seeded_call(operator.call)
    expected = [tensor.clone() for tensor in made_up.outputs()]
    args, kwargs = _calls.unbind(made_up.op, made_up.values)
    results = made_up.op(*args, **kwargs)
    return {
        name: _bound(name, kernel, made_up, expected, results, threads)
        for name, kernel in kernels.items()
    }


def measure(
    operator: Operator, kernels: Kernels, roofline: Roofline, threads: int, seconds: float
) -> Result:
    """Raises `ArithmeticError` if any two sides disagree."""
    made_up = _seeded_call(operator.call)
    expected = [tensor.clone() for tensor in made_up.outputs()]
    names = {"default": False, "tuned": True}
    entrants = {"pytorch": Entrant(made_up.microseconds)}
    for name, tuned in names.items():
        entrants[name] = _as_in_eager_mode(name, kernels[tuned, False], made_up, expected)
    made_up.restore()
    if other := _in_other_layout(operator.call, made_up):
        _check("the other layout", other.outputs(), expected)
        entrants["pytorch_other_layout"] = Entrant(other.microseconds)

    args, kwargs = _calls.unbind(made_up.op, made_up.values)
    results = made_up.op(*args, **kwargs)
    entrants["kernel"] = _bound("kernel", kernels[True, False], made_up, expected, results, threads)
    if node := onnx_peer.node_for(operator.call, made_up.values):
        for name, tuned in names.items():
            kernel = kernels.get((tuned, True), kernels[tuned, False])
            label = f"{name}_packed"
            entrants[label] = _bound(label, kernel, made_up, expected, results, threads)
        first, run = onnx_peer.prepare(node, threads)
        _check("ONNX Runtime", [first], expected[:1])
        entrants["onnxruntime"] = Entrant(timed(run), pool="onnxruntime")

    bound_us = roofline.bound_us(operator.flops, operator.bytes)
    compute_bound = bound_us > roofline.bound_us(0, operator.bytes)
    if compute_bound:
        # The machine's speed drifts, so the peak is measured in turns with the kernels.
        entrants["peak"] = Entrant(lambda: operator.flops / peak_of(threads).flops_per_s() * 1e6)

    banked = kernels[True, False]
    result = Result(operator, banked.tiling, banked.source, race_us(entrants, seconds))
    # An embedding reads little of its table, so its buffers' size says nothing.
    if operator.call["op"] != "aten.embedding.default":
        result.roofline_us = result.us.get("peak", bound_us)
        result.compute_bound = compute_bound
    return result
