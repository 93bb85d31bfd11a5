"""Constants fold in their own type, and integers stay exact, against NumPy and Python's ints."""

import math
from fractions import Fraction

import numpy as np
import onnx
import onnx_runs
import pytest
from onnx import helper, numpy_helper
from onnx_runs import parse


class Checks:
    """Builds one model of many small computations, each with the result that it must have."""

    def __init__(self, at_run_time=False):
        self._at_run_time = at_run_time
        self._nodes, self._weights, self._feed, self._wanted = [], [], {}, {}

    def constant(self, values, dtype=None):
        name = f"c{len(self._weights)}"
        self._weights.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def data(self, values, dtype=None):
        """An input if the model computes at run time, and otherwise a constant."""
        if not self._at_run_time:
            return self.constant(values, dtype)
        name = f"x{len(self._feed)}"
        self._feed[name] = np.asarray(values, dtype)
        return name

    def op(self, op, *inputs, **attributes):
        name = f"{op}{len(self._nodes)}"
        self._nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def cast(self, name, dtype):
        return self.op("Cast", name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def expect(self, name, wanted, dtype=None, ulps=0):
        wanted = np.asarray(wanted, dtype)
        if wanted.dtype == np.float64:
            # A model cannot output float64, so it outputs the error, in units of the last place.
            error = self.op("Sub", name, self.constant(wanted))
            name = self.cast(self.op("Div", error, self.constant(np.spacing(wanted))), np.float32)
            wanted = np.zeros(wanted.shape, np.float32)
        self._wanted[name] = wanted, ulps

    def run(self, folder):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self._feed.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in self._wanted]
        graph = helper.make_graph(self._nodes, "g", inputs, outputs, self._weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
        results = onnx_runs.run(model, self._feed, folder)
        wrong = {
            name: (got, wanted)
            for got, (name, (wanted, ulps)) in zip(results, self._wanted.items(), strict=True)
            if (got.dtype, got.shape) != (wanted.dtype, wanted.shape)
            or not np.all(np.abs(got) <= ulps if ulps else got == wanted)
        }
        assert not wrong


def expect_selections(c, a, b):
    """Operators that only compare and move, and so are exact in every type."""
    x, y, last = c.data(a), c.data(b), c.constant([1])
    low, high = np.sort(b.ravel())[[2, -3]]
    for op, function in [
        ("Less", np.less),
        ("LessOrEqual", np.less_equal),
        ("Greater", np.greater),
        ("GreaterOrEqual", np.greater_equal),
        ("Equal", np.equal),
        ("Min", np.minimum),
        ("Max", np.maximum),
    ]:
        c.expect(c.op(op, x, y), function(a, b))
    c.expect(c.op("Equal", x, c.constant(a[0, 0])), a == a[0, 0])
    c.expect(c.op("Where", c.op("Less", x, y), y, c.constant(low)), np.where(a < b, b, low))
    c.expect(c.op("Clip", x, c.constant(low), c.constant(high)), np.clip(a, low, high))
    for op, function in [("Abs", np.abs), ("Neg", np.negative), ("Sign", np.sign)]:
        c.expect(c.op(op, x), function(a))
    c.expect(c.op("ReduceMin", x, last, keepdims=0), a.min(1))
    c.expect(c.op("ReduceMax", x, last, keepdims=0), a.max(1))
    c.expect(c.op("ArgMin", x, axis=1, keepdims=0), a.argmin(1))
    c.expect(c.op("ArgMax", x, axis=1, keepdims=0), a.argmax(1))
    padded = c.op("Pad", x, c.constant([0, 1, 0, 1]), c.constant(low))
    c.expect(padded, np.pad(a, [(0, 0), (1, 1)], constant_values=low))
    filled = c.op("ConstantOfShape", c.constant([3, 4]), value=numpy_helper.from_array(a[0, :1]))
    c.expect(
        c.op("Concat", filled, c.op("Trilu", x), axis=0), [*np.full_like(a, a[0, 0]), *np.triu(a)]
    )
    c.expect(c.op("Gather", c.op("Transpose", x), c.constant([3, 0, 1])), a.T[[3, 0, 1]])
    hot = c.op("OneHot", c.data([1, 0]), c.constant(2), c.constant([low, high]))
    c.expect(hot, [[low, high], [high, low]])


def truncated_quotient(a, b):
    return math.trunc(Fraction(a, b))


@pytest.mark.parametrize(
    ("dtype", "bits", "at_run_time"),
    [(np.int64, 26, False), (np.int64, 59, False), (np.int32, 26, False), (np.int64, 59, True)],
)
def test_integers_are_exact(dtype, bits, at_run_time, tmp_path):
    random = np.random.default_rng(bits)
    # Neighbours that no float32 tells apart, nor a float64 beyond 2^53.
    centres = random.integers(2 ** (bits - 1), 2**bits, (3, 1)) * [[1], [-1], [1]]
    a, b = ((centres + random.integers(-3, 4, (3, 4))).astype(dtype) for _ in range(2))
    small = random.choice([-7, -3, 3, 5, 11], (3, 4)).astype(dtype)
    c = Checks(at_run_time)
    expect_selections(c, a, b)
    x, y, z, last = c.data(a), c.data(b), c.data(small), c.constant([1])
    exact, exact_small = a.astype(object), small.astype(object)
    quotient = np.frompyfunc(truncated_quotient, 2, 1)
    c.expect(c.op("Add", x, y), a + b)
    c.expect(c.op("Sub", x, c.constant(b[0, 0])), a - b[0, 0])
    c.expect(c.op("Mul", x, z), a * small)
    c.expect(c.op("Div", x, z), quotient(exact, exact_small), dtype)
    c.expect(c.op("Mod", x, z), a % small)
    c.expect(c.op("Mod", x, z, fmod=1), np.fmod(a, small))
    c.expect(c.op("ReduceSum", x, last, keepdims=0), exact.sum(1), dtype)
    c.expect(c.op("ReduceL1", x, last, keepdims=0), abs(exact).sum(1), dtype)
    c.expect(c.op("ReduceMean", x, last, keepdims=0), quotient(exact.sum(1), 4), dtype)
    c.expect(c.op("CumSum", x, c.constant(1), exclusive=1), exact.cumsum(1) - exact, dtype)
    c.expect(c.cast(x, np.float32), a.astype(np.float32))
    c.expect(c.cast(x, np.int8), a.astype(np.int8))
    # The sum of four equal powers is e^1.39 times one.
    repeated = c.data(np.repeat(a[:, :1], 4, 1))
    c.expect(
        c.op("ReduceLogSumExp", repeated, last), a[:, :1] + np.where(a[:, :1] < 0, 2, 1), dtype
    )

    roots = random.integers(2 ** (bits // 2 - 1), 2 ** (bits // 2), (3, 2)).astype(dtype)
    r = c.data(roots)
    c.expect(c.op("ReduceProd", r, last, keepdims=0), roots.prod(1), dtype)
    norms = [math.isqrt(int(p) ** 2 + int(q) ** 2) for p, q in roots]
    c.expect(c.op("ReduceL2", r, last, keepdims=0), norms, dtype)
    c.expect(c.op("Pow", c.data(roots**2 - 1), c.constant(0.5, np.float32)), roots - 1)
    bases, powers = np.array([29, -7, 3], dtype), np.array([5, 9, bits * 6 // 10])
    for exponent_type in (np.int64, np.float32):
        c.expect(c.op("Pow", c.data(bases), c.data(powers, exponent_type)), bases**powers, dtype)
    c.expect(c.op("Pow", c.data(bases), c.constant(5, np.float64)), bases**5)
    for start, delta in [(int(a[0, 0]), 1), (int(a[1, 0]), -(2 ** (bits - 3)) - 1)]:
        bounds = start, start + 3 * delta + int(np.sign(delta)), delta
        c.expect(c.op("Range", *(c.constant(n, dtype) for n in bounds)), range(*bounds), dtype)
    c.run(tmp_path)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
def test_floats_fold_in_their_own_type(dtype, tmp_path):
    random = np.random.default_rng(0)
    step = np.finfo(dtype).eps
    centres = random.uniform(1, 2, (3, 1)) * [[1], [-1], [1]]
    a, b = ((centres + step * random.integers(-3, 4, (3, 4))).astype(dtype) for _ in range(2))
    c = Checks()
    expect_selections(c, a, b)
    x, y = c.data(a), c.data(b)
    for op, function in [("Add", np.add), ("Sub", np.subtract), ("Mul", np.multiply)]:
        c.expect(c.op(op, x, y), function(a, b))
    c.expect(c.op("Div", x, y), a / b)
    c.expect(c.op("Mod", x, y, fmod=1), np.fmod(a, b))
    c.expect(c.op("Sqrt", c.op("Abs", x)), np.sqrt(abs(a)))
    big = np.asarray(4 / step, dtype)
    c.expect(c.op("Sub", c.op("Add", x, c.constant(big)), c.constant(big)), a + big - big)
    near_whole = np.array([1 - step, 1 + step, 0.5 + step, 2.5, -3 - 2 * step], dtype)
    for op, function in [("Floor", np.floor), ("Ceil", np.ceil), ("Round", np.round)]:
        c.expect(c.op(op, c.data(near_whole)), function(near_whole))
    c.expect(c.cast(c.data(near_whole), np.int64), near_whole.astype(np.int64))
    c.run(tmp_path)


def test_float64_functions_keep_their_digits(tmp_path):
    random = np.random.default_rng(0)
    a, b = random.uniform(0.05, 0.45, (2, 3, 3))
    c = Checks()
    x, y, last = c.data(a), c.data(b), c.constant([1])
    for op in ("Exp", "Log", "Sin", "Cos", "Tan", "Tanh", "Sinh", "Cosh", "Reciprocal"):
        c.expect(c.op(op, x), getattr(np, op.lower())(a), ulps=16)
    c.expect(c.op("Pow", x, y), a**b, ulps=4)
    c.expect(c.op("Mean", x, y, x), (a + b + a) / 3)
    c.expect(c.op("MatMul", x, y), a @ b, ulps=4)
    c.expect(c.op("CumSum", x, c.constant(1)), a.cumsum(1), ulps=4)
    c.expect(c.op("Softmax", x), np.exp(a) / np.exp(a).sum(1, keepdims=True), ulps=16)
    for op, wanted in [
        ("ReduceSum", a.sum(1)),
        ("ReduceMean", a.mean(1)),
        ("ReduceProd", a.prod(1)),
        ("ReduceL2", np.linalg.norm(a, axis=1)),
        ("ReduceLogSumExp", np.log(np.exp(a).sum(1))),
    ]:
        c.expect(c.op(op, x, last, keepdims=0), wanted, ulps=16)
    start = 1700000000.25
    c.expect(c.op("Range", *map(c.constant, (start, start + 1.25, 0.5))), start + np.arange(3) / 2)
    c.expect(c.op("Sub", c.constant(1700000001.5), c.constant(1700000000.0)), 1.5)
    end = c.cast(c.op("Floor", c.op("Mul", c.constant([100.0]), c.constant(0.53))), np.int64)
    c.expect(c.op("Slice", c.constant(np.arange(100)), c.constant([0]), end), np.arange(53))
    c.expect(c.cast(c.cast(c.constant(2**53 - 1), np.float64), np.int64), 2**53 - 1)
    c.expect(c.cast(c.constant([1e-300, 0]), np.bool_), [True, False])
    c.expect(c.op("NonZero", c.constant([0, 1e-300])), [[1]])
    c.expect(c.op("Pow", c.constant(2**40 + 1), c.constant(1.25)), int((2**40 + 1) ** 1.25))
    # Just past a tie, which rounding to the next wider type first would make a tie.
    c.expect(c.cast(c.constant(1 + 2**-11 + 2**-40), np.float16), 1 + 2**-10, np.float16)
    c.expect(c.cast(c.constant(2**60 + 2**36 + 1), np.float32), 2**60 + 2**37, np.float32)
    large = random.standard_normal(2**15)
    twice = c.op("Add", c.constant(large), c.constant(large * 2**-30))
    c.expect(c.cast(twice, np.float32), large + large * 2**-30, np.float32)
    c.run(tmp_path)


def test_float64_that_is_too_large_to_fold_stays_float64(tmp_path):
    text = """_n = Constant<value_ints=[8388608]>()
              _wide = ConstantOfShape<value=double[1]{0.1}>(_n)
              _next = Constant<value=double{0.100000000001}>()
              y = Less(_wide, _next)"""
    (y,) = onnx_runs.run(parse("", text), {}, tmp_path)
    assert y.shape == (8388608,)
    assert y.all()
