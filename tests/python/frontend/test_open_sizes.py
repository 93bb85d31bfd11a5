"""Models whose sizes stay open, at many sizes, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from command_line import run as run_aoe
from onnx import numpy_helper
from onnx_runs import RefusedError, convert, parse

import aoe

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def ints(*numbers):
    return np.array(numbers, np.int64)


class Pair:
    """A model in AOE and in ONNX Runtime."""

    def __init__(self, folder, inputs, nodes, weights=None, flags=(), opset=18):
        model = parse(inputs, nodes, opset)
        for name, array in (weights or {}).items():
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        self.path = folder / "model.onnx"
        onnx.save(model, self.path)
        self.ours = aoe.Session(convert(self.path, *flags))
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.theirs = onnxruntime.InferenceSession(self.path, options)
        self.summary = self.ours.describe()["specialisations"][0]

    def check(self, **feed):
        outputs = self.ours.run(None, feed)
        for ours, theirs in zip(outputs, self.theirs.run(None, feed), strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            scale = np.abs(theirs.astype(np.float64)).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-5 * scale)
        return outputs


ENCODER = """
    _h = Gather(table, ids)
    _size = Shape(ids)
    _tokens = Slice(_size, one, two)
    _positions = Slice(places, zero, _tokens)
    _x = Add(_h, _positions)
    _split = Concat<axis = 0>(_size, heads)
    _p = MatMul(_x, w)
    _q4 = Reshape(_p, _split)
    _q = Transpose<perm = [0, 2, 1, 3]>(_q4)
    _k = Transpose<perm = [0, 2, 3, 1]>(_q4)
    _s = MatMul(_q, _k)
    _mask = Unsqueeze(mask, middle)
    _masked = Add(_s, _mask)
    _weights = Softmax(_masked)
    _o = MatMul(_weights, _q)
    _t = Transpose<perm = [0, 2, 1, 3]>(_o)
    _merged = Reshape(_t, keep)
    y = LayerNormalization(_merged, gamma)
    mean = ReduceMean<keepdims = 0>(y, one)
    last = Gather<axis = 1>(y, minus_one)
