"""What `torch.compile(..., backend="aoe")` computes, and what it leaves to PyTorch."""

import copy
import warnings

import pytest
import torch
import torch.nn.functional as F
from networks import Branches, convnet, flat_gradients, tiny_bert
from oracle import (
    assert_close,
    check_compiled,
    check_module,
    clear_stats,
    compiled,
    kernel_values,
    leaf,
    miss_reasons,
    missed,
)
from torch import nn

import aoe

pytestmark = pytest.mark.usefixtures("graph_mode")

COUNTER = {"add", "copy_"}  # These update a batch norm's count of batches, an integer.


def test_a_convolutional_network_is_one_forward_and_one_backward_region(tmp_path):
    aoe.set_context(save_graphs=True, save_graphs_path=tmp_path / "text")
    model = Branches()
    x = leaf(3, 3, 10, 10, channels_last=True)
    gradients = check_module(model, x)
    assert missed() == COUNTER
    assert [g.stride() for g in gradients[1:]] == [p.stride() for p in model.parameters()]
    regions = sorted(path.parent.name.split("-")[-1] for path in tmp_path.glob("text/*/region-*"))
    assert regions == ["backward", "forward"]


def test_an_encoder_layer():
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
    check_module(layer, leaf(3, 5, 16))
    assert not missed()
    with torch.no_grad():
        check_module(layer.eval(), torch.randn(3, 5, 16))
    assert not missed()


def test_bert_gives_the_same_with_dropout_on_kernels_and_on_pytorch():
    model = tiny_bert()
    run = compiled(model)
    mask = torch.arange(7) < torch.tensor([[7], [4]])
    batch = {"input_ids": torch.randint(50, (2, 7)), "labels": torch.tensor([0, 1])}

    def gradients(seed):
        torch.manual_seed(seed)
        return flat_gradients(run(**batch, attention_mask=mask.long()).loss, model)

    ours = gradients(0)
    stats = aoe.stats()
    assert stats["generated"] > 4 * stats["fallback"]
    assert not missed() & {"dropout", "attention", "addmm", "mm", "select_backward"}
    assert torch.equal(ours, gradients(0))
    assert not torch.allclose(ours, gradients(1))
    aoe.set_context(precompile_only=True)
    assert_close(ours, gradients(0).double())
    assert aoe.stats()["generated"] == 3 * stats["generated"]


def test_dropout_has_the_right_rate_and_the_same_mask_in_its_gradient():
    drop = compiled(lambda x: (F.dropout(x, 0.25), F.dropout(x, 0.25), F.dropout(x, 1.0)))
    x = torch.ones(200, 200, requires_grad=True)
    first, second, nothing = drop(x)
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.75])
    assert (first > 0).float().mean().item() == pytest.approx(0.75, abs=0.01)
    assert (first == second).float().mean().item() == pytest.approx(0.625, abs=0.01)
    assert not nothing.any()
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)
    assert not torch.equal(drop(x)[0], first)
    assert "dropout" not in missed()


def test_pytorch_gets_the_strides_that_it_was_traced_with():
    def function(x, w):
        y = F.conv2d(x, w, padding=1).relu()
        ordered = y.view(2, -1).sort().values.view_as(y)
        return F.conv2d(ordered + y, w).flip(2), y[:, 1:].transpose(2, 3), y.detach()

    check_compiled(function, leaf(2, 4, 5, 6), leaf(4, 4, 3, 3))
    assert missed() >= {"sort", "flip"}
    assert not missed() & {"convolution", "convolution_backward"}


def test_sliced_and_expanded_inputs_through_views_and_concatenations():
    def function(sliced, spread):
        y = sliced[1:, ::2].t() * spread[:3, 0, None]
        y = torch.cat([y, y.new_zeros(0), F.pad(y[:, 1:], (2, -1), value=3.0)], 1)
        y[1] = -y[0]
        return torch.stack([y, y * (y > 0)], 1), sliced.unfold(1, 3, 2).sum(2)

    sliced = torch.randn(6, 9)[1:, 2:8].requires_grad_()
    check_compiled(function, sliced, torch.randn(4, 1).expand(4, 5))
    assert not missed() & {"cat", "stack", "constant_pad_nd", "select_scatter", "gt", "mul", "sum"}


def test_inputs_change_in_place_and_results_do_not_share_memory():
    def function(a, b):
        old = a.clone()
        a.copy_(b.t() @ a)
        b[0].add_(old[1])
        return old, old.clone(), a

    check_compiled(function, torch.randn(3, 3), torch.randn(3, 3))
    a = torch.randn(3, 3)
    first, second, third = compiled(function)(a, torch.randn(3, 3))
    assert third is a
    assert a._version > 0
    assert len({first.data_ptr(), second.data_ptr(), a.data_ptr()}) == 3


def test_other_dtypes_empty_tensors_and_sizes_that_depend_on_data():
    def function(x, wide, none):
        chosen = x.exp()[x > 0]
        return (chosen * 2).sum() + x.tanh(), wide @ wide, none @ x, torch.tensor([1.0]) + x

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        check_compiled(function, torch.randn(3, 3), torch.randn(2, 2).double(), torch.ones(0, 3))
    assert miss_reasons() >= {"a tensor is float64, not float32", "a tensor is empty"}
    assert not missed() & {"exp", "tanh"}


