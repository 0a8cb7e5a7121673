"""Lengths of tensors and of their differences, taken from sketches.

Every table has a row per step, and a column for the loss and for each tensor.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lockstep.checking.power import recent_most
from lockstep.recording.sketch import sketch
from lockstep.recording.values import Recording
from lockstep_spec import MOMENTUM, Array

BLOCK_VALUES = 1 << 20  # read at a time, so that memory does not grow with the steps
LEAST_AHEAD, ROWS_AHEAD = 3, 5  # so that a median passes over one or two odd steps
PARALLEL = 1e-4  # the sine between two gradients that are the same but for a factor
MOST_DECAY = 0.01  # of a tensor in one step: a rate of 0.1, times a strength of 0.1


class Apart(NamedTuple):
    """How far runs lie apart. It is infinite where a value is missing or not finite."""

    step: Array
    """In that step's loss and update."""
    total: Array
    """In all updates so far, where a fault that hides in each step's rounding adds up."""
    fresh: Array
    """In the update, less what momentum carries over from the last. A kink leaves no trail here."""

    @classmethod
    def of_steps(cls, step: Array) -> "Apart":
        """The most that errors of these sizes in single steps can come to."""
        return cls(step, np.cumsum(step, axis=0), (1 + MOMENTUM) * recent_most(step, 2))


class Moves(NamedTuple):
    """How far each step went."""

    whole: Array
    net_of_decay: Array
    fresh: Array


def apart(base: Recording, *others: Recording, steps: int) -> Apart:
    """Of the others' differences from the base, added up."""

    def differences(rows: slice) -> Array:
        return np.sum([other.table[rows] - base.table[rows] for other in others], axis=0)

    tables = np.full((len(Apart._fields), steps, len(base.spans)), np.inf)
    known = min(steps, len(base), *(len(o) * (o.spans == base.spans) for o in others))
    with np.errstate(all="ignore"):
        for rows, total, step, fresh in _changes(base, known, differences, start=0):
            step[:, 0] = fresh[:, 0] = total[:, 0]  # a loss has no update
            tables[:, rows] = [_lengths(view, base) for view in (step, total, fresh)]
    return Apart(*np.where(np.isnan(tables), np.inf, tables))


def sizes(run: Recording) -> Array:
    table = np.empty((len(run), len(run.spans)))
    for rows in _blocks(run, len(run)):
        table[rows] = _lengths(run.table[rows], run)
    return table


def moves(run: Recording, start: Mapping[str, Array]) -> Moves:
    """Without a tensor's start, its second step stands for its first."""
    tables = np.empty((len(Moves._fields), len(run), len(run.spans)))
    first = _sketched(run, start)
    with np.errstate(all="ignore"):
        for rows, after, updates, fresh in _changes(run, len(run), run.table.__getitem__, first):
            decay = [
                _decay(after[:, span] - updates[:, span], updates[:, span]) for span in run.spans
            ]
            views = updates, updates + np.hstack(decay), fresh
            tables[:, rows] = [_lengths(view, run) for view in views]
    tables[:, :1] = np.where(np.isnan(tables[:, :1]), tables[:, :2][:, -1:], tables[:, :1])
    tables[:, :, 0] = 0  # a loss has no update
    return Moves(*np.nan_to_num(tables))


def turn(base: Recording, other: Recording, start: Mapping[str, Array], row: int) -> Array:
    """How far each tensor lies from every mixture of its start and the base's. 0 if unknown."""
    found = np.zeros(len(base.spans))
    rows = _sketched(base, start), base.table[row], other.table[row]
    for column, (first, true, own) in _finite_columns(base, *rows):
        found[column] = _left_over(own - true, first, true - first)
    return found


def is_only_rescaled(
    base: Recording, other: Recording, start: Mapping[str, Array], row: int
) -> Array:
    """Whether a multiple of the update fits a step's error far better than one of the tensor."""
    first, found = _sketched(base, start), np.zeros(len(base.spans), bool)
    true, own = (run.table[row] - (run.table[row - 1] if row else first) for run in (base, other))
    for column, (error, update, tensor) in _finite_columns(base, own - true, true, base.table[row]):
        beside_update = max(_left_over(error, update), PARALLEL * float(np.linalg.norm(error)))
        found[column] = _left_over(error, tensor) > 2 * beside_update
    return found


