"""AOE's calls of `torch.cuda`. Nothing here starts CUDA before the user's script has."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch

DEVICE = "cuda"
DISPATCH_KEY = "CUDA"

_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "_addmm_activation")
_CONVOLUTIONS = ("convolution", "convolution_backward")
_TIMED_CALLS = 5


def when_started(callback: Callable[[], None]) -> None:
    """Runs `callback`, which must not raise, once PyTorch has initialised CUDA: now or later."""
    if torch.version.cuda:  # ROCm's devices are called "cuda" too.
        torch.cuda._lazy_call(callback)


def allocate(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, index: int) -> Any:
    """Allocates on the current stream, so it may be freed once its last use is enqueued."""
    if index == torch._C._cuda_getDevice():  # Inductor's allocator uses the current device.
        return torch._C._dynamo.guards._empty_strided_cuda(shape, strides, dtype)  # type: ignore[attr-defined]
    return torch.empty_strided(shape, strides, dtype=dtype, device=torch.device(DEVICE, index))


def _cublas_tf32() -> bool:
    return torch._C._get_fp32_precision_getter("cuda", "matmul") == "tf32"


def _convolution_tf32() -> bool:
    """Without cuDNN, PyTorch computes a convolution with cuBLAS."""
    if not torch._C._get_cudnn_enabled():
        return _cublas_tf32()
    return torch._C._get_fp32_precision_getter("cuda", "conv") == "tf32"


@functools.cache
def tf32_switch(op: str) -> Callable[[], bool] | None:
    """A function that says whether PyTorch lets `op` use TF32 now. None if it never does."""
    if os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":  # It overrides PyTorch's settings.
        return None
    name = op.split(".")[1]
    if name in _PRODUCTS:
        return _cublas_tf32
    return _convolution_tf32 if name in _CONVOLUTIONS else None


class LaunchHooks:
    """The functions that `python/bindings/eager/gpu_launcher.h` calls in each launch of `op`."""

    def __init__(self, op: str) -> None:
        self.device_of = torch.Tensor.get_device
        self.stream_of = torch._C._cuda_getCurrentRawStream
        self.is_capturing = torch._C._cuda_isCurrentStreamCapturing
        self.tf32 = tf32_switch(op)

    def scratch(self, size: int, index: int) -> Any:
        return allocate((size,), (1,), torch.uint8, index)


def allow_tf32(allowed: bool) -> None:
    """Uses the older switches, as PyTorch later raises if only the newer ones were set."""
    torch.backends.cuda.matmul.allow_tf32 = allowed
    torch.backends.cudnn.allow_tf32 = allowed


def start(index: int) -> None:
    """Starts CUDA in one of AOE's own processes. Loading cuBLAS and cuDNN takes seconds."""
    torch.cuda.set_device(index)
    torch.backends.cudnn.benchmark = True  # PyTorch is raced at its best.
    image = torch.ones(1, 8, 8, 8, device=DEVICE)
    torch.conv2d(image @ image, image)
    torch.cuda.synchronize()


def microseconds(call: Callable[[], object]) -> float:
    """The time of one call in a series, as in a step: the longer of the host's and the GPU's."""
    begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    call()
    begin.record()
    for _ in range(_TIMED_CALLS):
        call()
    end.record()
    end.synchronize()
    return float(begin.elapsed_time(end)) * 1e3 / _TIMED_CALLS


def synchronize_and_free() -> None:
    """Leaves the GPU idle and its memory free. Raises if a kernel's crash has made it unusable."""
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
