"""Lets a process learn that one of its descendants has written a dump.

The process creates a memfd, and puts its path in the environment. A descendant that writes a dump
appends a line to the file of each ancestor.
"""

import contextlib
import ctypes
import os
from pathlib import Path

_VARIABLE = "AOE_DUMP_PARENTS"
_FILE_NAME = "aoe-child-dumps"
_CLOSE_ON_EXEC = 1
_own_files: dict[int, int] = {}  # By process id, as a forked child needs a file of its own.


def _own_file() -> int | None:
    """None if the system refuses one, as a sandbox may. No descendant's dump is then noticed."""
    process = os.getpid()
    if process not in _own_files:
        # A Python that was built for an old C library, as conda's are, lacks `os.memfd_create`.
        file = ctypes.CDLL(None).memfd_create(_FILE_NAME.encode(), _CLOSE_ON_EXEC)
        if file < 0:
            return None
        _own_files[process] = file
        entry = f"/proc/{process}/fd/{file}"
        os.environ[_VARIABLE] = f"{os.environ.get(_VARIABLE, '')} {entry}".strip()
    return _own_files[process]


def _line(folder: Path) -> bytes:
    return b"%s\n" % os.fsencode(folder).hex().encode()


class Watcher:
    """Watches the descendants that are started from now on."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file = _own_file()
        self._start = 0 if self._file is None else os.fstat(self._file).st_size

    def dumped(self) -> bool:
        if self._file is None:
            return False
        lines = os.pread(self._file, os.fstat(self._file).st_size, self._start)
        return _line(self._folder) in lines.splitlines(keepends=True)


def announce(folder: Path) -> None:
    for entry in os.environ.get(_VARIABLE, "").split():
        # An ancestor may have ended or be on another host, and its id may then be someone else's.
        with contextlib.suppress(OSError):
            ours = entry.startswith(f"/proc/{os.getpid()}/")
            if not ours and os.readlink(entry).startswith(f"/memfd:{_FILE_NAME}"):
                with open(entry, "ab") as file:
                    file.write(_line(folder))
