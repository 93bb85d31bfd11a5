"""Small models in each form that ONNX Runtime's quantiser writes, and `aoe test` on them."""

import itertools
import re

import numpy as np
import onnx
import onnx_runs
import onnxruntime
import pytest
from command_line import run, subgraphs_in
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import aoe

CNN = """
    _a = Conv<pads = [1, 1, 1, 1]>(x, stem, bias)  _b = Relu(_a)
    _c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(_b)
    _d = Conv<pads = [1, 1, 1, 1], group = 64>(_c, depthwise, bias)  _e = Relu(_d)
    _f = Conv<pads = [1, 1, 1, 1]>(_e, wide, bias)  _g = Add(_f, _c)
    _h = Concat<axis = 1>(_g, _e)  _i = AveragePool<kernel_shape = [2, 2]>(_h)
    _j = GlobalAveragePool(_i)  _k = Flatten(_j)  y = MatMul(_k, head)
"""
TRANSFORMER = """
    _heads = Constant<value_ints = [2, 12, 4, 32]>()
    _joined = Constant<value_ints = [2, 12, 128]>()  _root = Constant<value = float {0.177}>()
    _q = MatMul(x, query)  _q1 = Reshape(_q, _heads)  _q2 = Transpose<perm = [0, 2, 1, 3]>(_q1)
    _k = MatMul(x, key)  _k1 = Reshape(_k, _heads)  _k2 = Transpose<perm = [0, 2, 3, 1]>(_k1)
    _v = MatMul(x, value)  _v1 = Reshape(_v, _heads)  _v2 = Transpose<perm = [0, 2, 1, 3]>(_v1)
    _s = MatMul(_q2, _k2)  _s1 = Mul(_s, _root)  _p = Softmax(_s1)  _o = MatMul(_p, _v2)
    _o1 = Transpose<perm = [0, 2, 1, 3]>(_o)  _o2 = Reshape(_o1, _joined)  _r = Add(_o2, x)
    _n = LayerNormalization(_r, gain)  _u = MatMul(_n, up)  _u1 = Add(_u, bias)  _g = Gelu(_u1)
    _d = MatMul(_g, down)  y = Add(_d, _n)
"""
# Each model's nodes, input shape, weights, and number of products with a weight.
MODELS = {
    "cnn": (
        CNN,
        (2, 3, 12, 12),
        {"stem": (64, 3, 3, 3), "depthwise": (64, 1, 3, 3), "wide": (64, 64, 3, 3), "bias": (64,)}
        | {"head": (128, 1024)},
        4,
    ),
    "transformer": (
        TRANSFORMER,
        (2, 12, 128),
        dict.fromkeys(("query", "key", "value"), (128, 128))
        | {"gain": (128,), "up": (128, 512), "bias": (512,), "down": (512, 128)},
        5,
    ),
}
TYPES = {"s8": QuantType.QInt8, "u8": QuantType.QUInt8}
QUICK = {
    "cnn-QDQ-s8-s8-channel-8",
    "cnn-QOperator-u8-s8-tensor-7",
    "cnn-dynamic-u8-u8-tensor-8",
    "transformer-QOperator-u8-u8-channel-8",
    "transformer-dynamic-u8-s8-channel-7",
}


def modes():
    """The quantiser refuses int8 by uint8, and its dynamic form has only uint8 activations."""
    forms, types = ("QDQ", "QOperator", "dynamic"), ("u8-s8", "u8-u8", "s8-s8")
    for parts in itertools.product(MODELS, forms, types, ("tensor", "channel"), "78"):
        if "dynamic-s8" not in (mode := "-".join(parts)):
            yield pytest.param(mode, marks=() if mode in QUICK else pytest.mark.slow)


def sample(name, seed):
    return {"x": np.random.default_rng(seed).standard_normal(MODELS[name][1], np.float32)}


class Samples(quantization.CalibrationDataReader):
    def __init__(self, name):
        self.feeds = (sample(name, seed) for seed in range(8))

    def get_next(self):
        return next(self.feeds, None)


def write_models(mode, folder):
    """Writes float.onnx and quantized.onnx."""
    name, form, activations, weights, scales, bits = mode.split("-")
    nodes, shape, shapes, _ = MODELS[name]
    model = onnx_runs.parse(f"float{list(shape)} x", nodes, opset=20)
    del model.opset_import[1:]
    random = np.random.default_rng(0)
    for weight, size in shapes.items():
        terms = {1: 4, 2: size[0], 4: np.prod(size[1:])}[len(size)]
        values = random.normal(0, terms**-0.5, size).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, weight))
    files = folder / "float.onnx", folder / "quantized.onnx"
    onnx.save(onnx.shape_inference.infer_shapes(model), files[0])
    options = {"per_channel": scales == "channel", "reduce_range": bits == "7"}
    options["weight_type"] = TYPES[weights]
    if form == "dynamic":
        quantization.quantize_dynamic(*files, **options)
    else:
        options["activation_type"] = TYPES[activations]
        quantization.quantize_static(*files, Samples(name), QuantFormat[form], **options)
    return files


