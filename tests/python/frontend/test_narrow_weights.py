"""Weights of 2 to 8 bits in blocks, and the integer types that kernels lack."""

import re
import warnings

import numpy as np
import onnx
import onnx_runs
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator
from onnxruntime.quantization import QuantFormat, matmul_nbits_quantizer

import aoe

MICROSOFT = "com.microsoft"
# Kernels and padding depend on the chip. Weights of twice the bits would give 1.7 or more.
MOST_SIZE_RATIO = 1.5


def model_of(nodes, feed, constants):
    """Its output is y. A constant is an array or a TensorProto."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    weights = [
        x if isinstance(x, TensorProto) else numpy_helper.from_array(np.asarray(x), name)
        for name, x in constants.items()
    ]
    graph = helper.make_graph(nodes, "g", inputs, [onnx.ValueInfoProto(name="y")], weights)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def typed(values, element_type):
    return np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(element_type))


def packed(values, bits):
    """Packs the last axis into bytes, with the first value in the lowest bits."""
    each = 8 // bits
    values = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % each)])
    groups = values.reshape(*values.shape[:-1], -1, each)
    return (groups << bits * np.arange(each)).sum(-1).astype(np.uint8)


def assert_close(got, wanted, tolerance=2e-6):
    assert got.shape == wanted.shape
    assert np.linalg.norm(got - wanted.astype(np.float64)) <= tolerance * np.linalg.norm(wanted)


def run_onnxruntime(model, feed):
    options = onnxruntime.SessionOptions()
    # Its rewrites would quantise the activations too.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)[0]


def size_ratio(folder):
    return (folder / "model.om").stat().st_size / (folder / "model.onnx").stat().st_size


def n_bits_case(rows, depth, columns, block, bits=4, zeros=None, dtype=np.float32):
    """A MatMulNBits with a bias, its input, and its result in float64."""
    random = np.random.default_rng(depth)
    blocks = -(-depth // block)
    values = random.integers(0, 2**bits, (columns, blocks, block))
    scales = random.uniform(-0.1, 0.1, (columns, blocks)).astype(dtype)
    constants = {"b": packed(values, bits), "s": scales, "bias": scales[:, 0]}
    zero = np.full(scales.shape, 2 ** (bits - 1))
    if zeros == "packed":
        zero = random.integers(0, 2**bits, scales.shape)
        constants["z"] = packed(zero, bits)
    if zeros == "float":
        zero = constants["z"] = random.uniform(0, 2**bits, scales.shape).astype(dtype)
    constants["g"] = np.arange(depth, dtype=np.int32) // block
    feed = {"x": random.standard_normal((*rows, depth)).astype(dtype)}
    weights = (values - zero[..., None].astype(np.float64)) * scales[..., None]
    wanted = feed["x"] @ weights.reshape(columns, -1)[:, :depth].T + constants["bias"]
    inputs = ["x", "b", "s", "z" if zeros else "", "g", "bias"]
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    node = helper.make_node("MatMulNBits", inputs, ["y"], domain=MICROSOFT, **sizes)
    return model_of([node], feed, constants), feed, wanted


@pytest.mark.parametrize(
    "case",
    [
        ((1,), 20, 3, 16),  # The last block has only 4 terms.
        ((2, 3), 80, 37, 16, 4, "packed"),
        ((), 100, 9, 32, 4, "float"),
        ((40,), 70, 20, 32, 8, "packed"),
        ((2,), 80, 11, 16, 2, "packed"),
        ((1,), 10, 5, 128, 8, "float"),
    ],
)
def test_matmul_n_bits(case, tmp_path):
    model, feed, wanted = n_bits_case(*case)
    assert_close(onnx_runs.run(model, feed, tmp_path)[0], wanted)


def test_accuracy_level_4_errs_no_more_than_onnxruntime(tmp_path):
    model, feed, wanted = n_bits_case((6,), 200, 70, 32, 4, "packed")
    (node,) = model.graph.node
    node.input[4] = ""  # With a g_idx, ONNX Runtime would stay in floats.
    node.attribute.append(helper.make_attribute("accuracy_level", 4))
    feed["x"][0] = 0
    feed["x"][1, 7] = np.inf
    feed["x"][2, 199] = np.nan
    (got,) = onnx_runs.run(model, feed, tmp_path)
    np.testing.assert_array_equal(got[0], numpy_helper.to_array(model.graph.initializer[2]))
    assert not np.isfinite(got[1:3]).any()
    theirs = run_onnxruntime(model, feed)
    error = np.linalg.norm(got[3:] - wanted[3:])
    assert error <= 1.05 * np.linalg.norm(theirs[3:] - wanted[3:]) + 1e-4


def test_matmul_n_bits_in_float16_stays_narrow(tmp_path):
    model, feed, wanted = n_bits_case((1,), 1000, 1536, 32, 4, "packed", np.float16)
    (got,) = onnx_runs.run(model, feed, tmp_path)
    assert got.dtype == np.float16
    assert_close(got, wanted, 5e-4)
    assert size_ratio(tmp_path) < MOST_SIZE_RATIO


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("g", np.arange(32, dtype=np.int32) % 2, "g_idx"),
        ("b", np.zeros(47, np.uint8), "its weights must be uint8 of shape 3x2x8"),
        ("s", np.zeros(5, np.float32), "its scales must have the shape 3x2"),
        ("z", np.zeros(6, np.uint8), "its zero points must be uint8 of shape 3x1"),
    ],
)
def test_matmul_n_bits_refuses_inputs_that_do_not_fit(name, value, message, tmp_path):
    model, feed, _ = n_bits_case((1,), 32, 3, 16, 4, "packed")
    (tensor,) = (each for each in model.graph.initializer if each.name == name)
    tensor.CopyFrom(numpy_helper.from_array(value, name))
    with pytest.raises(onnx_runs.RefusedError, match=message):
        onnx_runs.run(model, feed, tmp_path)


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("form", [QuantFormat.QOperator, QuantFormat.QDQ])
def test_models_from_onnxruntimes_quantiser(form, symmetric, tmp_path):
    random = np.random.default_rng(0)
    shapes = {"table": (3000, 200), "up": (200, 1024), "down": (1024, 500)}
    weights = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["e"], "look_up"),
        helper.make_node("MatMul", ["e", "up"], ["h"], "first"),
        helper.make_node("Relu", ["h"], ["r"], "relu"),
        helper.make_node("MatMul", ["r", "down"], ["y"], "second"),
    ]
    feed = {"ids": np.array([[0, 2999, -7], [5, 5, 1234]])}
    quantised = ("MatMul", "Gather")
    if form == QuantFormat.QDQ:  # It has no such form of a table.
        quantised = ("MatMul",)
        weights["table"] = weights["table"][:10]
        feed["ids"] %= 10
    quantiser = matmul_nbits_quantizer.MatMulNBitsQuantizer(
        model_of(nodes, feed, weights),
        block_size=32,
        is_symmetric=symmetric,
        quant_format=form,
        op_types_to_quantize=quantised,
    )
    quantiser.process()
    model = quantiser.model.model
    assert model.ByteSize() < sum(x.nbytes for x in weights.values()) / 5
    assert_close(onnx_runs.run(model, feed, tmp_path)[0], run_onnxruntime(model, feed))
    assert size_ratio(tmp_path) < MOST_SIZE_RATIO


@pytest.mark.parametrize(("bits", "has_zeros"), [(4, True), (4, False), (8, True), (2, False)])
def test_gather_of_a_table_packed_in_bytes(bits, has_zeros, tmp_path):
    random = np.random.default_rng(bits)
    constants = {
        "table": random.integers(0, 256, (7, 48 * bits // 8), np.uint8),
        "s": random.standard_normal((7, 3), np.float32),
    }
    if has_zeros:
        constants["z"] = packed(random.integers(0, 2**bits, (7, 3)), bits)
    inputs = ["table", "ids", *list(constants)[1:]]
    node = helper.make_node(
        "GatherBlockQuantized", inputs, ["y"], domain=MICROSOFT, bits=bits, block_size=16
    )
    feed = {"ids": np.array([6, 0, -2], np.int32)}
    model = model_of([node], feed, constants)
    np.testing.assert_array_equal(
        onnx_runs.run(model, feed, tmp_path)[0], run_onnxruntime(model, feed)
    )


@pytest.mark.parametrize(
    ("element_type", "scales", "attributes", "dtype"),
    [
        (TensorProto.INT8, (), {}, np.float32),
        (TensorProto.UINT8, (1000,), {"axis": 0}, np.float32),
        (TensorProto.INT4, (1000,), {"axis": 0}, np.float32),
        (TensorProto.UINT4, (1000, 17), {"axis": 1, "block_size": 60}, np.float16),
        # No kernel takes scales that vary like these, so the weights are widened when they load.
        (TensorProto.INT8, (1010,), {"axis": 1}, np.float32),
        (TensorProto.INT4, (32, 1010), {"axis": 0, "block_size": 32}, np.float32),
    ],
)
def test_gemm_by_dequantised_weights(element_type, scales, attributes, dtype, tmp_path):
    random = np.random.default_rng(element_type)
    constants = {
        "w": typed(random.integers(0, 256, (1000, 1010)), element_type),
        "s": random.uniform(0.01, 0.1, scales).astype(dtype),
        "z": typed(random.integers(0, 8, scales), element_type),
    }
    feed = {"x": random.standard_normal((3, 1010)).astype(dtype)}
    nodes = [
        helper.make_node("DequantizeLinear", ["w", "s", "z"], ["d"], **attributes),
        helper.make_node("Gemm", ["x", "d"], ["y"], transB=1),
    ]
    model = model_of(nodes, feed, constants)
    (weights,) = ReferenceEvaluator(model).run(["d"], feed)
    wanted = feed["x"].astype(np.float64) @ weights.T
    tolerance = 2e-6 if dtype == np.float32 else 1e-3
    assert_close(onnx_runs.run(model, feed, tmp_path)[0], wanted, tolerance)
    assert size_ratio(tmp_path) < MOST_SIZE_RATIO


def test_a_convolution_with_only_its_weights_quantised_stays_small(tmp_path):
    random = np.random.default_rng(0)
    constants = {
        "w": random.integers(-127, 128, (256, 256, 3, 3), np.int8),
        "s": random.uniform(0.01, 0.1, 256).astype(np.float32),
        "factor": random.uniform(1, 2, (256, 1, 1)).astype(np.float32),
    }
    feed = {"x": random.standard_normal((1, 256, 5, 5), np.float32)}
    nodes = [
        helper.make_node("DequantizeLinear", ["w", "s"], ["d"], axis=0),
        helper.make_node("Conv", ["x", "d"], ["c"]),
        helper.make_node("Mul", ["c", "factor"], ["y"]),
    ]
    model = model_of(nodes, feed, constants)
    assert_close(onnx_runs.run(model, feed, tmp_path)[0], run_onnxruntime(model, feed), 1e-5)
    assert size_ratio(tmp_path) < MOST_SIZE_RATIO


def test_several_batch_sizes_share_4_bit_weights(tmp_path):
    model, feed, wanted = n_bits_case((20,), 1024, 1536, 32, 4, "packed")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    onnx.save(model, tmp_path / "model.onnx")
    flags = ["--input_shape", "x:-1,1024", "--dynamic_batch_size", "1,20"]
    session = aoe.Session(onnx_runs.convert(tmp_path / "model.onnx", *flags))
    for rows in (1, 20):
        assert_close(session.run(None, {"x": feed["x"][:rows]})[0], wanted[:rows])
    assert size_ratio(tmp_path) < MOST_SIZE_RATIO


def test_node_cases_of_blocks_and_of_held_types(tmp_path):
    """Such types cannot be a model's inputs or outputs, so they become constants and are cast."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every = load_model_tests(kind="node")
    named = re.compile(r"test_(de)?quantizelinear_(blocked.*|u?int(2|4|16))$")
    cases = [case for case in every if named.match(case.name)]
    assert len(cases) >= 11
    for case in cases:
        ((inputs, (wanted,)),) = case.data_sets
        node = onnx.NodeProto()
        node.CopyFrom(case.model.graph.node[0])
        node.output[0] = "result"
        values = dict(zip(node.input, inputs, strict=True))
        for name, value in values.items():
            if isinstance(value, TensorProto):
                values[name] = numpy_helper.to_array(value)
        feed = {"x": values.pop("x")} if node.op_type == "QuantizeLinear" else {}
        cast = helper.make_node("Cast", ["result"], ["y"], to=TensorProto.FLOAT)
        (got,) = onnx_runs.run(model_of([node, cast], feed, values), feed, tmp_path)
        if isinstance(wanted, TensorProto):
            wanted = numpy_helper.to_array(wanted)
        np.testing.assert_array_equal(got, wanted.astype(np.float32), case.name)


