"""Writes problem files, and tunes them as a user would."""

import json
from pathlib import Path

from command_line import ROOT, run

EXAMPLES = ROOT / "examples/problems"

# It prints a time that depends only on the knobs and N. The least is at A=N, B=3.
SCRIPT = """
echo "$1 $2" >> "$(dirname "$0")/runs"
echo "took $((1 + ($1 - $3) * ($1 - $3) + 2 * ($2 - 3) * ($2 - 3))) ms"
"""


def knob(name, values, default=None, kind="int"):
    return {"Name": name, "Type": kind, "Values": str(values), "Default": default}


def write_problem(path, knobs, conditions=(), **sections):
    space = {"TuningParameters": knobs, "Conditions": [{"Expression": c} for c in conditions]}
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps({"ConfigurationSpace": space, **sections}))
    return Path(path)


def scripted(folder="p", a="range(1, 7)", script=SCRIPT, conditions=(), **commands):
    """A problem of 6 by 4 tilings, whose runs are listed in `runs` beside it."""
    knobs = [knob("A", a), knob("B", [1, 2, 3, 4])]
    run_line = ["sh", "./run.sh", "{A}", "{B}", "{N}", "{out}"]
    commands = {"Sources": ["run.sh"], "Run": run_line, "Time": r"took (\S+) ms"} | commands
    path = write_problem(
        f"{folder}/bowl.json", knobs, conditions, Sizes={"N": 4}, Commands=commands
    )
    path.with_name("run.sh").write_text(script)
    return path


def take_runs(problem):
    """The tilings of a scripted problem that ran since the last call, in order, each once."""
    log = problem.with_name("runs")
    lines = log.read_text().splitlines() if log.exists() else []
    log.unlink(missing_ok=True)
    return list(dict.fromkeys(tuple(map(int, line.split())) for line in lines))


def tune(problem, *flags, **keywords):
    """Returns the problem's row of the report, with what was printed as `stderr`."""
    done = run("--problem", problem, "--report=r.json", "--progress_bar=off", *flags, **keywords)
    (row,) = json.loads(Path("r.json").read_text())["subgraphs"]
    return row | {"stderr": done.stderr}


def best(problem, *flags, **variables):
    answer = json.loads(run("best", "--problem", problem, "--json", *flags, **variables).stdout)
    return answer["tiling"], answer["source"]


def outcomes(t4_file="r.t4.json"):
    """Each tiling's `invalidity`, by its values."""
    results = json.loads(Path(t4_file).read_text())["results"]
    return {tuple(one["configuration"].values()): one["invalidity"] for one in results}
