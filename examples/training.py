"""The training loop and command line that the examples share. Their data is random."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch

import aoe

Step = Callable[[], float]


def make_step(model: torch.nn.Module, batch: tuple[int, ...], classes: int) -> Step:
    """Makes a function that takes one SGD step on a fixed batch, and returns the loss."""
    generator = torch.Generator().manual_seed(0)
    images = torch.randn(batch, generator=generator)
    labels = torch.randint(classes, batch[:1], generator=generator)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def time_ms(step: Step, seconds: float) -> list[float]:
    """Times at least two steps, after one that warms up and loads kernels."""
    step()
    times: list[float] = []
    while len(times) < 2 or sum(times) < seconds * 1e3:
        start = time.perf_counter()
        step()
        times.append((time.perf_counter() - start) * 1e3)
    return times


def compare_ms(step: Step, seconds: float) -> tuple[float, float]:
    """The median step without AOE and with it. They take turns, so that drift hits both."""
    plain: list[float] = []
    tuned: list[float] = []
    end = time.perf_counter() + seconds
    while len(plain) < 6 or time.perf_counter() < end:
        plain += time_ms(step, 0.1)
        aoe.enable()
        tuned += time_ms(step, 0.1)
        aoe.disable()
    return statistics.median(plain), statistics.median(tuned)


def main(build: Callable[[], Step]) -> None:
    parser = argparse.ArgumentParser(description="Trains on random data.")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--dump", metavar="FOLDER", help="dump one step, for `aoe --dump_path`")
    action.add_argument("--aoe", action="store_true", help="train with the bank")
    action.add_argument("--compare", action="store_true", help="time steps without and with it")
    parser.add_argument("--steps", type=int, default=20, help="how many to train (default: 20)")
    options = parser.parse_args()
    torch.manual_seed(0)
    step = build()

    if options.dump is not None:
        aoe.set_aoe(options.dump)
        step()
        print(f"Dumped one step to {options.dump}")
        return
    if options.compare:
        plain, tuned = compare_ms(step, seconds=3)
        print(f"PyTorch step:  {plain:8.2f} ms")
        print(f"With AOE:      {tuned:8.2f} ms   {plain / tuned:.2f}x as fast")
        return
    if options.aoe:
        aoe.enable()
    for number in range(1, options.steps + 1):
        start = time.perf_counter()
        loss = step()
        print(f"step {number:3}  loss {loss:.4f}  {(time.perf_counter() - start) * 1e3:8.2f} ms")
    if options.aoe:
        stats = aoe.stats()
        print(f"{stats['generated']} calls ran on generated kernels, {stats['fallback']} fell back")
