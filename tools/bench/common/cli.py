"""The parts of a command line that the benchmarks have in common."""

import argparse
import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path


def make_parser(description: str) -> argparse.ArgumentParser:
    """Its help keeps the line breaks of `description`."""
    return argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )


@contextlib.contextmanager
def work_folder(given: Path | None) -> Iterator[Path]:
    """The folder that --work names, or else a temporary one."""
    with tempfile.TemporaryDirectory() as temporary:
        yield (given or Path(temporary)).resolve()
