"""Every lowered operator on a generated kernel, against PyTorch in float64."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from oracle import check, forced, leaf, miss_reasons

aten = torch.ops.aten
CONV = "convolution convolution_backward"
LAYOUTS = pytest.mark.parametrize("last", [False, True], ids=["nchw", "nhwc"])


def test_linear():
    check(F.linear, leaf(13, 37), leaf(11, 37), leaf(11), ops="addmm mm sum")


@pytest.mark.parametrize(("m", "k", "n"), [(4, 2048, 768), (1, 7, 1), (31, 1, 17), (16, 72000, 1)])
def test_awkward_products(m, k, n):
    check(torch.mm, torch.randn(m, k), torch.randn(k, n), ops="mm")


def test_products_honour_strides_and_offsets():
    q = torch.randn(3, 20, 9)
    check(lambda q, k: torch.bmm(q.split(8, -2)[0], k.mT), q, torch.randn(3, 5, 9), ops="bmm")
    sliced = torch.randn(12, 41)[1:, 3::2]
    check(torch.mm, sliced, torch.randn(1, 6).expand(19, 6), ops="mm")


@pytest.mark.parametrize(("alpha", "beta"), [(0.5, 0.5), (1, -2), (3, 1)])
def test_addmm_scalars(alpha, beta):
    def scaled(c, a, b):
        return torch.addmm(c, a, b, alpha=alpha, beta=beta).relu()

    check(scaled, torch.randn(5, 1), torch.randn(5, 7), torch.randn(7, 9), ops="addmm")


def test_beta_zero_ignores_nan():
    c = torch.full((2, 5, 9), math.nan)
    a, b = torch.randn(2, 5, 7), torch.randn(2, 7, 9)
    check(lambda *inputs: torch.baddbmm(*inputs, beta=0), c, a, b, ops="baddbmm")


def test_empty_products_fall_back():
    with forced():
        assert torch.mm(torch.randn(0, 30), torch.randn(30, 40)).shape == (0, 40)
        assert torch.mm(torch.randn(2, 0), torch.randn(0, 3)).tolist() == [[0] * 3] * 2
    assert miss_reasons() == {"a tensor is empty"}


@LAYOUTS
@pytest.mark.parametrize(
    ("x", "w", "options"),
    [
        ((1, 9, 32, 32), (3, 9, 5, 5), {"stride": 3, "padding": 1}),
        ((2, 2, 100, 99), (3, 2, 7, 7), {"padding": 3}),
        ((2, 3, 5, 4), (4, 3, 2, 2), {"padding": 4}),
        ((2, 5, 6, 7), (4, 5, 1, 1), {"dilation": 2}),
        ((2, 6, 9, 8), (4, 3, 3, 2), {"groups": 2, "dilation": (2, 1), "stride": (1, 2)}),
        ((2, 10, 9, 9), (10, 1, 3, 3), {"groups": 10, "padding": 1}),
        ((2, 32, 14, 14), (32, 32, 3, 3), {"padding": 1}),
    ],
)
def test_convolution(x, w, options, last):
    inputs = leaf(*x, channels_last=last), leaf(*w, channels_last=last), leaf(w[0])
    check(lambda *tensors: F.conv2d(*tensors, **options), *inputs, ops=CONV)


@pytest.mark.parametrize("threads", [1, 3])
def test_weight_gradient_at_any_thread_count(threads):
    torch.set_num_threads(threads)
    x, w = torch.randn(2, 2, 100, 99), leaf(3, 2, 7, 7)
    check(lambda x, w: F.conv2d(x, w, padding=3), x, w, ops=CONV)


def test_transposed_convolution():
    def up(x, w, b):
        return F.conv_transpose2d(x, w, b, stride=2, padding=1, output_padding=1, groups=2)

    check(up, leaf(2, 4, 5, 6), leaf(4, 3, 3, 3), leaf(6), ops=CONV)


@pytest.mark.parametrize("strides", [(16, 1, 1), (16, 1, 16)])
def test_conv1d_has_pytorchs_strides(strides):
    w = torch.randn(33 * 16).as_strided((33, 16, 1), strides).requires_grad_()
    check(F.conv1d, leaf(20, 16, 50), w, leaf(33), ops=CONV)


@pytest.mark.parametrize(
    ("function", "ops"),
    [
        (F.relu, "relu threshold_backward"),
        (F.relu6, "hardtanh hardtanh_backward"),
        (F.gelu, "gelu gelu_backward"),
        (lambda x: F.gelu(x, approximate="tanh"), "gelu gelu_backward"),
        (F.silu, "silu silu_backward"),
        (F.hardswish, "hardswish hardswish_backward"),
        (F.hardsigmoid, "hardsigmoid hardsigmoid_backward"),
        (lambda x: F.leaky_relu_(x * 2, 0.1), "leaky_relu_ leaky_relu_backward"),
        (lambda x: x.sigmoid().tanh(), "sigmoid tanh sigmoid_backward tanh_backward"),
        (lambda x: (x.abs() + 1).sqrt().log().exp(), "abs add sqrt log exp"),
        (lambda x: x.detach().clamp(-1, 0.5) ** 3 * x, "clamp pow mul"),
        (lambda x: torch.where(x > 0, x, -x.erf()), "where neg erf"),
        (lambda x: x.masked_fill(x[0] > 0, -math.inf), "masked_fill"),
    ],
)
def test_pointwise(function, ops):
    check(function, (torch.randn(7, 19) * 3).requires_grad_(), ops=ops)


def test_optimizer_arithmetic():
    def update(p, g, m, v):
        m.lerp_(g, 0.1)
        v.mul_(0.999).addcmul_(g, g, value=0.001)
        return p.addcdiv_(m, (v.sqrt() / 0.3).add_(1e-8), value=-0.01).sub_(g, alpha=0.5)

    inputs = [torch.rand(5, 11) for _ in range(4)]
    check(update, *inputs, ops="lerp_ mul_ addcmul_ addcdiv_ sqrt div add_ sub_")


def test_relu_keeps_nan():
    x = torch.tensor([math.nan, 1, math.nan, -2])
    check(torch.relu, x, ops="relu")
    fused = (x, torch.zeros(1, 2), torch.ones(2, 4))
    check(torch._addmm_activation, *fused, ops="_addmm_activation")


def strided(rng, shape):
    """Permuted, sliced or expanded at random."""
    order = rng.sample(range(len(shape)), len(shape))
    steps = [rng.choice([1, 1, 1, 2, 0]) for _ in shape]
    tensor = torch.randn([shape[axis] * steps[axis] or 1 for axis in order])
    tensor = tensor.permute([order.index(axis) for axis in range(len(shape))])
    return tensor[tuple(slice(None, None, step or 1) for step in steps)].expand(shape)


@pytest.mark.parametrize("seed", range(24))
def test_pointwise_on_any_layout(seed):
    rng = random.Random(seed)
    shape = [rng.choice([1, 2, 3, 9]) for _ in range(rng.randint(1, 4))]
    other = [rng.choice([size, size, 1]) for size in shape][rng.choice([0, 0, 1]) :]
    a, b, c = strided(rng, shape), strided(rng, other), strided(rng, shape)
    if seed % 3 == 0:
        check(torch.add, a, b, ops="add")
    elif seed % 3 == 1:
        check(torch.mul, a, 3, ops="mul")
    else:
        check(aten.threshold_backward, a, c, 0, ops="threshold_backward")


def test_layout_changes():
    x = torch.randn(2, 9, 5, 7)
    check(lambda x: x.contiguous(memory_format=torch.channels_last), x, ops="clone")
    check(lambda x, y: x.copy_(y.mT), x, torch.randn(2, 9, 7, 5), ops="copy_")


@pytest.mark.parametrize("dims", [None, (0,), (-1, 1), (0, 2, 3)])
def test_reductions(dims):
    x = torch.rand(3, 5, 7, 9).transpose(1, 2)
    check(lambda x: (x.sum(dims), x.mean(dims, keepdim=True)), x, ops="sum mean")


@pytest.mark.parametrize("dim", [0, -1])
def test_softmax(dim):
    check(lambda x: x.softmax(dim), leaf(5, 21), ops="_softmax _softmax_backward_data")
    check(lambda x: x.log_softmax(dim), leaf(5, 21), ops="_log_softmax _log_softmax_backward_data")


@pytest.mark.parametrize(("reduction", "weight"), [("mean", None), ("sum", torch.arange(1.0, 8))])
def test_cross_entropy(reduction, weight):
    def loss(x, target, weight):
        return F.cross_entropy(x, target, weight, reduction=reduction)

    target = torch.tensor([0, 6, -100, 3, 3])
    check(loss, leaf(5, 7), target, weight, ops="nll_loss_forward nll_loss_backward")


@LAYOUTS
@pytest.mark.parametrize("window", [(2,), (3, 2, 1), ((3, 2), (2, 3), (1, 0), 2, True)])
def test_max_pool(window, last):
    def pool(x):
        return F.max_pool2d(x, *window, return_indices=True)

    ops = "max_pool2d_with_indices max_pool2d_with_indices_backward"
    check(pool, leaf(2, 9, 11, 10, channels_last=last), ops=ops)


@LAYOUTS
@pytest.mark.parametrize("window", [(3, 2, 1, True, True), (3, 2, 1, False, False)])
def test_avg_pool(window, last):
    x = leaf(2, 9, 10, 11, channels_last=last)
    check(lambda x: F.avg_pool2d(x, *window), x, ops="avg_pool2d avg_pool2d_backward")


def test_adaptive_pool_without_a_batch_axis():
    ops = "_adaptive_avg_pool2d _adaptive_avg_pool2d_backward"
    check(lambda x: F.adaptive_avg_pool2d(x, (2, 3)), leaf(5, 8, 9), ops=ops)


@LAYOUTS
@pytest.mark.parametrize("training", [True, False])
def test_batch_norm(training, last):
    def norm(x, weight, bias, mean, variance):
        return F.batch_norm(x, mean, variance, weight, bias, training, momentum=0.3)

    inputs = leaf(3, 10, 5, 7, channels_last=last), leaf(10), leaf(10)
    ops = "native_batch_norm native_batch_norm_backward"
    check(norm, *inputs, torch.randn(10), torch.rand(10) + 0.5, ops=ops)


def test_layer_norm():
    ops = "native_layer_norm native_layer_norm_backward"
    inputs = leaf(3, 4, 5, 6), leaf(5, 6), leaf(5, 6)
    check(lambda x, w, b: F.layer_norm(x, (5, 6), w, b), *inputs, ops=ops)
    check(lambda x: F.layer_norm(x, (19,)), leaf(4, 19), ops=ops)


def test_rms_norm():
    check(lambda x, w: F.rms_norm(x, (19,), w, 1e-5), leaf(4, 19), leaf(19), ops="mean rsqrt mul")


def test_embedding():
    ids = torch.tensor([[1, 4, 1], [0, 2, 4]])
    ops = "embedding embedding_dense_backward"
    check(lambda table, ids: F.embedding(ids, table, padding_idx=2), leaf(6, 19), ids, ops=ops)
    check(lambda t, ids: t.index_select(0, ids), torch.randn(6, 19), ids[1], ops="index_select")


@pytest.mark.parametrize(
    ("heads", "mask", "options"),
    [
        (3, None, {"is_causal": True}),
        (1, torch.randn(2, 1, 1, 11), {"scale": 0.3, "enable_gqa": True}),
    ],
)
def test_attention(heads, mask, options):
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q.transpose(1, 2), k, v, mask, **options)

    flash = "_scaled_dot_product_flash_attention_for_cpu"
    inputs = leaf(2, 9, 3, 16), leaf(2, heads, 11, 16), leaf(2, heads, 11, 16), mask
    check(attend, *inputs, ops=f"{flash} {flash}_backward")


def test_attention_with_dropout_keeps_pytorchs_mask():
    def attend(q, k, v, mask):
        torch.manual_seed(0)
        return F.scaled_dot_product_attention(q, k, v, mask, dropout_p=0.25)

    inputs = leaf(2, 3, 9, 16), leaf(2, 3, 11, 16), leaf(2, 3, 11, 16)
    mask = torch.ones(9, 11, dtype=torch.bool).tril(-1)
    check(attend, *inputs, mask, ops="bmm _safe_softmax _softmax_backward_data")
