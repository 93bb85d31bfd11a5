"""External data, open sizes, and models that are refused."""

import itertools
import os

import numpy as np
import onnx
import onnx_runs
import pytest
from onnx import helper
from onnx_runs import RefusedError, convert, parse

import aoe


def refusal(model, folder, *flags):
    path = folder / "model.onnx"
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    with pytest.raises(RefusedError) as caught:
        convert(path, *flags)
    assert str(path) in str(caught.value)
    return str(caught.value)


def with_external(model, shape, **entries):
    """Gives the model the float32 initializer w."""
    tensor = model.graph.initializer.add(name="w", dims=shape, data_type=onnx.TensorProto.FLOAT)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return model


def test_an_external_tensor_may_exceed_2_gib_and_be_unaligned(tmp_path):
    rows, width = 600_000, 1000
    (tmp_path / "wéights").mkdir()
    with open(tmp_path / "wéights" / "all.bin", "wb") as file:
        file.seek(4 * (rows - 1) * width)
        file.write(np.arange(width, dtype=np.float32).tobytes())
    model = parse(
        "float[1000] x", "_at = Constant<value_int=-1>() _row = Gather(w, _at) y = Add(x, _row)"
    )
    with_external(model, [rows, width], location="wéights/all.bin")
    x = np.ones(width, np.float32)
    np.testing.assert_array_equal(onnx_runs.run(model, {"x": x}, tmp_path)[0], np.arange(width) + 1)

    (tmp_path / "odd.bin").write_bytes(b"abc" + x.tobytes())
    model = with_external(
        parse("float[1000] x", "y = Add(x, w)"), [width], location="odd.bin", offset=3
    )
    np.testing.assert_array_equal(onnx_runs.run(model, {"x": x}, tmp_path)[0], 2 * x)