def peer_output(path, feed, mode):
    options = onnxruntime.SessionOptions()
    # Without this, its sums saturate on x86 chips that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", str(int("u8-s8" in mode)))
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return onnxruntime.InferenceSession(path, options).run(None, feed)[0]


@pytest.mark.parametrize("mode", list(modes()))
def test_quantized_models_run_in_integers(mode, tmp_path):
    name = mode.split("-")[0]
    original, quantized = write_models(mode, tmp_path)
    converted = onnx_runs.convert(quantized, "--report", tmp_path / "report.json")

    feed = sample(name, 100)
    (got,) = aoe.Session(converted).run(None, feed)
    exact, theirs = (peer_output(path, feed, mode) for path in (original, quantized))
    norm = np.linalg.norm
    assert norm(theirs - exact) < 0.3 * norm(exact)
    assert norm(got - exact) < 1.1 * norm(theirs - exact)
    assert norm(got - theirs) < norm(theirs - exact)

    subgraphs = subgraphs_in(tmp_path / "report.json")
    products = sum(s["calls"] for s in subgraphs if s["description"].startswith("integer_"))
    assert products >= MODELS[name][3]
    # Layers that differ only in their scales share their kernels.
    assert [s["description"] for s in subgraphs].count("mul scalar") <= 1
    if mode.startswith("transformer-dynamic"):
        assert any(s["description"].startswith("attention") for s in subgraphs)
        # The layer norm finds the range of each row, and one kernel does so for any other tensor.
        ranges = [s["description"].split()[1] for s in subgraphs if "amax" in s["description"]]
        assert sorted(ranges) == ["2x12x1", "2x12x128", "2x12x512"]
    kernel_bytes = 24_000 * len(subgraphs)
    assert converted.stat().st_size < 1.1 * quantized.stat().st_size + kernel_bytes
    assert "Passed" in run("test", "--model", converted, "--golden", quantized).stdout


@pytest.mark.slow
def test_qlinear_operators_run_on_a_device(tmp_path):
    _, quantized = write_models("cnn-QOperator-u8-s8-channel-8", tmp_path)
    converted = onnx_runs.convert(quantized, "--device_target=OpenCL")
    assert "Passed" in run("test", "--model", converted, "--golden", quantized).stdout
    _, dynamic = write_models("cnn-dynamic-u8-s8-channel-8", tmp_path)
    with pytest.raises(onnx_runs.RefusedError, match="only CPUs have kernels"):
        onnx_runs.convert(dynamic, "--device_target=OpenCL")


def write_deep_model(path, seed=0, weight_scale=1, output_scale=1):
    """Eight equal layers. Their scales put many quotients within a rounding error of a tie."""
    layers = (f"_x{i + 1} = QLinearMatMul(_x{i}, s, z, w, ws, z, s, z)" for i in range(8))
    nodes = f"_x0 = QuantizeLinear(x, s, z) {' '.join(layers)}"
    nodes += " q = Identity(_x8) y = DequantizeLinear(_x8, out, z)"
    model = onnx_runs.parse("float[64, 128] x", nodes)
    rotation = np.linalg.qr(np.random.default_rng(seed).standard_normal((128, 128))).Q
    constants = {
        "s": np.float32(0.03),
        "out": np.float32(0.03 * output_scale),
        "z": np.int8(0),
        "w": np.rint(rotation * 150).astype(np.int8),
        "ws": np.float32(weight_scale / 150),
    }
    model.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in constants.items())
    onnx.save(model, path)
    return path


def test_aoe_test_allows_for_tipped_roundings_and_no_more(tmp_path):
    converted = onnx_runs.convert(write_deep_model(tmp_path / "m.onnx"))
    test = "test", "--model", converted, "--golden"
    # A change in the last bits of a scale tips roundings on every chip.
    golden = write_deep_model(tmp_path / "golden.onnx", weight_scale=1 + 5e-7)
    passed = run(*test, golden).stdout
    thresholds = re.findall(r"within the threshold of (\S+), which allows for the model's", passed)
    assert len(thresholds) == 2
    assert all(1e-3 < float(threshold) < 0.07 for threshold in thresholds)
    assert run(*test, golden, "--threshold", "1e-4", status=1).stdout.count("PAST") == 2
    other_weights = write_deep_model(tmp_path / "other.onnx", seed=1)
    assert run(*test, other_weights, status=1).stdout.count("PAST") == 2
    other_scale = write_deep_model(tmp_path / "other.onnx", output_scale=1.1)
    assert run(*test, other_scale, status=1).stdout.count("PAST") == 1
