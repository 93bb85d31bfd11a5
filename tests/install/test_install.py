"""An installed AOE converts, tunes and trains in a new environment that cannot see the checkout.

These build a wheel, so `tools/test` leaves them to `.ci/run`. The wheel takes the compiler and the
options of `build/`, and so finds every object in ccache if that is in use.
"""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import onnx
import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
# Mounts PyTorch's folder elsewhere, as it may be inside the checkout, and then hides the checkout.
HIDE = 'mount --rbind "$1" "$2" && mount -t tmpfs none "$3" && shift 3 && exec "$@"'
MODEL = """
<ir_version: 8, opset_import: ["": 17]>
square (float[2, 2] x) => (float[2, 2] y) { y = MatMul(x, x) }
"""
USE_PACKAGE = """
import aoe, importlib.metadata, json
(back_end,) = importlib.metadata.entry_points(group="torch_dynamo_backends", name="aoe")
(y,) = aoe.Session("m.om").run(None, {"x": [[1.0, 2.0], [3.0, 4.0]]})
print(json.dumps([aoe.__file__, aoe.__version__, back_end.module, y.tolist()]))
"""
FORCE_A_KERNEL = """
import aoe, torch
x = torch.ones(2, 2)
aoe.enable(force=True)
x @ x
print(aoe.stats()["generated"])
"""
USE_LIBRARY = """
#include <aoe.h>
int main(void) {
  aoe_session* session = 0;
  aoe_session_open("m.om", 1, &session);
  return !session || aoe_session_input_count(session) != 1;
}
"""


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=3000, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Environment:
    """A virtual environment that shares this one's third-party packages, but not its AOE."""

    def __init__(self, folder):
        self.prefix, self.home = folder / "an environment", folder / "home"
        venv.create(self.prefix, symlinks=True)
        self.home.mkdir()
        original = Path(importlib.util.find_spec("torch").origin).parents[1]
        mounted = folder / "packages"
        mounted.mkdir()
        self._hiding = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
        self._hiding += ["sh", "-c", HIDE, "sh", original, mounted, ROOT]
        self.hides_checkout = subprocess.run([*self._hiding, "true"]).returncode == 0
        if not self.hides_checkout:
            self._hiding, mounted = [], original
        packages = sysconfig.get_path("purelib", "venv", {"base": self.prefix})
        Path(packages, "packages.pth").write_text(f"{mounted}\n")

    def run(self, *command):
        variables = {"HOME": self.home, "PATH": f"{self.prefix}/bin{os.pathsep}{os.defpath}"}
        return call(*self._hiding, *command, cwd=self.home, env=variables)


def test_the_checkout_is_hidden(tmp_path):
    environment = Environment(tmp_path)
    if not environment.hides_checkout:
        pytest.skip("there are no mount namespaces, so the other tests can see the checkout")
    assert environment.run("ls", "-A", ROOT) == ""


def shipped_files(prefix):
    files = (file for file in prefix.glob("share/aoe/*/**/*") if "__pycache__" not in file.parts)
    return {file.relative_to(prefix) for file in files}


def check_complete(environment):
    run, prefix = environment.run, environment.prefix
    onnx.save(onnx.parser.parse_model(MODEL), environment.home / "m.onnx")
    run("atc", "--model", "m.onnx", "--output", "m")
    module, version, back_end, y = json.loads(run("python", "-c", USE_PACKAGE))
    assert Path(module).is_relative_to(prefix)
    assert not list(Path(module).parent.glob("_dev*"))
    assert (back_end, y) == ("aoe._compile.backend", [[7, 10], [15, 22]])
    assert json.loads(run("aoe", "info", "--json"))["version"] == version

    (environment.home / "use.c").write_text(USE_LIBRARY)
    (library,) = {file.resolve() for file in prefix.glob("lib*/**/libaoe.so")}
    run("cc", "use.c", f"-I{prefix}/include", library, f"-Wl,-rpath,{library.parent}", "-o", "use")
    run("./use")
    assert shipped_files(prefix) == shipped_files(BUILD) != set()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    names = "AOE_UNITY|AOE_WERROR|CMAKE_CXX_COMPILER|CMAKE_CXX_COMPILER_LAUNCHER"
    options = re.findall(rf"(?m)^({names}):\w+=(.*)", (BUILD / "CMakeCache.txt").read_text())
    settings = [f"cmake.define.{name}={value}" for name, value in options]
    # At the same depth as `build/`, so that ccache sees the same relative paths.
    settings.append("build-dir=build-wheel")
    command = [sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", ROOT]
    command += [f"--wheel-dir={folder}", *(f"--config-settings={one}" for one in settings)]
    call(*command, env=os.environ | {"CCACHE_BASEDIR": str(ROOT), "CCACHE_NOHASHDIR": "1"})
    (built,) = folder.glob("aoe_tuner-*.whl")
    return built


def test_the_wheel_converts_dumps_tunes_and_trains(wheel, tmp_path):
    environment = Environment(tmp_path)
    run = environment.run
    run("python", "-m", "pip", "install", "--no-deps", "--no-index", wheel)
    check_complete(environment)

    for name in ("logistic_regression.py", "training.py"):
        shutil.copy(ROOT / "examples" / name, environment.home)
    run("python", "logistic_regression.py", "--dump", "graphs")
    run("aoe", "--dump_path", "graphs", "--max_trials", "2", "--report", "report.json")
    rows = json.loads((environment.home / "report.json").read_text())["subgraphs"]
    assert rows
    assert all(row["framework_us"] for row in rows), "aoe did not find the Python beside it"
    output = run("python", "logistic_regression.py", "--aoe", "--steps", "2")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses[1] < losses[0]
    generated = int(re.search(r"(\d+) calls ran on generated kernels", output)[1])
    assert generated or not any(row["beats_framework"] for row in rows if "matmul" in row["op"])
    # PyTorch may have won every race, so also force a call onto a kernel.
    assert run("python", "-c", FORCE_A_KERNEL) == "1\n"


def test_cmake_installs_the_same(tmp_path):
    environment = Environment(tmp_path)
    call("cmake", "--install", BUILD, "--prefix", environment.prefix)
    check_complete(environment)
