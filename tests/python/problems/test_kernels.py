"""T1's `KernelSpecification` in each language, and the examples. CUDA runs on the emulator."""

import json
from pathlib import Path

import numpy as np
import pytest
from command_line import AOE, BUILD, run
from problem_files import EXAMPLES, best, knob, outcomes, tune, write_problem

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")


def array(name, size, access, kind="float", **fill):
    return dict(Name=name, Type=kind, MemoryType="Vector", AccessType=access, Size=size, **fill)


def scalar(kind, value):
    return {"Type": kind, "MemoryType": "Scalar", "FillValue": value}


def generated(formula, **fields):
    return {"FillType": "Generator", "DataSource": formula, **fields}


def kernel_problem(file, text, knobs, arguments, **fields):
    Path(file).write_text(text)
    language = {".cl": "OpenCL", ".cu": "CUDA"}.get(Path(file).suffix, "C")
    kernel = {"Language": language, "KernelName": "f", "KernelFile": file, "Arguments": arguments}
    return write_problem("p.json", knobs, KernelSpecification=kernel | fields)


@pytest.mark.parametrize("name", ["stencil", "matmul"])
def test_the_examples(name):
    problem = EXAMPLES / name / f"{name}.json"
    row = tune(problem, "--size=N=32", "--max_trials=3")
    assert (row["status"], row["trials"], row["failures"]) == ("added", 3, {})
    assert best(problem, "--size=N=32")[1] == "exact"


def test_the_example_of_commands_is_built_by_cmake_with_its_tiling():
    row = tune(EXAMPLES / "blur/blur.json", "--size=N=64", "--max_trials=3")
    assert (row["status"], row["failures"]) == ("added", {})
    run(EXAMPLES / "blur", "-Bbuild", "-DBLUR_SIZE=64", f"-DAOE={AOE}", program="cmake")
    run("--build", "build", program="cmake")
    printed = run("out.npy", program="build/blur").stdout
    assert printed.startswith(row["tiling"].replace(" ", ", ").replace("=", " "))
    assert np.load("out.npy").shape == (64, 64)
    assert "Building" not in run("--build", "build", program="cmake").stdout


FAULTY_C = """
#include <stdio.h>
#include "scale.h"
float f(double* sum, int* in, long n, float scale) {
  puts("a kernel may print");
  fflush(stdout);
#if K == 1
#error no such intrinsic
#endif
  if (K == 2) *(volatile int*)0 = 0;
  while (K == 3) {}
  for (long i = 0; i < n + (K == 5); ++i) sum[i] += in[i % n] * scale * SCALE + (K == 4);
  if (K == 6) in[0] = 99;
  return K == 6 ? 50 : 20 - K;
}
"""


def test_a_c_kernels_failure_costs_that_candidate_alone():
    Path("scale.h").write_text("#define SCALE 2")
    arguments = [array("sum", 100, "ReadWrite", "double", FillValue=1)]
    arguments += [array("in", 100, "ReadOnly", "int32", **generated("i - 50"))]
    arguments += [scalar("int64", 100), scalar("float", 0.25)]
    references = [generated("1 + (i - 50) / 2", TargetName="sum")]
    knobs = [knob("K", "range(9)", 0)]
    problem = kernel_problem(
        "f.c", FAULTY_C, knobs, arguments, ReferenceArguments=references, Timeout=1
    )
    row = tune(problem, "--report=r.t4.json")
    assert (row["tiling"], row["tuned_us"]) == ("K=8", 12000)
    kinds = "correct compile runtime timeout correctness correctness correct correct correct"
    assert outcomes() == {(k,): kind for k, kind in enumerate(kinds.split())}

    Path("scale.h").write_text("#define SCALE 3")
    assert best(problem)[1] == "nearest"
    assert "element 0 is -36.5, and should be -24" in tune(problem, status=1)["stderr"]


