"""`aoe dump -- ...` and `aoe exec -- ...`. Each script imports PyTorch anew, so they are few."""

import re
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import torch
from command_line import AOE, NO_RACE, export_entries, import_entries, run
from dumps import dumped_tasks

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")

TRAIN = """
import os, sys, torch
print(getattr(sys, "customized", None), sys.argv[1:])
torch.set_num_threads(1)
model = torch.nn.Linear(96, 40)
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step, batch in enumerate([7, 48 + int(os.environ.get("RANK", 0)), 9]):
    model(torch.ones(batch, 96)).sum().backward()
    optimizer.step()
    print("step", step)
sys.exit(5)
"""

TRAINER = """
import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments
config = BertConfig(vocab_size=20, hidden_size=16, num_hidden_layers=1, num_attention_heads=2,
                    intermediate_size=24)
data = [{"input_ids": torch.arange(6), "labels": 1}] * 100
arguments = TrainingArguments("out", per_device_train_batch_size=2, gradient_accumulation_steps=2,
                              use_cpu=True, report_to=[], dataloader_num_workers=1)
Trainer(BertForSequenceClassification(config), arguments, train_dataset=data).train()
print("trained to the end")
"""

LIGHTNING = """
import lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(96, 40)
    def training_step(self, batch):
        return self.layer(batch).relu().sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)
trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_steps=3, logger=False,
                            enable_checkpointing=False, enable_progress_bar=False)
data = torch.utils.data.DataLoader(torch.ones(60, 96), batch_size=6)
trainer.fit(torch.compile(Model(), mode="max-autotune"), data)
"""

COMPILES = """
import torch
from torch import compile
@compile(options={"max_autotune": True})
def first(x): return (x @ x).relu()
second = torch.nn.Linear(9, 5)
second.compile(backend="inductor", mode="max-autotune")
seen = []
third = torch.compile(lambda x: x.cos(), backend=lambda graph, _: seen.append(graph) or graph)
x = torch.ones(9, 9)
assert first(x).eq(9).all() and second(x).shape == (9, 5) and third(x).shape == (9, 9) and seen
assert torch._dynamo.config.skip_fwd_side_effects_in_bwd_under_checkpoint
"""

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def script(text):
    Path("script.py").write_text(text)
    return "script.py"


def dumped_calls(graphs):
    """The number of calls of each matmul, by its sizes."""
    calls = {}
    for task in dumped_tasks(graphs):
        family, sizes, _ = task["key"].split("/")
        if family.startswith("matmul"):
            calls[sizes] = calls.get(sizes, 0) + task["calls"]
    return calls


@pytest.fixture
def other_python(tmp_path):
    """A Python that has PyTorch but not AOE."""
    venv.create(tmp_path / "other", symlinks=True)
    (packages,) = (tmp_path / "other").glob("lib/python*/site-packages")
    (packages / "torch.pth").write_text(str(Path(torch.__file__).parents[1]))
    return tmp_path / "other/bin/python"


def test_a_script_is_dumped_and_then_runs_on_the_bank(graphs, other_python, tmp_path):
    Path("mine").mkdir()
    Path("mine/sitecustomize.py").write_text("import sys; sys.customized = 'customized'")
    command = ["--", other_python, script(TRAIN), "--flag=", "--", "--help"]
    dumped = run("dump", "--dump_path", graphs, *command, PYTHONPATH="mine")
    assert dumped.stdout.splitlines()[:2] == ["customized ['--flag=', '--', '--help']", "step 0"]
    assert "step 1" not in dumped.stdout
    assert dumped.stderr == ""
    assert dumped_calls(graphs)["1x48x40x96"] == 1

    Path("ops.json").write_text('{"tune_ops_name": ["aten.addmm.default"]}')
    run(
        "--dump_path", graphs, "--for=eager", "--max_trials=1", "--tune_ops_file=ops.json", *NO_RACE
    )
    record = export_entries()[-1]
    won = {"kind": "verdict", "framework": "pytorch", "release": "2", "framework_op": "addmm"}
    won |= {"framework_us": 100, "our_us": 1, "calls": 1, "op_calls": 1}
    import_entries([record | won])
    trained = run("exec", *command, status=5)
    assert "step 2" in trained.stdout
    assert "1 calls ran on 1 tuned kernels" in trained.stderr
    assert "it has not been tuned" in trained.stderr
    assert not list((tmp_path / "tmp").glob("aoe-*"))