def test_indices_out_of_range_raise():
    table = torch.randn(4, 3)
    loss = compiled(lambda ids, labels: F.cross_entropy(F.embedding(ids, table), labels))
    ids, labels = torch.tensor([0, 3]), torch.tensor([2, -100])
    assert_close(loss(ids, labels), F.cross_entropy(table[ids].double(), labels))
    assert not missed()
    with pytest.raises(IndexError):
        loss(ids + 1, labels)
    with pytest.raises(IndexError, match="Target 3 is out of bounds"):
        loss(ids, ids)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference_notices_that_weights_changed(mode):
    with mode():
        model, twin = convnet().eval(), convnet().eval()
        x = torch.randn(4, 3, 8, 8)
        run, run_twin = compiled(model), compiled(twin)
        for change in (
            lambda: model[0].weight[0, 0].mul_(2),
            lambda: model[1].running_var.data.add_(1),
            lambda: model[6].weight.data[1, 1].fill_(5),
            lambda: setattr(model[0].weight, "data", torch.randn(8, 3, 3, 3)),
            lambda: model.load_state_dict(convnet().state_dict()),
            lambda: None,
        ):
            for each, original in ((run, model), (run_twin, twin)):
                assert_close(each(x), copy.deepcopy(original).double()(x.double()))
            change()
    assert aoe.stats()["generated"] > 0


def test_a_change_to_one_element_of_a_large_weight_is_seen_however_it_was_made():
    layer, x = nn.Linear(1024, 1024), torch.randn(2, 1024)

    def fused_step(weight):
        weight.grad = torch.zeros_like(weight)
        weight.grad[9] = 1
        torch.optim.SGD([weight], lr=1, fused=True).step()

    run = compiled(layer)
    with torch.no_grad():
        for change in (
            lambda w: w[7, 77].add_(9),
            lambda w: w.data[5].zero_(),
            lambda w: w.detach().numpy().__setitem__((700, 300), 9),
            fused_step,
        ):
            before = run(x)
            change(layer.weight)
            assert_close(run(x), layer(x).double())
            assert not torch.equal(run(x), before)


def test_frozen_weights_are_folded_and_packed_once_for_each_module():
    model, twin, x = convnet().eval(), convnet().eval(), torch.randn(4, 3, 8, 8)

    def check(module, **options):
        run = torch.compile(module, backend="aoe", options=options)
        assert_close(run(x), copy.deepcopy(module).double()(x.double()))

    with torch.no_grad():
        check(model, freeze=True)
        check(twin, freeze=True)
        assert "conv+add+relu" in kernel_values("op")
        model.load_state_dict(convnet().state_dict())
        check(model, freeze=True)
        # A frozen graph in PyTorch's cache must not serve a model that is not frozen.
        torch.compiler.reset()
        check(model)
        model[0].weight.data[0, 0] *= 2
        check(model)


def test_other_options_are_refused():
    for options, cause in (({"freezing": True}, "no option but"), ({"freeze": "no"}, "True or")):
        with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=cause):
            torch.compile(torch.relu, backend="aoe", options=options)(torch.ones(2))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.optim.SGD, {"momentum": 0.9, "weight_decay": 0.1}),
        (torch.optim.Adam, {"foreach": False}),
        (torch.optim.AdamW, {"foreach": True}),
    ],
)
def test_a_compiled_optimizer_step_is_fused(kind, options):
    ours = [nn.Parameter(torch.randn(shape)) for shape in ((5, 7), (9,))]
    exact = [nn.Parameter(p.detach().double()) for p in ours]
    optimizer, oracle = kind(ours, lr=0.1, **options), kind(exact, lr=0.1, **options)
    step = compiled(optimizer.step)
    for _ in range(3):
        for mine, theirs in zip(ours, exact, strict=True):
            mine.grad = torch.randn_like(mine)
            theirs.grad = mine.grad.double()
        clear_stats()
        step()
        oracle.step()
    for mine, theirs in zip(ours, exact, strict=True):
        assert_close(mine.detach(), theirs.detach())
    assert not missed()
    assert [k["calls"] for k in aoe.stats()["kernels"] if k["call"].endswith("5x7")] == [1]


def test_large_activations_are_freed_and_reused_in_the_right_order():
    def function(x, w):
        for _ in range(3):
            x = (x @ w).tanh() + x
        return x

    x, w = leaf(40_000, 16), leaf(16, 16)
    w.data /= 8
    check_compiled(function, x, w)
    run = compiled(function)
    first, second = run(x, w).sum(), run(x * 2, w).sum()
    kept = torch.autograd.grad(first, x, retain_graph=True)[0]
    torch.autograd.grad(second, x)
    assert torch.equal(kept, torch.autograd.grad(first, x)[0])


def test_a_missing_compiler_warns_once(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(tmp_path / "no-compiler"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check_compiled(lambda x, w: (x @ w).relu(), leaf(3, 4), leaf(4, 5))
    (warning,) = (w for w in caught if w.category is RuntimeWarning)
    assert "no-compiler" in str(warning.message)
    assert aoe.stats()["generated"] == 0


def test_a_missing_bank_warns_and_the_defaults_run(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNE_BANK_PATH", str(tmp_path / "absent"))
    with pytest.warns(RuntimeWarning, match="without a bank"):
        check_compiled(lambda x, w: (x @ w).relu(), torch.randn(3, 4), torch.randn(4, 5))
    assert [kernel["source"] for kernel in aoe.stats()["kernels"]] == ["default"]
