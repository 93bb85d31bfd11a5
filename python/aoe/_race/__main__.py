"""The race worker's main loop. The package's docstring describes its protocol."""

import json
import os
import sys


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def main() -> int:
    # Keep stdout for replies. Libraries print to its descriptor, so redirect that to stderr.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def reply(message: dict[str, object]) -> None:
        print(json.dumps(message), file=replies, flush=True)

    try:
        from aoe import _cuda
        from aoe._race import compare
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
    reply({"protocol": 2, "framework": compare.RELEASE})
    for line in sys.stdin:
        try:
            answer = compare.race(json.loads(line), gpu)
        except Exception as error:  # PyTorch may raise anything. Only this request fails.
            answer = {"error": f"{type(error).__name__}: {error}"}
        try:
            if gpu is not None:
                _cuda.synchronize_and_free()
        except RuntimeError as error:
            sys.exit(_first_line(error))
        reply(answer)
    return 0


if __name__ == "__main__":
    sys.exit(main())
