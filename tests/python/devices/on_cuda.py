"""PyTorch on CUDA. `test_cuda.py` runs these in a process of their own, and in this order."""

import copy
import json
import os
import shlex
import sys
from pathlib import Path

import pytest
import torch
from command_line import run, subgraphs_in, write_shell_script
from dumps import dumped_tasks, workload
from oracle import assert_close, forced, generated_ops, miss_reasons, missed_because
from torch import nn
from torch._decomp import decomposition_table
from torch._subclasses import FakeTensorMode
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves, tree_map_only

import aoe
from aoe import _context, _cuda, _eager

aten = torch.ops.aten
REAL = not os.environ.get("AOE_TEST_STAND_IN")
if not REAL:
    import stand_in

    stand_in.install()

needs_a_gpu = pytest.mark.skipif(not REAL, reason="it needs NVIDIA's runtime")
needs_the_stand_in = pytest.mark.skipif(REAL, reason="it looks inside the driver")
TOLERANCES = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


@pytest.fixture(autouse=True)
def without_tf32():
    _cuda.allow_tf32(False)


def operands(device="cuda"):
    return torch.randn(9, 24).to(device), torch.randn(24, 12).to(device)


def assert_product(actual, a, b, tolerance=2e-5):
    assert actual.device == a.device
    assert_close(actual.cpu(), a.cpu().double() @ b.cpu().double(), tolerance)


def test_cuda_is_left_alone_until_the_script_starts_it():
    aoe.enable(force=True)
    aoe.enable(force=True)
    torch.ones(2, 2, dtype=torch.float64).sum()
    assert not torch.cuda.is_initialized()
    assert len(_eager.routers) == 1
    assert REAL or stand_in.driver.mock_live_objects() == 0

    a, b = operands()
    assert len(_eager.routers) == 2
    product = a @ b
    assert _eager.routers[1].generated_calls == 1
    aoe.disable()
    assert_product(product, a, b)
    a @ b
    assert _eager.routers[1].generated_calls == 1


def batch_norm(dtype, weights=torch.float32, layout=torch.contiguous_format):
    vectors = [(torch.rand(6) + 0.5).to(weights) for _ in range(4)]
    return torch.randn(3, 6, 4, 5).to(dtype, memory_format=layout), *vectors


def cudnn_batch_norm_backward():
    x, weight, _, mean, rstd = batch_norm(torch.float16, layout=torch.channels_last)
    reserve = torch.empty(0, dtype=torch.uint8)
    return x, torch.randn_like(x), weight, None, None, mean, rstd, 1e-5, reserve


def half(*shape):
    return torch.randn(shape, dtype=torch.bfloat16)


def rows():
    return torch.rand(5, 1) + 0.5


# The calls that only CUDA makes, or whose results differ there.
CALLS = {
    aten.cudnn_batch_norm: lambda: (*batch_norm(torch.float32), True, 0.1, 1e-5),
    aten.cudnn_batch_norm_backward: cudnn_batch_norm_backward,
    aten.native_batch_norm: lambda: (*batch_norm(torch.bfloat16, torch.bfloat16), True, 0.1, 1e-5),
    aten.native_layer_norm: lambda: (half(5, 40), [40], half(40), half(40), 1e-5),
    aten.native_layer_norm_backward: lambda: (
        *(half(5, 40), half(5, 40), [40], rows(), rows(), half(40), half(40)),
        [True, True, True],
    ),
    aten._fused_rms_norm: lambda: (half(5, 40), [40], half(40), None),
    aten._fused_rms_norm_backward: lambda: (
        *(half(5, 40), half(5, 40), [40], rows(), half(40)),
        [True, True],
    ),
    aten._softmax: lambda: (half(5, 40).half(), 1, True),
    aten._softmax_backward_data: lambda: (torch.randn(5, 40), torch.rand(5, 40), 1, torch.float16),
    aten.embedding_dense_backward: lambda: (torch.randn(7, 8), torch.randint(5, (7,)), 5, 1, False),
}