def test_cxx_is_checked_against_the_first_tiling_that_works():
    text = """
    template <class T> void f(T* out, const T* in, unsigned char n) {
      static_assert(K > 0, "");
      for (int i = 0; i < n; ++i) out[i] = in[i] * (K == 3 ? 1.01f : 1 + K * 1e-6f);
    }"""
    arguments = [array("out", 200, "WriteOnly"), array("in", 200, "ReadOnly", FillType="Random")]
    arguments += [scalar("uint8", 200)]
    knobs = [knob("K", [0, 1, 3])]
    problem = kernel_problem("f.cc", text, knobs, arguments, KernelTypeNames=["float"])
    tune(problem, "--report=r.t4.json")
    kinds = list(outcomes().values())
    assert kinds == ["compile", "correct", "correctness"]


def test_opencl_with_local_memory_and_data_from_files():
    text = """
    __kernel void f(__global float2* out, __global const short* in, __local float* staged) {
      const int at = get_global_id(1) * 8 + get_global_id(0), i = get_local_id(0);
      staged[i] = in[at];
      barrier(CLK_LOCAL_MEM_FENCE);
      out[at] = (float2)(staged[i ^ 1], GROUP == 4 ? 0 : OFFSET);
    }"""
    values = np.arange(-12, 12, dtype=np.int16)
    values.tofile("in.bin")
    np.float32([values[np.arange(24) ^ 1], np.full(24, 7)]).T.tofile("out.bin")
    arguments = [array("out", 24, "WriteOnly", "float2")]
    arguments += [array("in", None, "ReadOnly", "int16", FillType="BinaryRaw", DataSource="in.bin")]
    arguments += [{"Type": "float", "MemoryType": "Local", "Size": "GROUP"}]
    problem = kernel_problem(
        "f.cl",
        text,
        [knob("GROUP", [2, 4], 2)],
        arguments,
        GlobalSize={"X": "8", "Y": "3"},
        LocalSize={"X": "GROUP"},
        CompilerOptions=["-DOFFSET=7"],
        ReferenceArguments=[
            {"TargetName": "out", "FillType": "BinaryRaw", "DataSource": "out.bin"}
        ],
    )
    # There is room for one worker's arrays, so it does all the building.
    tune(problem, "--report=r.t4.json", "--max_device_memory=300B")
    assert outcomes() == {(2,): "correct", (4,): "correctness"}


def test_cuda_as_kernel_tuner_writes_it():
    text = """
    __constant__ float weights[8];
    __global__ void f(float* out, const float* unused, int width) {
      __shared__ float staged[block_size_y][block_size_x];
      staged[threadIdx.y][threadIdx.x] = weights[threadIdx.x % 4];
      __syncthreads();
      const int y = blockIdx.y * blockDim.y + threadIdx.y;
      #pragma unroll loop_unroll_factor_x
      for (int i = 0; i < tile; ++i) {
        const int x = (blockIdx.x * tile + i) * blockDim.x + threadIdx.x;
        if (x < width) out[y * width + x] = y + staged[threadIdx.y][threadIdx.x ^ 1];
      }
      static_assert(kernel_tuner && grid_size_y == 4 / block_size_y, "");
    }"""
    knobs = [knob("block_size_x", [16, 1024], 16), knob("block_size_y", [2], [2])]
    knobs += [knob("tile", [1, 3], 5), knob("loop_unroll_factor_x", [0])]
    arguments = [array("out", "ProblemSize[0] * ProblemSize[1]", "WriteOnly", Output=1)]
    arguments += [array("weights", "max(tile) + 1", "ReadOnly", **generated("10 * i"))]
    arguments[1]["MemType"] = "Constant"
    problem = kernel_problem(
        "f.cu",
        text,
        knobs,
        [*arguments, scalar("int32", 100)],
        ProblemSize=[100, 4],
        GridDivX=["block_size_x", "tile"],
        GlobalSize={"X": "1"},
        LocalSize={"X": "block_size_x", "Y": "block_size_y"},
        ReferenceArguments=[generated("i // 100 + 10 * (i % 4 ^ 1)", TargetName="out")],
    )
    row = tune(problem, "--report=r.t4.json", LD_LIBRARY_PATH=str(BUILD / "mock"))
    # A block of 2,048 threads costs no trial.
    assert outcomes() == {(16, 2, 3, 0): "correct", (16, 2, 1, 0): "correct"}
    assert "the Default of tile, 5, is not among its Values" in row["stderr"]
    name = json.loads(Path("r.json").read_text())["soc_version"]
    assert best(problem, f"--soc_version={name}")[1] == "exact"
