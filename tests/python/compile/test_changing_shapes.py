"""Lengths that change every step use buckets in both modes, or else only a few are compiled."""

import copy
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from command_line import NO_RACE, export_entries, import_entries, run, subgraphs_in
from networks import flat_gradients, tiny_bert
from oracle import (
    assert_close,
    clear_stats,
    copy_as,
    evaluate,
    forced,
    kernel_values,
    leaf,
    miss_reasons,
    missed,
)
from torch import nn

import aoe
from aoe import _core
from aoe._compile import compiled_graph, shapes

pytestmark = pytest.mark.usefixtures("graph_mode")


def test_bert_with_dropout_compiles_nothing_for_a_new_length(kernel_cache):
    model = tiny_bert()
    forward = torch.compile(model, backend="aoe")

    def gradients(tokens):
        torch.manual_seed(tokens)
        mask = torch.arange(tokens) < torch.tensor([[tokens], [4]])
        batch = {"input_ids": torch.randint(50, (2, tokens)), "labels": torch.tensor([0, 1])}
        for tensor in (batch["input_ids"], mask := mask.long()):
            torch._dynamo.maybe_mark_dynamic(tensor, 1)
        return flat_gradients(forward(**batch, attention_mask=mask).loss, model)

    gradients(21)
    warm, libraries = kernel_values("key"), set(kernel_cache.glob("**/*.so"))
    clear_stats()
    ours = {tokens: gradients(tokens) for tokens in (18, 32, 27)}
    assert kernel_values("key") == warm
    assert set(kernel_cache.glob("**/*.so")) == libraries
    assert not missed() & {"dropout", "attention", "addmm", "mm", "native_layer_norm"}
    assert aoe.stats()["generated"] > 4 * aoe.stats()["fallback"]

    # With precompile_only the graph runs on PyTorch, with the same dropout masks.
    aoe.set_context(precompile_only=True)
    for tokens, gradient in ours.items():
        assert_close(gradient, gradients(tokens).double())


class Block(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(12, 20), nn.GELU(), nn.LayerNorm(20))

    def forward(self, x):
        return super().forward(x).mean(1).square().sum()


def check_block(model, forward, tokens):
    x = torch.randn(4, tokens, 12)
    exact = copy.deepcopy(model).double()
    assert_close(flat_gradients(forward(x), model), flat_gradients(exact(x.double()), exact))


def dump_steps(graphs, model, forward):
    for step, tokens in enumerate((17, 23)):
        with aoe.dump(graphs, append=step > 0):
            flat_gradients(forward(torch.randn(4, tokens, 12)), model)


def test_a_dump_of_two_lengths_tunes_the_kernels_of_a_third(graphs, tmp_path):
    model = Block()
    dump_steps(graphs, model, torch.compile(model, backend="aoe", dynamic=True))
    run("--dump_path", graphs, "--max_trials=2", "--report", tmp_path / "report.json")
    torch.compiler.reset()
    clear_stats()
    check_block(model, torch.compile(model, backend="aoe", dynamic=True), 19)
    assert not missed()
    assert kernel_values("source") == {"exact"}


def test_eager_mode_uses_a_winning_bucket_for_all_its_lengths(graphs, tmp_path, kernel_cache):
    model = Block()
    dump_steps(graphs, model, model)
    (tmp_path / "ops.json").write_text('{"tune_ops_type": ["matmul", "native_layer_norm"]}')
    flags = ["--tune_ops_file", tmp_path / "ops.json", "--report", tmp_path / "report.json"]
    run("--dump_path", graphs, "--max_trials=2", *flags)
    report = subgraphs_in(tmp_path / "report.json")
    assert len(report) == 3
    assert all(row["framework_us"] > 0 for row in report)

    # The races' results depend on the machine, so add later verdicts in which AOE wins.
    won = {"our_us": 1, "framework_us": 1000}
    verdicts = [entry for entry in export_entries() if entry["kind"] == "verdict"]
    import_entries(verdict | won | {"id": "7" + verdict["id"][1:]} for verdict in verdicts)

    libraries = set(kernel_cache.glob("**/*.so"))
    aoe.enable()
    for tokens in (18, 29, 32):
        check_block(model, model, tokens)
    assert kernel_values("key") == {row["key"] for row in report}
    assert aoe.stats()["generated"] == 3 * 3
    check_block(model, model, 33)
    assert aoe.stats()["generated"] == 3 * 3
    assert set(kernel_cache.glob("**/*.so")) == libraries


