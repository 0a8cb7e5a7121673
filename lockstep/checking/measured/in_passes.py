"""The mistakes in the data and the forward pass that a step's traces confirm."""

import re
from collections.abc import Iterator

import numpy as np

from lockstep.checking.causes import against_reference, both_sides
from lockstep.checking.locating.names import family
from lockstep.checking.locating.parting import Parting
from lockstep.checking.locating.search import Search
from lockstep.checking.locating.twins import Side, Whole
from lockstep.checking.measured import modes
from lockstep.checking.measured.inquiry import Inquired
from lockstep.checking.measured.mistakes import loss_factor
from lockstep.checking.measured.randomness import other_rates
from lockstep.findings import Diagnosis
from lockstep.recording.fingerprints import Fingerprint, distance, joined
from lockstep.recording.traces import Operation, Trace
from lockstep.wording import listing

LAST_VALUES = 6  # before the loss, of which one has a gradient for each token
SHARES_SHOWN = 4
SAME_LOSS = 1e-5
LEAST_LOSSES = 3  # to fit a factor to
SAME_RATIO = 1e-4  # as a share of its distance from 1


def at_the_parting(inquired: Inquired, search: Search, parting: Parting) -> Iterator[Diagnosis]:
    if parting.port is None or parting.reference is None:
        return
    own, true = search.port.values[parting.port], search.port.other.values[parting.reference]
    if parting.fault_in == "data":
        detail = "the same values in another order"
        if parting.inputs:
            sides = zip((search.port, search.port.other), parting.inputs, strict=True)
            detail = _two_batches(*(side.wholes(at)[-1].fingerprint for side, at in sides))
        yield against_reference("different-data", detail)
    if parting.fault_in == "forward pass":
        yield from modes.at_the_parting(inquired, own.operation, true.operation)
        yield from _dropout_on_one_side(inquired, parting, own.operation, true.operation)
        yield from _mean_of_means(search)


def scaled_loss(inquired: Inquired) -> Iterator[Diagnosis]:
    """Over the steps that began at equal parameters, of which a warm-up leaves enough."""
    own, true = (run.losses[: inquired.equal_steps] for run in (inquired.port, inquired.reference))
    ratios = own / true
    if len(set(true)) >= LEAST_LOSSES and np.ptp(ratios) < SAME_RATIO * abs(ratios[0] - 1):
        rows = inquired.examination.reference.batch_rows
        yield from loss_factor(ratios[0], rows, SAME_LOSS, is_steady=True)


def other_reduction(inquired: Inquired) -> Iterator[Diagnosis]:
    """From the traces, since another fault leaves the two losses in no plain ratio."""
    own, true = inquired.port.trace, inquired.reference.trace
    rows = inquired.examination.reference.batch_rows
    if own and true and (_reduction(own, rows), _reduction(true, rows)) == ("sum", "mean"):
        yield against_reference("sum-not-mean", both_sides("averages its losses", "adds them up"))


def _reduction(trace: Trace, batch_rows: int) -> str | None:
    """What a step's one loss is of its rows' losses."""
    if len(trace.losses) != 1:
        return None
    value = trace.values[trace.losses[0]]
    total = value.fingerprint.sums[1, 0]
    while value.fingerprint.size == 1:
        if reduction := value.operation.settings.get("reduction"):  # one of PyTorch's losses
            return reduction if np.isclose(value.fingerprint.sums[1, 0], total) else None
        inputs = [trace.values[own] for own in value.inputs if trace.values[own].is_learned]
        if len(inputs) != 1:
            return None
        value = inputs[0]
    if (rows := value.fingerprint).shape[0] != batch_rows:  # such as a loss and a penalty
        return None
    kinds = {"sum": rows.sums[1, 0], "mean": rows.sums[1, 0] / rows.size}
    return next((kind for kind, own in kinds.items() if np.isclose(own, total)), None)


