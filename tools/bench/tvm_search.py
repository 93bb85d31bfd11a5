"""Tunes one kernel with TVM's MetaSchedule. `against_tvm.py` runs this in TVM's own Python.

It writes `kernel.so`; `packed.so`, which takes its weights in the layout that the search chose; and
`finished.json`, with that layout's shape and the time taken.
"""

import importlib.util
import json
import platform
import sys
import time
from pathlib import Path
from typing import Any

import tvm
from tvm import te, topi
from tvm.s_tir import meta_schedule, transform

COMPILE_SECONDS = 120


def load_only_cpu_intrinsics() -> None:
    """Each batch's builders would otherwise spend most of a minute defining GPU intrinsics."""
    name = "tvm.s_tir.tensor_intrin"
    if spec := importlib.util.find_spec(name):
        sys.modules[name] = importlib.util.module_from_spec(spec)
        importlib.import_module(f"{name}.{'x86' if platform.machine() == 'x86_64' else 'arm_cpu'}")


def define(task: dict[str, Any]) -> Any:
    """Images are NHWC, and their weights HWIO."""
    x, weight = te.placeholder(task["x"], name="x"), te.placeholder(task["weight"], name="weight")
    if task["algorithm"] == "matmul":
        y = topi.nn.matmul(x, weight)
    else:
        conv = {"direct": topi.nn.conv2d_nhwc, "winograd": topi.nn.conv2d_winograd_nhwc}
        y = conv[task["algorithm"]](x, weight, task["stride"], task["padding"], 1, "float32")
    return te.create_prim_func([x, weight, y])


def main(folder: Path, task: dict[str, Any]) -> None:
    host = tvm.target.Target.from_device("cpu").export()
    target = tvm.target.Target({**host, "num-cores": task["threads"]})
    function = define(task)
    load_only_cpu_intrinsics()
    start = time.perf_counter()
    database = meta_schedule.tune_tir(
        function,
        target,
        str(folder),
        task["trials"],
        builder=meta_schedule.builder.LocalBuilder(
            max_workers=task["threads"],
            timeout_sec=COMPILE_SECONDS,
            initializer=load_only_cpu_intrinsics,
        ),
        num_tuning_cores=task["threads"],
        seed=1,
    )
    schedule = meta_schedule.tir_integration.compile_tir(database, function, target)
    if schedule is None:
        sys.exit("none of TVM's candidates worked")
    packed = transform.RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(schedule.mod)
    seconds = time.perf_counter() - start
    for name, module in (("kernel", schedule.mod), ("packed", packed)):
        tvm.tirx.build(module, target=target).export_library(str(folder / f"{name}.so"))

    result = {
        "release": tvm.__version__,
        "cpu": str(target.attrs["mcpu"]),
        "seconds": seconds,
        "packed_shape": [int(size) for size in packed["main"].params[1].shape],
    }
    (folder / "finished.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
