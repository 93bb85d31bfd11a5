"""What overriding PyTorch's kernels must not break."""

import math
import re
import warnings

import pytest
import torch
import torch.nn.functional as F
from networks import trainer
from oracle import assert_close, check, forced, generated_ops, leaf, missed_because

import aoe


def test_an_empty_bank_changes_nothing_and_says_why():
    expected = trainer()()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        aoe.enable()
        assert torch.equal(trainer()(), expected)
    stats = aoe.stats()
    assert stats["generated"] == 0 < stats["fallback"]
    assert missed_because("has not been tuned")
    # With nothing to gain, cheap operators are not even overridden.
    assert {miss["op"].split(".")[1] for miss in stats["misses"]} == {
        "addmm",
        "mm",
        "convolution",
        "convolution_backward",
    }


def test_enable_is_quiet_and_disable_undoes_it(capfd):
    x = torch.ones(3, 3)
    aoe.enable(force=True)
    aoe.enable(force=True)
    x @ x
    aoe.disable()
    aoe.disable()
    x @ x
    assert (aoe.stats()["generated"], aoe.stats()["fallback"]) == (1, 0)
    assert capfd.readouterr() == ("", "")


def test_changing_shapes_compile_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    aoe.enable()
    for rows in range(1, 5000):
        torch.empty(rows, 1) @ torch.empty(1, 1)
    assert aoe.stats()["fallback"] == sum(miss["calls"] for miss in aoe.stats()["misses"]) == 4999
    assert len(aoe.stats()["misses"]) < 4999
    assert not list(tmp_path.glob("cache/**/*.so"))


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.AdamW])
def test_the_loss_follows_pytorchs(optimizer):
    def losses():
        step = trainer(optimizer=optimizer)
        return torch.stack([step() for _ in range(20)])

    expected = losses()
    with forced():
        actual = losses()
    assert {"convolution", "convolution_backward", "addmm", "mm"} <= generated_ops()
    assert expected[-1] < expected[0] / 2
    assert_close(actual, expected, 1e-3)


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int8, torch.int64, torch.bool]
)
@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
@pytest.mark.filterwarnings("ignore:.*support is experimental")
def test_python_numbers_keep_their_promotion(dtype, shape):
    x = (torch.rand(shape) * 9 + 1).to(dtype).t()
    cases = [
        lambda: x + 1,
        lambda: x + True,
        lambda: x + 300,
        lambda: x * 1e300,
        lambda: x * 2**63,
        lambda: x > 300,
        lambda: 1.5 - x,
        lambda: x * 0.1,
        lambda: x * 2j,
        lambda: x / 2,
        lambda: x.add(3, alpha=2),
        lambda: x.clone().mul_(2),
        lambda: x.clone().add_(0.5),
        lambda: x.clone().copy_(1),
        lambda: torch.ops.aten.mul.Scalar(x, 3),
        lambda: torch.add(2, 3),
    ]

    def outcome(case):
        try:
            return case()
        except (RuntimeError, NotImplementedError) as error:
            return str(error)

    expected = list(map(outcome, cases))
    with forced():
        actual = list(map(outcome, cases))
    for ours, theirs in zip(actual, expected, strict=True):
        if isinstance(theirs, str):
            assert ours == theirs
        else:
            tolerance = 1e-6 if theirs.dtype == torch.float32 else 0
            torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=0, check_stride=True)
            assert ours._version == theirs._version


def test_scalars_are_read_at_each_call():
    x = torch.ones(4)
    with forced():
        sums = [x.add(x, alpha=alpha)[0].item() for alpha in (2, 0.5, 1, 0, -3, math.inf)]
    assert sums == [3, 1.5, 2, 1, -2, math.inf]
    assert aoe.stats()["generated"] == 6


def test_in_place_bumps_the_version_once():
    x = leaf(4)
    with forced():
        y = x.exp()
        assert y.add_(x) is y
        assert y._version == 1
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()
    assert "add_" in generated_ops()


ones = torch.ones


