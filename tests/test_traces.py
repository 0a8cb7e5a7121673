"""Trace files from any language, and saved runs."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import impl_numpy
import lockstep
from benchmarks.fixed import trajectory
from lockstep import InputError, Recipe
from lockstep.cases import example


@pytest.fixture
def trace(tmp_path):
    def written(digits="%.17g", header="loss,b,w1,w2", separator=",", **recipe):
        case, path = example(replace(Recipe(), **recipe)), tmp_path / "trace.csv"
        rows = trajectory(impl_numpy.train, case.problem, case.recipe)
        np.savetxt(path, rows, digits, separator, header=header, comments="")
        return path

    return written


def test_exact_trajectory_matches(root):
    result = lockstep.check(root / "parity_tests/example_trajectory.csv")
    assert (result.verdict, result.judged_as) == ("match", "float64")
    assert {tensor.name: tensor for tensor in result.tensors}["weights"].power_from_start < 1e-13


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("digits", ["%.6f", "%g", "%.9g", "%.5e", "%12.8f"])
def test_rounded_digits_are_allowed_for_and_no_more(trace, digits, dtype):
    assert lockstep.check(trace(digits, dtype=dtype)).verdict == "match"
    assert lockstep.check(trace(digits, dtype=dtype, learning_rate=8.008)).causes == [
        "learning-rate"
    ]


def test_headings_and_separators(trace):
    assert lockstep.check(trace(header="Loss\tBias\tW_0\tW_1", separator="\t")).verdict == "match"


def test_a_column_of_bare_zeros_hides_no_frozen_bias(write):
    (x, y), w, lines = (
        (lockstep.cases.EXAMPLE_FEATURES, lockstep.cases.EXAMPLE_LABELS),
        np.array([-4.0, 29]),
        ["loss,w1,w2,b"],
    )
    for _ in range(20):
        loss, gradient, _ = impl_numpy.model.sums(x, y, w, 0, "cross-entropy")
        w = w - 8 * gradient / 17
        lines.append(f"{loss / 17:g},{w[0]:g},{w[1]:g},0")
    assert lockstep.check(write("trace.csv", "\n".join(lines))).causes == ["frozen-bias"]


def test_nan_is_a_wrong_value(trace, write):
    lines = trace().read_text().splitlines()
    lines[4] = "-nan(ind)" + lines[4][lines[4].index(",") :]
    assert lockstep.check(write("nan.csv", "\n".join(lines))).first_divergence.step == 4


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("a,b\n1,2\n", "needs a header"),
        ("loss,w1,w2,b\n1,2,3,4\n1,2,3,4\n1,x,3,4\n", "line 4, column 'w1'"),
        ("step,loss,w1,w2,b\n1,1,2,3,4\n10,1,2,3,4\n", "every step"),
        ("loss,w1,b\n1,2,3\n", "Give its data"),
    ],
)
def test_bad_trace(write, content, said):
    with pytest.raises(InputError, match=said):
        lockstep.check(write("trace.csv", content))


def test_saved_run_is_checked_without_its_options(table_file, tmp_path):
    options = {"optimizer": "adam", "batch_size": 64, "shuffle_seed": 4, "l2": 0.1, "init_seed": 3}
    lockstep.compare(
        table_file,
        backends="numpy",
        save=tmp_path / "runs",
        features="b,a",
        standardize=True,
        dtype="float32",
        **options,
    )
    saved = tmp_path / "runs/numpy.csv"
    assert lockstep.check(saved).verdict == "match"

    moved = shutil.move(table_file, tmp_path / "moved.csv")
    with pytest.raises(InputError, match="not at hand"):
        lockstep.check(saved)
    assert lockstep.check(saved, moved).verdict == "match"
    moved.write_text(moved.read_text() + "1,1,1,1\n")
    with pytest.raises(InputError, match="other data"):
        lockstep.check(saved, moved)


def test_saved_suite_carries_its_own_data(tmp_path):
    lockstep.check(impl_numpy.train, save=tmp_path, l2=0.1)
    assert lockstep.check(tmp_path / "port-wide.csv").verdict == "match"


def test_first_format_still_opens(root, tmp_path):
    assert lockstep.check(root / "tests/fixtures/run-v1.csv").verdict == "match"
    content = json.loads((root / "tests/fixtures/run-v1.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(content | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        lockstep.check(shutil.copy(root / "tests/fixtures/run-v1.csv", tmp_path / "run.csv"))
