"""ONNX's backend node tests: all those whose inputs and outputs are numeric tensors."""

import collections
import json
import random
import re
import subprocess
import warnings

import host_runs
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
CONTROL_FLOW = {"If", "Loop", "Scan"}
# The limits that the manual states, besides its list of operators. Any other refusal is a failure.
LIMITS = {
    "a divisor that runtimes disagree on": "dilations, ceil_mode and count_include_pad",
    "open batch axes that broadcast": 'MatMul node "c": it needs two sizes to be equal',
    "an open mask that broadcasts": 'Attention node "Y": it needs two sizes to be equal',
    "Scan before opset 9": "Scan is supported from opset 9",
}
# These take the small difference of numbers near 1 or above, and allow it no rounding error. Or
# they expect the rounding errors of a float32 transform, where the exact result is 0.
CANCELLING = re.compile(r"test_(geglu|logsoftmax_small_log_probability.*expanded|dft_inverse)")
# The expected values of these are one random draw, whose seed the cases do not give.
RANDOM = re.compile(r"test_bernoulli")


def operators(graph):
    found = set()
    for node in graph.node:
        found.add(f"{node.domain}.{node.op_type}" if node.domain else node.op_type)
        found.update(*(operators(each.g) for each in node.attribute if each.HasField("g")))
    return found


def is_numeric(case):
    values = [*case.model.graph.input, *case.model.graph.output]
    return all(
        value.type.tensor_type.elem_type not in (0, onnx.TensorProto.STRING) for value in values
    )


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return list(filter(is_numeric, load_model_tests(kind="node")))


def as_array(value):
    return np.asarray(
        numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
    )


def prepared(case, sizes):
    """A copy of the case's model, with its sizes "fixed" as given or all "open", and its inputs."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for value in [*model.graph.input, *model.graph.output] if sizes == "open" else []:
        for size in value.type.tensor_type.shape.dim:
            size.Clear()
    inputs = zip(model.graph.input, case.data_sets[0][0], strict=True)
    return model, {value.name: as_array(x) for value, x in inputs}


def judge(case, results):
    """Checks the results or the refusal, and says how the case went."""
    if isinstance(results, str):
        if operators(case.model.graph) - CLAIMED:
            return "refused for an operator"
        limits = [name for name, text in LIMITS.items() if text in results]
        assert limits, results
        return f"refused for {limits[0]}"
    exact = True
    for got, wanted in zip(results, map(as_array, case.data_sets[0][1]), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if RANDOM.match(case.name):
            assert set(got.flat) <= {0, 1}
            return "random, so only the type, the shape and the range are checked"
        if "float" not in got.dtype.name:
            np.testing.assert_array_equal(got, wanted)
            continue
        rtol = max(case.rtol, {"float16": 2**-9, "bfloat16": 2**-6}.get(got.dtype.name, 0))
        pair = got.astype(np.float64), wanted.astype(np.float64)
        exact &= np.allclose(*pair, rtol, case.atol, equal_nan=True)
        loose = 1e-4 if got.dtype == np.float16 else 1e-6
        np.testing.assert_allclose(*pair, rtol, loose if CANCELLING.match(case.name) else case.atol)
    return "passed" if exact else "within rounding, but not within the case's own tolerance"


def converted_and_run(case, sizes, folder):
    try:
        return onnx_runs.run(*prepared(case, sizes), folder)
    except (onnx_runs.RefusedError, ValueError, AssertionError) as error:
        return str(error)


def check_all(cases, results):
    counts, failures = collections.Counter(), []
    for case, result in zip(cases, results, strict=True):
        try:
            counts[judge(case, result)] += 1
        except (AssertionError, ValueError) as error:
            failures.append(f"{case.name}: {str(error).strip()[:400]}")
    for name, count in counts.most_common():
        print(f"{count:5} {name}")
    assert not failures, "\n".join(failures)
    assert counts["passed"] >= 0.9 * len(cases)


def one_for_each_operator(cases, sizes):
    groups = collections.defaultdict(list)
    for case in cases:
        if len(case.model.graph.node) == 1:
            groups[case.model.graph.node[0].op_type].append(case)
    return [random.Random(name + sizes).choice(group) for name, group in groups.items()]


@pytest.mark.parametrize("sizes", ["fixed", "open"])
def test_node_cases(cases, sizes, tmp_path, pytestconfig):
    if not pytestconfig.getoption("--all"):
        cases = one_for_each_operator(cases, sizes)[:: 3 if sizes == "open" else 1]
    check_all(cases, (converted_and_run(case, sizes, tmp_path) for case in cases))


def test_node_cases_on_host_operators_alone(cases, tmp_path):
    cases = [case for case in cases if not operators(case.model.graph) & CONTROL_FLOW]
    models = [host_runs.with_constants(*prepared(case, "fixed")) for case in cases]
    check_all(cases, host_runs.run(models, tmp_path))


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
        model, feed = prepared(case, "fixed")
        # With its parameters constant, a node gets past the first check.
        for name, value in list(feed.items())[1:]:
            if isinstance(value, np.ndarray | np.generic) and value.size <= 8:
                model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        onnx.save(model, seeds / f"{case.name}.onnx")
    for index, (entry, _) in enumerate(test_single_op.CASES * 8):
        (seeds / f"{index}.json").write_text(json.dumps([entry]))
    rounds = "100" if pytestconfig.getoption("--all") else "5"
    command = [BUILD / "bin/fuzz_readers", seeds, "0", rounds]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stdout + done.stderr[-300:]
    accepted, tried = map(int, re.findall(r"\d+", done.stdout))
    assert 0.1 < accepted / tried < 0.9
