"""A training dump gives `atc` exact records for the exported model."""

import pytest
import torch
from command_line import NO_RACE, atc, best_records, run, subgraphs_in
from networks import Branches, convnet, trainer

import aoe

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")


def dumped(model, graphs):
    step = trainer(model)
    with aoe.dump(graphs):
        step()
    return model.eval()


def converted_subgraphs(model, batch, dynamo):
    torch.onnx.export(model, (torch.randn(batch, 3, 8, 8),), "m.onnx", dynamo=dynamo, verbose=False)
    atc("--model=m.onnx", "--output=m", "--report=atc.json")
    return subgraphs_in("atc.json")


def test_for_inference_covers_both_exporters_at_both_batches(graphs):
    model = dumped(Branches(dropout=0.1), graphs)
    run("--dump_path", graphs, "--for=inference", "--max_trials=1")
    assert not any("grad" in key for key in best_records())
    for batch, dynamo in ((4, True), (4, False), (1, False)):
        assert {row["source"] for row in converted_subgraphs(model, batch, dynamo)} == {"exact"}


def test_a_default_run_gives_atc_a_record_for_every_convolution_and_matmul(graphs):
    model = dumped(convnet(), graphs)
    assert "For atc" in run("--dump_path", graphs, "--max_trials=1", *NO_RACE).stdout
    for batch in (4, 1):
        rows = converted_subgraphs(model, batch, dynamo=False)
        sources = [row["source"] for row in rows if row["op"].startswith(("conv", "matmul"))]
        assert len(sources) == 2
        assert set(sources) <= {"exact", "variant"}


def test_a_dump_without_a_model_is_refused(dump):
    refusal = run("--dump_path", dump, "--for=inference", status=2)
    assert "no forward pass" in refusal.stderr