@pytest.mark.parametrize("domain", ["", MICROSOFT])
@pytest.mark.parametrize("element_type", [TensorProto.INT4, TensorProto.UINT16])
def test_activations_saturate_to_their_own_type(element_type, domain, tmp_path):
    zeros = [1, 2, 7]
    zero = helper.make_tensor("z", element_type, [3], zeros)  # Not in raw_data.
    nodes = [
        helper.make_node("Constant", [], ["given"], value=zero),
        helper.make_node("Unsqueeze", ["given", "first"], ["row"]),
        helper.make_node("Squeeze", ["row"], ["z"]),
        helper.make_node("QuantizeLinear", ["x", "s", "z"], ["q"], domain=domain, axis=1),
        helper.make_node("DequantizeLinear", ["q", "s", "z"], ["y"], domain=domain, axis=1),
    ]
    scales = np.array([1, 0.5, 2], np.float32)
    x = np.array([-1e6, -8.5, -2.5, 0.25, 1.5, 6.5, 300, 1e6], np.float32)[:, None].repeat(3, 1)
    model = model_of(nodes, {"x": x}, {"s": scales, "first": np.array([0])})
    limits = (-8, 7) if element_type == TensorProto.INT4 else (0, 65535)
    wanted = (np.clip(np.rint(x / scales) + zeros, *limits) - zeros) * scales
    np.testing.assert_array_equal(onnx_runs.run(model, {"x": x}, tmp_path)[0], wanted)


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (helper.make_node("CastLike", ["x", "z"], ["y"]), 3),
        (helper.make_node("QuantizeLinear", ["x", "x", "z"], ["y"]), 2),
    ],
)
def test_int4_may_be_an_output(node, expected, tmp_path):
    feed = {"x": np.float32([3])}
    model = model_of([node], feed, {"z": typed([1], TensorProto.INT4)})
    (y,) = onnx_runs.run(model, feed, tmp_path)
    assert (y.dtype.name, y.astype(np.int8).tolist()) == ("int4", [expected])