def test_every_rank_of_torchrun_dumps(graphs):
    command = ["--", *TORCHRUN, script(TRAIN)]
    done = run("dump", "--dump_path", graphs, *command, GLOO_SOCKET_IFNAME="lo")
    assert "from 2 ranks" in done.stdout
    assert not re.search("Traceback|aoe:|destroy_process_group", done.stderr)
    assert {"1x48x40x96", "1x49x40x96"} <= set(dumped_calls(graphs))


def test_a_step_of_hugging_faces_trainer_has_all_its_batches(graphs):
    pytest.importorskip("accelerate")
    done = run("dump", "--dump_path", graphs, "--", sys.executable, script(TRAINER))
    assert "trained to the end" not in done.stdout
    assert "Traceback" not in done.stderr
    assert dumped_calls(graphs)["1x12x16x24"] == 4  # Forward and backward, of two batches.


def generated_calls(done):
    assert "Inductor" not in done.stderr
    return int(re.search(r"aoe: (\d+) calls ran on", done.stderr)[1])


def test_compile_replaces_inductor_and_no_other_back_end():
    done = run("exec", "--compile", "--", sys.executable, script(COMPILES))
    assert generated_calls(done) == 3  # Two products and a relu.
    idle = run("exec", "--compile", "--", sys.executable, script("import torch"))
    assert "did not use torch.compile" in idle.stderr


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["hugging face", "lightning on two ranks"])
def test_trainers_reach_graph_mode(trainer, graphs):
    if trainer == "hugging face":
        text = TRAINER.replace("use_cpu=True", "use_cpu=True, torch_compile=True, max_steps=3")
        command = ["--compile", "--", sys.executable, script(text)]
    else:
        command = ["--compile", "--", *TORCHRUN, script(LIGHTNING)]
    run("dump", "--dump_path", graphs, *command, GLOO_SOCKET_IFNAME="lo")
    assert any("+" in task["key"].split("/")[0] for task in dumped_tasks(graphs))  # It is fused.
    assert generated_calls(run("exec", *command, GLOO_SOCKET_IFNAME="lo")) > 0


def test_a_script_without_an_optimizer_needs_skip_0(graphs):
    command = ["--", sys.executable, script("import torch; torch.ones(3, 4) @ torch.ones(4, 5)")]
    assert "--skip 0" in run("dump", "--dump_path", graphs, *command, status=1).stderr
    run("dump", "--dump_path", graphs, "--skip=0", *command)
    assert dumped_calls(graphs) == {"1x3x5x4": 1}


def test_an_earlier_dump_is_not_mistaken_for_a_new_one(dump):
    command = ["--dump_path", dump, "--", sys.executable]
    assert "PYTHONPATH" in run("dump", *command, "-c", "pass", status=1).stderr
    assert "status 3" in run("dump", *command, "-c", "exit(3)", status=1).stderr
    assert "not applied" in run("exec", "--", "true").stderr


def test_a_python_that_cannot_load_the_module_says_so():
    Path("torch.py").touch()
    Path("aoe").mkdir()
    Path("aoe/__init__.py").write_text("from aoe._core import __version__")
    failed = run("exec", "--", sys.executable, script("import torch; print('went on')"), status=2)
    assert "cannot load AOE's module" in failed.stderr
    assert failed.stdout == ""


def test_a_signal_reaches_the_script():
    waiting = """import signal, time
signal.signal(signal.SIGTERM, lambda *_: exit(7))
print(flush=True)
while True: time.sleep(0.01)"""
    with subprocess.Popen(
        [AOE, "exec", "--", sys.executable, "-c", waiting], stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 7