@pytest.mark.parametrize(
    "case",
    [
        lambda: ones(2, 3) @ ones(4, 5),
        lambda: ones(2, 3) @ ones(3, 5).double(),
        lambda: torch.bmm(ones(1, 2, 3), ones(2, 3, 2)),
        lambda: torch.addmm(ones(3), ones(2, 2), ones(2, 2), beta=0),
        lambda: F.conv2d(ones(1, 3, 4, 4), ones(2, 2, 3, 3)),
        lambda: F.conv2d(ones(1, 3, 2, 2), ones(2, 3, 3, 3)),
        lambda: F.conv2d(ones(1, 3, 4, 4), ones(2, 3, 3, 3), ones(3)),
        lambda: F.conv2d(ones(1, 3, 4, 4), ones(2, 3, 3, 3), stride=0),
        lambda: F.max_pool2d(ones(1, 1, 4, 4), 2, padding=2),
        lambda: ones(3) + ones(4),
        lambda: ones(3).add_(ones(2, 3)),
        lambda: ones(1).expand(3).mul_(2),
        lambda: (x := ones(5))[1:].add_(x[:-1]),
        lambda: (x := ones(3, 3)).copy_(x.t()),
        lambda: ones(3).add(ones(3), alpha=1e300),
        lambda: ones(3, 3).sum((0, 0)),
        lambda: ones(3).softmax(1),
        lambda: F.gelu(ones(3), approximate="roughly"),
        lambda: F.nll_loss(ones(2, 3), torch.tensor([0, 3])),
        lambda: F.nll_loss(ones(2, 3), torch.tensor([0, -1]), reduction="sum"),
        lambda: F.cross_entropy(ones(2, 3), torch.tensor([0, 2**32]), ones(3)),
        lambda: F.embedding(torch.tensor([-1]), ones(3, 2)),
    ],
)
def test_pytorch_raises_its_own_errors(case):
    with pytest.raises((RuntimeError, IndexError)) as plain:
        case()
    with forced(), pytest.raises(plain.type, match=re.escape(str(plain.value).splitlines()[0])):
        case()


def test_an_operand_may_be_the_tensor_updated():
    check(lambda x: x.mul_(x), torch.randn(5, 7), ops="mul_")


def test_negated_conjugated_and_zero_views_give_pytorchs_results():
    x = torch.randn(3, 4)
    z = torch.randn(3, 3, dtype=torch.complex64)

    def results():
        negated, zero = torch._neg_view(x), torch._efficientzerotensor((3, 4))
        return [
            negated.t().contiguous(),
            torch.empty(4, 3).copy_(negated.t()),
            negated @ x.t(),
            z.conj() @ z,
            z.conj().imag + x[:, :3],
            torch.empty(4, 3).t().copy_(zero),
            x + zero,
        ]

    expected = results()
    with forced():
        actual = results()
    torch.testing.assert_close(actual, expected)


def test_subclasses_autocast_and_other_devices():
    class Tagged(torch.Tensor):
        pass

    x = torch.randn(4, 4)

    def results():
        with torch.autocast("cpu"):
            half = F.linear(x, x, x[0])
        with torch.device("meta"):
            on_cpu = x @ x
        return [
            x.as_subclass(Tagged) @ x,
            half,
            on_cpu,
            (x.to_sparse() @ x),
            x.to("meta") @ x.to("meta"),
        ]

    expected = results()
    with forced():
        actual = results()
    assert list(map(type, actual)) == list(map(type, expected))
    torch.testing.assert_close(actual, expected)
    assert missed_because("Tagged")


def test_double_backward_and_vmap():
    def penalty(x, w):
        (slope,) = torch.autograd.grad(F.conv2d(x, w).tanh().sum(), x, create_graph=True)
        return slope * slope

    check(penalty, leaf(2, 2, 5, 5), leaf(3, 2, 2, 2), ops="convolution convolution_backward")
    check(torch.vmap(torch.mm), torch.randn(3, 4, 5), torch.randn(3, 5, 2), ops="bmm")


class Products(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        """A product, and how many calls have run on generated kernels after it."""
        return torch.ones(64, 64) @ torch.ones(64, 64), aoe.stats()["generated"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_loader_that_forks_after_kernels_ran_uses_pytorchs():
    with forced():
        expected, generated = Products()[0]
        loader = torch.utils.data.DataLoader(
            Products(), None, num_workers=1, multiprocessing_context="fork", timeout=300
        )
        assert [(torch.equal(y, expected), count) for y, count in loader] == [(True, generated)] * 2
    assert "mm" in generated_ops()


def test_a_missing_compiler_warns_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("CC", str(tmp_path / "no-compiler"))
    expected = trainer()()
    with pytest.warns(RuntimeWarning, match="precompile_only") as caught, forced():
        assert torch.equal(trainer()(), expected)
    assert len(caught) == 1
    assert aoe.stats()["generated"] == 0


def test_a_missing_bank_warns(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNE_BANK_PATH", str(tmp_path / "absent"))
    with pytest.warns(RuntimeWarning, match="TUNE_BANK_PATH"):
        aoe.enable()
    assert trainer()().isfinite()


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("AOE_WINOGRAD", "perhaps")
    with pytest.raises(ValueError, match="AOE_WINOGRAD"):
        aoe.enable()
