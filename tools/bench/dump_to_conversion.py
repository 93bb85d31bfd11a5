"""Measures how much of a converted model has exact records after tuning only its training dump.

    .venv/bin/python tools/bench/dump_to_conversion.py --work DIR

It dumps a training step, runs `aoe --for inference`, and converts the model as each of PyTorch's
exporters writes it, at the dump's batch and at batch 1. A subgraph with an exact record counts with
its tuned time, and any other with its default tiling's. It exits 1 if a share is under 90%.
"""

import argparse
import itertools
import json
import sys
from pathlib import Path
from typing import Any

import torch

import aoe
from common.step_models import MODELS
from inference_bench.processes import program

MIN_SHARE = 0.9


def rows_of(folder: Path, name: str, *flags: object) -> dict[str, Any]:
    """Runs `aoe` or `atc`, and returns the subgraphs of its report by key."""
    program(name, folder, "bank", *flags, "--report", "report.json")
    return {
        row["key"]: row for row in json.loads((folder / "report.json").read_text())["subgraphs"]
    }


def default_times(folder: Path, keys: list[str]) -> dict[str, Any]:
    (folder / "ops.json").write_text(json.dumps({"tune_ops_name": keys}))
    flags = ["--model=model.onnx", "--auto_tune_mode=NO_TUNE", "--tune_ops_file=ops.json"]
    return rows_of(folder, "aoe", *flags)


def exact_share(folder: Path, tuned: dict[str, Any]) -> tuple[float, str]:
    converted = rows_of(folder, "atc", "--model=model.onnx", "--output=model")
    others = [key for key, row in converted.items() if row["source"] != "exact"]
    defaults = default_times(folder, others) if others else {}
    other_us = sum(converted[key]["calls"] * defaults[key]["default_us"] for key in others)
    exact_us = sum(
        r["calls"] * tuned[k]["tuned_us"] for k, r in converted.items() if k not in others
    )
    return exact_us / (exact_us + other_us), f"{len(converted) - len(others)} of {len(converted)}"


def measure(name: str, folder: Path, options: argparse.Namespace) -> bool:
    workload = MODELS[name]()
    with aoe.dump(folder / "graphs"):
        workload.make_step()()
    flags = ["--dump_path=graphs", "--for=inference", f"--time_budget={options.time_budget}"]
    if options.max_trials:
        flags.append(f"--max_trials={options.max_trials}")
    tuned = rows_of(folder, "aoe", *flags)
    print(f"{name}: {len(tuned)} subgraphs", flush=True)
    *inputs, _labels = workload.batches[0]
    enough = True
    for dynamo, batch in itertools.product((True, False), (len(inputs[0]), 1)):
        arguments = tuple(x[:batch] for x in inputs)
        torch.onnx.export(
            workload.model.eval(), arguments, folder / "model.onnx", dynamo=dynamo, verbose=False
        )
        share, count = exact_share(folder, tuned)
        exporter = "dynamo" if dynamo else "TorchScript"
        print(f"  {exporter:12} batch {batch}: {count} exact, {share:.1%} of the time", flush=True)
        enough &= share >= MIN_SHARE
    return enough


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--work", type=Path, required=True, help="keeps the dumps and banks")
    parser.add_argument(
        "--models", nargs="+", choices=list(MODELS), default=["resnet18", "mobilenet_v2", "bert"]
    )
    parser.add_argument("--time_budget", type=float, default=120, help="for each model")
    parser.add_argument("--max_trials", type=int, help="for each subgraph")
    options = parser.parse_args()
    results = []
    for name in options.models:
        folder = (options.work / name).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        results.append(measure(name, folder, options))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
