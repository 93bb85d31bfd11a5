"""Realistic training in both modes: loaders, checkpointing, DDP and a real data set."""

import contextlib
import copy
import multiprocessing

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from oracle import assert_close, compiled, forced
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

import aoe

pytestmark = [
    pytest.mark.usefixtures("graph_mode"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]


@pytest.fixture(params=["eager", "graph"])
def accelerated(request):
    """A context manager that yields the model to call, and afterwards checks that kernels ran."""

    @contextlib.contextmanager
    def accelerate(model):
        with forced() if request.param == "eager" else contextlib.nullcontext():
            yield model if request.param == "eager" else torch.compile(model, backend="aoe")
        assert aoe.stats()["generated"] > 0

    return accelerate


def mlp():
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3))


def assert_same_state(model, exact, tolerance=2e-5):
    for ours, theirs in zip(model.state_dict().values(), exact.state_dict().values(), strict=True):
        assert_close(ours, theirs, tolerance)


def test_workers_accumulation_a_short_batch_and_evaluation(accelerated):
    model = nn.Sequential(
        nn.Linear(6, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3)
    )
    exact = copy.deepcopy(model).double()
    data = TensorDataset(torch.randn(19, 6), torch.randint(3, (19,)))

    def train(run, dtype, workers):
        optimizer = torch.optim.Adam(run.parameters(), lr=0.01)
        scores = []
        for _ in range(2):
            run.train()
            for number, (x, labels) in enumerate(DataLoader(data, 5, num_workers=workers)):
                F.cross_entropy(run(x.to(dtype)), labels).backward()
                if number % 2:
                    optimizer.step()
                    optimizer.zero_grad()
            with torch.no_grad():
                scores.append(run.eval()(data.tensors[0].to(dtype)))
        return torch.stack(scores)

    with accelerated(model) as run:
        scores = train(run, torch.float32, workers=1)
    assert_close(scores, train(exact, torch.float64, workers=0))
    assert_same_state(model, exact)


def test_checkpointing_repeats_dropout(accelerated):
    block, x = nn.Sequential(mlp(), nn.Dropout()), torch.randn(5, 6, requires_grad=True)

    def gradient(forward):
        torch.manual_seed(1)
        x.grad = None
        forward(x).square().sum().backward()
        return x.grad

    with accelerated(block) as run:
        expected = gradient(run).double()
        for reentrant in (False, True):
            actual = gradient(lambda x: checkpoint(run, x, use_reentrant=reentrant))  # noqa: B023
            assert_close(actual, expected)


def test_checkpointing_inside_a_compiled_model():
    block, x = mlp(), torch.randn(5, 6, requires_grad=True)
    y = compiled(lambda x: checkpoint(block, x, use_reentrant=False).relu())(x)
    exact = copy.deepcopy(block).double()(x.double()).relu()
    assert_close(*(torch.autograd.grad(each.sum(), x)[0] for each in (y, exact)))
    assert aoe.stats()["fallback"] == 0


def test_a_gradient_penalty_is_right_or_is_refused_by_pytorch():
    model, x = mlp(), torch.randn(5, 6, requires_grad=True)

    def penalty(run, x):
        (slope,) = torch.autograd.grad(run(x).sum(), x, create_graph=True)
        slope.square().sum().backward()

    exact = copy.deepcopy(model).double()
    penalty(exact, x.double())
    with forced():
        penalty(model, x)
    assert_close(model[0].weight.grad, exact[0].weight.grad)
    with pytest.raises(RuntimeError, match="double backward"):
        penalty(compiled(model), x)


class Wrapped(nn.Module):
    """Inside DDP, Dynamo compiles only a `forward` that is not PyTorch's own."""

    def __init__(self):
        super().__init__()
        # Past the first bucket of 1 MiB, DDP splits the graph.
        self.layers = nn.Sequential(nn.Linear(6, 600), nn.Tanh(), nn.Linear(600, 600))

    def forward(self, x):
        return self.layers(x)


def train_a_rank(rank, store, model, batches, results):
    model = copy.deepcopy(model)  # It arrives in memory that the ranks share.
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    counts = []
    for run in (compiled(parallel), parallel):
        with forced() if run is parallel else contextlib.nullcontext():
            optimizer.zero_grad()
            run(batches[rank]).square().mean().backward()
            optimizer.step()
        counts.append(aoe.stats()["generated"])
    torch.save((model.state_dict(), counts), results / str(rank))
    dist.destroy_process_group()


def test_two_ranks_on_gloo(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    model, batches = Wrapped(), torch.randn(2, 5, 6)
    exact = copy.deepcopy(model).double()
    ranks = [
        multiprocessing.get_context("spawn").Process(
            target=train_a_rank, args=(rank, tmp_path / "store", model, batches, tmp_path)
        )
        for rank in range(2)
    ]
    for process in ranks:
        process.start()
    optimizer = torch.optim.SGD(exact.parameters(), lr=0.1)
    for _ in range(2):
        optimizer.zero_grad()
        exact(batches.double()).square().mean().backward()
        optimizer.step()
    for process in ranks:
        process.join(600)
        process.kill()
    for rank in range(2):
        state, counts = torch.load(tmp_path / str(rank))
        assert min(counts) > 0
        model.load_state_dict(state)
        assert_same_state(model, exact)


def lenet():
    """For 8x8 images."""
    stages = [
        layer
        for inputs, outputs in ((1, 6), (6, 16))
        for layer in (nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
    ]
    return nn.Sequential(*stages, nn.Flatten(), nn.Linear(64, 84), nn.ReLU(), nn.Linear(84, 10))


def logistic_regression():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))


@pytest.mark.parametrize("build", [lenet, logistic_regression])
def test_the_digits_are_learnt_as_well_as_by_pytorch(accelerated, build):
    from sklearn.datasets import load_digits

    torch.set_num_threads(1)  # Beside other tests, small steps would wait on spinning threads.
    digits = load_digits()
    order = torch.randperm(1792)
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[order].view(-1, 64, 1, 8, 8)
    labels = torch.tensor(digits.target)[order].view(-1, 64)

    def accuracy(run):
        optimizer = torch.optim.Adam(run.parameters(), lr=0.02)
        for batch in [*range(22)] * 6:
            optimizer.zero_grad()
            F.cross_entropy(run(images[batch]), labels[batch]).backward()
            optimizer.step()
        guesses = torch.stack([run(x).argmax(1) for x in images[22:]])
        return (guesses == labels[22:]).float().mean().item()

    model = build()
    theirs = accuracy(copy.deepcopy(model))
    with accelerated(model) as run:
        ours = accuracy(run)
    assert theirs > 0.9
    assert ours > theirs - 0.02
