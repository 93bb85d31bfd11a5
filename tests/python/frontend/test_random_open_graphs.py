"""Seeded random graphs with open sizes, against ONNX Runtime at small and large sizes."""

import itertools
import math
import random

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx_runs import convert, parse

import aoe

FAR = 2**63 - 1


class RandomGraph:
    """Each step makes a tensor from an earlier one. A size is a number, or a name if it is open."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.lines, self.weights, self.count = [], {}, itertools.count()
        self.inputs = self.pick(
            {"x": ["a", "b", 8], "z": ["a", "c", 8]},
            {"x": ["a", 4, "b", "c"], "z": ["a", 4, "b", 2]},
            {"x": ["a", 6], "z": ["b", 6]},
            {"x": ["a", 2, "b", 4], "z": ["a", 2, "c", 4]},
        )
        self.shapes = dict(self.inputs)
        self.products = 0
        x = self.convolve("x") or self.multiply("x")
        steps = [
            *(self.multiply, self.gram, self.convolve, self.pool, self.transpose, self.transpose),
            *(self.merge, self.unmerge, self.cut, self.cut, self.cut_by_size, self.pad, self.join),
            *(self.join, self.broadcast, self.reduce, self.normalise, self.gather, self.expand),
            *(self.split, self.positions, self.scale_by_size, self.tile, self.triangle),
        ]
        for _ in range(self.random.randint(4, 9)):
            x = self.pick(*steps)(x) or x
        self.outputs = dict.fromkeys([self.multiply(x) or x, self.pick(*list(self.shapes)[2:])])

    def model(self):
        inputs = (f"float[{', '.join(map(str, s))}] {name}" for name, s in self.inputs.items())
        ends = [f"y{i} = Identity({name})" for i, name in enumerate(self.outputs)]
        model = parse(", ".join(inputs), "\n".join(self.lines + ends), 18)
        model.graph.initializer.extend(
            numpy_helper.from_array(array, name) for name, array in self.weights.items()
        )
        return model

    def pick(self, *choices):
        return self.random.choice(choices)

    def axis(self, x):
        return self.random.randrange(len(self.shapes[x]))

    def constant(self, value, dtype=np.int64):
        name = f"c{next(self.count)}"
        self.weights[name] = np.array(value, dtype)
        return name

    def normal(self, *shape):
        return self.constant(self.numbers.standard_normal(shape) / 2, np.float32)

    def add(self, op, inputs, shape=None, **attributes):
        """A size that is None gets a new name. Without a shape, later steps do not take it."""
        name = f"_{next(self.count)}"
        listed = ", ".join(f"{key} = {value}" for key, value in attributes.items())
        self.lines.append(f"{name} = {op}{f'<{listed}>' if listed else ''}({', '.join(inputs)})")
        if shape is not None:
            self.shapes[name] = [f"s{next(self.count)}" if n is None else n for n in shape]
        return name

    def changed(self, x, axis, *sizes):
        return [*self.shapes[x][:axis], *sizes, *self.shapes[x][axis + 1 :]]

    def size(self, x, axis):
        return self.add("Shape", [x], start=axis, end=axis + 1)

    def sizes(self, x):
        return [self.size(x, axis) for axis in range(len(self.shapes[x]))]

    def reshape(self, x, sizes, shape):
        return self.add("Reshape", [x, self.add("Concat", sizes, axis=0)], shape, allowzero=1)

    def multiply(self, x):
        *rows, depth = self.shapes[x]
        if isinstance(depth, str) or depth == 0:
            return None
        return self.add("MatMul", [x, self.normal(depth, 6)], [*rows, 6])

    def gram(self, x):
        shape = self.shapes[x]
        if len(shape) < 2 or self.products > 0:
            return None
        self.products += 1
        other = self.add(
            "Transpose", [x], perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        )
        scores = self.add("MatMul", [x, other], [*shape[:-1], shape[-2]])
        return self.pick(scores, self.add("MatMul", [self.add("Tanh", [scores]), x], shape))

    def window(self, x):
        count = len(self.shapes[x]) - 2
        size = self.pick(1, 2, 3)
        strides = [self.pick(1, 1, 2) for _ in range(count)]
        pads = [self.random.randrange(size) for _ in range(2 * count)]
        padding = self.pick({"pads": pads}, {"pads": pads}, {"auto_pad": '"SAME_UPPER"'})
        return {"kernel_shape": [size] * count, "strides": strides} | (padding if size > 1 else {})

    def is_image(self, x):
        shape = self.shapes[x]
        fits = all(isinstance(n, str) or n > 2 for n in shape[2:])
        return len(shape) in (3, 4) and isinstance(shape[1], int) and shape[1] > 0 and fits

    def convolve(self, x):
        if not self.is_image(x):
            return None
        (batch, channels, *image), window = self.shapes[x], self.window(x)
        inputs = [x, self.normal(4, channels, *window["kernel_shape"]), self.normal(4)]
        return self.add("Conv", inputs, [batch, 4, *[None] * len(image)], **window)

    def pool(self, x):
        if not self.is_image(x):
            return None
        shape = [n if axis < 2 else None for axis, n in enumerate(self.shapes[x])]
        return self.add(self.pick("MaxPool", "AveragePool"), [x], shape, **self.window(x))

    def transpose(self, x):
        order = self.random.sample(range(len(self.shapes[x])), len(self.shapes[x]))
        return self.add("Transpose", [x], [self.shapes[x][axis] for axis in order], perm=order)

    def merge(self, x):
        shape, axis, sizes = self.shapes[x], self.axis(x), self.sizes(x)
        pair = shape[axis : axis + 2]
        if len(pair) < 2:
            return None
        size = math.prod(pair) if all(isinstance(n, int) for n in pair) else None
        merged = [*shape[:axis], size, *shape[axis + 2 :]]
        if axis + 2 == len(shape) and self.pick(True, False):
            return self.add("Reshape", [x, self.constant([0] * axis + [-1])], merged)
        sizes[axis : axis + 2] = [self.add("Mul", sizes[axis : axis + 2])]
        return self.reshape(x, sizes, merged)

    def unmerge(self, x):
        axis, sizes = self.axis(x), self.sizes(x)
        size = self.shapes[x][axis]
        if len(sizes) > 3 or (isinstance(size, int) and size % 2 == 1):
            return None
        two = self.constant([2])
        sizes[axis : axis + 1] = [self.add("Div", [sizes[axis], two]), two]
        if isinstance(size, int):
            return self.reshape(x, sizes, self.changed(x, axis, size // 2, 2))
        even = self.add("Mul", [sizes[axis], two])
        x_even = self.add("Slice", [x, self.constant([0]), even, self.constant([axis])])
        return self.reshape(x_even, sizes, self.changed(x, axis, None, 2))

    def cut(self, x):
        axes = sorted({self.axis(x), self.axis(x)})
        forward = [(0, FAR, 1), (1, FAR, 1), (0, -1, 1), (-2, FAR, 1), (0, 3, 1), (1, FAR, 2)]
        ranges = [self.pick(*forward, (-1, -FAR, -1), (-1, -4, -1), (2, 0, -1)) for _ in axes]
        shape = list(self.shapes[x])
        for axis, bounds in zip(axes, ranges, strict=True):
            size = shape[axis]
            shape[axis] = len(range(size)[slice(*bounds)]) if isinstance(size, int) else None
        starts, ends, steps = map(self.constant, zip(*ranges, strict=True))
        return self.add("Slice", [x, starts, ends, self.constant(axes), steps], shape)

    def cut_by_size(self, x):
        axis, other = self.axis(x), self.pick(x, "x", "z")
        size = self.size(other, self.axis(other))
        size = self.add(self.pick("Add", "Sub", "Div", "Mod", "Min"), [size, self.constant([2])])
        bounds = self.pick([self.constant([0]), size], [size, self.constant([FAR])])
        return self.add("Slice", [x, *bounds, self.constant([axis])], self.changed(x, axis, None))

    def pad(self, x):
        axis, pads = self.axis(x), [self.pick(0, 1, 2), self.pick(0, 1)]
        size = self.shapes[x][axis]
        shape = self.changed(x, axis, size + sum(pads) if isinstance(size, int) else None)
        inputs = [x, self.constant(pads), self.normal(), self.constant([axis])]
        return self.add("Pad", inputs, shape, mode=self.pick('"constant"', '"constant"', '"edge"'))

    def join(self, x):
        axis = self.axis(x)
        fitting = [y for y in self.shapes if len(self.shapes[y]) == len(self.shapes[x])]
        fitting = [y for y in fitting if self.changed(y, axis) == self.changed(x, axis)]
        parts = self.random.sample([x, self.pick(*fitting), self.pick(*fitting)], self.pick(2, 3))
        sizes = [self.shapes[part][axis] for part in parts]
        size = sum(sizes) if all(isinstance(n, int) for n in sizes) else None
        return self.add("Concat", parts, self.changed(x, axis, size), axis=axis)

    def broadcast(self, x):
        shape = self.shapes[x]
        fitting = [
            y
            for y, own in self.shapes.items()
            if len(own) <= len(shape)
            and all(n in (1, m) for n, m in zip(own[::-1], shape[::-1], strict=False))
        ]
        return self.add(self.pick("Add", "Sub", "Max"), [self.pick(*fitting), x], shape)

    def reduce(self, x):
        axis = self.axis(x)
        keeps = len(self.shapes[x]) == 1 or self.pick(True, False)
        shape = self.changed(x, axis, *[1] * keeps)
        y = self.add("ReduceSum", [x, self.constant([axis])], shape, keepdims=int(keeps))
        return self.add("Tanh", [y], shape)

    def normalise(self, x):
        axis, op = self.axis(x), self.pick("Softmax", "ReduceMean", "ReduceMax", "CumSum")
        if op == "Softmax":
            return self.add(op, [x], self.shapes[x], axis=axis)
        if op == "CumSum":
            return self.add(op, [x, self.constant(axis)], self.shapes[x])
        return self.add("Sub", [x, self.add(op, [x, self.constant([axis])])], self.shapes[x])

    def gather(self, x):
        axis, indices = self.axis(x), self.pick([0], [-1], [0, -1, 0], [1], 0, -1)
        shape = self.changed(x, axis, *np.shape(indices))
        return self.add("Gather", [x, self.constant(indices)], shape, axis=axis) if shape else None

    def expand(self, x):
        if len(self.shapes[x]) > 3:
            return None
        axis, sizes = self.axis(x), self.sizes(x)
        sizes.insert(axis, self.size("z", 0))
        inputs = [
            self.add("Unsqueeze", [x, self.constant([axis])]),
            self.add("Concat", sizes, axis=0),
        ]
        return self.add(
            "Expand", inputs, self.changed(x, axis, self.inputs["z"][0], self.shapes[x][axis])
        )

    def split(self, x):
        axis, one = self.axis(x), self.constant([1])
        sizes = self.add("Concat", [one, self.add("Sub", [self.size(x, axis), one])], axis=0)
        first, rest = f"_{next(self.count)}", f"_{next(self.count)}"
        self.lines.append(f"{first}, {rest} = Split<axis = {axis}>({x}, {sizes})")
        return self.add("Add", [first, rest], self.changed(x, axis, None))

    def positions(self, x):
        """Reverses an axis, through indices that are computed from its size."""
        axis, one = self.axis(x), self.constant(1)
        size = self.add("Squeeze", [self.size(x, axis)])
        forward = self.add("Range", [self.constant(0), size, one])
        indices = self.add("Sub", [self.add("Sub", [size, one]), forward])
        return self.add("Gather", [x, indices], self.shapes[x], axis=axis)

    def scale_by_size(self, x):
        size = self.add("Add", [self.size(x, self.axis(x)), self.constant([1])])
        return self.add("Div", [x, self.add("Cast", [size], to=1)], self.shapes[x])

    def tile(self, x):
        axis = self.axis(x)
        size, repeats = self.shapes[x][axis], [1 + (n == axis) for n in range(len(self.shapes[x]))]
        shape = self.changed(x, axis, 2 * size if isinstance(size, int) else None)
        return self.add("Tile", [x, self.constant(repeats)], shape)

    def triangle(self, x):
        if len(self.shapes[x]) < 2:
            return None
        inputs = [x, self.constant(self.pick(-1, 0, 1))]
        return self.add("Trilu", inputs, self.shapes[x], upper=self.pick(0, 1))


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 400))]
)
def test_it_agrees_wherever_onnx_runtime_runs(seed, tmp_path):
    graph, path = RandomGraph(seed), tmp_path / "model.onnx"
    onnx.save(graph.model(), path)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    theirs, ours = onnxruntime.InferenceSession(path, options), aoe.Session(convert(path))
    compared = 0
    large = [(2, 37, 18), (35, 4, 5), (5, 6, 67), (8, 8, 8)]
    for point in [*large, *itertools.product([3, 2, 1, 0], repeat=3)]:
        sizes = dict(zip("abc", point, strict=True))
        feed = {
            name: graph.numbers.standard_normal([sizes.get(n, n) for n in shape], np.float32)
            for name, shape in graph.inputs.items()
        }
        try:
            expected = theirs.run(None, feed)
        except Exception:
            continue
        try:
            outputs = ours.run(None, feed)
        except ValueError as error:
            # ONNX Runtime lets a window be larger than its padded image, and ONNX does not.
            if "too small" in str(error) and min(point) < 3:
                continue
            raise AssertionError(f"at {sizes}:\n" + "\n".join(graph.lines)) from error
        for got, want in zip(outputs, expected, strict=True):
            message = f"at {sizes}:\n" + "\n".join(graph.lines)
            assert got.shape == want.shape, message
            scale = 1 + np.abs(want).max(initial=0)
            np.testing.assert_allclose(got, want, rtol=0, atol=2e-4 * scale, err_msg=message)
        compared += 1
    assert compared > 0
