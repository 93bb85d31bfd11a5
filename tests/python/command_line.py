"""Running the `aoe` program, as a user would."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

AOE = Path(sys.executable).with_name("aoe")
ROOT = Path(__file__).parents[2]
NO_RACE = ("--python", "false")


def run(*arguments, status=0, program=AOE, **variables):
    result = subprocess.run(
        [program, *arguments],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def with_defaults(arguments, *defaults):
    """Adds each `--flag=value` whose flag is not among the arguments, as none may come twice."""
    given = {str(argument).partition("=")[0] for argument in arguments}
    return [*(flag for flag in defaults if flag.partition("=")[0] not in given), *arguments]


def banked(**variables):
    """The bank's best records, by key."""
    listed = json.loads(run("bank", "list", "--json", **variables).stdout)
    return {record["key"]: record for record in listed}


def wait_for(condition):
    end = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < end
        time.sleep(0.05)
    return result
