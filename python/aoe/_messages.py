"""Warnings and error text, with control characters escaped so that they are safe to print."""

import warnings

from aoe import _core


def escaped(text: object) -> str:
    return _core.escape_controls(str(text).encode(errors="backslashreplace"))


def warn(message: str, stacklevel: int = 1) -> None:
    warnings.warn(f"aoe: {escaped(message)}", RuntimeWarning, stacklevel=stacklevel + 1)
