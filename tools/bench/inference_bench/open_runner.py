"""Runs one model with open sizes on one runtime, in a process of its own.

Each line on stdin names a case, and each line on stdout is a JSON answer. A case is a pickled list
of runs, each with its inputs and ONNX Runtime's first output. In the case "decode", the first run
is a prompt, and each later one continues it. In "detections", each box is compared with the nearest
one, as those with almost equal scores may change places.
"""

import json
import os
import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from common.processes import own_peak_mib, wait_for_idle_threads

Feeds = dict[str, Any]
Run = Callable[[Feeds], Any]
# Returns a function that runs the model. If asked to, that keeps a decoder's past between runs.
Start = Callable[[bool], Run]
HEAD_WIDTH = 64


def feeding_back(run_all: Callable[[Feeds], list[Any]], pasts: dict[str, int]) -> Start:
    """`pasts` has the heads of each past input, in the order of the outputs after the first."""

    def start(keeps_past: bool) -> Run:
        past = {name: np.zeros((1, n, 0, HEAD_WIDTH), np.float32) for name, n in pasts.items()}

        def run(feeds: Feeds) -> Any:
            first, *present = run_all(feeds | past if keeps_past else feeds)
            if keeps_past:
                past.update(zip(pasts, present, strict=True))
            return first

        return run

    return start


def load_aoe(file: Path, threads: int) -> Start:
    import aoe

    session = aoe.Session(file, threads=threads)

    def start(keeps_past: bool) -> Run:
        cache = session.new_cache() if keeps_past else None
        return lambda feeds: session.run(None, feeds, cache=cache)[0]

    return start


def load_onnxruntime(file: Path, threads: int) -> Start:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    pasts = {one.name: one.shape[1] for one in session.get_inputs() if one.name.startswith("past")}
    return feeding_back(lambda feeds: session.run(None, feeds), pasts)


def load_openvino(file: Path, threads: int) -> Start:
    # Its Python package would otherwise import the converter, which reports usage to its maker.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        "INFERENCE_PRECISION_HINT": "f32",
    }
    model = openvino.Core().compile_model(file, "CPU", settings)
    request = model.create_infer_request()
    pasts = {
        one.any_name: one.partial_shape[1].get_length()
        for one in model.inputs
        if one.any_name.startswith("past")
    }

    def run_all(feeds: Feeds) -> list[Any]:
        # The outputs that are fed back must be copies, as the next run overwrites them.
        return list(request.infer(feeds, share_inputs=True, share_outputs=not pasts).values())

    return feeding_back(run_all, pasts)


def take_turn(start: Start, case: Path) -> dict[str, Any]:
    run = start(case.stem == "decode")
    times, squared_error, squared_norm = [], 0.0, 0.0
    with case.open("rb") as runs:
        while runs.peek(1):
            feeds, expected = pickle.load(runs)
            begin = time.perf_counter()
            output = run(feeds)
            times.append((time.perf_counter() - begin) * 1e3)
            if expected is not None:
                same = output.shape == expected.shape
                if same and case.stem == "detections":
                    output = output[np.abs(expected[:, None] - output).sum(-1).argmin(1)]
                squared_error += np.square(output - expected).sum() if same else np.inf
                squared_norm += np.square(expected).sum()
    error = float(np.sqrt(squared_error / (squared_norm or 1)))
    return {"ms": times, "error": error, "peak_mib": own_peak_mib()}


def main(kind: str, file: Path, threads: int) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    loaders = {"aoe": load_aoe, "onnxruntime": load_onnxruntime, "openvino": load_openvino}
    start = loaders[kind](file, threads)
    for line in sys.stdin:
        answer = take_turn(start, Path(line.strip()))
        wait_for_idle_threads()
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
