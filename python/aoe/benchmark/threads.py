"""Times small networks in graph mode against eager PyTorch, at 1 to 16 threads of the CPU."""

import dataclasses
import time
from collections.abc import Callable, Iterator

import torch
from torch import nn

from aoe._race import synthetic
from aoe.benchmark import turns

COUNTS = 1, 16, 4, 2, 8  # The last are left out if time runs short.
TOLERANCE = 1e-3
HEADING = f"{'':24}{'threads':>8}{'PyTorch ms':>12}{'AOE ms':>10}{'ratio':>8}{'error':>9}"


@dataclasses.dataclass
class Row:
    name: str
    threads: int
    us: dict[str, float]
    error: float  # The relative norm of the difference from PyTorch's result.

    def line(self) -> str:
        theirs, ours = self.us["pytorch"] / 1e3, self.us["aoe"] / 1e3
        times = f"{theirs:12.2f}{ours:10.2f}{theirs / ours:8.2f}"
        return f"{self.name:24}{self.threads:8}{times}{self.error:9.0e}"


def _networks(tiny: bool) -> Iterator[tuple[str, nn.Module, torch.Tensor]]:
    width, side = (8, 8) if tiny else (128, 28)
    layers = [
        layer
        for inputs, outputs, window in [(1, 1, 3), (1, 4, 1), (4, 1, 1)] * (1 if tiny else 4)
        for layer in (
            nn.Conv2d(inputs * width, outputs * width, window, padding=window // 2, bias=False),
            nn.BatchNorm2d(outputs * width),
            nn.SiLU(),
        )
    ]
    convolutions = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    images = torch.randn(8, width, side, side).contiguous(memory_format=torch.channels_last)
    yield "convolutions, inference", convolutions.eval(), images[:1]
    if not tiny:
        yield "convolutions, training", convolutions.train(), images
        encoder = nn.TransformerEncoderLayer(512, 8, 2048, 0.0, "gelu", batch_first=True)
        yield "transformer, training", encoder, torch.randn(8, 256, 512)


def _step(
    model: nn.Module, call: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor
) -> Callable[[], torch.Tensor]:
    """A step returns the output in inference, and the first weight's gradient in training."""
    seed = torch.randn(x.shape, generator=torch.Generator().manual_seed(0))

    def step() -> torch.Tensor:
        with torch.set_grad_enabled(model.training):
            y = call(x)
        return torch.autograd.grad(y, list(model.parameters()), seed)[0] if model.training else y

    return step


def _measure(name: str, model: nn.Module, x: torch.Tensor, seconds: float) -> Row:
    torch.compiler.reset()
    theirs, ours = (_step(model, f, x) for f in (model, torch.compile(model, backend="aoe")))
    error = synthetic.relative_error(ours(), theirs())
    steps = {"pytorch": theirs, "aoe": ours}
    entrants = {side: turns.Entrant(turns.timed(step)) for side, step in steps.items()}
    return Row(name, torch.get_num_threads(), turns.median_us(entrants, seconds), error)


def run(end: float, tiny: bool) -> list[Row]:
    """Uses default tilings, and at most as many threads as PyTorch does by default."""
    most = torch.get_num_threads()
    rows, longest = [], 0.0
    print(f"\n{HEADING}")
    for threads in dict.fromkeys(min(count, most) for count in COUNTS):
        torch.set_num_threads(threads)
        for name, model, x in _networks(tiny):
            start = time.monotonic()
            if start + longest > end:
                print(f"{name:24}{threads:8}  left out, as the time budget has run out")
                continue
            rows.append(_measure(name, model, x, 0 if tiny else 1))
            print(rows[-1].line(), flush=True)
            longest = max(longest, time.monotonic() - start)
    torch.set_num_threads(most)
    return rows
