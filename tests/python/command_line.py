"""Runs `aoe` and `atc` as a user would, and reads what they write."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

AOE = Path(sys.executable).with_name("aoe")
ATC = AOE.with_name("atc")
BUILD = AOE.resolve().parents[1]
ROOT = Path(__file__).parents[2]
NO_RACE = ("--python", "false")


def run(*arguments, status=0, program=AOE, stdin=None, **variables):
    """Runs `program` with these environment variables added, and checks its exit status."""
    result = subprocess.run(
        [program, *arguments],
        env=os.environ | variables,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def atc(*arguments, **keywords):
    return run(*arguments, program=ATC, **keywords)


def info(*flags, **variables):
    return json.loads(run("info", "--json", *flags, **variables).stdout)


def subgraphs_in(report):
    return json.loads(Path(report).read_text())["subgraphs"]


def best_records(**variables):
    """The bank's best records, by key."""
    listed = json.loads(run("bank", "list", "--json", **variables).stdout)
    return {record["key"]: record for record in listed}


def export_entries(*flags):
    return [json.loads(line) for line in run("bank", "export", "-", *flags).stdout.splitlines()]


def import_entries(entries):
    run("bank", "import", "-", stdin="".join(json.dumps(entry) + "\n" for entry in entries))


def write_shell_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def process_tree(process):
    """The ids of a process and its descendants, parents first."""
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


def wait_for(condition):
    end = time.monotonic() + 300
    while not (result := condition()):
        assert time.monotonic() < end
        time.sleep(0.05)
    return result
