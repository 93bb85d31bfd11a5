"""The hook, and what it records."""

import json
import os
import random
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from command_line import run
from dumps import dumped_keys, dumped_tasks, workload
from networks import convnet, trainer
from oracle import forced
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode

import aoe

OTHER_STRIDES = "lays out"


def files(folder):
    return {path.name: json.loads(path.read_text()) for path in folder.glob("*.json")}


def calls(folder, op):
    return sorted(file["calls"] for file in files(folder).values() if file.get("op") == op)


def manifest(folder, rank=0):
    return files(folder)[f"aoe-rank{rank}-manifest.json"]


def test_importing_aoe_does_not_import_torch():
    script = "import aoe, sys; aoe.disable(); aoe.stats(); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("foreach", [False, True])
def test_the_hook_changes_no_bit(graphs, foreach):
    def state(dump):
        step = trainer(optimizer=torch.optim.AdamW, foreach=foreach)
        if dump:
            aoe.set_aoe(graphs)
        loss = step()
        gradients = [p.grad for p in step.model.parameters()]
        return [loss, *gradients, *step.model.state_dict().values(), torch.get_rng_state()]

    assert all(map(torch.equal, state(dump=False), state(dump=True)))
    assert calls(graphs, "aten.addcdiv_.default")


def test_a_step_ends_with_the_optimizer(graphs):
    step = trainer()
    for _ in range(3):
        aoe.set_aoe(graphs)
        step()
        assert _get_current_dispatch_mode() is None
    assert calls(graphs, "aten.convolution.default") == [1]
    recorded = manifest(graphs)
    assert (recorded["version"], recorded["mode"], recorded["device"]) == (1, "eager", "cpu")
    assert (recorded["threads"], recorded["torch"]) == (torch.get_num_threads(), torch.__version__)
    (only,) = recorded["steps"]
    assert {call["phase"] for call in only["calls"]} == {"forward", "backward", "optimizer"}
    weights = sum(storage["bytes"] for storage in only["storages"] if storage["parameter"])
    assert weights == sum(p.nbytes for p in step.model.parameters())


def test_steps_after_the_skipped_ones_are_recorded_whatever_their_scalars(graphs):
    step = trainer(optimizer=torch.optim.Adam)
    aoe.set_aoe(graphs, skip=1, steps=3)
    for number in range(5):
        step.optimizer.param_groups[0]["lr"] = 0.1 / (number + 2)
        step()
    assert len(manifest(graphs)["steps"]) == 3
    assert calls(graphs, "aten.zeros_like.default") == []  # Adam made its state in the first step.
    assert calls(graphs, "aten.addcdiv_.default") == [3, 3, 3, 9]
    assert all(task["calls"] == round(task["calls"]) for task in dumped_tasks(graphs))


def test_a_new_dump_replaces_only_the_earlier_one(graphs):
    x = torch.randn(4, 4)
    with aoe.dump(graphs):
        x @ x
    (graphs / "notes.json").write_text("{}")
    with aoe.dump(graphs):
        x.relu()
    assert calls(graphs, "aten.mm.default") == []
    with aoe.dump(graphs, append=True):
        x.relu() @ x
    assert (calls(graphs, "aten.relu.default"), calls(graphs, "aten.mm.default")) == ([2], [1])
    assert (graphs / "notes.json").read_text() == "{}"


def test_a_region_that_raises_or_is_empty_keeps_the_earlier_dump(graphs):
    with aoe.dump(graphs):
        torch.ones(2).relu()
    before = files(graphs)
    with pytest.raises(RuntimeError, match="cannot be multiplied"), aoe.dump(graphs):
        torch.ones(2, 3) @ torch.ones(2, 3)
    with pytest.warns(RuntimeWarning, match="nothing was dumped"), aoe.dump(graphs):
        pass
    assert files(graphs) == before
    assert _get_current_dispatch_mode() is None


