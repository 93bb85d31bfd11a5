"""The manual's examples run as they are printed, and its links and flags exist."""

import os
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from command_line import AOE, ROOT, best_records, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
OTHER_PAGES = [ROOT / "CHANGELOG.md", ROOT / "bank/builtin/README.md"]
FENCE = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")
TRAIN = """
import torch
model = torch.nn.Linear(3, 2, bias=False)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    model(torch.ones(1, 3)).backward(torch.ones(1, 2))
    optimizer.step()
"""
MODEL = """
<ir_version: 8, opset_import: ["": 17]>
rectify (float[4] x) => (float[4] logits) { logits = Relu(x) }
"""


def example(page, containing):
    (found,) = (code for _, code in FENCE.findall((ROOT / page).read_text()) if containing in code)
    return found


def shell(script):
    path = f"{AOE.parent}{os.pathsep}{os.environ['PATH']}"
    done = run("-e", "-c", script, program="sh", PATH=path)
    return done.stdout + done.stderr


@pytest.mark.usefixtures("in_a_folder_of_its_own")
def test_the_readmes_three_steps():
    Path("train.py").write_text(TRAIN)
    assert "[Aoe]Aoe process finished" in shell(example("README.md", "aoe dump"))
    assert any(key.startswith("matmul") for key in best_records())


@pytest.mark.usefixtures("in_a_folder_of_its_own")
def test_converting_and_running():
    onnx.save(onnx.parser.parse_model(MODEL), "m.onnx")
    install, tune = example("README.md", "aoe --model").splitlines()
    assert install.startswith("pip install")
    assert "1 exact" in shell(tune)
    assert "ATC run success" in shell(example("docs/guide/convert.md", "aoe test --model"))
    code = "".join(example(page, '"m.om").run') for page in ("README.md", "docs/guide/convert.md"))
    code = f"array = [-1.0, 2.0, -3.0, 4.0]\n{code}print(outputs[0].tolist(), logits.tolist())"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed == "[0.0, 2.0, 0.0, 4.0] [0.0, 2.0, 0.0, 4.0]\n"


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", page.read_text()))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in PAGES + OTHER_PAGES:
        name = page.relative_to(ROOT)
        for path, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{name}: {path}"
            assert not anchor or anchor in anchors(target), f"{name}: {path}#{anchor}"
    listed = set(re.findall(r"docs/[\w/-]+\.md", PAGES[0].read_text()))
    assert listed == {str(page.relative_to(ROOT)) for page in PAGES[1:]}


def usage_of(program, *command):
    """The help of a command and of all its subcommands."""
    usage = run(*command, "--help", program=AOE.with_name(program)).stdout
    listed = re.split("(?i)subcommands:", usage)[1:]
    names = re.findall(r"(?m)^  ([a-z]+)  ", "".join(listed))
    return usage + "".join(usage_of(program, *command, name) for name in names)


@pytest.mark.parametrize(("program", "one_flag"), [("aoe", "--with_authors"), ("atc", "--om")])
def test_the_reference_has_every_flag(program, one_flag):
    flags = set(re.findall(r"(?m)(?:^ +|, ?)(--[a-z_]+)", usage_of(program)))
    assert one_flag in flags
    reference = (ROOT / "docs/reference/commands.md").read_text()
    assert flags <= set(re.findall(r"--[a-z_]+", reference))
