"""Operator semantics that ONNX's own test cases leave out, checked against ONNX Runtime."""

import random

import numpy as np
import onnx
import onnx_runs
import onnxruntime
import pytest
from onnx_runs import parse


def check(model, folder, **given):
    rng = np.random.default_rng(0)
    feed = {
        value.name: rng.standard_normal(
            [size.dim_value for size in value.type.tensor_type.shape.dim], np.float32
        )
        for value in model.graph.input
    } | given
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    wanted = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)
    results = onnx_runs.run(model, feed, folder)
    for value, got, expected in zip(model.graph.output, results, wanted, strict=True):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), value.name
        np.testing.assert_allclose(got, expected, 1e-4, 1e-5, err_msg=value.name)
    return results


def test_conv_transpose_with_auto_pad(tmp_path):
    model = parse(
        "float[1,1,4,4] x, float[1,1,3,3] w",
        """upper = ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER">(x, w)
           lower = ConvTranspose<strides=[2,2], auto_pad="SAME_LOWER">(x, w)""",
    )
    assert [y.shape for y in check(model, tmp_path)] == [(1, 1, 8, 8)] * 2


@pytest.mark.parametrize("opset", [12, 13])
def test_the_opset_decides_what_softmax_means(opset, tmp_path):
    (y,) = check(parse("float[2,3,4] x", "y = Softmax(x)", opset), tmp_path)
    assert y.sum() == pytest.approx({12: 2, 13: 6}[opset])


def test_opset_9_has_attributes_for_inputs(tmp_path):
    text = """clipped = Clip<min=-0.5>(x)
              cut = Slice<starts=[1], ends=[-1], axes=[3]>(x)
              padded = Pad<pads=[0,0,1,0,0,0,0,2], value=3.0>(x)
              raised = Unsqueeze<axes=[0,5]>(x)
              left, right = Split<axis=3, split=[1,3]>(x)
              total = ReduceSum<axes=[1], keepdims=0>(x)
              scales = Constant<value=float[4]{1,1,1.5,2}>()
              near = Upsample(x, scales)
              smooth = Upsample<mode="linear">(x, scales)"""
    check(parse("float[1,2,3,4] x", text, 9), tmp_path)


def test_matmul_follows_numpy(tmp_path):
    text = "wide = MatMul(a, b) column = MatMul(a, v) row = MatMul(v, b) dot = MatMul(v, v)"
    check(parse("float[2,3,4,5] a, float[1,3,5,6] b, float[5] v", text), tmp_path)


def test_every_output_is_produced(tmp_path):
    text = """product = MatMul(x, x) shifted = Add(product, x) y = Relu(shifted)
              again = Identity(y) same = Identity(x) fixed = Constant<value_floats=[1.0, 2.0]>()"""
    check(parse("float[4,4] x", text), tmp_path)


def test_empty_tensors(tmp_path):
    text = """none = MatMul(a, b) zeros = MatMul(c, a) joined = Concat<axis=0>(a, c3)
              most = ReduceMax<axes=[0]>(a)"""
    check(parse("float[0,3] a, float[3,4] b, float[2,0] c, float[2,3] c3", text), tmp_path)


def test_ids_count_from_the_end_and_are_checked(tmp_path):
    model = parse("float[5,3] table, int64[2,2] ids", "y = Gather(table, ids)")
    check(model, tmp_path, ids=np.array([[0, -1], [-5, 4]]))
    # As one flat index, (0, 4) would be in range.
    model = parse("float[5,3] table, int64[1,2] ids", "y = GatherND(table, ids)")
    with pytest.raises(ValueError, match="out of range"):
        onnx_runs.run(model, {"table": np.ones((5, 3), "f"), "ids": np.array([[0, 4]])}, tmp_path)


def test_functions_branches_and_unsorted_nodes(tmp_path):
    text = """a = local.Leak(x)
              b = local.Leak<slope=0.25>(x)
              count = Size(x)
              six = Constant<value_int=6>()
              is_six = Equal(count, six)
              c = If(is_six) <then_branch = yes () => (float[2,3] r) { r = local.Leak(b) },
                              else_branch = no () => (float[2,3] s) { s = Neg(b) }>"""
    function = """<domain: "local", opset_import: ["": 17]>
        Leak <slope: float = 0.5> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"""
    model = parse("float[2,3] x", text, functions=function)
    x = -np.arange(6, dtype=np.float32).reshape(2, 3)
    wanted = check(model, tmp_path, x=x)

    overload = model.functions.add()
    overload.CopyFrom(model.functions[0])
    overload.overload = model.graph.node[0].overload = "steep"
    overload.attribute_proto[0].f = 2.0
    model.graph.node.reverse()
    got = onnx_runs.run(model, {"x": x}, tmp_path)
    np.testing.assert_array_equal(got[0], 2 * x)
    np.testing.assert_array_equal(got[-1], wanted[-1])