def test_ranks_share_a_folder(graphs, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    x = torch.randn(4, 4)
    for rank in "10":
        monkeypatch.setenv("RANK", rank)
        with aoe.dump(graphs):
            x @ x
    assert [manifest(graphs, rank)["rank"] for rank in (0, 1)] == [0, 1]
    assert [task["calls"] for task in dumped_tasks(graphs)] == [1]


@pytest.mark.parametrize(
    "scheduler", [{}, {"SLURM_PROCID": "0", "SLURM_NTASKS": "1"}, {"RANK": "5"}]
)
def test_spawned_ranks_are_not_overwritten_by_their_parent(graphs, tmp_path, scheduler):
    script = tmp_path / "train.py"
    script.write_text("""
import sys, torch, aoe
aoe.set_aoe(sys.argv[1])
data = torch.randn(4, 6)
def train(rank):
    store = torch.distributed.FileStore(sys.argv[0] + ".store", 2)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(6, 3))
    model(data).sum().backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    torch.distributed.destroy_process_group()
if __name__ == "__main__":
    torch.multiprocessing.spawn(train, nprocs=2)
""")
    variables = os.environ | scheduler | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([sys.executable, script, graphs], check=True, timeout=600, env=variables)
    assert calls(graphs, "aten.addmm.default") == [1, 1]
    assert len(list(graphs.glob("*-manifest.json"))) == 2
    assert dumped_tasks(graphs)


def test_a_dump_holds_no_data(graphs):
    secret = torch.full((3,), 123456.0)
    with aoe.dump(graphs):
        secret.max().item()
    assert calls(graphs, "aten.max.default") == [1]
    assert "123456" not in json.dumps(list(files(graphs).values()))


def test_bad_arguments_are_named(graphs, tmp_path):
    with pytest.raises(ValueError, match="dump_path is empty"):
        aoe.set_aoe("")
    with pytest.raises(TypeError, match="dump_path"):
        aoe.dump(None)
    with pytest.raises(ValueError, match="steps must be at least 1"):
        aoe.set_aoe(graphs, steps=0)
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError, match="not a folder"):
        aoe.set_aoe(tmp_path / "file")


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_exit_writes_the_dump_and_loader_processes_do_not(graphs, tmp_path, start_method):
    script = tmp_path / "train.py"
    script.write_text("""
import sys, torch, aoe
from torch.utils.data import DataLoader, Dataset
class Data(Dataset):
    def __len__(self): return 4
    def __getitem__(self, i):
        torch.optim.SGD([torch.ones(1)]).step()  # This would end a step that the loader recorded.
        return torch.ones(3).cos()
aoe.set_aoe(sys.argv[1], steps=2)
if __name__ == "__main__":
    for x in DataLoader(Data(), 2, num_workers=1, multiprocessing_context=sys.argv[2]):
        x.sin()
    exit()
""")
    run(script, graphs, start_method, program=sys.executable)
    assert (calls(graphs, "aten.sin.default"), calls(graphs, "aten.cos.default")) == ([2], [])


