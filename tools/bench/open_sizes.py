"""Times models with open sizes against ONNX Runtime and OpenVINO, on the same file.

    .venv/bin/pip install openvino timm gguf
    .venv/bin/python tools/bench/open_sizes.py --work DIR --optimum OPTIMUM

inference_bench/open_models.py says how to install Optimum. Each model is converted with no flags,
after --time_budget seconds of tuning, and none is timed at the sizes that it was tuned for. A speed
is relative to the faster peer, which computes in float32 too. An error is the relative norm of the
difference from ONNX Runtime. It exits 1 if AOE's is over the model's limit.

A decoder's steps are also given as a share of the memory's bandwidth, which is measured after each
round. --llama_bench adds one run of llama.cpp, on the same weights as F32 or Q4_0. Some of its
packages, such as conda-forge's, are built without AVX, so they do not show its best speed.

--fixed compares each open file with one for just the size that both are tuned for. --memory gives
the peak memory after 1,000 different sizes, and the cost of a size that has not been seen.
"""

import argparse
import contextlib
import json
import os
import pickle
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from common import cli
from inference_bench import bandwidth, llama_cpp
from inference_bench.open_models import HEAD_WIDTH, SMOLLM2, Feeds, Workspace, token_ids
from inference_bench.processes import program

Sizes = tuple[int, ...]
Turns = dict[str, list[dict[str, Any]]]

# Lengths spread evenly on a logarithmic scale, in a fixed random order.
SENTENCES = [(1, int(n)) for n in np.random.default_rng(0).permutation(np.geomspace(5, 256, 32))]
IMAGES = [(1, 160, 192), (1, 320, 288), (3, 200, 200)]
STREAMS: dict[str, list[Sizes]] = {
    "minilm": [*SENTENCES],
    "minilm_int8": [*SENTENCES],
    "resnet50": [*IMAGES],
    "segmentation": [(1, 320, 320), (1, 427, 640), (2, 257, 257)],
    "piper": [(20,), (45,), (91,)],
    "ssdlite": [(320, 320), (427, 640), (600, 400)],
}
DECODERS = {"smollm2": "F32", "smollm2_4bit": "Q4_0"}  # With the nearest type of llama.cpp.
TUNED_SIZES: dict[str, Sizes] = {"minilm": (1, 128), "resnet50": (1, 224, 224)}
PROMPT = STEPS = 128
# Quantised models tip roundings, and Piper's waveform is sensitive to its predicted durations.
ERROR_LIMITS = {"minilm_int8": 0.2, "smollm2_4bit": 0.1, "piper": 1e-2}


def write_case(file: Path, runs: Iterable[tuple[Feeds, Any]]) -> Path:
    with file.open("wb") as stream:
        for run in runs:
            pickle.dump(run, stream)
    return file


def stream_case(work: Workspace, name: str, sizes: list[Sizes], folder: Path) -> Path:
    session = work.session(name)
    runs = (work.feeds(name, *one) for one in sizes)
    file = folder / ("detections.case" if name == "ssdlite" else "stream.case")
    return write_case(file, ((run, session.run(None, run)[0]) for run in runs))


def decode_case(work: Workspace, name: str, folder: Path) -> Path:
    """Every runtime gets the same tokens. The steps' logits are checked against one long prompt."""
    ids = token_ids(SMOLLM2, 1, PROMPT + STEPS)
    logits = work.session(name).run(None, work.feeds(name, 1, 0, PROMPT + STEPS))[0]

    def run(begin: int, end: int) -> tuple[Feeds, Any]:
        feeds = {
            "input_ids": ids[:, begin:end].copy(),
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(begin, end)[None],
        }
        return feeds, logits[:, begin:end].copy() if end % 32 == 0 else None

    steps = (run(end - 1, end) for end in range(PROMPT + 1, PROMPT + STEPS + 1))
    return write_case(folder / "decode.case", [run(0, PROMPT), *steps])


