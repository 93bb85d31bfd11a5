"""--samples and --precision_mode. Which mixture wins depends on timing, so no test assumes one."""

import json
import signal
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from browser import visit
from command_line import ATC, atc, best_records, run
from conversion import assert_right, feed, save_model
from onnx import numpy_helper

import aoe

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")

MIX = ("--precision_mode", "allow_mix_precision", "--samples", "samples")
MODEL = ("--model", "m.onnx", "--output", "m")
LAYERS = ["wide", "</script> né", "last"]
PERCEPTRON = """
<ir_version: 8, opset_import: ["": 17]>
perceptron (float[rows, 256] x) => (float[rows, 256] y) {
    a = MatMul(x, w0)  b = Relu(a)  c = MatMul(b, w1)  d = Relu(c)  y = MatMul(d, w2)
}"""


def save_samples(feeds, save=np.savez):
    Path("samples").mkdir(exist_ok=True)
    for index, arrays in enumerate(feeds):
        save(f"samples/{index}.npz", **arrays)


def save_perceptron(samples=16):
    """One input channel is 1,000 times as large as the rest, and its weights as much smaller."""
    random = np.random.default_rng(0)
    sizes = np.float32([1000] + [1] * 255)
    weights = random.standard_normal((3, 256, 256), np.float32) / 16
    weights[0] /= sizes[:, None]
    model = onnx.parser.parse_model(PERCEPTRON)
    model.graph.initializer.extend(
        numpy_helper.from_array(w, f"w{i}") for i, w in enumerate(weights)
    )
    for node, name in zip(model.graph.node[::2], LAYERS, strict=True):
        node.name = name
    onnx.save(model, "m.onnx")
    save_samples(
        {"x": random.standard_normal((64, 256), np.float32) * sizes} for _ in range(samples)
    )


def precision_in(report):
    return json.loads(Path(report).read_text())["precision"]


def error_on(names):
    ours, theirs = aoe.Session("m.om"), onnxruntime.InferenceSession("m.onnx")
    feeds = [dict(np.load(f"samples/{name}")) for name in names]
    actual, expected = (
        np.float64([side.run(None, f)[0] for f in feeds]) for side in (ours, theirs)
    )
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def test_the_reported_error_is_the_files_and_is_within_the_limit():
    save_perceptron()
    Path("keep.txt").write_bytes("# the head\r\n\r\n last \r\n".encode("utf-16"))
    flags = (*MODEL, *MIX, "--max_error=0.025", "--keep_dtype=keep.txt", "--max_trials=1")
    printed = run(*flags, "--report=r.json", "--report=r.html").stdout
    precision = precision_in("r.json")
    assert (precision["mode"], precision["max_error"]) == ("allow_mix_precision", 0.025)
    assert precision["samples"] == len(precision["held_out"]) == 4
    assert precision["error"] == pytest.approx(error_on(precision["held_out"]), abs=1e-5)
    assert precision["error"] <= 0.025
    assert f"Error {precision['error']:.3g} on 4 held-out samples" in printed
    assert [layer["name"] for layer in precision["layers"]] == LAYERS[:2]
    # With one scale for all its channels, the first layer's error would be near 1.
    assert all(mixture["error"] < 0.05 for mixture in precision["mixtures"])
    dtypes = {row["dtype"] for row in json.loads(Path("r.json").read_text())["subgraphs"]}
    assert "float32" in dtypes
    assert ("int8" in dtypes) == any("int8" in layer["format"] for layer in precision["layers"])
    keys = set(best_records())
    assert any(key.startswith("integer_matmul") for key in keys)

    # Calibrated ranges would clip these held-out samples, and only the check can find that out.
    for name in precision["held_out"]:
        np.savez(f"samples/{name}", x=np.load(f"samples/{name}")["x"] * 30)
    atc(*MODEL, *MIX, "--max_error=0.025", "--keep_dtype=keep.txt", "--report=c.json")
    assert precision_in("c.json")["held_out"] == precision["held_out"]
    assert error_on(precision["held_out"]) <= 0.025
    assert set(best_records()) == keys

    seen = visit(Path("r.html").read_text())
    assert f"on {precision['samples']} held-out samples" in seen["text"]
    assert all(mixture["description"] in seen["text"] for mixture in precision["mixtures"])
    assert "NaN" not in str(seen["points"])


def test_a_budget_that_ends_at_once_gives_the_original_model():
    save_perceptron()
    done = atc(*MODEL, *MIX, "--time_budget=0.001", "--report=r.json")
    assert "Raise --time_budget" in done.stderr
    assert "Precision: unchanged" in done.stdout
    assert precision_in("r.json")["error"] == 0


