"""A problem's `Commands`: how they are run, and what their failures cost."""

import json
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command_line import AOE, is_running, run, wait_for
from problem_files import SCRIPT, best, knob, outcomes, scripted, take_runs, tune, write_problem

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")

FAULTY = """
case $1 in
  2) kill -SEGV $$ ;;
  3) (setsid sleep 600 & echo $! >> children); sleep 600 & echo $! >> children; wait ;;
  4) echo wrong > "$2/result"; echo took 1 ms; exit ;;
  5) echo took 1 ms; exit ;;
  6) echo right > "$2/result"; exit ;;
  7) [ -e "$2/ran" ] && exit 3; touch "$2/ran"; echo right > "$2/result"; echo took 1 ms; exit ;;
esac
cat; echo right > "$2/result"; printf 'took 99 ms\\ntook %s ms' $((20 - $1)) >&2
"""


def test_failures_are_counted_in_the_summary():
    problem = scripted(script="[ $1 != 2 ] || exit 1\n" + SCRIPT)
    assert "Failed trials: crash (4)." in run("--problem", problem).stdout


def test_a_failure_costs_that_candidate_alone(tmp_path):
    Path("run.sh").write_text(FAULTY)
    commands = {
        "Build": ["sh", "-c", "[ {K} != 1 ] || { echo no such intrinsic; exit 1; }"],
        "Run": ["sh", "run.sh", "{K}", "{out}"],
        "Time": r"took (\d+) ms",
        "Outputs": ["{out}/result"],
        "Timeout": 1,
    }
    problem = write_problem("p.json", [knob("K", "range(9)")], Commands=commands)
    cache = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    row = tune(problem, "--report=r.t4.json", **cache)
    assert (row["tiling"], row["tuned_us"], row["default_us"]) == ("K=8", 12000, 20000)
    kinds = "correct compile runtime timeout correctness correctness runtime runtime correct"
    assert outcomes() == {(k,): kind for k, kind in enumerate(kinds.split())}
    children = Path("children").read_text().split()
    wait_for(lambda: not any(map(is_running, children)))

    listed = run("reproduce", **cache).stdout
    assert len(listed.splitlines()) == 7
    (folder,) = re.findall(r"(?m)^(\S+) .*compile error$", listed)
    assert "no such intrinsic" in run("reproduce", folder, status=1, **cache).stdout
    problem.write_text(problem.read_text().replace("!= 1", "!= 99"))
    assert "matches the reference" in run("reproduce", folder, **cache).stdout


@pytest.mark.parametrize("step", ["Build", "Run"])
def test_a_default_that_fails_stops_the_run_and_shows_its_output(step):
    failing = ["sh", "-c", "echo {A} {B} >> runs; echo to stdout; echo to stderr >&2; exit 7"]
    problem = scripted(**{step: failing})
    row = tune(problem, status=1)
    assert row["status"] == "failed"
    assert f"{step} exited with status 7: to stdout\nto stderr" in row["stderr"]
    assert take_runs(problem) == [(1, 1)]
    assert best(problem)[1] == "default"


def test_npy_outputs_agree_within_a_tolerance_and_a_stale_file_does_not_count():
    right = np.array([1, -300, 0, np.nan, np.inf], np.float32)
    arrays = [right, right * np.float32(1.00001), right + 0.5, np.nan_to_num(right), right[:4]]
    for k, array in enumerate(arrays):
        np.save(f"{k}.npy", array)
    commands = {"Run": ["sh", "-c", "cp {K}.npy out.npy; true"], "Outputs": ["out.npy"]}
    problem = write_problem("p.json", [knob("K", "range(6)")], Commands=commands)
    tune(problem, "--report=r.t4.json")
    assert [k for (k,), kind in sorted(outcomes().items()) if kind == "correct"] == [0, 1]
    write_problem("p.json", [knob("K", "range(6)")], Commands=commands | {"Tolerance": 0.01})
    tune(problem, "--report=r.t4.json")
    assert [k for (k,), kind in sorted(outcomes().items()) if kind == "correct"] == [0, 1, 2]


def test_nothing_builds_or_runs_beside_a_run():
    def logged(name):
        return ["sh", "-c", f"echo {name} >> log; sleep 0.01; echo end >> log; echo 1 ms # {{K}}"]

    commands = {"Build": logged("build"), "Run": logged("run"), "Time": "(.) ms"}
    tune(write_problem("p.json", [knob("K", "range(8)")], Commands=commands))
    events = Path("log").read_text().split()
    assert events.count("build") == 8
    for i, event in enumerate(events):
        if event == "run":
            assert (events[i + 1], 2 * events[:i].count("end")) == ("end", i)


def test_builds_run_in_parallel():
    # But for the default's, which comes first, each build waits until the other has begun.
    build = "touch {K}; [ {K} = 0 ] || until [ -e 1 ] && [ -e 2 ]; do sleep 0.01; done"
    commands = {"Build": ["sh", "-c", build], "Run": ["true"]}
    problem = write_problem("p.json", [knob("K", "range(3)")], Commands=commands)
    row = tune(problem, TE_PARALLEL_COMPILER="2")
    assert (row["trials"], row["failures"]) == (3, {})


def test_a_build_that_outlasts_the_budget_leaves_time_to_try_the_others():
    build = "echo {K} >> built; [ $(wc -l < built) -le 3 ] || sleep 600"
    commands = {"Build": ["sh", "-c", build], "Run": ["sleep", "0.05"]}
    problem = write_problem("p.json", [knob("K", "range(9)")], Commands=commands)
    row = tune(problem, "--time_budget=4", TE_PARALLEL_COMPILER="1")
    assert (row["trials"], row["failures"], row["stop"]) == (3, {}, "budget")


def test_arguments_reach_the_program_as_they_are():
    value = "$(touch made); 'x'"
    words = ["{K}", "{{K}}", "${HOME}", "{ {N} }"]
    script = 'printf "%s\\n" "$@" "$OMP_NUM_THREADS" "$ASCEND_DEVICE_ID" > seen'
    commands = {"Run": ["sh", "-c", script, "sh", *words]}
    knobs = [knob("K", [value], kind="string")]
    problem = write_problem("a b/p.json", knobs, Sizes={"N": 1}, Commands=commands)
    tune(problem, "--size=N=5", "--threads=3", "--soc_version=Ascend910B3", "--device=2")
    seen = Path("a b/seen").read_text().splitlines()
    assert seen == [value, "{K}", "${HOME}", "{ 5 }", "3", "2"]


def test_an_interrupted_search_resumes_without_repeating_its_trials():
    gate = "[ $(sort -u runs | wc -l) -le 9 ] || [ -e open ] || { touch waiting; sleep 600; }\n"
    problem = scripted(script=SCRIPT + gate)
    command = [AOE, "--problem", problem, "--report=r.json"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        wait_for(Path("p/waiting").exists)
        Path("p/open").touch()
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert json.loads(Path("r.json").read_text())["interrupted"]
    before = take_runs(problem)[:9]
    assert best(problem)[1] == "exact"

    assert tune(problem)["stop"] == "exhausted"
    after = take_runs(problem)
    # The default and the winner are timed again.
    assert len({*before} & {*after}) <= 2
    assert len({*before, *after}) == 24
    assert best(problem) == ({"A": 4, "B": 3}, "exact")


def test_a_source_that_is_edited_during_the_run_ends_it():
    problem = scripted(script=SCRIPT + "[ $1$2 = 11 ] || echo >> data", Sources=["data"])
    Path("p/data").touch()
    assert "edited during the run" in run("--problem", problem, status=1).stderr