def take_turns(
    entrants: dict[str, tuple[str, Path]],
    case: Path,
    options: argparse.Namespace,
    least: int = 4,
    after_round: Callable[[], None] = lambda: None,
) -> Turns:
    """An entrant is a runtime and its file. One that fails is left out."""
    turns: Turns = {name: [] for name in entrants}
    with contextlib.ExitStack() as stack:
        log = stack.enter_context((case.parent / "runners.log").open("w"))
        runners: dict[str, subprocess.Popen[str]] = {}

        def turn(name: str) -> None:
            runner = runners[name]
            print(case, file=runner.stdin, flush=True)
            if line := runner.stdout and runner.stdout.readline():
                turns[name].append(json.loads(line))
            elif name.startswith("aoe"):
                sys.exit(f"{name} failed. See {log.name}")
            else:
                print(f"  {name} cannot run it. See {log.name}")
                del turns[name]

        for name, (kind, file) in entrants.items():
            module = ["-m", "inference_bench.open_runner", kind, str(file), str(options.threads)]
            runners[name] = stack.enter_context(
                subprocess.Popen(
                    [sys.executable, *module],
                    cwd=Path(__file__).parent,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    text=True,
                )
            )
            turn(name)
        order, end, rounds = list(turns), time.perf_counter() + options.seconds, 1
        while rounds < least or (least > 1 and time.perf_counter() < end):
            for name in order:
                turn(name)
            after_round()
            order.reverse()
            rounds += 1
    return turns


def print_phase(title: str, turns: Turns, runs: slice) -> None:
    """The first turn is a warm-up."""
    medians = {
        name: statistics.median(sum(turn["ms"][runs]) for turn in own[1:])
        for name, own in turns.items()
    }
    other = min(ms for name, ms in medians.items() if name != "aoe")
    times = ", ".join(f"{name} {ms:.1f} ms" for name, ms in medians.items())
    print(f"  {title:14} {other / medians['aoe']:.2f}x   {times}")


def convert(
    model: Path, folder: Path, output: str, options: argparse.Namespace, *flags: str
) -> Path:
    given = ["--model", model, "--threads", options.threads, *flags]
    if options.time_budget > 0:
        budget = ["--time_budget", options.time_budget, "--report", f"{output}.json"]
        program("aoe", folder, "tuned", *given, *budget)
    program("atc", folder, "tuned", *given, "--output", output)
    return folder / f"{output}.om"


def measure_memory(
    work: Workspace,
    entrants: dict[str, tuple[str, Path]],
    folder: Path,
    options: argparse.Namespace,
) -> None:
    shapes = [(batch, tokens) for batch in range(1, 9) for tokens in range(3, 128)]
    whole = work.feeds("minilm", 8, 128)

    def run(batch: int, tokens: int) -> tuple[Feeds, None]:
        return {name: array[:batch, :tokens].copy() for name, array in whole.items()}, None

    order = np.random.default_rng(0).permutation(shapes)
    case = write_case(folder / "memory.case", (run(*shape) for shape in order))
    turns = take_turns({name: entrants[name] for name in ["aoe", "onnxruntime"]}, case, options, 1)
    for name, own in turns.items():
        print(f"  {name}: {own[0]['peak_mib']:.0f} MiB after {len(shapes)} sizes")
    twice = [run(1, tokens) for tokens in range(1, 64) for _ in range(2)]
    case = write_case(folder / "twice.case", twice)
    ms = take_turns({"aoe": entrants["aoe"]}, case, options, 1)["aoe"][0]["ms"][2:]
    extra = statistics.median(
        first - second for first, second in zip(ms[::2], ms[1::2], strict=True)
    )
    print(f"  a new size takes {extra:.3f} ms longer than the same size again")
    print(f"  a whole run of 2 tokens, planning included, takes {ms[0]:.2f} ms")