def gradient_gaps(base: Recording, other: Recording, row: int) -> dict[str, float]:
    """As a share of the base's gradient, for each tensor of which both runs showed one."""
    if base.gradients is None or other.gradients is None or row >= min(len(base), len(other)):
        return {}
    true, own = base.gradients[row : row + 1], other.gradients[row : row + 1]
    with np.errstate(all="ignore"):
        gaps = (_lengths(own - true, base) / _lengths(true, base))[0, 1:].tolist()
    return {name: gap for name, gap in zip(base.shapes, gaps, strict=True) if np.isfinite(gap)}


def gradient_turns(base: Recording, other: Recording, steps: int) -> Array:
    """The sine of the angle between two runs' gradients. NaN where either showed none.

    Their lengths are left out, since frameworks clip and average at other places.
    """
    table = np.full((steps, len(base.spans)), np.nan)
    if base.gradients is None or other.gradients is None:
        return table
    for rows in _blocks(base, min(steps, len(base), len(other))):
        for column, span in enumerate(base.spans):
            with np.errstate(all="ignore"):
                blocks = base.gradients[rows, span], other.gradients[rows, span]
                true, own = (b / np.linalg.norm(b, axis=1, keepdims=True) for b in blocks)
            across = own - (own * true).sum(axis=1, keepdims=True) * true
            table[rows, column] = np.linalg.norm(across, axis=1)
    return table


def median_ahead(table: Array) -> Array:
    """Over each row and the next few, or over the last few. NaN in too short a table."""
    if len(table) < LEAST_AHEAD:
        return np.full_like(table, np.nan)
    windows = sliding_window_view(table, min(ROWS_AHEAD, len(table)), axis=0)
    return np.median(windows, axis=-1)[np.minimum(np.arange(len(table)), len(windows) - 1)]


def _finite_columns(run: Recording, *rows: Array) -> Iterator[tuple[int, Array]]:
    """Each quantity's place, and its part of these rows of the run's table."""
    table = np.array(rows)
    for column, span in enumerate(run.spans):
        if np.isfinite(table[:, span]).all():
            yield column, table[:, span]


def _left_over(values: Array, *directions: Array) -> float:
    units = [own / length for own in directions if (length := np.linalg.norm(own))]
    basis = np.linalg.qr(np.transpose(units)).Q if units else np.zeros((len(values), 0))
    return float(np.linalg.norm(values - basis @ (basis.T @ values)))


def _sketched(run: Recording, tensors: Mapping[str, Array]) -> Array:
    """As a row of the run's table, which is NaN for those that are missing."""
    row = np.full(run.table.shape[1], np.nan)
    for tensor, span in zip(run.tensors, run.spans[1:], strict=True):
        if tensor.name in tensors:
            row[span] = sketch(tensors[tensor.name])
    return row


def _changes(
    run: Recording, steps: int, read: Callable[[slice], Array], start: Array | float
) -> Iterator[tuple[slice, Array, Array, Array]]:
    """Blocks of values, with each step's change, and that change less the last one's momentum."""
    last, last_change = np.broadcast_to(start, run.table.shape[1]), np.zeros(run.table.shape[1])
    for rows in _blocks(run, steps):
        values = read(rows)
        change = values - np.vstack([last, values[:-1]])
        fresh = change - MOMENTUM * np.vstack([last_change, change[:-1]])
        last, last_change = values[-1], change[-1].copy()
        yield rows, values, change, fresh


def _decay(before: Array, updates: Array) -> Array:
    """The part of each update that only shrinks the tensor. One number cannot show any."""
    share = -(before * updates).sum(axis=1, keepdims=True) / (before**2).sum(axis=1, keepdims=True)
    return np.where((before.shape[1] > 1) & (share > 0) & (share < MOST_DECAY), share, 0) * before


def _blocks(run: Recording, steps: int) -> Iterator[slice]:
    length = BLOCK_VALUES // run.table.shape[1] + 1
    return (slice(first, min(first + length, steps)) for first in range(0, steps, length))


def _lengths(block: Array, run: Recording) -> Array:
    with np.errstate(all="ignore"):
        return np.column_stack([np.hypot.reduce(block[:, s], axis=1, initial=0) for s in run.spans])
