"""Operator auto-tuning for PyTorch: dump a training step, tune it with `aoe`, and train faster.

Importing this package does not import PyTorch; the first call that needs it does.
"""

import os
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aoe import _context, _core, _stats
from aoe._core import __version__
from aoe._messages import escaped
from aoe._programs import best, convert, tune

if TYPE_CHECKING:
    from aoe._session import Session

__all__ = [
    "Session",
    "__version__",
    "best",
    "convert",
    "disable",
    "dump",
    "enable",
    "get_context",
    "set_aoe",
    "set_context",
    "stats",
    "tune",
]

_dumped_folders: set[Path] = set()

# Under OMP_PROC_BIND, child processes inherit a mask of one core. Tell them all of the job's cores.
if _job_cores := _core.job_cores_variable():
    os.environ[_job_cores[0]] = _job_cores[1]


def set_aoe(
    dump_path: str | os.PathLike[str], skip: int = 0, steps: int = 1, append: bool = False
) -> None:
    """Records `steps` training steps, after `skip` of them, into the folder `dump_path`.

    A step ends when an optimizer's step does, or when the process exits. The dump replaces an
    earlier one in that folder, or with `append` adds to it. A second call with the same path does
    nothing, so it may be called inside the training loop.
    """
    _check_count("skip", skip, 0)
    _check_count("steps", steps, 1)
    folder = _dump_folder(dump_path)
    if folder in _dumped_folders:
        return
    from aoe._record import hook

    hook.DumpMode(folder, skip, steps, append)
    _dumped_folders.add(folder)


def dump(dump_path: str | os.PathLike[str], append: bool = False) -> AbstractContextManager[None]:
    """Records the body of a `with` statement as one step. If it raises, nothing is written."""
    folder = _dump_folder(dump_path)
    from aoe._record import hook

    return hook.record_block(folder, append)


def enable(force: bool = False) -> None:
    """Makes eager mode use the bank, as it is now, wherever a tuned kernel beat PyTorch's.

    With `force`, every supported operator runs on a generated kernel, tuned or not, and each new
    shape is compiled when it first appears. Call this while no other thread is running PyTorch.
    """
    from aoe import _eager

    _eager.enable(force)
    _stats.reset()


def disable() -> None:
    """Gives every operator back to PyTorch."""
    if eager := sys.modules.get("aoe._eager"):
        eager.disable()


def set_context(**settings: Any) -> None:
    """Sets how `torch.compile(..., backend="aoe")` compiles, also for graphs that have run before.

    The keys are auto_tune_mode, time_budget, max_trials, device_target, device_id,
    enable_graph_kernel, graph_kernel_flags, save_graphs, save_graphs_path, precompile_only,
    save_compile_cache, load_compile_cache, max_device_memory and enable_reduce_precision.
    A wrong type is a `TypeError`, an unknown key or a bad value a `ValueError`. Either sets none.
    """
    _context.update(settings)


def get_context(key: str) -> Any:
    """The value of one of `set_context`'s keys."""
    _context.check_key(key)
    return getattr(_context.current, key)


def stats() -> dict[str, Any]:
    """Counts the calls of compiled graphs and overridden operators since the last `enable()`.

    `generated` and `fallback` count calls. `misses` lists those that stayed with PyTorch, as dicts
    of `op`, `call`, `key`, `reason` and `calls`. `kernels` lists the others, with the `source` of
    their tiling in place of a `reason`.
    """
    return _stats.summarize(getattr(sys.modules.get("aoe._eager"), "routers", ()))


def __getattr__(name: str) -> Any:
    """Imports `Session` on first use, as it needs NumPy, which is slow to import."""
    if name != "Session":
        raise AttributeError(f"module 'aoe' has no attribute {name!r}")
    from aoe._session import Session

    return Session


def _check_count(name: str, value: object, least: int) -> None:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")


def _dump_folder(dump_path: object) -> Path:
    if not isinstance(dump_path, str | os.PathLike):
        raise TypeError(f"dump_path must be a folder's path, not {type(dump_path).__name__}")
    if not os.fspath(dump_path).strip():
        raise ValueError('dump_path is empty. Name a folder for the dump, such as "./graphs".')
    folder = Path(dump_path).expanduser().resolve()
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"dump_path {escaped(folder)} is not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        raise PermissionError(f"dump_path {escaped(folder)} cannot be written")
    return folder