"""


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    weights = {
        "table": normal(50, 32),
        "places": normal(300, 32),
        "w": normal(32, 32) / 8,
        "gamma": normal(32),
        **{name: ints(n) for n, name in enumerate(["zero", "one", "two"])},
        "minus_one": np.int64(-1),
        "heads": ints(4, -1),
        "middle": ints(1, 2),
        "keep": ints(0, 0, 32),
    }
    inputs = "int64[batch, tokens] ids, float[batch, length] mask"
    return Pair(tmp_path_factory.mktemp("encoder"), inputs, ENCODER, weights)


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (3, 1), (2, 7), (1, 128), (5, 300)])
def test_an_encoder_at_any_size(encoder, shape):
    encoder.check(ids=RANDOM.integers(0, 50, shape), mask=normal(*shape))


def test_an_encoder_is_fused_and_describes_its_sizes(encoder):
    assert any(note["op"] == "attention" for note in encoder.summary["subgraphs"])
    assert encoder.ours.get_inputs()[0].shape == ["batch", "tokens"]
    assert encoder.ours.get_outputs()[1].shape == ["batch", 32]


def test_an_open_size_of_one_is_broadcast(encoder):
    encoder.check(ids=RANDOM.integers(0, 50, (2, 9)), mask=normal(2, 1))


def test_an_empty_batch(encoder):
    outputs = encoder.ours.run(None, {"ids": np.zeros((0, 3), np.int64), "mask": normal(0, 3)})
    assert [output.shape for output in outputs] == [(0, 3, 32), (0, 32), (0, 32)]


@pytest.mark.parametrize(
    ("ids", "mask", "message"),
    [
        ((2, 3), (4, 3), r'"ids" \[2,3\] and "mask" \[4,3\] disagree on the size "batch"'),
        ((2, 3), (2, 4), "Expand"),
        ((1, 301), (1, 301), "Expand"),
        ((1, 0), (1, 0), "Gather.*too small"),
        ((3,), (1, 3), r"\[batch,tokens\]"),
    ],
)
def test_sizes_that_do_not_fit(encoder, ids, mask, message):
    with pytest.raises(ValueError, match=message):
        encoder.ours.run(None, {"ids": np.zeros(ids, np.int64), "mask": normal(*mask)})


def test_an_index_out_of_range_names_its_input(encoder):
    with pytest.raises(ValueError, match='element 1 of the input "ids" is 50'):
        encoder.ours.run(None, {"ids": ints(0, 50)[None], "mask": normal(1, 2)})


def test_aoe_run_and_aoe_test_take_the_typical_sizes(encoder):
    model = encoder.path.with_suffix(".om")
    assert "ids [1,128]" in run_aoe("run", "--model", model, "--loop", "1").stdout
    assert "Passed" in run_aoe("test", "--model", model, "--golden", encoder.path).stdout


def test_a_u_net_at_any_size(tmp_path):
    nodes = """
        _a = Conv<pads = [1, 1, 1, 1]>(x, stem)
        _skip = Relu(_a)
        _b = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1],
                     ceil_mode = 1>(_skip)
        _c = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(_b, inner)
        _d = InstanceNormalization(_c, gamma, gamma)
        _e = ConvTranspose<strides = [2, 2]>(_d, up)
        _size = Shape(_skip)
        _f = Resize<mode = "linear">(_e, , , _size)
        _g = Concat<axis = 1>(_f, _skip)
        y = Conv(_g, head)
        pooled = GlobalAveragePool(y)
    """
    weights = {
        "stem": normal(8, 3, 3, 3),
        "inner": normal(8, 8, 3, 3),
        "gamma": normal(8),
        "up": normal(8, 8, 2, 2),
        "head": normal(5, 16, 1, 1),
    }
    pair = Pair(tmp_path, "float[n, 3, height, width] x", nodes, weights)
    assert set(pair.summary["host_operators"]) == {"Pad", "Resize"}
    for shape in [(1, 3, 9, 9), (2, 3, 10, 11), (1, 3, 1, 40), (3, 3, 33, 12), (1, 3, 250, 301)]:
        pair.check(x=normal(*shape))


def test_open_sizes_broadcast_either_way(tmp_path):
    nodes = "_a = MatMul(x, w)\n_b = MatMul(y, w)\nz = Add(_a, _b)\nplain = Mul(x, y)"
    pair = Pair(tmp_path, "float[a, 8] x, float[b, 8] y", nodes, {"w": normal(8, 8)})
    for a, b in [(4, 4), (1, 5), (5, 1), (1, 1), (0, 1)]:
        pair.check(x=normal(a, 8), y=normal(b, 8))


def test_slices_of_an_open_axis_are_clamped(tmp_path):
    nodes = """
        _h = MatMul(x, w)
        _first = Slice(_h, zero, three)
        _rest = Slice(_h, three, far)
        _last = Slice(_h, minus_two, far)
        _all = Concat<axis = 0>(_last, _rest, _first)
        y = MatMul(_all, w)
    """
    numbers = {"zero": 0, "three": 3, "minus_two": -2, "far": 2**63 - 1}
    weights = {"w": normal(8, 8)} | {name: ints(n) for name, n in numbers.items()}
    pair = Pair(tmp_path, "float[n, 8] x", nodes, weights)
    for rows in [0, 1, 2, 3, 4, 200]:
        pair.check(x=normal(rows, 8))


def test_empty_results_flow_through_kernels(tmp_path):
    nodes = """
        _keep = Greater(scores, half)
        _found = NonZero(_keep)
        _rows = Squeeze(_found, zero)
        _taken = Gather(x, _rows)
        y = MatMul(_taken, w)
        total = ReduceSum(y, zero)
    """
    weights = {"w": normal(8, 4), "half": np.float32(0.5), "zero": ints(0)}
    pair = Pair(tmp_path, "float[6, 8] x, float[6] scores", nodes, weights)
    for kept in [0, 1, 6]:
        scores = np.float32(np.arange(6) < kept)
        assert pair.check(x=normal(6, 8), scores=scores)[0].shape == (kept, 4)


def test_a_range_bounds_a_size(tmp_path):
    flags = ["--input_shape", "x:2~8,4"]
    pair = Pair(tmp_path, "float[n, m] x", "y = MatMul(x, w)", {"w": normal(4, 4)}, flags)
    assert pair.summary["open_sizes"] == [{"name": "n", "least": 2, "most": 8, "typical": 5}]
    pair.check(x=normal(8, 4))
    for rows in [1, 9]:
        with pytest.raises(ValueError, match=r'input "x".*range 2~8'):
            pair.ours.run(None, {"x": normal(rows, 4)})
    with pytest.raises(RefusedError, match="ends before it starts"):
        convert(pair.path, "--input_shape", "x:8~2,4")


def test_samples_choose_the_sizes_to_tune(tmp_path):
    (tmp_path / "samples").mkdir()
    for rows in [3, 20, 400]:
        np.savez(tmp_path / "samples" / f"{rows}.npz", x=normal(rows, 4))
    flags = ["--samples", tmp_path / "samples"]
    pair = Pair(tmp_path, "float[n, 4] x", "y = MatMul(x, w)", {"w": normal(4, 4)}, flags)
    assert "20x4" in pair.summary["subgraphs"][0]["description"]
    run_aoe("--model", pair.path, *flags, "--max_trials", "2", "--output", tmp_path / "tuned")
    tuned = aoe.Session(tmp_path / "tuned.om")
    assert tuned.describe()["specialisations"][0]["subgraphs"][0]["source"] == "exact"
    pair.ours = tuned
    pair.check(x=normal(1000, 4))


def test_rows_of_a_table_at_open_positions_are_not_constants(tmp_path):
    model = parse(
        "int32[batch, tokens] ids",
        """y, _lengths = com.microsoft.EmbedLayerNormalization(
            ids, "", words, places, "", gamma, gamma)""",
    )
    model.opset_import[1].domain = "com.microsoft"
    for name, shape in {"words": (9, 300), "places": (70, 300), "gamma": (300,)}.items():
        model.graph.initializer.append(numpy_helper.from_array(normal(*shape), name))
    onnx.save(model, tmp_path / "m.onnx")
    ours = aoe.Session(convert(tmp_path / "m.onnx"))
    assert not ours.describe()["specialisations"][0]["host_operators"]
    for shape in [(1, 1), (3, 70)]:
        feed = {"ids": RANDOM.integers(0, 9, shape, np.int32)}
        theirs = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, feed)
        np.testing.assert_allclose(ours.run(None, feed), theirs, atol=1e-4)


def test_a_transposed_table_does_not_transpose_what_follows(tmp_path):
    nodes = """
        _table = Transpose(head)
        _rows = Gather(_table, ids)
        _x = Relu(_rows)
        _mixed = MatMul(_x, w)
        _sum = Add(_x, _mixed)
        y = MatMul(_sum, head)
    """
    weights = {"head": normal(64, 300), "w": normal(64, 64)}
    pair = Pair(tmp_path, "int64[batch, tokens] ids", nodes, weights)
    products = [one for one in pair.summary["subgraphs"] if one["op"].startswith("matmul")]
    assert [one["key"].split("/")[2][:2] for one in products] == ["nn", "nn"]
    pair.check(ids=RANDOM.integers(0, 300, (2, 9)))


def test_an_input_of_the_branch_that_is_not_taken_may_be_a_placeholder(tmp_path):
    nodes = """
        y = If(flag) <
            then_branch = a () => (float[b, p, 8] first) { first = Add(past, x) },
            else_branch = b () => (float[b, q, 8] second) { second = Mul(heard, x) }>
    """
    inputs = "float[batch, 1, 8] x, float[batch, n, 8] heard, float[batch, n, 8] past, bool flag"
    pair = Pair(tmp_path, inputs, nodes)
    feed = {"x": normal(2, 1, 8), "heard": normal(2, 5, 8)}
    pair.check(**feed, past=normal(2, 0, 8), flag=np.array(False))
    pair.check(**feed, past=normal(2, 3, 8), flag=np.array(True))
    with pytest.raises(ValueError, match='disagree on the size "batch"'):
        pair.ours.run(None, feed | {"past": normal(3, 5, 8), "flag": np.array(True)})


@pytest.mark.parametrize("mask_rows", ["queries", "1"])
def test_keys_that_a_mask_hides_are_skipped_only_where_that_is_exact(tmp_path, mask_rows):
    nodes = """
        _k = Transpose<perm = [0, 1, 3, 2]>(k)
        _s = MatMul(q, _k)
        _masked = Add(_s, mask)
        _p = Softmax(_masked)
        y = MatMul(_p, v)
    """
    inputs = "float[1, 2, queries, 12] q, float[1, 2, keys, 12] k, float[1, 2, keys, 12] v"
    pair = Pair(tmp_path, f"{inputs}, float[1, 1, {mask_rows}, keys] mask", nodes)
    assert [one["op"] for one in pair.summary["subgraphs"]] == ["attention"]
    lowest = np.finfo(np.float32).min
    seen = np.arange(203) <= (np.arange(150)[:, None] if mask_rows == "queries" else [[70]])
    for hidden, name, place, value in [
        (-np.inf, "q", (0, 0), 1),
        (lowest, "q", (0, 0), 1),
        (lowest, "mask", 0, lowest),  # The query sees all keys alike.
        (lowest, "mask", (0, 190), 0),
        (lowest, "mask", (0, 190), np.nan),
        (-np.inf, "k", (200, 11), np.nan),
        (-np.inf, "v", (202, 3), np.inf),
        (-1e38, "k", (199, 0), 1.5e38),
    ]:
        feed = {"q": normal(1, 2, 150, 12), "k": normal(1, 2, 203, 12), "v": normal(1, 2, 203, 12)}
        feed["q"][..., 0] = 1
        feed["mask"] = np.float32(np.where(seen, 0, hidden))[None, None]
        feed[name][0, 0][place] = value
        with np.errstate(all="ignore"):
            scores = feed["q"] @ feed["k"].swapaxes(2, 3) + feed["mask"]
            weights = np.exp(scores - scores.max(3, keepdims=True))
            expected = np.einsum("bhqk,bhkw->bhqw", weights, feed["v"]) / weights.sum(3)[..., None]
        np.testing.assert_allclose(pair.ours.run(None, feed)[0], expected, atol=2e-5)


def test_large_results_do_not_share_memory_while_they_live(tmp_path):
    pair = Pair(tmp_path, "float[n] x", "y = Neg(x)")
    x = np.ones(1 << 21, np.float32)
    pair.ours.run(None, {"x": x})
    results = [pair.ours.run(None, {"x": x[i:] * i})[0] for i in range(3)]
    assert [(y.min(), y.max()) for y in results] == [(0, 0), (-1, -1), (-2, -2)]


def test_a_branch_and_a_loop_that_grows(tmp_path):
    nodes = """
        y, sums = Loop(trips, , x) <body = step (int64 i, bool c, float[m, 8] rows) => (bool c2, float[k, 8] more, float[1, 8] total) {
            c2 = Identity(c)
            total = ReduceSum(rows, zero)
            next = MatMul(total, w)
            more = Concat<axis = 0>(rows, next)
        }>
        z = If(flag) <
            then_branch = a () => (float[p, 8] first) { first = MatMul(y, w) },
            else_branch = b () => (float[q, 8] second) { second = Neg(x) }>
        after = MatMul(z, w)
    """  # noqa: E501
    weights = {"w": normal(8, 8) / 4, "zero": ints(0)}
    pair = Pair(tmp_path, "float[n, 8] x, int64 trips, bool flag", nodes, weights)
    for rows, trips, flag in [(1, 1, True), (3, 5, True), (2, 4, False), (2, 0, True)]:
        pair.check(x=normal(rows, 8), trips=np.array(trips), flag=np.array(flag))


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_recurrent_layers_are_loops(tmp_path, op, gates):
    nodes = f'y, h = {op}<direction = "bidirectional", hidden_size = 6>(x, w, r, b, lengths)'
    shapes = {"w": (2, gates * 6, 5), "r": (2, gates * 6, 6), "b": (2, gates * 12)}
    weights = {name: normal(*shape) / 3 for name, shape in shapes.items()}
    pair = Pair(tmp_path, "float[time, batch, 5] x, int32[batch] lengths", nodes, weights)
    assert pair.summary["host_operators"]["Loop"] == 1
    for time, lengths in [(1, [1]), (7, [7, 2, 5]), (2000, [2000])]:
        pair.check(x=normal(time, len(lengths), 5), lengths=np.int32(lengths))


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    nodes = """
        _new = MatMul(x, w)
        present_key = Concat<axis = 2>(past_key, _new)
        present_value = Concat<axis = 2>(past_value, x)
        _k = Transpose<perm = [0, 1, 3, 2]>(present_key)
        _s = MatMul(x, _k)
        _p = Softmax(_s)
        y = MatMul(_p, present_value)
    """
    past = "float[batch, 2, past, 4]"
    inputs = f"float[batch, 2, new, 4] x, {past} past_key, {past} past_value"
    return Pair(tmp_path_factory.mktemp("decoder"), inputs, nodes, {"w": normal(4, 4)})


def decode(decoder, cache, past, tokens):
    """Takes a step with the cache and one without, and returns the past for the next."""
    x = normal(3, 2, tokens, 4)
    *present, y = decoder.check(x=x, past_key=past[0], past_value=past[1])
    (cached,) = decoder.ours.run(None, {"x": x}, cache=cache)
    np.testing.assert_allclose(cached, y, atol=1e-5)
    return present


def test_a_cache_continues_each_run(decoder):
    cache, past = decoder.ours.new_cache(), [normal(3, 2, 0, 4)] * 2
    for tokens in [5, 1, 1, 70, 1, 200, 1]:
        past = decode(decoder, cache, past, tokens)


def test_copies_of_a_cache_are_independent_and_survive_an_error(decoder):
    first = decoder.ours.new_cache()
    start = decode(decoder, first, [normal(3, 2, 0, 4)] * 2, 4)
    second = first.copy()
    with pytest.raises(ValueError, match="disagree"):
        decoder.ours.run(None, {"x": normal(1, 2, 1, 4)}, cache=first)
    a, b = start, start
    for _ in range(3):
        a, b = decode(decoder, first, a, 1), decode(decoder, second, b, 2)


def test_what_a_cache_refuses(decoder, encoder):
    with pytest.raises(ValueError, match="no key-value cache"):
        encoder.ours.new_cache()
    feed = {"x": normal(1, 2, 1, 4)}
    with pytest.raises(ValueError, match="stays in the cache"):
        decoder.ours.run(["present_key"], feed, cache=decoder.ours.new_cache())
    with pytest.raises(ValueError, match=r"past_key.* is missing"):
        decoder.ours.run(None, feed)


def test_a_listed_size_may_be_zero(decoder, tmp_path):
    path = tmp_path / "listed.onnx"
    path.write_bytes(decoder.path.read_bytes())
    shapes = "x:1,2,1,4;past_key:1,2,-1,4;past_value:1,2,-1,4"
    session = aoe.Session(convert(path, "--input_shape", shapes, "--dynamic_dims", "0,0;3,3"))
    for rows in [0, 3]:
        past = normal(1, 2, rows, 4)
        feed = {"x": normal(1, 2, 1, 4), "past_key": past, "past_value": past}
        np.testing.assert_allclose(session.run(["y"], feed), decoder.theirs.run(["y"], feed), 1e-4)


def test_an_image_stays_channels_last_between_regions(tmp_path):
    nodes = """
        _skip = Conv(x, stem)
        _small = Conv<strides = [2, 2]>(_skip, inner)
        _size = Shape(_skip)
        _large = Resize<mode = "linear">(_small, , , _size)
        _sum = Add(_large, _skip)
        y = Conv(_sum, head)
    """
    weights = {"stem": normal(8, 1, 1, 1), "inner": normal(8, 8, 1, 1), "head": normal(1, 8, 1, 1)}
    pair = Pair(tmp_path, "float[1, 1, height, width] x", nodes, weights)
    assert pair.summary["regions"] == 2
    assert [one for one in pair.summary["subgraphs"] if one["op"] == "copy"] == []
    for shape in [(1, 1, 1, 1), (1, 1, 23, 40)]:
        pair.check(x=normal(*shape))


def test_the_spectrum_of_a_flat_signal_keeps_its_batch(tmp_path):
    numbers = {"step": np.int64(5), "window": normal(20), "length": np.int64(20)}
    pair = Pair(tmp_path, "float[1, samples] x", "y = STFT(x, step, window, length)", numbers)
    assert pair.summary["outputs"][0]["shape"] == [1, -1, 11, 2]
    pair.check(x=normal(1, 63))
