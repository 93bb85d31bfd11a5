"""The operator benchmark runs, with every side in agreement. No test here looks at a speed."""

import json
import subprocess
import sys

from command_line import ROOT

SCRIPT = ROOT / "tools/bench/operators.py"


def test_an_operators_ratio_is_against_the_fastest_peer(tmp_path):
    figures = tmp_path / "figures.json"
    command = [sys.executable, SCRIPT, "--models", "decoder", "--match", " 2x768 * 768x768"]
    command += ["--skip_tuning", "--threads", "1", "--seconds", "0.01", "--json", figures]
    subprocess.run(command, check=True, cwd=tmp_path)

    report = json.loads(figures.read_text())
    (row,) = report["operators"]
    us = row["us"]
    assert row["source"] == "default"
    assert row["ratio"] == min(us["pytorch"] / us["tuned"], us["onnxruntime"] / us["tuned_packed"])
    assert report["summary"][0]["operators"] == 1


def test_the_gpu_script_can_be_rehearsed_on_the_cpu(tmp_path):
    command = [sys.executable, SCRIPT.with_name("gpu.py"), "--device_target=CPU", "--tiny"]
    command += ["--no_inductor", "--work", tmp_path / "bench"]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    for family in ("contraction", "window", "map-reduce", "attention_grad", "embedding_grad"):
        assert f"ok  {family}" in printed
    rows = json.loads((tmp_path / "bench" / "figures.json").read_text())["rows"]
    assert [row["group"] for row in rows] == ["float32", "large", "fused", "thin", "convolution"]
    assert all(row["source"] == "exact" and row["race"] > 0 for row in rows)