def test_it_does_not_pop_another_mode(graphs):
    class Other(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return func(*args, **(kwargs or {}))

    step = trainer()
    aoe.set_aoe(graphs)
    with Other() as other:
        step()
        assert _get_current_dispatch_mode() is other
    step()
    assert _get_current_dispatch_mode() is None
    assert calls(graphs, "aten.convolution.default") == [1]


def test_compiling_works_during_and_after_a_dump(graphs):
    compiled = []

    def backend(graph, inputs):
        compiled.append(graph)
        return graph

    function = torch.compile(lambda x: x.sin() + 1, backend=backend, dynamic=False)
    with aoe.dump(graphs):
        function(torch.ones(2))
    function(torch.ones(3))
    assert len(compiled) == 2


def test_odd_tensors_are_listed_with_a_reason(graphs):
    with aoe.dump(graphs):
        torch.ones(2, 2).double() @ torch.ones(2, 2).double()
        torch.eye(2).to_sparse() @ torch.ones(2, 2)
        torch.ones(2, 2, device="meta").relu()
        torch.ones(3).sort()
    reasons = {(op, reason) for op, reason, _ in workload(graphs)["untunable"]}
    assert reasons >= {
        ("aten.mm.default", "a tensor is float64, not float32"),
        ("aten.mm.default", "a tensor is not plain: sparse_coo"),
        ("aten.relu.default", "it runs on meta, not the CPU"),
        ("aten.sort.default", "AOE has no kernel for it"),
    }


def encoder():
    return nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(("build", "shape"), [(convnet, (4, 3, 8, 8)), (encoder, (2, 5, 16))])
def test_the_dumps_keys_are_those_looked_up(graphs, mode, build, shape):
    model, x = build().train(mode is torch.enable_grad), torch.randn(shape)

    def step():
        model.zero_grad()
        with mode():
            y = model(x)
        if y.requires_grad:
            y.sum().backward()

    with aoe.dump(graphs):
        step()
    with forced():
        step()
    stats = aoe.stats()
    looked_up = {entry["key"] for entry in stats["kernels"] + stats["misses"]}
    dumped = dumped_keys(graphs)
    assert any(key.startswith("matmul") for key in dumped)
    assert dumped <= looked_up
    # PyTorch's own kernels make small calls of their own, which no dispatch mode sees.
    assert not [key for key in looked_up - dumped if key and key.startswith(("matmul", "conv"))]


def test_dumping_while_enabled(graphs, tmp_path):
    step = trainer()
    step()
    with aoe.dump(graphs):
        step()
    with forced(), aoe.dump(tmp_path / "enabled"):
        step()
    assert aoe.stats()["generated"] > 0
    assert workload(tmp_path / "enabled") == workload(graphs)


def test_graph_mode_fuses_across_calls(graphs):
    model = nn.Sequential(nn.Linear(8, 6), nn.ReLU(inplace=True), nn.Linear(6, 4), nn.Tanh())
    x = torch.randn(5, 8)
    with aoe.dump(graphs), torch.no_grad():
        y = model(x)
    assert y.shape == (5, 4)
    tasks = dumped_tasks(graphs, fused=True)
    assert sorted([op for op in task["ops"] if "." in op] for task in tasks) == [
        ["aten.addmm.default", "aten.relu_.default"],
        ["aten.addmm.default", "aten.tanh.default"],
    ]
    assert len(dumped_tasks(graphs)) == 4


def test_graph_mode_keeps_every_contraction_of_a_step(graphs):
    step = trainer()
    with aoe.dump(graphs):
        step()

    def contractions(fused):
        keys = [task["key"] for task in dumped_tasks(graphs, fused)]
        return sorted(key.rsplit("/", 1)[0] for key in keys if key.startswith(("matmul", "conv")))

    assert contractions(fused=True) == contractions(fused=False) != []


def random_layout(rng, *shape):
    order = rng.choice([range(len(shape)), (0, *range(2, len(shape)), 1), None])
    order = list(order or rng.sample(range(len(shape)), len(shape)))
    tensor = torch.randn([shape[axis] for axis in order])
    return tensor.permute([order.index(axis) for axis in range(len(shape))]).requires_grad_()


def test_predicted_strides_are_pytorchs(graphs):
    rng = random.Random(0)
    with aoe.dump(graphs):
        for _ in range(30):
            n, c, h, w, k, groups = (rng.choice([1, 2, 3]) for _ in range(6))
            x = random_layout(rng, n, c * groups, h, w + 1)
            heads = [random_layout(rng, n, c, h + 1, 4) for _ in range(3)]
            for y in (
                F.conv2d(
                    x, random_layout(rng, k * groups, c, 1, rng.choice([1, 2])), groups=groups
                ),
                F.conv_transpose2d(x, random_layout(rng, c * groups, k, 2, 1), groups=groups),
                F.conv1d(random_layout(rng, n, c, w), random_layout(rng, k, c, 1)),
                F.max_pool2d(x, (1, 2)),
                F.avg_pool2d(x, (1, 2)),
                F.batch_norm(x, None, None, training=True),
                F.layer_norm(x, x.shape[-1:]),
                F.scaled_dot_product_attention(*heads),
                x.softmax(1),
                x.mean(2, keepdim=True),
                x.masked_fill(x > 0, 1),
                torch.where(x > 0, x, random_layout(rng, *x.shape)),
                *(f(x) for f in (F.relu, F.relu6, F.gelu, F.silu, F.leaky_relu, F.tanh)),
                *(f(x) for f in (F.hardswish, F.hardsigmoid, F.sigmoid, nn.Threshold(0.1, 2))),
            ):
                y.backward(random_layout(rng, *y.shape))
    # A call is refused if PyTorch's result has other strides than the lowering predicts.
    assert len(dumped_tasks(graphs)) > 100
    assert not [entry for entry in workload(graphs)["untunable"] if OTHER_STRIDES in entry[1]]


def test_a_result_with_other_strides_than_predicted_is_refused(graphs):
    x = torch.randn(3, 4)
    with aoe.dump(graphs):
        x.relu()
    (path,) = graphs.glob("*relu*")
    call = json.loads(path.read_text())
    call["results"][0]["strides"] = [1, 3]
    path.write_text(json.dumps(call))
    ((_, reason, _),) = workload(graphs)["untunable"]
    assert OTHER_STRIDES in reason
