"""A forward, backward or inference graph, which is planned for each shape as that is met."""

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

from aoe import _calls, _context, _core, _messages, _online
from aoe._instance import Instance, Sizes, same_strides
from aoe._ledger import Row, Tally
from aoe._listing import Listing, Ref, Symbolic, TensorType
from aoe._script import Run, StagedScript, conform, plain_function
from aoe._shapes import CROWDED, Census, Sizing

# A program of bucket kernels is cheap to plan again, so the one longest unused makes room.
MOST_PROGRAMS = 256
MOST_WAITING = 4096
# Each program packs the weights for itself.
MOST_PACKED = 4

_warned: set[str] = set()
_serials = itertools.count()
_compiling = threading.RLock()


def _warn(message: str) -> None:
    # By its opening words, so that one broken compiler is one warning.
    if message[:96] not in _warned:
        _warned.add(message[:96])
        _messages.warn(message, stacklevel=2)


def _maker(shape: Sequence[int], strides: Sequence[int], dtype: str) -> Callable[[], Any]:
    return functools.partial(_calls.allocate, tuple(shape), tuple(strides), getattr(torch, dtype))


@dataclasses.dataclass
class _Variant:
    """How calls of one signature run."""

    run: Run
    tally: Tally
    sizing: Sizing = Sizing.EXACT
    describe: Callable[[Instance], _core.TracedGraph] | None = None  # As a dump records it.
    fold_check: _core.FoldCheck | None = None


