"""Host operators on seeded random cases, against ONNX Runtime, PyTorch and NumPy.

Sizes include 0 and 1, and some that are large enough to be shared among threads.
"""

import itertools

import host_runs
import ml_dtypes
import numpy as np
import onnxruntime
import pytest
import torch
from onnx import helper

TYPES = [np.float32, np.int64, np.int32, np.float64, np.uint8]


def case(op, *inputs, outputs=1, opset=19, **attributes):
    """A model of one node. An input of None is left out."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op, names, results, **attributes)
    graph = helper.make_graph(
        [node], op, [], list(map(helper.make_empty_tensor_value_info, results))
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    return host_runs.with_constants(model, {n: x for n, x in zip(names, inputs, strict=True) if n})


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def number(self, least, most):
        return int(self.random.integers(least, most + 1))

    def shape(self, rank=None, least=0):
        rank = rank or self.number(1, 4)
        shape = [max(least, self.pick(0, 1, 1, 2, 3, 3, 4, 5, 8, 9, 20)) for _ in range(rank)]
        if self.number(0, 7) == 0:
            shape[self.number(0, rank - 1)] *= 80_000 // max(np.prod(shape), 20)
        return [max(size, least) for size in shape]

    def axis(self, x):
        return self.number(-x.ndim, x.ndim - 1)

    def tensor(self, shape, dtype=np.float32):
        if np.dtype(dtype).kind == "f":
            return self.random.standard_normal(shape).astype(dtype)
        bounds = (0, 2) if np.dtype(dtype).kind == "b" else (-9, 9)
        return self.random.integers(*bounds, shape).astype(dtype)

    def any(self, least=0, types=TYPES):
        return self.tensor(self.shape(least=least), self.pick(*types))

    def indices(self, size, shape):
        return self.random.integers(-size, size, shape)

    def broadcasting(self, shape):
        return [self.pick(size, size, 1) for size in shape[self.number(0, len(shape)) :]]


def movement(d):
    x = d.any()
    axis = d.axis(x)
    bound = lambda: d.pick(d.number(-6, 6), d.number(-6, 6), 2**40, -(2**40))  # noqa: E731
    axes = d.random.permutation(x.ndim)[: d.number(1, x.ndim)]
    starts, ends = (ints(*(bound() for _ in axes)) for _ in range(2))
    yield case("Slice", x, starts, ends, axes, ints(*(d.pick(1, 1, 2, -1, -3) for _ in axes)))
    yield case("Transpose", x, perm=d.random.permutation(x.ndim).tolist())
    other = list(x.shape)
    other[axis] = d.number(0, 3)
    yield case("Concat", x, d.tensor(other, x.dtype), x, axis=axis)
    first = d.number(0, x.shape[axis])
    yield case("Split", x, ints(first, x.shape[axis] - first), outputs=2, axis=axis)
    yield case("Expand", d.tensor(d.broadcasting(x.shape), x.dtype), ints(*x.shape))
    yield case("Tile", x, d.random.integers(0, 3, x.ndim))
    yield case("Pad", x, d.random.integers(0, 3, 2 * x.ndim), np.array(7, x.dtype))
    x = d.any(least=3)
    yield case(
        "Pad", x, d.random.integers(0, 3, 2 * x.ndim), mode=d.pick("edge", "reflect", "wrap")
    )
    yield case("Trilu", d.tensor(d.shape(3)), np.array(d.number(-4, 4)), upper=d.number(0, 1))


def indexing(d):
    x = d.any(least=1)
    axis = d.axis(x)
    yield case("Gather", x, d.indices(x.shape[axis], d.pick((), (0,), (1,), (2, 3))), axis=axis)
    places = d.indices(x.shape[axis], [d.number(1, size) for size in x.shape])
    yield case("GatherElements", x, places, axis=axis)
    reduction = d.pick("none", "add", "max", "min")
    updates = d.tensor(places.shape, x.dtype)
    yield case("ScatterElements", x, places, updates, axis=axis, reduction=reduction)
    depth, count = d.number(1, x.ndim), d.number(1, 4)
    tuples = np.stack([d.indices(size, count) for size in x.shape[:depth]], axis=-1)
    yield case("GatherND", x, tuples)
    # ONNX Runtime's threads race on updates of one place.
    tuples = np.unique(tuples % x.shape[:depth], axis=0)
    updates = d.tensor((len(tuples), *x.shape[depth:]), x.dtype)
    yield case("ScatterND", x, tuples, updates, reduction=d.pick("none", "add", "mul"))


def selection(d):
    x = d.any(least=1, types=TYPES[:4])
    axis = d.axis(x)
    x = d.pick(x, x.round())
    k = d.pick(d.number(1, x.shape[axis]), min(x.shape[axis], 5))
    yield case("TopK", x, ints(k), outputs=2, axis=axis, largest=d.number(0, 1))
    yield case("NonZero", d.any(types=[bool, np.int64]))
    yield case("Compress", x, d.tensor(d.number(0, x.shape[axis]), bool), axis=axis)
    yield case("Unique", d.tensor(d.shape(2, 1), np.int64), outputs=4, sorted=d.number(0, 1))
    yield case("ArgMax", x.astype(np.float32), axis=axis, select_last_index=d.number(0, 1))
    count = d.pick(1, 7, 300, 1500)
    corners = d.random.random((2, count, 2)) * d.pick(1, 10) + d.random.integers(
        0, 9, (2, count, 1)
    ) * d.pick(0, 20)
    centred = d.number(0, 1)
    sizes = d.random.random((2, count, 2)) ** d.pick(1, 4) * 3
    boxes = np.concatenate(
        [corners, sizes if centred else corners + sizes * d.pick(1, -1)], axis=-1
    )
    scores = d.random.permutation(2 * 2 * count).reshape(2, 2, count) / (4 * count)
    limits = (
        ints(d.pick(3, 2**62)),
        floats(d.pick(0, 0.1, 0.45, 0.55, 0.8)),
        floats(d.pick(-1, 0.3)),
    )
    yield case(
        "NonMaxSuppression", floats(*boxes), floats(*scores), *limits, center_point_box=centred
    )


def arithmetic(d):
    shape, dtype = d.shape(), d.pick(*TYPES[:4])
    a, b = (d.tensor(d.broadcasting(shape), dtype) for _ in range(2))
    yield case(d.pick("Add", "Sub", "Mul", "Max", "Min"), a, b)
    yield case(d.pick("Less", "GreaterOrEqual", "Equal"), a, b)
    yield case("Div", a, np.where(b == 0, 3, b).astype(dtype))
    yield case(
        "Mod",
        a,
        np.where(b == 0, 3, b).astype(dtype),
        fmod=int(a.dtype.kind == "f" or d.number(0, 1)),
    )
    yield case("Where", d.tensor(d.broadcasting(shape), bool), a, b)
    yield case(d.pick("And", "Or", "Xor"), a > 0, b > 0)
    yield case(d.pick("Abs", "Neg", "Sign"), a)
    yield case("Cast", a, to=d.pick(1, 5, 6, 7, 9, 10, 11))
    x = d.any(least=1, types=TYPES[:4])
    axes = d.random.permutation(x.ndim)[: d.number(1, x.ndim)]
    yield case(d.pick("ReduceMax", "ReduceMin"), x, axes, keepdims=d.number(0, 1))
    x = d.any(least=1, types=[np.float64, np.int64])
    yield case("ReduceSum", x, d.random.permutation(x.ndim)[: d.number(1, x.ndim)])
    yield case("CumSum", x, np.array(d.axis(x)), exclusive=d.number(0, 1), reverse=d.number(0, 1))


def sampling(d):
    x = d.tensor((d.number(1, 2), d.pick(1, 3, 16), d.pick(2, 5, 32), d.pick(2, 7, 64)))
    sizes = ints(*x.shape[:2], d.pick(3, 8, 80), d.pick(4, 16, 128))
    mode = d.pick("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel")
    yield case("Resize", x, None, None, sizes, mode="linear", coordinate_transformation_mode=mode)
    last = [0, 2, 3, 1]
    yield case("Resize", x.transpose(last), None, None, sizes[last], mode="linear")
    yield case("Resize", x, None, floats(1, 1, d.pick(0.5, 2, 3), d.pick(1, 2, 4)))
    grid = d.tensor((len(x), d.number(1, 40), d.number(1, 40), 2))
    padding = d.pick("zeros", "border", "reflection")
    mode = d.pick("bilinear", "nearest", "bicubic")
    yield case("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=d.number(0, 1))
    boxes = np.sort(d.random.uniform(-3, 40, (5, 2, 2)), axis=1).reshape(5, 4).astype(np.float32)
    images = d.random.integers(0, len(x), 5)
    bins = {"output_height": d.number(1, 4), "output_width": d.number(1, 7)}
    yield case("RoiAlign", x, boxes, images, sampling_ratio=d.pick(0, 2), spatial_scale=0.5, **bins)
    yield case("MaxRoiPool", x, np.column_stack([floats(*images), boxes]), pooled_shape=[2, 3])
    volume = d.tensor((2, 2, *d.pick((9,), (5, 6, 7))))
    window = {"kernel_shape": [3] * (volume.ndim - 2), "strides": [2] * (volume.ndim - 2)}
    yield case("MaxPool", volume, outputs=2, storage_order=d.number(0, 1), **window)
    yield case("LpPool", volume, p=d.number(1, 3), ceil_mode=d.number(0, 1), **window)


def seeded(d):
    seed = float(d.number(0, 999))
    yield case("RandomNormalLike", d.tensor((3, 5)), seed=seed, mean=1.0, scale=2.0)
    yield case("RandomUniform", shape=[7], seed=seed, low=-1.0, high=4.0)


def check(models, expectations, folder, tolerance=2e-5):
    for model, wanted, got in zip(models, expectations, host_runs.run(models, folder), strict=True):
        shapes = [tensor.dims for tensor in model.graph.initializer]
        about = f"{helper.printable_node(model.graph.node[0])} {shapes}"
        assert not isinstance(got, str), f"{about}: {got}"
        for one, other in zip(got, wanted, strict=True):
            assert (one.dtype, one.shape) == (other.dtype, other.shape), about
            if one.dtype.kind in "biu":
                np.testing.assert_array_equal(one, other, about)
            else:
                pair = one.astype(np.float64), other.astype(np.float64)
                np.testing.assert_allclose(*pair, tolerance, tolerance, err_msg=about)


def by_onnx_runtime(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {})


@pytest.mark.parametrize("family", [movement, indexing, selection, arithmetic, sampling, seeded])
def test_random_cases_agree_with_onnx_runtime(family, tmp_path):
    models = [model for seed in range(40) for model in family(Draw(seed))]
    check(models, map(by_onnx_runtime, models), tmp_path)


def pairs(values):
    return np.stack([values.real, values.imag], axis=-1)


def test_fourier_transforms_of_any_length_agree_with_numpy(tmp_path):
    d = Draw(0)
    models, wanted = [], []
    for length in [1, 2, 3, 20, 47, 49, 64, 97, 400, 1000]:
        x = d.tensor((2, d.pick(length, length + 3, length // 2 + 1), 3, 2), np.float64)
        signal, given = x[..., 0] + 1j * x[..., 1], np.array(length)
        models += [
            case("DFT", x, given),
            case("DFT", x, given, inverse=1),
            case("DFT", x[..., :1], given, onesided=1),
            case("DFT", x, given, inverse=1, onesided=1),
        ]
        wanted += [
            [pairs(np.fft.fft(signal, length, 1))],
            [pairs(np.fft.ifft(signal, length, 1))],
            [pairs(np.fft.rfft(signal.real, length, 1))],
            [np.fft.irfft(signal, length, 1)[..., None]],
        ]
        audio, window = d.tensor((2, 3000), np.float64), d.tensor(length, np.float64)
        frames = np.lib.stride_tricks.sliding_window_view(audio, length, 1)[:, ::37]
        models.append(case("STFT", audio[..., None], np.array(37), window))
        wanted.append([pairs(np.fft.rfft(frames * window))])
    check(models, wanted, tmp_path, 1e-11)


def test_deformable_convolution_without_offsets_is_a_convolution(tmp_path):
    d = Draw(0)
    x, w, bias = d.tensor((2, 4, 15, 17)), d.tensor((6, 2, 3, 2)), d.tensor(6)
    wanted = torch.conv2d(*map(torch.from_numpy, (x, w, bias)), (2, 1), 1, groups=2).numpy()
    offsets = np.zeros((2, 2 * 6 * 2, *wanted.shape[2:]), np.float32)
    attributes = {"strides": [2, 1], "pads": [1] * 4, "group": 2, "offset_group": 2}
    check([case("DeformConv", x, w, offsets, bias, **attributes)], [[wanted]], tmp_path)


def test_small_floats_round_as_ml_dtypes_does(tmp_path):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    names = [name for name in dir(ml_dtypes) if name[:8] in ("float8_e", "float6_e", "float4_e")]
    known = {helper.tensor_dtype_to_np_dtype(n).name: n for n in helper.get_all_tensor_dtypes()}
    models, wanted = [], []
    for name in {*names, "bfloat16", "float16"} & set(known) - {"float8_e8m0fnu"}:
        # Every float16, with its neighbours in float32 and the ties between float16s.
        x = halves[~np.isnan(halves)].astype(np.float32)
        x = np.concatenate([x, np.nextafter(x, 0), np.nextafter(x, 1e9), x * (1 + 2**-11)])
        with np.errstate(all="ignore"):
            rounded = x.astype(name)
        models += [case("Cast", x, to=known[name], saturate=0), case("Cast", rounded, to=1)]
        wanted += [[rounded], [rounded.astype(np.float32)]]
    assert len(models) == 18
    check(models, wanted, tmp_path, 0)


def test_an_operator_without_an_implementation_follows_its_rule_in_any_type(tmp_path):
    d = Draw(0)
    x, w = d.tensor((2, 3, 70, 90), np.float64), d.tensor((4, 3, 3, 3), np.float64)
    a, b = d.tensor((5, 7), np.int64), d.tensor((7, 3), np.int64)
    models = [case("Conv", x, w), case("Softmax", x), case("MatMul", x, x.swapaxes(2, 3))]
    wanted = [
        torch.conv2d(torch.from_numpy(x), torch.from_numpy(w)).numpy(),
        torch.from_numpy(x).softmax(-1).numpy(),
        x @ x.swapaxes(2, 3),
    ]
    for dtype in (np.int32, np.int64, np.uint32, np.float16):
        models.append(case("MatMul", abs(a).astype(dtype), abs(b).astype(dtype)))
        wanted.append((abs(a) @ abs(b)).astype(dtype))
    models += [case("Conv", x[:0], w), case("MatMul", x[..., :0], x[:, :, :0])]
    wanted += [wanted[0][:0], np.zeros_like(x)]
    check(models, ([one] for one in wanted), tmp_path, 1e-12)


X = np.zeros((2, 3), np.float32)


def test_bad_operands_are_refused_with_their_cause(tmp_path):
    causes = [
        (case("Gather", X, ints(0, 2)), "index 2 is out of range for an axis of size 2"),
        (case("GatherND", X, ints(1, -4)), "index -4 is out of range for an axis of size 3"),
        (case("ScatterElements", X, np.full((2, 3), 2), X), "index 2 is out of range"),
        (case("ScatterND", X, ints(1), floats(1, 2)), "updates must have the shape 3"),
        (case("Reshape", X, ints(4, -1)), "does not fit the shape [4, -1]"),
        (case("Expand", X, ints(2**40, 2**40, 2, 3)), "beyond the limits"),
        (case("Concat", X, X.T, axis=0), "2x3 and 3x2 cannot be joined"),
        (case("Add", X, X.T), "do not broadcast"),
        (case("Add", X, ints(1)), "mixes float32 and int64"),
        (case("Split", X, ints(1, 2), outputs=2), "do not add up"),
        (case("TopK", X, ints(4), outputs=2), "its K is 4, but its axis has size 3"),
        (case("Slice", X, ints(0), ints(1), ints(0), ints(0)), "a step is 0"),
        (case("Transpose", X, perm=[0, 0]), "each axis once"),
        (case("Relu", X, leak=0.1), 'attribute "leak" is not supported'),
        (case("RoiAlign", X[None, None], floats([0, 0, 1, 1]), ints(1)), "index 1 is out of range"),
    ]
    results = host_runs.run([model for model, _ in causes], tmp_path)
    for result, (_, cause) in zip(results, causes, strict=True):
        assert cause in result


def test_empty_and_misshapen_inputs_give_a_result_or_a_refusal(tmp_path):
    """`host_runs.run` fails if the process dies."""
    d = Draw(1)
    models = []
    families = movement, indexing, selection, arithmetic, sampling
    for seed, family in itertools.product(range(8), families):
        for model in family(Draw(seed)):
            tensor = d.pick(*model.graph.initializer)
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            shape = [d.pick(size, 0, 1) for size in tensor.dims[d.number(0, 1) :]]
            tensor.dims[:] = shape
            tensor.raw_data = d.tensor(shape, dtype).tobytes()
            models.append(model)
    results = host_runs.run(models, tmp_path)
    for result in results:
        assert not isinstance(result, str) or result.startswith("refused")
    assert 0.2 < np.mean([isinstance(result, str) for result in results]) < 0.8
