"""Runs one race: checks our kernels against PyTorch's on one call, and times them all in turns."""

import contextlib
import json
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path

import torch

from aoe import _calls, _core, _cuda
from aoe._calls import Json
from aoe._eager import overrides
from aoe._race import synthetic
from aoe._race.synthetic import SyntheticCall

RELEASE = str(torch.__version__)

# The tuner has checked the kernel against float64. This catches a call that was lowered wrongly,
# and allows for PyTorch's own rounding.
_TOLERANCES = {4: 1e-3, 2: 5e-2}  # By the bytes of the narrowest float.
_TF32_TOLERANCE = 5e-3
_MIN_ROUNDS = 3
_MAX_ROUNDS = 40
_TURN_SECONDS = 0.0005


@dataclass
class _Entrant:
    """One of our kernels behind an override, or PyTorch's own if there is no override."""

    override: _core.Override | None = None
    error: str = ""
    turns_us: list[float] = field(default_factory=list)

    def registered(self, call: SyntheticCall) -> contextlib.AbstractContextManager[None]:
        if self.override is None:
            return contextlib.nullcontext()
        return overrides.overriding(call.op, self.override, call.on_cuda)

    def take_turn(self, call: SyntheticCall) -> None:
        with self.registered(call):
            end = time.perf_counter() + _TURN_SECONDS
            calls_us = [call.microseconds()]
            while time.perf_counter() < end:
                calls_us.append(call.microseconds())
        self.turns_us.append(statistics.median(calls_us))


def _disagreement(actual: list[torch.Tensor], expected: list[torch.Tensor], tf32: bool) -> str:
    tolerance = _TOLERANCES[2 if any(tensor.itemsize == 2 for tensor in expected) else 4]
    tolerance = max(tolerance, _TF32_TOLERANCE if tf32 else 0)
    for ours, theirs in zip(actual, expected, strict=True):
        if ours.dtype != theirs.dtype:
            return f"a result is {ours.dtype}, and PyTorch's is {theirs.dtype}"
        if not synthetic.same_layout(ours, theirs):
            return f"a result has strides {ours.stride()}, and PyTorch's has {theirs.stride()}"
        if (error := synthetic.relative_error(ours, theirs)) > tolerance:
            return f"a result differs from PyTorch's by {error:.1e}"
    return ""


def _load_and_check(
    library: str, gpu: int | None, call: SyntheticCall, expected: list[torch.Tensor]
) -> _Entrant:
    try:
        router = _core.race_router(Path(library), gpu)
    except (RuntimeError, ValueError) as error:
        return _Entrant(error=str(error))
    entrant = _Entrant(overrides.make_override(call.op, router, call.on_cuda))
    with entrant.registered(call):
        actual = call.outputs()
    ran = router.generated_calls > 0
    entrant.error = _disagreement(actual, expected, call.tf32) if ran else "it did not run"
    return entrant


def race(request: Json, gpu: int | None = None) -> Json:
    """Answers a request of the protocol. For a call on CUDA, `_cuda.start(gpu)` must have run."""
    if _calls.on_cuda(request["call"]) != (gpu is not None):
        raise ValueError("the call is for another device than this worker's")
    torch.set_num_threads(int(request["threads"]))
    torch.manual_seed(0)
    call = synthetic.isolated_call(json.dumps(request["call"]), request.get("part", 0))
    if call.on_cuda:
        _cuda.allow_tf32(call.tf32)
    expected = call.outputs()
    if synthetic.updated_tensors(call.op, call.values):
        expected = [t.new_empty_strided(t.shape, t.stride()).copy_(t) for t in expected]
    pytorch = _Entrant()
    ours = [_load_and_check(library, gpu, call, expected) for library in request.get("kernels", [])]
    del expected

    end = time.perf_counter() + float(request["seconds"])
    entrants = [pytorch, *(entrant for entrant in ours if not entrant.error)]
    for done in range(_MAX_ROUNDS):
        if done >= _MIN_ROUNDS and time.perf_counter() > end:
            break
        for entrant in entrants if done % 2 else entrants[::-1]:
            entrant.take_turn(call)

    return {
        "framework": RELEASE,
        "framework_us": pytorch.turns_us,
        "kernels": [{"error": one.error} if one.error else {"us": one.turns_us} for one in ours],
    }
