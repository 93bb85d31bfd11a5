"""Runs clang-tidy on the given sources, skipping what it has already passed unchanged.

Most of its time goes into system headers, so the sources of a folder are checked as one unit. They
are concatenated and not included, because several checks and warnings look only at the main file.

A clean result is cached under a hash of every file that it depended on, so clones share the cache.
"""

import bisect
import contextlib
import functools
import hashlib
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-19"
ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "aoe-lint"
KEEP_SECONDS = 30 * 24 * 3600
# Goes between the sources: readability-duplicate-include forgets earlier includes at any #undef.
SEPARATOR = "#undef AOE_NEXT_SOURCE\n"

Command = tuple[str, ...]


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=BUILD, capture_output=True, text=True, errors="replace")


def failure_of(*command: str | Path) -> str:
    """The command's output if it fails, and otherwise the empty string."""
    result = run(*command)
    if result.returncode == 0:
        return ""
    return f"{result.stdout}{result.stderr}{command[0]} exited with {result.returncode}\n"


def compile_commands() -> dict[Path, Command]:
    """Each source's command, without its input and output."""
    commands = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        unit = Path(entry["file"])
        merged = unit.parent.name == "Unity"
        sources = re.findall(r'^#include "(.*)"', unit.read_text(), re.M) if merged else [unit]
        for source in sources:
            commands[Path(source).resolve()] = tuple(words[: words.index("-o")])
    return commands


def included_files(source: Path, command: Command) -> list[Path] | None:
    result = run(*command, "-M", source)
    if result.returncode != 0:
        return None
    _target, *names = re.findall(r"(?:\\.|[^\s\\])+", result.stdout)
    return [BUILD / re.sub(r"\\(.)", r"\1", name).replace("$$", "$") for name in names]


@functools.cache
def digest(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).digest()


@functools.cache
def settings_digest() -> bytes:
    version = run(TIDY, "--version").stdout.encode()
    return version + digest(ROOT / ".clang-tidy") + digest(Path(__file__))


def check_with_cache(unit: Path, command: Command, check: Callable[[], str]) -> str:
    """Runs `check` and returns its findings, unless the same input has passed before."""
    included = included_files(unit, command)
    if included is None:
        return check()
    words = [word for word in command if word != "-Werror"]  # Any warning fails the lint anyway.
    key = hashlib.sha256(settings_digest() + "\0".join(words).replace(str(ROOT), ".").encode())
    for file in included:
        key.update(digest(file))
    marker = CACHE / key.hexdigest()
    findings = "" if marker.exists() else check()
    if not findings:
        with contextlib.suppress(OSError):
            CACHE.mkdir(parents=True, exist_ok=True)
            marker.touch()
    return findings


def tidy(sources: Sequence[Path], command: Command, scratch: Path) -> str:
    texts = [SEPARATOR + source.read_text().removesuffix("\n") + "\n" for source in sources]
    first_lines = [1, *(1 + n for n in itertools.accumulate(text.count("\n") for text in texts))]
    unit = Path(tempfile.mkdtemp(dir=scratch)) / "joined.cpp"
    unit.write_text("".join(texts))

    def place(match: re.Match[str]) -> str:
        index = bisect.bisect_right(first_lines, int(match[1]), hi=len(sources)) - 1
        return f"{sources[index]}:{int(match[1]) - first_lines[index]}"

    def check() -> str:
        findings = failure_of(TIDY, "--quiet", unit, "--", *command[1:])
        findings = re.sub(r"(?m)^[ \d]{5,} \|", " |", findings)
        return re.sub(re.escape(str(unit)) + r":(\d+)", place, findings)

    return check_with_cache(unit, command, check)


def units_of(sources: list[Path]) -> list[tuple[list[Path], Command]]:
    """Groups the sources into units, the largest first so that the cores finish together."""
    commands = compile_commands()
    units: dict[tuple[Path, Command], list[Path]] = {}
    for source in sources:
        if source not in commands:
            # The build picks some sources by the libraries at hand.
            print(f"{source.relative_to(ROOT)}: not part of this build, so not checked")
            continue
        # A source stays separate if it defines a macro for a header, or has a main function.
        apart = re.search(r"(?ms)^#define.*^#include|^int main\(", source.read_text())
        group = source if apart else source.parent
        units.setdefault((group, commands[source]), []).append(source)
    ordered = sorted(units.items(), key=lambda unit: -sum(s.stat().st_size for s in unit[1]))
    return [(members, command) for (_, command), members in ordered]


def forget_old_passes() -> None:
    with contextlib.suppress(OSError):
        for marker in CACHE.iterdir():
            if marker.stat().st_mtime < time.time() - KEEP_SECONDS:
                marker.unlink()


def main() -> int:
    units = units_of(sorted({Path(name).resolve() for name in sys.argv[1:]}))
    failed = False
    # Under the root, where clang-tidy finds its settings.
    with (
        tempfile.TemporaryDirectory(dir=BUILD) as scratch,
        ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
    ):
        jobs = [pool.submit(tidy, sources, command, Path(scratch)) for sources, command in units]
        for job in jobs:
            print(job.result(), end="", flush=True)
            failed |= bool(job.result())
    forget_old_passes()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