def test_an_eager_dump_tunes_buckets_for_graph_mode(graphs, tmp_path):
    model = Block()
    dump_steps(graphs, model, model)
    flags = ["--for=graph", "--auto_tune_mode=NO_TUNE", "--report", tmp_path / "report.json"]
    run("--dump_path", graphs, *flags, *NO_RACE)
    tuned = {row["key"] for row in subgraphs_in(tmp_path / "report.json")}
    check_block(model, torch.compile(model, backend="aoe", dynamic=True), 19)
    products = {key for key in kernel_values("key") if key.startswith("matmul")}
    assert len(products) == 2
    assert products <= tuned


def attend(q, kv):
    return F.scaled_dot_product_attention(q, kv, 2 * kv, is_causal=True, enable_gqa=True)


def check_attention(forward, tokens):
    inputs = leaf(2, 4, tokens, 8), leaf(2, 2, tokens, 8)
    expected = evaluate(attend, [copy_as(x, torch.float64) for x in inputs])
    for ours, exact in zip(evaluate(forward, inputs), expected, strict=True):
        assert_close(ours, exact)


def test_one_attention_kernel_and_one_gradient_serve_a_bucket_of_lengths():
    forward = torch.compile(attend, backend="aoe", dynamic=True)
    for tokens in (17, 32, 21, 30):
        check_attention(forward, tokens)
    assert not missed()
    assert sum(key.startswith("attention") for key in kernel_values("key")) == 2


@pytest.mark.slow
def test_eager_mode_tunes_attention_for_lengths_that_it_has_not_seen(graphs, tmp_path):
    for step, tokens in enumerate((17, 23)):
        with aoe.dump(graphs, append=step > 0):
            evaluate(attend, (leaf(2, 4, tokens, 8), leaf(2, 2, tokens, 8)))
    report = tmp_path / "report.json"
    run("--dump_path", graphs, "--max_trials=1", "--report", report, *NO_RACE)
    tuned = {row["key"] for row in subgraphs_in(report) if row["key"].startswith("attention")}
    assert len(tuned) == 2
    with forced():
        for tokens in (18, 31):
            check_attention(attend, tokens)
    assert {key for key in kernel_values("key") if key.startswith("attention")} == tuned


class Stack(nn.Module):
    """Residual layers, one of which has another factor. The first weight is used at both ends."""

    def __init__(self, dropout):
        super().__init__()
        self.ends = nn.Linear(6, 6)
        self.layers = nn.ModuleList(nn.Linear(6, 6) for _ in range(14))
        self.dropout = nn.Dropout(dropout)

    def forward(self, x):
        x = skipped = self.ends(x)
        for index, layer in enumerate(self.layers):
            gate, value = self.dropout(layer(x)).chunk(2, -1)
            mixed = torch.cat([F.silu(gate) * value, value.flip(1)], -1).transpose(0, 1)
            x = x + (0.5 if index == 12 else 0.25) * mixed.tanh().transpose(0, 1) / x.shape[1]
            if index == 4:
                middle = x[:, 1:]
        return self.ends(x + skipped), middle


@pytest.mark.parametrize("dropout", [0.0, pytest.param(0.3, marks=pytest.mark.slow)])
def test_a_new_length_plans_repeated_layers_once(monkeypatch, dropout):
    plans = mock.Mock(wraps=_core.GraphPlan)
    monkeypatch.setattr(_core, "GraphPlan", plans)
    model = Stack(dropout)
    forward = torch.compile(model, backend="aoe", dynamic=True)

    def results(forward, model, x):
        torch.manual_seed(1)
        y, middle = forward(x)
        return y.detach(), middle.detach(), flat_gradients(y.sum() + middle.square().sum(), model)

    exact = copy.deepcopy(model).double()
    for tokens in (9, 11):
        x = torch.randn(3, tokens, 6)
        plans.reset_mock()
        clear_stats()
        ours = results(forward, model, x)
        planned = sum(call.args[0].calls for call in plans.call_args_list)
        assert planned < 0.6 * (aoe.stats()["generated"] + aoe.stats()["fallback"])
        if dropout:  # Only a compiled graph has the same masks. This one is not cut.
            aoe.set_context(max_device_memory="1GB")
        expected = results(forward, model, x) if dropout else results(exact, exact, x.double())
        aoe.set_context(max_device_memory=None)
        for actual, wanted in zip(ours, expected, strict=True):
            assert_close(actual, wanted.double())


def test_few_sizes_are_compiled_where_no_bucket_fits(monkeypatch):
    monkeypatch.setattr(shapes, "FREE_BUCKET_COMPILES", 1)
    forward = torch.compile(lambda x: x @ x.T, backend="aoe", dynamic=True)
    for tokens in range(5, 15):
        x = torch.randn(tokens, 4)
        assert_close(forward(x), x.double() @ x.double().T)
    assert len(kernel_values("key")) <= 3
    assert miss_reasons() == {shapes.TOO_RARE}