def measure_decoder(
    work: Workspace,
    name: str,
    entrants: dict[str, tuple[str, Path]],
    folder: Path,
    options: argparse.Namespace,
) -> Turns:
    gguf = work.folder / f"{name}.gguf"
    if options.llama_bench and not gguf.exists():
        llama_cpp.write_gguf(SMOLLM2, gguf, DECODERS[name])
    rates, llama = [], []

    def after_round() -> None:
        rates.append(bandwidth.read_bytes_per_s(options.threads))
        if options.llama_bench and len(rates) == 2:  # It takes longer than all the others.
            llama.append(
                llama_cpp.phases_ms(options.llama_bench, gguf, options.threads, PROMPT, STEPS)
            )

    turns = take_turns(entrants, decode_case(work, name, folder), options, after_round=after_round)
    print_phase("prompt", turns, slice(1))
    print_phase(f"{STEPS} steps", turns, slice(1, None))
    seconds = statistics.median(sum(turn["ms"][1:]) for turn in turns["aoe"][1:]) / 1e3
    rate = STEPS * bandwidth.step_bytes(work.file(name), PROMPT + STEPS / 2, HEAD_WIDTH) / seconds
    most = statistics.median(rates)
    print(f"  AOE's steps read {rate / 1e9:.1f} GB/s, {rate / most:.0%} of {most / 1e9:.1f} GB/s")
    if llama:
        prompt, steps = np.median(llama, 0)
        print(f"  llama.cpp, {DECODERS[name]}: prompt {prompt:.1f} ms, steps {steps:.1f} ms")
    return turns


def compare(work: Workspace, name: str, options: argparse.Namespace) -> bool:
    folder = work.folder / f"{name}-results"
    folder.mkdir(parents=True, exist_ok=True)
    model = work.file(name)
    converted = (
        folder / "open.om" if options.no_convert else convert(model, folder, "open", options)
    )
    entrants = {"aoe": ("aoe", converted)} | {peer: (peer, model) for peer in options.peers}
    if options.memory:
        measure_memory(work, entrants, folder, options)
        return True
    if options.fixed:
        feeds = work.feeds(name, *TUNED_SIZES[name])
        shapes = ";".join(f"{key}:{','.join(map(str, x.shape))}" for key, x in feeds.items())
        fixed = convert(model, folder, "fixed", options, "--input_shape", shapes)
        entrants = {"aoe": entrants["aoe"], "aoe, fixed": ("aoe", fixed)}
        turns = take_turns(
            entrants, stream_case(work, name, [TUNED_SIZES[name]] * 5, folder), options
        )
        print_phase("5 runs", turns, slice(None))
    elif name in DECODERS:
        turns = measure_decoder(work, name, entrants, folder, options)
    else:
        sizes = STREAMS[name]
        turns = take_turns(entrants, stream_case(work, name, sizes, folder), options)
        for index in range(len(sizes)) if len(sizes) < 5 else np.argsort(sizes, 0)[[0, 15, -1], -1]:
            print_phase("x".join(map(str, sizes[index])), turns, slice(index, index + 1))
        print_phase(f"all {len(sizes)} sizes", turns, slice(None))
    for entrant, own in turns.items():
        print(f"  {entrant}: error {own[0]['error']:.2g}, peak {own[-1]['peak_mib']:.0f} MiB")
    return bool(turns["aoe"][0]["error"] <= ERROR_LIMITS.get(name, 1e-4))


def main() -> int:
    peers = ["onnxruntime", "openvino"]
    parser = cli.make_parser(__doc__)
    parser.add_argument("--work", type=Path, required=True, help="keeps the models and results")
    parser.add_argument("--optimum", type=Path, help="the folder that Optimum is installed in")
    parser.add_argument("--models", nargs="+", choices=[*STREAMS, *DECODERS])
    parser.add_argument("--peers", nargs="+", choices=peers, default=peers)
    parser.add_argument("--llama_bench", type=Path, help="llama.cpp's program of that name")
    parser.add_argument("--time_budget", type=float, default=0, help="for each file")
    parser.add_argument("--seconds", type=float, default=8, help="of timing each model")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--no_convert", action="store_true", help="time the earlier .om files")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--fixed", action="store_true")
    mode.add_argument("--memory", action="store_true")
    options = parser.parse_args()
    known = (
        ["minilm"] if options.memory else [*TUNED_SIZES] if options.fixed else [*STREAMS, *DECODERS]
    )
    if not set(options.models or ()) <= set(known):
        parser.error(f"this comparison takes only {', '.join(known)}")
    work = Workspace(options.work.resolve(), options.optimum)
    right = True
    for name in options.models or known:
        print(name, flush=True)
        right = compare(work, name, options) and right
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
