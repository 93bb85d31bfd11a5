"""`aoe` and `atc` on devices: OpenCL on PoCL, and CUDA on the mock driver of tests/mock_cuda."""

import ctypes
import fcntl
import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx_runs
import onnxruntime
import pytest
import torch
from command_line import BUILD, ROOT, atc, info, run, write_shell_script
from conversion import ROWS, assert_right, feed, save_model
from onnx import numpy_helper

import aoe

FOR_THE_GPU = ("--model=m.onnx", "--output=m", "--device_target=GPU")
H100 = "nvidia-h100-sm90"
COMPILE_IMAGE = BUILD / "libexec/aoe/compile-image"

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")


@pytest.fixture
def mock_cuda(monkeypatch):
    """Child processes find two small H100s, and a compiler for them."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(BUILD / "mock"), prepend=":")
    monkeypatch.setenv("MOCK_CUDA_SMALL", "1")


def report_of(program, *arguments, **keywords):
    result = program(*arguments, "--report", "report.json", **keywords)
    with open("report.json") as file:
        return json.load(file), result


def save_product():
    """Writes y = x @ w to m.onnx and an input to x.npy. Returns ONNX Runtime's result."""
    random = np.random.default_rng(0)
    model = onnx_runs.parse("float[12,40] x", "y = MatMul(x, w)")
    weight = random.standard_normal((40, 24), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    onnx.save(model, "m.onnx")
    x = random.standard_normal((12, 40), np.float32)
    np.save("x.npy", x)
    return onnxruntime.InferenceSession("m.onnx").run(None, {"x": x})[0]


def assert_runs_to(expected, *flags):
    run("run", "--model=m.om", "--input=x.npy", "--output=out", "--loop=1", *flags)
    np.testing.assert_allclose(np.load("out/y.npy"), expected, atol=1e-4)


def test_pocl_runs_a_convolution_that_it_miscompiles_without_unrolling(graphs):
    x = torch.randn(1, 24, 56, 56).contiguous(memory_format=torch.channels_last)
    weight, bias = torch.randn(144, 24, 1, 1), torch.randn(144)
    with aoe.dump(graphs):
        torch.nn.functional.conv2d(x, weight, bias)
    flags = "--device_target=OpenCL", "--auto_tune_mode=NO_TUNE"
    report, _ = report_of(run, "--dump_path", graphs, *flags)
    assert [(row["trials"], row["failures"]) for row in report["subgraphs"]] == [(1, {})]


def test_from_a_dump_to_a_model_on_opencl(graphs, bank, tmp_path):
    opencl = "--device_target=OpenCL"
    x, w = torch.randn(12, 40), torch.randn(40, 24)
    with aoe.dump(graphs):
        x @ w
    report, _ = report_of(run, "--dump_path", graphs, opencl, "--max_trials=2")
    (row,) = report["subgraphs"]
    assert (row["status"], row["trials"], row["failures"]) == ("added", 2, {})
    assert row["framework_us"] is None
    assert min(row["tuned_us"], row["roofline_us"], report["peak_gflops"]) > 0

    machine = info(opencl)
    assert machine["soc_version"].startswith("opencl-")
    assert [folder.name for folder in bank.iterdir()] == [machine["soc_version"]]
    assert (machine["records"], machine["compiler"]) == (1, "opencl")
    assert json.loads(run("bank", "list", "--json", opencl).stdout)[0]["key"] == row["key"]
    again, _ = report_of(run, "--dump_path", graphs, opencl, "--threads=7")
    assert again["subgraphs"][0]["status"] == "skipped"

    expected = save_product()
    converted, result = report_of(atc, "--model=m.onnx", "--output=m", opencl)
    assert converted["subgraphs"][0]["source"] in ("exact", "variant")
    assert converted["soc_version"] == machine["soc_version"]
    assert_runs_to(expected)
    assert "Passed" in run("test", "--model=m.om", "--golden=m.onnx").stdout
    result = run("run", "--model=m.om", status=2, OCL_ICD_VENDORS=str(tmp_path / "builtin"))
    assert "converted for opencl-" in result.stderr
    assert "finds no device" in result.stderr


def test_a_session_on_opencl(tmp_path):
    # Use a separate process: the driver starts threads, and other tests fork this process.
    path = onnx_runs.convert(save_model(tmp_path / "m.onnx", 1), "--device_target=opencl")
    helpers = str(ROOT / "tests/python")
    run(__file__, path, program=sys.executable, OMP_NUM_THREADS="1", PYTHONPATH=helpers)


def check_session(path):
    session = aoe.Session(path)
    assert session.describe()["isa"] == "OpenCL"
    feeds = [feed(seed=seed) for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda inputs: session.run(None, inputs), feeds))
    for outputs, inputs in zip(results, feeds, strict=True):
        assert_right(outputs, inputs)

    with pytest.raises(ValueError, match="out of range"):
        session.run(None, feeds[0] | {"ids:0": np.full((1, 5), ROWS)})
    assert_right(session.run(None, feeds[0]), feeds[0])
    with pytest.raises(ValueError, match="no OpenCL device 99"):
        aoe.Session(path, device=99)

    if (child := os.fork()) == 0:
        try:
            session.run(None, feeds[0])
        except RuntimeError as error:
            os._exit(0 if "after a fork" in str(error) else 1)
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0

    library, handle = ctypes.CDLL(BUILD / "lib" / "libaoe.so"), ctypes.c_void_p()
    assert library.aoe_session_open_on(os.fsencode(path), 0, 99, ctypes.byref(handle)) == 2
    assert library.aoe_session_open_on(os.fsencode(path), 0, 0, ctypes.byref(handle)) == 0
    library.aoe_session_close(handle)