def test_sequences(tmp_path):
    text = """_parts = SplitToSequence<axis=1, keepdims=0>(x)
              _last = Constant<value_int=-1>()
              column = SequenceAt(_parts, _last)
              _none = SequenceEmpty()
              _one = SequenceInsert(_none, column)
              _two = SequenceInsert(_one, column, _last)
              count = SequenceLength(_two)
              stacked = ConcatFromSequence<axis=-1, new_axis=1>(_two)
              _pair = SequenceConstruct(x, x)
              joined = ConcatFromSequence<axis=0>(_pair)"""
    check(parse("float[2,3] x", text), tmp_path)


def random_window(rng):
    """A convolution or pooling in 1 to 3 dimensions: its inputs, and its node."""
    rank = rng.choice([1, 2, 2, 3])
    op = rng.choice(["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
    size = [rng.randint(1, 3) for _ in range(rank)]
    attributes = {"kernel_shape": size, "strides": [rng.randint(1, 3) for _ in size]}
    if rng.random() < 0.25:
        attributes["strides"] = [rng.randint(1, each) for each in size]
        attributes["auto_pad"] = rng.choice(['"SAME_UPPER"', '"SAME_LOWER"'])
    else:
        attributes["pads"] = [rng.randrange(each) for each in size * 2]
        if op != "AveragePool":
            attributes["dilations"] = [rng.randint(1, 2) for _ in size]
    inputs = f"float{[2, 4, *(rng.randint(5, 8) for _ in size)]} x"
    if op.startswith("Conv"):
        group = attributes["group"] = rng.choice([1, 2, 4])
        inputs += f", float{[4, 4 // group, *size]} w, float[4] b"
    elif "pads" in attributes:
        attributes["ceil_mode"] = rng.randrange(2)
    if op == "AveragePool":
        attributes["count_include_pad"] = rng.randrange(2)
    if op == "ConvTranspose" and "pads" in attributes:
        attributes["output_padding"] = [rng.randrange(each) for each in attributes["strides"]]
    listed = ", ".join(f"{name}={value}" for name, value in attributes.items())
    return inputs, f"y = {op}<{listed}>({'x, w, b' if op.startswith('Conv') else 'x'})"


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 100))]
)
def test_random_windows(seed, tmp_path):
    check(parse(*random_window(random.Random(seed)), 19), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("equation", "a", "b"),
    [
        ("bhqd,bhkd->bhqk", [2, 3, 4, 5], [2, 3, 6, 5]),
        ("...ij,jk", [2, 3, 4], [4, 5]),
        ("i,j", [3], [4]),
        ("iij,jkl->l", [3, 3, 2], [2, 4, 5]),
        ("...a,...a->...", [2, 1, 3], [1, 4, 3]),
    ],
)
def test_einsum(equation, a, b, tmp_path):
    check(parse(f"float{a} a, float{b} b", f'y = Einsum<equation="{equation}">(a, b)'), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "gates", "more"),
    [("RNN", 1, ""), ("GRU", 3, ", linear_before_reset=1"), ("LSTM", 4, "")],
)
def test_sequences_of_unequal_length(op, gates, more, tmp_path):
    rows = 5 * gates
    inputs = f"float[4,3,2] x, float[2,{rows},2] w, float[2,{rows},5] r, float[2,{2 * rows}] b"
    node = f'y, h = {op}<hidden_size=5, direction="bidirectional"{more}>(x, w, r, b, lengths)'
    model = parse(f"{inputs}, int32[3] lengths", node)
    check(model, tmp_path, lengths=np.array([4, 1, 3], np.int32))


def test_shape_arithmetic_may_use_doubles(tmp_path):
    text = f"""_shape = Shape(x)
               _wide = Cast<to={onnx.TensorProto.DOUBLE}>(_shape)
               _factors = Constant<value=double[2]{{0.5, 2}}>()
               _scaled = Mul(_wide, _factors)
               _sizes = Cast<to={onnx.TensorProto.INT64}>(_scaled)
               y = Reshape(x, _sizes)"""
    check(parse("float[4,3] x", text), tmp_path)
