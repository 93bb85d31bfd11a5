"""Reading a problem file: its expressions against Python's own, and its errors."""

import json
import math
import random
from pathlib import Path

import pytest
from command_line import run
from problem_files import EXAMPLES, best, knob, scripted, tune, write_problem

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")

RUN = {"Run": ["true"]}
OPERATORS = "+ - * / // % < <= == != > >= and or".split()
FIXED = [
    "-2**2", "2**-1", "2**3**2", "-7 // 2", "-7 % 3", "7 % -3", "7.5 // -2", "1 < 2 < 2", "~5",
    "1 << 4 | 3 & 6 ^ 1", "-9 >> 1", "round(2.5) + round(3.5)", "int(-2.7)", "0x1F + 1_000 + 1e-2",
    "sum(i * j for i in range(4) for j in range(i) if j % 2)", "len(range(10, 0, -3))",
    "([1, 2] + [3] * 2)[-2]", "3 not in (1, 2)", "'a' in ['a', \"b\"]", "max([1, 5], [2, 0])[0]",
    "math.ceil(N / 3) + math.log2(8) + math.gcd(N, -4)", "sorted({3, 1, 3})[0]", "min(N, 2, 3)",
    "[N for N in [1, 2]][1] + N", "sum([sum([j for j in range(i)]) for i in range(5)])",
]  # fmt: skip


def random_expression(rng, depth):
    if depth == 0:
        return rng.choice(["N", "True", str(rng.randint(0, 9)), str(rng.randint(1, 40) / 4)])
    a, b, c = (random_expression(rng, rng.randrange(depth)) for _ in range(3))
    one, two = rng.choices(OPERATORS, k=2)
    forms = [f"{a} {one} {b} {two} {c}", f"({a} {one} {b})", f"-{a}", f"(not {a})"]
    return rng.choice([*forms, f"({a} if {b} else {c})", f"max({a}, {b})", f"abs({a} - {b})"])


def test_expressions_mean_what_they_do_in_python():
    rng = random.Random(0)
    expected = {}
    for text in FIXED + [random_expression(rng, 4) for _ in range(900)]:
        try:
            expected[text] = eval(text, {"N": 10, "math": math})
        except ZeroDivisionError:
            continue
    knobs = [{"Name": f"K{i}", "Values": f"[{text}]"} for i, text in enumerate(expected)]
    tiling, _ = best(write_problem("p.json", knobs, Sizes={"N": 10}, Commands=RUN))
    assert len(expected) > 500
    assert dict(zip(expected, tiling.values(), strict=True)) == expected


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("__import__('os').system('touch made')", "__import__ cannot be called"),
        ("[().__class__]", "cannot have . there"),
        ("range(10**12)", "at most 1000000"),
        ("[1 for a in range(10**6) for b in range(10**6) if 0]", "takes too long"),
        ("sorted([[0] * 10**6] * 10**6)", "takes too long"),
        ("[9**9**9]", "more than 64 bits"),
        ("[" * 500 + "]" * 500, "nested too deeply"),
        ("[1, 2", "ends too early"),
        ("[M]", "M is not one of N"),
        ("[]", "not a list with a value"),
        ("[1.5]", "1.5 is not a whole number"),
    ],
)
def test_bad_values_are_refused_by_name(values, cause):
    problem = write_problem("p.json", [knob("TILE", values)], Sizes={"N": 1}, Commands=RUN)
    error = run("best", "--problem", problem, status=2).stderr
    assert "TuningParameters[0].Values (TILE)" in error
    assert cause in error
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("example", "path", "value", "named"),
    [
        ("blur", "Commands.Timout", 1, 'unknown field "Timout"'),
        ("blur", "Commands.Run", "./blur", "Commands.Run must be an array"),
        ("blur", "Commands.Run", ["x", "{TIEL}"], "Commands.Run[1] has {TIEL}"),
        ("blur", "Commands.Sources", ["gone.c"], "Commands.Sources[0] names"),
        ("blur", "Commands.Time", "took", "Commands.Time"),
        ("blur", "ConfigurationSpace.TuningParameters.0.Default", 3, "the Default of TILE"),
        ("blur", "ConfigurationSpace.Conditions.0.Expression", "TILE < 8", "Default values break"),
        ("blur", "ConfigurationSpace.Conditions.0.Expression", "TILE < 0", "no combination"),
        ("blur", "ConfigurationSpace.Conditions.0.Expression", "TILE && 1", "Write and"),
        ("stencil", "KernelSpecification.Language", "Vulkan", 'Language is "Vulkan"'),
        ("stencil", "KernelSpecification.Profiling", True, "Profiling"),
        ("stencil", "KernelSpecification.SimulationInput", "f", "SimulationInput"),
        ("stencil", "KernelSpecification.Arguments.1.FillType", "Script", "Arguments[1].FillType"),
        ("stencil", "KernelSpecification.Arguments.0.Type", "float3", "Arguments[0].Type"),
    ],
)
def test_a_field_that_cannot_be_followed_is_named(example, path, value, named):
    problem = place = json.loads((EXAMPLES / example / f"{example}.json").read_text())
    *parents, last = path.split(".")
    for name in parents:
        place = place[int(name) if name.isdigit() else name]
    place[last] = value
    Path("p.json").write_text(json.dumps(problem))
    Path(f"{example}.c").touch()
    assert named in run("--problem=p.json", status=2).stderr


