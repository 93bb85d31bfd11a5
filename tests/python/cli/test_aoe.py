"""`aoe --dump_path`, as a user types it."""

import contextlib
import fcntl
import json
import os
import pty
import re
import signal
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest
import torch
from command_line import (
    AOE,
    ATC,
    NO_RACE,
    ROOT,
    best_records,
    info,
    is_running,
    process_tree,
    run,
    subgraphs_in,
    wait_for,
)

import aoe

LAST_LINE = re.compile(r"\[Aoe\]Aoe process finished,cost time \d+s\.")

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")


def tune(dump, *arguments, **keywords):
    """The finished process, and its report's subgraphs by operator."""
    result = run(
        "--dump_path", dump, "--max_trials=2", "--report", "r.json", *arguments, **keywords
    )
    return result, {row["op"]: row for row in subgraphs_in("r.json")}


def test_a_dump_is_tuned_raced_and_then_skipped(dump, tmp_path):
    result, rows = tune(dump)
    assert LAST_LINE.fullmatch(result.stdout.splitlines()[-1])
    assert "aten.sort" in result.stdout
    assert (rows["matmul"]["calls"], rows["matmul"]["flops"]) == (2, 2 * 48 * 96 * 40)
    assert (rows["matmul"]["strategy"], rows["relu"]["strategy"]) == ("GA", "RL")
    for row in rows.values():
        assert row["status"] == "added"
        assert 1 <= row["trials"] <= 2
        assert min(row["default_us"], row["tuned_us"], row["framework_us"]) > 0
    assert set(best_records()) == {row["key"] for row in rows.values()}
    assert [path.name for path in Path().iterdir()] == ["r.json"]
    assert not list((tmp_path / "tmp").glob("aoe-*"))

    # Nothing is left to do, so the run needs neither a compiler nor a Python.
    result, again = tune(dump, *NO_RACE, CC="no-such-cc")
    assert result.stderr == ""
    cut_short = sum(row["stop"] == "max_trials" for row in rows.values())
    assert f"{cut_short} of them had been cut short by a budget" in result.stdout
    assert sum(row["cut_short"] for row in again.values()) == cut_short
    for op, row in again.items():
        assert (row["status"], row["trials"]) == ("skipped", 0)
        assert row["framework_us"] == rows[op]["framework_us"]


def test_without_a_python_the_race_is_left_to_a_later_run(dump):
    result, rows = tune(dump, *NO_RACE)
    assert "not raced" in result.stderr
    assert rows["matmul"]["framework_us"] is None
    _, rows = tune(dump, "--python", sys.executable)
    assert rows["matmul"]["status"] == "skipped"
    assert rows["matmul"]["framework_us"] > 0


def test_the_result_file_has_ascends_shape(dump):
    run("--model_path", dump, "--job_type=2", "--max_trials=2", *NO_RACE, ASCEND_WORK_PATH="out")
    [file] = Path("out").iterdir()
    assert re.fullmatch(r"aoe_result_opat_\d+_\d+\.json", file.name)
    basic, result = json.loads(file.read_text())
    assert basic["basic"]["tuning_time(s)"] > 0
    opat = result["OPAT"]
    assert opat["opat_tuning_result"] == "tuning successful"
    assert opat["repo_summary"]["repo_add_num"] == opat["repo_summary"]["total_num"] == 2
    # Without Python the step is not timed, so no gain is claimed.
    assert opat["model_baseline_performance(ms)"] == opat["model_result_performance(ms)"] > 0
    assert opat["model_performance_improvement"] == "0.00%"
    for operator in opat["repo_modified_operators"]:
        assert operator["tune_performance"]["Schedule"]["update_mode"] == "add"


def test_precompiling_fills_the_cache_so_that_no_compiler_is_needed(dump, tmp_path):
    tune(dump, *NO_RACE)
    cold = {"XDG_CACHE_HOME": str(tmp_path / "cold")}
    assert (
        "CC=false"
        in run("--dump_path", dump, "--precompile_only", status=2, CC="false", **cold).stderr
    )
    _, rows = tune(dump, "--precompile_only", **cold)
    assert [row["trials"] for row in rows.values()] == [0, 0]
    tune(dump, "--precompile_only", CC="false", **cold)


