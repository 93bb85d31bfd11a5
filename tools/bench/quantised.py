"""Times quantised models against ONNX Runtime and OpenVINO, on the same file.

    .venv/bin/pip install openvino timm
    .venv/bin/python tools/bench/quantised.py --work DIR

The weights are pretrained ones from Hugging Face, and ONNX Runtime's tools quantise them. Each side
runs the quantised file and the float one, with the precision that it chooses by default. An error
is the relative norm of the difference from the float model. A speed is relative to the faster peer
on the quantised file. It exits 1 if AOE's error on that file is over 1.1 times that peer's.
"""

import argparse
import os
import statistics
import sys
from pathlib import Path

import numpy as np

from common import cli
from inference_bench.processes import RefusedError, program, take_turns

MODELS = ["resnet50", "mobilenet_v2", "minilm", "smollm2"]
STAGES = ["export", "tune", "convert", "time"]
PEERS = {"onnxruntime": "onnxruntime", "openvino": "openvino as installed"}
FILES = ["quantised", "float"]


def model_flags(folder: Path, file: str, threads: int) -> list[object]:
    inputs = np.load(folder / "inputs.npz")
    shapes = ";".join(f"{name}:{','.join(map(str, inputs[name].shape[1:]))}" for name in inputs)
    return ["--model", f"{file}.onnx", "--input_shape", shapes, "--threads", threads]


def tune_and_convert(folder: Path, file: str, options: argparse.Namespace) -> None:
    flags = model_flags(folder, file, options.threads)
    try:
        if "tune" in options.stages:
            budget = ["--time_budget", options.time_budget, "--report", f"{file}.json"]
            program("aoe", folder, "tuned", *flags, *budget)
        if "convert" in options.stages:
            (folder / f"{file}.om").unlink(missing_ok=True)
            program("atc", folder, "tuned", *flags, "--output", file)
    except RefusedError as refusal:
        print(f"  AOE refuses the {file} file: {refusal}")


def compare(folder: Path, options: argparse.Namespace) -> bool:
    entrants = {}
    for file in FILES:
        for peer in options.peers:
            entrants[f"{peer}, {file}"] = (PEERS[peer], folder / f"{file}.onnx")
        if (folder / f"{file}.om").exists():
            entrants[f"aoe, {file}"] = ("aoe", folder / f"{file}.om")
    turns = take_turns(entrants, folder, options.threads, options.seconds)
    medians = {name: statistics.median(t["ms"] for t in own[1:]) for name, own in turns.items()}
    errors = {name: own[0]["error"] for name, own in turns.items()}
    fastest = min((f"{peer}, quantised" for peer in options.peers), key=medians.__getitem__)
    print(f"  {'':24} {'ms':>8} {'speed':>6} {'error':>8} {'file MB':>8} {'peak MiB':>9}")
    for name, ms in medians.items():
        print(
            f"  {name:24} {ms:8.2f} {medians[fastest] / ms:5.2f}x {errors[name]:8.2g} "
            f"{entrants[name][1].stat().st_size / 1e6:8.1f} {turns[name][-1]['peak_mib']:9.0f}"
        )
    return errors.get("aoe, quantised", 0) <= 1.1 * errors[fastest]


def main() -> int:
    parser = cli.make_parser(__doc__)
    parser.add_argument("--work", type=Path, required=True, help="keeps each stage's results")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--batch", type=int, default=1, help="of the image classifiers")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--time_budget", type=float, default=30, help="for each file")
    parser.add_argument("--seconds", type=float, default=10, help="of timing each model")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    right = True
    for name in options.models:
        print(name, flush=True)
        folder = (options.work / f"{name}-{options.batch}").resolve()
        folder.mkdir(parents=True, exist_ok=True)
        if "export" in options.stages:
            from inference_bench import quantised_models

            quantised_models.write(name, options.batch, folder)
        for file in FILES:
            tune_and_convert(folder, file, options)
        if "time" in options.stages:
            right = compare(folder, options) and right
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
