"""Newton's method on a backend's loss and gradient.

Standard errors need the curvature anyway. Using it for the steps too makes the fit indifferent to
the columns' scales, so there is no rate to choose, and its last step proves convergence.
"""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, cast

import numpy as np

from impl_numpy import model
from lockstep.fitting.blocks import total_of
from lockstep.fitting.model import logits_of
from lockstep.fitting.solving import solve
from lockstep.tables.coded import Coded, Features, moments_of, numbers_in
from lockstep.wording import listing
from lockstep_spec import Array, InputError, shards

MAX_FEATURES = 5000  # their curvature takes 200 MB, and seconds to solve with
WIDE = 256  # features, from which BLAS shares the curvature among the cores by itself
SAMPLE_ROWS_PER_FEATURE = 1000  # such a sample's fit is a step or two from the whole one
MAX_ITERATIONS = 200  # a fit takes about ten, and nearly separable data some dozens
MAX_HALVINGS = 50  # after which a step is below the last bit
TOLERANCES = {"float64": 1e-6, "float32": 1e-5}
"""The fit has converged when the next step would move no logit by this share of 1 + |z|."""
FLAT = 1e-12  # a gain in mean log-likelihood that float64 can just resolve
COLLINEAR = 1e-13  # of the largest eigenvalue of the features' correlations
CLEARLY = 10  # times that, to be clear of a factorisation's own rounding
WIDE_BLOCK_ROWS = 2048  # for a matrix product to run at full speed
SPARE_FEATURES = 10  # so that a sample of narrow data is not tiny
LEAST_STRIDE = 4  # a larger sample would save less than it costs
STILL_MOVING = 1e-3  # of a logit: far above any tolerance
ON_THE_BOUNDARY = 1e-9  # a logit this small is zero but for rounding
INVOLVED = 1e-4  # a column's share in a collinear direction, far above rounding
PULLING = 1e-3  # the same in a separating one, against the strongest column