@pytest.fixture
def miscompile(mock_cuda, tmp_path, monkeypatch):
    """Corrupts kernels as the mock NVRTC compiles them with clang++.

    It takes the branches of a shell `case` on the kernel's number, from 1. In a branch, `insert`
    puts a statement at the start of the kernel.
    """
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def install(branches):
        script = f"""for source; do :; done
insert() {{ sed -i "s/thread = threadIdx.x;/& $1/" "$source"; }}
if grep -q 'thread = threadIdx.x;' "$source"; then
  echo >> "$0.count"
  case $(wc -l < "$0.count") in {branches} esac
fi
exec {shutil.which("clang++")} "$@\""""
        write_shell_script(tmp_path / "clang++", script)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    return install


@pytest.mark.parametrize("statement", ["return;", "if (thread == 0) return;"])
def test_atc_replaces_a_default_tiling_that_is_wrong(statement, miscompile):
    expected = save_product()
    miscompile(f"1) insert '{statement}';;")
    assert "It is replaced by one that passes" in atc(*FOR_THE_GPU).stderr
    assert_runs_to(expected)


def test_atc_writes_no_file_if_every_tiling_is_wrong(miscompile):
    save_product()
    miscompile("*) insert 'return;';;")
    message = atc(*FOR_THE_GPU, status=1).stderr
    assert "the kernel for matmul 12x40 * 40x24 fails its check on nvidia-h100-sm90" in message
    assert not os.path.exists("m.om")
    assert not os.listdir(os.environ["TMPDIR"])


def test_tuning_on_cuda_survives_candidates_that_crash_or_are_wrong(miscompile):
    expected = save_product()
    # From the fourth kernel on, they are candidates. One that skips a barrier leaves the driver
    # broken for its process, as a fault on a real GPU does.
    miscompile("4) kill -SEGV $PPID;; 5) insert 'if (thread == 0) return;';; 6) insert 'return;';;")
    tuning = ("--model=m.onnx", "--device_target=GPU", "--max_trials=5", "--output=m")
    report, _ = report_of(run, *tuning, TE_PARALLEL_COMPILER="1")
    (row,) = report["subgraphs"]
    assert (report["soc_version"], report["compiler"]) == (H100, "nvrtc 13.0")
    assert (row["status"], row["trials"]) == ("added", 5)
    assert sorted(row["failures"].values()) == [1, 1, 1]
    assert row["tuned_us"] % 250 == 0  # What a launch adds to the stand-in's clock.
    assert_runs_to(expected, "--device=1")

    folder = run("reproduce").stdout.split()[0]
    assert "matches the reference" in run("reproduce", folder).stdout
    result = run(*tuning[:2], "--precompile_only")
    assert "0 were compiled just now" in result.stderr


@pytest.mark.usefixtures("mock_cuda")
def test_a_device_that_is_not_there_is_refused(dump):
    flags = ("--dump_path", dump, "--precompile_only")
    assert (
        "from 0 to 1" in run(*flags, "--device_target=GPU", status=2, ASCEND_DEVICE_ID="2").stderr
    )
    assert "one device" in run(*flags, "--device_target=CPU", "--device=1", status=2).stderr


