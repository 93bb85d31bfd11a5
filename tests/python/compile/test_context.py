"""`aoe.set_context`, and dumping and tuning for graph mode."""

import json

import pytest
import torch
import torch._functorch.config
from command_line import run
from dumps import dumped_keys, dumped_tasks
from networks import Branches, trainer
from oracle import assert_close, compiled, kernel_values
from torch import nn
from torch._dynamo.utils import counters

import aoe

pytestmark = pytest.mark.usefixtures("graph_mode")


def dense(x, w):
    return (x @ w).relu()


def run_dense(function=None):
    x, w = torch.randn(8, 16), torch.randn(16, 24)
    assert_close((function or compiled(dense))(x, w), dense(x.double(), w.double()))


def test_defaults_and_round_trip(tmp_path):
    assert aoe.get_context("auto_tune_mode") == "NO_TUNE"
    assert aoe.get_context("enable_reduce_precision") is False
    aoe.set_context(auto_tune_mode="ga, rl", save_graphs_path=tmp_path, max_device_memory="1.5GB")
    assert aoe.get_context("auto_tune_mode") == "GA,RL"
    assert aoe.get_context("save_graphs_path") == str(tmp_path)
    assert aoe.get_context("max_device_memory") == "1.5GB"
    with pytest.raises(ValueError, match="colour"):
        aoe.get_context("colour")


@pytest.mark.parametrize(
    ("key", "value", "error"),
    [
        ("mode", 0, ValueError),
        ("auto_tune_mode", "SA", ValueError),
        ("auto_tune_mode", None, TypeError),
        ("device_target", "Ascend", ValueError),
        ("device_id", 1, ValueError),
        ("device_id", False, TypeError),
        ("save_graphs", 1, TypeError),
        ("save_graphs_path", "", ValueError),
        ("graph_kernel_flags", "--opt_level=7", ValueError),
        ("max_device_memory", "8", ValueError),
        ("max_device_memory", 8, TypeError),
        ("time_budget", float("nan"), ValueError),
    ],
)
def test_a_bad_setting_is_named_and_nothing_is_set(key, value, error):
    with pytest.raises(error, match=key):
        aoe.set_context(precompile_only=True, **{key: value})
    assert aoe.get_context("precompile_only") is False


def test_the_flags_win_over_enable_graph_kernel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    aoe.set_context(enable_graph_kernel=False)
    function = compiled(dense)
    run_dense(function)
    assert kernel_values("op") == {"matmul", "relu"}
    aoe.set_context(graph_kernel_flags="--opt_level=1 --dump_as_text")
    run_dense(function)
    assert "matmul+relu" in kernel_values("op")
    assert len(list(tmp_path.glob("graph_kernel_dump/*/region-0/*.c"))) == 1


def test_precompile_only_fills_the_cache_for_a_machine_without_a_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    aoe.set_context(precompile_only=True)
    layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AvgPool2d(6), nn.Flatten(), nn.Linear(4, 5)
    step = trainer(compiled(nn.Sequential(*layers)))
    step()
    assert aoe.stats()["generated"] == 0
    monkeypatch.setenv("CC", str(tmp_path / "no-compiler"))
    aoe.set_context(precompile_only=False)
    before = aoe.stats()["fallback"]
    step()
    assert aoe.stats()["generated"] > 0
    assert aoe.stats()["fallback"] == before


def test_a_graph_beyond_the_memory_limit_stays_with_pytorch():
    aoe.set_context(max_device_memory="1KB")
    with pytest.warns(RuntimeWarning, match="max_device_memory"):
        run_dense()
    assert aoe.stats()["generated"] == 0


@pytest.mark.skipif(
    not hasattr(torch._functorch.config, "force_autograd_cache"),
    reason="this PyTorch caches only Inductor's graphs",
)
def test_the_compile_cache_serves_only_the_same_model(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))

    def hits(slope, **context):
        torch._dynamo.reset()
        aoe.set_context(**{"save_compile_cache": True, "load_compile_cache": True, **context})
        before = counters["aot_autograd"]["autograd_cache_hit"]
        x = torch.tensor([-1.0, 2.0], requires_grad=True)
        y = compiled(nn.Sequential(nn.LeakyReLU(slope)))(x)
        assert y.tolist() == [-slope, 2]
        assert torch.autograd.grad(y.sum(), x)[0].tolist() == [slope, 1]
        return counters["aot_autograd"]["autograd_cache_hit"] - before

    assert hits(0.5, save_compile_cache=False) == 0
    assert [hits(0.5), hits(0.5), hits(0.25)] == [0, 1, 0]
    assert hits(0.5, load_compile_cache=False) == 0


def test_either_kind_of_dump_has_the_keys_that_are_looked_up(tmp_path):
    model = Branches(dropout=0.2)
    with aoe.dump(tmp_path / "eager"):
        trainer(model)()
    step = trainer(compiled(model))
    aoe.set_aoe(tmp_path / "graph")
    step()
    assert dumped_keys(tmp_path / "graph", fused=True) == kernel_values("key")
    assert dumped_keys(tmp_path / "eager", fused=True) >= kernel_values("key")
    assert json.loads((tmp_path / "graph/aoe-rank0-manifest.json").read_text())["mode"] == "graph"
    for_eager = dumped_tasks(tmp_path / "graph")
    assert any(task["ops"] == ["aten.convolution.default"] for task in for_eager)

    with torch.no_grad():
        x = torch.randn(4, 3, 8, 8)
        with aoe.dump(tmp_path / "inference"):
            model.eval()(x)
        before = kernel_values("key")
        compiled(model)(x)
    assert dumped_keys(tmp_path / "inference", fused=True) >= kernel_values("key") - before != set()


def test_a_compiled_optimizer_ends_the_dumped_step(graphs):
    weight = nn.Parameter(torch.ones(6))
    weight.grad = torch.ones(6)
    step = compiled(torch.optim.SGD([weight], lr=0.25).step)
    aoe.set_aoe(graphs)
    step()
    assert dumped_keys(graphs, fused=True) == kernel_values("key") != set()
    step()
    assert weight.tolist() == [0.5] * 6


def test_a_tuned_dump_gives_exact_hits(graphs, tmp_path):
    with aoe.dump(graphs):
        run_dense()
    assert kernel_values("source") == {"default"}
    flags = ["--dump_path", graphs, "--max_trials=2", "--report", tmp_path / "report.json"]
    run(*flags)
    torch._dynamo.reset()
    run_dense()
    assert "exact" in kernel_values("source")


def test_auto_tune_mode_tunes_what_the_bank_lacks(capfd):
    aoe.set_context(auto_tune_mode="GA", max_trials=2)
    run_dense()
    assert kernel_values("source") == {"exact"}
    assert "tuning" in capfd.readouterr().err
    torch._dynamo.reset()
    run_dense()
    assert "tuning" not in capfd.readouterr().err
