"""The timing of a dump's whole step or a whole model, and what a loss there changes."""

import json
import sys
from pathlib import Path

import pytest
import torch
from command_line import NO_RACE, atc, export_entries, import_entries, run, write_shell_script
from conversion import save_model
from oracle import miss_reasons
from torch import nn

import aoe
from aoe._race import recurrent_layers, replay

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")


def tune(*flags, **variables):
    printed = run(*flags, "--max_trials=1", "--report=r.json", **variables).stdout
    return printed, json.loads(Path("r.json").read_text())


def scripted_worker(tmp_path, *steps):
    """A race worker under which every kernel wins, and the step takes these times in turn."""
    race = {"framework": "9", "framework_us": [900] * 3, "kernels": [{"us": [9] * 3}]}

    def times(before, after):
        return {"before_ms": [before] * 5, "after_ms": [after] * 5}

    lines = [
        json.dumps(
            times(*whole) | {"operators": {op: times(*own) for op, own in operators.items()}}
        )
        for whole, operators in steps
    ]
    (tmp_path / "steps").write_text("".join(f"{line}\n" for line in lines))
    script = f"""echo '{{"protocol": 2}}'
        while read -r request; do case $request in
          *'"rounds":0'*) echo '{{"before_ms": [10]}}';;
          *'"step":'*) read -r reply <&3; echo "$reply";;
          *) echo '{json.dumps(race)}';;
        esac; done 3<'{tmp_path / "steps"}'"""
    return f"--python={write_shell_script(tmp_path / 'python', script)}"


def test_a_training_step_is_replayed_whole_and_its_times_are_remembered(graphs):
    model = nn.Sequential(nn.Embedding(9, 8), nn.Flatten(), nn.Dropout(0.1), nn.Linear(24, 4))
    optimizer = torch.optim.Adam(model.parameters())
    with aoe.dump(graphs):
        scores = model(torch.randint(9, (5, 3)))
        nn.functional.cross_entropy(scores, torch.randint(4, (5,))).backward()
        optimizer.step()
        torch.cat([scores.detach().t().sort()[0]] * 2).unsqueeze_(0).nonzero().sum()
    Path("ops.json").write_text('{"tune_ops_type": ["matmul"]}')
    flags = "--dump_path", graphs, "--for=eager", "--tune_ops_file=ops.json"
    printed, report = tune(*flags, f"--python={sys.executable}")
    step = report["step"]
    assert step["gain"] == pytest.approx(step["before_ms"] / step["after_ms"])
    assert step["left_out"] == []
    assert f"takes {step['before_ms']:.3f} ms on PyTorch and {step['after_ms']:.3f} ms" in printed

    again = tune(*flags, "--python=false")[1]["step"]
    assert again["before_ms"] == step["before_ms"]
    assert "earlier run" in again["note"]


def test_a_replay_follows_the_dataflow_and_opens_no_file(tmp_path):
    def tensor(*shape, strides=None):
        return {"dtype": "float32", "shape": shape, "strides": strides or (1,) * len(shape)}

    def call(op, results, places, **arguments):
        named = [{"name": name, "value": value} for name, value in arguments.items()]
        return {"op": op, "arguments": named, "results": results, "tensors": places}

    inputs = replay.Inputs(set(), on_cuda=False)
    steps = replay.Replay(inputs)
    row, pair = tensor(6), tensor(2, strides=(2,))
    file = str(tmp_path / "made")
    for one in (
        call("aten.neg.default", [row], [(0, 0, False), (1, 0, True)], self=row),
        call("aten.copy_.default", [], [(2, 0, True), (1, 1, False)], self=tensor(2), src=pair),
        call("aten.from_file.default", [row], [(3, 0, True)], filename=file, shared=True, size=6),
        call("aten.neg.default", [row], [(3, 0, False), (4, 0, True)], self=row),
    ):
        steps.add_call("step", one)
    steps.finish(set())
    steps.check(float("inf"))
    steps.run()
    assert torch.equal(inputs.memory(("step", 2)), -inputs.memory(("step", 0))[1:4:2])
    assert steps.left_out == {"aten.from_file.default"}
    assert not Path(file).exists()


def overridden():
    aoe.enable()
    torch.relu(torch.ones(48, 96) @ torch.ones(96, 40))
    return {row["op"].split(".")[1] for key in ("kernels", "misses") for row in aoe.stats()[key]}


SLOW_RELU = {"aten.mm.default": (6, 5), "aten.relu.default": (1, 4)}


@pytest.mark.parametrize(
    ("steps", "after_ms", "kept"),
    [
        ([((10, 8), SLOW_RELU)], 8, {"mm", "relu"}),
        ([((10, 12), SLOW_RELU), ((10, 9), {})], 9, {"mm"}),
        ([((10, 12), SLOW_RELU), ((10, 11), {})], 10, set()),
    ],
)
def test_overrides_that_slow_the_step_down_are_taken_back(dump, tmp_path, steps, after_ms, kept):
    _, report = tune("--dump_path", dump, "--for=eager", scripted_worker(tmp_path, *steps))
    assert (report["step"]["before_ms"], report["step"]["after_ms"]) == (10, after_ms)
    assert sum(row["beats_framework"] for row in report["subgraphs"]) == len(kept)
    assert overridden() == kept
    run("bank", "verify")
    import_entries(export_entries())


