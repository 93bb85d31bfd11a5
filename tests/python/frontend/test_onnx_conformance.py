"""ONNX's backend node tests, for every operator that docs/reference/onnx.md lists."""

import collections
import json
import random
import re
import subprocess
import warnings

import numpy as np
import onnx
import onnx_runs
import pytest
import test_single_op
from command_line import BUILD, ROOT
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

MANUAL = (ROOT / "docs/reference/onnx.md").read_text()
CLAIMED = set(re.findall(r"`(\w+)`", MANUAL.split("## Operators")[1].split("\n\n")[1]))
INDEX_TYPES = (np.int32, np.int64)
NEEDS_CONSTANT = re.compile(r'its input "([^"]+)" must be a constant')
# The limits that the manual states. Any other refusal is a failure.
LIMITS = {
    "a type": r"(float\d\w*|u?int\d+|string|complex\d+),? (which )?is not supported|in float64",
    "a sequence or optional as input or output": r"only tensors are supported",
    "a scatter with a reduction": r"its attribute reduction",
    "a divisor that runtimes disagree on": r"dilations, ceil_mode and count_include_pad",
    "dropout in training": r"training mode",
}
# These take the small difference of two float32 numbers near 1, and allow it no rounding error.
CANCELLING = re.compile(r"test_geglu|test_logsoftmax_small_log_probability_float32.*expanded")


def operators(graph):
    found = set()
    for node in graph.node:
        found.add(f"{node.domain}.{node.op_type}" if node.domain else node.op_type)
        found.update(*(operators(each.g) for each in node.attribute if each.HasField("g")))
    return found


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every = load_model_tests(kind="node")
    return [case for case in every if operators(case.model.graph) <= CLAIMED]


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def run_with_constants(model, feed, folder):
    """The results, or the refusal. Inputs that must be constant move from `feed` into the model."""
    while True:
        try:
            return onnx_runs.run(model, feed, folder)
        except onnx_runs.RefusedError as refusal:
            named = NEEDS_CONSTANT.search(str(refusal))
            integers = [name for name in feed if getattr(feed[name], "dtype", 0) in INDEX_TYPES]
            if not named or (named[1] not in feed and not integers):
                return str(refusal)
        for name in [named[1]] if named[1] in feed else integers:
            value = np.asarray(feed.pop(name))
            model.graph.initializer.append(numpy_helper.from_array(value, name))


def prepared(case):
    """A copy of the case's model, and its inputs by name."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    # A case has the opset in which its operator last changed, which for a few is very old.
    for opset in model.opset_import:
        opset.version = max(opset.version, 9)
    inputs = zip(model.graph.input, case.data_sets[0][0], strict=True)
    return model, {value.name: as_array(x) for value, x in inputs}


def outcome(case, folder):
    """Checks the results, and says how the case went."""
    model, feed = prepared(case)
    ((inputs, expected),) = case.data_sets
    results = run_with_constants(model, feed, folder)
    if isinstance(results, str):
        limits = [name for name, text in LIMITS.items() if re.search(text, results)]
        assert limits, results
        return f"refused for {limits[0]}"
    exact = True
    for got, wanted in zip(results, map(np.asarray, map(as_array, expected)), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if got.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted)
            continue
        rtol = max(case.rtol, {"float16": 2**-9, "bfloat16": 2**-6}.get(got.dtype.name, 0))
        pair = got.astype(np.float64), wanted.astype(np.float64)
        exact &= np.allclose(*pair, rtol, case.atol, equal_nan=True)
        np.testing.assert_allclose(*pair, rtol, 1e-6 if CANCELLING.match(case.name) else case.atol)
    if not exact:
        return "within 1e-6, but not within the case's own tolerance"
    return "passed" if len(feed) == len(inputs) else "passed with an input made constant"


def by_operator(cases):
    """For each operator, the cases of it alone, in a seeded order."""
    groups = collections.defaultdict(list)
    for case in cases:
        if len(case.model.graph.node) == 1:
            groups[case.model.graph.node[0].op_type].append(case)
    return [random.Random(name).sample(group, len(group)) for name, group in groups.items()]


def test_node_cases(cases, tmp_path, pytestconfig):
    groups = (
        [[case] for case in cases] if pytestconfig.getoption("--all_onnx") else by_operator(cases)
    )
    counts, failures = collections.Counter(), []
    for group in groups:
        for case in group:
            try:
                result = outcome(case, tmp_path)
            except (AssertionError, ValueError) as error:
                result = "failed"
                failures.append(f"{case.name}: {str(error).strip()[:400]}")
            counts[result] += 1
            if not result.startswith("refused"):
                break
    for name, count in counts.most_common():
        print(f"{count:5} {name}")
    assert not failures, "\n".join(failures)
    assert counts["passed"] > len(groups) / 2


def test_the_manual_lists_the_supported_operators(tmp_path):
    names = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    model = onnx_runs.parse("float[1] x", " ".join(f"y{name} = {name}(x)" for name in names))
    with pytest.raises(onnx_runs.RefusedError) as caught:
        onnx_runs.run(model, {}, tmp_path)
    assert (
        names - set(re.findall(r"^  (\w+): node", str(caught.value), re.MULTILINE))
        == CLAIMED & names
    )


def test_mutated_models_are_read_or_refused_without_a_crash(cases, tmp_path, pytestconfig):
    seeds = tmp_path / "seeds"
    seeds.mkdir()
    for case in cases:
        if len(case.model.graph.node) > 1 or case.model.ByteSize() > 5000:
            continue
        model, feed = prepared(case)
        # With its parameters constant, a node gets past the first check.
        for name, value in list(feed.items())[1:]:
            if isinstance(value, np.ndarray | np.generic) and value.size <= 8:
                model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        onnx.save(model, seeds / f"{case.name}.onnx")
    for index, (entry, _) in enumerate(test_single_op.CASES * 8):
        (seeds / f"{index}.json").write_text(json.dumps([entry]))
    rounds = "100" if pytestconfig.getoption("--all_onnx") else "5"
    command = [BUILD / "bin/fuzz_readers", seeds, "0", rounds]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stdout + done.stderr[-300:]
    accepted, tried = map(int, re.findall(r"\d+", done.stdout))
    assert 0.1 < accepted / tried < 0.9
