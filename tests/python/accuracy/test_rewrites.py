"""Passes and rewrites may change rounding, but nothing else. These tests run the real kernels."""

import numpy as np
import onnx
import onnx_runs
import pytest
import torch
import torch.nn.functional as F
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from oracle import assert_close, compiled, forced, missed
from torch import nn

import aoe

NAN, INF = float("nan"), float("inf")
pytestmark = pytest.mark.usefixtures("graph_mode")


def floats(values):
    return np.array(values, np.float32)


def model_of(nodes, feed, weights):
    kinds = {"float32": "float", "bool": "bool", "int8": "int8"}
    inputs = ", ".join(f"{kinds[x.dtype.name]}{list(x.shape)} {name}" for name, x in feed.items())
    model = onnx_runs.parse(inputs, nodes, 20)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def converted(model, feed, folder, level=2):
    onnx.save(model, folder / "m.onnx")
    path = onnx_runs.convert(folder / "m.onnx", "--graph_kernel_flags", f"--opt_level={level}")
    return aoe.Session(path).run(None, feed)


@pytest.mark.parametrize("level", [0, 1, 2, 3])
def test_factors_after_a_product(level, tmp_path):
    feed = {"x": floats([[2, 1]]), "q": np.array([[27]], np.int8)}
    weights = {
        "w": floats([[1, 1], [-1, 1]]),
        "divisor": floats([0, 1]),
        "factor": floats([INF, 3e38]),
        "low": floats(-6),
        "high": floats(6),
        "one": floats(1),
        "sevens": floats([[7, 7]]),
        "sixes": floats([6, 6]),
    }
    nodes = """
        _a = MatMul(x, w)  _b = Div(_a, divisor)  divided = Clip(_b, low, high)
        _n = Neg(x)  _c = MatMul(_n, w)  _d = Mul(_c, factor)  multiplied = Clip(_d, low, high)
        _e = DequantizeLinear(q, one)  _f = MatMul(_e, sevens)  tie = QuantizeLinear(_f, sixes)
    """
    results = converted(model_of(nodes, feed, weights), feed, tmp_path, level)
    assert [y.tolist() for y in results] == [[[6, 3]], [[-6, -6]], [[32, 32]]]


