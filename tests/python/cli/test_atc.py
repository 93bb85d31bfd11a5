"""`atc`, `aoe --model`, `aoe run` and `aoe test`, as a user types them."""

import json
import os
import platform
import re
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command_line import AOE, ATC, atc, run, subgraphs_in, wait_for, write_shell_script
from conversion import assert_right, feed, save_model, weights

import aoe

PORTABLE = "x86-64-v3" if platform.machine() == "x86_64" else "armv8-a"
FIXED = ("--model", "m.onnx", "--output", "m")
OPEN = ("--model", "open.onnx", "--output", "m")


@pytest.fixture(autouse=True)
def models_in_the_current_folder(in_a_folder_of_its_own, monkeypatch):
    monkeypatch.delenv("MS_GRAPH_KERNEL_FLAGS", raising=False)
    save_model("m.onnx", batch=1)
    save_model("open.onnx", tokens="tokens")


def new_files():
    return sorted({*os.listdir(), *os.listdir(os.environ["TMPDIR"])} - {"m.onnx", "open.onnx"})


def sources(*arguments, **variables):
    atc(*arguments, "--report", "r.json", **variables)
    return {row["key"]: row["source"] for row in subgraphs_in("r.json")}


def test_the_printed_command_tunes_what_the_conversion_lacked(bank):
    flags = (*OPEN, "--input_shape", "image:1,8,12,12;ids:0:1,5", "--op_bank_path", bank)
    *_, counts, _, command, last = atc(*flags, TUNE_BANK_PATH="").stdout.splitlines()
    assert re.fullmatch(r"(\d+) subgraphs: 0 exact, 0 variant, 0 nearest, \1 default\.", counts)
    assert last.startswith("ATC run success")
    assert (new_files(), list(bank.iterdir())) == (["m.om"], [])

    tuned = subprocess.run(
        f"{command} --max_trials 2 --report tuned.json --output tuned",
        shell=True,
        env=os.environ | {"TUNE_BANK_PATH": "", "PATH": f"{AOE.parent}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert tuned.stdout.splitlines()[-1].startswith("[Aoe]Aoe process finished"), tuned.stderr
    assert "PyTorch" not in tuned.stdout + tuned.stderr
    keys = [row["key"] for row in subgraphs_in("tuned.json")]
    assert sources(*flags, TUNE_BANK_PATH="") == dict.fromkeys(keys, "exact")
    assert Path("m.om").read_bytes() == Path("tuned.om").read_bytes()
    assert_right(aoe.Session("m.om").run(None, feed()), feed())

    # A portable model uses this machine's records only if it has the same instruction set.
    expected = "default" if "avx512" in aoe.Session("m.om").describe()["soc_version"] else "exact"
    assert set(sources(*FIXED, "--soc_version", PORTABLE).values()) == {expected}
    assert aoe.Session("m.om").describe()["soc_version"] == PORTABLE
    assert "exact" not in sources(*FIXED, "--threads=7").values()


def test_single_operators_are_tuned_converted_and_tested():
    tensor = {"format": "ND", "shape": [8, 16], "type": "float32"}
    entry = {"op": "Add", "name": "sum", "input_desc": [tensor] * 2, "output_desc": [tensor]}
    Path("ops.json").write_text(json.dumps([entry]))
    flags = ("--singleop=ops.json", "--output=ops")
    assert [*sources(*flags, "--auto_tune_mode=GA", "--max_trials=2").values()] == ["exact"]
    assert "1 skipped" in run("--singleop=ops.json", "--report=r.json").stdout
    run("test", "--model=ops/sum.om", "--golden=ops.json")


def test_specialisations_share_their_weights():
    atc(
        *OPEN,
        "--input_shape=ids:0:-1,-1;image:-1,8,12,12",
        "--dynamic_dims=1,5,1;3,5,3;1,2,1;",
    )
    session = aoe.Session("m.om")
    for inputs in (feed(1, 5), feed(3, 5), feed(1, 2)):
        assert_right(session.run(None, inputs), inputs)
    atc("--mode=1", "--om=m.om", "--json=m.json")
    description = json.loads(Path("m.json").read_text())
    assert description == session.describe()
    assert description["weight_bytes"] == sum(array.nbytes for array in weights().values())
    subgraphs = [len(one["subgraphs"]) for one in description["specialisations"]]
    assert Path("m.om").read_bytes().count(b"\x7fELF") < sum(subgraphs) + 3


def test_the_same_conversion_gives_the_same_bytes(single_om, tmp_path):
    # The tuner leaves its own libraries in this cache. Its bank is not the conversion's.
    cache = {"XDG_CACHE_HOME": tmp_path / "cache"}
    run("--model=m.onnx", "--max_trials=1", TUNE_BANK_PATH=tmp_path, **cache)
    for cache_mode in ("enable", "force"):
        atc(*FIXED, "--op_compiler_cache_mode", cache_mode, MALLOC_PERTURB_="90", **cache)
        assert Path("m.om").read_bytes() == single_om.read_bytes(), cache_mode


def test_cache_modes_and_precompiling(tmp_path):
    cache = {"XDG_CACHE_HOME": tmp_path / "cache"}
    atc(*FIXED, "--op_compiler_cache_mode=disable", **cache)
    assert not (tmp_path / "cache").exists()
    assert_right(aoe.Session("m.om").run(None, feed()), feed())
    run("--model=m.onnx", "--precompile_only", **cache)
    atc(*FIXED, CC="/nowhere", **cache)
    for mode in ("disable", "force"):
        flag = f"--op_compiler_cache_mode={mode}"
        assert "CC=/nowhere" in atc(*FIXED, flag, status=2, CC="/nowhere", **cache).stderr


def test_graph_kernel_flags_win_over_their_variable():
    unfused = sources(*FIXED, MS_GRAPH_KERNEL_FLAGS="--opt_level 0")
    assert_right(aoe.Session("m.om").run(None, feed()), feed())
    assert not Path("graph_kernel_dump").exists()
    fused = sources(
        *FIXED,
        "--graph_kernel_flags",
        "--opt_level=2 --dump_as_text",
        MS_GRAPH_KERNEL_FLAGS="--opt_level=0",
    )
    assert len(fused) < len(unfused)
    folder = Path("graph_kernel_dump/m.onnx")
    passes = sorted(folder.glob("[0-9]*.txt"))
    assert len(passes) > 2
    assert re.search(
        r"= conv\(%\d+, %\d+\) .*pad=1,1.* : float32 1x16x12x12", passes[0].read_text()
    )
    assert all(key in (folder / "kernels.txt").read_text() for key in fused)
    assert "void aoe_run(" in next(folder.glob("kernel-*conv*.c")).read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "--model or --singleop is required"),
        (FIXED[:2], "--output is required"),
        ((*FIXED[:2], "--output=out/"), "names a folder"),
        ((*FIXED[:2], "--output=m.onnx/m"), "cannot be written"),
        ((*FIXED[2:], "--model=none.onnx"), "none.onnx"),
        ((*FIXED, "--output=n"), "--output is given twice"),
        ((*FIXED, "--singleop=ops.json"), "not both"),
        ((*FIXED, "--framework=3"), "TensorFlow"),
        ((*FIXED, "--soc_version=Ascend310P3"), f"Ascend310P3 is an Ascend chip.*{PORTABLE}"),
        ((*FIXED, "--soc_version=amd-k6-mmx"), "run atc on that chip"),
        ((*FIXED, "--precision_mode=force_fp16"), "The nearest is allow_fp32_to_bf16"),
        ((*FIXED, "--soc_verison=x"), "Did you mean --soc_version"),
        ((*FIXED, "--time_budget=5"), "Add --auto_tune_mode"),
        ((*FIXED, "--threads=0"), "--threads takes"),
        ((*FIXED, "--op_bank_path=none"), "--op_bank_path=none does not exist"),
        ((*FIXED, "--op_compiler_cache_mode=on"), "enable, disable or force"),
        ((*FIXED, "--graph_kernel_flags=--opt_level=4"), "0, 1, 2 or 3"),
        ((*FIXED, "--graph_kernel_flags=--enable_pass=x"), "--enable_pass has no meaning"),
        ((*FIXED, "--dynamic_batch_size=1,2"), "no size is left open"),
        ((*FIXED, "--input_shape=x:1"), 'inputs are: "image", "ids:0"'),
        ((*FIXED, "--input_shape=image:1,8,x,12"), '"x" is not a size'),
        ((*OPEN, "--input_shape=image:8~1,8,12,12"), "8~1"),
        ((*OPEN, "--dynamic_batch_size=1,2"), "only in an input's first axis"),
        ((*OPEN, "--dynamic_dims=1,2"), "has 2 sizes, and needs 3"),
        ((*OPEN, "--dynamic_dims=1,-2,1"), '"-2" is not a size'),
        ((*OPEN, "--dynamic_dims=1,1,1", "--dynamic_batch_size=1"), "only one of"),
        (("--mode=1", "--om=m.onnx", "--json=m.json"), "not an .om file"),
        (("--om=m.om",), "only with --mode 1"),
        ((*FIXED, "--job_type=1"), "a flag of aoe"),
        (("--mode=3",), "--mode takes"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(flags, message):
    result = atc(*flags, status=2, TUNE_BANK_PATH="", ASCEND_CACHE_PATH="bank")
    assert re.match(f"atc: .*{message}", result.stderr, re.DOTALL)
    assert (result.stdout, new_files()) == ("", [])


def test_a_write_that_fails_leaves_the_earlier_file(single_om):
    Path("m.om").write_text("earlier")
    result = subprocess.run(
        [ATC, *FIXED],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192)),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (1, "atc: cannot write m.om: File too large.\n")
    assert (new_files(), Path("m.om").read_text()) == (["m.om"], "earlier")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_compiling_leaves_nothing(number, tmp_path):
    script = '[ "$1" = -dM ] && exec cc "$@"\n: >"$0.started"; exec sleep 600'
    compiler = write_shell_script(tmp_path / "slow", script)
    command = [ATC, *FIXED, "--op_compiler_cache_mode=disable"]
    with subprocess.Popen(command, env=os.environ | {"CC": str(compiler)}) as process:
        wait_for((tmp_path / "slow.started").exists)
        process.send_signal(number)
        assert process.wait(120) == 130
    assert new_files() == []


def test_run_reads_and_writes_numpys_files(batched_om):
    inputs = feed(3)
    np.save("image.npy", np.asfortranarray(inputs["image"]))
    np.save("ids.npy", inputs["ids:0"].astype(">i8"))
    command = ("run", "--model", batched_om)
    for files in ("image.npy,ids.npy", "ids:0=ids.npy,image=image.npy"):
        text = run(*command, "--input", files, "--output=out", "--loop=7").stdout
        least, median, p99 = map(
            float,
            re.search(
                r"7 runs: min (\S+) ms, median (\S+) ms, p99 (\S+) ms, throughput", text
            ).groups(),
        )
        assert 0 < least <= median <= p99
        assert_right([np.load(f"out/{name}.npy") for name in ("logits", "_.._rows")], inputs)
    assert run(*command, "--loop=1").stdout.count("1 run:") == 2

    np.save("double.npy", inputs["image"].astype(float))
    for files, message in {
        "image.npy": "has 1 file, and the model takes 2",
        "double.npy,ids.npy": '"image" is float64',
        "image.npy,m.onnx": "m.onnx: it is not a .npy file",
        "image.npy,none.npy": "none.npy: No such file",
        "image=image.npy,image=image.npy": "more than once",
    }.items():
        assert message in run(*command, "--input", files, status=2).stderr


def test_aoe_test_fails_on_a_model_with_other_weights(batched_om):
    test = ("test", "--model", batched_om, "--golden")
    assert run(*test, "open.onnx").stdout.count("within the threshold") == 4
    assert run(*test, "open.onnx", "--threshold=1e-12", status=1).stdout.count("PAST") == 2
    assert run(*test, save_model("other.onnx", seed=1), status=1).stdout.count("PAST") == 4
    assert "ids:0" in run(*test, save_model("longer.onnx", tokens=6), status=2).stderr
