"""Times the operators of real networks against PyTorch's and ONNX Runtime's, from an empty bank.

    .venv/bin/python tools/bench/operators.py --time_budget 120 --work bench --json bench.json
    .venv/bin/python tools/bench/operators.py --work bench --skip_tuning --classes attention

It dumps one pass of each model (forward and backward, without an optimizer), tunes it, and times
each distinct operator. All sides have the same threads and inputs, take turns, and report medians.
Freed memory stays with the process, so that no side pays for page faults.

  default, tuned   our kernel as `aoe.enable()` runs it: through PyTorch's dispatcher, allocating
                   its results, with weights that may change in every call
  PyTorch          the same call, in the faster of channels-last and NCHW
  kernel           our tuned kernel alone, on buffers that are bound in advance
  packed           likewise, and with constant weights prepacked
  ORT              ONNX Runtime likewise, less the changes of layout around a lone operator
  ratio            the lower of PyTorch / tuned and ORT / packed
  roof             kernel, as a share of what the FMA peak and the bandwidth allow

A note in brackets says where the tiling came from, if that operator was not itself tuned.
It exits 1 if any two sides disagree on a result.
"""

import argparse
import dataclasses
import json
import sys
import time
from pathlib import Path

import torch

import aoe
from common import cli, processes, runs
from operator_bench import catalog, compare, onnx_peer, report, timing
from operator_bench.models import MODELS, NETWORKS

LAYOUTS = {"channels_last": torch.channels_last, "nchw": torch.contiguous_format}


def dump_models(options: argparse.Namespace, work: Path) -> dict[str, Path]:
    dumps = {}
    for model in options.models:
        folder = dumps[model] = work / "dumps" / f"{model}-{options.layout}-{options.threads}"
        if not any(folder.glob("*manifest.json")):
            torch.manual_seed(0)
            run_pass = MODELS[model](LAYOUTS[options.layout])
            with aoe.dump(folder):
                run_pass()
    return dumps


def tune(model: str, dump: Path, keys: list[str], seconds: float, work: Path) -> None:
    chosen = work / "chosen.json"
    chosen.write_text(json.dumps({"tune_ops_name": keys}))
    command = [str(runs.PROGRAM), "--dump_path", str(dump), "--python", sys.executable]
    command += ["--time_budget", str(seconds), "--tune_ops_file", str(chosen)]
    command += ["--report", str(work / f"{model}.json")]
    start = time.perf_counter()
    processes.run_logged(command, work / f"{model}.log")
    print(f"{model}: tuned {len(keys)} operators in {time.perf_counter() - start:.0f} s")


def measure_all(
    operators: list[catalog.Operator], options: argparse.Namespace
) -> tuple[timing.Roofline, list[compare.Result]]:
    kernels = compare.compile_kernels(operators, options.threads)
    timing.keep_freed_memory()
    roofline = timing.measure_roofline(options.threads)
    rates = (f"{rate / 1e9:.0f} at {size / 2**20:g}" for size, rate in roofline.bytes_per_s.items())
    print(f"peak: {roofline.flops_per_s / 1e9:.0f} GFLOP/s\nGB/s at MiB: {', '.join(rates)}")
    results = []
    kind = ""
    for operator, its_kernels in zip(operators, kernels, strict=True):
        if operator.kind != kind:
            kind = operator.kind
            print(f"\n{kind}\n{report.HEADING}")
        try:
            result = compare.measure(
                operator, its_kernels, roofline, options.threads, options.seconds
            )
        except ArithmeticError as error:
            print(f"{operator.description}: WRONG: {error}")
            continue
        results.append(result)
        print(report.line_of(result), flush=True)
    return roofline, results


def run(options: argparse.Namespace, work: Path) -> bool:
    runs.use_bank_in(work)
    torch.set_num_threads(options.threads)
    releases = {"aoe": aoe.__version__, "PyTorch": torch.__version__, "ORT": onnx_peer.RELEASE}
    print(*(f"{name} {release}," for name, release in releases.items()), options.threads, "threads")

    dumps = dump_models(options, work)
    operators, left_out = catalog.read_operators(dumps)
    operators = [
        o for o in operators if o.kind in options.classes and options.match in o.description
    ]
    if not operators:
        sys.exit("these models have no such operator")
    for model, dump in dumps.items():
        keys = [operator.key for operator in operators if model in operator.calls]
        if keys and not options.skip_tuning:
            tune(model, dump, keys, options.time_budget, work)

    start = time.perf_counter()
    roofline, results = measure_all(operators, options)
    print(f"\n{len(results)} of {len(operators)} operators in {time.perf_counter() - start:.0f} s")
    if left_out:
        print(f"some calls of these have no kernel: {', '.join(left_out)}")
    if results:
        report.print_summary(results)
    if results and options.json:
        setting = {"version": 1, "releases": releases, "threads": options.threads}
        setting |= {"layout": options.layout, "roofline": dataclasses.asdict(roofline)}
        options.json.write_text(json.dumps(setting | report.as_json(results), indent=1) + "\n")
    return len(results) == len(operators)


def main() -> int:
    parser = cli.make_parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=NETWORKS)
    parser.add_argument("--classes", nargs="+", choices=catalog.CLASSES, default=catalog.CLASSES)
    parser.add_argument("--match", default="", help="only operators with this in their description")
    parser.add_argument("--layout", choices=list(LAYOUTS), default="channels_last")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--time_budget", type=float, default=60, help="seconds of tuning per model")
    parser.add_argument(
        "--skip_tuning", action="store_true", help="use the bank in --work as it is"
    )
    parser.add_argument("--seconds", type=float, default=0.15, help="of timing, per operator")
    parser.add_argument("--work", type=Path, help="keep the dumps and bank here, or reuse those")
    parser.add_argument("--json", type=Path, help="write every figure to this file")
    options = parser.parse_args()
    if min(options.threads, options.time_budget, options.seconds) <= 0:
        parser.error("--threads, --time_budget and --seconds must be positive")
    if options.json and not options.json.resolve().parent.is_dir():
        parser.error(f"--json: there is no folder {options.json.parent}")
    with cli.work_folder(options.work) as work:
        return 0 if run(options, work) else 1


if __name__ == "__main__":
    sys.exit(main())