@pytest.mark.slow
def test_a_convolutional_network_compiles_nothing_for_a_new_image_size():
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, 2, 1, bias=False), nn.BatchNorm2d(16), nn.Tanh(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 16, 3, 1, 1), nn.GroupNorm(4, 16), nn.Conv2d(16, 16, 3, groups=16)),
        nn.ConvTranspose2d(16, 2, 2, 2),
    )
    exact, forward = copy.deepcopy(model).double(), torch.compile(model, backend="aoe")

    def check_size(height, width):
        x = torch.randn(2, 3, height, width)
        expected = flat_gradients(exact(x.double()).square().sum(), exact)
        for axis in (2, 3):
            torch._dynamo.mark_dynamic(x, axis)
        assert_close(flat_gradients(forward(x).square().sum(), model), expected)

    check_size(56, 57)
    warm = kernel_values("key")
    clear_stats()
    check_size(61, 52)
    check_size(54, 63)
    assert kernel_values("key") == warm
    assert missed() == {"add", "copy_"}  # The batch norm counts its batches.


@pytest.mark.slow
def test_3d_convolutions_compile_nothing_for_a_new_volume_size():
    model = nn.Sequential(nn.Conv3d(2, 8, 3, 1, 1), nn.Tanh(), nn.ConvTranspose3d(8, 2, 2, 2))
    exact, forward = copy.deepcopy(model).double(), torch.compile(model, backend="aoe")
    keys = []
    for size in [(10, 11, 12), (11, 12, 13), (12, 13, 10)]:
        x = torch.randn(1, 2, *size)
        expected = flat_gradients(exact(x.double()).square().sum(), exact)
        for axis in (2, 3, 4):
            torch._dynamo.mark_dynamic(x, axis)
        assert_close(flat_gradients(forward(x).square().sum(), model), expected)
        keys.append({key for key in kernel_values("key") if key.startswith("conv")})
    assert keys[0] == keys[-1]
    assert not missed()


@pytest.mark.parametrize(
    "options",
    [
        {"scale_factor": 2},
        pytest.param({"scale_factor": 2, "mode": "bilinear"}, marks=pytest.mark.slow),
        pytest.param(
            {"scale_factor": 1.9, "mode": "bilinear", "align_corners": True}, marks=pytest.mark.slow
        ),
    ],
)
def test_upsampling_compiles_nothing_for_a_new_image_size(options):
    def function(x):
        return F.interpolate(x, **options)

    forward = torch.compile(function, backend="aoe")
    for size in [(9, 14), (13, 11), (16, 10)]:
        x = leaf(2, 5, *size)
        for axis in (2, 3):
            torch._dynamo.mark_dynamic(x, axis)
        expected = evaluate(function, [copy_as(x, torch.float64)])
        for ours, exact in zip(evaluate(forward, [x]), expected, strict=True):
            assert_close(ours, exact)
    assert sum(key.startswith("resample") for key in kernel_values("key")) == 2
    assert not missed()


def test_a_convolution_compiles_few_of_its_shapes():
    weight = torch.randn(4, 3, 3)
    forward = torch.compile(lambda x: F.conv1d(x, weight), backend="aoe")
    for batch in [*range(2, 9), 8]:
        x = torch.randn(batch, 3, 9)
        assert_close(forward(x), F.conv1d(x.double(), weight.double()))
    assert sum(key.startswith("conv") for key in kernel_values("key")) == 4
    assert miss_reasons() == {shapes.TOO_RARE}


def test_old_programs_are_evicted_and_the_commonest_shape_gets_exact_kernels(monkeypatch):
    monkeypatch.setattr(compiled_graph, "MAX_PROGRAMS", 2)
    monkeypatch.setattr(_core, "GraphPlan", mock.Mock(wraps=_core.GraphPlan))
    weight = leaf(6, 4)
    forward = torch.compile(lambda x: x @ weight, backend="aoe")

    def check(rows):
        x = torch.randn(rows, 6)
        torch._dynamo.maybe_mark_dynamic(x, 0)
        assert_close(forward(x).detach(), x.double() @ weight.detach().double())

    for rows in (9, 10, 9, 11, 9, 10):
        check(rows)
    # 11 evicted 10, which was the least recently used, so 10 was planned twice.
    assert _core.GraphPlan.call_count == 4
    assert [kernel["calls"] for kernel in aoe.stats()["kernels"]] == [6]
    assert aoe.stats()["generated"] == 6
    for _ in range(shapes.MIN_CALLS_TO_DOMINATE):
        check(13)
    assert ["upto" in kernel["key"] for kernel in aoe.stats()["kernels"]] == [True, False]
