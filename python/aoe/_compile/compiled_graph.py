"""A forward, backward or inference graph, which plans a program for each new shape at run time."""

import dataclasses
import functools
import itertools
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._inductor.output_code import OutputCode
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from aoe import _calls, _context, _core, _messages
from aoe._compile import layers, tuning, unused_results
from aoe._compile.aten_graph import AtenGraph, Ref, Symbolic, TensorType
from aoe._compile.shapes import TOO_MANY, ShapeCounts, Sizing
from aoe._compile.sized_graph import SizedGraph, Sizes, same_strides
from aoe._compile.wrapper import RegionWrapperWriter, Run, conform, pytorch_function
from aoe._stats import ProgramCounts, Row

# A program of bucket kernels is cheap to plan again, so the least recently used one is evicted.
MAX_PROGRAMS = 256
MAX_FALLBACKS = 4096
# How many programs may pack frozen weights. Each keeps its own packed copy.
MAX_PACKED = 4

_warned: set[str] = set()
_serials = itertools.count()
_compiling = threading.RLock()


def _warn(message: str) -> None:
    # Compare only the start, so that a broken compiler gives one warning for all its failures.
    if message[:96] not in _warned:
        _warned.add(message[:96])
        _messages.warn(message, stacklevel=2)


@dataclasses.dataclass
class _Program:
    """How the graph runs for one signature of its arguments."""

    run: Run
    counts: ProgramCounts
    sizing: Sizing = Sizing.EXACT
    describe: Callable[[SizedGraph], _core.TracedGraph] | None = None  # For dumps.
    fold_check: _core.FoldCheck | None = None


