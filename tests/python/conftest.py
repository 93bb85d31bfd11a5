"""The fixtures of all Python tests. The other modules in this folder are their shared helpers.

Most subfolders are named after what they test. `accuracy/` compares both eager and graph mode with
PyTorch, and `frontend/` covers the conversion of ONNX and --singleop files.
"""

import pytest
import torch

import aoe
from aoe import _context

pytest.register_assert_rewrite("command_line", "conversion", "dumps", "oracle")


def pytest_addoption(parser):
    parser.addoption("--samples", type=int, help="how many OpInfo samples of every operator to run")
    parser.addoption("--all", action="store_true", help="also the slow tests, and every ONNX case")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: runs only with --all")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(scope="session")
def kernel_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def bank(tmp_path, kernel_cache, monkeypatch):
    """An empty bank, and none of the user's settings."""
    folder = tmp_path / "the bank's földer"
    folder.mkdir()
    (tmp_path / "builtin").mkdir()
    for name in ("REPEAT_TUNE", "AOE_WINOGRAD", "RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TUNE_BANK_PATH", str(folder))
    monkeypatch.setenv("AOE_BUILTIN_BANK_PATH", str(tmp_path / "builtin"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(kernel_cache))
    threads = torch.get_num_threads()
    torch.set_num_threads(min(threads, 2))
    torch.manual_seed(0)
    yield folder
    aoe.disable()
    torch.set_num_threads(threads)


@pytest.fixture
def graphs(tmp_path):
    """A folder to dump into, which does not exist yet."""
    return tmp_path / "a 'dump'" / "gräphs"


@pytest.fixture
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    for name in ("work", "tmp"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.delenv("ASCEND_WORK_PATH", raising=False)


@pytest.fixture
def dump(graphs):
    """A dump of a matmul that is called twice, a relu, and a sort, which cannot be tuned."""
    a, b = torch.randn(48, 96), torch.randn(96, 40)
    with aoe.dump(graphs):
        a @ b
        torch.relu(a @ b).sort()
    return graphs


def converted(factory, kernel_cache, batch, *flags):
    from command_line import atc
    from conversion import save_model

    folder = factory.mktemp("converted")
    empty = {"TUNE_BANK_PATH": folder, "AOE_BUILTIN_BANK_PATH": folder, "AOE_WINOGRAD": ""}
    flags += ("--model", save_model(folder / "m.onnx", batch), "--output", folder / "m")
    atc(*flags, XDG_CACHE_HOME=kernel_cache, MS_GRAPH_KERNEL_FLAGS="", **empty)
    return folder / "m.om"


@pytest.fixture(scope="session")
def single_om(tmp_path_factory, kernel_cache):
    """The model of conversion.py, converted for a batch of 1."""
    return converted(tmp_path_factory, kernel_cache, 1)


@pytest.fixture(scope="session")
def batched_om(tmp_path_factory, kernel_cache):
    """The model of conversion.py, converted for batches of 1 and 3."""
    return converted(tmp_path_factory, kernel_cache, "batch", "--dynamic_batch_size=1,3")


@pytest.fixture
def graph_mode(kernel_cache, monkeypatch):
    """Starts with no compiled graph, cleared stats and the default context."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(kernel_cache / "graphs"))
    monkeypatch.delenv("MS_GRAPH_KERNEL_FLAGS", raising=False)
    monkeypatch.setattr(_context, "current", _context.Context())
    aoe.enable()
    aoe.disable()
    yield
    torch.compiler.reset()
