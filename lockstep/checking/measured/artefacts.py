"""Differences that widening has made, and that the code as written does not have."""

import numpy as np

from lockstep.checking.measured import lengths
from lockstep.checking.measured.examination import Examination
from lockstep.checking.precision import computed_in
from lockstep.recording.formats import FLOAT32
from lockstep.recording.values import Recording
from lockstep_spec import Array

FAR_MORE = 3
ALONG = 0.99  # the cosine between a tensor and an error that only scales it
LEAST_ELEMENTS = 3  # to show that


def is_artefact(wide: Examination, reference: Recording, port: Recording) -> bool:
    """Of the first wrong step. `reference` and `port` are the runs as they are written."""
    comparison, row = wide.comparison, wide.finding.agree_through_step
    if comparison is None or row >= len(comparison):
        return False
    wrong, sizes = comparison.shares[row] > 1, lengths.sizes(wide.base.until(row + 1))[row]
    is_ours = _moved_one_side(wide, reference, port, sizes) | _is_rounded_decay(wide, sizes)
    return bool(2 * is_ours[wrong].sum() > wrong.sum())


def _moved_one_side(
    wide: Examination, reference: Recording, port: Recording, sizes: Array
) -> Array:
    """Whether the sides are closer as written, and widening has moved one far more than the other.

    A real fault that narrow weights round away is closer as written too, but moves neither far.
    """
    row = wide.finding.agree_through_step

    def apart(one: Recording, other: Recording) -> Array:
        return lengths.apart(one, other, steps=row + 1).step[row]

    units = [
        [computed_in(run).unit, *(tensor.format.unit for tensor in run.tensors)]
        for run in (reference, port)
    ]
    less, more = np.sort([apart(wide.base, reference), apart(wide.port, port)], axis=0)
    is_closer = apart(reference, port) < apart(wide.base, wide.port) / 2
    return is_closer & (more > FAR_MORE * (less + np.max(units, axis=0) * sizes))


def _is_rounded_decay(wide: Examination, sizes: Array) -> Array:
    """Whether a tensor is only scaled, by no more than rounding 1 − rate·decay to float32 does.

    A gain that grows evenly has its updates nearly along itself, so another rate must be ruled out.
    """
    base, row = wide.base, wide.finding.agree_through_step
    true, errors = base.table[row], wide.port.table[row] - base.table[row]
    apart = lengths.apart(base, wide.port, steps=row + 1).total[row]
    along = np.array([abs(true[span] @ errors[span]) for span in base.spans])
    can_show = np.array([span.stop - span.start >= LEAST_ELEMENTS for span in base.spans])
    most = (row + 1) * FLOAT32.unit / 2 * sizes
    has_other_rate = lengths.is_only_rescaled(base, wide.port, wide.reference.start, row)
    return can_show & (along > ALONG * apart * sizes) & (apart < most) & ~has_other_rate
