"""Shows that conversion time grows in proportion to a graph's size.

    .venv/bin/python tools/bench/graph_size.py
    .venv/bin/python tools/bench/graph_size.py --graphs chain --nodes 500 5000 50000 400000

It times `atc` on each kind of graph at each size, with a warm kernel cache and an empty bank. On
the largest of the first kind, it then times `aoe --time_budget`, and how long `atc` and `aoe` take
to stop after a signal at moments spread over their run. It exits 1 if the time for each node more
than triples between the last two sizes, a budget is exceeded by over 10%, or stopping takes over
2.5 s.
"""

import argparse
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

PROGRAMS = Path(sys.executable).parent
WIDTH = 16


class GraphBuilder:
    """Every tensor is 4 x WIDTH, so a graph of any size needs only a few kernels."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self._random = np.random.default_rng(0)

    def weight(self, *shape: int) -> str:
        values = self._random.standard_normal(shape, np.float32) / WIDTH
        self.weights.append(numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def add(self, op: str, *inputs: str, axis: int | None = None) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], axis=axis))
        return name

    def linear(self, x: str) -> str:
        return self.add("MatMul", x, self.weight(WIDTH, WIDTH))


def chain(g: GraphBuilder, nodes: int) -> list[str]:
    """Residual blocks of MatMul, Add, Relu, Add and LayerNormalization."""
    x = "x"
    for _ in range(nodes // 5):
        y = g.add("Relu", g.add("Add", g.linear(x), g.weight(WIDTH)))
        x = g.add("LayerNormalization", g.add("Add", y, x), g.weight(WIDTH), g.weight(WIDTH))
    return [x]


def wide(g: GraphBuilder, nodes: int) -> list[str]:
    """Branches of one input that are all alive at once, and end in one Concat."""
    products = [g.linear("x") for _ in range(nodes // 3)]
    return [g.add("Concat", *(g.linear(g.add("Softmax", y)) for y in products), axis=0)]


def skips(g: GraphBuilder, nodes: int) -> list[str]:
    """A U-Net's nested skip connections, with one mask that every level reads."""
    mask = g.add("Sigmoid", "x")
    down = ["x"]
    for _ in range(nodes // 6):
        down.append(g.add("Softmax", g.linear(down[-1])))
    x = down.pop()
    for skip in reversed(down):
        x = g.add("Mul", g.add("Add", g.add("Softmax", g.linear(x)), skip), mask)
    return [x]


def outputs(g: GraphBuilder, nodes: int) -> list[str]:
    """A chain in which every product is an output, and every weight is computed."""
    results = ["x"]
    for _ in range(nodes // 3):
        y = g.add("Mul", g.linear(results[-1]), g.weight(WIDTH))
        results.append(g.add("Tanh", y))
    return results[1:]


GRAPHS: dict[str, Callable[[GraphBuilder, int], list[str]]] = {
    build.__name__: build for build in (chain, wide, skips, outputs)
}


def save_graph(kind: str, nodes: int, path: Path) -> Path:
    g = GraphBuilder()
    results = [onnx.ValueInfoProto(name=name) for name in GRAPHS[kind](g, nodes)]
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [4, WIDTH])
    graph = helper.make_graph(g.nodes, kind, [x], results, g.weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def seconds_of(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def seconds_to_stop(command: list[str], after_s: float, number: signal.Signals) -> float:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        time.sleep(after_s)
        start = time.perf_counter()
        process.send_signal(number)
        if process.wait() not in (0, 130):
            sys.exit(f"{command[0]} exited with {process.returncode} after {number.name}")
        return time.perf_counter() - start


def atc(model: Path) -> list[str]:
    return [str(PROGRAMS / "atc"), f"--model={model}", f"--output={model.with_suffix('')}"]


def aoe(model: Path, budget_s: float) -> list[str]:
    flags = [f"--model={model}", f"--time_budget={budget_s}", "--progress_bar=off"]
    return [str(PROGRAMS / "aoe"), *flags, f"--report={model.with_suffix('.json')}"]


def show_growth(work: Path, kinds: list[str], sizes: list[int]) -> bool:
    print(f"{'atc, seconds':<14}" + "".join(f"{nodes:>10,}" for nodes in sizes))
    linear = True
    for kind in kinds:
        models = [save_graph(kind, nodes, work / f"{kind}{nodes}.onnx") for nodes in sizes]
        seconds_of(atc(models[0]))  # Fills the kernel cache.
        times = [seconds_of(atc(model)) for model in models]
        print(f"{kind:<14}" + "".join(f"{each:>10.2f}" for each in times), flush=True)
        per_node = [each / nodes for each, nodes in zip(times, sizes, strict=True)]
        linear &= per_node[-1] <= 3 * per_node[-2:][0]
    return linear


def show_budgets(model: Path, budgets_s: list[float]) -> bool:
    kept = True
    for budget_s in budgets_s:
        seconds = seconds_of(aoe(model, budget_s))
        rows = json.loads(model.with_suffix(".json").read_text())["subgraphs"]
        trials = sum(row["trials"] for row in rows)
        print(f"aoe --time_budget {budget_s:g}: {seconds:.2f} s, {trials} trials", flush=True)
        kept &= seconds <= 1.1 * budget_s
    return kept


def show_signals(model: Path) -> bool:
    whole_s = seconds_of(atc(model))
    numbers = itertools.cycle([signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
    prompt = True
    for command in (atc(model), aoe(model, 60)):
        moments = [share * whole_s for share in (0.1, 0.3, 0.5, 0.7, 0.9)]
        times = [seconds_to_stop(command, moment, next(numbers)) for moment in moments]
        listed = ", ".join(f"{t:.2f} s at {m:.1f} s" for t, m in zip(times, moments, strict=True))
        print(f"{Path(command[0]).name} stops after a signal in {listed}", flush=True)
        prompt &= max(times) <= 2.5
    return prompt


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--graphs", nargs="+", choices=list(GRAPHS), default=list(GRAPHS))
    parser.add_argument("--nodes", nargs="+", type=int, default=[500, 5_000, 50_000])
    parser.add_argument("--time_budget", nargs="+", type=float, default=[1, 3])
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        os.environ.update(TUNE_BANK_PATH=folder, XDG_CACHE_HOME=folder, REPEAT_TUNE="True")
        linear = show_growth(work, flags.graphs, sorted(flags.nodes))
        largest = work / f"{flags.graphs[0]}{max(flags.nodes)}.onnx"
        results = [linear, show_budgets(largest, flags.time_budget), show_signals(largest)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
