"""The bank that ships, and the command that rebuilds it."""

import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from command_line import AOE, NO_RACE, ROOT, best_records, info, run, subgraphs_in

import aoe

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")


def test_a_rebuilt_bank_is_found_beside_a_moved_program(graphs, bank, tmp_path):
    lenets = torch.ones(64, 84), torch.ones(10, 84), torch.ones(10)
    another = torch.ones(5, 84), *lenets[1:]
    with aoe.dump(graphs):
        F.linear(*lenets)
        F.linear(*another)
    tune = ["--dump_path", graphs, "--max_trials=1", *NO_RACE, "--report=r.json"]
    run(*tune)
    assert len(best_records()) == 2

    shipped = tmp_path / "prefix/share/aoe/bank"
    tool = [sys.executable, ROOT / "tools/builtin_bank.py", "--output", shipped]
    subprocess.run([*tool, bank], check=True)
    (file,) = shipped.iterdir()
    (record,) = map(json.loads, file.read_text().splitlines())
    assert record["sizes"] == [1, 5, 10, 84]
    assert f"@{socket.gethostname()}" not in file.read_text()

    (tmp_path / "prefix/bin").mkdir()
    moved = shutil.copy(AOE, tmp_path / "prefix/bin")
    clean = ["env", "-u", "AOE_BUILTIN_BANK_PATH", f"TUNE_BANK_PATH={tmp_path}"]
    subprocess.run([*clean, moved, *tune], check=True, capture_output=True)
    rows = subgraphs_in("r.json")
    assert {row["key"].split("/")[1]: row["status"] for row in rows} == {
        "1x5x10x84": "skipped",
        "1x64x10x84": "added",
    }


def test_the_shipped_files_import_and_name_no_author():
    machine = info(AOE_BUILTIN_BANK_PATH="")
    files = {file.stem: file for file in (ROOT / "bank/builtin").glob("*.jsonl")}
    assert files
    found = machine["builtin_bank"] and Path(machine["builtin_bank"]).resolve()
    assert found == files.get(machine["soc_version"])
    for chip, file in files.items():
        run("bank", "import", file)
        entries = [json.loads(line) for line in file.read_text().splitlines()]
        assert {(e["soc_version"], e["author"]) for e in entries} == {(chip, "builtin")}
