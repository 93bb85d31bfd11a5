"""Runs an .om file on NumPy arrays, with the interface of ONNX Runtime's InferenceSession."""

import functools
import json
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aoe import _core
from aoe._io_binding import IOBinding, ort_values
from aoe._messages import escaped

_Layout = tuple[tuple[int, ...], np.dtype[Any]]
_Signature = tuple[tuple[str, np.dtype[Any], tuple[int, ...]], ...]


@dataclass(frozen=True)
class Port:
    """An input or output. A size that is open is its name, or None if it has none."""

    name: str
    shape: list[int | str | None]
    dtype: str

    @property
    def type(self) -> str:
        """As ONNX spells it: "tensor(float)"."""
        names = {"float32": "float", "float64": "double"}
        return f"tensor({names.get(self.dtype, self.dtype.replace('_', ''))})"


@dataclass(frozen=True)
class ModelMetadata:
    """What the ONNX file said about itself."""

    producer_name: str = ""
    domain: str = ""
    description: str = ""
    graph_name: str = ""
    graph_description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


class Cache:
    """A decoder's keys and values, which `Session.run` keeps from one run to the next."""

    def __init__(self, session: "Session", core: _core.Cache) -> None:
        self._session = session
        self._core = core
        self._lock = threading.Lock()

    def copy(self) -> "Cache":
        """A cache that continues from the same tokens on its own."""
        with self._lock:
            return Cache(self._session, self._core.copy())