@pytest.mark.usefixtures("mock_cuda")
def test_info_lists_devices():
    devices = info(ASCEND_DEVICE_ID="1")["all_devices"]
    assert [(one["device_target"], one["device"]) for one in devices[:4]] == [
        ("CPU", 0),
        ("GPU", 0),
        ("GPU", 1),
        ("OpenCL", 0),
    ]
    assert H100 in run("info").stdout
    machine = info("--device_target=GPU", "--device=1")
    assert (machine["soc_version"], machine["devices"]) == (H100, 2)
    assert machine["compile_jobs"] <= max(1, round(0.4 * len(os.sched_getaffinity(0))))
    assert "ASCEND_DEVICE_ID" in run("info", status=2, ASCEND_DEVICE_ID="99").stderr


@pytest.mark.usefixtures("mock_cuda")
def test_a_model_for_another_gpu_converts_but_does_not_run_here():
    save_product()
    flags = ("--model=m.onnx", "--output=m", "--soc_version=nvidia-a100-sm80")
    atc(*flags)
    message = run("run", "--model=m.om", status=2).stderr
    assert f"converted for nvidia-a100-sm80, and GPU device 0 is {H100}" in message
    for more, message in [
        ("--auto_tune_mode=GA", "only for its own devices"),
        ("--device_target=OpenCL", "Give only one"),
        ("--device_target=TPU", "CPU, GPU or OpenCL"),
    ]:
        assert message in atc(*flags, more, status=2).stderr
    assert H100 in atc(*flags[:2], "--soc_version=nvidia-z1-sm99", status=2).stderr


@pytest.mark.usefixtures("mock_cuda")
def test_a_gpu_that_admits_one_process(monkeypatch, tmp_path):
    lock = tmp_path / "lock"
    monkeypatch.setenv("MOCK_CUDA_EXCLUSIVE", str(lock))
    expected = save_product()
    report, _ = report_of(run, *FOR_THE_GPU, "--max_trials=2")
    assert (report["subgraphs"][0]["status"], report["subgraphs"][0]["failures"]) == ("added", {})
    assert_runs_to(expected)
    assert lock.read_text() == ""
    with lock.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert "device 0 is in use" in run("run", "--model=m.om", status=1).stderr


@pytest.mark.usefixtures("mock_cuda")
def test_an_old_gpu_gets_the_older_nvrtc_of_a_checkouts_environment(tmp_path):
    wheel = tmp_path / ".venv/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib"
    wheel.mkdir(parents=True)
    shutil.copy(BUILD / "mock/libnvrtc.so.13", wheel / "libnvrtc.so.12")
    (tmp_path / "build").mkdir()
    (tmp_path / "build/CMakeCache.txt").touch()
    program = shutil.copy(COMPILE_IMAGE, tmp_path / "build")
    assert run("GPU", "0", "90", program=program).stdout == "nvrtc 13.0\n"
    assert run("GPU", "0", "70", program=program).stdout.startswith("nvrtc 12.")
    assert "sm_20. Install an older" in run("GPU", "0", "20", program=program, status=2).stderr


def test_pips_nvrtc_finds_its_builtins(tmp_path):
    library = Path(torch.__file__).parents[1] / "nvidia/cu13/lib/libnvrtc.so.13"
    if not library.exists():
        pytest.skip("this PyTorch did not bring NVRTC 13")
    source = tmp_path / "kernel.cu"
    source.write_text("// aoe-launch 1 cuda 90\n// end\n__global__ void empty() {}\n")
    # Preloading chooses it over a toolkit's, and leaves its folder off the library path.
    run("GPU", "0", "90", "-o", "image", source, program=COMPILE_IMAGE, LD_PRELOAD=str(library))
    assert b"\x7fELF" in Path("image").read_bytes()


def test_a_missing_driver_is_named(tmp_path, bank):
    (tmp_path / "libcuda.so.1").write_text("not a library")
    missing = {"LD_LIBRARY_PATH": str(tmp_path), "OCL_ICD_VENDORS": str(tmp_path / "builtin")}
    assert len(info(**missing)["all_devices"]) == 1
    save_product()
    for target, advice in [("GPU", "Install NVIDIA's driver"), ("OpenCL", "pocl-opencl-icd")]:
        result = run("--model=m.onnx", "--device_target", target, status=2, **missing)
        assert advice in result.stderr
    assert not list(bank.iterdir())


if __name__ == "__main__":
    check_session(sys.argv[1])
