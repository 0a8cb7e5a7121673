"""The pass over the data: every step's summed loss and gradient, at the candidate's parameters.

The error bounds hold for any order of summing. The data is read in blocks, and steps that share
their rows share one matrix product.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from lockstep.checking.logistic.bounded import Bounded, growth
from lockstep.checking.logistic.rows import Block, RowRule, unit_of
from lockstep.recording.formats import Format
from lockstep_spec import Array, Problem, Rows, count
from lockstep_spec.recipe import indices

BLOCK_VALUES = 1 << 15  # rows × steps at a time, so that the temporaries stay in cache
GATHERED_VALUES = 1 << 19  # rows × features at a time
SHARED_VALUES = 2000  # rows × features from which a batch that recurs gets its own product
STEPS_AT_ONCE = 256  # enough for a matrix product to run at full speed
EXTRA_OPERATIONS = 4  # around a sum: casting an input, a product, scaling, and one to spare


@dataclass(frozen=True)
class Summing:
    """How rows become sums."""

    rule: RowRule
    format: Format
    row_weights: Callable[[int], Array] | None = None
    """How often each row of a batch of the given size counts."""
    narrowing: Mapping[str, Format] = field(default_factory=dict)
    """The values that a suspected mistake passes through a narrower format, by name."""

    def cast(self, site: str, exact: Array) -> Array:
        return self.narrowing[site].round(exact) if site in self.narrowing else exact

    def narrow(self, site: str, values: Bounded) -> Bounded:
        return values.narrowed(self.narrowing[site]) if site in self.narrowing else values

    def narrow_gradient(self, site: str, totals: Bounded) -> Bounded:
        """The weights' gradient comes out of the narrow product. The bias's may or may not."""
        if site not in self.narrowing:
            return totals
        cast = self.narrow(site, totals)
        cast.error[:, -1] += np.abs(cast.value - totals.value)[:, -1] + totals.error[:, -1]
        return cast.where(np.arange(totals.value.shape[1]) == 0, *totals)


def sums(problem: Problem, batches: Iterable[Rows], points: Bounded, how: Summing) -> Bounded:
    """A row per step: the summed loss, then the summed gradient for the weights and the bias."""
    steps, parameters = points.value.shape
    totals = np.zeros((2, steps, 1 + parameters))
    for numbers, rows in _groups(islice(batches, steps), len(problem.labels), parameters):
        # Arrays below are (groups, rows, steps): one group for a full batch, else one step each.
        at = Bounded(*(np.swapaxes(part[numbers], 1, 2) for part in points))
        size = count(rows) if isinstance(rows, slice) else rows.shape[1]
        mean_label = problem.labels[rows].mean(axis=-1, dtype=np.float64).reshape(-1, 1, 1)
        counts = how.row_weights(size)[:, None] if how.row_weights else None
        for part, features, labels in _blocks(problem, rows, size, numbers.shape[1]):
            share = None if counts is None else counts[part]
            totals[:, numbers] += _block_sums(features, labels, mean_label, share, at, size, how)
    return Bounded(*totals)


def _groups(batches: Iterable[Rows], n_rows: int, parameters: int) -> Iterator[tuple[Array, Rows]]:
    """Step numbers (groups, steps) with their rows: one slice, or indices (groups, rows)."""
    same_rows: dict[tuple[int, int], list[int]] = defaultdict(list)
    same_size: dict[int, list[tuple[int, Array]]] = defaultdict(list)

    def stacked(size: int) -> tuple[Array, Rows]:
        numbers, rows = zip(*same_size.pop(size), strict=True)
        return np.array(numbers)[:, None], np.array(rows)

    for number, rows in enumerate(batches):
        size = count(rows)
        if isinstance(rows, slice) and (size == n_rows or size * parameters >= SHARED_VALUES):
            same_rows[rows.start, rows.stop].append(number)
            continue
        same_size[size].append((number, indices(rows)))
        if len(same_size[size]) * size * parameters >= GATHERED_VALUES:
            yield stacked(size)
    yield from map(stacked, list(same_size))
    for ends, numbers in same_rows.items():
        for first in range(0, len(numbers), STEPS_AT_ONCE):
            yield np.array([numbers[first : first + STEPS_AT_ONCE]]), slice(*ends)


def _blocks(
    problem: Problem, rows: Rows, size: int, steps: int
) -> Iterator[tuple[slice, Array, Array]]:
    length = max(1, min(BLOCK_VALUES // steps, GATHERED_VALUES // problem.features.shape[1]))
    for first in range(0, size, length):
        part = slice(first, first + length)
        if isinstance(rows, slice):
            features, labels = problem.features[rows][None, part], problem.labels[rows][None, part]
        else:
            features, labels = problem.features[rows[:, part]], problem.labels[rows[:, part]]
        yield part, np.asarray(features, np.float64), np.asarray(labels, np.float64)[..., None]


def _block_sums(
    features: Array,
    labels: Array,
    mean_label: Array,
    counts: Array | None,
    at: Bounded,
    size: int,
    how: Summing,
) -> Array:
    """Values and errors, each (groups, steps, 1 + parameters)."""
    unit, tiny = unit_of(how.format), how.format.tiny
    forward = how.cast("features", features)
    features = how.cast("features again", features)
    magnitudes = np.abs(features)
    terms = how.rule(Block(_logits(forward, magnitudes, at, how), labels, mean_label, how.format))

    long_sum = growth(size + EXTRA_OPERATIONS, unit)

    def summand(term: Bounded, term_size: Array) -> Bounded:
        bounded = Bounded(term.value, term.error + long_sum * (term_size + term.error) + tiny)
        return bounded if counts is None else bounded.times(counts)

    loss, slope = summand(terms.loss, terms.loss_size), summand(terms.slope, terms.slope_size)
    bias = slope
    if how.narrowing.keys() & {"slopes", "mean slopes"}:
        cast = how.narrow("mean slopes", terms.slope.times(1 / size)).times(size)
        slope = summand(how.narrow("slopes", cast), terms.slope_size)
        # The bias's gradient is no product, so it may be summed from either.
        bias = Bounded(bias.value, bias.error + slope.error + np.abs(slope.value - bias.value))
    weights = np.swapaxes(slope.value, 1, 2) @ features, np.swapaxes(slope.error, 1, 2) @ magnitudes
    columns = zip(loss, weights, bias, strict=True)
    return np.array([np.dstack([a.sum(axis=1), b, c.sum(axis=1)]) for a, b, c in columns])


def _logits(features: Array, magnitudes: Array, at: Bounded, how: Summing) -> Bounded:
    weights = how.narrow("weights", Bounded(*(part[:, :-1] for part in at)))
    bias = how.narrow("bias", Bounded(*(part[:, -1:] for part in at)))
    dot_product = growth(features.shape[2] + EXTRA_OPERATIONS, unit_of(how.format))
    weights, bias = weights.rounded(dot_product), bias.rounded(dot_product)
    product = Bounded(features @ weights.value, magnitudes @ weights.error)
    return how.narrow("logits", how.narrow("product", product).plus(bias))
