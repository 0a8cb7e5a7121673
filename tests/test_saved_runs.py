"""Runs of other models that are saved, and judged later."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import lockstep
from lockstep import InputError
from tests.numpy_network import check, network, setup


def test_steps_stops_a_reference_that_never_ends_and_is_saved(tmp_path):
    def endless(problem, recipe, fault=None):
        return network(problem, replace(recipe, epochs=10**9), fault)

    known, port = SimpleNamespace(train=endless, setup=setup), partial(endless, fault="late-fault")
    assert lockstep.check(port, reference=known, steps=5, save=tmp_path).power_through_step == 5
    assert lockstep.check(port, reference=known, steps=6).verdict == "mismatch"
    assert lockstep.check(tmp_path / "port.csv", reference=known).power_through_step == 5


def test_saved_run(tmp_path):
    known = SimpleNamespace(train=network, setup=setup)
    check("late-fault", save=tmp_path, optimizer="momentum")
    assert lockstep.check(tmp_path / "reference.csv", reference=known).verdict == "match"
    assert lockstep.check(tmp_path / "port.csv", reference=known).first_divergence.step == 6
    other = replace(setup()[0], labels=np.zeros(40, int))
    with pytest.raises(InputError, match="other data"):
        lockstep.check(tmp_path / "port.csv", other, reference=network)


def test_first_format_still_opens(root):
    saved, known = (
        root / "tests/fixtures" / n for n in ("model-run-v1.csv", "model_run_reference.py")
    )
    result = lockstep.check(saved, reference=known)
    assert (result.verdict, result.agree_through_step) == ("match", 4)
    assert lockstep.check(saved, reference=known, lr=0.1001).verdict == "mismatch"
