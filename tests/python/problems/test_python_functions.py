"""`aoe.tune`, `aoe.convert` and `aoe.best`."""

from pathlib import Path

import pytest
from conversion import save_model
from problem_files import scripted

import aoe

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")


def test_a_problem_is_tuned_and_looked_up():
    problem = scripted()
    report = aoe.tune(problem=problem, size={"N": 5}, time_budget=60, report=["r.t4.json"])
    assert (report["for"], report["subgraphs"][0]["tiling"]) == ("problem", "A=5 B=3")
    assert sorted(path.name for path in Path().iterdir()) == ["p", "r.t4.json"]
    assert aoe.best(problem, N=5) == {"A": 5, "B": 3}
    assert aoe.best(problem, N=5, soc_version="other") == {"A": 1, "B": 1}


def test_a_dump_and_a_model(dump):
    report = aoe.tune(dump, for_="graph", max_device_memory="1B", seed=None)
    assert (report["for"], {row["status"] for row in report["subgraphs"]}) == (
        "graph",
        {"unreached"},
    )
    model = save_model(Path("m.onnx"), "batch")
    assert aoe.convert(model, "m", dynamic_batch_size=[1, 3])["subgraphs"]
    assert aoe.Session("m.om").get_inputs()[0].shape[0] is None


def test_errors():
    with pytest.raises(ValueError, match=r"^--time_budget takes"):
        aoe.tune(problem=scripted(), time_budget=-1)
    with pytest.raises(ValueError, match="Did you mean --max_trials"):
        aoe.tune(problem=scripted(), max_trial=1)
    with pytest.raises(ValueError, match="has no size M"):
        aoe.best(scripted(), M=1)
    with pytest.raises(ValueError, match=r"missing\.onnx"):
        aoe.convert("missing.onnx", "m")
    with pytest.raises(TypeError, match="path of an ONNX file, not object"):
        aoe.convert(object(), "m")
    with pytest.raises(RuntimeError, match=r"(?s)default tiling fails.*first\nsecond"):
        aoe.tune(problem=scripted(script="echo first; echo second; exit 1"))
