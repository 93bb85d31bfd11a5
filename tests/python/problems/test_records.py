"""What the bank keeps of a problem, and how edits, sizes, shards and other banks bear on it."""

import itertools
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from command_line import export_entries, import_entries, run
from problem_files import SCRIPT, best, outcomes, scripted, take_runs, tune

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")

WINNER = {"A": 4, "B": 3}


def test_a_tuned_problem_is_skipped_wherever_its_folder_is():
    problem = scripted()
    assert best(problem) == ({"A": 1, "B": 1}, "default")
    assert tune(problem, "--auto_tune_mode=NO_TUNE")["trials"] == 1
    assert best(problem)[1] == "default"
    row = tune(problem)
    assert (row["status"], row["tiling"], row["trials"]) == ("added", "A=4 B=3", 24)
    take_runs(problem)
    moved = shutil.move("p", "elsewhere") + "/bowl.json"
    assert best(moved) == (WINNER, "exact")
    assert tune(moved)["status"] == "skipped"
    assert not Path("elsewhere/runs").exists()
    again = tune(moved, REPEAT_TUNE="True")
    assert (again["status"], again["trials"]) == ("kept", 23)


def test_repeat_tune_continues_a_search_that_was_cut_short():
    problem = scripted()
    tune(problem, "--max_trials=10")
    first = take_runs(problem)
    assert tune(problem)["status"] == "skipped"
    tune(problem, REPEAT_TUNE="True")
    assert len({*first} & {*take_runs(problem)}) <= 2
    assert best(problem) == (WINNER, "exact")


def test_a_new_value_is_tried_and_nothing_is_lost():
    tune(scripted(a=[1, 2, 3]))
    problem = scripted(a=[1, 2, 3, 4])
    take_runs(problem)
    assert best(problem) == ({"A": 3, "B": 3}, "exact")
    assert tune(problem, "--report=r.t4.json")["status"] == "updated"
    assert {*take_runs(problem)} == {(1, 1), (3, 3), (4, 1), (4, 2), (4, 3), (4, 4)}
    assert len(json.loads(Path("r.t4.json").read_text())["results"]) == 16
    assert tune(problem)["status"] == "skipped"

    problem = scripted(a=[1, 2, 3])
    assert best(problem)[1] == "default"
    assert tune(problem)["tiling"] == "A=3 B=3"
    assert take_runs(problem) == [(1, 1), (3, 3)]


def test_stale_records_and_near_sizes_start_the_search():
    problem = scripted(conditions=["A <= N"])
    tune(problem)
    take_runs(problem)
    assert best(problem, "--size=N=5") == (WINNER, "nearest")
    assert best(problem, "--size=N=2") == ({"A": 2, "B": 3}, "nearest")
    tune(problem, "--size=N=5", "--max_trials=2")
    assert take_runs(problem) == [(1, 1), (4, 3)]

    scripted(conditions=["A <= N"], script=SCRIPT + "# edited")
    assert best(problem) == (WINNER, "nearest")
    assert tune(problem, "--max_trials=2")["status"] == "added"
    assert take_runs(problem) == [(1, 1), (4, 3)]


@pytest.mark.parametrize("tiling", ["A=7 B=3", "A=4;touch${IFS}made B=3", "C=1"])
def test_a_banks_value_is_used_only_if_the_space_lists_it(tiling, tmp_path, monkeypatch):
    problem = scripted()
    tune(problem, "--soc_version=Ascend910B3", "--max_trials=2")
    entries = export_entries("--soc_version=Ascend910B3")
    for entry in entries:
        entry |= {"tiling": tiling} if entry["kind"] == "record" else {"timings": [[tiling, 1]]}
        entry.pop("ended", None)
    monkeypatch.setenv("TUNE_BANK_PATH", str(tmp_path / "tmp"))
    import_entries(entries)
    take_runs(problem)
    assert best(problem, "--soc_version=Ascend910B3") == ({"A": 1, "B": 1}, "default")
    tune(problem, "--soc_version=Ascend910B3")
    assert {*take_runs(problem)} == {*itertools.product(range(1, 7), range(1, 5))}
    assert best(problem, "--soc_version=Ascend910B3") == (WINNER, "exact")
    assert best(problem)[1] == "default"


