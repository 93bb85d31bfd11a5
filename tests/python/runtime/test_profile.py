"""`aoe run --profile`."""

import json

import onnx
import onnx.parser
import pytest
from command_line import atc, run
from conversion import weights

MODEL = """<ir_version: 8, opset_import: ["": 17]>
m (float[N, 8, 12, 12] image) => (float[N, 10] logits, int64[2, M] found) {
    c = Conv<pads = [1, 1, 1, 1]>(image, filter)
    n = BatchNormalization(c, bias, bias, bias, variance)
    r = Relu(n)
    m = ReduceMean<axes = [2, 3], keepdims = 0>(r)
    logits = MatMul(m, head)
    found = NonZero(logits)
}"""


@pytest.mark.parametrize("fixed", [False, True])
def test_layers_have_the_names_of_their_nodes(fixed, tmp_path):
    model = onnx.parser.parse_model(MODEL)
    given = weights() | {"variance": weights()["bias"] ** 2}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in given.items())
    for node in model.graph.node:
        node.name = f"/net/{node.op_type}\x1b"
    if fixed:
        del model.graph.node[-1], model.graph.output[-1]
    onnx.save(model, tmp_path / "m.onnx")
    shape = ["--input_shape", "image:2,8,12,12"] if fixed else []
    atc("--model", tmp_path / "m.onnx", "--output", tmp_path / "m", *shape)
    flags = ["run", "--model", tmp_path / "m.om", "--loop", "3", "--profile"]

    table = run(*flags).stdout
    assert "/net/Conv" in table
    assert "\x1b" not in table

    run(*flags, tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    layers = {event["name"]: event for event in events if event["ph"] == "X"}
    conv, product = layers["/net/Conv\x1b"], layers["/net/MatMul\x1b"]
    assert "/net/Relu\x1b" in conv["args"]["nodes"]
    assert 0 < conv["dur"] <= product["ts"]
    assert ("/net/NonZero\x1b" in layers) == (not fixed)