def test_a_graph_that_loses_runs_on_pytorch_until_it_wins(graph_mode, graphs, tmp_path):
    def function(x):
        return (x * 3).relu()

    def generated_calls():
        torch.compiler.reset()
        aoe.enable()
        aoe.disable()
        assert torch.equal(torch.compile(function, backend="aoe")(x), function(x))
        return aoe.stats()["generated"]

    x = torch.randn(5, 7)
    with aoe.dump(graphs):
        torch.compile(function, backend="aoe")(x)
    _, report = tune("--dump_path", graphs, scripted_worker(tmp_path, ((10, 20), {})))
    assert report["step"]["gain"] == 1
    assert generated_calls() == 0
    assert "won the race of the whole step" in str(miss_reasons())

    _, report = tune("--dump_path", graphs, f"--python={sys.executable}", REPEAT_TUNE="True")
    assert generated_calls() == (0 if report["step"]["busy"] else 2)


@pytest.mark.parametrize("kind", [nn.LSTM, pytest.param(nn.GRU, marks=pytest.mark.slow)])
def test_the_time_before_tuning_has_pytorchs_own_recurrent_layer(graph_mode, graphs, kind):
    layer, x = kind(6, 8), torch.randn(5, 3, 6, requires_grad=True)
    with aoe.dump(graphs):
        torch.compile(layer, backend="aoe")(x)[0].sum().backward()
    (manifest,) = Path(graphs).glob("*manifest.json")
    traced = json.loads(manifest.read_text())["graphs"]
    layers = recurrent_layers.RecurrentLayers(traced)
    with torch.profiler.profile(record_shapes=True) as profile:
        for graph in traced:
            stand_ins = layers.stand_ins(graph["calls"])
            left = [call["op"] for i, call in enumerate(graph["calls"]) if i not in stand_ins]
            assert not [op for op in left if op.startswith("aoe.") or "mm." in op]
            for stand_in in stand_ins.values():
                stand_in()
    inputs = {event.name: event.input_shapes for event in profile.events()}
    assert inputs[f"aten::{kind.__name__.lower()}"][0] == [5, 3, 6]
    assert any("Backward" in name for name in inputs)


def test_bicubic_upsampling_is_left_to_pytorch_as_one_operator(graph_mode):
    def function(x):
        return nn.functional.interpolate(x.relu(), scale_factor=2, mode="bicubic")

    x = torch.randn(1, 2, 4, 5, requires_grad=True)
    gradients = [
        torch.autograd.grad(one(x).square().sum(), x)[0]
        for one in (function, torch.compile(function, backend="aoe"))
    ]
    torch.testing.assert_close(*gradients)
    missed = {row["op"].split(".")[1] for row in aoe.stats()["misses"]}
    assert missed == {"upsample_bicubic2d", "upsample_bicubic2d_backward"}


@pytest.mark.parametrize("sizes", [["--dynamic_batch_size=1,3"], []], ids=["fixed", "open"])
def test_a_model_is_timed_against_its_untuned_conversion(sizes):
    printed, report = tune("--model", save_model("m.onnx"), *sizes)
    assert report["step"]["before_ms"] > 0
    assert f"The whole model takes {report['step']['before_ms']:.3f} ms untuned" in printed


def test_a_conversion_that_tunes_times_the_whole_model():
    flags = "--output=m", "--auto_tune_mode=GA", "--max_trials=1"
    assert "The whole model takes" in atc("--model", save_model("m.onnx"), *flags).stdout


def test_choices_that_span_kernels_go_from_a_dump_to_torch_compile(graph_mode, graphs):
    model = nn.Sequential(nn.Conv2d(2, 16, 1), nn.ReLU(), nn.Conv2d(16, 2, 1))
    x = torch.randn(3, 2, 48, 256)
    with torch.no_grad(), aoe.dump(graphs):
        expected = model(x)
    flags = "--dump_path", graphs, "--for=graph", "--job_type=1", *NO_RACE
    assert "variants were timed whole" in run(*flags, "--max_trials=1", "--report=r.json").stderr

    # Which variant wins depends on the machine, so take one that is not the default.
    (record,) = (entry for entry in export_entries() if entry.get("op") == "graph")
    sites = [word.partition("=")[0] for word in record["tiling"].split()]
    (bands,) = (site for site in sites if site.startswith("bands:"))
    import_entries([record | {"id": record["id"] + "0", "tiling": f"{bands}=yes", "tuned_us": 1}])
    rows = tune(*flags)[1]["subgraphs"]
    assert [row["calls"] for row in rows] == [3, 3]

    with torch.no_grad():
        torch.testing.assert_close(torch.compile(model, backend="aoe")(x), expected)
    used = {(kernel["key"], kernel["source"]) for kernel in aoe.stats()["kernels"]}
    assert used == {(row["key"], "exact") for row in rows}
