"""Faults injected into whole runs of `aoe`. tests/bank has those of the bank alone."""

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
from command_line import AOE, NO_RACE, banked, run, wait_for, with_defaults

import aoe

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")


def tune(dump, *arguments, **keywords):
    flags = with_defaults(arguments, "--max_trials=2")
    return run("--dump_path", dump, *NO_RACE, *flags, **keywords)


def family_of(process):
    """It, and its descendants."""
    members = [process]
    for member in members:
        with suppress(OSError):
            for task in Path(f"/proc/{member}/task").iterdir():
                members += map(int, (task / "children").read_text().split())
    return members


def is_running(process):
    with suppress(OSError):
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def endless_run(dump):
    return subprocess.Popen(
        [AOE, "--dump_path", dump, "--max_trials=9999", "--log=debug", *NO_RACE],
        env=os.environ | {"REPEAT_TUNE": "True"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_kills_at_random_moments_lose_nothing_and_leave_no_child(dump):
    moments = random.Random(0)
    known = set()
    for _ in range(5):
        with endless_run(dump) as process:
            time.sleep(moments.uniform(0, 0.8))
            family = family_of(process.pid)
            process.kill()
        wait_for(lambda family=family: not any(map(is_running, family)))
        run("bank", "verify")
        assert known <= (known := set(banked()))
    tune(dump)
    assert len(banked()) == 2


def test_a_scheduler_may_signal_every_process_at_once(dump, tmp_path):
    with endless_run(dump) as process:
        next(line for line in process.stderr if "finals of" in line)
        for member in reversed(family_of(process.pid)):
            with suppress(ProcessLookupError):
                os.kill(member, signal.SIGTERM)
            time.sleep(0.05)
        errors = process.stderr.read()
    assert process.returncode == 130
    assert "dropped" not in errors
    assert banked()
    assert not list((tmp_path / "tmp").iterdir())


def test_a_full_disk_ends_the_run_and_spoils_no_record(dump, bank):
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
    tune(dump, "--max_trials=1")
    (database,) = bank.glob("*/bank.sqlite")
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = database.read_bytes()
    assert "newer release" in tune(dump, status=2, REPEAT_TUNE="1").stderr
    with pytest.warns(RuntimeWarning, match="newer release"):
        aoe.enable()
    assert database.read_bytes() == before


def test_impossible_knobs_are_a_miss_and_are_tuned_again(dump, tmp_path, monkeypatch):
    tune(dump, "--max_trials=1")
    lines = [json.loads(line) for line in run("bank", "export", "-").stdout.splitlines()]
    for line in lines:
        line["tiling"] = re.sub(r"=\d+", "=-999999999999", line["tiling"])
    Path("edited.jsonl").write_text("\n".join(map(json.dumps, lines)))
    monkeypatch.setenv("TUNE_BANK_PATH", str(tmp_path))
    run("bank", "import", "edited.jsonl")
    aoe.enable()
    assert (torch.ones(48, 96) @ torch.ones(96, 40)).eq(96).all()
    assert "not in its space" in aoe.stats()["misses"][0]["reason"]
    assert "2 added" in tune(dump, "--max_trials=1").stdout


def test_a_wrong_candidate_is_kept_and_one_command_reproduces_it(dump, tmp_path, monkeypatch):
    faulty = tmp_path / "cc"
    faulty.write_text("""#!/bin/sh
        for source; do :; done
        if grep -qs 'aoe_kernel' "$source"; then
          echo 'a word from the compiler' >&2
          echo 'const long aoe_kernel[] = {1, 0, 0, 0, 0, 1, 1}; void aoe_run() {}' >"$source"
        fi
        exec cc "$@"
    """)
    faulty.chmod(0o755)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    errors = tune(dump, "--max_trials=1", status=1, CC=str(faulty)).stderr
    kept = Path(re.search(r"aoe reproduce (.*)", errors)[1])
    assert "a word from the compiler" in (kept / "compiler.txt").read_text()
    assert json.loads((kept / "candidate.json").read_text())["tiling"] in errors
    assert str(kept) in run("reproduce").stdout
    assert re.search("now +wrong result", run("reproduce", kept, status=1, CC=str(faulty)).stdout)
    assert "matches the reference" in run("reproduce", kept).stdout
