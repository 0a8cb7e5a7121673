"""Lengths of tensors and of their differences, taken from sketches.

Every table has a row per step, and a column for the loss and for each tensor.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from lockstep.recording.sketch import sketch
from lockstep.recording.values import Recording
from lockstep_spec import Array

BLOCK_VALUES = 1 << 20  # read at a time, so that memory does not grow with the steps
MOST_DECAY = 0.01  # of a tensor in one step: a rate of 0.1, times a strength of 0.1


class Apart(NamedTuple):
    """How far runs lie apart. It is infinite where a value is missing or not finite."""

    step: Array
    """In that step's loss and update."""
    total: Array
    """In all updates so far."""


def apart(base: Recording, *others: Recording, steps: int) -> Apart:
    """Of the others' differences from the base, added up."""
    tables = np.full((2, steps, len(base.spans)), np.inf)
    known = min(steps, len(base), *(len(o) * (o.spans == base.spans) for o in others))
    last = np.zeros(base.table.shape[1])
    with np.errstate(all="ignore"):
        for rows in _blocks(base, known):
            total = np.sum([other.table[rows] - base.table[rows] for other in others], axis=0)
            step, last = np.diff(total, axis=0, prepend=last[None]), total[-1]
            step[:, 0] = total[:, 0]
            tables[:, rows] = _lengths(step, base), _lengths(total, base)
    return Apart(*np.where(np.isnan(tables), np.inf, tables))


def sizes(run: Recording) -> Array:
    table = np.empty((len(run), len(run.spans)))
    for rows in _blocks(run, len(run)):
        table[rows] = _lengths(run.table[rows], run)
    return table


def moves(run: Recording, start: Mapping[str, Array], net_of_decay: bool = False) -> Array:
    """How far each step went. Without a tensor's start, its second step stands for its first."""
    table = np.empty((len(run), len(run.spans)))
    last = np.full(run.table.shape[1], np.nan)
    for tensor, span in zip(run.tensors, run.spans[1:], strict=True):
        if tensor.name in start:
            last[span] = sketch(start[tensor.name].astype(float))
    with np.errstate(all="ignore"):
        for rows in _blocks(run, len(run)):
            before = np.vstack([last, run.table[rows][:-1]])
            updates, last = run.table[rows] - before, run.table[rows][-1]
            for span in run.spans[1:] if net_of_decay else ():
                updates[:, span] += _decay(before[:, span], updates[:, span])
            table[rows] = _lengths(updates, run)
    table[:1] = np.where(np.isnan(table[:1]), table[:2][-1:], table[:1])
    table[:, 0] = 0  # a loss has no update
    return np.nan_to_num(table)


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
