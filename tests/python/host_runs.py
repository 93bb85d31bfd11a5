"""Runs ONNX models with host operators alone, all in one process and without a compiler."""

import io
import math
import subprocess

import numpy as np
import onnx
from command_line import BUILD
from onnx import helper, numpy_helper


def with_constants(model, feed):
    """A copy of the model that holds its inputs as initializers."""
    closed = onnx.ModelProto()
    closed.CopyFrom(model)
    del closed.graph.input[:]
    closed.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in feed.items()
    )
    return closed


def read_tensor(stream):
    number, *shape = map(int, stream.readline().split())
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(number))
    return np.frombuffer(stream.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def run(models, folder):
    """For each model without inputs, its outputs, or the line that says why there are none."""
    names = [f"{index}.onnx" for index in range(len(models))]
    for name, model in zip(names, models, strict=True):
        (folder / name).write_bytes(model.SerializeToString())
    command = [BUILD / "bin/run_on_host", *names]
    done = subprocess.run(command, cwd=folder, capture_output=True, timeout=300, check=False)
    stream = io.BytesIO(done.stdout)
    results = []
    for model in models:
        line = stream.readline().decode().strip()
        assert line, f"status {done.returncode} in {onnx.printer.to_text(model)[:2000]}"
        word, rest = line.split(" ", 1)
        results.append(
            [read_tensor(stream) for _ in range(int(rest))] if word == "outputs" else line
        )
    return results
