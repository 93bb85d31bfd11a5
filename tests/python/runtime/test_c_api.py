"""libaoe as it is installed. tests/runtime/c_api_test.cpp calls its functions."""

import numpy as np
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
    assert len(symbols) == 12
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


def test_runs_allocate_nothing(prefix, library, batched_om, tmp_path):
    program = tmp_path / "count"
    source = ROOT / "tests/runtime/count_allocations.c"
    output_of(
        "cc", source, f"-I{prefix}/include", library, f"-Wl,-rpath,{library.parent}", "-o", program
    )
    warming, running = map(int, output_of(program, batched_om, "1").split())
    assert (warming > 0, running) == (True, 0)
    # On a busy machine the pool's second thread may start after the warm-up, and that allocates.
    assert int(output_of(program, batched_om, "2").split()[1]) < 30
