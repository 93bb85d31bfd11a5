"""Runs a forward operator in ONNX Runtime, with constant weights and buffers bound in advance."""

import functools
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper

from aoe._calls import Json

RELEASE = str(onnxruntime.__version__)

Values = dict[str, Any]


@dataclass
class Node:
    op: str
    inputs: dict[str, torch.Tensor]
    constants: dict[str, torch.Tensor | None] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)
    results: int = 1
    domain: str = ""
    # Gives the first result the axes that it has in PyTorch.
    restore: Callable[[torch.Tensor], torch.Tensor] = lambda result: result


def _window(v: Values) -> dict[str, Any]:
    return {"strides": v["stride"], "pads": 2 * list(v["padding"]), "dilations": v["dilation"]}


def _convolution(v: Values) -> Node | None:
    if v["transposed"]:
        return None
    attributes = _window(v) | {"group": v["groups"]}
    return Node("Conv", {"x": v["input"]}, {"w": v["weight"], "b": v["bias"]}, attributes)


def _max_pool(v: Values) -> Node:
    attributes = _window(v) | {"kernel_shape": v["kernel_size"], "ceil_mode": int(v["ceil_mode"])}
    attributes["dilations"] = (2 * list(v["dilation"]))[:2]
    return Node("MaxPool", {"x": v["self"]}, {}, attributes, results=2)


def _batch_norm(v: Values) -> Node | None:
    if v["training"]:
        return None
    constants = {name: v[name] for name in ("weight", "bias", "running_mean", "running_var")}
    return Node("BatchNormalization", {"x": v["input"]}, constants, {"epsilon": v["eps"]})


def _layer_norm(v: Values) -> Node:
    constants = {"weight": v["weight"], "bias": v["bias"]}
    attributes = {"axis": -len(v["normalized_shape"]), "epsilon": v["eps"]}
    return Node("LayerNormalization", {"x": v["input"]}, constants, attributes, results=3)


def _attention(v: Values) -> Node | None:
    if v["attn_mask"] is not None or v["is_causal"] or v["scale"] is not None:
        return None
    heads = v["query"].shape[1]
    return Node(
        "MultiHeadAttention",
        {name: v[name].transpose(1, 2).flatten(2) for name in ("query", "key", "value")},
        attributes={"num_heads": heads},
        domain="com.microsoft",
        restore=lambda out: out.unflatten(2, (heads, -1)).transpose(1, 2),
    )


def _mean(v: Values) -> Node | None:
    spatial = v["self"].dim() == 4 and sorted(axis % 4 for axis in v.get("dim") or ()) == [2, 3]
    return Node("GlobalAveragePool", {"x": v["self"]}) if spatial and v["keepdim"] else None


# ONNX Runtime has no form of an operator that works in place.
_NODES: dict[str, Callable[[Values], Node | None]] = {
    "convolution": _convolution,
    "addmm": lambda v: Node("Gemm", {"a": v["mat1"]}, {"b": v["mat2"], "c": v["self"]}),
    "max_pool2d_with_indices": _max_pool,
    "mean": _mean,
    "native_batch_norm": _batch_norm,
    "native_layer_norm": _layer_norm,
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "_softmax": lambda v: Node("Softmax", {"x": v["self"]}, {}, {"axis": v["dim"]}),
    "_log_softmax": lambda v: Node("LogSoftmax", {"x": v["self"]}, {}, {"axis": v["dim"]}),
    "gelu": lambda v: Node("Gelu", {"x": v["self"]}, {}, {"approximate": v["approximate"]}),
    "relu": lambda v: Node("Relu", {"x": v["self"]}),
    "tanh": lambda v: Node("Tanh", {"x": v["self"]}),
}
_PREPACKED = {"convolution": "weight", "addmm": "mat2"}


def prepacked_argument(call: Json) -> int | None:
    """The position of the weights that ONNX Runtime prepacks before the first call."""
    name = _PREPACKED.get(call["op"].split(".")[1])
    return [argument["name"] for argument in call["arguments"]].index(name) if name else None


def node_for(call: Json, values: list[Any]) -> Node | None:
    make = _NODES.get(call["op"].split(".")[1])
    names = (argument["name"] for argument in call["arguments"])
    return make(dict(zip(names, values, strict=True))) if make else None


def _session(model: onnx.ModelProto, threads: int, optimized_path: Path | None = None) -> Any:
    """Without a path for the optimized model, it runs the model as it is."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Its threads spin long enough to stay awake between calls, and stop soon after its turn.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "2000")
    if optimized_path:
        options.optimized_model_filepath = str(optimized_path)
    else:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def _model(nodes: list[Any], feeds: Values, outputs: list[str], constants: Any) -> onnx.ModelProto:
    graph = helper.make_graph(
        nodes,
        "operator",
        [
            helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, a.shape)
            for n, a in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        constants,
    )
    versions = {"": 20, "com.microsoft": 1, "com.microsoft.nchwc": 1}
    opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def _without_reorders(graph: onnx.GraphProto, feeds: Values) -> tuple[onnx.ModelProto, Values]:
    """In a network, tensors stay in ONNX Runtime's blocked layout from one operator to the next, so
    the changes of layout that it puts around a lone operator are not its work."""
    feeds = dict(feeds)
    outputs = [output.name for output in graph.output]
    nodes = []
    for node in graph.node:
        source, target = node.input[0], node.output[0]
        if node.op_type == "ReorderInput":
            plain = {source: feeds.pop(source)}
            feeds[target] = _session(_model([node], plain, [target], []), 1).run(None, plain)[0]
        elif node.op_type == "ReorderOutput":
            outputs[outputs.index(target)] = source
        else:
            nodes.append(node)
    return _model(nodes, feeds, outputs, graph.initializer), feeds


def prepare(node: Node, threads: int) -> tuple[torch.Tensor, Callable[[], object]]:
    """The first result, and the call to time."""
    feeds = {name: tensor.contiguous().numpy() for name, tensor in node.inputs.items()}
    constants = [
        numpy_helper.from_array(tensor.contiguous().numpy(), name)
        for name, tensor in node.constants.items()
        if tensor is not None
    ]
    inputs = [*feeds, *(constant.name for constant in constants)]
    outputs = [f"result{i}" for i in range(node.results)]
    proto = helper.make_node(node.op, inputs, outputs, domain=node.domain, **node.attributes)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "optimized.onnx"
        result = _session(_model([proto], feeds, outputs, constants), 1, path).run(None, feeds)[0]
        model, feeds = _without_reorders(onnx.load(path).graph, feeds)

    session = _session(model, threads)
    binding = session.io_binding()
    # Copy into PyTorch's memory, so that the buffers are aligned like ours. NumPy's are not.
    buffers = {name: torch.tensor(array) for name, array in feeds.items()}
    for output, array in zip(model.graph.output, session.run(None, feeds), strict=True):
        buffers[output.name] = torch.tensor(array)
    for name, tensor in buffers.items():
        bind = binding.bind_ortvalue_input if name in feeds else binding.bind_ortvalue_output
        bind(name, onnxruntime.OrtValue.ortvalue_from_numpy(tensor.numpy()))
    run = functools.partial(_run, session, binding, buffers)
    return node.restore(torch.from_numpy(result)), run


def _run(session: Any, binding: Any, _kept_alive: object) -> None:
    session.run_with_iobinding(binding)
