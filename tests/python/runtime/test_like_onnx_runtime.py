"""Code that was written for `onnxruntime.InferenceSession`, run on it and on `aoe.Session`."""

import queue

import numpy as np
import onnx
import onnx_runs
import onnxruntime
import pytest

import aoe

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2


@pytest.fixture(scope="module")
def sessions(tmp_path_factory):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 17], producer_name: "me", model_version: 3,
         metadata_props: ["rate": "22050"]>
        g (float[n, 3] x) => (float[n, 3] y, int64[2, found] where) {
            y = Relu(x)
            where = NonZero(y)
        }""")
    path = tmp_path_factory.mktemp("like") / "m.onnx"
    onnx.save(model, path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2  # It cannot run asynchronously on one.
    return aoe.Session(onnx_runs.convert(path)), onnxruntime.InferenceSession(path, options)


def describe(session):
    meta = session.get_modelmeta()
    ports = [*session.get_inputs(), *session.get_outputs()]
    return [
        [(port.name, port.shape, port.type) for port in ports],
        (meta.producer_name, meta.graph_name, meta.version, meta.custom_metadata_map),
        session.get_overridable_initializers(),
        "CPUExecutionProvider" in session.get_providers(),
    ]


def with_ort_values(session):
    value = onnxruntime.OrtValue.ortvalue_from_numpy(X)
    return [one.numpy().tolist() for one in session.run_with_ort_values(["where"], {"x": value})]


def with_a_binding(session):
    y = np.empty_like(X)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    binding.bind_output("where")
    session.run_with_iobinding(binding)
    return y.tolist(), [one.tolist() for one in binding.copy_outputs_to_cpu()]


def asynchronously(session):
    done = queue.Queue()
    session.run_async(["y"], {"x": X}, lambda *arguments: done.put(arguments), "mine")
    (y,), data, error = done.get(timeout=60)
    return y.tolist(), data, error


@pytest.mark.parametrize("use", [describe, with_ort_values, with_a_binding, asynchronously])
def test_both_give_the_same(sessions, use):
    ours, theirs = sessions
    assert use(ours) == use(theirs)
