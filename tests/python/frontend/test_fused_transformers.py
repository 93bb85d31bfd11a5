"""The operators of ONNX Runtime's transformer optimiser, against ONNX Runtime."""

import numpy as np
import onnx
import onnx_runs
import onnxruntime
import pytest
from command_line import subgraphs_in
from onnx import numpy_helper
from onnxruntime import quantization

import aoe

WEIGHTS = {"words": (2000, 32), "places": (16, 32), "segments": (2, 32), "qkv": (32, 96)}
WEIGHTS |= {"qkv_bias": (96,), "gamma": (32,), "beta": (32,), "bias": (32,)}
INPUTS = "int32[2, 9] ids, int32[2, 9] kinds, int32[2, 9] mask, int32[2, 9, 9] pairs, "
INPUTS += "int32[1, 9] positions, float[2, 9, 32] x, float[1, 4, 9, 9] slopes"
ENCODER = """
    _e, _lengths = com.microsoft.EmbedLayerNormalization(
        ids, kinds, words, places, segments, gamma, beta, mask)
    _a = com.microsoft.Attention<num_heads = 4>(_e, qkv, qkv_bias, _lengths)
    _n = com.microsoft.SkipLayerNormalization(_a, _e, gamma, beta, bias)
    y = com.microsoft.BiasGelu(_n, bias)
"""
VARIANTS = """
    embedded, lengths, summed = com.microsoft.EmbedLayerNormalization<epsilon = 0.1>(
        ids, "", words, places, "", gamma, beta, mask, positions)
    causal = com.microsoft.Attention<num_heads = 2, unidirectional = 1, scale = 0.3>(
        x, qkv, qkv_bias, mask)
    biased = com.microsoft.Attention<num_heads = 4, mask_filter_value = -2.0>(
        x, qkv, qkv_bias, pairs, "", slopes)
    normalised, "", "", added = com.microsoft.SkipLayerNormalization(x, embedded, gamma)
    fast = com.microsoft.FastGelu(x, bias)
    exact = com.microsoft.Gelu(x)
    quick = com.microsoft.QuickGelu(x)
    silu = com.microsoft.QuickGelu<alpha = 1.0>(x)
    unequal = com.microsoft.Attention<num_heads = 4, qkv_hidden_sizes = [24, 24, 48]>(
        x, qkv, qkv_bias)
    rms = SimplifiedLayerNormalization<epsilon = 0.1>(x, gamma)
    skip_rms, "", "", skipped = com.microsoft.SkipSimplifiedLayerNormalization(x, rms, gamma, bias)
    product = com.microsoft.FusedMatMul<alpha = 0.25, transB = 1>(x, rms)
    moved = com.microsoft.FusedMatMul<transA = 1, transBatchA = 1, transBatchB = 1>(x, rms)
"""


def save_model(nodes, path):
    model = onnx_runs.parse(INPUTS, nodes)
    model.opset_import[1].domain = "com.microsoft"
    outputs = [output for output in model.graph.output if output.name]
    del model.graph.output[:]
    model.graph.output.extend(outputs)
    random = np.random.default_rng(0)
    for name, shape in WEIGHTS.items():
        values = random.normal(name == "gamma", 0.3, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    onnx.save(model, path)
    return path


def feed():
    random = np.random.default_rng(1)
    return {
        "ids": random.integers(0, 2000, (2, 9), np.int32),
        "kinds": random.integers(0, 2, (2, 9), np.int32),
        "mask": np.int32(np.arange(9) < [[9], [4]]),
        "pairs": random.integers(0, 2, (2, 9, 9), np.int32),
        "positions": random.integers(0, 16, (1, 9), np.int32),
        "x": random.standard_normal((2, 9, 32), np.float32),
        "slopes": random.standard_normal((1, 4, 9, 9), np.float32),
    }


@pytest.mark.parametrize("nodes", [ENCODER, VARIANTS], ids=["encoder", "variants"])
def test_float_operators_match_onnx_runtime(nodes, tmp_path):
    path = save_model(nodes, tmp_path / "m.onnx")
    ours = aoe.Session(onnx_runs.convert(path)).run(None, feed())
    theirs = onnxruntime.InferenceSession(path).run(None, feed())
    for got, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, expected, atol=2e-5, rtol=1e-4, strict=True)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_quantised_encoder_runs_in_integers(per_channel, tmp_path):
    original, quantized = save_model(ENCODER, tmp_path / "m.onnx"), tmp_path / "q.onnx"
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(
        original, quantized, per_channel=per_channel, reduce_range=True, extra_options=options
    )
    operators = {node.op_type for node in onnx.load(quantized).graph.node}
    assert {"QAttention", "QEmbedLayerNormalization"} <= operators
    converted = onnx_runs.convert(quantized, "--report", tmp_path / "r.json")
    assert "int8" in {row["dtype"] for row in subgraphs_in(tmp_path / "r.json")}
    (got,) = aoe.Session(converted).run(None, feed())
    exact, theirs = (
        onnxruntime.InferenceSession(path).run(None, feed())[0] for path in (original, quantized)
    )
    assert np.linalg.norm(got - theirs) < 0.2 * np.linalg.norm(theirs - exact)


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("Attention<num_heads = 5>(x, qkv, qkv_bias)", "heads do not divide"),
        ("Attention<num_heads = 4, do_rotary = 1>(x, qkv, qkv_bias)", "do_rotary"),
        ("Attention<num_heads = 4>(x, qkv, qkv_bias, positions)", "its mask must be"),
        ("Attention<num_heads = 4>(x, qkv, qkv_bias, mask, slopes)", '"slopes"'),
        ("BiasGelu(x, qkv_bias)", "one number for each column"),
    ],
)
def test_other_forms_are_refused(node, cause, tmp_path):
    with pytest.raises(onnx_runs.RefusedError, match=cause):
        onnx_runs.convert(save_model(f"y = com.microsoft.{node}", tmp_path / "m.onnx"))