@pytest.mark.parametrize("guard", ["_p", "_safe"])
@pytest.mark.parametrize("filler", [-INF, float(np.finfo(np.float32).min)])
def test_attention_with_a_select(guard, filler, tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    shapes = {"q": (3, 5, 4), "k": (3, 4, 5), "v": (3, 5, 4), "bias": (3, 1, 5)}
    feed = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    feed["seen"] = np.tri(5, k=-1, dtype=bool)  # The first query sees no key.
    feed["k"][0, 0, 2] = NAN
    feed["k"][1, 0, 4] = INF
    nodes = f"""
        _s = MatMul(q, k)  _m = Where(seen, _s, filler)  _t = Add(_m, bias)  _p = Softmax(_t)
        _nan = IsNaN(_p)  _safe = Where(_nan, zero, _p)  y = MatMul({guard}, v)
    """
    model = model_of(nodes, feed, {"filler": floats(filler), "zero": floats(0)})
    with np.errstate(all="ignore"):
        (wanted,) = ReferenceEvaluator(model).run(None, feed)
    monkeypatch.chdir(tmp_path)
    (got,) = converted(model, feed, tmp_path, "2 --dump_as_text")
    np.testing.assert_allclose(got, wanted, atol=1e-5)
    assert any("attention(" in path.read_text() for path in tmp_path.rglob("*.txt"))


def test_means_and_roots_in_onnx(tmp_path):
    feed = {
        "ones": np.ones((1, 2, 41, 1), np.float32),
        "equal": floats([0.1, 7.3, -1234.567]).reshape(1, 3, 1, 1).repeat(7, 2),
        "edges": floats([-INF, -0.0, -1, 4]),
    }
    nodes = f"""
        reduced = ReduceMean(ones, axes)
        pooled = AveragePool<kernel_shape=[41, 1]>(ones)
        averaged = Mean({", ".join(["ones"] * 41)})
        normalized = MeanVarianceNormalization(equal)
        root = Pow(edges, power)
    """
    model = model_of(nodes, feed, {"axes": np.array([2]), "power": floats(-0.5)})
    *means, normalized, root = converted(model, feed, tmp_path)
    assert all((mean == 1).all() for mean in means)
    assert not normalized.any()
    np.testing.assert_array_equal(root, [0, INF, NAN, 0.5])


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_means_in_pytorch(mode):
    def means(x):
        normalized = F.batch_norm(x * 1000, None, None, training=True)
        return x.mean(2), F.avg_pool2d(x, (41, 1)), normalized + 1

    x = torch.ones(1, 2, 41, 1)
    if mode == "eager":
        with forced():
            results = means(x)
    else:
        results = compiled(means)(x)
    assert aoe.stats()["generated"] >= 3
    assert all((y == 1).all() for y in results)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_the_gradient_of_a_clamp(dtype):
    def clamps(x):
        return F.hardtanh(x, -0.9, 0.9) + 1 + F.relu6(x)

    x = torch.tensor([5, -5, 0.9, 0.5, 6, NAN], dtype=dtype, requires_grad=True)
    got, wanted = (torch.autograd.grad(run(x).sum(), x)[0] for run in (compiled(clamps), clamps))
    assert "hardtanh_backward" not in missed()
    assert got.tolist() == wanted.tolist()


def test_the_gradient_of_a_clamp_does_not_read_a_result_that_the_user_overwrites():
    x = torch.tensor([-1.0, 1, 4], requires_grad=True)
    y = compiled(lambda x: F.relu6(x * 2))(x)
    y.detach().fill_(3)
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [0, 2, 0]


def test_a_number_is_rounded_to_16_bits_before_a_discontinuity():
    def discontinuous(x, bound):
        return x == bound, x < 0.9, x.fmod(0.9), x.remainder(0.9)

    inputs = torch.tensor([0.9, 1.8, 0.3], dtype=torch.bfloat16), torch.tensor(0.9)
    for got, wanted in zip(compiled(discontinuous)(*inputs), discontinuous(*inputs), strict=True):
        assert torch.equal(got, wanted)
    assert not missed()


def test_frozen_modules_that_share_a_graph_fold_only_what_their_own_weights_allow():
    def make(factor):
        model = nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.Hardtanh()).eval()
        model[0].weight.copy_(torch.tensor([[1, -1], [1, 1]]).view(2, 2, 1, 1))
        model[1].weight[0] = factor
        return model

    x = torch.randn(1, 2, 3, 3)
    run = torch.compile(lambda model, x: model(x), backend="aoe", options={"freeze": True})
    with torch.no_grad():
        for model in [make(factor) for factor in (2, INF, 0.5, 3e38)] * 2:
            conv, norm = model[0](x).double(), model[1]
            factors = (norm.weight / (1 + norm.eps) ** 0.5).view(2, 1, 1)
            assert_close(run(model, x), (conv * factors).clamp(-1, 1))
    assert not missed()
    assert "conv+add+hardtanh" in {kernel["op"] for kernel in aoe.stats()["kernels"]}


@pytest.mark.parametrize("poisoned", range(4))
def test_causal_attention_keeps_a_nan_from_positions_that_do_not_see_it(poisoned):
    def run(q, k, v, seed):
        leaves = [x.clone().requires_grad_() for x in (q, k, v)]
        y = F.scaled_dot_product_attention(*leaves, is_causal=True)
        return y.detach(), *torch.autograd.grad(y, leaves, seed)

    inputs = list(torch.randn(4, 2, 2, 70, 8))
    wanted = run(*(x.double() for x in inputs))
    inputs[poisoned][0, 0, 40, 3] = NAN
    with forced():
        got = run(*inputs)
    assert not any("attention" in miss["op"] for miss in aoe.stats()["misses"])
    # A key or value reaches no earlier query, and a query or its gradient reaches no later key.
    unreached = {0: slice(40), 1: slice(40)}
    if poisoned in (0, 3):
        unreached |= {2: slice(41, None), 3: slice(41, None)}
    for index, tokens in unreached.items():
        assert_close(got[index][0, 0, tokens], wanted[index][0, 0, tokens])
    for ours, exact in zip(got, wanted, strict=True):
        assert_close(ours.flatten(0, 1)[1:], exact.flatten(0, 1)[1:])
    assert got[1][0, 0, 40].isnan().any()