def test_limits_choose_what_is_tuned(dump):
    Path("ops.json").write_text('{"tune_ops_type": ["MatMul"]}', encoding="utf-16")
    result, rows = tune(
        dump, "--tune_ops_file=ops.json", "--max_device_memory=1KB", "--threads=100000"
    )
    assert list(rows) == ["matmul"]
    assert "--max_device_memory" in rows["matmul"]["reason"]
    assert re.search(r"the (\d+) usable cores.*torch.set_num_threads\(\1\)", result.stderr)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_what_was_found_and_leaves_nothing_behind(dump, tmp_path, number):
    command = [AOE, "--dump_path", dump, "--max_trials=9999", "--log=debug", *NO_RACE]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        # The relu's turn comes once the matmul has its first record.
        next(line for line in process.stderr if line.startswith("aoe: relu"))
        children = wait_for(lambda: process_tree(process.pid)[1:])
        process.send_signal(number)
        output, _ = process.communicate(timeout=300)
    assert process.returncode == 130
    assert not LAST_LINE.search(output)
    assert not any(map(is_running, children))
    assert not list((tmp_path / "tmp").glob("aoe-*"))
    _, rows = tune(dump, *NO_RACE)
    assert rows["matmul"]["status"] in ("kept", "updated")


def test_the_other_files_are_tuned_despite_a_damaged_one(dump):
    [file] = [
        path
        for path in dump.rglob("*.json")
        if "aten.relu" in path.read_text() and "aten.mm" not in path.read_text()
    ]
    file.write_text(file.read_text()[:40])
    result, rows = tune(dump, *NO_RACE, status=2)
    assert file.name in result.stderr
    assert "1 of the dump's files could not be used" in result.stdout
    assert rows["matmul"]["status"] == "added"
    run("--dump_path", dump, *NO_RACE, status=2)
    [written] = Path().glob("aoe_result_*")
    assert json.loads(written.read_text())[1]["OPAT"]["opat_tuning_result"] == "tuning incomplete"


def test_a_folder_without_a_dump_says_what_it_holds(dump):
    assert f"but {dump} does" in run("--dump_path", dump.parent, status=2).stderr
    assert "is empty" in run("--dump_path", ".", status=2).stderr
    Path("graph.pbtxt").touch()
    assert "holds other files" in run("--dump_path", ".", status=2).stderr


def test_fusing_needs_the_manifest(dump):
    (dump / "aoe-rank0-manifest.json").unlink()
    result, rows = tune(dump, "--for=graph", "--max_device_memory=1B", status=2)
    assert "lacks the manifest of rank 0" in result.stderr
    assert set(rows) == {"matmul", "relu"}
    assert "--for eager" in result.stdout


def test_precompiling_refuses_a_damaged_bank(dump):
    database = Path(info()["bank"], "bank.sqlite")
    database.parent.mkdir(exist_ok=True)
    database.write_text("garbage" * 100)
    assert str(database) in run("--dump_path", dump, "--precompile_only", status=2).stderr


def test_a_dump_with_nothing_tunable_says_why(graphs):
    numbers = torch.randn(9)
    with aoe.dump(graphs):
        numbers.sort()
    errors = run("--dump_path", graphs, status=2).stderr
    assert "nothing to tune" in errors
    assert "aten.sort" in errors


def tune_on_a_terminal(dump, columns, **variables):
    """What `aoe` writes to a terminal. It is read during the run, as a full terminal blocks."""
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    command = [AOE, "--dump_path", dump, "--max_trials=1", *NO_RACE]
    shown = b""
    with subprocess.Popen(command, env=os.environ | variables, stderr=terminal) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):  # Linux reports the end of a terminal as EIO.
            while text := os.read(screen, 4096):
                shown += text
    os.close(screen)
    assert process.returncode == 0
    return shown


def test_a_terminal_gets_a_bar_that_is_redrawn(dump):
    assert re.search(rb"\r\[[#-]{20}\].* left", tune_on_a_terminal(dump, 0))
    quiet = ("--progress_bar=off", "--log=null")
    assert tune(dump, *quiet, *NO_RACE, REPEAT_TUNE="true")[0].stderr == ""


@pytest.mark.parametrize(("columns", "no_color"), [(30, ""), (60, "1")])
def test_progress_fits_the_window_and_colour_can_be_turned_off(dump, columns, no_color):
    shown = tune_on_a_terminal(dump, columns, TERM="xterm", NO_COLOR=no_color)
    bars = [line for line in shown.split(b"\r") if b"%" in line]
    assert bars
    assert all(len(bar) < columns and b" left" in bar for bar in bars)
    assert b"warning" in shown
    assert (b"\033" in shown) == (not no_color)


