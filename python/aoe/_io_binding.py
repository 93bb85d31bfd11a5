"""ONNX Runtime's IOBinding, for tensors in host memory."""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aoe._messages import escaped


def ort_values(arrays: Sequence[NDArray[Any]]) -> list[Any]:
    """The arrays as ONNX Runtime's own values, which share their memory."""
    from onnxruntime import OrtValue

    return [OrtValue.ortvalue_from_numpy(array) for array in arrays]


class IOBinding:
    """Inputs and outputs for `Session.run_with_iobinding`. Bound memory must outlive the runs."""

    def __init__(self) -> None:
        self._inputs: dict[str, Any] = {}
        # The memory that the caller gave for each output, and the OrtValue that owns it.
        self._outputs: dict[str, tuple[NDArray[Any] | None, object]] = {}
        self._results: list[NDArray[Any]] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _check_device(name, device_type)
        self._inputs[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _check_device(name, device_type)
        if buffer_ptr is None:
            self._outputs[name] = None, None
        elif element_type is None or shape is None:
            raise ValueError("an output with a buffer_ptr needs its element_type and its shape")
        else:
            self._outputs[name] = _array_at(buffer_ptr, element_type, shape), None

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        _check_device(name, ortvalue.device_name())
        array = _array_at(ortvalue.data_ptr(), ortvalue.numpy().dtype, ortvalue.shape())
        self._outputs[name] = array, ortvalue

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Does nothing: host memory is always up to date."""

    synchronize_outputs = synchronize_inputs

    def get_outputs(self) -> list[Any]:
        """The latest run's outputs as OrtValues, in the order in which they were bound."""
        values = ort_values(self._results)
        owners = [owner for _, owner in self._outputs.values()]
        return [owner or value for owner, value in zip(owners, values, strict=False)]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [array.copy() for array in self._results]

    def _run(self, run: Callable[[list[str], dict[str, Any]], list[NDArray[Any]]]) -> None:
        if not self._outputs:
            raise ValueError("no output is bound. Call bind_output first.")
        results = run(list(self._outputs), self._inputs)
        for i, (name, (bound, _)) in enumerate(self._outputs.items()):
            if bound is None:
                continue
            result, results[i] = results[i], bound
            if (bound.dtype, bound.shape) != (result.dtype, result.shape):
                message = (
                    f'the output "{name}" is {result.dtype} {list(result.shape)}, and is bound to '
                    f"memory for {bound.dtype} {list(bound.shape)}."
                )
                raise ValueError(escaped(message))
            bound[...] = result
        self._results = results


def _check_device(name: str, device_type: str) -> None:
    if device_type.lower() != "cpu":
        message = f'"{name}" is bound to {device_type}, and a session takes only host memory.'
        raise ValueError(escaped(message))


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> NDArray[Any]:
    if isinstance(element_type, int):
        from onnx.helper import tensor_dtype_to_np_dtype

        element_type = tensor_dtype_to_np_dtype(element_type)
    dtype = np.dtype(element_type)
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return np.empty(shape, dtype)
    if not address:
        raise ValueError("buffer_ptr is null")
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype).reshape(shape)
