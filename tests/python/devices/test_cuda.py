"""Runs `on_cuda.py` on a stand-in for NVIDIA's driver, and on a GPU where there is one."""

import json
import sys
from pathlib import Path

import pytest
import torch
from command_line import BUILD, run

CASES = Path(__file__).with_name("on_cuda.py")


def run_cases(**variables):
    run("-m", "pytest", "-q", CASES, program=sys.executable, **variables)


@pytest.mark.skipif(not torch.version.cuda, reason="this PyTorch has no CUDA tensors")
def test_on_the_stand_in():
    run_cases(AOE_TEST_STAND_IN="1", LD_LIBRARY_PATH=str(BUILD / "mock"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_on_a_gpu():
    run_cases()


def test_opencl_is_not_raced_and_the_report_says_so(dump, tmp_path):
    flags = "--device_target=OpenCL", "--auto_tune_mode=NO_TUNE", "--report", tmp_path / "r.json"
    result = run("--dump_path", dump, *flags)
    report = json.loads((tmp_path / "r.json").read_text())
    assert "no kernels for OpenCL" in report["not_raced"]
    assert report["not_raced"] in result.stdout
    assert [row["framework_us"] for row in report["subgraphs"]] == [None, None]
