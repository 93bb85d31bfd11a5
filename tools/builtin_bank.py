"""Rebuilds this chip's file of the built-in bank.

    .venv/bin/python tools/builtin_bank.py            # tunes the benchmark models: about 45 minutes
    .venv/bin/python tools/builtin_bank.py WORK...    # takes the banks that benchmarks left there

It keeps one record for each key and accuracy class, with its verdict. It leaves out history, races
held on a busy machine, user and host names, and the shapes that the demo should find untuned.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from aoe import _dev

ROOT = Path(__file__).resolve().parents[1]
AOE = Path(sys.executable).with_name("aoe")

Entry = dict[str, Any]


def output_of(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


def tune_benchmark_models(work: Path) -> None:
    def bench(script: str, *arguments: object) -> None:
        command = [sys.executable, ROOT / "tools/bench" / script, *arguments]
        subprocess.run([str(word) for word in command], check=True)

    for model, seconds in (("logistic_regression", 20), ("resnet18", 300)):
        flags = ["--work", work / model, "--time_budget", seconds, "--stages", "tune"]
        bench("training_step.py", model, *flags)
    for model in ("resnet18", "mobilenet_v2", "encoder", "bert"):
        flags = ["--work", work / f"compiled-{model}", "--time_budget", 120, "--stages", "tune"]
        bench("compiled_step.py", model, *flags)
        bench("compiled_step.py", model, *flags, "--autocast")
    bench("operators.py", "--work", work / "operators", "--time_budget", 90)
    bench("inference.py", "--work", work / "inference", "--stages", "export", "tune")


def demo_shapes(work: Path) -> set[tuple[str, str]]:
    output_of(sys.executable, ROOT / "examples/lenet.py", "--dump", work / "demo")
    tasks = [
        t for fused in (False, True) for t in _dev.read_workload(work / "demo", fused)["tasks"]
    ]
    return {tuple(task["key"].split("/")[:2]) for task in tasks}


def shape_of(entry: Entry) -> tuple[str, str]:
    return entry["family"], "x".join(map(str, entry["sizes"]))


def best_of(group: list[Entry]) -> list[Entry]:
    """The entries to keep of one key and accuracy class.

    Times from different runs are not comparable, so a tiling that was raced is preferred.
    """
    verdicts = [e for e in group if e["kind"] == "verdict" and not e.get("busy")]
    raced = {verdict["tiling"]: verdict for verdict in verdicts}
    others = {e["kind"]: e for e in group if e["kind"] not in ("record", "verdict")}
    kept = list(others.values())
    if records := [e for e in group if e["kind"] == "record"]:
        best = min(
            records,
            key=lambda r: (-r["generator_version"], r["tiling"] not in raced, r["tuned_us"]),
        )
        kept += [best, raced[best["tiling"]]] if best["tiling"] in raced else [best]
    return kept


def select(entries: list[Entry], left_out: set[tuple[str, str]]) -> list[Entry]:
    groups = defaultdict(list)
    for entry in entries:
        if not entry["replaced"] and shape_of(entry) not in left_out:
            groups[shape_of(entry), entry["variant"], entry.get("lane")].append(entry)
    kept = [entry for group in groups.values() for entry in best_of(group)]
    kept.sort(key=lambda entry: (entry["kind"], shape_of(entry), entry["variant"], entry["id"]))
    # An entry with another author needs another id, or it would conflict with its original.
    return [entry | {"id": entry["id"] + "-builtin", "author": "builtin"} for entry in kept]


def rebuild(sources: list[Path], folder: Path, work: Path) -> None:
    chip = json.loads(output_of(AOE, "info", "--json"))["soc_version"]
    if not sources:
        tune_benchmark_models(work / "tuned")
        sources = [work / "tuned"]
    banks = []
    for source in sources:
        found = [file.parent for file in source.resolve().rglob("bank.sqlite")]
        banks += [bank for bank in found if bank.name == chip] or sys.exit(
            f"There is no bank for {chip} under {source}."
        )
    output_of(AOE, "bank", "merge", *banks)
    entries = [json.loads(line) for line in output_of(AOE, "bank", "export", "-").splitlines()]
    kept = select(entries, demo_shapes(work))
    records = sum(entry["kind"] == "record" for entry in kept)
    if not records:
        sys.exit("Those banks have no record that can ship.")
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / f"{chip}.jsonl"
    file.write_text("".join(json.dumps(entry, separators=(",", ":")) + "\n" for entry in kept))
    print(f"{file}: {records} records and {len(kept) - records} verdicts, from {len(banks)} banks")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sources", nargs="*", type=Path, metavar="WORK", help="searched for banks")
    parser.add_argument("--output", type=Path, default=ROOT / "bank/builtin", help="a folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        os.environ["TUNE_BANK_PATH"] = os.environ["AOE_BUILTIN_BANK_PATH"] = work
        rebuild(options.sources, options.output, Path(work))


if __name__ == "__main__":
    main()
