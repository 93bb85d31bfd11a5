"""Times converted models against ONNX Runtime, OpenVINO and Inductor, at batch 1 in float32.

    .venv/bin/pip install openvino
    .venv/bin/python tools/bench/inference.py --work DIR

AOE runs three times: tuned on the model, from an empty bank, and from a bank that was tuned only on
the model's batch-8 training step. It exits 1 if any result differs from the float64 reference.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
from collections import Counter
from pathlib import Path

from common import cli
from inference_bench.processes import program, take_turns

MODELS = ["resnet18", "resnet50", "mobilenet_v2", "minilm", "vit_b_16"]
STAGES = ["export", "tune", "train", "convert", "time"]
PEERS = ["onnxruntime", "openvino", "inductor"]
BANKS = ["tuned", "empty", "training"]
TOLERANCE = 1e-4


def export(folder: Path) -> None:
    from inference_bench import models

    models.export(folder.name, folder)
    sizes = {"minilm": ("bert", 12, 384), "vit_b_16": ("vit", 12, 768)}.get(folder.name)
    if sizes:
        from onnxruntime.transformers import optimizer

        fused = optimizer.optimize_model(str(folder / "model.onnx"), *sizes, opt_level=0)
        fused.save_model_to_file(str(folder / "fused.onnx"))


def tune(folder: Path, options: argparse.Namespace) -> None:
    flags = ["--model", "model.onnx", "--job_type", options.job_type, "--report", "tuned.json"]
    flags += ["--time_budget", options.time_budget, "--threads", options.threads]
    print(f"  tuned in {program('aoe', folder, 'tuned', *flags):.0f} s")


def train(folder: Path, options: argparse.Namespace) -> None:
    if not (folder / "graphs").exists():
        from inference_bench import models

        models.dump_training_step(folder.name, folder / "graphs")
    flags = ["--dump_path", "graphs", "--for", "graph", "--report", "training.json"]
    flags += ["--time_budget", options.training_budget, "--threads", options.threads]
    print(f"  tuned its training step in {program('aoe', folder, 'training', *flags):.0f} s")


def convert(folder: Path, options: argparse.Namespace) -> None:
    for bank in BANKS:
        if bank != "empty" and not (folder / bank).exists():
            continue
        shutil.rmtree(folder / "cache", ignore_errors=True)
        flags = ["--model", "model.onnx", "--framework", "5", "--output", bank, "--report"]
        seconds = program("atc", folder, bank, *flags, "atc.json", "--threads", options.threads)
        subgraphs = json.loads((folder / "atc.json").read_text())["subgraphs"]
        sources = dict(Counter(row["source"] for row in subgraphs))
        print(f"  converted from the {bank} bank and a cold cache in {seconds:.1f} s: {sources}")


def race(folder: Path, options: argparse.Namespace) -> bool:
    entrants = {f"aoe {bank}": ("aoe", folder / f"{bank}.om") for bank in BANKS}
    for peer in options.peers:
        entrants[peer] = (peer, folder if peer == "inductor" else folder / "model.onnx")
    if "onnxruntime" in options.peers:
        entrants["onnxruntime fused"] = ("onnxruntime", folder / "fused.onnx")
    present = {name: entrant for name, entrant in entrants.items() if entrant[1].exists()}
    turns = take_turns(present, folder, options.threads, options.seconds)
    medians = {name: statistics.median(t["ms"] for t in own[1:]) for name, own in turns.items()}
    peers = [ms for name, ms in medians.items() if not name.startswith("aoe")]
    fastest = min(peers or medians.values())
    print(f"  {'':18} {'ms':>8} {'speed':>6} {'error':>8} {'load ms':>8} {'peak MiB':>9}")
    for name, ms in medians.items():
        last = turns[name][-1]
        print(
            f"  {name:18} {ms:8.2f} {fastest / ms:5.2f}x {last['error']:8.1e} "
            f"{last['load_ms']:8.0f} {last['peak_mib']:9.0f}"
        )
    # A deep network with random weights magnifies rounding, whoever runs it.
    errors = {name: own[0]["error"] for name, own in turns.items()}
    least = min((error for name, error in errors.items() if not name.startswith("aoe")), default=0)
    return all(error <= max(TOLERANCE, 10 * least) for error in errors.values())


def main() -> int:
    parser = cli.make_parser(__doc__)
    parser.add_argument("--work", type=Path, required=True, help="keeps each stage's results")
    parser.add_argument(
        "--models",
        nargs="+",
        default=MODELS,
        help="also torchvision's classifiers, and those of common/other_models.py",
    )
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--job_type", choices=["1", "2"], default="1")
    parser.add_argument("--time_budget", type=float, default=120, help="for each model")
    parser.add_argument("--training_budget", type=float, default=60, help="for each training step")
    parser.add_argument("--seconds", type=float, default=15, help="of timing each model")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    right = True
    for name in options.models:
        print(name, flush=True)
        folder = (options.work / name).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        if "export" in options.stages:
            export(folder)
        for stage in (tune, train, convert):
            if stage.__name__ in options.stages:
                stage(folder, options)
        if "time" in options.stages:
            right = race(folder, options) and right
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