def as_pytorch_lays_out(op, arguments):
    if REAL:
        return op(*tree_map_only(torch.Tensor, torch.clone, arguments))
    with FakeTensorMode() as mode:
        return op(*tree_map_only(torch.Tensor, mode.from_tensor, arguments))


def in_float64(op, arguments):
    def widen(value):
        if isinstance(value, torch.Tensor):
            return value.double() if value.is_floating_point() else value
        return torch.float64 if isinstance(value, torch.dtype) else value

    wide = list(map(widen, arguments))
    if op is aten._softmax:
        return wide[0].softmax(wide[1]), wide
    if op is aten._fused_rms_norm:
        wide[3] = torch.finfo(torch.float32).eps
    return decomposition_table[op.default](*wide), wide


@pytest.mark.parametrize("op", CALLS, ids=str)
def test_a_call_has_the_results_of_pytorchs_cuda_kernel(op):
    arguments = CALLS[op]()
    on_gpu = tree_map_only(torch.Tensor, torch.Tensor.cuda, arguments)
    layouts = tree_leaves(as_pytorch_lays_out(op, on_gpu))
    with forced():
        results = tree_leaves(op(*on_gpu))
    assert aoe.stats()["generated"] == 1, miss_reasons()
    assert not aoe.stats()["misses"]
    assert [(t.dtype, t.shape, t.stride(), t.device) for t in results] == [
        (t.dtype, t.shape, t.stride(), t.device) for t in layouts
    ]
    for ours, exact in zip(
        tree_leaves((results, on_gpu)), tree_leaves(in_float64(op, arguments)), strict=True
    ):
        if isinstance(ours, torch.Tensor) and ours.is_floating_point():
            assert_close(ours.cpu(), exact, TOLERANCES[ours.dtype])


def test_a_fused_gelu_is_the_approximation_that_cublas_has():
    a, b = operands()
    bias = torch.randn(12)
    with forced():
        actual = torch._addmm_activation(bias.cuda(), a, b, use_gelu=True)
    assert "_addmm_activation" in generated_ops()
    product = torch.addmm(bias.double(), a.cpu().double(), b.cpu().double())
    assert_close(actual.cpu(), F.gelu(product, approximate="tanh"), 2e-6)


def test_what_has_no_kernel_goes_back_to_pytorch():
    x, number = torch.arange(6.0).cuda(), torch.tensor(2.0)
    counts, ids = torch.arange(6).cuda(), torch.tensor([1, 0]).cuda()
    table = torch.eye(2).cuda()
    with forced():
        results = x * number, counts + 1, counts / 2, x.cpu().cuda(), F.embedding(ids, table)
    assert aoe.stats()["generated"] == 0
    assert missed_because("on different devices")
    assert missed_because("index out of range")
    expected = [0, 2, 4, 6, 8, 10], [1, 2, 3, 4, 5, 6], [0, 0.5, 1, 1.5, 2, 2.5], [0, 1, 2, 3, 4, 5]
    assert [y.cpu().tolist() for y in results] == [*expected, [[0, 1], [1, 0]]]
    assert all(y.is_cuda for y in results)


def test_tf32_is_used_only_while_pytorch_allows_it():
    a, b = torch.randn(64, 64).cuda(), torch.randn(64, 64).cuda()
    with forced():
        torch.backends.cudnn.allow_tf32 = True
        exact = a @ b
        torch.backends.cuda.matmul.allow_tf32 = True
        rounded = a @ b
        torch.backends.cuda.matmul.allow_tf32 = False
        a @ b
    calls = {kernel["key"].split("/")[0]: kernel["calls"] for kernel in aoe.stats()["kernels"]}
    assert calls == {"matmul.f32": 2, "matmul.tf32": 1}
    assert_product(exact, a, b)
    assert_product(rounded, a, b, 2e-3)
    assert not torch.allclose(rounded.cpu(), exact.cpu(), rtol=0, atol=1e-4)


