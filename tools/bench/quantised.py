"""Times quantised models against ONNX Runtime and OpenVINO, on the same file.

    .venv/bin/pip install openvino timm
    .venv/bin/python tools/bench/quantised.py --work DIR
    .venv/bin/python tools/bench/quantised.py --work DIR --precision

The weights are pretrained ones from Hugging Face, and ONNX Runtime's tools quantise them. Each side
runs the quantised file and the float one, with the precision that it chooses by default. An error
is the relative norm of the difference from the float model. A speed is relative to the faster peer
on the quantised file. It exits 1 if AOE's error on that file is over 1.1 times that peer's.

With --precision, AOE chooses the precision of the float file itself. allow_fp32_to_bf16 is compared
with OpenVINO as installed, and allow_mix_precision with AOE's own float32. Errors are on fresh
samples, which AOE never saw. It exits 1 if the mixture's is over 1.1 times --max_error.
"""

import argparse
import json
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
MODELS_WITH_SAMPLES = ["resnet50", "mobilenet_v2", "minilm"]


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


def time_entrants(
    entrants: dict[str, tuple[str, Path]],
    inputs: Path,
    baselines: list[str],
    options: argparse.Namespace,
) -> tuple[dict[str, float], dict[str, float]]:
    """Prints a table, with speeds relative to the fastest baseline. Returns times and errors."""
    turns = take_turns(entrants, inputs, options.threads, options.seconds)
    medians = {name: statistics.median(t["ms"] for t in own[1:]) for name, own in turns.items()}
    errors = {name: own[0]["error"] for name, own in turns.items()}
    fastest = min(medians[name] for name in baselines)
    print(f"  {'':24} {'ms':>8} {'speed':>6} {'error':>8} {'file MB':>8} {'peak MiB':>9}")
    for name, ms in medians.items():
        print(
            f"  {name:24} {ms:8.2f} {fastest / ms:5.2f}x {errors[name]:8.2g} "
            f"{entrants[name][1].stat().st_size / 1e6:8.1f} {turns[name][-1]['peak_mib']:9.0f}"
        )
    return medians, errors


def compare(folder: Path, options: argparse.Namespace) -> bool:
    entrants = {}
    for file in FILES:
        for peer in options.peers:
            entrants[f"{peer}, {file}"] = (PEERS[peer], folder / f"{file}.onnx")
        if (folder / f"{file}.om").exists():
            entrants[f"aoe, {file}"] = ("aoe", folder / f"{file}.om")
    peers = [f"{peer}, quantised" for peer in options.peers]
    medians, errors = time_entrants(entrants, folder, peers, options)
    return errors.get("aoe, quantised", 0) <= 1.1 * errors[min(peers, key=medians.__getitem__)]


def compare_precisions(name: str, folder: Path, options: argparse.Namespace) -> bool:
    if "export" in options.stages:
        from inference_bench import precision_samples

        precision_samples.write(name, options.batch, folder)
    mixing = ["--samples", "samples", "--max_error", options.max_error]
    modes: dict[str, list[object]] = {
        "float32": ["must_keep_origin_dtype", "--time_budget", options.time_budget],
        "bfloat16": ["allow_fp32_to_bf16", "--time_budget", options.time_budget],
        "mixed": ["allow_mix_precision", "--time_budget", options.mix_budget, *mixing],
    }
    for output, mode in modes.items() if "tune" in options.stages else ():
        flags = [*model_flags(folder, "float", options.threads), "--precision_mode", *mode]
        reports = ["--report", f"{output}.json", "--report", f"{output}.html"]
        seconds = program("aoe", folder, "tuned", *flags, "--output", output, *reports)
        chosen = json.loads((folder / f"{output}.json").read_text())["precision"]["choice"]
        print(f"  {output}: {seconds:.0f} s, {chosen or 'the precision is unchanged'}", flush=True)
    if "time" not in options.stages:
        return True
    entrants = {f"aoe, {output}": ("aoe", folder / f"{output}.om") for output in modes}
    entrants[PEERS["openvino"]] = (PEERS["openvino"], folder / "float.onnx")
    medians, errors = time_entrants(entrants, folder / "fresh", ["aoe, float32"], options)
    ratio = medians[PEERS["openvino"]] / medians["aoe, bfloat16"]
    print(f"  allow_fp32_to_bf16 is {ratio:.2f}x as fast as OpenVINO as installed")
    return bool(errors["aoe, mixed"] <= 1.1 * options.max_error)


def main() -> int:
    parser = cli.make_parser(__doc__)
    parser.add_argument("--work", type=Path, required=True, help="keeps each stage's results")
    parser.add_argument("--models", nargs="+", choices=MODELS)
    parser.add_argument("--batch", type=int, default=1, help="of the image classifiers")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--time_budget", type=float, default=30, help="for each file")
    parser.add_argument("--seconds", type=float, default=10, help="of timing each model")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--precision", action="store_true", help="compare the precision modes")
    parser.add_argument("--max_error", type=float, default=0.05, help="with --precision")
    parser.add_argument("--mix_budget", type=float, default=280, help="for allow_mix_precision")
    options = parser.parse_args()
    known = MODELS_WITH_SAMPLES if options.precision else MODELS
    if not set(options.models or ()) <= set(known):
        parser.error(f"--precision has samples only for {', '.join(known)}")
    right = True
    for name in options.models or known:
        print(name, flush=True)
        folder = (options.work / f"{name}-{options.batch}").resolve()
        folder.mkdir(parents=True, exist_ok=True)
        exported = options.precision and (folder / "expected.npy").exists()
        if "export" in options.stages and not exported:
            from inference_bench import quantised_models

            quantised_models.write(name, options.batch, folder)
        if options.precision:
            right = compare_precisions(name, folder, options) and right
            continue
        for file in FILES:
            tune_and_convert(folder, file, options)
        if "time" in options.stages:
            right = compare(folder, options) and right
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
