"""`aoe.tune`, `aoe.convert` and `aoe.best`, which run the programs `aoe` and `atc`."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from aoe import _core

if TYPE_CHECKING:
    from typing_extensions import Unpack

StrPath = str | os.PathLike[str]
Shape = Sequence[int | str]


class SharedFlags(TypedDict, total=False):
    """The flags of both programs. `None` leaves a flag out."""

    singleop: StrPath | None
    framework: int | None
    input_shape: str | Mapping[str, Shape] | None
    dynamic_batch_size: str | Sequence[int] | None
    dynamic_image_size: str | Sequence[Shape] | None
    dynamic_dims: str | Sequence[Shape] | None
    samples: StrPath | None
    precision_mode: str | None
    max_error: float | None
    keep_dtype: StrPath | None
    graph_kernel_flags: str | None
    auto_tune_mode: str | None
    time_budget: float | str | None
    max_trials: int | None
    threads: int | None
    device_target: str | None
    device: int | None
    soc_version: str | None
    progress_bar: bool | Literal["on", "off"] | None
    log: str | None
    report: StrPath | Sequence[StrPath] | None


class TuneFlags(SharedFlags, total=False):
    output: StrPath | None
    size: str | Mapping[str, int] | None
    for_: Literal["eager", "graph", "inference"] | None
    job_type: int | None
    seed: int | None
    tune_ops_file: StrPath | None
    precompile_only: bool | None
    max_device_memory: str | None
    shard: str | None
    python: StrPath | None


class ConvertFlags(SharedFlags, total=False):
    op_bank_path: StrPath | None
    op_compiler_cache_mode: str | None


def tune(
    dump_path: StrPath | None = None,
    *,
    model: StrPath | None = None,
    problem: StrPath | None = None,
    **flags: Unpack[TuneFlags],
) -> dict[str, Any]:
    """Tunes a dump, an ONNX model or a problem file into the bank, and returns the JSON report.

    The other keywords are the flags of `aoe`, with `for_` for `--for`. A mistake in them or in the
    input raises `ValueError`, and work that failed `RuntimeError`.
    """
    _check_model(model)
    inputs = {"dump_path": dump_path, "model": model, "problem": problem}
    return _run_for_report("aoe", {"python": sys.executable or None, **inputs, **flags})


def convert(
    model: StrPath | None = None, output: StrPath | None = None, **flags: Unpack[ConvertFlags]
) -> dict[str, Any]:
    """Converts an ONNX model to the .om file `output`, and returns the JSON report.

    The other keywords are the flags of `atc`. It raises as `tune` does.
    """
    _check_model(model)
    return _run_for_report("atc", {"model": model, "output": output, **flags})


def best(
    problem: StrPath,
    *,
    size: Mapping[str, int] | None = None,
    soc_version: str | None = None,
    device_target: str | None = None,
    device: int | None = None,
    threads: int | None = None,
    **sizes: int,
) -> dict[str, Any]:
    """Each knob's value in the bank's tiling for a problem file, or else in the nearest or default.

    The other keywords replace the problem's sizes, as does `size`, which takes any name.
    """
    flags = {"problem": problem, "size": {**(size or {}), **sizes} or None, "threads": threads}
    flags |= {"soc_version": soc_version, "device_target": device_target, "device": device}
    tiling: dict[str, Any] = json.loads(_run("aoe", ["best", "--json", *_words(flags)]))["tiling"]
    return tiling


def find_program(name: str) -> str | None:
    """Finds `aoe` or `atc`, preferring the one that was built or installed with this package."""
    built = Path(__file__).parents[2] / "bin"
    for folder in (built, sysconfig.get_path("scripts"), Path(sys.executable).parent, None):
        if program := shutil.which(name, path=folder):
            return program
    return None


def _check_model(model: object) -> None:
    if model is not None and not isinstance(model, str | bytes | os.PathLike):
        raise TypeError(
            f"model must be the path of an ONNX file, not {type(model).__name__}. "
            "Write one with torch.onnx.export or onnx.save."
        )


def _is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _spelled(value: Any) -> str:
    """A list's items are joined by commas, and lists of lists by semicolons."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if _is_list(value):
        return (";" if any(map(_is_list, value)) else ",").join(map(_spelled, value))
    return os.fsdecode(value) if isinstance(value, os.PathLike | bytes) else str(value)


def _words(flags: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in flags.items():
        flag = "--" + name.removesuffix("_")
        if name == "precompile_only":
            words += [flag] if value else []
        elif isinstance(value, Mapping):
            joint = "=" if name == "size" else ":"
            words += [f"{flag}={key}{joint}{_spelled(one)}" for key, one in value.items()]
        elif name == "report" and _is_list(value):
            words += [f"{flag}={_spelled(one)}" for one in value]
        elif value is not None:
            words.append(f"{flag}={_spelled(value)}")
    return words


def _run_for_report(name: str, flags: Mapping[str, Any]) -> dict[str, Any]:
    with _core.ScratchFolder() as folder:
        file = Path(folder, "report.json")
        _run(name, [*_words({"progress_bar": False, **flags}), f"--report={file}"])
        report: dict[str, Any] = json.loads(file.read_text(encoding="utf-8"))
    return report


def _run(name: str, arguments: list[str]) -> str:
    """Passes the program's messages on to `sys.stderr` as they come, and returns its output."""
    program = find_program(name)
    if program is None:
        raise RuntimeError(f"the program {name} is neither beside this Python nor on PATH.")
    messages = []
    with (
        _core.ScratchFolder() as folder,
        Path(folder, "output").open("w+", encoding="utf-8") as output,
        # In a session of its own it gets one Ctrl-C, from us. A second would drop its results.
        subprocess.Popen(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,
        ) as process,
    ):
        try:
            for line in process.stderr or ():
                messages.append(line)
                print(line, end="", file=sys.stderr)
        except KeyboardInterrupt:
            process.send_signal(signal.SIGINT)
            process.communicate()
            raise
        status = process.wait()
        if status == 0:
            output.seek(0)
            return output.read()
    # Its last message says why it failed, and may have several lines.
    _, _, cause = ("\n" + "".join(messages)).rpartition(f"\n{name}: ")
    raise (ValueError if status == 2 else RuntimeError)(
        cause.strip() or f"{name} ended with status {status}."
    )
