"""`atc` checks each untuned kernel on its device, and keeps a wrong one out of the file."""

import os
import shutil

import pytest
from conversion import call
from test_devices import BUILD, assert_runs_to, save_product

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")

CONVERT = ("--model=m.onnx", "--output=m", "--device_target=GPU")


@pytest.fixture
def miscompile(tmp_path, monkeypatch):
    """Makes the stand-in for NVRTC put a statement at the start of the first `count` kernels."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(BUILD / "mock"), prepend=":")
    monkeypatch.setenv("MOCK_CUDA_SMALL", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def install(statement, count):
        script = tmp_path / "clang++"
        script.write_text(f"""#!/bin/sh
for source; do :; done
grep -q 'thread = threadIdx.x;' "$source" && echo >> "$0.count" &&
  [ $(wc -l < "$0.count") -le {count} ] && sed -i "s/thread = threadIdx.x;/& {statement}/" "$source"
exec {shutil.which("clang++")} "$@"
""")
        script.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    return install


@pytest.mark.parametrize("statement", ["return;", "if (thread == 0) return;"])
def test_a_wrong_default_is_replaced(statement, miscompile):
    expected = save_product()
    miscompile(statement, 1)
    assert "It is replaced by one that passes" in call("atc", *CONVERT).stderr
    assert_runs_to(expected)


def test_no_file_is_written_if_every_tiling_is_wrong(miscompile):
    save_product()
    miscompile("return;", 1000)
    message = call("atc", *CONVERT, status=1).stderr
    assert "the kernel for matmul 12x40 * 40x24 fails its check on nvidia-h100-sm90" in message
    assert not os.path.exists("m.om")
    assert not os.listdir(os.environ["TMPDIR"])
