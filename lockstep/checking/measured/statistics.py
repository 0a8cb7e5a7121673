"""The mistakes in a normalisation's running statistics.

Each step moves one by momentum · (the batch's statistic − its own value). At equal parameters both
sides have the same batch statistic, so their moves show all that differs.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lockstep.checking.causes import against_reference, both_sides
from lockstep.checking.judge import names_of
from lockstep.checking.locating.names import settings_of
from lockstep.checking.measured.inquiry import Inquired
from lockstep.checking.measured.optimizers.replay import CLEARLY_BETTER
from lockstep.findings import Diagnosis
from lockstep.recording.fingerprints import distance, fingerprint
from lockstep.recording.traces import Operation
from lockstep.recording.values import Recording
from lockstep_spec import Array, shards

IS_STATISTIC = re.compile(r"(mean|var|variance)$")
LEAST_ELEMENTS = 4  # to fit two numbers to
SAME_MOVE = 1e3  # units of round-off on the statistic
SAME_FACTOR = 1e-5
SAME_VALUES = 1e-6


@dataclass(frozen=True)
class _Fit:
    """The port's move is `factor` times the reference's, plus `extra` times the statistic."""

    name: str
    factor: float
    extra: float


def in_statistics(inquired: Inquired, passes_agree: bool) -> Iterator[Diagnosis]:
    """After a fault in the forward pass the batch's statistics differ, as a scaled input's do."""
    fits = list(_fits(inquired))
    scaled = {fit.name: fit.factor for fit in fits if not fit.extra and fit.factor > 0}
    if not passes_agree:
        yield from _in_settings(inquired)
        fits = [fit for fit in fits if _its_mean(fit.name) not in scaled]
    elif scaled:
        factor = next(iter(scaled.values()))
        yield against_reference(
            "norm-momentum", f"in {names_of(scaled)}: {_momenta(inquired, factor)}", factor
        )
    for fit in (fit for fit in fits if fit.extra and not fit.name.endswith("mean")):
        ratio = fit.factor / scaled.get(_its_mean(fit.name), 1)
        count = 1 + 1 / (max(ratio, 1 / ratio) - 1)  # since n / (n − 1) is the correction
        is_whole = abs(count - round(count)) <= SAME_FACTOR * count**2
        if count >= 2 and is_whole and 0 < fit.extra / (ratio - 1) <= 1 + SAME_FACTOR:
            kinds = [f"divides by {count:,.0f}", f"divides by {count - 1:,.0f}"]
            said = both_sides(*(kinds if ratio > 1 else reversed(kinds)))
            yield against_reference("norm-variance", f"in {fit.name}: {said}")
            return


def writer_of(run: Recording) -> Operation | None:
    """The operation that gave a wrong statistic its value."""
    if not (run.trace and run.samples):
        return None
    for own in map(fingerprint, run.samples.whole_after.values()):
        for value in run.trace.asides:
            if not own.is_whole and distance(own, value.fingerprint) <= SAME_VALUES:
                return value.operation
    return None


def _fits(inquired: Inquired) -> Iterator[_Fit]:
    """Of each statistic, at the first step at which the sides move it apart."""
    own, true = (side.given.until(inquired.equal_steps) for side in inquired.seen)
    allowed = (
        SAME_MOVE * inquired.format.unit * true.length(np.abs(true.before) + np.abs(true.updates))
    )
    differs = true.length(own.updates - true.updates) > allowed + SAME_VALUES * true.length(
        true.updates
    )
    spans = shards.ranges(true.sizes.tolist())
    for column, (tensor, span) in enumerate(zip(inquired.tensors, spans, strict=True)):
        rows = np.flatnonzero(differs[:, column])
        if rows.size and IS_STATISTIC.search(tensor.name) and tensor.size >= LEAST_ELEMENTS:
            moves = own.updates[rows[0], span], true.updates[rows[0], span]
            if (fit := _fit(tensor.name, *moves, true.before[rows[0], span])) is not None:
                yield fit


def _fit(name: str, own: Array, true: Array, before: Array) -> _Fit | None:
    for basis in np.transpose([true, 0 * before]), np.transpose([true, before]):
        numbers = np.linalg.lstsq(basis, own)[0] if np.isfinite([*basis.T, own]).all() else [0, 0]
        if np.linalg.norm(own - basis @ numbers) < CLEARLY_BETTER * np.linalg.norm(own - true):
            return _Fit(name, float(numbers[0]), float(numbers[1]) * bool(basis[:, 1].any()))
    return None


def _its_mean(variance: str) -> str:
    return re.sub("var(iance)?$", "mean", variance)


def _in_settings(inquired: Inquired) -> Iterator[Diagnosis]:
    """A momentum that a layer ran with in the port, and no layer in the reference."""
    own, true = map(_batch_weights, (inquired.port, inquired.reference))
    for module, weight in own.items() if true else ():
        if not np.isclose(weight, list(true.values()), SAME_FACTOR).any():
            usual = Counter(true.values()).most_common(1)[0][0]
            said = f"in {module}: " * bool(module) + _both_weights(usual, weight)
            yield against_reference("norm-momentum", said, weight / usual)
            return


def _batch_weights(run: Recording) -> dict[str | None, float]:
    """Of the normalisations that were in training mode, by their layers."""
    operations = (value.operation for value in run.trace.values) if run.trace else ()
    training = (own for own in operations if settings_of(own).get("training"))
    return {own.module: weight for own in training if (weight := _batch_weight(run, own))}


def _batch_weight(run: Recording, operation: Operation | None) -> float | None:
    """PyTorch's momentum is the batch's weight, and that of Keras and Flax is the rest."""
    if not (run.trace and operation and (momentum := settings_of(operation).get("momentum"))):
        return None
    return momentum if run.trace.framework == "torch" else 1 - momentum


def _momenta(inquired: Inquired, factor: float) -> str:
    for run, to_references in (inquired.reference, 1.0), (inquired.port, 1 / factor):
        if weight := _batch_weight(run, writer_of(run)):
            return _both_weights(to_references * weight, to_references * weight * factor)
    return f"the port weighs each batch {factor:.4g} times as much"


def _both_weights(true: float, own: float) -> str:
    return both_sides(*(f"weighs each batch by {weight:.4g}" for weight in (true, own)))
