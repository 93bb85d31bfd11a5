"""The memory's bandwidth, and the bytes that a decoder's step cannot avoid reading."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx


def read_bytes_per_s(threads: int) -> float:
    """The best of a few passes over far more memory than any cache holds."""
    data = np.ones((threads, (1 << 27) // threads), np.int32)
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(5):
            start = time.perf_counter()
            list(pool.map(np.max, data))
            seconds.append(time.perf_counter() - start)
    return data.nbytes / min(seconds)


def step_bytes(file: Path, past: float, head_width: int) -> float:
    """The weights, without tables that are only looked up, and `past` tokens of float32 cache."""
    graph = onnx.load(file).graph
    read = {name for node in graph.node if node.op_type != "Gather" for name in node.input}
    weights = sum(len(tensor.raw_data) for tensor in graph.initializer if tensor.name in read)
    pasts = [one.type.tensor_type.shape for one in graph.input if one.name.startswith("past")]
    return float(weights + sum(shape.dim[1].dim_value for shape in pasts) * head_width * 4 * past)
