"""Runs that are spared or shared, and tensors that are sampled, hide no fault."""

from functools import partial

import numpy as np
import pytest

import lockstep
from lockstep.recording import fingerprints
from lockstep.running.scripts import Script
from lockstep.running.subjects import LiveScript

pytestmark = pytest.mark.slow

COSTLY_VALUES = "lockstep.checking.measured.reference.COSTLY_VALUES"
TRAIN = """import torch
from model import RATE
weights = torch.ones(3, requires_grad=True)
optimizer = torch.optim.SGD([weights], RATE)
for _ in range(3):
    optimizer.zero_grad()
    weights.sin().sum().backward()
    optimizer.step()
"""


def test_scripts_that_share_a_worker_each_import_their_own_modules(tmp_path):
    for folder, rate in ("old", 0.1), ("new", 0.2):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "model.py").write_text(f"RATE = {rate}")
        (tmp_path / folder / "train.py").write_text(TRAIN)
    old, new = (str(tmp_path / folder / "train.py") for folder in ("old", "new"))
    assert Script.of(old).begins_like(Script.of(new))
    assert lockstep.diff(old, new).causes == ["learning-rate"]
    (tmp_path / "new" / "model.py").write_text("raise KeyError")
    assert lockstep.diff(old, new).message.startswith("port raised")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            "import torch",
            "import os\nos.environ['ONEDNN_DEFAULT_FPMATH_MODE'] = 'BF16'\nimport torch",
        ),
        ("import torch", "import torch, transformers"),
        ("import numpy", "import numpy"),
    ],
)
def test_other_imports_or_settings_get_a_worker_of_their_own(write, first, second):
    one, other = Script.of(str(write("one.py", first))), Script.of(str(write("other.py", second)))
    assert not one.begins_like(other)


def wide_layer(rate=0.1, slope=0.01, from_step=0, first_slope=0.01, narrow_slip=(0, 1), table=None):
    """`narrow_slip` is a step, and a factor on its gradients that only float32 has."""
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(300, 200), torch.nn.LeakyReLU(first_slope))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step, x in enumerate(torch.randn(10, 8, 300), start=1):
        if step >= from_step:
            model[1].negative_slope, optimizer.param_groups[0]["lr"] = slope, rate
        optimizer.zero_grad()
        factors = np.sqrt(np.arange(1, 201)).astype(table) / 10 if table else np.ones(200)
        (model(x) * torch.from_numpy(factors).float()).sin().mean().backward()
        if step == narrow_slip[0] and model[0].bias.element_size() == 4:
            for parameter in model.parameters():
                parameter.grad *= narrow_slip[1]
        optimizer.step()


@pytest.fixture
def plans(monkeypatch):
    """Of each run."""
    seen, record = [], LiveScript._run

    def noting(script, plan):
        seen.append(plan)
        return record(script, plan)

    monkeypatch.setattr(LiveScript, "_run", noting)
    return seen


def nudged_steps(plans):
    return [plan.limit for plan in plans if plan.steering and plan.steering.nudge]


def test_a_match_nudges_only_the_opening(plans):
    assert lockstep.diff(wide_layer, wide_layer).verdict == "match"
    assert nudged_steps(plans) == [2]


def test_a_match_in_which_rounding_has_not_grown_runs_each_side_once_as_written(plans):
    assert lockstep.diff(wide_layer, wide_layer).gates["precision"].outcome == "passed"
    assert sorted(plan.conditions.widened for plan in plans if plan.limit == 10) == [0, 0, 1, 1]


@pytest.mark.parametrize("step", [1, 10])
def test_a_fault_of_float32_alone_is_still_caught_at_its_step(step):
    result = lockstep.diff(wide_layer, partial(wide_layer, narrow_slip=(step, 1.01)))
    assert (result.first_divergence.step, result.gates["logic"].outcome) == (step, "passed")


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(COSTLY_VALUES, 1000)


