"""What the programs print and write: failures, repeated flags, file names and escaped text."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from command_line import AOE, NO_RACE, ROOT, atc, run, subgraphs_in
from conversion import feed, save_model
from onnx import TensorProto, helper

import aoe

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")

EXPORT = ROOT / "tests/bank/version_1/chip.jsonl"
HOSTILE = "a\x1b[2J\r\x9b\u202eb"
ESCAPED = r"a\u001b[2J\u000d\u009b\u202eb"


@pytest.mark.parametrize(
    "command",
    [
        "aoe --version",
        "atc --help",
        "aoe info --json",
        "aoe run --model {om} --loop 1",
        "atc --mode 1 --om {om}",
        "aoe replay space.csv",
        "aoe bank export - --soc_version chip",
        "aoe bank list --soc_version chip",
        "aoe bank verify",
    ],
)
def test_a_failure_to_print_is_exit_1_with_its_cause(command, single_om):
    run("bank", "import", EXPORT)
    Path("space.csv").write_text("rows,time_ms\n1,2\n2,3\n")
    command = f"{AOE.parent}/{command.format(om=single_om)}"
    for redirection, cause in [(">/dev/full", "No space left"), (">&-", "Bad file descriptor")]:
        assert cause in run("-c", f"{command} {redirection}", program="sh", status=1).stderr


def test_a_run_that_cannot_print_still_writes_its_report(dump):
    with open("/dev/full", "w") as full:
        command = [AOE, "--dump_path", dump, "--max_trials=1", "--report=r.json", *NO_RACE]
        assert subprocess.run(command, stdout=full, stderr=full).returncode == 1
    assert len(subgraphs_in("r.json")) == 2


def test_a_failure_to_write_a_file_is_exit_1_with_its_cause(single_om):
    run("bank", "import", EXPORT)
    export = ["bank", "export", "--soc_version=chip"]
    assert "No space left" in run(*export, "/dev/full", status=1).stderr
    describe = ["--mode=1", "--om", single_om, "--json=/dev/full"]
    assert "No space left" in atc(*describe, status=1).stderr
    limited = ["-c", 'ulimit -f 0; exec "$@"', "sh", AOE]
    for command in ([*export, "e.jsonl"], ["run", "--model", single_om, "--loop=1", "--output=."]):
        assert "File too large" in run(*limited, *command, program="sh", status=1).stderr
    assert not list(Path().iterdir())


def test_a_repeated_list_flag_adds_to_its_list():
    save_model("m.onnx")
    shapes = ["--input_shape=image:2,8,12,12", "--input_shape", "ids:0:2,5"]
    atc("--model=m.onnx", "--output=m", *shapes)
    for number, array in enumerate(feed(2).values()):
        np.save(f"{number}.npy", array)
    run("test", "--model=m.om", "--golden=m.onnx", "--input=0.npy", "--input", "1.npy")


@pytest.mark.parametrize(
    "arguments",
    [
        ["--dump_path=a", "--model_path=b"],
        ["--model=m.onnx", "--graph_kernel_flags=--opt_level=1 --opt_level=2"],
        ["run", "--model=a.om", "--model=b.om"],
        ["bank", "list", "--op=a", "--op=b"],
        ["dump", "--dump_path=a", "--skip=1", "--skip=2", "--", "true"],
        ["submit", "--shards=2", "--seed=1", "--seed=2"],
    ],
)
def test_any_other_repeated_flag_is_refused(arguments):
    assert "is given twice" in run(*arguments, status=2).stderr


def test_each_output_gets_a_file_that_shows_its_name():
    files = {"输出": "输出", "概率": "概率", "a/b": "a_b-2", "a_b": "a_b", "\x9b\u202e": "__"}
    files |= {"长" * 99 + "1": "长" * 40, "长" * 99 + "2": "长" * 40 + "-6"}
    names = ["x", *files]
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in names]
    nodes = [helper.make_node("Add", [a, "x"], [b]) for a, b in zip(names, files, strict=False)]
    graph = helper.make_graph(nodes, "sums", ports[:1], ports[1:])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), "m.onnx")
    atc("--model=m.onnx", "--output=m")
    np.save("x.npy", np.ones(1, np.float32))
    printed = run("run", "--model=m.om", "--input=x.npy", "--loop=1", "--output=out").stdout
    assert [np.load(f"out/{name}.npy")[0] for name in files.values()] == [2, 3, 4, 5, 6, 7, 8]
    assert r'the output "\u009b\u202e"' in printed


def test_programs_show_control_characters_escaped(dump, bank):
    record = json.loads(EXPORT.read_text().splitlines()[2])
    Path("e.jsonl").write_text(json.dumps(record | {"op": HOSTILE, "author": HOSTILE + "\nx"}))
    run("bank", "import", "e.jsonl")
    (dump / f"{HOSTILE}.json").write_text("{")
    (bank / HOSTILE).mkdir()
    chip = "--soc_version=chip"
    for done in (
        run("bank", "list", chip),
        listed := run("bank", "list", "--json", chip),
        shown := run("bank", "show", "matmul", chip),
        run("bank", "export", "-", chip),
        run("run", "--model", HOSTILE, status=2),
        run("info", TUNE_BANK_PATH=str(bank / HOSTILE)),
        run("--dump_path", dump, "--auto_tune_mode=NO_TUNE", *NO_RACE, status=2),
    ):
        printed = done.stdout + done.stderr
        assert r"\u009b\u202eb" in printed
        assert not set(printed) & set("\x1b\x9b\u202e")
    assert json.loads(listed.stdout)[0]["op"] == HOSTILE
    assert rf"{ESCAPED}\u000ax" in shown.stdout
    assert r"\x9b" in run("run", "--model", b"\x9b", status=2).stderr


def test_python_shows_control_characters_escaped(monkeypatch):
    Path(HOSTILE).write_text("no model")
    with pytest.raises(ValueError, match="is not an") as error:
        aoe.Session(HOSTILE)
    assert ESCAPED in str(error.value)
    with pytest.warns(RuntimeWarning) as warned, aoe.dump(f"dump{HOSTILE}"):
        pass
    assert ESCAPED in str(warned[0].message)
    monkeypatch.setenv("TUNE_BANK_PATH", HOSTILE)
    with pytest.warns(RuntimeWarning, match="TUNE_BANK_PATH") as warned:
        aoe.enable()
    assert ESCAPED in str(warned[0].message)