class CompiledGraph(OutputCode):
    """Takes its arguments out of the list that it is given, so that it can free them."""

    def __init__(self, listing: Listing) -> None:
        self._boxed_call = True  # PyTorch's wrappers copy only an instance's attributes.
        self._listing = listing
        kinds = listing.types[: listing.inputs]
        self._signed = [i for i, kind in enumerate(kinds) if _is_signed(kind)]
        self._plain: Run | None = None
        self._forget()

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledGraph, (self._listing,)

    def prepare_for_serialization(self) -> None:
        """For PyTorch's cache, which keeps only the listing."""

    def post_compile(self, *_: Any, **__: Any) -> None:
        """For PyTorch's cache. Kernels are found when the graph first runs."""

    def __call__(self, args: Any) -> Any:
        if self._context is not _context.current:
            self._forget()
        signed = args if len(args) == len(self._signed) else [args[i] for i in self._signed]
        key = _core.signature(signed, torch.get_num_threads())
        if torch._C._len_torch_dispatch_stack() and (sessions := _recording_sessions()):
            return self._record(key, args, sessions)
        variant = self._find(key, args)
        return variant.run(args)

    def _forget(self) -> None:
        self._context = _context.current
        self._exact: dict[bytes, _Variant] = {}
        self._bucketed: dict[bytes, _Variant] = {}  # The latest used comes last.
        self._waiting: dict[bytes, tuple[Any, Run]] = {}
        self._misses: dict[str, Tally] = {}
        self._stock = _core.Stock()
        names = {instruction.name for instruction in self._listing.instructions}
        self._census = Census(
            _is_dynamic(self._listing) and not any(map(_core.works_on_images, names)),
            any("flash_attention" in name for name in names),
        )

    def _record(self, key: bytes, args: list[Any], sessions: Sequence[Any]) -> Any:
        variant = self._find(key, args, urgent=True)
        run = variant.run
        if variant.describe:
            traced = variant.describe(Instance(self._listing, args))
            for session in sessions:
                run = functools.partial(session.record_graph, traced, run)
        return run(args)

    def _find(self, key: bytes, args: list[Any], urgent: bool = False) -> _Variant:
        self._census.calls += 1
        variant = self._exact.get(key) or self._make(key, args, urgent)
        if variant.fold_check and (folds := variant.fold_check(args)):
            variant = self._exact.get(key + folds) or self._make(key + folds, args, urgent)
        variant.tally.runs += 1
        return variant

    def _make(self, key: bytes, args: list[Any], urgent: bool) -> _Variant:
        with _compiling:
            return self._exact.get(key) or self._meet(key, args, urgent)

    def _meet(self, key: bytes, args: list[Any], urgent: bool) -> _Variant:
        if key not in self._waiting:
            if len(self._waiting) == MOST_WAITING:
                self._waiting.clear()
            sizes = Sizes(self._listing, args)
            self._waiting[key] = (sizes.shape, torch.get_num_threads()), self._fallback(sizes, args)
        shape, fallback = self._waiting[key]
        sizing = self._census.meet(shape, urgent) if len(self._exact) < MOST_PROGRAMS else CROWDED
        if isinstance(sizing, str):
            return _Variant(fallback, self._miss(sizing))

        variant = self._bucketed.pop(key, None)
        if variant is None or variant.sizing is not sizing:
            self._drop(variant)
            stall = functools.partial(self._census.stall, shape, urgent)
            made = self._compile(args, fallback, sizing, stall)
            if isinstance(made, str):
                return _Variant(fallback, self._miss(made))
            variant = made
        (self._exact if variant.sizing is Sizing.EXACT else self._bucketed)[key] = variant
        if len(self._bucketed) > MOST_PROGRAMS:
            self._drop(self._bucketed.pop(next(iter(self._bucketed))))
        return variant

    def _drop(self, variant: _Variant | None) -> None:
        if variant and variant.tally not in self._misses.values():
            variant.tally.retire()

    def _fallback(self, sizes: Sizes, args: list[Any]) -> Run:
        plain = self._plain = self._plain or plain_function(self._listing)
        kinds = {index: sizes.of(Ref(index)) for index in self._signed}
        relaid = [
            (index, kind)
            for index, kind in kinds.items()
            if isinstance(kind, TensorType) and not same_strides(kind, args[index].stride())
        ]

        def run(values: list[Any]) -> Sequence[Any]:
            for index, kind in relaid:
                values[index] = conform(values[index], kind)
            return plain(values)

        return run

    def _miss(self, reason: str) -> Tally:
        if reason not in self._misses:
            calls = sum(
                isinstance(i.callee, str) and not i.is_view for i in self._listing.instructions
            )
            name = f"{self._listing.name} graph"
            row = (False, name, f"a {name} of {calls} calls", "", reason, calls)
            self._misses[reason] = Tally(0, calls, [row])
        return self._misses[reason]

    def _compile(
        self, args: list[Any], fallback: Run, sizing: Sizing, stall: Callable[[], str | None]
    ) -> _Variant | str:
        """Gives `stall`'s objection instead, if the buckets lack a kernel and it has one."""
        context = self._context
        if reason := _why_not_plain(self._listing, [args[i] for i in self._signed]):
            return _Variant(fallback, self._miss(reason), sizing)
        level, as_text = _core.read_graph_flags(
            context.graph_kernel_flags, context.enable_graph_kernel
        )
        folder = None
        if context.save_graphs or as_text:
            root = Path(context.save_graphs_path)
            root = root if context.save_graphs else root / _core.TEXT_DUMP_FOLDER
            folder = root / f"{os.getpid()}-{next(_serials)}-{self._listing.name}"
        instance = Instance(self._listing, args)
        exact = sizing is Sizing.EXACT
        packs = exact and len(self._exact) < MOST_PACKED
        describe = functools.partial(
            Instance.describe,
            level=level,
            sizing=sizing.value,
            products=_core.products_policy(context.enable_reduce_precision),
            pack_weights=packs,
        )
        stock = _core.Stock() if exact else self._stock
        weights = {index: args[index].data_ptr() for index in self._listing.weights}
        try:
            traced = describe(instance)
            plan = _core.GraphPlan(traced, torch.get_num_threads(), folder, stock, weights)
            if sizing is Sizing.ONLY_BUCKETS and plan.new_kernels() and (objection := stall()):
                return objection
            plan = _tuned(plan, traced, context, folder, stock, weights)
            limit = context.max_device_memory
            if limit and (needed := plan.peak_bytes()) > _context.memory_bytes(limit):
                raise RuntimeError(f"it needs {needed} bytes, and max_device_memory is {limit}")
            plan.load()
            variant = self._assemble(instance, plan, folder, exact)
        except (OSError, RuntimeError, ValueError) as error:
            _warn(f"a graph stays with PyTorch, and aoe.stats() lists any others: {error}")
            variant = _Variant(fallback, self._miss(str(error)))
        else:
            variant.fold_check = plan.fold_check()
            if context.precompile_only:
                run = functools.partial(_rehearse, fallback, instance, plan.outputs())
                variant = _Variant(run, self._miss("precompile_only is set"))
        variant.sizing, variant.describe = sizing, describe
        return variant

    def _assemble(
        self, instance: Instance, plan: _core.GraphPlan, folder: Path | None, exact: bool
    ) -> _Variant:
        script = StagedScript(instance)
        generated = 0
        for events, runner, inputs, made in plan.stages(_maker, self._listing.name == "backward"):
            if runner is None:
                for event in events:
                    script.framework(instance.events[event])
            else:
                script.region(runner, inputs, made)
                generated += len(events)
        layouts = dict(zip(instance.outputs, plan.outputs(), strict=True))
        run, source = script.finish(script.outputs(layouts))
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "graph.py").write_text(source)
        misses: list[Row] = [
            (False, *instance.summary(event, exact), "", reason, 1)
            for event, reason in plan.refusals().items()
            if isinstance(instance.events[event].callee, str)
        ]
        kernels: list[Row] = [(True, *row) for row in plan.kernels()]
        return _Variant(run, Tally(generated, len(misses), kernels + misses))


