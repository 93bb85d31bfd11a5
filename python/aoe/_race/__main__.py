"""The race worker's main loop. The package's docstring describes its protocol."""

import ctypes
import json
import os
import signal
import sys
from collections.abc import Callable
from multiprocessing import Pipe
from typing import Any

Answer = Callable[[Any], dict[str, Any]]


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _answer_or_error(answer: Answer, request: Any) -> dict[str, Any]:
    try:
        return answer(request)
    except Exception as error:  # PyTorch may raise anything. Only this request fails.
        return {"error": f"{type(error).__name__}: {error}"}


def _set_malloc_limits(trim_bytes: int, mapping_bytes: int | None) -> None:
    """glibc returns the heap's free top beyond `trim_bytes`, and maps blocks from `mapping_bytes`.

    By default both limits depend on the heap's history, and so does whether a call gets fresh
    pages. Their faults can take ten times as long as a kernel, and would decide a race by chance.
    """
    trim_threshold, mapping_threshold, most_mappings = -1, -3, -4
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(trim_threshold, trim_bytes)
        mallopt(*((mapping_threshold, mapping_bytes) if mapping_bytes else (most_mappings, 0)))


def _in_a_fork(answer: Answer, replies: int) -> Answer:
    """A whole step needs a script's heap, with its page faults, not the one that races leave."""
    import torch

    from aoe import _core

    ours, theirs = Pipe()
    if os.fork() == 0:
        try:
            ours.close()
            os.close(replies)
            set_parent_death_signal = 1
            ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)
            _core.note_early_fork()
            _set_malloc_limits(2**26, 2**25)  # The highest that they get in a script.
            torch.set_flush_denormal(True)  # Made-up gradients may vanish where real ones do not.
            while True:
                theirs.send(_answer_or_error(answer, theirs.recv()))
        finally:
            os._exit(0)
    theirs.close()

    def ask(request: dict[str, Any]) -> dict[str, Any]:
        try:
            ours.send(request)
            return dict(ours.recv())
        except (EOFError, OSError):
            return {"error": "PyTorch crashed on its made-up data"}

    return ask


def main() -> int:
    # Keep stdout for replies. Libraries print to its descriptor, so redirect that to stderr.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def reply(message: dict[str, object]) -> None:
        print(json.dumps(message), file=replies, flush=True)

    try:
        from aoe import _cuda
        from aoe._race import compare, step
    except (ImportError, OSError) as error:
        reply({"protocol": 2, "error": f"{sys.executable} cannot import PyTorch: {error}"})
        return 1
    gpu = int(sys.argv[1]) if len(sys.argv) > 1 else None
    try:
        if gpu is not None:
            _cuda.start(gpu)
    except (AssertionError, AttributeError, RuntimeError) as error:  # It depends on the build.
        reply({"protocol": 2, "error": f"its PyTorch cannot use GPU {gpu}: {_first_line(error)}"})
        return 1
    time_step: Answer = step.StepTimer(on_cuda=gpu is not None).answer
    if gpu is None:
        time_step = _in_a_fork(time_step, replies.fileno())
        _set_malloc_limits(2**30, None)

    def serve(line: str) -> dict[str, Any]:
        request = json.loads(line)
        return time_step(request) if "step" in request else compare.race(request, gpu)

    reply({"protocol": 2, "framework": compare.RELEASE})
    for line in sys.stdin:
        answer = _answer_or_error(serve, line)
        try:
            if gpu is not None:
                _cuda.synchronize_and_free()
        except RuntimeError as error:
            sys.exit(_first_line(error))
        reply(answer)
    return 0


if __name__ == "__main__":
    sys.exit(main())
