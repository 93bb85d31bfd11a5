"""Gives PyTorch two GPUs on `tests/mock_cuda`, whose device memory is the host's.

The tensors are real CUDA tensors, so the dispatcher, `torch.nn` and all of AOE treat them as such.
Only what would call NVIDIA's runtime is replaced: PyTorch's CUDA kernels become its CPU kernels on
the same memory. It cannot be undone, so it needs a process of its own, with <build>/mock on
LD_LIBRARY_PATH. Run as a program, it acts as the race's Python: `stand_in.py -m aoe._race 0`.
"""

import ctypes
import functools
import runpy
import sys
import warnings
from types import SimpleNamespace

import torch
from torch._decomp import decomposition_table
from torch.utils._pytree import tree_map, tree_map_only

from aoe._eager import overrides

aten = torch.ops.aten
driver = ctypes.CDLL("libcuda.so.1")
driver.mock_last_stream.restype = ctypes.c_void_p
state = SimpleNamespace(device=0, streams={}, capturing=False, allocations=[], library=None)

# The time that one of PyTorch's calls adds to the mock clock. One of AOE's launches adds 0.25.
PYTORCH_MS = 1.0
_KERNELS = """
    _addmm_activation _foreach_add_ _local_scalar_dense _log_softmax _log_softmax_backward_data
    _softmax _softmax_backward_data add add_ addmm bernoulli_ bmm cat convolution
    convolution_backward copy_ div embedding embedding_dense_backward empty empty_strided equal
    fill_ gelu
    linalg_vector_norm max_pool2d_with_indices max_pool2d_with_indices_backward mean mm mul mul_
    native_batch_norm native_batch_norm_backward native_dropout native_dropout_backward
    native_layer_norm native_layer_norm_backward nll_loss_backward nll_loss_forward normal_ random_
    relu sub sum threshold_backward uniform_ zero_
""".split()
_DECOMPOSED = "cudnn_batch_norm cudnn_batch_norm_backward _fused_rms_norm _fused_rms_norm_backward"


def allocate(shape, strides, dtype, index=None):
    index = state.device if index is None else index
    span = 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    size = span * dtype.itemsize if all(shape) else 0
    address = ctypes.c_uint64()
    assert driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(max(size, 1))) == 0
    ctypes.memset(address.value, 0xFF, size)
    state.allocations.append((dtype, size, index))
    device = torch.device("cuda", index)
    storage = torch._C._construct_storage_from_data_pointer(address.value, device, size)
    return _on(storage, dtype, shape, strides, 0)


def _on(storage, dtype, shape, strides, offset):
    layout = {"dtype": dtype, "size": shape, "stride": strides, "storage_offset": offset}
    return torch._C._construct_CUDA_Tensor_From_Storage_And_Metadata(layout, storage)


def _seen_from_host(tensor):
    alias = torch.empty(0, dtype=tensor.dtype)
    if not tensor.numel():
        return alias.reshape(tensor.shape)
    memory = tensor.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(
        memory.data_ptr(), alias.device, memory.nbytes()
    )
    return alias.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def _on_host(function, *args, **kwargs):
    originals, indices = {}, []

    def lower(value):
        if isinstance(value, torch.device):
            indices.append(value.index)
            return torch.device("cpu")
        if not isinstance(value, torch.Tensor):
            return value
        alias = _seen_from_host(value) if value.is_cuda else value
        indices.extend([value.device.index] * value.is_cuda)
        originals[id(alias)] = value
        return alias

    def lift(result):
        original = originals.get(id(result))
        if original is not None and original.shape == result.shape:
            return original
        tensor = allocate(result.shape, result.stride(), result.dtype, indices[0])
        ctypes.memmove(tensor.data_ptr(), result.data_ptr(), tensor.untyped_storage().nbytes())
        if original is None:
            return tensor
        original.data = tensor  # It is an `out` that was resized.
        return original

    args, kwargs = tree_map(lower, (args, kwargs))
    _Event.pytorch_ms += PYTORCH_MS
    return tree_map_only(torch.Tensor, lift, function(*args, **kwargs))


class _Event:
    pytorch_ms = 0.0

    def __init__(self, enable_timing):
        self._handle = ctypes.c_void_p()
        driver.cuEventCreate(ctypes.byref(self._handle), 0)

    def record(self):
        driver.cuEventRecord(self._handle, None)
        self._pytorch_ms = _Event.pytorch_ms

    def synchronize(self):
        _synchronize()

    def elapsed_time(self, end):
        ms = ctypes.c_float()
        driver.cuEventElapsedTime(ctypes.byref(ms), self._handle, end._handle)
        return ms.value + end._pytorch_ms - self._pytorch_ms


def _synchronize():
    if driver.cuStreamSynchronize(None):
        raise RuntimeError("CUDA error: a kernel crashed")


def _start():
    context = ctypes.c_void_p()
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    driver.cuCtxPushCurrent_v2(context)


def _replace(owner, **functions):
    for name, function in functions.items():
        assert hasattr(owner, name), f"PyTorch no longer has {name}"
        setattr(owner, name, function)


def install():
    torch._C._ensureCUDADeviceGuardSet()
    torch.cuda._queued_calls.clear()
    _replace(
        torch._C,
        _cuda_init=_start,
        _cuda_getDevice=lambda: state.device,
        _cuda_getCurrentRawStream=lambda index: state.streams.get(index, 0),
        _cuda_isCurrentStreamCapturing=lambda: state.capturing,
    )
    _replace(torch._C._dynamo.guards, _empty_strided_cuda=allocate)
    _replace(
        torch.cuda,
        Event=_Event,
        empty_cache=lambda: None,
        set_device=lambda index: setattr(state, "device", index),
        synchronize=_synchronize,
    )
    # PyTorch's CPU kernels play the part of its CUDA kernels, so AOE must not override them.
    register = overrides.register
    _replace(overrides, register=lambda ops, on_cuda: register(ops if on_cuda else {}, on_cuda))
    state.library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in _KERNELS:
            packet = getattr(aten, name)
            for op in (getattr(packet, overload) for overload in packet.overloads()):
                if torch._C._dispatch_has_kernel(op.name()) and not op._can_decompose():
                    _register(op, op)
        for op in (getattr(aten, name).default for name in _DECOMPOSED.split()):
            _register(op, decomposition_table[op])


def _register(op, function):
    state.library.impl(op, functools.partial(_on_host, function), "CUDA", allow_override=True)


if __name__ == "__main__":
    install()
    sys.argv = sys.argv[2:]
    runpy.run_module(sys.argv[0], run_name="__main__")