def _is_signed(kind: TensorType | Symbolic | None) -> bool:
    return isinstance(kind, TensorType) or bool(kind and getattr(kind.expression, "is_integer", 0))


def _is_dynamic(listing: Listing) -> bool:
    tensors = (kind for kind in listing.types[: listing.inputs] if isinstance(kind, TensorType))
    return any(not isinstance(size, int) for kind in tensors for size in kind.shape)


def _recording_sessions() -> list[Any]:
    return [mode for mode in _get_current_dispatch_mode_stack() if hasattr(mode, "record_graph")]


def _why_not_plain(listing: Listing, signed: Sequence[Any]) -> str | None:
    if any(isinstance(kind, TensorType) and kind.device == "cuda" for kind in listing.types):
        return "on CUDA its calls run one by one, on the kernels that aoe.enable() chooses"
    for value in signed:
        if isinstance(value, torch.Tensor) and (special := _calls.special(value)):
            return f"a tensor is not plain: {special}"
    for instruction in listing.instructions:
        mutable = isinstance(instruction.callee, str) and instruction.target._schema.is_mutable
        if mutable and instruction.name != "aten.copy_.default":
            return f"{instruction.name} changes a tensor in place"
    return None


def _tuned(
    plan: _core.GraphPlan,
    traced: _core.TracedGraph,
    context: _context.Context,
    folder: Path | None,
    stock: _core.Stock,
    weights: dict[int, int],
) -> _core.GraphPlan:
    untuned = any(source != "exact" for source in plan.new_kernels())
    if untuned and context.auto_tune_mode != "NO_TUNE":
        if fault := _online.tune(traced, context):
            _warn(f"a graph runs without being tuned: {fault}")
        stock.forget_bank()
        plan = _core.GraphPlan(traced, torch.get_num_threads(), folder, stock, weights)
    for message in plan.warnings:
        _warn(message)
    return plan


def _rehearse(run: Run, instance: Instance, layouts: Sequence[Any], args: list[Any]) -> list[Any]:
    """Gives the backward graph the layouts that it would get, so it builds the same kernels."""
    outputs = list(run(args))
    for position, layout in zip(instance.outputs, layouts, strict=True):
        if layout and position >= instance.listing.results:
            shape, strides, _ = layout
            kind = TensorType(outputs[position].dtype, tuple(shape), tuple(strides), 0, "cpu")
            outputs[position] = conform(outputs[position], kind)
    return outputs