def test_an_imported_bank_is_used_but_not_its_other_words(tmp_path, monkeypatch):
    problem = scripted()
    tune(problem)
    exported = run("bank", "export", "-").stdout.replace("A=4 B=3", "A=4 B=3 C=$(id)")
    monkeypatch.setenv("TUNE_BANK_PATH", str(tmp_path / "tmp"))
    assert run("bank", "import", "-", stdin=exported).stderr == ""
    row = tune(problem, "--report=r.t4.json")
    assert (row["status"], row["tiling"], len(outcomes())) == ("skipped", "A=4 B=3", 24)


def test_the_shards_of_a_slurm_job_divide_the_space_and_are_merged():
    problem = scripted("it's here")
    flags = "--size=N=5", "--soc_version=Ascend910B3"
    run("submit", "--problem", problem, *flags, "--shards=3", "--job_path=job", "--dry_run")
    shares = []
    for task in "012":
        run("job/tune.sh", program="bash", SLURM_ARRAY_TASK_ID=task)
        shares += take_runs(problem)[1:]
    assert len(shares) == len({*shares}) == 23
    assert "3 of 3 shards finished" in subprocess.check_output(["bash", "job/merge.sh"], text=True)
    assert best(problem, *flags) == ({"A": 5, "B": 3}, "exact")
    assert tune(problem, *flags)["status"] == "skipped"


def test_shards_may_share_a_bank():
    problem = scripted()
    assert [tune(problem, f"--shard={i}/2")["trials"] > 5 for i in (0, 1)] == [True, True]
    assert tune(problem, "--shard=1/2")["status"] == "skipped"
    assert best(problem) == (WINNER, "exact")


def test_the_reports():
    problem = scripted(script="[ $1 != 2 ] || exit 1\n" + SCRIPT)
    tune(problem, "--report=r.t4.json", "--report=r.html")
    for result in json.loads(Path("r.t4.json").read_text())["results"]:
        # The schema requires these.
        kinds = [type(result[f]) for f in ("configuration", "times", "invalidity", "correctness")]
        assert kinds == [dict, dict, str, int]
    replayed = json.loads(run("replay", "r.t4.json", "--json").stdout)
    assert (replayed["best"], replayed["optimum_ms"], replayed["trials"]) == ("A=4 B=3", 1, 24)
    assert (replayed["times_ms"][0], replayed["times_ms"].count(None)) == (18, 4)
    text = Path("r.html").read_text()
    assert all(part in text for part in ("bowl N=4", "A=4 B=3", "run.sh 4 3 4", '"crash":4'))


def test_replay_reads_other_tuners_results():
    def result(block, value, invalidity="correct"):
        time = {"name": "time", "value": value, "unit": ""}
        return {"configuration": {"block": block}, "invalidity": invalidity, "measurements": [time]}

    results = [result("64", 900), result("32", 500), result("16", "RuntimeFailedConfig", "runtime")]
    results += [result("8", 1, "constraints"), result("32", 510)]
    Path("f").write_text(json.dumps({"metadata": {"timeunit": "microseconds"}, "results": results}))
    replayed = json.loads(run("replay", "f", "--json").stdout)
    assert (replayed["best"], replayed["best_ms"], replayed["trials"]) == ("block=32", 0.5, 3)

    duration = {"name": "TotalDuration", "value": 250, "unit": "Microseconds"}
    from_ktt = {"configuration": {"a": 1}, "times": {"runtimes": [250]}, "measurements": [duration]}
    Path("f").write_text(json.dumps({"results": [from_ktt]}))
    assert json.loads(run("replay", "f", "--json").stdout)["best_ms"] == 0.25
    assert "not T4" in run("replay", scripted(), status=2).stderr