def test_a_view_that_is_not_aligned_goes_through_pytorchs_memory():
    a, b = torch.randn(1 + 9 * 24).cuda()[1:].view(9, 24), operands()[1]
    with forced():
        product = a @ b
    assert "mm" in generated_ops()
    assert REAL or stand_in.state.allocations[-1][0] == torch.uint8
    assert_product(product, a, b)


@needs_the_stand_in
def test_a_kernel_runs_on_the_current_stream_of_its_tensors_device(monkeypatch):
    monkeypatch.setattr(stand_in.state, "streams", {0: 0xA0, 1: 0xB0})
    pairs = operands("cuda:0"), operands("cuda:1")
    with forced():
        for (a, b), stream in zip(pairs, (0xA0, 0xB0), strict=True):
            product = a @ b
            assert stand_in.driver.mock_last_stream() == stream
            assert_product(product, a, b)
        pairs[0][0] @ pairs[1][1]
    assert [kernel["calls"] for kernel in aoe.stats()["kernels"]] == [2]


@needs_the_stand_in
def test_nothing_is_loaded_during_a_capture_and_nothing_is_ever_unloaded(monkeypatch):
    a, b = operands()
    with forced():
        with monkeypatch.context() as capture:
            capture.setattr(stand_in.state, "capturing", True)
            a @ b
        assert missed_because("being captured")
        a @ b
        monkeypatch.setattr(stand_in.state, "capturing", True)
        a @ b
    assert (aoe.stats()["generated"], aoe.stats()["fallback"]) == (2, 1)
    loaded = stand_in.driver.mock_live_objects()
    aoe.enable()
    assert stand_in.driver.mock_live_objects() == loaded


@needs_a_gpu
def test_a_cuda_graph_replays_the_kernels_after_disable():
    a, b = operands()
    graph = torch.cuda.CUDAGraph()
    with forced():
        a @ b
        with torch.cuda.graph(graph):
            product = a @ b
    assert [kernel["calls"] for kernel in aoe.stats()["kernels"]] == [2]
    a.normal_()
    graph.replay()
    assert_product(product, a, b)


@needs_a_gpu
def test_a_kernel_waits_for_earlier_work_on_its_stream():
    a, b = operands()
    late = torch.zeros_like(a)
    with forced():
        a @ b
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(200_000_000)
            product = late.copy_(a) @ b
        torch.cuda.synchronize()
    assert_product(product, a, b)


def test_a_compiled_graph_uses_the_eager_kernels_and_is_dumped_call_by_call(graphs):
    a, b = operands()
    function = torch.compile(lambda a, b: a @ b, backend="aoe")
    function(a, b)
    with forced(), aoe.dump(graphs):
        product = function(a, b)
    assert_product(product, a, b)
    assert "mm" in generated_ops()
    assert missed_because("one by one")
    (task,) = dumped_tasks(graphs)
    assert task["key"] == aoe.stats()["kernels"][0]["key"]


def test_the_context_takes_a_gpu_that_exists(monkeypatch):
    monkeypatch.setattr(_context, "current", _context.Context())
    if not REAL:
        with pytest.raises(ValueError, match="finds none"):
            aoe.set_context(device_target="GPU")
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    count = torch.cuda.device_count()
    aoe.set_context(device_target="gpu", device_id=count - 1)
    with pytest.raises(ValueError, match="device_id"):
        aoe.set_context(device_id=count)
    assert (aoe.get_context("device_target"), aoe.get_context("device_id")) == ("GPU", count - 1)


def backward_along_a_chain(loss):
    """Autograd's engine asks NVIDIA's runtime about contexts, so the stand-in cannot run it."""
    node, gradient = loss.grad_fn, torch.ones_like(loss)
    with torch.no_grad():
        while True:
            edges = zip(node.next_functions, tree_leaves(node(gradient)), strict=True)
            onward = [(to, g) for (to, _), g in edges if to and not hasattr(to, "variable")]
            if not onward:
                return
            node, gradient = onward[0]


