"""A NaN, an infinity or a huge value changes only the results that read it."""

import math

import pytest
import torch
import torch.nn.functional as F
from oracle import compiled, forced

import aoe

pytestmark = pytest.mark.usefixtures("graph_mode")

NO_DATA = -3.4e38
OUTLIERS = (math.nan, math.inf, NO_DATA, 1e20, -1e8, 1e6, 3e4)


def convolution(**options):
    return lambda x, w: F.conv2d(x, w, **options)


# The function, the shape of its batch, and the shapes of its weights.
OPERATORS = {
    "3x3": (convolution(padding=1), (2, 16, 16, 16), [(16, 16, 3, 3)]),
    "wide 3x3": (convolution(padding=1), (3, 64, 14, 14), [(64, 64, 3, 3)]),
    "strided": (convolution(stride=2, padding=3), (2, 3, 17, 17), [(16, 3, 7, 7)]),
    "depthwise": (convolution(padding=1, groups=24), (2, 24, 9, 9), [(24, 1, 3, 3)]),
    "linear": (F.linear, (2, 64, 384), [(256, 384)]),
    "average pooling": (lambda x: F.avg_pool2d(x, 3, 2, 1), (2, 8, 9, 9), []),
    "layer norm": (lambda x: F.layer_norm(x, (20,)), (3, 5, 20), []),
}


def forward_and_backward(function, x, weights, gradient):
    inputs = [tensor.detach().requires_grad_() for tensor in (x, *weights)]
    y = function(*inputs)
    return [y.detach(), *torch.autograd.grad(y, inputs, gradient.to(y.dtype))]


def exactly(function, x, weights, gradient):
    return forward_and_backward(function, x.double(), [w.double() for w in weights], gradient)


def assert_untouched(actual, clean, touched):
    error = (actual - clean)[~touched].abs()
    assert (error <= 1e-3 * clean.square().mean().sqrt()).all(), error.max()


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
@pytest.mark.parametrize("name", OPERATORS)
def test_an_outlier_stays_in_its_receptive_field(name, graph):
    function, shape, weight_shapes = OPERATORS[name]
    x, weights = torch.randn(shape), [torch.randn(each) for each in weight_shapes]
    data = [x, torch.randn_like(function(x, *weights))]
    clean = exactly(function, x, weights, data[1])
    run = compiled(function) if graph else function
    for outlier in OUTLIERS:
        for which in range(2):
            place = torch.randint(data[which].numel(), ())

            def spoiled(value, which=which, place=place):
                copies = [tensor.clone() for tensor in data]
                copies[which].view(-1)[place] = value
                return copies[0], weights, copies[1]

            touched = [result.isnan() for result in exactly(function, *spoiled(math.nan))]
            with forced():
                actual = forward_and_backward(run, *spoiled(outlier))
            assert aoe.stats()["generated"] > 0
            for triple in zip(actual, clean, touched, strict=True):
                assert_untouched(*triple)
            if math.isnan(outlier):
                assert torch.equal(actual[0].isnan(), touched[0])


@pytest.mark.parametrize("outlier", [math.nan, NO_DATA])
def test_a_loss_that_masks_a_missing_pixel_has_the_gradients_of_the_rest(outlier):
    x, w = torch.randn(1, 16, 16, 16), torch.randn(16, 16, 3, 3) / 12
    known = torch.ones(16, 16, dtype=torch.bool)
    known[6:9, 8:11] = False

    def loss(x, w):
        return F.conv2d(x, w, padding=1).where(known, 0).square().sum()

    clean = exactly(loss, x, [w], torch.tensor(1.0))
    x[0, :, 7, 9] = outlier
    with forced():
        actual = forward_and_backward(loss, x, [w], torch.tensor(1.0))
    # A NaN times a gradient of zero is NaN, so it does reach the weight's gradient.
    for ours, exact in list(zip(actual, clean, strict=True))[: 2 if math.isnan(outlier) else 3]:
        assert_untouched(ours, exact, torch.zeros_like(ours, dtype=torch.bool))
