"""The line at which a logistic-regression port parts from the NumPy backend's model."""

import inspect
from collections.abc import Callable
from itertools import islice

import numpy as np

from impl_numpy import model
from lockstep.checking.locating.places import in_the_update
from lockstep.checking.locating.search import TOLERANCES, Search
from lockstep.checking.locating.twins import Side as TracedSide
from lockstep.checking.logistic.replay import Trial
from lockstep.findings import Finding
from lockstep.recording.fingerprints import fingerprint
from lockstep.recording.formats import Format
from lockstep.recording.plan import Plan
from lockstep.recording.samples import Inquiry
from lockstep.recording.traces import Line, Operation, Trace, Value
from lockstep.running.side import Side
from lockstep_spec import Array
from lockstep_spec.shards import subset

IN_NO_PASS = {"loss-after-update", "initial-values", "lower-precision"}
"""These causes change a loss, but no operation is to blame."""
IN_THE_GRADIENT = {"kink-at-zero", "clipped-probability", "saturated-sigmoid", "exp-overflow"}
"""With any other, a gradient that differs in its last digits would take the blame."""


def located(
    finding: Finding, side: Side, trial: Trial, format: Format, is_in_loss: bool
) -> Finding:
    """`trial` goes wrong at the step that the finding names."""
    case, step = trial.case, finding.agree_through_step + 1
    if step > len(trial.recording) or IN_NO_PASS.intersection(finding.causes) or not side.alive:
        return finding
    plan = Plan(step, case.shapes, inquiry=Inquiry(step, []))
    trace = side.record(case.problem, case.recipe, plan).trace
    if not (trace and trace.losses):
        return finding
    with np.errstate(all="ignore"):
        port, _ = TracedSide.pair(trace, _true_trace(trial, step))
        search = Search(port, TOLERANCES[format], port.other.values[0].fingerprint.shape[0])
        is_in_gradient = not finding.causes or IN_THE_GRADIENT.intersection(finding.causes)
        parting = search.forward() if is_in_loss else search.backward() if is_in_gradient else None
    if parting:
        return finding.with_evidence(fault_in=parting.fault_in, location=search.location(parting))
    update = in_the_update(trace.update, None, is_statistic=False, blames_settings=False)
    return finding if is_in_loss else finding.with_evidence(location=update)


def _true_trace(trial: Trial, step: int) -> Trace:
    """The step from the port's own parameters, with the values that a port usually has too."""
    recipe, values = trial.case.recipe, list[Value]()
    rows = next(islice(recipe.selections(trial.case.n_rows), step - 1, None))
    batch, before = subset(trial.case.problem, rows), trial.before.value[step - 1]

    def add(
        by: Callable[..., object], result: Array, *inputs: int, slopes: Array | None = None
    ) -> int:
        source, first = inspect.getsourcelines(by)
        operation = Operation(by.__name__, Line(model.__file__, first + len(source) - 1))
        is_learned = any(values[own].is_learned for own in inputs) or np.shares_memory(
            result, before
        )
        prints = fingerprint(result), None if slopes is None else fingerprint(slopes)
        values.append(
            Value(operation, list(inputs), len(values), is_learned, not inputs, *prints, None)
        )
        return len(values) - 1

    loss_of, given = model.LOSSES[recipe.loss], (batch.features, before[:-1], before[-1:])
    z = model.logits(*given)
    losses, slopes = loss_of(z, batch.labels)
    features, weights, bias = (add(model.logits, own) for own in given)
    slopes, p = slopes / len(z), model.sigmoid(z)
    products = add(model.logits, z - before[-1], features, weights, slopes=slopes)
    logits = add(model.logits, z, products, bias, slopes=slopes)
    probabilities = add(model.sigmoid, p, logits, slopes=slopes / (p * (1 - p)))
    labels = add(loss_of, batch.labels)
    each = add(loss_of, losses, probabilities, labels, slopes=np.full(len(z), 1 / len(z)))
    mean = add(model.objective, losses.mean(), each, slopes=np.ones(()))
    penalised = losses.mean() + recipe.l2 / 2 * before[:-1] @ before[:-1]
    total = (
        add(model.objective, penalised, mean, weights, slopes=np.ones(())) if recipe.l2 else mean
    )
    return Trace("numpy", values, [total])
