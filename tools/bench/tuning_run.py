"""Measures the time, memory and robustness of a tuning run, from an empty bank.

    .venv/bin/python tools/bench/tuning_run.py scale --time_budget 20
    .venv/bin/python tools/bench/tuning_run.py neighbour --time_budget 10
    .venv/bin/python tools/bench/tuning_run.py shards --model resnet18 --shards 4 --max_trials 8

`scale` tunes 2,000 distinct subgraphs, and exits 1 if the run overshoots its budget or takes 2 GB.
`neighbour` tunes four matmuls, and then again beside a busy process. It exits 1 if that leaves a
slower tiling in the bank.
`shards` tunes each shard of a model in turn, and exits 1 if one is over 20% from their mean time.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

import aoe
from common import processes
from common.runs import EXAMPLES, PROGRAM, use_bank_in


def tune(work: Path, *flags: str) -> dict[str, Any]:
    """The report, with the wall time and peak memory as seen from outside."""
    report = work / "report.json"
    command = [str(PROGRAM), f"--dump_path={work / 'graphs'}", f"--report={report}", *flags]
    seconds, peak = processes.seconds_and_peak_bytes(command, quiet=True)
    return {**json.loads(report.read_text()), "wall_s": seconds, "peak": peak}


def scale(work: Path, budget: float) -> bool:
    operands = [
        (torch.ones(8 + 3 * rows, 200 + 5 * depth), torch.ones(200 + 5 * depth, 96))
        for rows in range(50)
        for depth in range(40)
    ]
    with aoe.dump(work / "graphs"):
        for a, b in operands:
            torch.mm(a, b)
    report = tune(work, f"--time_budget={budget}", f"--python={sys.executable}")
    reached = sum(row["status"] == "added" for row in report["subgraphs"])
    print(f"{reached} of {len(report['subgraphs'])} subgraphs reached")
    print(f"{report['wall_s']:.1f} s of {budget:g}; peak memory {report['peak'] / 2**30:.2f} GiB")
    for part, seconds in report["seconds_spent"].items():
        print(f"  {part:10} {seconds / report['seconds']:6.1%}")
    return bool(report["wall_s"] <= 1.1 * budget and report["peak"] < 2e9)


def neighbour(work: Path, budget: float) -> bool:
    shapes = [(64, 400, 120), (256, 256, 256), (8, 512, 1000), (512, 768, 768)]
    operands = [(torch.ones(m, k), torch.ones(k, n)) for m, k, n in shapes]
    with aoe.dump(work / "graphs"):
        for a, b in operands:
            torch.mm(a, b)
    os.environ["REPEAT_TUNE"] = "True"
    flags = (f"--time_budget={budget}", "--python=false")
    quiet = {row["key"]: row for row in tune(work, *flags)["subgraphs"]}
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            noisy = {row["key"]: row for row in tune(work, *flags)["subgraphs"]}
        finally:
            busy.kill()

    # The only trial is the default tiling, so this times each record against it on quiet cores.
    sound = True
    for row in tune(work, "--max_trials=1", "--python=false")["subgraphs"]:
        first, second = quiet[row["key"]], noisy[row["key"]]
        before, after = (one["default_us"] / one["tuned_us"] for one in (first, row))
        print(
            f"{row['description']:28} {second['status']:8} after {second['trials']:3} busy trials;"
            f" {before:.2f}x the default's speed before, {after:.2f}x after"
        )
        changed = second["status"] == "updated"
        sound &= not changed or (row["status"] == "kept" and after > 0.98 * before)
    return sound


def shards(work: Path, model: str, count: int, trials: int) -> bool:
    dump = [sys.executable, str(EXAMPLES / f"{model}.py"), "--dump", str(work / "graphs")]
    subprocess.run(dump, check=True)
    times = []
    for index in range(count):
        os.environ["TUNE_BANK_PATH"] = tempfile.mkdtemp(dir=work)
        flags = [f"--shard={index}/{count}", f"--max_trials={trials}", "--python=false"]
        report = tune(work, *flags, "--log=null", "--progress_bar=off")
        times.append(report["seconds"])
        print(f"shard {index}: {len(report['subgraphs'])} subgraphs in {times[-1]:.1f} s")
    furthest = max(abs(seconds * count / sum(times) - 1) for seconds in times)
    print(f"furthest from their mean: {furthest:.0%}")
    return bool(furthest <= 0.2)


def main() -> int:
    cases = {"scale": scale, "neighbour": neighbour}
    parser = argparse.ArgumentParser(description="Measures a tuning run.")
    parser.add_argument("case", choices=[*cases, "shards"])
    parser.add_argument("--time_budget", type=float, default=20)
    parser.add_argument("--model", choices=["lenet", "resnet18"], default="resnet18")
    parser.add_argument("--shards", type=int, default=4)
    parser.add_argument("--max_trials", type=int, default=8)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        use_bank_in(Path(folder))
        if options.case == "shards":
            return int(not shards(Path(folder), options.model, options.shards, options.max_trials))
        return 0 if cases[options.case](Path(folder), options.time_budget) else 1


if __name__ == "__main__":
    sys.exit(main())
