"""`aoe dump` and `aoe exec` put this folder on PYTHONPATH, to reach a script that knows nothing of
AOE. It does no work until the script has imported PyTorch, and then hands over to `aoe._launch`.

Every Python that the command starts runs this, however old, so it keeps to plain syntax.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _ImportWatcher:
    """Starts AOE once PyTorch is imported, and no module of either is still being imported."""

    def __init__(self) -> None:
        self._depth = 0

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != "torch" and not name.startswith("aoe."):
            return None
        finders = [f for f in sys.meta_path if f is not self and hasattr(f, "find_spec")]
        spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        if spec is not None and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            self._watch(spec.loader)
        return spec

    def _watch(self, loader: "Any") -> None:
        execute = loader.exec_module

        def execute_and_start(module: "Any") -> None:
            self._depth += 1
            try:
                execute(module)
            finally:
                self._depth -= 1
            if self._depth == 0:
                self.start_if_due()

        loader.exec_module = execute_and_start

    def start_if_due(self) -> None:
        if "torch" in sys.modules and self in sys.meta_path:
            sys.meta_path.remove(self)
            _start()


class _PackageFinder:
    """Offers the package that came with the `aoe` program, to a Python that has none."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        package = os.environ.get("AOE_LAUNCH_PACKAGE")
        if name != "aoe" or not package:
            return None
        return importlib.machinery.PathFinder.find_spec(name, [os.path.dirname(package)])


def _has_aoe() -> bool:
    spec = importlib.util.find_spec("aoe")
    return bool(spec and spec.origin)  # A mere folder named aoe has a spec but no origin.


def _start() -> None:
    try:
        launch = importlib.import_module("aoe._launch")
    except (ImportError, SyntaxError) as error:
        print(
            "aoe:",
            sys.executable,
            "(Python " + sys.version.split()[0] + ") cannot load AOE's module: " + str(error) + ".",
            "Install AOE into that Python with pip, or use the Python beside aoe.",
            file=sys.stderr,
            flush=True,
        )
        os._exit(2)  # The script may be catching errors around its import.
    launch.start()


def _run_other_sitecustomize() -> None:
    """Runs any other sitecustomize.py, which this file would otherwise hide."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if os.environ.get("AOE_LAUNCH"):
    _watcher = _ImportWatcher()
    sys.meta_path.insert(0, _watcher)
    if not _has_aoe():
        sys.meta_path.insert(1, _PackageFinder())
    _watcher.start_if_due()
_run_other_sitecustomize()
