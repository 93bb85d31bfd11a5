"""`torch.compile(model, backend="aoe")`. PyTorch finds this through the package's entry point."""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config as autograd_config
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
from torch._functorch.partitioners import default_partition
from torch._inductor import config as inductor_config

from aoe import _context, _rewrites
from aoe._graph import CompiledGraph
from aoe._listing import Listing, Ref, TensorType, capture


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
        decompositions=_rewrites.decompositions(),
        keep_inference_input_mutations=True,
    )
    with _graph_cache(freeze):
        return backend(module, inputs)


class _Compiler:
    """AOTAutograd's hooks for one of Dynamo's graphs."""

    def __init__(self, freeze: bool) -> None:
        self._freeze = freeze
        self._results: int | None = None
        self._parameters: dict[int, TensorType] = {}

    def partition(self, joint: fx.GraphModule, inputs: Any, **options: Any) -> Any:
        self._results = options["num_fwd_outputs"]
        _rewrites.save_fewer_tensors(joint.graph)
        return default_partition(joint, inputs, **options)

    def forward(self, module: fx.GraphModule, _: Any) -> CompiledGraph:
        listing = _listing_of("forward", module, self._results)
        self._parameters = _weights_of(listing)
        # No saved tensor is overwritten, so PyTorch need not refuse `retain_graph`.
        _metadata().bw_donated_idxs = []
        return CompiledGraph(listing)

    def backward(self, module: fx.GraphModule, _: Any) -> CompiledGraph:
        listing = _listing_of("backward", module)
        # Autograd copies a gradient whose strides are not its parameter's.
        for index, parameter in self._parameters.items():
            gradient = listing.outputs[index] if index < len(listing.outputs) else None
            kind = listing.types[gradient.index] if isinstance(gradient, Ref) else None
            if isinstance(kind, TensorType) and kind.shape == parameter.shape:
                listing.liked[index] = parameter.strides
        return CompiledGraph(listing)

    def inference(self, module: fx.GraphModule, _: Any) -> CompiledGraph:
        listing = _listing_of("inference", module)
        if self._freeze:
            listing.weights = frozenset(_weights_of(listing))
        return CompiledGraph(listing)


def _metadata() -> Any:
    return torch._guards.TracingContext.get().fw_metadata


def _listing_of(name: str, module: fx.GraphModule, results: int | None = None) -> Listing:
    _rewrites.seed_dropouts(module.graph)
    _rewrites.check_losses(module.graph)
    return capture(name, module, results)


def _weights_of(listing: Listing) -> dict[int, TensorType]:
    """The inputs that are parameters or buffers, and are dense floats of a fixed size."""
    kinds = {i: listing.types[i] for i in _metadata().static_input_indices if i < listing.inputs}
    return {
        index: kind
        for index, kind in kinds.items()
        if isinstance(kind, TensorType) and kind.dtype.is_floating_point and kind.is_dense
    }


@functools.cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


@contextlib.contextmanager
def _graph_cache(freeze: bool) -> Iterator[None]:
    """Keeps listings in AOTAutograd's own cache, whose key covers the graph and its inputs."""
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
        # For the key's sake it would import all of Inductor's lowerings, which takes a second.
        patches.enter_context(mock.patch.dict(vars(inductor_config), _cache_config_serializer=None))
        for wanted, method in ((save, "save"), (load, "_lookup")):
            if not wanted:
                patches.enter_context(
                    mock.patch.object(AOTAutogradCache, method, return_value=None)
                )
        yield
