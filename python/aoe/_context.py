"""The settings behind `aoe.set_context`, and their checks."""

import dataclasses
import os
import re
from typing import Any

from aoe import _core

_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


@dataclasses.dataclass(frozen=True)
class Context:
    """`docs/reference/python.md` describes each setting."""

    auto_tune_mode: str = "NO_TUNE"
    time_budget: float | None = None
    max_trials: int | None = None
    device_target: str = "CPU"
    device_id: int = 0
    enable_graph_kernel: bool = True
    graph_kernel_flags: str = ""
    save_graphs: bool = False
    save_graphs_path: str = "."
    precompile_only: bool = False
    save_compile_cache: bool = True
    load_compile_cache: bool = True
    max_device_memory: str | None = None
    enable_reduce_precision: bool = False


KEYS = {field.name: field.type for field in dataclasses.fields(Context)}

# It is replaced and never changed, so a compiled graph can tell by identity that it is out of date.
current = Context()


def check_key(key: object) -> None:
    if key not in KEYS:
        raise ValueError(f"{key!r} is not a context key. The keys are {', '.join(KEYS)}.")


def update(settings: dict[str, Any]) -> None:
    """Changes nothing unless all the settings are valid."""
    global current
    changed = dataclasses.replace(current, **{k: _checked(k, v) for k, v in settings.items()})
    if changed != current:
        _check_device(changed)
        current = changed


def _check_device(context: Context) -> None:
    count = 1
    if context.device_target == "GPU":
        import torch

        count = torch.cuda.device_count()  # It does not start CUDA.
    if count == 0:
        raise ValueError(
            'device_target is "GPU", and PyTorch finds none. Check nvidia-smi and '
            'CUDA_VISIBLE_DEVICES, or use "CPU".'
        )
    if not 0 <= context.device_id < count:
        wanted = (
            f"0, as there is one {context.device_target}"
            if count == 1
            else f"from 0 to {count - 1}"
        )
        raise ValueError(f"device_id must be {wanted}, not {context.device_id}")


def memory_bytes(text: str) -> float:
    size = re.fullmatch(r"(\d+\.?\d*)\s*(?:([KMGT])(?:I?B)?|B)", text.strip().upper())
    if not size or not float(size[1]):
        raise ValueError(f'max_device_memory takes a size such as "8GB" or "512MB", not {text!r}')
    return float(size[1]) * _UNITS[size[2] or ""]


def _checked(key: str, value: Any) -> Any:
    check_key(key)
    if key == "save_graphs_path" and isinstance(value, os.PathLike):
        value = os.fspath(value)
    kind: Any = KEYS[key]
    fits = isinstance(value, kind) or (key == "time_budget" and isinstance(value, int))
    if not fits or (isinstance(value, bool) and kind is not bool):
        wanted = getattr(kind, "__name__", kind)
        raise TypeError(f"{key} must be {wanted}, not {type(value).__name__}")

    if key == "auto_tune_mode":
        value = value.replace(" ", "").upper()
        if value not in ("NO_TUNE", "RL", "GA", "RL,GA", "GA,RL"):
            raise ValueError(
                f'{key} takes "NO_TUNE", "RL", "GA", "RL,GA" or "GA,RL", not {value!r}'
            )
    elif key == "device_target":
        if value.upper() not in ("CPU", "GPU"):
            raise ValueError(f'{key} {value!r} is not available to PyTorch. Use "CPU" or "GPU".')
        value = value.upper()
    elif key in ("time_budget", "max_trials") and value is not None and not 0 < value < 1e18:
        raise ValueError(f"{key} must be positive, not {value}")
    elif key == "graph_kernel_flags" and value:
        _core.read_graph_flags(value, True)
    elif key == "save_graphs_path" and not value.strip():
        raise ValueError(f'{key} is empty. Name a folder, such as "./graphs_as_text".')
    elif key == "max_device_memory" and value is not None:
        memory_bytes(value)
    return value
