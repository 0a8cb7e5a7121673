"""Exit codes, JSON, and one clear message for bad input."""

import pytest

import lockstep
from lockstep import InputError, Problem

GOOD = "a,b,y\n1,2,0\n2,1,1\n3,5,0\n"


def test_compare_on_all_three_backends(run):
    done = run("compare", "--json", "--device", "cpu")
    assert (done.returncode, done.stderr) == (0, "")
    outcome = {
        key: done.json[key]
        for key in ("verdict", "first_divergence", "causes", "agree_through_step")
    }
    assert outcome == {
        "verdict": "match",
        "first_divergence": None,
        "causes": [],
        "agree_through_step": 20,
    }
    assert list(done.json["runs"]) == ["numpy", "tf", "torch"]
    for each in done.json["runs"].values():
        assert each["weights"] == pytest.approx([6.606075783931875, -4.555641608003980], abs=1e-12)
        assert (len(each["losses"]), each["accuracy"], each["device"], each["dtype"]) == (
            20,
            1,
            "cpu",
            "float64",
        )


def test_exit_codes_and_the_command_that_reproduces(run, write):
    write(
        "port.py",
        "import dataclasses, impl_numpy\nmine = lambda p, r: impl_numpy.train(p, "
        "dataclasses.replace(r, learning_rate=1))",
    )
    assert run("compare", "--backends", "numpy", "--lr", "1e-20").returncode == 3
    done = run("check", "port.py:mine", "--optimizer", "adam", "--json")
    assert (done.returncode, done.json["first_divergence"]) == (
        1,
        {"step": 1, "quantity": "weights"},
    )
    again = run(*done.json["reproduce"].split()[1:], "--json")
    assert (again.returncode, len(again.json["cases"]), again.json["causes"]) == (
        1,
        1,
        ["learning-rate"],
    )


def test_chosen_rate_is_printed_and_the_loss_falls(run, table_file):
    assert (
        "chosen so that it cannot diverge"
        in run("compare", table_file, "--backends", "numpy").stdout
    )
    losses = lockstep.compare(table_file, backends="numpy").runs["numpy"].losses
    assert losses == sorted(losses, reverse=True)


def test_start_options():
    def first_loss(**options):
        return lockstep.compare(backends="numpy", epochs=1, **options).runs["numpy"].losses[0]

    assert first_loss(init_weights="0,0") == pytest.approx(0.6931471805599453)
    assert first_loss(init_seed=1) == first_loss(init_seed=1) != first_loss(init_seed=2)
    assert first_loss(init_bias=1) != first_loss()


@pytest.mark.parametrize(
    ("content", "options", "said"),
    [
        (None, [], "No such file"),
        ("", [], "empty"),
        ("a,b,y\n", [], "empty"),
        (GOOD + "4,oops,1\n", [], "line 5, column 'b': 'oops'"),
        (GOOD + "NaN,1,1\n", [], "line 5, column 'a'"),
        (GOOD + "1,1,2\n", [], "3 values"),
        (GOOD, ["--init-weights=1,2,3"], "3 value(s), but the data has 2"),
        (GOOD, ["--init-weights=1,x"], "--init-weights"),
        (GOOD, ["--lr", "0"], "positive finite"),
        (GOOD, ["--lr", "nan"], "positive finite"),
        (GOOD, ["--epochs", "99999999999"], "past the limit"),
        (GOOD, ["--target", "z"], "no column 'z'"),
        (GOOD, ["--backends", "jax"], "'jax'"),
        (GOOD, ["--python", "python3"], "NAME=VALUE"),
        (GOOD, ["--report", "data.csv"], "already in use"),
        (GOOD + "1e300,1,1\n", ["--dtype", "float32"], "too large for float32"),
    ],
)
def test_bad_input(run, write, content, options, said):
    if content is not None:
        write("data.csv", content)
    # An interpreter that does not exist: the message comes before any worker starts.
    done = run("compare", "data.csv", "--python", "numpy=/no/python", *options)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert said in done.stderr


@pytest.mark.parametrize(
    "line",
    ["compare --target y", "check port.py --sheet a", "check trace.csv --case wide"],
)
def test_an_option_that_does_not_apply_is_an_error(run, write, line):
    write("port.py", "")
    done = run(*line.split())
    assert (done.returncode, f"{line.split()[-2]} does not apply" in done.stderr) == (2, True)


def test_bad_input_as_json(run):
    assert run("check", "absent.py", "--json").json["verdict"] == "error"


@pytest.mark.parametrize(
    ("problem", "said"),
    [
        (Problem([[1.0], [2.0]], [0, 2]), r"labels\[1\] is 2"),
        (Problem([[1.0], [float("nan")]], [0, 1]), r"features\[1, 0\]"),
        (Problem([1.0, 2.0], [0, 1]), "shape"),
        (Problem([[1.0]], [0], {"weights": [1, 2]}), "1 weights"),
    ],
)
def test_bad_problem(problem, said):
    with pytest.raises(InputError, match=said):
        lockstep.compare(problem)


def test_bench_times_audited_runs_only(table_file):
    result = lockstep.bench(table_file, backends="numpy", dtype="float64")
    assert [(run.mode, run.verdict) for run in result.runs] == [
        ("eager", "match"),
        ("compiled", "match"),
    ]
    assert all(run.seconds_per_epoch > 0 for run in result.runs)
    unproven = lockstep.bench(
        table_file, backends="numpy", dtype="float32", mode="eager", lr=1e-30, init_seed=1
    )
    assert (unproven.verdict, unproven.runs[0].seconds_per_epoch) == ("inconclusive", None)


def test_pytest_plugin(pytester):
    pytester.makepyfile("""
        import dataclasses, impl_numpy

        def slow(problem, recipe):
            halved = dataclasses.replace(recipe, learning_rate=recipe.learning_rate / 2)
            yield from impl_numpy.train(problem, halved)

        def test_right(assert_parity):
            assert_parity(impl_numpy.train, optimizer="adam")

        def test_wrong(assert_parity):
            assert_parity(slow)
    """)
    outcome = pytester.runpytest_subprocess()
    outcome.assert_outcomes(passed=1, failed=1)
    outcome.stdout.fnmatch_lines(["*mismatch at step 1*", "*cause: learning-rate*0.5 times*"])
    outcome.stdout.fnmatch_lines(["*test_right: power *. Tensors: 2 of 2 judged. The weakest is *"])
    pytester.runpytest_subprocess("--lockstep-device", "gpu").assert_outcomes(failed=2)
