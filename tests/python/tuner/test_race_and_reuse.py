"""The race worker, and the whole path from a dump through the tuner to reuse."""

import copy
import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from command_line import ROOT, export_entries, import_entries, run, subgraphs_in
from dumps import dumped_tasks
from networks import trainer
from oracle import assert_close, forced, kernel_values, missed_because
from torch import nn

import aoe
from aoe._race import synthetic

EXAMPLES = ROOT / "examples"


def request(task, *kernels):
    return {
        "call": json.loads(task["call"]),
        "part": task["part"],
        "threads": torch.get_num_threads(),
        "seconds": 0,
        "kernels": list(map(str, kernels)),
    }


def test_the_worker_answers_every_line(graphs, tmp_path, monkeypatch):
    x = torch.randn(50)

    def compiled(function):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / function.__name__))
        with forced():
            function(x)
        (library,) = (tmp_path / function.__name__).glob("**/*.so")
        return library

    with aoe.dump(graphs):
        x.relu_()
    (task,) = dumped_tasks(graphs)
    unlisted = request(task)
    unlisted["call"]["op"] = "aten.from_file.default"
    lines = [
        "not JSON",
        json.dumps(unlisted),
        json.dumps(request(task)),
        json.dumps(request(task, compiled(torch.relu), compiled(torch.neg), tmp_path / "absent")),
    ]
    done = subprocess.run(
        [sys.executable, "-m", "aoe._race"],
        input="\n".join(lines),
        capture_output=True,
        text=True,
        check=True,
    )
    greeting, garbled, refused, alone, race = map(json.loads, done.stdout.splitlines())
    assert greeting == {"protocol": 2, "framework": torch.__version__}
    assert "JSON" in garbled["error"]
    assert "has no kernel" in refused["error"]
    assert min(alone["framework_us"]) > 0
    assert alone["kernels"] == []
    right, wrong, absent = race["kernels"]
    assert len(right["us"]) == len(race["framework_us"]) >= 3
    assert "differs from PyTorch's" in wrong["error"]
    assert "absent" in absent["error"]


def test_every_task_can_be_replayed_on_made_up_tensors(graphs):
    encoder = nn.Sequential(nn.Embedding(9, 8), nn.TransformerEncoderLayer(8, 2, 16, dropout=0))
    step = trainer(optimizer=torch.optim.AdamW)
    with aoe.dump(graphs):
        step()
        F.avg_pool2d(encoder(torch.randint(9, (4, 2))), 2).softmax(-1).mean().backward()
    tasks = dumped_tasks(graphs)
    assert len({op for task in tasks for op in task["ops"]}) > 25
    for task in tasks:
        made_up = synthetic.isolated_call(task["call"], task["part"])
        first = [output.clone() for output in made_up.outputs()]
        assert all(output.isfinite().all() for output in first), task["key"]
        assert max(map(synthetic.relative_error, made_up.outputs(), first)) < 1e-6, task["key"]


def convolve():
    torch.manual_seed(0)
    tensors = [torch.randn(shape, requires_grad=True) for shape in ((4, 3, 9, 9), (8, 3, 3, 3), 8)]
    y = F.conv2d(*tensors).relu()
    return [y, *torch.autograd.grad(y, tensors, torch.randn(y.shape))]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, kernel_cache):
    """The exported entries of a bank that was tuned and raced on `convolve`."""
    work = tmp_path_factory.mktemp("tuned")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TUNE_BANK_PATH", str(work))
        patch.setenv("AOE_BUILTIN_BANK_PATH", str(tmp_path_factory.mktemp("builtin")))
        patch.setenv("XDG_CACHE_HOME", str(kernel_cache))
        with aoe.dump(work / "graphs"):
            convolve()
        flags = ["--threads=1", "--max_trials=3", f"--python={sys.executable}"]
        run("--dump_path", work / "graphs", *flags, "--report", work / "report.json")
        entries = export_entries()
    report = subgraphs_in(work / "report.json")
    assert len(report) == 6
    assert all(row["framework_us"] > 0 for row in report)
    return entries


def enable_with(tuned, winners):
    """The races' results depend on the machine, so this rewrites them: AOE wins `winners`."""
    entries = copy.deepcopy(tuned)
    for entry in entries:
        if entry["kind"] == "verdict":
            won = entry["family"].split(".")[0] in winners
            entry["our_us"], entry["framework_us"] = (1, 100) if won else (100, 1)
    import_entries(entries)
    torch.set_num_threads(1)
    aoe.enable()


def generated():
    assert kernel_values("source") <= {"exact"}
    return {entry["key"].split(".")[0] for entry in aoe.stats()["kernels"]}


@pytest.mark.parametrize(
    ("winners", "used"),
    [
        ("", ""),
        ("conv relu conv_input_grad sum", "conv relu conv_input_grad"),
        ("conv_weight_grad", "conv_weight_grad"),
        ("conv_weight_grad sum", "conv_weight_grad sum"),
    ],
)
def test_only_winners_are_used(tuned, winners, used):
    expected = convolve()
    enable_with(tuned, winners.split())
    for ours, theirs in zip(convolve(), expected, strict=True):
        assert_close(ours, theirs)
    assert generated() == set(used.split())
    assert missed_because("won the race")
    assert "aten.threshold_backward.default" not in {miss["op"] for miss in aoe.stats()["misses"]}


def test_another_thread_count_is_a_miss(tuned):
    enable_with(tuned, ["conv"])
    torch.set_num_threads(2)
    convolve()
    assert generated() == set()
    assert missed_because("it differs in thread count:")


def test_another_batch_size_is_a_miss(tuned):
    enable_with(tuned, ["conv"])
    for batch in (3, 4, 400):
        F.conv2d(torch.ones(batch, 3, 9, 9), torch.ones(8, 3, 3, 3), torch.ones(8))
    assert aoe.stats()["generated"] == 1
    reasons = {miss["reason"].split(":")[0] for miss in aoe.stats()["misses"]}
    assert reasons == {"it was tuned at other sizes", "it has not been tuned"}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_garbled_cache_is_refilled_by_any_compiler(tuned, tmp_path, monkeypatch, compiler):
    if not shutil.which(compiler):
        pytest.skip(f"there is no {compiler}")
    cache = shutil.copytree(os.environ["XDG_CACHE_HOME"], tmp_path / "cache")
    for entry in cache.glob("**/*.so"):
        entry.write_text("garbage")
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    monkeypatch.setenv("CC", compiler)
    expected = convolve()[0]
    enable_with(tuned, ["conv"])
    assert_close(convolve()[0], expected)
    assert generated() == {"conv"}


def test_a_damaged_bank_warns_once_and_is_left_alone(tuned, bank):
    enable_with(tuned, ["conv"])
    (database,) = bank.glob("*/*")
    database.write_text("garbage" * 100)
    with pytest.warns(RuntimeWarning, match=database.name) as caught:
        aoe.enable()
    convolve()
    assert (len(caught), generated()) == (1, set())
    assert database.read_text() == "garbage" * 100


@pytest.mark.parametrize("name", ["logistic_regression", "lenet"])
def test_the_examples_learn(name, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    step = __import__(name).build()
    assert step() > min(step() for _ in range(3))


def test_the_resnet_example_is_torchvisions(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    import resnet18
    import torchvision
    import training

    def tasks(name, model):
        step = training.make_step(model, batch=(2, 3, 32, 32), classes=1000)
        with aoe.dump(tmp_path / name):
            step()
        return {t["key"]: t["calls"] for t in dumped_tasks(tmp_path / name)}

    assert tasks("ours", resnet18.model()) == tasks("theirs", torchvision.models.resnet18())