def test_every_help_has_an_example():
    commands = [[]]
    for command in commands:
        text = run(*command, "--help").stdout
        assert " ".join(["aoe", *command]) in text.partition("Examples:")[2], command
        listed = text.partition("Subcommands:\n")[2].partition("\n\n")[0]
        commands += [[*command, name] for name in re.findall(r"^  (\w+)", listed, re.MULTILINE)]
    assert ["bank", "merge"] in commands
    assert b"Examples:\n  atc " in subprocess.check_output([ATC, "--help"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "--dump_path is required"),
        (("--dump_path=", "--seed=1"), "--dump_path is empty"),
        (("--dump_path", "missing"), "missing"),
        (("--dump_path", "../tmp"), "../tmp"),
        (("--dump-path", "x"), "Did you mean --dump_path?"),
        (("--time_buget=3",), "Did you mean --time_budget?"),
        (("inf",), "Did you mean info?"),
        (("info", "--jsn"), "Did you mean --json?"),
        (("tune", "--model=m.onnx"), "Tuning needs no subcommand"),
        (("--dump_path=x", "--", "python", "train.py"), "goes with aoe dump or aoe exec"),
        (("run", "."), "A path needs its flag before it. Examples:\n  aoe run --model"),
        (("bank", "show"), "See aoe bank show --help"),
        (("submit", "--shards=2"), "--dump_path or --problem is required"),
        (("submit", "--shards=2", "--partition=cpu"), "Options for sbatch go after --"),
        (("submit", "--shards=2", "--model=m.onnx"), "takes a dump or a problem"),
        (("--seed=1", "info"), "--seed"),
        (("--precision_mode=force_fp16",), "The nearest is allow_fp32_to_bf16"),
        (("--soc_version", "Ascend910B"), "--soc_version is an Ascend flag"),
        (("--device_target=Ascend",), "Ascend chip"),
        (("--model", "m.onnx", "--dump_path=x"), "only one of --dump_path, --model"),
        (("--input_shape", "x:1"), "only with --model"),
        (("--job_type=3",), "1 or 2"),
        (("--device=1",), "one device"),
        (("--for=both",), "eager, graph or inference"),
        (("--auto_tune_mode=SA",), "NO_TUNE"),
        (("--time_budget=0",), "positive"),
        (("--time_budget=nan",), "positive"),
        (("--max_trials=-1",), "at least 1"),
        (("--threads=1.5",), "integer"),
        (("--max_device_memory=8",), "8GB"),
        (("--shard=2/2",), "I from 0 to N-1"),
        (("--shard=1",), "such as 0/4"),
        (("submit", "--shard=0/2", "--shards=2"), "Did you mean --shards?"),
        (("dump", "--dump_path=x"), "goes after --"),
        (("exec", "python", "train.py"), "put -- before"),
        (("exec", "--", "no-such-program"), "cannot run no-such-program"),
        (("exec", "--", "python train.py"), "without quotes"),
        (("collect", "."), "aoe submit made"),
        (("reproduce", "."), "candidate.json"),
        (("--tune_ops_file=none.json",), "none.json"),
        (("--dump_path=x", "--report=r.txt"), ".json"),
        (("--dump_path=x", "--report=/dev/null/r.json"), "cannot be written"),
    ],
)
def test_bad_usage_names_its_cause(arguments, message):
    result = run(*arguments, status=2)
    assert message in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize(
    "variable",
    [
        "REPEAT_TUNE",
        "TE_PARALLEL_COMPILER",
        "ASCEND_DEVICE_ID",
        "AOE_WINOGRAD",
        "TUNE_BANK_PATH",
        "CC",
    ],
)
def test_a_bad_variable_is_named_before_any_work(dump, bank, variable):
    assert (
        f"{variable}=nonsense"
        in run("--dump_path", dump, status=2, **{variable: "nonsense"}).stderr
    )
    assert not list(bank.iterdir())


def test_info_describes_the_machine_and_the_bank(bank):
    machine = info(TE_PARALLEL_COMPILER="1")
    assert machine["bank"] == str(bank / machine["soc_version"])
    assert (machine["bank_rule"], machine["devices"], machine["compile_jobs"]) == (
        "TUNE_BANK_PATH",
        1,
        1,
    )
    assert re.fullmatch(r"(gcc|clang) [\d.]+", machine["compiler"])
    assert machine["soc_version"] in run("info").stdout
    assert aoe.__version__ in run("--version").stdout
    core = str(min(os.sched_getaffinity(0)))
    pinned = run("-c", core, AOE, "info", "--json", program="taskset")
    assert json.loads(pinned.stdout)["threads"] == 1


def test_info_warns_of_a_missing_compiler_and_a_foreign_or_damaged_bank(bank):
    def warnings(**variables):
        return "\n".join(info(**variables)["warnings"])

    assert "CC=no-such-cc" in warnings(CC="no-such-cc")
    run("bank", "import", ROOT / "tests/bank/version_1/chip.jsonl")
    assert "differ in soc_version: they are for chip" in warnings()
    database = Path(info()["bank"], "bank.sqlite")
    database.parent.mkdir()
    database.write_text("garbage" * 100)
    assert f"{database} is damaged" in warnings()


def test_info_warns_of_a_busy_machine():
    if info()["threads"] < len(os.sched_getaffinity(0)):
        pytest.skip("there are spare cores, so one busy process would not disturb the tuner")
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as neighbour:
        try:
            wait_for(lambda: "other programs" in " ".join(info()["warnings"]))
        finally:
            neighbour.kill()
