"""Attention and rotary operators of decoders, against ONNX Runtime."""

import numpy as np
import onnx
import onnx_runs
import onnxruntime
import pytest
from onnx import numpy_helper

import aoe

INPUTS = {
    "x": ("float", "B, S, 32"),
    "kv": ("float", "B, S, 16"),
    "packed": ("float", "B, S, 64"),
    "past_k": ("float", "B, 2, P, 8"),
    "past_v": ("float", "B, 2, P, 8"),
    "past": ("float", "2, B, 4, P, 8"),
    "heard": ("float", "B, 2, 7, 8"),
    "slopes": ("float", "1, 1, S, T"),
    "mask": ("int32", "B, T"),
    "last": ("int32", "B"),
    "total": ("int32", "1"),
    "positions": ("int64", "B, S"),
    "start": ("int64", "1"),
}
WEIGHTS = {"qkv": (32, 96), "qkv_bias": (96,), "bias": (48,), "cos": (200, 4), "sin": (200, 4)}
WEIGHTS |= {"cos2": (200, 2), "sin2": (200, 2), "cos8": (200, 8), "sin8": (200, 8)}
GROUPED = """
    _v = Neg(kv)
    y, k, v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(
        x, kv, _v, past_k, past_v, last, total)
"""
GROUPED_VARIANTS = """
    windowed, k, v = com.microsoft.GroupQueryAttention<
        num_heads = 4, kv_num_heads = 2, local_window_size = 3, scale = 0.5>(
        packed, "", "", past_k, past_v, last, total, "", "", "", slopes)
    capped, _k, _v = com.microsoft.GroupQueryAttention<
        num_heads = 4, kv_num_heads = 2, softcap = 1.5>(packed, "", "", past_k, past_v, last, total)
    _wide = Concat<axis = 3>(past_k, past_v)
    rotated, rotated_k, _w = com.microsoft.GroupQueryAttention<
        num_heads = 2, kv_num_heads = 2, do_rotary = 1, rotary_interleaved = 1>(
        x, x, x, _wide, _wide, last, total, cos8, sin8)
"""
MULTI_HEAD = """
    _v = Neg(kv)
    y, k, v = com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>(
        kv, _v, kv, bias, mask, slopes, past_k, past_v)
    crossed = com.microsoft.MultiHeadAttention<num_heads = 2, scale = 0.2>(kv, heard, heard, bias)
    fused, present = com.microsoft.Attention<num_heads = 4, unidirectional = 1>(
        x, qkv, qkv_bias, mask, past)
"""
ROTARY = """
    each = com.microsoft.RotaryEmbedding(x, positions, cos, sin)
    offset = com.microsoft.RotaryEmbedding<
        interleaved = 1, num_heads = 4, rotary_embedding_dim = 4>(x, start, cos2, sin2)
    standard = RotaryEmbedding<num_heads = 4>(x, cos, sin, positions)
"""
STANDARD = """
    _v = Neg(kv)
    y, k, v = Attention<q_num_heads = 4, kv_num_heads = 2, is_causal = 1>(
        x, kv, _v, "", past_k, past_v)
    biased, _k, _w = Attention<q_num_heads = 4, kv_num_heads = 2>(x, kv, _v, slopes, past_k, past_v)
"""
MODELS = {
    "grouped": GROUPED_VARIANTS,
    "multi-head": MULTI_HEAD,
    "rotary": ROTARY,
    "standard": STANDARD,
}


def save_model(nodes, path):
    inputs = ", ".join(f"{dtype}[{shape}] {name}" for name, (dtype, shape) in INPUTS.items())
    model = onnx_runs.parse(inputs, nodes, opset=23)
    model.opset_import[1].domain = "com.microsoft"
    read = {name for node in model.graph.node for name in node.input}
    used = [given for given in model.graph.input if given.name in read]
    del model.graph.input[:]
    model.graph.input.extend(used)
    random = np.random.default_rng(0)
    for name, shape in WEIGHTS.items():
        if name in read:
            values = random.normal(0, 0.4, shape).astype(np.float32)
            model.graph.initializer.append(numpy_helper.from_array(values, name))
    onnx.save(model, path)
    return path


def feed_for(path, batch, past, new):
    random = np.random.default_rng(1)
    sizes = {"B": batch, "P": past, "S": new, "T": past + new}
    feed = {}
    for name, (_, axes) in INPUTS.items():
        shape = [sizes[axis] if axis in sizes else int(axis) for axis in axes.split(", ")]
        feed[name] = random.standard_normal(shape, np.float32)
    feed["mask"] = np.int32((feed["mask"] > -0.7) | (np.arange(past + new) == 0))
    feed["last"] = np.full(batch, past + new - 1, np.int32)
    feed["total"] = np.int32([past + new])
    feed["positions"] = random.integers(0, 200, (batch, new))
    feed["start"] = np.int64([past])
    return {given.name: feed[given.name] for given in onnx.load(path).graph.input}


def check(session, path, feed):
    theirs = onnxruntime.InferenceSession(path).run(None, feed)
    for got, expected in zip(session.run(None, feed), theirs, strict=True):
        np.testing.assert_allclose(got, expected, atol=2e-5, rtol=1e-4, strict=True)


@pytest.mark.parametrize("name", MODELS)
def test_one_file_serves_a_prompt_and_later_steps(name, tmp_path):
    path = save_model(MODELS[name], tmp_path / "m.onnx")
    session = aoe.Session(onnx_runs.convert(path))
    assert not session.describe()["specialisations"][0]["host_operators"]
    for sizes in [(2, 0, 19), (1, 6, 5), (3, 130, 1)]:
        check(session, path, feed_for(path, *sizes))


def test_new_tokens_are_never_put_in_the_wrong_place(tmp_path):
    path = save_model(GROUPED, tmp_path / "m.onnx")
    session = aoe.Session(onnx_runs.convert(path))
    feed = feed_for(path, 2, 6, 1)
    check(session, path, feed)
    # A first prompt may be padded.
    prompt = feed_for(path, 2, 0, 5) | {"last": np.int32([4, 2])}
    got, expected = (
        one.run(None, prompt)[0] for one in (session, onnxruntime.InferenceSession(path))
    )
    np.testing.assert_allclose(got[:, :3], expected[:, :3], atol=2e-5)
    with pytest.raises(ValueError, match="range"):
        session.run(None, feed | {"last": np.int32([6, 4])})


def test_a_position_beyond_the_rotary_cache_is_an_error(tmp_path):
    node = """y, k, v = com.microsoft.GroupQueryAttention<
        num_heads = 2, kv_num_heads = 2, do_rotary = 1>(x, x, x, "", "", last, total, cos8, sin8)"""
    path = save_model(node, tmp_path / "m.onnx")
    session = aoe.Session(onnx_runs.convert(path))
    check(session, path, feed_for(path, 1, 0, 200))
    with pytest.raises(ValueError, match="range"):
        session.run(None, feed_for(path, 1, 0, 201))
