"""Files meant for sharing hold no tensor data, user's text, user name, host name or folder."""

import json
import socket
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from command_line import NO_RACE, atc, run
from conversion import save_model
from dumps import dumped_keys
from oracle import forced, kernel_values

import aoe

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")


@torch.library.custom_op("privacy_test::label", mutates_args=())
def label(x: torch.Tensor, mode: str, patient: int) -> torch.Tensor:
    return x.clone()


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def step(x, secret, text):
    number = torch.tensor([secret]).max().item()
    y = (x * number).add(x, alpha=number).clamp(-number, number) + int(number)
    y = F.leaky_relu(F.hardtanh(y, -number, number), 1 / number).abs() ** (1 / number)
    torch.full((2,), number)
    torch.randint(int(number), (2,))
    torch.ops.aten._assert_async(torch.ones(()), text)
    return label(y.masked_fill(y > number, number), text, int(number))


def test_dumps_of_other_data_are_the_same(tmp_path):
    x = torch.randn(4, 8)
    for secret, text in [(1234.5, "Alice"), (987.25, "Bob")]:
        with aoe.dump(tmp_path / text):
            step(x, secret, text)
    assert "privacy_test.label" in str(contents(tmp_path / "Alice"))
    assert contents(tmp_path / "Alice") == contents(tmp_path / "Bob")


@pytest.mark.usefixtures("graph_mode")
def test_a_compiled_graph_is_dumped_without_its_numbers(graphs):
    function = torch.compile(lambda x: (x * 1234.5).relu(), backend="aoe")
    x = torch.randn(4, 8)
    function(x)
    with aoe.dump(graphs):
        function(x)
    assert "1234" not in "".join(contents(graphs).values())
    assert dumped_keys(graphs, fused=True) == kernel_values("key") != set()


def test_a_dump_keeps_what_selects_a_kernel(graphs):
    x = torch.rand(4, 8) + 1

    def work():
        return x**3, x**-0.5, x.add(x, alpha=0.3), x + x, F.gelu(x, approximate="tanh")

    with aoe.dump(graphs):
        work()
    with forced():
        work()
    assert len(dumped_keys(graphs)) == 5
    assert dumped_keys(graphs) == kernel_values("key")


def test_a_dump_keeps_an_upsamplings_scale_factor(graphs):
    x = torch.rand(1, 4, 6, 6)

    def work():
        return F.interpolate(x, scale_factor=2), F.interpolate(x, scale_factor=1.7, mode="bilinear")

    with aoe.dump(graphs):
        work()
    with forced():
        work()
    assert len(dumped_keys(graphs)) == 2
    assert dumped_keys(graphs) == kernel_values("key")


def test_an_export_names_authors_only_on_request(dump, tmp_path):
    run("--dump_path", dump, "--max_trials=1", *NO_RACE)
    run("bank", "export", "plain.jsonl")
    run("bank", "export", "named.jsonl", "--with_authors")
    named = Path("named.jsonl").read_text()
    assert f"@{socket.gethostname()}" in named
    assert "@" not in Path("plain.jsonl").read_text()

    # Either form can be added to the other, and the authors stay.
    for order in (["plain", "named"], ["named", "plain"]):
        (other := tmp_path / order[0]).mkdir()
        for name in order:
            run("bank", "import", f"{name}.jsonl", TUNE_BANK_PATH=str(other))
        again = run("bank", "export", "-", "--with_authors", TUNE_BANK_PATH=str(other))
        assert again.stdout == named


def test_reports_and_converted_models_name_no_folder(dump, tmp_path):
    (dump / "broken.json").write_text("{")
    tune = ["--dump_path", dump, "--max_trials=1", "--python", tmp_path / "gone/bin/python"]
    run(*tune, "--report=r.json", "--report=r.html", status=2)
    run(*tune, status=2)
    model = save_model(tmp_path / "m.onnx", batch=1)
    atc("--model", model, "--output", Path.cwd() / "m", "--report=atc.json")
    files = list(Path().iterdir())
    assert len(files) == 5
    for file in files:
        for private in (tmp_path.name, tmp_path.parent.name, dump.parent.name, "/tmp/"):
            assert private.encode() not in file.read_bytes(), file
    report = json.loads(Path("r.json").read_text())
    assert report["name"] == dump.name
    assert report["problems"][0].startswith("broken.json ")