class CompiledGraph(OutputCode):
    """A boxed callable: it empties its list of arguments, so that it can free each one early."""

    def __init__(self, graph: AtenGraph, is_part: bool = False) -> None:
        self._boxed_call = True  # PyTorch's wrappers copy only an instance's attributes.
        self._graph = graph
        self._is_part = is_part  # Of a graph that `layers` has cut.
        kinds = graph.types[: graph.inputs]
        self._signature_inputs = [i for i, kind in enumerate(kinds) if _is_in_signature(kind)]
        self._on_pytorch: Run | None = None
        self._variants: dict[tuple[int, ...], CompiledGraph] = {}  # By their absent gradients.
        self._reset()

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledGraph, (self._graph,)

    def prepare_for_serialization(self) -> None:
        """PyTorch's cache calls this. `__reduce__` already keeps only the ATen graph."""

    def post_compile(self, *_: Any, **__: Any) -> None:
        """PyTorch's cache calls this. Kernels are found when the graph first runs."""

    def __call__(self, args: Any) -> Any:
        if absent := tuple(i for i in self._graph.gradients if _is_absent(args[i])):
            return self._run_without(absent, args)
        if self._context is not _context.current:
            self._reset()
        keyed = self._signature_inputs
        inputs = args if len(args) == len(keyed) else [args[i] for i in keyed]
        key = _core.signature(inputs, torch.get_num_threads())
        if torch._C._len_torch_dispatch_stack() and (modes := _dump_modes()):
            return self._record(key, args, modes)
        program = self._find(key, args)
        return program.run(args)

    def _run_without(self, absent: tuple[int, ...], args: list[Any]) -> Any:
        if absent not in self._variants:
            pruned = unused_results.with_zero_gradients(self._graph, absent)
            self._variants[absent] = CompiledGraph(pruned)
        # The sizes are inputs too, so the tensors need not be looked at.
        sizes = Sizes(self._graph, [arg if type(arg) is int else None for arg in args])
        for index in absent:
            kind = sizes.of(Ref(index))  # This stands in for the gradient, and is never touched.
            args[index] = _calls.allocate(kind.shape, kind.strides, kind.dtype)
        return self._variants[absent](args)

    @functools.cached_property
    def _by_layers(self) -> Run | None:
        if self._is_part:
            return None
        return layers.run_by_layers(self._graph, functools.partial(CompiledGraph, is_part=True))

    def _reset(self) -> None:
        self._context = _context.current
        self._exact: dict[bytes, _Program] = {}
        self._bucketed: dict[bytes, _Program] = {}  # The most recently used is last.
        # For each signature, its shape and the function that runs it on PyTorch alone.
        self._fallbacks: dict[bytes, tuple[Any, Run]] = {}
        self._misses: dict[str, ProgramCounts] = {}
        self._plan_cache = _core.PlanCache()
        self._shape_counts = ShapeCounts(
            _is_dynamic(self._graph) and not _keeps_exact_images(self._graph),
            may_dominate=not self._is_part,
        )

    def _record(self, key: bytes, args: list[Any], modes: Sequence[Any]) -> Any:
        program = self._find(key, args, urgent=True)
        run = program.run
        if program.describe:
            traced = program.describe(SizedGraph(self._graph, args))
            for mode in modes:
                run = functools.partial(mode.record_graph, traced, run)
        return run(args)

    def _find(self, key: bytes, args: list[Any], urgent: bool = False) -> _Program:
        self._shape_counts.calls += 1
        program = self._exact.get(key) or self._find_or_plan(key, args, urgent)
        # Frozen weights with other values may need other folds, and so another program.
        if program.fold_check and (folds := program.fold_check(args)):
            program = self._exact.get(key + folds) or self._find_or_plan(key + folds, args, urgent)
        program.counts.runs += 1
        return program

    def _find_or_plan(self, key: bytes, args: list[Any], urgent: bool) -> _Program:
        with _compiling:
            return self._exact.get(key) or self._choose_program(key, args, urgent)

    def _choose_program(self, key: bytes, args: list[Any], urgent: bool) -> _Program:
        if key not in self._fallbacks:
            if len(self._fallbacks) == MAX_FALLBACKS:
                self._fallbacks.clear()
            sizes = Sizes(self._graph, args)
            shape = sizes.shape, torch.get_num_threads()
            self._fallbacks[key] = shape, self._fallback(sizes, args)
        shape, fallback = self._fallbacks[key]
        full = len(self._exact) >= MAX_PROGRAMS
        sizing = TOO_MANY if full else self._shape_counts.choose_sizing(shape, urgent)
        if isinstance(sizing, str):
            return _Program(fallback, self._counts_for_miss(sizing))

        program = self._bucketed.pop(key, None)
        if program is None or program.sizing is not sizing:
            self._drop(program)
            request_compile = functools.partial(self._shape_counts.request_compile, shape, urgent)
            made = self._compile(args, fallback, sizing, request_compile)
            if isinstance(made, str):
                return _Program(fallback, self._counts_for_miss(made))
            program = made
        (self._exact if program.sizing is Sizing.EXACT else self._bucketed)[key] = program
        if len(self._bucketed) > MAX_PROGRAMS:
            self._drop(self._bucketed.pop(next(iter(self._bucketed))))
        return program

    def _drop(self, program: _Program | None) -> None:
        if program and program.counts not in self._misses.values():
            program.counts.retire()

    def _fallback(self, sizes: Sizes, args: list[Any]) -> Run:
        on_pytorch = self._on_pytorch = self._on_pytorch or pytorch_function(self._graph)
        kinds = {index: sizes.of(Ref(index)) for index in self._signature_inputs}
        restrided = [
            (index, kind)
            for index, kind in kinds.items()
            if isinstance(kind, TensorType) and not same_strides(kind, args[index].stride())
        ]

        def run(values: list[Any]) -> Sequence[Any]:
            for index, kind in restrided:
                values[index] = conform(values[index], kind)
            return on_pytorch(values)

        return run

    def _counts_for_miss(self, reason: str) -> ProgramCounts:
        if reason not in self._misses:
            calls = sum(
                isinstance(i.callee, str) and not i.is_view for i in self._graph.instructions
            )
            name = f"{self._graph.name} graph"
            row = (False, name, f"a {name} of {calls} calls", "", reason, calls)
            self._misses[reason] = ProgramCounts(0, calls, [row])
        return self._misses[reason]

    def _compile(
        self,
        args: list[Any],
        fallback: Run,
        sizing: Sizing,
        request_compile: Callable[[], str | None],
    ) -> _Program | str:
        """Returns the program, or the reason why its bucket kernels may not be compiled yet."""
        context = self._context
        if reason := _why_not_compilable(self._graph, [args[i] for i in self._signature_inputs]):
            return _Program(fallback, self._counts_for_miss(reason), sizing)
        # A memory limit is for the whole graph.
        if sizing is Sizing.ONLY_BUCKETS and not context.max_device_memory and self._by_layers:
            return _Program(self._by_layers, ProgramCounts(0, 0, []), sizing)
        level, as_text = _core.read_graph_flags(
            context.graph_kernel_flags, context.enable_graph_kernel
        )
        folder = None
        if context.save_graphs or as_text:
            root = Path(context.save_graphs_path)
            root = root if context.save_graphs else root / _core.TEXT_DUMP_FOLDER
            folder = root / f"{os.getpid()}-{next(_serials)}-{self._graph.name}"
        sized = SizedGraph(self._graph, args)
        exact = sizing is Sizing.EXACT
        packs = exact and len(self._exact) < MAX_PACKED
        describe = functools.partial(
            SizedGraph.describe,
            level=level,
            sizing=sizing.value,
            products=_core.products_policy(context.enable_reduce_precision),
            pack_weights=packs,
        )
        cache = _core.PlanCache() if exact else self._plan_cache
        weights = {index: args[index].data_ptr() for index in self._graph.weights}
        try:
            traced = describe(sized)
            plan = _core.GraphPlan(traced, torch.get_num_threads(), folder, cache, weights)
            if sizing is Sizing.ONLY_BUCKETS and plan.new_kernels() and (wait := request_compile()):
                return wait
            plan = _tune_if_needed(plan, traced, context, folder, cache, weights)
            if plan.lost_race:
                return _Program(fallback, self._counts_for_miss(plan.lost_race), sizing, describe)
            limit = context.max_device_memory
            if limit and (needed := plan.peak_bytes()) > _context.memory_bytes(limit):
                raise RuntimeError(f"it needs {needed} bytes, and max_device_memory is {limit}")
            plan.load()
            program = self._assemble(sized, plan, folder, exact)
        except (OSError, RuntimeError, ValueError) as error:
            _warn(f"a graph stays with PyTorch, and aoe.stats() lists any others: {error}")
            program = _Program(fallback, self._counts_for_miss(str(error)))
        else:
            program.fold_check = plan.fold_check()
            if context.precompile_only:
                run = functools.partial(_run_as_planned, fallback, sized, plan.outputs())
                program = _Program(run, self._counts_for_miss("precompile_only is set"))
        program.sizing, program.describe = sizing, describe
        return program

    def _assemble(
        self, sized: SizedGraph, plan: _core.GraphPlan, folder: Path | None, exact: bool
    ) -> _Program:
        turns = plan.turns(_calls.allocator, self._graph.name == "backward")
        writer = RegionWrapperWriter(sized, [sized.events[i] for turn in turns for i in turn[0]])
        generated = 0
        for events, region, inputs, made in turns:
            if region is None:
                for event in events:
                    writer.call_pytorch(sized.events[event])
            else:
                writer.call_region(region, inputs, made)
                generated += len(events)
        layouts = dict(zip(sized.outputs, plan.outputs(), strict=True))
        run, source = writer.finish(writer.outputs(layouts))
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "graph.py").write_text(source)
        misses: list[Row] = [
            (False, *sized.summary(event, exact), "", reason, 1)
            for event, reason in plan.refusals().items()
            if isinstance(sized.events[event].callee, str)
        ]
        kernels: list[Row] = [(True, *row) for row in plan.kernels()]
        return _Program(run, ProgramCounts(generated, len(misses), kernels + misses))


