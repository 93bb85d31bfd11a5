"""The QLinear, integer and dynamic operators, one at a time, against NumPy and ONNX Runtime."""

import numpy as np
import onnx
import onnx_runs
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper

import aoe

MICROSOFT = "com.microsoft"


class Model:
    """Independent nodes. The first operand of each is an input, and the others are constants."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.feed = [], [], {}

    def bytes(self, dtype, *shape, reach=128):
        middle = 128 if dtype == np.uint8 else 0
        return self.random.integers(middle - reach, middle + reach, shape).astype(dtype)

    def scales(self, typical, *shape):
        return np.asarray(typical * self.random.uniform(0.7, 1.4, shape), np.float32)

    def parameters(self, dtype, scale):
        return self.scales(scale), self.bytes(dtype, reach=20)

    def tensor(self, dtype, *shape):
        return self.bytes(dtype, *shape), *self.parameters(dtype, 0.02)

    def weights(self, dtype, *shape, axis):
        """They have 7 bits, so that ONNX Runtime's sums do not saturate."""
        zeros = self.bytes(dtype, reach=1).repeat(shape[axis]) if dtype == np.uint8 else 0
        zeros = np.zeros(shape[axis], dtype) + zeros
        return self.bytes(dtype, *shape, reach=64), self.scales(0.004, shape[axis]), zeros

    def add(self, op, *operands, inputs=(0,), outputs=1, **attributes):
        prefix = f"{op}{len(self.nodes)}"
        names = ["" if x is None else f"{prefix}_{i}" for i, x in enumerate(operands)]
        for i, (name, value) in enumerate(zip(names, operands, strict=True)):
            if i in inputs:
                self.feed[name] = np.asarray(value)
            elif name:
                self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        standard = onnx.defs.has(op) and "channels_last" not in attributes
        results = [f"{prefix}_y{i}" for i in range(outputs)]
        domain = "" if standard else MICROSOFT
        self.nodes.append(helper.make_node(op, names, results, domain=domain, **attributes))

    def proto(self):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feed.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for node in self.nodes for name in node.output]
        graph = helper.make_graph(self.nodes, "g", inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", 19), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def run(self, folder):
        return onnx_runs.run(self.proto(), self.feed, folder)

    def check(self, folder):
        """ONNX Runtime scales in another order, which may tip a rounding now and then."""
        model = self.proto()
        wanted = onnxruntime.InferenceSession(model.SerializeToString()).run(None, self.feed)
        for port, got, theirs in zip(model.graph.output, self.run(folder), wanted, strict=True):
            assert (got.dtype, got.shape) == (theirs.dtype, theirs.shape), port.name
            if got.dtype == np.float32:
                np.testing.assert_allclose(got, theirs, 1e-4, 1e-5, err_msg=port.name)
                continue
            difference = np.abs(got.astype(int) - theirs)
            assert difference.max() <= 1, port.name
            assert difference.sum() <= got.size // 100, port.name
            assert got.size == 1 or len(np.unique(got)) > 3, port.name


def test_sums_of_extreme_bytes_do_not_saturate(tmp_path):
    m = Model()
    a, b = np.full((1, 64), 255, np.uint8), np.tile(np.int8([127, -128]), (64, 1))
    m.add("MatMulInteger", a, b)
    m.add("MatMulInteger", a, b, inputs=(0, 1))
    assert [y.tolist() for y in m.run(tmp_path)] == [[[2072640, -2088960]]] * 2


def test_ties_round_to_even_before_an_odd_zero_point_is_added(tmp_path):
    m = Model()
    halves = np.int8([-5, -3, -1, 1, 3, 5])
    one, two, zero, odd = np.float32(1), np.float32(2), np.int8(0), np.int8(7)
    m.add("QuantizeLinear", halves.astype(np.float32), two, odd)
    m.add("QLinearMatMul", halves[:, None], one, zero, np.int8([[1]]), one, zero, two, odd)
    for y in m.run(tmp_path):
        assert y.flatten().tolist() == [5, 5, 7, 7, 9, 9]


def test_dynamic_quantisation_gives_back_zeros_and_constants(tmp_path):
    nodes = "_q, s, _z = DynamicQuantizeLinear(x) y = DequantizeLinear(_q, s, _z)"
    onnx.save(onnx_runs.parse("float[3, 40] x", nodes), tmp_path / "m.onnx")
    session = aoe.Session(onnx_runs.convert(tmp_path / "m.onnx"))
    for value in (0, -0.0, 2.5, -7, 1e-30, 3e38):
        x = np.full((3, 40), value, np.float32)
        scale, y = session.run(None, {"x": x})
        assert scale > 0
        np.testing.assert_allclose(y, x, 2e-7)


def test_padding_holds_the_zero_point(tmp_path):
    m = Model()
    x, w = np.full((1, 1, 2, 2), 101, np.uint8), np.ones((1, 1, 3, 3), np.int8)
    one, zero = np.float32(1), np.uint8(100)
    m.add("ConvInteger", x, w, zero, pads=[1] * 4)
    m.add("QLinearConv", x, one, zero, w, one, np.int8(0), one, zero, pads=[1] * 4)
    assert [y.flatten().tolist() for y in m.run(tmp_path)] == [[4] * 4, [104] * 4]


def test_integer_products_are_exact(tmp_path):
    m, wanted = Model(), []
    for types, left, right, left_zero, right_zero in [
        ((np.uint8, np.int8), (2, 5, 700), (700, 19), (), (19,)),
        ((np.int8, np.uint8), (5, 9), (9, 3), (5,), ()),
        ((np.int8, np.int8), (2, 1, 4, 7), (3, 7, 5), (2, 1, 4, 1), (3, 1, 5)),
        ((np.uint8, np.uint8), (7,), (2, 7, 3), (1,), ()),
        ((np.uint8, np.int8), (2, 3, 7), (7,), (), ()),
        ((np.uint8, np.int8), (3, 0), (0, 2), (), ()),
    ]:
        shapes = left, right, left_zero, right_zero
        a, b, a0, b0 = (m.bytes(t, *shape) for t, shape in zip(types * 2, shapes, strict=True))
        m.add("MatMulInteger", a, b, a0, b0, inputs=(0, 2))
        rows = a0[:, None] if a0.ndim == 1 and a.ndim == 2 else a0
        wanted.append((a.astype(int) - rows) @ (b.astype(int) - b0))
    for types, image, weights, groups, stride in [
        ((np.uint8, np.int8), (2, 6, 11), (4, 3, 3), 2, 2),
        ((np.int8, np.uint8), (1, 5, 7, 6), (5, 1, 3, 3), 5, 1),
        ((np.uint8, np.uint8), (2, 3, 4, 5, 6), (4, 3, 2, 3, 1), 1, 2),
    ]:
        shapes, axes = (image, weights, (), weights[:1]), len(image) - 2
        x, w, x0, w0 = (m.bytes(t, *shape) for t, shape in zip(types * 2, shapes, strict=True))
        window = {"group": groups, "strides": [stride] * axes, "pads": [1] * 2 * axes}
        m.add("ConvInteger", x, w, x0, w0, inputs=(0, 2), **window)
        centred = torch.tensor(x.astype(float) - x0), torch.tensor((w.T.astype(float) - w0).T)
        wanted.append(getattr(torch, f"conv{axes}d")(*centred, None, stride, 1, 1, groups).numpy())
    for got, sums in zip(m.run(tmp_path), wanted, strict=True):
        np.testing.assert_array_equal(got, sums.astype(np.int32), strict=True)


@pytest.mark.parametrize(
    ("dtype", "weight"),
    [
        (np.uint8, np.int8),
        pytest.param(np.int8, np.int8, marks=pytest.mark.slow),
        pytest.param(np.uint8, np.uint8, marks=pytest.mark.slow),
    ],
)
def test_qlinear_products(dtype, weight, tmp_path):
    m = Model()
    y, bias = m.parameters(dtype, 0.02), m.random.integers(-5000, 5000, 6, np.int32)
    for image, filter_shape, window in [
        ((2, 4, 9), (6, 2, 3), {"group": 2, "dilations": [2]}),
        ((1, 7, 6, 3), (6, 3, 3, 2), {"channels_last": 1, "auto_pad": "SAME_UPPER"}),
        ((1, 2, 3, 4, 5), (6, 2, 2, 2, 2), {"pads": [1, 0, 1] * 2}),
    ]:
        w = m.weights(weight, *filter_shape, axis=0)
        m.add("QLinearConv", *m.tensor(dtype, *image), *w, *y, bias, **window)
    m.add("QLinearMatMul", *m.tensor(dtype, 2, 9, 20), *m.weights(weight, 20, 6, axis=1), *y)
    transposed = *m.tensor(dtype, 20, 19), *m.weights(weight, 6, 20, axis=0)
    m.add("QGemm", *transposed, bias, *y, transA=1, transB=1, alpha=0.5)
    m.add("QGemm", *m.tensor(dtype, 3, 20), *m.weights(weight, 20, 6, axis=1), bias)
    m.check(tmp_path)


@pytest.mark.parametrize("dtype", [np.int8, pytest.param(np.uint8, marks=pytest.mark.slow)])
def test_other_qlinear_operators(dtype, tmp_path):
    m = Model()
    x, y = m.tensor(dtype, 2, 7, 6, 5), m.parameters(dtype, 0.03)
    m.add("QLinearAdd", *x, *m.tensor(dtype, 6, 1), *y, inputs=(0, 3))
    m.add("QLinearMul", *x, *m.tensor(dtype, 5), y[0])
    m.add("QLinearSigmoid", *x, *m.parameters(dtype, 0.01))
    m.add("QLinearLeakyRelu", *x, *y, alpha=0.2)
    probability = np.float32(1 / 256), dtype(np.iinfo(dtype).min)
    for opset in (12, 13):
        m.add("QLinearSoftmax", *x, *probability, axis=2, opset=opset)
    for last in (0, 1):
        window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "count_include_pad": last}
        m.add("QLinearAveragePool", *x, *y, channels_last=last, **window)
        m.add("QLinearGlobalAveragePool", *x, *y, channels_last=last)
    m.add("QLinearConcat", *y, *x, m.bytes(dtype, 2, 3, 6, 5), *y, axis=1, inputs=(2, 5))
    condition = m.bytes(np.int8, 6, 5) > 0
    m.add("QLinearWhere", condition, *x, *m.tensor(dtype, 5), *y, inputs=(0, 1))
    m.add("NhwcMaxPool", x[0], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    m.add("MaxPool", x[0][0], kernel_shape=[2], dilations=[2])
    m.add("Clip", x[0], dtype(3), dtype(90))
    m.add("Pad", x[0], np.int64([0, 0, 1, 2] * 2), x[2])
    m.add("Resize", x[0], None, np.float32([1, 1, 2, 1.5]))
    m.add("Gather", x[0], np.int64([4, 0, 1]), axis=1, inputs=(0, 1))
    m.check(tmp_path)


def test_operators_that_onnx_runtime_has_no_exact_kernel_for(tmp_path):
    m = Model()
    x, y = m.tensor(np.int8, 2, 3, 5, 4), m.parameters(np.int8, 0.03)
    m.add("QLinearReduceMean", *x, *y, axes=[1, 3], keepdims=0)
    m.add("Resize", x[0], None, np.float32([1, 1, 2, 2]), mode="linear")
    m.add("Relu", x[0])
    mean, resized, positive = m.run(tmp_path)
    exact = (x[0].astype(float) - x[2]).mean((1, 3)) * x[1]
    np.testing.assert_array_equal(mean, np.rint(exact / y[0]) + y[1])
    smooth = torch.nn.functional.interpolate(torch.tensor(x[0]).double(), None, 2, "bilinear")
    np.testing.assert_array_equal(resized, smooth.round())
    np.testing.assert_array_equal(positive, x[0].clip(0))


def test_dynamic_operators(tmp_path):
    m = Model()
    for shape in [(), (5,), (3, 7, 40), (2, 3, 4, 5)]:
        x = np.asarray(m.random.normal(0.5, 1, shape), np.float32)
        m.add("DynamicQuantizeLinear", x, outputs=3)
    x = m.random.standard_normal((3, 7, 40), np.float32)
    w, bias = m.weights(np.int8, 40, 9, axis=1), m.scales(1, 9)
    m.add("DynamicQuantizeMatMul", x, *w, bias)
    a, scale, zero = m.tensor(np.uint8, 3, 7, 40)
    m.add("MatMulIntegerToFloat", a, w[0], scale, w[1], zero, w[2], bias, inputs=(0, 2, 4))
    m.add("MatMulIntegerToFloat", a, w[0], w[1], scale, zero)
    m.add("MatMulIntegerToFloat", a, w[0], m.scales(0.02, 3, 7, 1), w[1], zero)
    weights = [m.bytes(np.int8, 2, size, 24, reach=64) for size in (40, 6)]
    parameters = m.scales(0.004, 2, 24), np.zeros((2, 24), np.int8), m.scales(0.01, 2), w[2][:2]
    operands = x[:, :1], *weights, m.scales(0.1, 2, 48), *[None] * 4, *parameters
    m.add("DynamicQuantizeLSTM", *operands, outputs=3, hidden_size=6, direction="bidirectional")
    m.check(tmp_path)


A, B = np.ones((2, 3), np.uint8), np.ones((3, 4), np.int8)
ONE, ZERO = np.float32(1), np.uint8(0)


@pytest.mark.parametrize(
    ("op", "operands", "message"),
    [
        ("MatMulInteger", (A.astype(np.int32), B), "is int32, and must be int8 or uint8"),
        ("MatMulInteger", (A, B, np.int8(0)), "must be uint8, like its tensor"),
        ("MatMulInteger", (A, B, ZERO, B[:, 0]), "zero point of shape 3 does not fit"),
        ("MatMulInteger", (A, B.T), "inner sizes"),
        ("QLinearSigmoid", (A, np.float32([1, 2]), ZERO, ONE), "scale of shape 2 does not fit"),
        ("QLinearSigmoid", (A, ONE, ZERO, np.float32([1, 2, 3])), "must have one scale"),
        ("QGemm", (A, ONE, ZERO, B, ONE, B[0, 0], ONE), "bias must be int32"),
        ("QLinearConcat", (ONE, ZERO, A, ONE), "needs a scale and a zero point"),
    ],
)
def test_bad_operands_are_refused(op, operands, message, tmp_path):
    m = Model()
    m.add(op, *operands)
    with pytest.raises(onnx_runs.RefusedError, match=message):
        m.run(tmp_path)
