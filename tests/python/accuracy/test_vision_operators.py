"""Volumes, upsampling, and group, instance and weight norm, against PyTorch in float64."""

import pytest
import torch
import torch.nn.functional as F
from oracle import (
    assert_close,
    check,
    check_compiled,
    check_module,
    compiled,
    kernel_values,
    missed,
)
from torch import nn

import aoe

FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}
slow = pytest.mark.slow


def image(shape, channels_last):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    if channels_last and len(shape) in FORMATS:
        x = x.contiguous(memory_format=FORMATS[len(shape)])
    return x.requires_grad_()


def resized(mode, **options):
    return lambda x: F.interpolate(x, mode=mode, **options)


LINE, PLANE, VOLUME = (2, 5, 9), (2, 18, 5, 7), (2, 6, 4, 5, 7)
CALLS = {
    "max_pool3d_with_indices": (lambda x: F.max_pool3d(x, 3, 2, 1, ceil_mode=True), VOLUME),
    "avg_pool3d": (lambda x: F.avg_pool3d(x, 3, 2, 1, count_include_pad=False), VOLUME),
    "_adaptive_avg_pool2d": (lambda x: F.adaptive_avg_pool2d(x, (3, 9)), PLANE),
    "_adaptive_avg_pool3d": (lambda x: F.adaptive_avg_pool3d(x, (2, 3, 4)), VOLUME),
    "upsample_nearest1d": (resized("nearest", scale_factor=1.7), LINE),
    "upsample_nearest2d": (resized("nearest", scale_factor=2), PLANE),
    "upsample_nearest3d": (resized("nearest", size=(9, 3, 7)), VOLUME),
    "_upsample_nearest_exact2d": (resized("nearest-exact", size=(8, 3)), PLANE),
    "_upsample_nearest_exact3d": (resized("nearest-exact", scale_factor=3), VOLUME),
    "upsample_linear1d": (resized("linear", scale_factor=0.6), LINE),
    "upsample_bilinear2d": (resized("bilinear", size=(11, 1), align_corners=True), PLANE),
    "upsample_trilinear3d": (resized("trilinear", scale_factor=2), VOLUME),
}
QUICK = {"max_pool3d_with_indices", "upsample_nearest2d", "upsample_trilinear3d"}


@pytest.mark.parametrize(
    ("op", "channels_last"),
    [
        pytest.param(op, channels_last, marks=[] if op in QUICK and channels_last else slow)
        for op in CALLS
        for channels_last in (False, True)
    ],
)
def test_eager_pooling_and_upsampling(op, channels_last):
    function, shape = CALLS[op]
    check(function, image(shape, channels_last), ops=f"{op} {op}_backward")


@pytest.mark.parametrize("channels_last", [False, pytest.param(True, marks=slow)])
def test_eager_3d_convolution(channels_last):
    tensors = [image(shape, channels_last) for shape in (VOLUME, (8, 6, 3, 3, 3), (8,))]
    check(lambda *t: F.conv3d(*t, padding=1), *tensors, ops="convolution convolution_backward")


@slow
@pytest.mark.parametrize(("depth", "size"), [(4, 3), (4, 5), (700, 3)])
def test_one_channels_last_volume_has_pytorchs_strides(depth, size):
    tensors = [image(shape, True) for shape in ((1, 6, depth, 5, 6), (8, 6, 3, size, size))]
    check(F.conv3d, *tensors, ops="convolution convolution_backward")


@slow
@pytest.mark.usefixtures("graph_mode")
def test_a_huge_max_pool_alone_stays_with_pytorch():
    x = torch.randn(1, 1, 257, 256, 256)
    pooled = compiled(lambda x: F.max_pool3d(x, 4).relu())(x)
    assert torch.equal(pooled, F.max_pool3d(x, 4).relu())
    assert missed() == {"max_pool3d_with_indices"}


@pytest.mark.usefixtures("graph_mode")
def test_torch_func_differentiates_upsampling_at_dynamic_sizes():
    gradient = torch.func.grad(lambda x: F.interpolate(x, scale_factor=2).square().sum())
    x = torch.randn(LINE)
    assert_close(torch.compile(gradient, backend="aoe", dynamic=True)(x), gradient(x.double()))


@pytest.mark.parametrize("channels_last", [False, pytest.param(True, marks=slow)])
def test_eager_group_norm(channels_last):
    check(
        lambda x, weight, bias: F.group_norm(x, 3, weight, bias),
        *(image(shape, channels_last) for shape in (PLANE, (18,), (18,))),
        ops="native_group_norm native_group_norm_backward",
    )


@slow
def test_eager_batch_norm_of_channels_last_volumes():
    check(
        lambda x: F.batch_norm(x, None, None, training=True),
        image(VOLUME, channels_last=True),
        ops="native_batch_norm native_batch_norm_backward",
    )


@pytest.mark.parametrize(("dim", "lengths"), [(0, (2, 1, 1)), (2, (1, 1, 9))])
def test_eager_weight_norm(dim, lengths):
    check(
        lambda v, g: torch._weight_norm(v, g, dim),
        image(LINE, channels_last=False),
        image(lengths, channels_last=False),
        ops="_weight_norm_interface _weight_norm_interface_backward",
    )


@pytest.mark.usefixtures("graph_mode")
def test_a_network_on_volumes_leaves_nothing_to_pytorch():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv3d(6, 8, 3, padding=1, bias=False),
        nn.InstanceNorm3d(8, affine=True),
        nn.MaxPool3d(2),
        nn.GroupNorm(2, 8),
        nn.SiLU(),
        nn.Upsample(scale_factor=2, mode="trilinear"),
        nn.utils.parametrizations.weight_norm(nn.Conv3d(8, 2, 1)),
    )
    for norm in (model[1], model[3]):
        nn.init.normal_(norm.weight)
        nn.init.normal_(norm.bias)
    check_module(model, image(VOLUME, channels_last=False))
    assert not missed()
    assert all("nhwc." in key for key in kernel_values("key") if key.startswith("max_pool"))


@slow
@pytest.mark.usefixtures("graph_mode")
def test_group_norm_keeps_its_digits_under_a_large_mean():
    x = image(PLANE, channels_last=True).detach().add(100).requires_grad_()
    check_compiled(lambda x: F.group_norm(x, 3), x)


@slow
@pytest.mark.usefixtures("graph_mode")
def test_instance_norm_keeps_its_digits_in_a_graph_that_stays_with_pytorch():
    aoe.set_context(precompile_only=True)
    x = image(VOLUME, channels_last=True).detach().add(1000)
    assert_close(compiled(lambda x: F.instance_norm(x))(x), F.instance_norm(x.double()), 1e-3)


@slow
@pytest.mark.usefixtures("graph_mode")
def test_instance_norm_still_tracks_its_running_statistics():
    model = nn.InstanceNorm2d(18, affine=True, track_running_stats=True)
    check_module(model, image(PLANE, channels_last=False))