class Session:
    """An .om file, ready to run on `threads` threads: by default, one for each physical core.

    The file holds machine code, so open one only if you would run a program from the same source.
    Any number of threads may call `run` at once, and on the CPU so may a forked child.

    A model for a GPU runs on the one numbered `device`: by default, ASCEND_DEVICE_ID. Its inputs
    and outputs too are in host memory.
    """

    def __init__(
        self, path: str | os.PathLike[str], threads: int | None = None, device: int | None = None
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"path must be an .om file's path, not {type(path).__name__}")
        threads, device = _count("threads", threads, 1), _count("device", device, 0)
        os.stat(path)  # Raises FileNotFoundError, PermissionError and the like.
        self._core = _core.Session(path, threads or 0, device)
        self._inputs = self._core.ports(False)
        self._outputs = self._core.ports(True)
        self._dtypes = {name: dtype for name, dtype, _, _ in self._inputs[0]}
        self._chosen: dict[_Signature, tuple[int, list[_Layout]]] = {}

    @property
    def threads(self) -> int:
        return self._core.threads

    def get_inputs(self) -> list[Port]:
        return _merged(self._inputs)

    def get_outputs(self) -> list[Port]:
        return _merged(self._outputs)

    def get_overridable_initializers(self) -> list[Port]:
        """Empty, as an input that has an initializer is converted as a constant."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        stored = self.describe().get("onnx", {})
        stored.pop("constant_inputs", None)
        return ModelMetadata(custom_metadata_map=stored.pop("properties", {}), **stored)

    def get_providers(self) -> list[str]:
        """The CPU's, even on a device: programs ask in order to learn where tensors must be."""
        return ["CPUExecutionProvider"]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {provider: {} for provider in self.get_providers()}

    def set_providers(self, providers: object = None, provider_options: object = None) -> None:
        """Does nothing: the file decides where the model runs."""

    def disable_fallback(self) -> None:
        """Does nothing: there is no other provider."""

    enable_fallback = disable_fallback

    def get_session_options(self) -> Any:
        """ONNX Runtime's default options, with this session's threads."""
        from onnxruntime import SessionOptions

        options = SessionOptions()
        options.intra_op_num_threads = self.threads
        return options

    def describe(self) -> dict[str, Any]:
        """What `atc --mode 1` writes: the chip, and each specialisation's shapes and subgraphs."""
        description: dict[str, Any] = json.loads(self._core.describe())
        return description

    def new_cache(self) -> Cache:
        """An empty key-value cache. Raises ValueError if the model is not a decoder with a past."""
        return Cache(self, _core.Cache(self._core))

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
        *,
        cache: Cache | None = None,
    ) -> list[NDArray[Any]]:
        """The named outputs, or all of them, as new arrays.

        An input is a NumPy array, an OrtValue or anything with `__dlpack__`, of the model's own
        dtype and with any strides, or else a number or nested list. A wrong name, shape or dtype,
        or an index out of range, raises ValueError. Other threads run meanwhile.

        With a cache, the model's past inputs come from it unless they are given, and its present
        outputs go into it and are not returned.
        """
        if isinstance(output_names, str | Mapping) or not isinstance(input_feed, Mapping):
            raise TypeError('run takes a list of names or None, then a dict: run(None, {"x": x})')
        wanted = [self._core.output_position(str(name)) for name in output_names or ()]
        arrays = {name: self._array(name, value) for name, value in input_feed.items()}
        if cache is not None or self._core.interpreted:
            return self._compute(arrays, wanted, cache)
        signature = tuple((name, array.dtype, array.shape) for name, array in arrays.items())
        chosen, layouts = self._chosen.get(signature) or self._choose(signature)
        outputs = [np.empty(shape, dtype) for shape, dtype in layouts]
        self._core.run(chosen, [arrays[name] for name in self._dtypes], outputs)
        return [outputs[position] for position in wanted] if wanted else outputs

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: object = None,
    ) -> list[Any]:
        """Like `run`, but returns OrtValues."""
        return ort_values(self.run(output_names, input_dict_ort_values, run_options))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[NDArray[Any]], Any, str], object],
        user_data: Any,
        run_options: object = None,
    ) -> None:
        """Runs on a new thread, which then calls `callback(outputs, user_data, error)`.

        The error is "" after a success.
        """
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(output_names, feed, run_options), ""
            except (MemoryError, RuntimeError, TypeError, ValueError) as error:
                outputs, message = [], str(error) or type(error).__name__
            callback(outputs, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(self, iobinding: IOBinding, run_options: object = None) -> None:
        iobinding._run(functools.partial(self.run, run_options=run_options))

    def _compute(
        self, arrays: dict[str, NDArray[Any]], wanted: list[int], cache: Cache | None
    ) -> list[NDArray[Any]]:
        described = [(str(name), _name(a.dtype), a.shape) for name, a in arrays.items()]
        if cache is None:
            results = self._core.compute(described, list(arrays.values()), None, wanted)
        elif not isinstance(cache, Cache):
            raise TypeError(f"cache must come from new_cache(), not be a {type(cache).__name__}")
        else:
            with cache._lock:
                results = self._core.compute(described, list(arrays.values()), cache._core, wanted)
        chosen = [results[position] for position in wanted] if wanted else results
        return [
            np.ndarray(shape, _dtype(dtype), data) for dtype, shape, data in filter(None, chosen)
        ]

    def _array(self, name: str, value: Any) -> NDArray[Any]:
        if not isinstance(value, np.ndarray):
            try:
                value = _converted(value, self._dtypes.get(name))
            except (BufferError, OverflowError, RuntimeError, TypeError, ValueError) as error:
                message = f'the input "{name}" is not a usable array: {error}'
                raise ValueError(escaped(message)) from error
        array: NDArray[Any] = value
        return array if array.flags.c_contiguous and array.flags.aligned else array.copy("C")

    def _choose(self, signature: _Signature) -> tuple[int, list[_Layout]]:
        chosen = self._core.select(
            [(str(name), str(d), shape) for name, d, shape in signature], False
        )
        layouts = [(tuple(shape), _dtype(dtype)) for _, dtype, shape, _ in self._outputs[chosen]]
        self._chosen[signature] = chosen, layouts
        return chosen, layouts


def _count(name: str, value: int | None, least: int) -> int | None:
    if value is None:
        return None
    if not isinstance(value, int | np.integer) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return min(int(value), 2**31 - 1)


def _converted(value: Any, dtype: str | None) -> NDArray[Any]:
    if hasattr(value, "is_tensor_sequence"):  # An OrtValue. Older ones have no `__dlpack__`.
        return np.asarray(value.numpy())
    if hasattr(value, "__dlpack__"):
        return np.from_dlpack(value)
    array = np.asarray(value)
    # Python's numbers take the model's dtype, except that a float is never cast to an integer.
    if dtype and isinstance(value, list | tuple | int | float):
        kinds = "biuf" if "float" in dtype else "b" if dtype == "bool" else "biu"
        if array.dtype.kind in kinds or array.size == 0:
            return np.array(value, _dtype(dtype))
    return array


@functools.cache  # NumPy takes microseconds for it.
def _name(dtype: np.dtype[Any]) -> str:
    return str(dtype)


@functools.cache
def _dtype(name: str) -> np.dtype[Any]:
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401  It registers bfloat16 and the narrower types with NumPy.
    return np.dtype(name)


def _merged(specialisations: list[list[tuple[str, str, list[int], list[str]]]]) -> list[Port]:
    ports = []
    for versions in zip(*specialisations, strict=True):
        name, dtype, _, size_names = versions[0]
        shape: list[int | str | None] = []
        for axis, sizes in enumerate(zip(*(version[2] for version in versions), strict=False)):
            fixed = len(set(sizes)) == 1 and sizes[0] >= 0
            declared = size_names[axis] if axis < len(size_names) else ""
            known = int(declared) if declared.isdecimal() else declared or None
            shape.append(sizes[0] if fixed else known)
        ports.append(Port(name, shape, dtype))
    return ports