def widened_steps(plans):
    return {plan.limit for plan in plans if plan.conditions.widened}


@pytest.mark.parametrize(("from_step", "cause"), [(1, "learning-rate"), (2, "schedule")])
def test_a_large_model_stops_soon_after_its_wrong_step(plans, as_if_large, from_step, cause):
    result = lockstep.diff(wide_layer, partial(wide_layer, rate=0.11, from_step=from_step))
    assert (result.first_divergence.step, result.causes) == (from_step, [cause]), str(result)
    assert max(widened_steps(plans)) == from_step + 3


def test_a_large_model_goes_on_where_its_first_steps_are_right_in_float64(plans, as_if_large):
    result = lockstep.diff(wide_layer, partial(wide_layer, narrow_slip=(1, 2)))
    assert {4, 10} <= widened_steps(plans)
    assert (result.verdict, result.gates["logic"].through_step) == ("mismatch", 10), str(result)


@pytest.mark.parametrize("fault", [{"rate": 0.11}, {"slope": 0.5}])
def test_a_late_fault_of_a_large_model_is_explained_without_another_run(plans, monkeypatch, fault):
    port = partial(wide_layer, from_step=6, **fault)
    usual = lockstep.diff(wide_layer, port)
    plans.clear()
    monkeypatch.setattr(COSTLY_VALUES, 1000)
    result = lockstep.diff(wide_layer, port)
    assert (result.first_divergence.step, result.causes) == (6, usual.causes), str(result)
    assert result.location == usual.location is not None
    assert [plan.limit for plan in plans if plan.conditions.widened and plan.limit > 2] == [9, 9]


def test_a_traced_run_never_gives_a_match(plans, as_if_large):
    """The sides part suddenly as written, but not in float64."""
    result = lockstep.diff(wide_layer, partial(wide_layer, narrow_slip=(6, 2)))
    wide = [plan for plan in plans if plan.conditions.widened and plan.inquiry]
    assert [(plan.limit, plan.inquiry.traces) for plan in wide] == 2 * [(9, True)] + 2 * [
        (10, False)
    ]
    assert (result.first_divergence.step, result.gates["logic"].through_step) == (6, 10)


def late_when_compiled(factor=1):
    import torch

    def forward(x, is_late):
        return model(x) * (factor if is_late and torch.compiler.is_compiling() else 1)

    model, compiled = torch.nn.Linear(300, 200), torch.compile(forward, backend="eager")
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step, x in enumerate(torch.randn(10, 8, 300), start=1):
        optimizer.zero_grad()
        compiled(x, step >= 6).sin().mean().backward()
        optimizer.step()


def test_a_late_fault_that_only_compiled_code_has_is_caught_in_a_large_model(as_if_large):
    result = lockstep.diff(late_when_compiled, partial(late_when_compiled, factor=2))
    assert (result.first_divergence.step, result.only_with) == (6, "the port compiled"), str(result)


def test_a_large_model_takes_few_nudges_to_tell_a_slight_fault(plans, as_if_large):
    result = lockstep.diff(wide_layer, partial(wide_layer, slope=0.0105))
    assert (result.first_divergence.step, nudged_steps(plans)) == (1, [2, 1, 1]), str(result)


def test_a_rounded_constant_is_no_fault_in_a_large_model(plans, as_if_large):
    sides = (partial(wide_layer, table=dtype) for dtype in ("float64", "float32"))
    assert lockstep.diff(*sides).verdict == "match"
    assert len(nudged_steps(plans)) > 1  # so the constant did show


def test_nudged_runs_stop_at_the_first_wrong_step(plans):
    result = lockstep.diff(wide_layer, partial(wide_layer, slope=0.0105))
    assert (result.first_divergence.step, max(nudged_steps(plans))) == (1, 2), str(result)


def test_a_late_fault_is_nudged_only_as_far_as_its_step(plans):
    result = lockstep.diff(wide_layer, partial(wide_layer, rate=0.11, from_step=6))
    assert (result.first_divergence.step, nudged_steps(plans)) == (6, [2, 6]), str(result)


