"""libaoe as it is installed. tests/runtime/c_api_test.cpp calls its functions."""

import numpy as np
import onnx
import onnx_runs
import pytest
from command_line import BUILD, ROOT, run

import aoe


def output_of(*command):
    return run(*command[1:], program=command[0]).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    output_of("cmake", "--install", BUILD, "--component", "c_api", "--prefix", folder)
    return folder


@pytest.fixture(scope="module")
def library(prefix):
    return next(prefix.rglob("libaoe.so"))


def test_it_exports_only_the_headers_functions_and_links_no_large_library(prefix, library):
    symbols = output_of("nm", "-D", "--defined-only", "--format=just-symbols", library).split()
    header = (prefix / "include/aoe.h").read_text()
    assert len(symbols) == 18
    assert all(f" {symbol}(" in header for symbol in symbols)
    needed = output_of("ldd", library)
    assert not any(name in needed for name in ("sqlite", "protobuf", "boost", "python"))


def test_the_example_builds_from_the_package_and_agrees_with_python(prefix, single_om, tmp_path):
    output_of(
        "cmake",
        ROOT / "examples/c_api",
        "-GNinja",
        "-B",
        tmp_path,
        f"-DCMAKE_PREFIX_PATH={prefix}",
        "-DCMAKE_C_FLAGS=-std=c99 -Wall -Wextra -pedantic -Werror",
    )
    output_of("cmake", "--build", tmp_path)
    name, *values = output_of(tmp_path / "run_model", single_om).splitlines()[0].split()
    inputs = {"image": np.ones((1, 8, 12, 12), np.float32), "ids:0": np.zeros((1, 5), np.int64)}
    assert name == "logits:"
    expected = aoe.Session(single_om).run(None, inputs)[0][0, :5]
    np.testing.assert_allclose(np.array(values, float), expected, rtol=1e-6)


def build_with(library, prefix, source, program):
    flags = f"-I{prefix}/include", library, f"-Wl,-rpath,{library.parent}"
    output_of("cc", ROOT / "tests/runtime" / source, *flags, "-o", program)
    return program


def test_open_sizes_and_a_cache(prefix, library, tmp_path):
    nodes = """present = Concat<axis = 1>(past, x)
               total = ReduceSum<keepdims = 0>(present)"""
    model = onnx_runs.parse("float[1, new, 2] x, float[1, old, 2] past", nodes)
    onnx.save(model, tmp_path / "m.onnx")
    program = build_with(library, prefix, "use_cache.c", tmp_path / "use_cache")
    lines = output_of(program, onnx_runs.convert(tmp_path / "m.onnx")).splitlines()
    assert lines[:4] == ["21", "24", "31", "27"]
    assert "aoe_session_compute" in lines[4]


def test_runs_allocate_nothing(prefix, library, batched_om, tmp_path):
    program = build_with(library, prefix, "count_allocations.c", tmp_path / "count")
    warming, running = map(int, output_of(program, batched_om, "1").split())
    assert (warming > 0, running) == (True, 0)
    # On a busy machine the pool's second thread may start after the warm-up, and that allocates.
    assert int(output_of(program, batched_om, "2").split()[1]) < 30
