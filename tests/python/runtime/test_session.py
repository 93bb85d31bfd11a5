"""`aoe.Session`, on files that `atc` wrote."""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from command_line import atc
from conversion import ROWS, assert_right, feed, save_model

import aoe


def test_it_describes_and_runs_each_specialisation(batched_om):
    session = aoe.Session(batched_om)
    assert [(port.name, port.shape, port.type) for port in session.get_inputs()] == [
        ("image", [None, 8, 12, 12], "tensor(float)"),
        ("ids:0", [None, 5], "tensor(int64)"),
    ]
    assert [port.shape for port in session.get_outputs()] == [[None, 10], [None, 5, 6]]
    assert len(session.describe()["specialisations"]) == 2
    for batch in (3, 1, 3):
        assert_right(session.run(None, feed(batch)), feed(batch))
    rows, logits = session.run(["../rows", "logits"], dict(reversed(feed().items())))
    assert_right([logits, rows], feed())


def test_any_thread_count_gives_the_same_bits(single_om):
    first, *others = (aoe.Session(single_om, threads=n).run(None, feed())[0] for n in (1, 2, 64))
    assert all(np.array_equal(first, other) for other in others)


def test_inputs_may_be_strided_unaligned_read_only_foreign_or_lists(single_om):
    session, inputs = aoe.Session(single_om), feed()
    image = inputs["image"]
    unaligned = np.frombuffer(b"\0" + image.tobytes(), np.float32, offset=1).reshape(image.shape)
    for same in (
        np.asfortranarray(image),
        image[..., ::-1].copy()[..., ::-1],
        unaligned,
        np.frombuffer(image.tobytes(), np.float32).reshape(image.shape),
        torch.from_numpy(image).contiguous(memory_format=torch.channels_last),
        image.tolist(),
    ):
        assert_right(session.run(None, {"image": same, "ids:0": inputs["ids:0"].tolist()}), inputs)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"picture": np.zeros(1)}, 'no input "picture". Its inputs are: "image", "ids:0"'),
        ({"ids:0": None}, r'"ids:0" \(int64 \[1,5\]\) is missing'),
        ({"image": np.zeros((1, 8, 12, 12))}, '"image" is float64, and the model takes float32'),
        ({"image": np.zeros((1, 8, 12, 12), ">f4")}, "is >f4"),
        ({"ids:0": [[0.5] * 5]}, "is float64, and the model takes int64"),
        ({"ids:0": [[1], [1, 2]]}, '"ids:0" is not a usable array'),
        ({"image": feed(2)["image"]}, r"\[2,8,12,12\], .* takes \[1,8,12,12\] or \[3,8,12,12\]"),
        ({"image": feed(3)["image"]}, "do not go together"),
        ({"ids:0": np.array([[0, 1, ROWS, 2, 3]])}, f'element 2 of the input "ids:0" is {ROWS}'),
        ({"ids:0": np.full((1, 5), -(2**62))}, f"a table of {ROWS} rows"),
    ],
)
def test_a_wrong_input_is_named_and_the_session_goes_on(batched_om, change, message):
    session = aoe.Session(batched_om)
    inputs = {name: value for name, value in (feed() | change).items() if value is not None}
    with pytest.raises(ValueError, match=message):
        session.run(None, inputs)
    assert_right(session.run(None, feed()), feed())


def test_wrong_arguments_are_named(single_om, tmp_path):
    with pytest.raises(ValueError, match='no output "y"'):
        aoe.Session(single_om).run(["y"], feed())
    with pytest.raises(TypeError, match="list of names or None"):
        aoe.Session(single_om).run("logits", feed())
    with pytest.raises(ValueError, match="at least 1"):
        aoe.Session(single_om, threads=0)
    with pytest.raises(FileNotFoundError):
        aoe.Session(tmp_path / "none.om")
    with pytest.raises(ValueError, match=r"not an \.om file\. .* atc --model"):
        aoe.Session(save_model(tmp_path / "m.onnx"))


def test_threads_share_a_session_from_its_first_run(batched_om):
    session = aoe.Session(batched_om)
    feeds = [feed(1 + 2 * (seed % 2), seed=seed) for seed in range(64)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda inputs: session.run(None, inputs), feeds))
    for outputs, inputs in zip(results, feeds, strict=True):
        assert_right(outputs, inputs)


def test_other_threads_get_the_gil_during_a_run(single_om):
    session, inputs, gate, passed = aoe.Session(single_om), feed(), threading.Event(), []
    thread = threading.Thread(target=lambda: passed.append(gate.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        gate.set()
        assert any(session.run(None, inputs) and passed for _ in range(200_000))
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_its_file_may_be_replaced_overwritten_or_deleted(batched_om, tmp_path):
    path = shutil.copy(batched_om, tmp_path / "m.om")
    old = aoe.Session(path)
    atc("--model", save_model(tmp_path / "m.onnx", batch=1, seed=1), "--output", path)
    new = aoe.Session(path)
    path.write_bytes(b"")
    path.unlink()
    assert_right(old.run(None, feed(3)), feed(3))
    assert_right(new.run(None, feed()), feed(), seed=1)


def test_open_sessions_hold_no_descriptors_and_keep_their_own_kernels(single_om, batched_om):
    descriptors = len(os.listdir("/proc/self/fd"))
    sessions = [
        (aoe.Session(batched_om), 3) if i % 2 else (aoe.Session(single_om), 1) for i in range(20)
    ]
    for session, batch in sessions:
        assert_right(session.run(None, feed(batch)), feed(batch))
    assert len(os.listdir("/proc/self/fd")) == descriptors


WITHOUT_TOOLS = """
import os, sys, threading, numpy as np, aoe
session = aoe.Session(sys.argv[1])
def run(batch):
    feed = {"image": np.ones((batch, 8, 12, 12), "f"), "ids:0": np.ones((batch, 5), "q")}
    return session.run(None, feed)[0][0]
if not (child := os.fork()):  # The parent has run nothing yet, so the child gets a pool.
    run(3)
    os._exit(int(len(os.listdir("/proc/self/task")) < session.threads))
statuses = [os.waitpid(child, 0)[1]]
expected = run(1)
stop = threading.Event()
def keep_running():
    while not stop.is_set():
        run(1)
threading.Thread(target=keep_running).start()
for _ in range(5):
    if not (child := os.fork()):
        right = all(np.allclose(run(3), expected, atol=1e-3) for _ in range(20))
        os._exit(int(not right or len(os.listdir("/proc/self/task")) < session.threads))
    statuses.append(os.waitpid(child, 0)[1])
stop.set()
assert statuses == [0] * 6 and "torch" not in sys.modules
"""


def test_it_needs_no_torch_compiler_bank_or_disk_and_survives_forks(batched_om):
    nowhere = dict.fromkeys(("CC", "PATH", "TMPDIR", "TUNE_BANK_PATH", "HOME"), "/nowhere")
    subprocess.run(
        [sys.executable, "-c", WITHOUT_TOOLS, batched_om], env=nowhere, check=True, timeout=600
    )
