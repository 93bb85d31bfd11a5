"""What the GPU's part of the benchmark checks, and what it times."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

aten = torch.ops.aten
Shape = tuple[int, ...]
PRECISIONS = {
    "float32": torch.float32,
    "tf32": torch.float32,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
}


@dataclass
class Check:
    """A function of tensors of these shapes, with its gradients."""

    family: str
    name: str
    function: Callable[..., torch.Tensor]
    shapes: list[Shape]
    precision: str = "float32"


def checks(tiny: bool) -> Iterator[Check]:
    """Sizes are odd, so that every tile has a tail."""
    strided = functools.partial(functional.conv2d, stride=2, padding=1)
    depthwise = functools.partial(functional.conv2d, padding=1, groups=24)
    pool = functools.partial(functional.max_pool2d, kernel_size=3, stride=2)
    image = 3, 24, 19, 21

    def batch_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return functional.batch_norm(x, None, None, weight, bias, training=True)

    def layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(x, weight.shape, weight, bias)

    for precision in ("float32",) if tiny else PRECISIONS:
        yield Check("contraction", "linear", functional.linear, [(131, 72), (88, 72)], precision)
    yield Check("window", "max pool", pool, [image])
    yield Check("map-reduce", "softmax", lambda x: x.softmax(1), [(37, 1000)])
    if tiny:
        return
    for precision in ("float32", "tf32", "bfloat16"):
        yield Check("contraction", "convolution", strided, [image, (40, 24, 3, 3)], precision)
    yield Check("contraction", "batched product", torch.bmm, [(5, 33, 47), (5, 47, 29)])
    yield Check("window", "depthwise convolution", depthwise, [image, (24, 1, 3, 3)])
    yield Check("map-reduce", "batch norm", batch_norm, [image, (24,), (24,)])
    yield Check("map-reduce", "layer norm", layer_norm, [(67, 200), (200,), (200,)], "bfloat16")
    yield Check("map-reduce", "GELU", functional.gelu, [(257, 129)])


def attend_and_look_up() -> None:
    """Runs attention and embedding on the CPU, as on CUDA their forward calls are not lowered."""
    q, k, v = (torch.randn(2, 3, 37, 16, requires_grad=True) for _ in range(3))
    table = torch.randn(101, 24, requires_grad=True)
    for y in (
        functional.scaled_dot_product_attention(q, k, v, is_causal=True),
        functional.embedding(torch.randint(101, (77,)), table),
    ):
        torch.autograd.grad(y, (q, k, v, table), torch.ones_like(y), allow_unused=True)


@dataclass
class Case:
    """One call of `op`. `unfused` is the same work as a model would write it, if different."""

    group: str
    name: str
    precision: str
    flops: float
    op: Any
    tensors: list[torch.Tensor]
    call: Callable[..., torch.Tensor]
    unfused: Callable[..., torch.Tensor] | None = None


class Cases:
    def __init__(self, device: str, tiny: bool) -> None:
        self._device, self._tiny = device, tiny

    def all(self) -> list[Case]:
        """One case of each group comes first, as Inductor may not have time to compile all."""
        first = [
            self._product("float32", "float32", 4096, 2048, 4096),
            self._product("large", "bfloat16", 4096, 4096, 4096),
            self._fused("bfloat16", 4096, 1024, 4096, gelu=True),
            self._product("thin", "bfloat16", 16, 4096, 4096, linear=True),
            self._convolution("bfloat16", 64, 64, 56, 3),
        ]
        if self._tiny:
            return first
        return [
            *first,
            self._product("float32", "float32", 2048, 2048, 2048),
            self._product("large", "bfloat16", 8192, 768, 3072, linear=True),
            self._fused("float32", 512, 1024, 1024, gelu=False),
            self._product("thin", "float32", 4, 2048, 768, linear=True),
            self._product("thin", "float32", 32, 65536, 32),
            self._convolution("tf32", 256, 256, 14, 3),
            self._convolution("float32", 256, 64, 56, 1),
            self._convolution("bfloat16", 144, 144, 56, 3, groups=144),
        ]

    def _sizes(self, *sizes: int) -> list[int]:
        return [max(size // 64, 4) if self._tiny else size for size in sizes]

    def _tensor(self, precision: str, *shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=PRECISIONS[precision], device=self._device)

    def _product(self, group: str, precision: str, *sizes: int, linear: bool = False) -> Case:
        m, k, n = self._sizes(*sizes)
        right = self._tensor(precision, n, k).t() if linear else self._tensor(precision, k, n)
        tensors = [self._tensor(precision, m, k), right]
        name = f"{m}x{k} * {k}x{n}"
        return Case(group, name, precision, 2 * m * k * n, aten.mm.default, tensors, torch.mm)

    def _fused(self, precision: str, *sizes: int, gelu: bool) -> Case:
        m, k, n = self._sizes(*sizes)
        weight = self._tensor(precision, n, k) / k**0.5
        tensors = [self._tensor(precision, n), self._tensor(precision, m, k), weight.t()]
        name = f"{m}x{k} * {k}x{n} + bias, {'GELU' if gelu else 'ReLU'}"
        approximation = "none" if self._device == "cpu" else "tanh"

        def call(*operands: torch.Tensor) -> torch.Tensor:
            return torch._addmm_activation(*operands, use_gelu=gelu)

        def unfused(*operands: torch.Tensor) -> torch.Tensor:
            y = torch.addmm(*operands)
            return functional.gelu(y, approximate=approximation) if gelu else y.relu()

        op = aten._addmm_activation.default
        return Case("fused", name, precision, 2 * m * k * n, op, tensors, call, unfused)

    def _convolution(
        self, precision: str, inputs: int, outputs: int, side: int, window: int, groups: int = 1
    ) -> Case:
        batch, inputs, outputs, side = self._sizes(32, inputs, outputs, side)
        shapes = (batch, inputs, side, side), (outputs, inputs // groups, window, window)
        tensors = [
            self._tensor(precision, *shape).contiguous(memory_format=torch.channels_last)
            for shape in shapes
        ]
        name = " * ".join("x".join(map(str, shape)) for shape in shapes)
        flops = 2 * batch * side**2 * tensors[1].numel()

        def call(image: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
            return functional.conv2d(image, weight, padding=window // 2, groups=groups)

        return Case("convolution", name, precision, flops, aten.convolution.default, tensors, call)