def crossing(trace: Trace) -> int | None:
    """The operation that pairs each of a column of outputs with each of a row of labels."""
    for place, value in enumerate(trace.values):
        inputs = [trace.values[source] for source in value.inputs]
        if len(inputs) == 2 and inputs[0].is_learned != inputs[1].is_learned:
            one, other = (own.fingerprint for own in inputs)
            shapes = sorted(([1, *own.shape][-2:] for own in (one, other)), reverse=True)
            is_product = re.search("matmul|dot|mm|linear|outer|dense", value.operation.name.lower())
            is_crossed = shapes == [[one.size, 1], [1, one.size]] and one.size == other.size > 1
            if is_crossed and not is_product:
                return place
    return None


def is_right_if_aligned(trace: Trace, place: int, true_loss: float) -> bool:
    """Whether the reference's loss is the usual error of those outputs, each with its own label."""
    one, other = (trace.values[source].elements for source in trace.values[place].inputs)
    if one is None or other is None:
        return False
    squares = np.mean((one - other) ** 2)
    losses = np.array([squares, squares / 2, np.abs(one - other).mean()])
    return bool((np.abs(losses - true_loss) <= SAME_LOSS * abs(true_loss)).any())


def _two_batches(own: Fingerprint, true: Fingerprint) -> str:
    if own.size != true.size:
        return both_sides(*(f"has {batch.size:,} values" for batch in (true, own)))
    return both_sides(_spread(true), _spread(own))


def _spread(own: Fingerprint) -> str:
    mean = own.sums[1, 0] / own.size
    spread = np.sqrt(max(0, own.sums[0, 1] / own.size - mean**2))
    return f"has a mean of {mean:.4g} and a spread of {spread:.4g}"


def _dropout_on_one_side(
    inquired: Inquired, parting: Parting, own: Operation, true: Operation
) -> Iterator[Diagnosis]:
    """Where both sides have the same rates, and one has them in more layers."""
    if parting.how not in ("reference lacks", "port lacks", "port skips"):
        return
    is_the_ports, examination = parting.how == "reference lacks", inquired.examination
    extra, runs = own, (examination.port, examination.base)
    if not is_the_ports:
        extra, runs = true, runs[::-1]
    # A dropout that only lacks its scale looks the same in a trace, but masks as many values.
    more, fewer = (sum(mask.values for mask in run.masks) for run in runs)
    if family(extra) == "dropout" and more > fewer and not other_rates(*runs):
        said = "has none there", f"has dropout in {extra.module or 'its forward pass'}"
        yield against_reference("dropout-rate", both_sides(*(said if is_the_ports else said[::-1])))


def _mean_of_means(search: Search) -> Iterator[Diagnosis]:
    """Weighted by its share of the tokens, each micro-batch's gradient is the other side's."""
    for name, side in ("port", search.port), ("reference", search.port.other):
        for whole, twin in list(_last_twins(side, search.tolerance))[-LAST_VALUES:]:
            pieces = [own for place in whole.members if (own := side.values[place].gradient)]
            counts = np.array([piece.nonzero for piece in pieces])
            weighted = joined([piece.times(n) for piece, n in zip(pieces, counts, strict=True)])
            as_it_is, mended = (
                _is_multiple(own, twin, search) for own in (joined(pieces), weighted)
            )
            if mended and not as_it_is:
                shares = listing((f"{share:.0%}" for share in counts / counts.sum()), SHARES_SHOWN)
                said = f"the {name} weighs {len(counts)} alike, which hold {shares} of the tokens"
                yield against_reference("mean-of-means", said)
                return


def _last_twins(side: Side, tolerance: float) -> Iterator[tuple[Whole, Fingerprint]]:
    for whole in sorted(side.together.values(), key=lambda own: own.members[-1]):
        if whole.gradient and whole.is_telling and side.is_activation(whole.members[0]):
            gradients = [twin.gradient for twin in side.twins(whole, tolerance) if twin.gradient]
            yield from ((whole, gradient) for gradient in gradients[:1])


def _is_multiple(own: Fingerprint, other: Fingerprint, search: Search) -> bool:
    factor = other.sums[0, 0] / own.sums[0, 0]
    return distance(own.times(factor), other) <= search.gradient_tolerance
