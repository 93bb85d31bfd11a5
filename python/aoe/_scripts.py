"""The release wheel's `aoe` and `atc`, which start the programs inside the package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def _start(name: str) -> NoReturn:
    # Python ignores these signals, and the program would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "libexec/aoe" / name, sys.argv)


def aoe() -> NoReturn:
    _start("aoe")


def atc() -> NoReturn:
    _start("atc")