def test_a_signal_ends_the_search_and_writes_nothing():
    save_perceptron()
    command = [ATC, *MODEL, *MIX, "--log=debug"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("calibrating" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode == 128 + signal.SIGINT
    assert not Path("m.om").exists()


def test_bfloat16_needs_no_samples_and_measures_its_error_with_them():
    save_perceptron(samples=2)
    mode = ("--precision_mode", "allow_fp32_to_bf16", "--report=r.json")
    assert "Precision: " in atc(*MODEL, *mode, "--input_shape=x:64,256").stdout
    assert precision_in("r.json")["error"] is None
    atc(*MODEL, *mode, "--samples=samples")
    assert precision_in("r.json")["error"] == pytest.approx(error_on(["0.npz", "1.npz"]), abs=1e-5)


def test_run_and_test_take_samples_as_numpy_saves_them(batched_om):
    feeds = [feed(batch, seed=seed) for seed, batch in enumerate([1, 3, 1, 3])]
    save_samples(feeds)
    np.savez_compressed("samples/1.npz", **feeds[1])
    np.savez("samples/2.npz", **{n: a.astype(a.dtype.newbyteorder()) for n, a in feeds[2].items()})
    np.savez("samples/3.npz", **{n: np.asfortranarray(a) for n, a in reversed(feeds[3].items())})
    for name in ("._0.npz", "notes.txt"):
        Path("samples", name).write_text("not a sample")
    printed = run(
        "run", "--model", batched_om, "--samples=samples", "--loop=3", "--output=out"
    ).stdout
    assert printed.count("3 runs: ") == 2
    for index, inputs in enumerate(feeds):
        logits, rows = sorted(Path(f"out/{index}").iterdir(), key=lambda f: f.stem != "logits")
        assert_right([np.load(logits), np.load(rows)], inputs)
    golden = save_model(Path("m.onnx"))
    printed = run("test", "--model", batched_om, "--golden", golden, "--samples=samples").stdout
    assert all(f"{index}.npz: " in printed for index in range(4))

    np.savez("samples/2.npz", **feeds[2] | {"ids:0": feeds[2]["ids:0"] + 100})
    assert (
        "2.npz: an index" in run("run", "--model", batched_om, "--samples=samples", status=2).stderr
    )


def spoil_an_element(file):
    data = bytearray(file.read_bytes())
    data[1000] ^= 1
    file.write_bytes(data)


def add_a_text(file):
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("notes", "text")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (
            lambda f: np.savez(f, np.load(f)["x"]),
            'no array for the input "x". Its arrays are: "arr_0"',
        ),
        (lambda f: np.savez(f, x=np.zeros((64, 256))), "is float64, and the model takes float32"),
        (
            lambda f: np.savez(f, x=np.zeros((5, 256), "f")),
            "is [5,256], and in 0.npz it is [64,256]",
        ),
        (lambda f: np.savez(f, x=np.zeros(256, "f")), "is [256], and the model takes [-1,256]"),
        (lambda f: np.savez(f, x=np.load(f)["x"], label=1), '"label" is not an input'),
        (lambda f: np.savez(f, x=np.array([{}])), "not real numbers"),
        (lambda f: f.write_bytes(f.read_bytes()[:-100]), "cut off"),
        (lambda f: f.write_bytes(b""), "not an .npz archive"),
        (spoil_an_element, "damaged"),
        (add_a_text, '"notes" cannot be read'),
    ],
)
def test_a_bad_sample_is_named_with_the_cause(spoil, cause):
    save_perceptron(samples=8)
    spoil(Path("samples/5.npz"))
    message = atc(*MODEL, *MIX, status=2).stderr
    assert "samples/5.npz" in message
    assert cause in message


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (MIX, "needs at least 8 different samples, and samples has 7"),
        (MIX[:2], "Give --samples a folder"),
        ((*MIX[:3], "."), "has no .npz file"),
        ((*MIX[:3], "missing"), "No such file or directory"),
        (
            (*MIX, "--input_shape=x:32,256"),
            "0.npz: its shapes are x [64,256], and the model takes x [32,256]",
        ),
        ((*MIX, "--dynamic_batch_size=1,64"), "one set of shapes"),
        ((*MIX, "--max_error=5%"), "--max_error takes a positive relative error"),
        ((*MIX, "--max_error=0"), "--max_error takes a positive relative error"),
        ((*MIX, "--keep_dtype=keep.txt"), 'line 2: the model has no node "Wide"'),
        ((*MIX, "--soc_version=nvidia-h100-sm90"), "is for CPUs"),
        (("--max_error=0.1",), "goes only with --precision_mode allow_mix_precision"),
        (("--precision_mode=allow_mix_precision_fp16",), "The nearest is allow_mix_precision."),
        (("--precision_mode=force_fp32",), "The nearest is must_keep_origin_dtype."),
        (("--precision_mode=int8",), "--precision_mode takes must_keep_origin_dtype,"),
    ],
)
def test_flags_that_cannot_work_are_refused(flags, cause):
    save_perceptron(samples=7)
    Path("samples/copy.npz").write_bytes(Path("samples/0.npz").read_bytes())
    Path("keep.txt").write_text("b\nWide\n")
    assert cause in atc(*MODEL, *flags, status=2).stderr


def test_keep_dtype_warns_without_a_mode_that_changes_precision():
    save_perceptron(samples=1)
    Path("keep.txt").write_text("wide\n")
    flags = (*MODEL, "--samples=samples", "--input_shape=x:64,256", "--keep_dtype=keep.txt")
    warning = "warning: --keep_dtype changes nothing"
    assert warning in atc(*flags).stderr
    assert warning in run(*flags, "--precompile_only").stderr
    assert warning not in atc(*flags, "--precision_mode=allow_fp32_to_bf16").stderr
