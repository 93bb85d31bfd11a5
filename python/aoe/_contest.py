"""One race: PyTorch's kernel and ours on the same call, in turns. `_race.py` is its protocol."""

import contextlib
import json
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path

import torch

from aoe import _calls, _core, _cuda, _eager, _synthetic
from aoe._calls import Json

RELEASE = str(torch.__version__)

# The tuner has checked the kernel against float64. This catches a call that was lowered wrongly,
# and allows for PyTorch's own rounding.
_TOLERANCES = {4: 1e-3, 2: 5e-2}  # By the bytes of the narrowest float.
_TF32_TOLERANCE = 5e-3
_LEAST_ROUNDS = 3
_MOST_ROUNDS = 40
_TURN_SECONDS = 0.001


class Trial:
    """A call on made-up tensors, which can be made again and again from the same state."""

    def __init__(self, call: Json) -> None:
        self.op = _synthetic.operator_of(call)
        self.on_cuda = _calls.on_cuda(call)
        self.tf32 = bool(call.get("tf32"))
        self.values = _synthetic.arguments_of(call)
        self._args, self._kwargs = _calls.unbind(self.op, self.values)
        updated = _synthetic.updated_tensors(self.op, self.values)
        self._saved = [(memory, memory.clone()) for memory in map(_synthetic.memory_of, updated)]

    def restore(self) -> None:
        for memory, saved in self._saved:
            memory.copy_(saved)

    def outputs(self) -> list[torch.Tensor]:
        """Those that are updated in place hold until the next call."""
        self.restore()
        return _synthetic.outputs_of(self.op, self.values, self.op(*self._args, **self._kwargs))

    def microseconds(self) -> float:
        """Freeing the results counts too."""
        self.restore()
        if self.on_cuda:
            return _cuda.microseconds(lambda: self.op(*self._args, **self._kwargs))
        start = time.perf_counter()
        self.op(*self._args, **self._kwargs)
        return (time.perf_counter() - start) * 1e6


@dataclass
class _Runner:
    """PyTorch, or a kernel behind its override."""

    override: _core.Override | None = None
    error: str = ""
    turns_us: list[float] = field(default_factory=list)

    def in_place(self, trial: Trial) -> contextlib.AbstractContextManager[None]:
        if self.override is None:
            return contextlib.nullcontext()
        return _eager.overriding(trial.op, self.override, trial.on_cuda)

    def take_turn(self, trial: Trial) -> None:
        with self.in_place(trial):
            end = time.perf_counter() + _TURN_SECONDS
            calls = [trial.microseconds()]
            while time.perf_counter() < end:
                calls.append(trial.microseconds())
        self.turns_us.append(statistics.median(calls))


def _disagreement(actual: list[torch.Tensor], expected: list[torch.Tensor], tf32: bool) -> str:
    tolerance = _TOLERANCES[2 if any(tensor.itemsize == 2 for tensor in expected) else 4]
    tolerance = max(tolerance, _TF32_TOLERANCE if tf32 else 0)
    for ours, theirs in zip(actual, expected, strict=True):
        if ours.dtype != theirs.dtype:
            return f"a result is {ours.dtype}, and PyTorch's is {theirs.dtype}"
        if not _synthetic.same_layout(ours, theirs):
            return f"a result has strides {ours.stride()}, and PyTorch's has {theirs.stride()}"
        if (error := _synthetic.relative_error(ours, theirs)) > tolerance:
            return f"a result differs from PyTorch's by {error:.1e}"
    return ""


def _enter(library: str, gpu: int | None, trial: Trial, expected: list[torch.Tensor]) -> _Runner:
    try:
        router = _core.race_router(Path(library), gpu)
    except (RuntimeError, ValueError) as error:
        return _Runner(error=str(error))
    runner = _Runner(_core.Override(router, _eager.Site(trial.op, on_cuda=trial.on_cuda)))
    with runner.in_place(trial):
        actual = trial.outputs()
    ran = router.generated_calls > 0
    runner.error = _disagreement(actual, expected, trial.tf32) if ran else "it did not run"
    return runner


def race(request: Json, gpu: int | None = None) -> Json:
    """`gpu` is the one that `_cuda.start` was given."""
    end = time.perf_counter() + float(request["seconds"])
    if _calls.on_cuda(request["call"]) != (gpu is not None):
        raise ValueError("the call is for another device than this worker's")
    torch.set_num_threads(int(request["threads"]))
    torch.manual_seed(0)
    trial = Trial(json.loads(_core.isolate(json.dumps(request["call"]), request.get("part", 0))))
    if trial.on_cuda:
        _cuda.allow_tf32(trial.tf32)
    expected = trial.outputs()
    if _synthetic.updated_tensors(trial.op, trial.values):
        expected = [t.new_empty_strided(t.shape, t.stride()).copy_(t) for t in expected]
    pytorch = _Runner()
    ours = [_enter(library, gpu, trial, expected) for library in request.get("kernels", [])]
    del expected

    runners = [pytorch, *(runner for runner in ours if not runner.error)]
    for done in range(_MOST_ROUNDS):
        if done >= _LEAST_ROUNDS and time.perf_counter() > end:
            break
        for runner in runners if done % 2 else runners[::-1]:
            runner.take_turn(trial)

    return {
        "framework": RELEASE,
        "framework_us": pytorch.turns_us,
        "kernels": [{"error": one.error} if one.error else {"us": one.turns_us} for one in ours],
    }
