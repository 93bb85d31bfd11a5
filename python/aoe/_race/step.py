"""Times a dump's whole step, on PyTorch alone and with the bank, in turns."""

import collections
import contextlib
import json
import statistics
import time
import timeit
from collections.abc import Hashable
from pathlib import Path

import torch

from aoe import _calls, _core, _eager
from aoe._calls import Json
from aoe._race.recurrent_layers import RecurrentLayers
from aoe._race.replay import Inputs, NoTimeError, Replay, Storage, view_of

# In its first step an optimizer makes its state with these. Later steps find it there.
_STATE_MAKERS = ("aten.zeros_like.", "aten.zeros.", "aten.full_like.", "aten.clone.")
# A step that is shorter than this is disturbed by the other side's, so a turn first runs it
# for a while.
_SHORT_STEP_SECONDS = 0.05
_SETTLING_SECONDS = 0.012
_MAX_ROUNDS = 200
_CLEAR_GAIN = 0.85
_HIDDEN_CALLS = 7
# The guards and wrappers of `torch.compile` cost each graph's run as much as this many tiny calls.
_CALLS_PER_GRAPH = 90
# The tuner draws no conclusion from a step that is shorter, or that waited for longer.
_LEAST_JUDGED_SECONDS = 0.002
_BUSY_CONTENTION = 0.25


def _waited_seconds() -> float:
    """How long this process's threads have waited for a core."""
    total = 0
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError, IndexError):
            total += int((thread / "schedstat").read_text().split()[1])
    return total / 1e9


def _tiny_call_seconds() -> float:
    tiny, add = torch.ones(1), torch.ops.aten.add.Tensor._op
    with _eager.suspended():
        return min(timeit.repeat(lambda: add(tiny, tiny), number=20, repeat=10)) / 20


def _hidden_seconds(calls: list[Json]) -> dict[str, float]:
    """The most that each operator's override costs a script, beyond what it costs the replay.

    A script makes most calls from C++, where an override must take the GIL and wrap each tensor in
    a Python object. The replay's tensors have one already. That costs several tiny calls.
    """
    call_seconds = _tiny_call_seconds()
    counts = collections.Counter(call["op"] for call in calls)
    return {op: _HIDDEN_CALLS * call_seconds * counts[op] for op in _eager.overridden()}


class _Step:
    def __init__(self, described: Json, most_bytes: int, on_cuda: bool) -> None:
        self.described = described
        storages = described["storages"]
        self._inputs = Inputs({size for size, parameter, _ in storages if parameter}, on_cuda)
        self._kept: set[Storage] = {("calls", i) for i, (*_, kept) in enumerate(storages) if kept}
        # Graphs that were predicted from the calls replace them, and use their storages.
        self._predicted = described["predicted"]
        self._most_bytes = most_bytes
        self.before = Replay(self._inputs)
        self.recurrent = RecurrentLayers(described["graphs"])
        for scope, graph in self._graphs():
            if not self._predicted:
                self._note_graph(scope, graph)
                stand_ins = self.recurrent.stand_ins(graph["calls"])
                for index, call in enumerate(graph["calls"]):
                    self.before.add_call(scope, call, stand_ins.get(index))
        self._add_eager_calls(self.before)
        self._finish(self.before)

    def _graphs(self) -> list[tuple[Hashable, Json]]:
        graphs = enumerate(self.described["graphs"])
        return [("calls" if self._predicted else index, graph) for index, graph in graphs]

    def _note_graph(self, scope: Hashable, graph: Json) -> None:
        for given in graph["inputs"]:
            self._inputs.note(view_of(scope, given["tensor"], given["storage"]))
            as_given = given["tensor"] | {"strides": given["strides"]}
            self._inputs.note(view_of(scope, as_given, given["storage"]))
        if not self._predicted:
            self._kept.update((scope, output["storage"]) for output in graph["outputs"])

    def _add_eager_calls(self, replay: Replay) -> None:
        for call in self.described["calls"]:
            makes_state = call["in_optimizer"] and call["op"].startswith(_STATE_MAKERS)
            if not (makes_state and ("calls", call["tensors"][-1][0]) in self._kept):
                replay.add_call("calls", call)

    def _finish(self, replay: Replay) -> None:
        if (needed := replay.finish(self._kept)) > self._most_bytes:
            raise MemoryError(f"it needs {needed / 2**20:.0f} MB, and this machine has too little")

    def with_compiled_graphs(self, threads: int) -> Replay:
        replay = Replay(self._inputs)
        cache = _core.PlanCache()
        for scope, graph in self._graphs():
            self._note_graph(scope, graph)
            frozen = (given["storage"] for given in graph["inputs"] if given["constant"])
            weights = {index: self._inputs.memory((scope, index)).data_ptr() for index in frozen}
            traced = _core.TracedGraph(json.dumps(graph))
            plan = _core.GraphPlan(traced, threads, None, cache, weights)
            plan.load()
            # `torch.compile` pools the results of a backward graph, which saves no tensor.
            pool_results = not any(output["saved"] for output in graph["outputs"])
            for events, region, inputs, made in plan.turns(_calls.allocator, pool_results):
                if region is None:
                    for event in events:
                        replay.add_call(scope, graph["calls"][event])
                    continue
                for event in events:
                    replay.note_call(scope, graph["calls"][event])
                replay.add_region(region, [(scope, i) for i in inputs], [(scope, i) for i in made])
        if not self._predicted:
            self._add_eager_calls(replay)
        self._finish(replay)
        return replay


