"""Runs an ONNX model as a user does: through atc and a Session."""

import subprocess

import onnx
from command_line import ATC

import aoe


class RefusedError(Exception):
    """atc refused its input with exit status 2, and printed this message."""


def convert(path, *flags):
    output = path.with_suffix(".om")
    output.unlink(missing_ok=True)
    source = (
        ["--singleop", path] if path.suffix == ".json" else ["--model", path, "--framework", "5"]
    )
    command = [ATC, *source, "--output", path.with_suffix(""), *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    if done.returncode == 2:
        assert not output.exists()
        raise RefusedError(done.stderr)
    assert done.returncode == 0, done.stderr
    return output


def run(model, feed, folder):
    path = folder / "model.onnx"
    onnx.save(model, path)
    return aoe.Session(convert(path)).run(None, feed)


def parse(inputs, nodes, opset=17, functions=""):
    """Builds a model from ONNX's text form. Results are outputs, unless named like _x."""
    head = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(f"{head} g ({inputs}) => () {{ {nodes} }} {functions}")
    for node in model.graph.node:
        model.graph.output.extend(
            onnx.ValueInfoProto(name=name) for name in node.output if not name.startswith("_")
        )
    return model
