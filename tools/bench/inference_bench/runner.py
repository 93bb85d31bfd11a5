"""Runs one model on one runtime in a separate process, so that no threads or memory are shared.

The folder's inputs.npz and expected.npy hold one or more samples, stacked along a first axis.
Each line on stdin asks for a turn, and each line on stdout is a JSON answer.
"""

import functools
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from common.processes import own_peak_mib, wait_for_idle_threads

TURN_SECONDS = 0.1
Feeds = dict[str, Any]
Run = Callable[[], Any]


def load_aoe(file: Path, feeds: Feeds, threads: int) -> Run:
    import aoe

    session = aoe.Session(file, threads=threads)
    return lambda: session.run(None, feeds)[0]


def load_onnxruntime(file: Path, feeds: Feeds, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)[0]


def load_openvino(file: Path, feeds: Feeds, threads: int, float32: bool = True) -> Run:
    """Without `float32`, it chooses the precision itself: bfloat16, on a chip that has it."""
    # Its Python package would otherwise import the converter, which reports usage to its maker.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
    }
    if float32:
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    request = openvino.Core().compile_model(file, "CPU", settings).create_infer_request()
    return lambda: request.infer(feeds, share_inputs=True, share_outputs=True)[0]


def load_inductor(folder: Path, feeds: Feeds, threads: int) -> Run:
    os.environ.update(TORCHINDUCTOR_FREEZING="1", TORCHINDUCTOR_CACHE_DIR=str(folder / "inductor"))
    import torch

    from inference_bench import models

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    model = torch.compile(models.build(folder.name), mode="max-autotune")
    inputs = [torch.from_numpy(array) for array in feeds.values()]
    return lambda: model(*inputs).numpy()


def turn_ms(run: Run) -> float:
    """The median of a turn. The first call wakes threads and fills caches, and is left out."""
    run()
    calls: list[float] = []
    while sum(calls) < TURN_SECONDS:
        start = time.perf_counter()
        run()
        calls.append(time.perf_counter() - start)
    return statistics.median(calls) * 1e3


def main(kind: str, file: Path, folder: Path, threads: int) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    loaders: dict[str, Callable[[Path, Feeds, int], Run]] = {
        "aoe": load_aoe,
        "onnxruntime": load_onnxruntime,
        "openvino": load_openvino,
        "openvino as installed": functools.partial(load_openvino, float32=False),
        "inductor": load_inductor,
    }
    samples, expected = dict(np.load(folder / "inputs.npz")), np.load(folder / "expected.npy")
    feeds = {name: stacked[0].copy() for name, stacked in samples.items()}
    if file.is_file():
        with file.open("rb") as stream:
            while stream.read(1 << 20):
                pass  # Every runtime loads from the page cache.
    start = time.perf_counter()
    run = loaders[kind](file, feeds, threads)
    load_ms = (time.perf_counter() - start) * 1e3
    squared_error = 0.0
    for index, wanted in enumerate(expected):
        for name, stacked in samples.items():
            feeds[name][...] = stacked[index]
        squared_error += np.square(run() - wanted).sum()
    error = float(np.sqrt(squared_error / np.square(expected).sum()))
    while True:
        ms = turn_ms(run)
        wait_for_idle_threads()
        answer = {"ms": ms, "load_ms": load_ms, "error": error, "peak_mib": own_peak_mib()}
        print(json.dumps(answer), file=answers)
        if not sys.stdin.readline():
            return


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]))
