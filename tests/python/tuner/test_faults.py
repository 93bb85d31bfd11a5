"""Faults injected into whole runs of `aoe`. tests/bank injects faults into the bank alone."""

import json
import os
import random
import re
import signal
import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest
import torch
from command_line import (
    AOE,
    NO_RACE,
    best_records,
    export_entries,
    import_entries,
    is_running,
    process_tree,
    run,
    wait_for,
    write_shell_script,
)

import aoe

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")


def tune(dump, **keywords):
    return run("--dump_path", dump, *NO_RACE, "--max_trials=1", **keywords)


def endless_run(dump):
    return subprocess.Popen(
        [AOE, "--dump_path", dump, "--max_trials=9999", "--log=debug", *NO_RACE],
        env=os.environ | {"REPEAT_TUNE": "True"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_kills_at_random_moments_lose_nothing_and_leave_no_child(dump):
    # Count the moments in lines of the log, so that they do not depend on the machine's speed.
    moments = random.Random(0)
    known = set()
    for _ in range(5):
        with endless_run(dump) as process:
            if known:
                for _ in range(moments.randrange(1, 12)):
                    process.stderr.readline()
                time.sleep(moments.uniform(0, 0.05))
            else:
                # The relu's turn comes once the matmul has a record, which the kill must not lose.
                next(line for line in process.stderr if line.startswith("aoe: relu"))
            children = wait_for(lambda: process_tree(process.pid)[1:])
            process.kill()
        assert process.returncode == -signal.SIGKILL
        wait_for(lambda children=children: not any(map(is_running, children)))
        run("bank", "verify")
        stored = {entry["id"] for entry in export_entries()}
        assert stored
        assert stored >= known
        known = stored
    tune(dump)
    assert len(best_records()) == 2


def test_a_scheduler_may_signal_every_process_at_once(dump, tmp_path):
    with endless_run(dump) as process:
        next(line for line in process.stderr if "finals of" in line)
        for member in reversed(process_tree(process.pid)):
            with suppress(ProcessLookupError):
                os.kill(member, signal.SIGTERM)
            time.sleep(0.05)
        errors = process.stderr.read()
    assert process.returncode == 130
    assert "dropped" not in errors
    assert best_records()
    assert not list((tmp_path / "tmp").iterdir())


def test_a_full_disk_ends_the_run_and_damages_no_record(dump, bank):
    private = ["unshare", "--map-root-user", "--mount"]
    mount = 'mount -t tmpfs -o size=256k none "$TUNE_BANK_PATH"'
    if subprocess.run([*private, "sh", "-c", mount], capture_output=True).returncode:
        pytest.skip("this machine does not let us mount a small file system")
    Path("ops.json").write_text('{"tune_ops_type": ["relu"]}')
    script = f"""{mount}
        "$@" --tune_ops_file=ops.json >/dev/null
        cat /dev/zero >"$TUNE_BANK_PATH/filler"
        "$@" >/dev/null; echo "status $?"; "$1" bank verify
        rm "$TUNE_BANK_PATH/filler"
        "$@" >/dev/null; echo "status $?"; "$1" bank verify"""
    command = [AOE, "--dump_path", dump, "--max_trials=1", *NO_RACE]
    done = subprocess.run(
        [*private, "sh", "-c", script, "sh", *command], capture_output=True, text=True
    )
    said = re.findall(r"status \d+|sound, \d+", done.stdout)
    assert said == ["status 1", "sound, 1", "status 0", "sound, 2"], done.stderr
    assert "is full" in done.stderr


def test_a_newer_schema_is_refused_and_left_alone(dump, bank):
    tune(dump)
    (database,) = bank.glob("*/bank.sqlite")
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = database.read_bytes()
    assert "newer release" in tune(dump, status=2, REPEAT_TUNE="1").stderr
    with pytest.warns(RuntimeWarning, match="newer release"):
        aoe.enable()
    assert database.read_bytes() == before


def test_impossible_knobs_are_a_miss_and_are_tuned_again(dump, tmp_path, monkeypatch):
    tune(dump)
    entries = export_entries()
    for entry in entries:
        entry["tiling"] = re.sub(r"=\d+", "=-999999999999", entry["tiling"])
    monkeypatch.setenv("TUNE_BANK_PATH", str(tmp_path))
    import_entries(entries)
    aoe.enable()
    assert (torch.ones(48, 96) @ torch.ones(96, 40)).eq(96).all()
    assert "not in its space" in aoe.stats()["misses"][0]["reason"]
    assert "2 added" in tune(dump).stdout


def test_a_wrong_candidate_is_kept_and_one_command_reproduces_it(dump, tmp_path, monkeypatch):
    script = """
        for source; do :; done
        if grep -qs 'aoe_kernel' "$source"; then
          echo 'a word from the compiler' >&2
          echo 'const long aoe_kernel[] = {1, 0, 0, 0, 0, 1, 1}; void aoe_run() {}' >"$source"
        fi
        exec cc "$@"
    """
    faulty = write_shell_script(tmp_path / "cc", script)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    errors = tune(dump, status=1, CC=str(faulty)).stderr
    kept = Path(re.search(r"aoe reproduce (.*)", errors)[1])
    assert "a word from the compiler" in (kept / "compiler.txt").read_text()
    assert json.loads((kept / "candidate.json").read_text())["tiling"] in errors
    assert str(kept) in run("reproduce").stdout
    assert re.search("now +wrong result", run("reproduce", kept, status=1, CC=str(faulty)).stdout)
    assert "matches the reference" in run("reproduce", kept).stdout
