"""An input or output may have any name that ONNX allows, and keeps it."""

import json

import numpy as np
import onnx
import onnx_runs
import pytest
from command_line import atc, run
from onnx import helper
from onnx_runs import RefusedError

import aoe

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")

NAMES = ["a\nb", "\ttab ", "x;y:1,2", 'q"\\', "\x1b[31m\x7f\x9b\u202e", "输出😀"]


def save_model(path, inputs, outputs):
    nodes = [helper.make_node("Neg", [x], [y]) for x, y in zip(inputs, outputs, strict=True)]
    ports = [helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, [None]) for x in inputs]
    graph = helper.make_graph(nodes, "g", ports, [onnx.ValueInfoProto(name=y) for y in outputs])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def test_odd_names_are_kept(tmp_path):
    outputs = [f"{name}\r\0out" for name in NAMES]
    model = save_model(tmp_path / "m.onnx", NAMES, outputs)
    om = onnx_runs.convert(model, "--input_shape", ";".join(f"{name}:3" for name in NAMES))
    (described,) = json.loads(atc("--mode=1", "--om", om).stdout)["specialisations"]
    assert [port["name"] for port in described["inputs"] + described["outputs"]] == NAMES + outputs
    session = aoe.Session(om)
    assert [port.name for port in session.get_inputs() + session.get_outputs()] == NAMES + outputs
    feed = {name: np.full(3, i, np.float32) for i, name in enumerate(NAMES)}
    assert [y[0] for y in session.run(outputs[::-1], feed)] == [-5, -4, -3, -2, -1, 0]
    assert "Passed" in run("test", "--model", om, "--golden", model).stdout


def test_a_name_that_is_not_utf8_is_refused(tmp_path):
    model = save_model(tmp_path / "m.onnx", ["input"], ["y"])
    model.write_bytes(model.read_bytes().replace(b"input", b"in\xffut"))
    with pytest.raises(RefusedError, match="not UTF-8"):
        onnx_runs.convert(model)


@pytest.mark.parametrize("shapes", ["x:1;x:2", "x:1;z:1; x :1"])
def test_an_input_named_twice_is_refused(shapes, tmp_path):
    model = save_model(tmp_path / "m.onnx", ["x", "z"], ["y", "w"])
    with pytest.raises(RefusedError, match='names "x" twice'):
        onnx_runs.convert(model, "--input_shape", shapes)
