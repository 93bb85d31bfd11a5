"""What earlier releases stored opens whole. tests/stored/README.md describes the files."""

import json
import platform
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from command_line import ROOT, run
from conversion import call

import aoe
from aoe import _core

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
    workload = _core.read_workload(STORED / mode, mode == "graph")
    assert workload["problems"] == []
    keys = json.loads((STORED / "keys.json").read_text())[mode]
    assert sorted(task["key"] for task in workload["tasks"]) == keys


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the file holds AVX2 code")
def test_a_converted_model_runs():
    x = torch.randn(1, 16, 16, 16)
    weight = (torch.arange(16 * 16 * 9) % 7 - 3).double().reshape(16, 16, 3, 3)
    expected = torch.conv2d(x.double(), weight, padding=1).numpy()
    (y,) = aoe.Session(STORED / "conv.om").run(None, {"x": x.numpy()})
    assert np.linalg.norm(y - expected) < 1e-4 * np.linalg.norm(expected)


def converted_with_the_stored_records(model):
    chip = json.loads(run("info", "--json").stdout)["soc_version"]
    Path("bank.jsonl").write_text(EXPORT.replace(CHIP, chip))
    run("bank", "import", "bank.jsonl")
    call("atc", "--model", STORED / model, "--output=m", "--threads=2", "--report=r.json")
    run("test", "--model=m.om", "--golden", STORED / model)
    (subgraph,) = json.loads(Path("r.json").read_text())["subgraphs"]
    return subgraph


def test_a_winograd_record_is_still_used():
    subgraph = converted_with_the_stored_records("conv.onnx")
    if json.loads(run("info", "--json").stdout)["soc_version"].endswith("avx2"):
        assert subgraph["source"] == "exact"
        assert "algorithm=winograd4" in subgraph["tiling"]


def test_a_strassen_record_is_a_miss():
    assert "strassen" not in converted_with_the_stored_records("matmul.onnx")["tiling"]