def _is_absent(gradient: Any) -> bool:
    """The gradient of `sgn`, for one, is a symbolic zero, which has no memory."""
    return gradient is None or gradient._is_zerotensor()


def _is_in_signature(kind: TensorType | Symbolic | None) -> bool:
    """Whether an input of this type is part of a call's signature."""
    return isinstance(kind, TensorType) or bool(kind and getattr(kind.expression, "is_integer", 0))


def _is_dynamic(graph: AtenGraph) -> bool:
    tensors = (kind for kind in graph.types[: graph.inputs] if isinstance(kind, TensorType))
    return any(not isinstance(size, int) for kind in tensors for size in kind.shape)


def _keeps_exact_images(graph: AtenGraph) -> bool:
    """Whether its convolutions and poolings keep exact kernels."""
    calls = (call for call in graph.instructions if _core.works_on_images(call.name))
    kinds = [graph.types[call.args[0].index] for call in calls]
    shapes = [kind.shape for kind in kinds if isinstance(kind, TensorType)]
    return bool(shapes) and all(isinstance(size, int) for shape in shapes for size in shape[2:])


def _dump_modes() -> list[Any]:
    return [mode for mode in _get_current_dispatch_mode_stack() if hasattr(mode, "record_graph")]


def _why_not_compilable(graph: AtenGraph, inputs: Sequence[Any]) -> str | None:
    if any(isinstance(kind, TensorType) and kind.device == "cuda" for kind in graph.types):
        return "on CUDA its calls run one by one, on the kernels that aoe.enable() chooses"
    for value in inputs:
        if isinstance(value, torch.Tensor) and (reason := _calls.why_not_plain(value)):
            return f"a tensor is not plain: {reason}"
    for instruction in graph.instructions:
        if instruction.is_mutating and instruction.name != "aten.copy_.default":
            return f"{instruction.name} changes a tensor in place"
    return None


def _tune_if_needed(
    plan: _core.GraphPlan,
    traced: _core.TracedGraph,
    context: _context.Context,
    folder: Path | None,
    cache: _core.PlanCache,
    weights: dict[int, int],
) -> _core.GraphPlan:
    untuned = any(source != "exact" for source in plan.new_kernels())
    if untuned and context.auto_tune_mode != "NO_TUNE":
        if failure := tuning.tune(traced, context):
            _warn(f"a graph runs without being tuned: {failure}")
        cache.forget_bank()
        plan = _core.GraphPlan(traced, torch.get_num_threads(), folder, cache, weights)
    for message in plan.warnings:
        _warn(message)
    return plan


def _run_as_planned(
    run: Run, sized: SizedGraph, layouts: Sequence[Any], args: list[Any]
) -> list[Any]:
    """Runs on PyTorch, but saves tensors in the planned layouts, for precompile_only.

    The backward graph then compiles the kernels that a real run will need.
    """
    outputs = list(run(args))
    for position, layout in zip(sized.outputs, layouts, strict=True):
        if layout and position >= sized.graph.results:
            shape, strides, _ = layout
            kind = TensorType(outputs[position].dtype, tuple(shape), tuple(strides), 0, "cpu")
            outputs[position] = conform(outputs[position], kind)
    return outputs
