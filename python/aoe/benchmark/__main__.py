"""Checks and times AOE on this machine, and writes one report. It needs no network.

    python -m aoe.benchmark --work results
    python -m aoe.benchmark --work results --device_target CPU --tiny    # a rehearsal, with no GPU

It starts from an empty bank, and takes the first GPU of CUDA_VISIBLE_DEVICES. It checks every
kernel family against float64, tunes some products and convolutions, and times them:

  PyTorch    cuBLAS, or cuDNN in benchmark mode; if fused, the faster of one call and two
  Inductor   torch.compile in max-autotune, without CUDA graphs
  AOE        the bank's kernel, launched as `aoe.enable()` does
  ratios     that side's time over AOE's
  race       the same ratio in the tuner's race, which counts the host's time too, and so decides
             whether `aoe.enable()` uses the kernel

A note in brackets says where the tiling came from, if that case was not itself tuned. Three small
networks are then timed on 1 to 16 threads of the CPU. The report is WORK/report.json.
It exits 1 if a check fails, or any two sides disagree on a result.
"""

import argparse
import dataclasses
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch

from aoe import _programs
from aoe.benchmark import gpu, threads

IMPORT_SECONDS = 10  # What importing PyTorch has taken from the budget.
CPU_SHARE = 0.3


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m aoe.benchmark",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--work", type=Path, default="aoe-benchmark", help="a new folder")
    parser.add_argument("--device_target", choices=["GPU", "CPU"], default="GPU")
    parser.add_argument("--time_budget", type=float, default=470, help="seconds for everything")
    parser.add_argument("--tiny", action="store_true", help="a few small cases, and two trials")
    parser.add_argument("--no_inductor", action="store_true")
    options = parser.parse_args()
    if not options.time_budget >= 60:
        parser.error("--time_budget must be at least 60")
    if options.device_target == "GPU" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU. Rehearse with --device_target CPU --tiny.")
    if any(options.work.glob("bank/*")):
        parser.error(f"--work: {options.work} has a bank already. Name a new folder.")
    try:
        options.work.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--work: {error}")
    return options


def describe_machine() -> dict[str, Any]:
    info = subprocess.check_output([_programs.find_program("aoe") or "aoe", "info", "--json"])
    facts = {name: value for name, value in json.loads(info).items() if "bank" not in name}
    return facts | {"pytorch": str(torch.__version__)}


def main() -> int:
    options = parse_options()
    end = time.monotonic() + options.time_budget - IMPORT_SECONDS
    work = options.work.resolve()
    for variable, name in (
        ("TUNE_BANK_PATH", "bank"),
        ("AOE_BUILTIN_BANK_PATH", "empty"),
        ("XDG_CACHE_HOME", "cache"),
        ("TORCHINDUCTOR_CACHE_DIR", "inductor"),
    ):
        (work / name).mkdir(exist_ok=True)
        os.environ[variable] = str(work / name)
    torch.manual_seed(0)
    device = gpu.GpuBenchmark(options, work, end - CPU_SHARE * options.time_budget)
    report: dict[str, Any] = {"machine": describe_machine()}
    report |= {"passed": device.passed, "faults": device.failures}
    try:
        report["device"] = list(map(dataclasses.asdict, device.run()))
        rows = threads.run(end, options.tiny)
        report["threads"] = list(map(dataclasses.asdict, rows))
        device.failures += [
            f"{row.name} on {row.threads} threads differs from PyTorch by {row.error:.1e}"
            for row in rows
            if not row.error <= threads.TOLERANCE
        ]
    except Exception as error:
        device.failures.append(f"the benchmark stopped: {error}")
        raise
    finally:
        (work / "report.json").write_text(json.dumps(report, indent=1) + "\n")
    print(f"\n{len(device.failures)} faults. The report is {options.work / 'report.json'}")
    return 1 if device.failures else 0


if __name__ == "__main__":
    sys.exit(main())
