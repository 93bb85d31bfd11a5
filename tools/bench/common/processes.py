"""Watches threads and memory through /proc. It imports no runtime, so any process may use it."""

import contextlib
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

_MAX_WAIT_SECONDS = 2


def _other_threads_running() -> bool:
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            state = (task / "stat").read_text().rpartition(")")[2].split()[0]
            if state == "R" and int(task.name) != threading.get_native_id():
                return True
    return False


def wait_for_idle_threads() -> None:
    """A thread pool spins for a while after its work, on the cores that the next runtime needs."""
    end = time.perf_counter() + _MAX_WAIT_SECONDS
    while _other_threads_running():
        if time.perf_counter() > end:
            raise RuntimeError("idle threads keep spinning. Unset OMP_WAIT_POLICY and the like.")


def own_peak_mib() -> float:
    """The peak resident memory of this process."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _tree_bytes(pid: int) -> int:
    """The resident memory of a process and its descendants. A shared page counts for each."""
    try:
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        children = " ".join(f.read_text() for f in Path(f"/proc/{pid}/task").glob("*/children"))
    except OSError:
        return 0
    return pages * os.sysconf("SC_PAGE_SIZE") + sum(_tree_bytes(int(c)) for c in children.split())


def seconds_and_peak_bytes(command: Sequence[str], quiet: bool = False) -> tuple[float, int]:
    """Runs a command, and measures it with its descendants. Exits if it fails."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL if quiet else None) as process:
        while process.poll() is None:
            peak = max(peak, _tree_bytes(process.pid))
            time.sleep(0.05)
    if process.returncode:
        sys.exit(f"{command[0]} exited with {process.returncode}")
    return time.perf_counter() - start, peak


def run_logged(command: Sequence[str | Path], log: Path) -> None:
    """Sends the command's output to `log`. If it fails, exits with the end of that."""
    with log.open("w") as output:
        status = subprocess.run(command, stdout=output, stderr=subprocess.STDOUT).returncode
    if status:
        sys.exit(f"{log.read_text()[-2000:]}\n{command[0]} exited with {status}. See {log}")
