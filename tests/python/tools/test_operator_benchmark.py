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


def test_the_benchmark_for_a_gpu_machine_can_be_rehearsed_on_the_cpu(tmp_path):
    command = [sys.executable, "-m", "aoe.benchmark", "--device_target=CPU", "--tiny"]
    command += ["--no_inductor", "--work", tmp_path / "bench"]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    for family in ("contraction", "window", "map-reduce", "attention_grad", "embedding_grad"):
        assert f"ok  {family}" in printed
    report = json.loads((tmp_path / "bench" / "report.json").read_text())
    assert report["faults"] == []
    assert report["threads"][0]["threads"] == 1
    assert all(row["error"] < 1e-4 < row["us"]["aoe"] for row in report["threads"])
    rows = report["device"]
    assert [row["group"] for row in rows] == ["float32", "large", "fused", "thin", "convolution"]
    assert all(row["source"] == "exact" and row["race"] > 0 for row in rows)