class StepTimer:
    """Answers the protocol's requests for a step. It keeps the latest step, with its tensors."""

    def __init__(self, on_cuda: bool) -> None:
        self._on_cuda = on_cuda
        self._step: _Step | None = None

    def answer(self, request: Json) -> Json:
        deadline = time.perf_counter() + request["limit_seconds"]
        torch.set_num_threads(request["threads"])
        try:
            if self._step is None or self._step.described != request["step"]:
                self._step = None
                step = _Step(request["step"], request["most_bytes"], self._on_cuda)
                first_seconds = step.before.check(deadline)
                self._step = step
                if not request["rounds"]:
                    # The first run also makes the data, and may take several times as long.
                    has_time = time.perf_counter() + first_seconds < deadline
                    seconds = step.before.run()[0] if has_time else first_seconds
                    return {"before_ms": [seconds * 1e3]}
            return self._compare(self._step, request, deadline)
        except NoTimeError:
            return {"error": "the time budget is too short for it"}
        except MemoryError as error:
            return {"error": str(error) or "there is not enough memory"}
        finally:
            _eager.disable()

    def _compare(self, step: _Step, request: Json, deadline: float) -> Json:
        after = step.before
        if request["compiled"]:
            after = step.with_compiled_graphs(request["threads"])
            warm_seconds = after.check(deadline)
        else:
            _eager.enable(force=False)
            warm_seconds = after.run()[0]

        runs: dict[str, list[tuple[float, dict[str, float]]]] = {"before_ms": [], "after_ms": []}

        def take_turn(replay: Replay, side: str) -> None:
            if warm_seconds < _SHORT_STEP_SECONDS:
                settled = time.perf_counter() + _SETTLING_SECONDS
                while time.perf_counter() < settled:
                    replay.run()
            runs[side].append(replay.run())

        def is_close() -> bool:
            before_s, after_s = (statistics.median(s for s, _ in one) for one in runs.values())
            return before_s > _LEAST_JUDGED_SECONDS and after_s > _CLEAR_GAIN * before_s

        def take_rounds() -> float:
            """Returns the contention."""
            waited, start = _waited_seconds(), time.perf_counter()
            longest = min(max(4 * request["seconds"], 2), (deadline - start) / 2)
            for some in runs.values():
                some.clear()
            for done in range(1, _MAX_ROUNDS + 1):
                take_turn(after, "after_ms")
                with _eager.suspended():
                    take_turn(step.before, "before_ms")
                elapsed = time.perf_counter() - start
                # A possible loss decides what stays with PyTorch, so it gets more rounds.
                wanted = max(request["seconds"], longest if is_close() else 0)
                enough = done >= request["rounds"] and elapsed > wanted
                if enough or start + elapsed * (1 + 1 / done) > deadline:
                    break
            return 0 if self._on_cuda else (_waited_seconds() - waited) / elapsed

        first_start = time.perf_counter()
        contention = take_rounds()
        now = time.perf_counter()
        if contention > _BUSY_CONTENTION and now + (now - first_start) < deadline:
            contention = take_rounds()  # A disturbance may pass.

        # If the step calls nothing that is overridden, any difference is noise.
        called = {call["op"] for call in step.described["calls"]}
        if not request["compiled"] and not self._on_cuda and not called & _eager.overridden():
            runs["after_ms"] = runs["before_ms"]
        # Where the result is close, the doubt goes against the overrides.
        hidden: dict[str, float] = {}
        if is_close() and not request["compiled"] and not self._on_cuda:
            hidden = _hidden_seconds(step.described["calls"])
        penalty = sum(hidden.values())
        if request["compiled"]:
            wrappers = len(step.described["graphs"]) * _CALLS_PER_GRAPH * _tiny_call_seconds()
            runs["after_ms"] = [(seconds + wrappers, ops) for seconds, ops in runs["after_ms"]]
            penalty = -wrappers  # A graph that falls back to PyTorch pays for them too.

        def times_ms(op: str | None) -> Json:
            return {
                side: [1e3 * (ops.get(op, 0) if op else all_) for all_, ops in some]
                for side, some in runs.items()
            } | {"penalty_ms": 1e3 * (hidden.get(op, 0) if op else penalty)}

        return times_ms(None) | {
            "operators": {op: times_ms(op) for op in runs["before_ms"][0][1] if op},
            "left_out": sorted(step.before.left_out | after.left_out),
            "contention": contention,
            "can_fall_back": not step.recurrent.present,
        }
