"""`torch.compile(model, backend="aoe")`. PyTorch finds this through the package's entry point."""

import contextlib
import functools
import hashlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config as autograd_config
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
from torch._functorch.partitioners import default_partition
from torch._inductor import config as inductor_config

from aoe import _context, _core
from aoe._compile import (
    attention,
    in_place,
    output_loss,
    recurrent_modules,
    rewrites,
    torch_graph,
    unused_results,
    whole_operators,
)
from aoe._compile.aten_graph import AtenGraph, Ref, TensorType, from_fx
from aoe._compile.compiled_graph import CompiledGraph


def compile_graph(
    module: fx.GraphModule, inputs: Sequence[Any], mode: str | None = None, options: Any = None
) -> Callable[..., Any]:
    others = dict(options or {})
    freeze = others.pop("freeze", False)
    if mode or others:
        raise ValueError(
            'backend="aoe" takes no mode, and no option but "freeze". Use aoe.set_context().'
        )
    if not isinstance(freeze, bool):
        raise TypeError(f'the option "freeze" must be True or False, not {freeze!r}')
    compiler = _Compiler(freeze)
    backend = aot_autograd(
        fw_compiler=compiler.forward,
        bw_compiler=compiler.backward,
        inference_compiler=compiler.inference,
        partition_fn=compiler.partition,
        decompositions=rewrites.decompositions(),
        keep_inference_input_mutations=True,
    )
    with _graph_cache(freeze), whole_operators.kept_whole(inputs), _own_operators(module, inputs):
        return unused_results.without_zero_fills(module, backend(module, inputs))


recurrent_modules.trace_for(compile_graph)


def _own_operators(
    module: fx.GraphModule, inputs: Sequence[Any]
) -> contextlib.AbstractContextManager[None]:
    """Puts AOE's operators into the graph. They have only first derivatives, in reverse mode."""
    # A checkpointed block is a graph of its own.
    parts = [part for part in module.modules() if isinstance(part, fx.GraphModule)]
    if any(torch_graph.differentiates(part.graph) for part in parts):
        return contextlib.nullcontext()
    for part in parts:
        attention.share_grouped_heads(part.graph)
        output_loss.fuse_output_losses(part.graph)
        part.recompile()
    return attention.fused_dropout(inputs)


class _Compiler:
    """AOTAutograd's hooks for one of Dynamo's graphs."""

    def __init__(self, freeze: bool) -> None:
        self._freeze = freeze
        self._results: int | None = None
        self._parameters: dict[int, TensorType] = {}

    def partition(self, joint: fx.GraphModule, inputs: Any, **options: Any) -> Any:
        self._results = options["num_fwd_outputs"]
        rewrites.save_fewer_tensors(joint.graph)
        return default_partition(joint, inputs, **options)

    def forward(self, module: fx.GraphModule, _: Any) -> CompiledGraph:
        graph = _to_aten_graph("forward", module, self._results)
        self._parameters = _weights_of(graph)
        # No saved tensor is overwritten, so PyTorch need not refuse `retain_graph`.
        _metadata().bw_donated_idxs = []
        return CompiledGraph(graph)

    def backward(self, module: fx.GraphModule, _: Any) -> CompiledGraph:
        output_loss.add_tied_gradients_in_place(module.graph)
        graph = _to_aten_graph("backward", module)
        graph.gradients = tuple(
            index
            for index, node in enumerate(module.graph.find_nodes(op="placeholder"))
            if node.name.startswith("tangents") and isinstance(graph.types[index], TensorType)
        )
        # Autograd copies a gradient whose strides are not its parameter's.
        for index, parameter in self._parameters.items():
            gradient = graph.outputs[index] if index < len(graph.outputs) else None
            kind = graph.types[gradient.index] if isinstance(gradient, Ref) else None
            if isinstance(kind, TensorType) and kind.shape == parameter.shape:
                graph.preferred_strides[index] = parameter.strides
        return CompiledGraph(graph)

    def inference(self, module: fx.GraphModule, _: Any) -> CompiledGraph:
        graph = _to_aten_graph("inference", module)
        if self._freeze:
            graph.weights = frozenset(_weights_of(graph))
        return CompiledGraph(graph)


def _metadata() -> Any:
    return torch._guards.TracingContext.get().fw_metadata


def _to_aten_graph(name: str, module: fx.GraphModule, results: int | None = None) -> AtenGraph:
    rewrites.seed_dropouts(module.graph)
    rewrites.check_losses(module.graph)
    graph = from_fx(name, module, results)
    in_place.update_inputs_directly(graph)
    return graph


def _weights_of(graph: AtenGraph) -> dict[int, TensorType]:
    """The parameters and buffers among the inputs that are dense floats of a fixed size."""
    kinds = {i: graph.types[i] for i in _metadata().static_input_indices if i < graph.inputs}
    return {
        index: kind
        for index, kind in kinds.items()
        if isinstance(kind, TensorType) and kind.dtype.is_floating_point and kind.is_dense
    }


@functools.cache
def _source_digest() -> str:
    """Changes with the code that rewrites the cached graphs, which is partly C++."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    digest = hashlib.sha256(Path(_core.__file__).read_bytes())
    for source in sources:
        digest.update(source.read_bytes())
    return digest.hexdigest()


@contextlib.contextmanager
def _graph_cache(freeze: bool) -> Iterator[None]:
    """Stores each `AtenGraph` in AOTAutograd's cache, whose key covers the graph and its inputs."""
    if not hasattr(autograd_config, "force_autograd_cache"):
        yield  # An older PyTorch caches only Inductor's graphs.
        return
    save, load = _context.current.save_compile_cache, _context.current.load_compile_cache
    tag = f"{torch.compiler.config.cache_key_tag} aoe {_source_digest()} freeze={freeze}"
    with contextlib.ExitStack() as patches:
        patches.enter_context(torch.compiler.config.patch(cache_key_tag=tag))  # type: ignore[attr-defined]
        patches.enter_context(
            autograd_config.patch(
                force_autograd_cache=save or load,
                bundled_autograd_cache=save or load,
                force_non_lazy_backward_lowering=True,
            )
        )
        # With this serializer, making the key takes a second to import Inductor's lowerings.
        namespace, serializer = vars(inductor_config), "_cache_config_serializer"
        patches.callback(namespace.update, {serializer: namespace.get(serializer)})
        namespace[serializer] = None
        # PyTorch has one switch for both saving and loading, so disable the unwanted method.
        for wanted, method in ((save, "save"), (load, "_lookup")):
            if not wanted:
                original = inspect.getattr_static(AOTAutogradCache, method)
                patches.callback(setattr, AOTAutogradCache, method, original)
                setattr(AOTAutogradCache, method, staticmethod(lambda *_, **__: None))
        yield