@dataclass(frozen=True)
class Surface:
    """The objective, summed over all rows, around centred features."""

    features: Features
    labels: Array
    names: list[str]
    """Each feature's column, as the file names it."""
    n_rows: int
    l2: float
    loss: str
    total: Callable[[Array], Array]
    """Sums an array over the processes that each hold some of the rows."""
    largest: Callable[[float], float]

    @cached_property
    def penalty(self) -> Array:
        return np.append(np.full(len(self.names), self.n_rows * self.l2), 0)

    @cached_property
    def gram(self) -> Array:
        return self._moments(lambda rows: np.ones_like(self.labels[rows]))

    def over_rows(self, work: Callable[[slice], Any]) -> Array:
        """The sum of what `work` gives for each block of this process's rows."""
        return total_of(work, *numbers_in(self.features)[0].shape)

    def logits(self, parameters: Array) -> Array:
        logits = np.empty(len(self.labels))

        def fill(rows: slice) -> int:
            logits[rows] = logits_of(self.features[rows], parameters)
            return 0

        self.over_rows(fill)
        return logits

    def sums(self, parameters: Array) -> Array:
        """The NumPy backend's summed loss and gradient, in float64."""

        def of_block(rows: slice) -> Array:
            block = cast(Array, self.features[rows]), self.labels[rows]  # it is only multiplied
            return np.hstack(model.sums(*block, parameters[:-1], parameters[-1], self.loss))

        return self.total(self.over_rows(of_block))

    def curvature(self, logits: Array | None) -> Array:
        """The Hessian at these logits, or at zero. For the squared loss, Gauss-Newton's."""

        def weights_at(z: Array) -> Array:
            small = np.exp(-np.abs(z))
            slope = small / (1 + small) ** 2
            return slope if self.loss == "cross-entropy" else 2 * slope**2

        if logits is None:
            hessian = weights_at(np.zeros(1)) * self.gram
        else:
            hessian = self._moments(lambda rows: weights_at(logits[rows]))
        hessian[np.diag_indices_from(hessian)] += self.penalty
        return hessian

    def _moments(self, weights_of: Callable[[slice], Array]) -> Array:
        """Σ weight·x·xᵀ, with a 1 appended to each row x."""

        def of_block(rows: slice) -> Array:
            block, weights = self.features[rows], weights_of(rows)
            moments = np.empty((len(self.names) + 1,) * 2)
            moments[:-1, :-1] = moments_of(block, weights)
            moments[-1] = moments[:, -1] = np.append(weights @ block, weights.sum())
            return moments

        # A block of codes or of long rows would take less time than adding up its large result.
        if isinstance(self.features, Coded):
            return self.total(of_block(slice(None)))
        if len(self.names) > WIDE:
            blocks = shards.split(len(self.labels), len(self.labels) // WIDE_BLOCK_ROWS + 1)
            return self.total(sum(map(of_block, blocks), np.zeros(1)))
        return self.total(self.over_rows(of_block))

    def movement(self, logits: Array, change: Array) -> float:
        return self._most(lambda rows: np.abs(change[rows]) / (1 + np.abs(logits[rows])))

    def has_a_wrong_row(self, logits: Array) -> bool:
        return bool(
            self._most(lambda rows: logits[rows] * (self.labels[rows] - 0.5) <= ON_THE_BOUNDARY)
        )

    def _most(self, of_rows: Callable[[slice], Array]) -> float:
        own = total_of(lambda rows: of_rows(rows).max(initial=0), len(self.labels), 1, np.maximum)
        return self.largest(float(own))


@dataclass(frozen=True)
class Optimum:
    parameters: Array
    curvature: Array
    converged: bool
    losses: list[float]


def minimise(surface: Surface, sums: Callable[[Array], Array], dtype: str) -> Optimum:
    """Find the optimum. Raises where the data has no single finite one."""
    start = _sample_optimum(surface)
    if start is None and not surface.l2:
        _require_independent(surface)
    tolerance = TOLERANCES[dtype]

    def evaluate(parameters: Array) -> tuple[float, Array]:
        totals, decay = sums(parameters), surface.penalty * parameters
        return totals[0] + decay @ parameters / 2, totals[1:] + decay

    parameters = np.zeros(len(surface.names) + 1) if start is None else start
    logits = surface.logits(parameters)
    loss, gradient = evaluate(parameters)
    curvature = surface.curvature(None if start is None else logits)
    losses, last_movement = [], np.inf
    for _ in range(MAX_ITERATIONS):
        losses.append(float(loss / surface.n_rows))
        step = -solve(curvature, gradient)
        change = surface.logits(step)
        movement = surface.movement(logits, change)
        # Close to the optimum every step is far shorter than the last, until rounding is all
        # that is left.
        if movement <= tolerance or last_movement <= movement <= np.sqrt(tolerance):
            return Optimum(parameters + step, curvature, True, losses)
        if not surface.l2 and movement > STILL_MOVING and -gradient @ step < FLAT * surface.n_rows:
            raise _separable(surface, step, "some rows")  # the logits run on, and gain nothing
        for halvings in range(MAX_HALVINGS):
            share = 0.5**halvings
            new_loss, new_gradient = evaluate(parameters + share * step)
            if new_loss <= loss + tolerance * abs(loss):
                break
        else:
            break
        parameters, logits = parameters + share * step, logits + share * change
        loss, gradient, last_movement = new_loss, new_gradient, movement
        if not (surface.l2 or surface.has_a_wrong_row(logits)):
            raise _separable(surface, parameters, "every row")
        curvature = surface.curvature(logits)
    return Optimum(parameters, curvature, False, losses)


def _sample_optimum(surface: Surface) -> Array | None:
    """A start for tall data. Where a sample has a single optimum, so does the whole."""
    stride = surface.n_rows // (SAMPLE_ROWS_PER_FEATURE * (len(surface.names) + SPARE_FEATURES))
    if stride < LEAST_STRIDE:
        return None
    features, labels = deepcopy(surface.features[::stride]), surface.labels[::stride].copy()
    n_rows = int(surface.total(np.array([len(labels)]))[0])
    sample = replace(surface, features=features, labels=labels, n_rows=n_rows)
    with suppress(InputError):  # a rare level, say, may be missing from the sample
        if (found := minimise(sample, sample.sums, "float64")).converged:
            return found.parameters
    return None


def assess(surface: Surface, parameters: Array, dtype: str, losses: list[float]) -> Optimum:
    """Whether parameters that were reached in another way are the optimum."""
    if len(surface.names) > MAX_FEATURES:
        return Optimum(parameters, np.empty(0), False, losses)
    logits = surface.logits(parameters)
    curvature = surface.curvature(logits)
    step = solve(curvature, surface.sums(parameters)[1:] + surface.penalty * parameters)
    # Where every logit is huge the gradient vanishes too, though there is no optimum.
    informed = np.diag(solve(curvature, surface.gram)).max() * FLAT < 1
    close = surface.movement(logits, surface.logits(step)) <= TOLERANCES[dtype]
    return Optimum(parameters, curvature, bool(informed and close), losses)


def _require_independent(surface: Surface) -> None:
    spread = np.sqrt(np.diag(surface.gram)[:-1])
    spread[spread == 0] = 1
    sums = surface.gram[-1, :-1] / spread  # zero but for rounding, unless this is a sample
    correlations = surface.gram[:-1, :-1] / spread
    correlations /= spread[:, None]  # in place, since a new matrix takes longer than its arithmetic
    correlations -= np.outer(sums, sums / surface.n_rows)
    shifted, width = correlations.copy(), len(spread)
    shifted[np.diag_indices(width)] -= CLEARLY * COLLINEAR * width
    with suppress(np.linalg.LinAlgError):  # far quicker, and no eigenvalue exceeds their number
        np.linalg.cholesky(shifted.T)  # the same matrix, in LAPACK's own order
        return
    values, vectors = np.linalg.eigh(correlations)
    if (null := values <= COLLINEAR * max(1, values[-1])).any():
        involved = np.hypot.reduce(vectors[:, null], axis=1) > INVOLVED
        columns = dict.fromkeys(compress(surface.names, involved))
        few_rows = " There are too few rows for so many features." * (surface.n_rows <= width)
        raise InputError(
            f"These columns are collinear, so no single fit exists: {listing(columns)}.{few_rows} "
            f"Leave {'one' if null.sum() == 1 else 'some'} out with --exclude, or add a penalty "
            "such as --l2 0.01."
        )


def _separable(surface: Surface, direction: Array, rows: str) -> InputError:
    pull = np.abs(direction[:-1]) * np.sqrt(np.diag(surface.gram)[:-1])
    names = [surface.names[i] for i in np.argsort(-pull) if pull[i] > PULLING * pull.max()]
    return InputError(
        f"The data is separable: {listing(dict.fromkeys(names))} can predict {rows} perfectly, "
        "so the coefficients grow without end and no maximum-likelihood fit exists. "
        "Add a penalty such as --l2 0.01."
    )