@pytest.mark.parametrize(("rate", "nudged"), [(0.11, [2]), (0.1001, [2, 6])])
def test_a_late_fault_of_a_large_model_is_nudged_only_if_slight(plans, as_if_large, rate, nudged):
    result = lockstep.diff(wide_layer, partial(wide_layer, rate=rate, from_step=6))
    assert (result.first_divergence.step, nudged_steps(plans)) == (6, nudged), str(result)


def test_traced_runs_stop_at_the_wrong_step_and_later_faults_are_still_named(plans):
    result = lockstep.diff(wide_layer, partial(wide_layer, rate=0.2, from_step=7, first_slope=0.02))
    assert (result.location.port.operation, result.causes) == ("leaky_relu", ["schedule"])
    assert [plan.limit for plan in plans if plan.inquiry and plan.inquiry.traces] == [1, 1]


@pytest.mark.parametrize("from_step", [1, 9])
def test_a_slight_fault_in_a_large_tensor_is_caught_at_its_step(from_step):
    result = lockstep.diff(wide_layer, partial(wide_layer, rate=0.1001, from_step=from_step))
    assert result.first_divergence.step == from_step, str(result)
    assert result.causes == ["learning-rate" if from_step == 1 else "schedule"]


def clipped_layers(limit=0.01, in_halves=False, keeps_buffers=False):
    """Its first weight is large enough for its gradient to be read where it lies."""
    import torch

    first, last = torch.randn(400, 400) / 20, torch.randn(400) / 20
    halves = [own.clone().requires_grad_() for own in first.chunk(1 + in_halves)]
    parameters = [*halves, last.requires_grad_()]
    optimizer = torch.optim.SGD(parameters, 0.1)
    for x in torch.randn(4, 400, 8):
        (last @ (torch.cat(halves) @ x).tanh()).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(parameters, limit)
        optimizer.step()
        optimizer.zero_grad(set_to_none=not keeps_buffers)


@pytest.mark.parametrize("way", ["keeps_buffers", "in_halves"])
def test_gradients_that_are_not_copied_are_those_that_would_be(monkeypatch, way):
    """Two halves of a tensor must wait for each other, so those are copied."""
    runs, record = [], LiveScript._run
    monkeypatch.setattr(LiveScript, "_run", lambda *own: runs.append(record(*own)) or runs[-1])
    assert lockstep.diff(clipped_layers, partial(clipped_layers, **{way: True})).verdict == "match"
    port, reference = (run for run in runs if run.samples)
    assert port.gradients[:, 1:] == pytest.approx(reference.gradients[:, 1:], rel=1e-9)
    assert port.samples.raw == pytest.approx(reference.samples.raw, rel=1e-9)
    assert port.gradient_norms == pytest.approx([0.01] * 4, rel=1e-4)


def test_gradients_that_are_not_copied_show_another_clipping():
    result = lockstep.diff(clipped_layers, partial(clipped_layers, limit=0.02))
    assert (result.first_divergence.step, result.causes) == (1, ["gradient-clipping"]), str(result)


@pytest.mark.parametrize("shape", [(), (1,), (50,), (7, 9), (5, 3, 4), (1, 40)])
def test_a_fingerprint_does_not_depend_on_its_blocks(monkeypatch, shape):
    tensor = np.random.default_rng(0).normal(size=shape)
    whole = fingerprints.fingerprint(tensor)
    monkeypatch.setattr(fingerprints, "BLOCK_ELEMENTS", 10)
    parts = fingerprints.fingerprint(tensor)
    assert parts.sums == pytest.approx(whole.sums)
    assert parts.order == pytest.approx(whole.order)
    assert (parts.shape, parts.nonzero) == (list(shape), tensor.size)
    assert parts.is_constant == (tensor.size == 1)
    assert whole.sums[1, 2] == pytest.approx((tensor**3).sum())
