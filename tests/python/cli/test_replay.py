"""`aoe replay`, run as a user runs it."""

import itertools
import json
import subprocess

import pytest
from command_line import AOE

SMALL = "rows,order,time_ms\n1,mn,4\n2,mn,failed\n4,mn,1.5\n4,nm,2\n"


@pytest.fixture
def replay(tmp_path):
    def replay_text(text, *flags):
        file = tmp_path / "a 'späce.csv"
        if text is not None:
            file.write_bytes(text if isinstance(text, bytes) else text.encode())
        command = [AOE, "replay", file, "--json", *flags]
        return subprocess.run(command, capture_output=True, text=True)

    return replay_text


@pytest.mark.parametrize("mode", ["GA", "RL", "random"])
def test_a_small_space_is_exhausted_and_a_failure_costs_a_trial(replay, mode):
    report = json.loads(replay(SMALL, "--auto_tune_mode", mode).stdout)
    assert (report["trials"], report["best_ms"], report["optimum_ms"]) == (4, 1.5, 1.5)
    assert report["best"] == "rows=4 order=mn"
    assert report["times_ms"].count(None) == 1


def test_the_budget_and_the_seed_are_kept(replay):
    rows = enumerate(itertools.product(range(10), repeat=3), start=1)
    text = "a,b,c,time_ms\n" + "".join(f"{a},{b},{c},{ms}\n" for ms, (a, b, c) in rows)
    first, again, other = (replay(text, "--max_trials=13", f"--seed={s}").stdout for s in (1, 1, 2))
    assert first == again != other
    assert len(set(json.loads(first)["times_ms"])) == 13


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SMALL.replace("\n", "\r\n"),
        "A title\n\n" + SMALL.replace(",", "; ") + ";;\n",
        SMALL.replace(",", "\t").replace("mn", '"mn"').replace("\n4", "\n4.0"),
        "".join(f"{i or ''},{line}\n" for i, line in enumerate(SMALL.splitlines())),
    ],
)
def test_files_from_spreadsheets_and_data_frames_read_the_same(replay, text):
    assert json.loads(replay(text).stdout) == json.loads(replay(SMALL).stdout)


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        (None, [], "No such file"),
        ("", [], "no header"),
        (SMALL.encode("utf-32"), [], "neither UTF-8 nor UTF-16"),
        ("rows,time_ms\n", [], "no rows"),
        ("rows,time_ms\n1,failed\n", [], "every row failed"),
        (SMALL + "8,mn\n", [], "line 6: expected 3 values"),
        (SMALL + "8,mn,-1\n", [], 'line 6: time_ms is "-1"'),
        (SMALL + "8,mn,nan\n", [], 'line 6: time_ms is "nan"'),
        (SMALL + ",mn,1\n", [], "line 6: rows has no value"),
        (SMALL + "#N/A,mn,1\n", [], 'line 6: rows is "#N/A"'),
        (SMALL + '"1,024",mn,1\n', [], "without a thousands separator"),
        (SMALL + "4,mn,9\n", [], "repeat line 4"),
        (SMALL, ["--auto_tune_mode=RL,GA"], "one strategy"),
        (SMALL, ["--learning=none"], "needs --auto_tune_mode RL"),
        (SMALL, ["--max_trials=0"], "--max_trials"),
    ],
)
def test_bad_input_is_named(replay, text, flags, cause):
    done = replay(text, *flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_a_search_that_finds_only_failures_exits_1(replay):
    done = replay("rows,time_ms\n1,failed\n2,3\n", "--max_trials=1")
    assert done.returncode == 1
    assert json.loads(done.stdout)["best_ms"] is None