def test_a_hub_cache_links_model_and_data_into_one_folder(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    x = np.arange(4, dtype=np.float32)
    (blobs / "b").write_bytes(x.tobytes())
    onnx.save(
        with_external(parse("float[4] x", "y = Add(x, w)"), [4], location="data"), blobs / "a"
    )
    (snapshot / "model.onnx").symlink_to("../blobs/a")
    (snapshot / "data").symlink_to("../blobs/b")
    (y,) = aoe.Session(convert(snapshot / "model.onnx")).run(None, {"x": x})
    np.testing.assert_array_equal(y, 2 * x)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "../outside.bin"}, "outside the model's folder"),
        ({"location": "{root}/outside.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
        ({"location": "up/outside.bin"}, "outside the model's folder"),
        ({"location": "missing.bin"}, "Keep it beside the model"),
        ({"location": "pipe"}, "not a regular file"),
        ({"location": "w.bin", "offset": 4}, "is cut off"),
        ({"location": "w.bin", "offset": -4}, "not a count of bytes"),
        ({"location": "w.bin", "length": 8}, "holds 8 bytes, but its shape needs 16"),
        ({}, "not a file name"),
    ],
)
def test_bad_external_data_is_refused(entries, cause, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for path in (tmp_path / "outside.bin", folder / "w.bin"):
        path.write_bytes(bytes(16))
    (folder / "link.bin").symlink_to("../outside.bin")
    (folder / "up").symlink_to("..")
    os.mkfifo(folder / "pipe")
    entries = {key: str(value).format(root=tmp_path) for key, value in entries.items()}
    assert cause in refusal(
        with_external(parse("float[4] x", "y = Add(x, w)"), [4], **entries), folder
    )


def test_input_shape_fixes_every_use_of_a_named_size(tmp_path):
    model = parse("float[batch,3,width] a, float[batch,3,width] b", "y = Add(a, b)")
    assert "declares <batch>,3,<width>" in refusal(model, tmp_path, "--input_shape", "a:1,4,5")
    session = aoe.Session(convert(tmp_path / "model.onnx", "--input_shape", "a:2,3,5"))
    assert [port.shape for port in session.get_inputs()] == [[2, 3, 5]] * 2


def test_unsupported_operators_are_listed_at_once(tmp_path):
    text = """[first] a = StringSplit(x) [second] b = StringSplit(x) c = com.example.Twist(x)
              _unused = StringConcat(x, x)"""
    message = refusal(parse("float[2,2] x", text, 20), tmp_path)
    assert 'StringSplit: nodes "first", "second"' in message
    assert 'com.example.Twist: node "c"' in message
    assert "StringConcat" not in message


HUGE = "_shape = Constant<value_ints=[1000000, 1000000, 1000000]>() y = Expand(x, _shape)"


@pytest.mark.parametrize(
    ("inputs", "text", "cause"),
    [
        ("float[2] x", "a = Add(x, b) b = Relu(a)", "has a cycle"),
        ("float[2] x", "y = Add(x, ghost)", '"ghost" is used but never defined'),
        ("float[2] x", "_a = Relu(x) _a = Neg(x) y = Abs(_a)", '"_a" is defined twice'),
        ("float[2] x", "[act] y = Relu<leak=0.1>(x)", 'Relu node "act": its attribute "leak"'),
        ("float[2] x", 'y = Gelu<approximate="fast">(x)', 'approximate is "fast"'),
        ("float[2] x, float[3] z", "y = Add(x, z)", "2 and 3 do not broadcast"),
        ("float[2] x, int64[2] z", "y = Add(x, z)", "mixes float32 and int64"),
        ("string[2] x", "y = Identity(x)", 'input "x" is string'),
        ("float[2] x", "_at = Constant<value_int=2>() y = Gather(x, _at)", "index 2 is outside"),
        ("float[1] x", HUGE, "too large"),
    ],
)
def test_a_bad_graph_is_refused_with_its_cause(inputs, text, cause, tmp_path):
    assert cause in refusal(parse(inputs, text), tmp_path)


@pytest.mark.parametrize("opset", [0, 1000])
def test_an_unknown_opset_is_refused(opset, tmp_path):
    assert f"opset {opset}" in refusal(parse("float[2] x", "y = Relu(x)", opset), tmp_path)


def test_a_file_that_is_not_a_whole_model_is_refused(tmp_path):
    whole = parse("float[2] x", "y = Relu(x)").SerializeToString()
    # The last cut is between two fields, where protobuf sees no fault.
    for length in (1, len(whole) // 2, whole.rindex(b"B\x04\n\x00")):
        assert "cut off" in refusal(whole[:length], tmp_path)
    assert "is empty" in refusal(b"", tmp_path)
    assert "git lfs pull" in refusal(b"version https://git-lfs.github.com/spec/v1\n", tmp_path)
    assert "torch.onnx.export" in refusal(b"PK\x03\x04" + bytes(30), tmp_path)


def test_deeply_nested_branches_are_refused(tmp_path):
    def field(number, data):
        length, size = bytearray(), len(data)
        while size > 127:
            length.append(size & 127 | 128)
            size >>= 7
        return bytes([number << 3 | 2, *length, size]) + data

    graph = b""
    for _ in range(3000):
        graph = field(1, field(5, field(6, graph)))
    assert "nested too deeply" in refusal(field(7, graph), tmp_path)


@pytest.mark.parametrize(
    ("depth", "calls", "last", "cause"),
    [(2, 1, "F0", "calls itself"), (500, 1, None, "nested"), (40, 2, None, "more than")],
)
def test_recursive_or_exponential_functions_are_refused(depth, calls, last, cause, tmp_path):
    model = parse("float[2] x", "y = local.F0(x)")
    for i in range(depth):
        op = f"F{i + 1}" if i + 1 < depth else last
        names = [f"v{k}" for k in range(calls + 1)]
        nodes = [
            helper.make_node(op or "Identity", [a], [b], domain="local" if op else "")
            for a, b in itertools.pairwise(names)
        ]
        model.functions.append(
            helper.make_function("local", f"F{i}", names[:1], names[-1:], nodes, model.opset_import)
        )
    assert cause in refusal(model, tmp_path)