def test_flags_that_do_not_fit_are_refused():
    problem = scripted()
    assert "has no size M" in run("--problem", problem, "--size=M=1", status=2).stderr
    assert "--size takes" in run("--problem", problem, "--size=N", status=2).stderr
    assert "two values" in run("--problem", problem, "--size=N=1", "--size=N=2", status=2).stderr
    assert "--soc_version" in run("--problem", problem, "--soc_version=../x", status=2).stderr
    assert "only one of" in run("--problem", problem, "--model=m.onnx", status=2).stderr
    assert "only with --problem" in run("--dump_path=d", "--size=N=1", status=2).stderr
    assert "sources" in run("best", "--problem", problem, "--header=p/run.sh", status=2).stderr


def test_a_space_of_a_trillion_is_searched_without_enumerating_it():
    names = [f"K{i}" for i in range(12)]
    # The first values break both conditions, and the second joins the first knob and the last.
    conditions = ["K3 + K4 > 12", "K0 * K11 == 63"]
    script = f"echo took $((1 + {' + '.join(f'{{{name}}}' for name in names)})) ms"
    commands = {"Run": ["sh", "-c", script], "Time": "took (.*) ms"}
    knobs = [knob(name, "range(10)") for name in names]
    problem = write_problem("p.json", knobs, conditions, Commands=commands)
    row = tune(problem, "--max_trials=30")
    assert row["trials"] == 30
    tiling, _ = best(problem)
    assert all(eval(condition, tiling) for condition in conditions)


def test_the_search_for_a_default_gives_up_on_slow_conditions():
    knobs = [knob(name, "range(1000)") for name in "AB"]
    problem = write_problem("p.json", knobs, ["len([0] * 10**5) + A + B < 0"], Commands=RUN)
    assert "no combination was found" in run("best", "--problem", problem, status=2).stderr


def test_a_value_that_would_continue_its_define_is_refused():
    problem = write_problem("p.json", [knob("S", ["a\\"], kind="string")], Commands=RUN)
    assert "Values (S) has 'a\\'" in run("best", "--problem", problem, status=2).stderr


def test_a_name_cannot_leave_its_place():
    name = "</script><b>\x1b[2J\u202e\n#error\\"
    general = {"BenchmarkName": name}
    problem = write_problem("p.json", [knob("K", [1])], General=general, Commands=RUN)
    printed = run("--problem", problem, "--report=r.html").stdout
    assert "</script><b>\\u001b[2J\\u202e\\u000a#error" in printed
    assert "</script><b>" not in Path("r.html").read_text()
    run("best", "--problem", problem, "--header=tuned.h")
    assert "#define K 1\n" in run("-E", "-dM", "tuned.h", program="cc").stdout


def test_the_files_own_settings_hold_unless_a_flag_replaces_them():
    problem = scripted()
    settings = {
        "General": {"OutputFile": "out", "OutputFormat": "XML", "TimeUnit": "Microseconds"},
        "Search": {"Name": "Random"},
        "Budget": [{"Type": "ConfigurationFraction", "BudgetValue": 0.25}],
    }
    problem.write_text(json.dumps(json.loads(problem.read_text()) | settings))
    row = tune(problem)
    assert (row["strategy"], row["trials"]) == ("random", 6)
    assert "General.OutputFormat is not used" in row["stderr"]
    first = json.loads(Path("out.t4.json").read_text())["results"][0]
    assert first["measurements"] == [{"name": "time", "value": 18000, "unit": "us"}]
    row = tune(problem, "--max_trials=3", "--auto_tune_mode=RL", REPEAT_TUNE="True")
    assert (row["strategy"], row["trials"]) == ("RL", 3)


def test_knobs_keep_their_types_through_the_bank():
    knobs = [
        knob("TYPE", ["int", "unsigned long", "50%"], "int", "string"),
        knob("SCALE", [0.5, 2], kind="float"),
        knob("FAST", [False, True], kind="bool"),
    ]
    script = '[ "$0 $1 $2" = "unsigned long 2.0 1" ] && echo 1 ms || echo 2 ms'
    commands = {"Run": ["sh", "-c", script, "{TYPE}", "{SCALE}", "{FAST}"], "Time": "(.) ms"}
    problem = write_problem("p.json", knobs, Commands=commands)
    tune(problem)
    assert best(problem) == ({"TYPE": "unsigned long", "SCALE": 2.0, "FAST": True}, "exact")
    run("best", "--problem", problem, "--header=h/tuned.h")
    defines = ["#define TYPE unsigned long", "#define SCALE 2.0", "#define FAST 1"]
    assert Path("h/tuned.h").read_text().splitlines()[1:] == defines
