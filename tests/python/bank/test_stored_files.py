"""Files from earlier releases are still read in full. tests/stored/README.md describes them."""

import json
import platform
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from command_line import ROOT, atc, info, run, subgraphs_in
from dumps import workload

import aoe

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")

STORED = ROOT / "tests/stored/0.1.0"
EXPORT = (STORED / "bank.jsonl").read_text()
CHIP = "amd-zen3-avx2"


def exported():
    return run("bank", "export", "-", "--with_authors", "--soc_version", CHIP).stdout


def test_a_bank_is_read_unchanged_and_gets_checksums_at_its_first_write(bank):
    file = Path(shutil.copytree(STORED / "bank" / CHIP, bank / CHIP), "bank.sqlite")
    before = file.read_bytes()
    assert exported() == EXPORT
    assert "24 of them" in run("bank", "verify", "--soc_version", CHIP).stdout
    assert file.read_bytes() == before

    assert "24 already there" in run("bank", "import", STORED / "bank.jsonl").stdout
    assert run("bank", "verify", "--soc_version", CHIP).stdout.endswith("sound, 24 entries\n")
    assert exported() == EXPORT
    file.write_bytes(file.read_bytes().replace(b"winograd4", b"winograd5"))
    assert "checksum" in run("bank", "verify", "--soc_version", CHIP, status=1).stderr


@pytest.mark.parametrize(("command", "source"), [("import", "bank.jsonl"), ("merge", "bank")])
def test_a_bank_and_an_export_can_be_added(command, source):
    assert "24 added" in run("bank", command, STORED / source).stdout
    assert exported() == EXPORT


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_a_dump_has_the_same_subgraphs(mode):
    dumped = workload(STORED / mode, fused=mode == "graph")
    keys = json.loads((STORED / "keys.json").read_text())[mode]
    assert sorted(task["key"] for task in dumped["tasks"]) == keys


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the file holds AVX2 code")
def test_a_converted_model_runs():
    x = torch.randn(1, 16, 16, 16)
    weight = (torch.arange(16 * 16 * 9) % 7 - 3).double().reshape(16, 16, 3, 3)
    expected = torch.conv2d(x.double(), weight, padding=1).numpy()
    (y,) = aoe.Session(STORED / "conv.om").run(None, {"x": x.numpy()})
    assert np.linalg.norm(y - expected) < 1e-4 * np.linalg.norm(expected)


def converted_with_the_stored_records(model):
    chip = info()["soc_version"]
    run("bank", "import", "-", stdin=EXPORT.replace(CHIP, chip))
    atc("--model", STORED / model, "--output=m", "--threads=2", "--report=r.json")
    run("test", "--model=m.om", "--golden", STORED / model)
    (subgraph,) = subgraphs_in("r.json")
    return subgraph


def test_a_winograd_record_is_still_used():
    subgraph = converted_with_the_stored_records("conv.onnx")
    assert subgraph["source"] == "exact"
    assert "algorithm=winograd4" in subgraph["tiling"]


def test_a_strassen_record_gives_way_to_the_slower_direct_one():
    subgraph = converted_with_the_stored_records("matmul.onnx")
    assert subgraph["source"] == "exact"
    assert {"algorithm=direct", "row_block=256"} <= set(subgraph["tiling"].split())