@needs_a_gpu
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_training_step_matches_float64(layout):
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.GELU(), nn.MaxPool2d(2), nn.Flatten()
    exact = nn.Sequential(*layers, nn.Linear(72, 16), nn.RMSNorm(16), nn.LayerNorm(16)).double()
    model = copy.deepcopy(exact).to("cuda", torch.float32, memory_format=layout)
    images, labels = torch.randn(5, 3, 8, 8), torch.randint(16, (5,))
    F.cross_entropy(exact(images.double()), labels).backward()
    with forced():
        F.cross_entropy(model(images.cuda()), labels.cuda()).backward()
    assert generated_ops() >= {"convolution_backward", "cudnn_batch_norm_backward", "mm"}
    for ours, theirs in zip(model.parameters(), exact.parameters(), strict=True):
        assert_close(ours.grad.cpu(), theirs.grad, 1e-4, slack=1e-5)


def test_a_dump_says_where_each_call_ran_and_whether_with_tf32(graphs):
    torch.backends.cudnn.allow_tf32 = True
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten(), nn.Linear(16, 5)
    model = nn.Sequential(*layers).cuda()
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with aoe.dump(graphs):
        images = torch.randn(2, 3, 4, 4).sigmoid().cuda()
        backward_along_a_chain(F.cross_entropy(model(images), torch.tensor([0, 1]).cuda()))
        optimizer.step()

    manifest = json.loads((graphs / "aoe-rank0-manifest.json").read_text())
    assert manifest["device"] == "cuda"
    assert manifest["soc_version"].startswith("nvidia-")
    dumped = workload(graphs)
    families = {op: task["key"].split("/")[0] for task in dumped["tasks"] for op in task["ops"]}
    assert families["aten.convolution.default"].startswith("conv.tf32")
    assert families["aten.addmm.default"] == "matmul.f32"
    assert "aten.cudnn_batch_norm.default" in families
    assert "aten.cudnn_batch_norm_backward.default" in families
    listed = {op.split(".")[1]: reason for op, reason, _ in dumped["untunable"]}
    assert "on the CPU" in listed["sigmoid"]
    assert "many tensors" in listed["_foreach_add_"]
    assert "random" in listed["native_dropout"]
    assert "index out of range" in listed["nll_loss_forward"]

    assert "--for eager" in run("--dump_path", graphs, "--for=graph", status=2).stderr
    report = graphs.parent / "report.json"
    flags = "--device_target=CPU", "--precompile_only", "--report", report
    run("--dump_path", graphs, *flags)
    assert [row["op"] for row in subgraphs_in(report)] == ["sigmoid"]


@pytest.mark.parametrize("exclusive", [False, pytest.param(True, marks=needs_the_stand_in)])
def test_a_tuned_kernel_runs_where_it_won_its_race(exclusive, graphs, tmp_path):
    python = Path(sys.executable)
    if not REAL:
        command = shlex.join([sys.executable, stand_in.__file__])
        python = write_shell_script(tmp_path / "python", f'exec {command} "$@"')
    a, b = operands()
    torch.backends.cuda.matmul.allow_tf32 = True
    with aoe.dump(graphs):
        a @ b
    report = tmp_path / "report.json"
    lock = tmp_path / "lock"
    mode = {"MOCK_CUDA_EXCLUSIVE": str(lock)} if exclusive else {}
    run("--dump_path", graphs, "--max_trials=1", "--python", python, "--report", report, **mode)
    assert not exclusive or lock.read_text() == ""  # No process was refused the device.
    (row,) = subgraphs_in(report)
    assert row["framework_us"] > 0
    assert REAL or row["beats_framework"]

    aoe.enable()
    product = a @ b
    assert aoe.stats()["generated"] == row["beats_framework"]
    torch.backends.cuda.matmul.allow_tf32 = False
    a @ b
    assert aoe.stats()["generated"] == row["beats_framework"]
    assert missed_because("not been tuned")
    assert_product(product, a, b, 2e-3)
