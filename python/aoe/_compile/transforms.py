"""Finds the transforms under which tracing must use PyTorch's operators, and not AOE's own."""

import torch


def are_active() -> bool:
    """Neither `torch.func` nor forward-mode autograd can differentiate AOE's operators."""
    return (
        torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    )
