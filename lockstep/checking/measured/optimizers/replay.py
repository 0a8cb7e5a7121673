"""A side's updates, as a rule would make them of its gradients.

An update is −rate · direction − shrink · parameter, so both numbers can be read off for each step
and tensor. What is left over shows whether the rule gives the right direction.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lockstep.checking.measured.optimizers.rules import Rule
from lockstep.recording.formats import FLOAT64, Format
from lockstep_spec import Array

STORAGE_ROUNDING = 8  # units on a tensor's own size
LEAST_ERROR = 2e-6
"""Of an update. Constants that were rounded to float32 turn it by less."""
FLOAT32_ERROR = 1e-4
CLEARLY_BETTER = 1e-3
"""An explanation may leave this share of what it explains."""
ACROSS = 1e-3
"""So much of a tensor must lie across its direction, for a decay to be told from a rate."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """Samples of one side. Tables have a row per step, and a column per element or per tensor."""

    before: Array
    updates: Array
    gradients: Array
    lengths: Array
    """Of each tensor's whole gradient."""
    sparse_norms: Array
    """Of the whole gradient at each step, where TensorFlow's is not the true one. Else NaN."""
    sizes: Array
    """How many elements each tensor has here."""
    format: Format

    @cached_property
    def noise(self) -> Array:
        """How far off a replay of each step and tensor may be."""
        share = LEAST_ERROR if self.format == FLOAT64 else FLOAT32_ERROR
        stored = STORAGE_ROUNDING * self.format.unit * self.length(self.before)
        return stored + share * self.length(self.updates) + self.format.tiny

    def dot(self, one: Array, other: Array) -> Array:
        return np.add.reduceat(one * other, self._firsts, axis=-1)

    def length(self, values: Array) -> Array:
        return np.sqrt(self.dot(values, values))

    def whole_length(self, values: Array) -> Array:
        """Each tensor's, over all steps."""
        return np.sqrt(self.dot(values, values).sum(axis=0))

    def factors(self, values: Array, of: Array) -> Array:
        """For each tensor, what `of` is multiplied by in all steps of `values`. Else NaN."""
        factors = np.nan_to_num(self.dot(values, of).sum(axis=0) / self.whole_length(of) ** 2)
        left = self.whole_length(values - self.spread(factors) * of)
        return np.where(left < CLEARLY_BETTER * self.whole_length(values), factors, np.nan)

    def spread(self, per_tensor: Array) -> Array:
        return np.repeat(per_tensor, self.sizes, axis=-1)

    def until(self, steps: int) -> "Evidence":
        tables = "before", "updates", "gradients", "lengths"
        return replace(self, **{name: getattr(self, name)[:steps] for name in tables})

    @cached_property
    def _firsts(self) -> Array:
        return np.cumsum(self.sizes) - self.sizes


@dataclass(frozen=True, eq=False)
class Replay:
    rule: Rule
    rates: Array
    shrinks: Array
    """Each is NaN where the step does not show it."""
    updates: Array
    """As the rule makes them."""
    directions: Array
    """Their lengths."""


class _State(NamedTuple):
    velocity: Array
    squares: Array
    steps: Array
    kept: Array
    """The gradient that was not cleared."""


def replay(rule: Rule, evidence: Evidence, like: Replay | None = None) -> Replay:
    """With the rates and shrinks that fit best, or with those of another replay."""
    rows = []
    state = _State(*np.zeros((4, evidence.before.shape[1])))
    for row, before in enumerate(np.nan_to_num(evidence.before)):
        if rule.is_always_reset or row + 1 == rule.reset_at:
            state = _State(*np.zeros((4, len(before))))._replace(
                kept=state.kept, steps=state.steps * rule.keeps_count
            )
        gradient = clipped(rule, evidence, row, evidence.gradients[row] + state.kept)
        is_stepped = np.isfinite(gradient)  # as a GAN's two optimizers take turns
        direction, carried, after = _step(rule, state, np.nan_to_num(gradient), before)
        direction, carried = direction * is_stepped, carried * is_stepped

        if like:
            rates, shrinks = like.rates[row], like.shrinks[row]
        else:
            rates, shrinks = _fitted(evidence, -evidence.updates[row] - carried, direction, before)
        rate, shrink = (evidence.spread(np.nan_to_num(own)) for own in (rates, shrinks))
        if rule.has_rate_inside and rule.kind != "Adam":
            old = rule.momentum * state.velocity
            after = after._replace(velocity=old + rate * (after.velocity - old))
        state = _State(*np.where(is_stepped, list(after), list(state)))
        update = -(carried + rate * direction + shrink * before)
        rows.append((rates, shrinks, update, evidence.length(direction)))
    return Replay(rule, *map(np.array, zip(*rows, strict=True)))


def _step(rule: Rule, state: _State, gradient: Array, before: Array) -> tuple[Array, Array, _State]:
    """The direction, the part of the update that this step's rate is not in, and the next state."""
    kept, count = gradient * rule.keeps_gradients, state.steps + 1
    gradient = gradient + rule.l2 * before
    squares = rule.squares_decay * state.squares + (1 - rule.squares_decay) * gradient**2
    if rule.kind == "Adam":
        mean = rule.momentum * state.velocity + (1 - rule.momentum) * gradient
        direction = _adams_direction(rule, mean, squares, count)
        return direction, 0 * mean, _State(mean, squares, count, kept)

    gradient = gradient / _root(rule, squares) if rule.kind == "RMSprop" else gradient
    fresh = gradient * (1 - rule.dampening * (count > 1))
    direction = gradient + rule.momentum * fresh if rule.nesterov else fresh
    carried = rule.momentum ** (1 + rule.nesterov) * state.velocity
    after = _State(rule.momentum * state.velocity + fresh, squares, count, kept)
    if rule.has_rate_inside:
        return direction, carried, after
    return direction + carried, 0 * carried, after


def clipped(rule: Rule, evidence: Evidence, row: int, gradient: Array) -> Array:
    if not (clip := rule.clip):
        return gradient
    if clip.by == "value":
        return gradient.clip(-clip.limit, clip.limit)
    lengths = np.nan_to_num(evidence.lengths[row])
    norm = evidence.spread(lengths) if clip.by == "each tensor's norm" else np.hypot.reduce(lengths)
    if clip.by == "global norm of sparse rows" and np.isfinite(evidence.sparse_norms[row]):
        norm = evidence.sparse_norms[row]
    return gradient * np.minimum(1, clip.limit / (norm + rule.slack))


def _adams_direction(rule: Rule, mean: Array, squares: Array, count: Array) -> Array:
    first, second = (1 - rule.corrects_bias * b**count for b in (rule.momentum, rule.squares_decay))
    if rule.epsilon_place == "before the bias correction":
        return mean / first * second**0.5 / _root(rule, squares)
    return mean / first / _root(rule, squares / second)


def _root(rule: Rule, squares: Array) -> Array:
    is_inside = rule.epsilon_place == "inside the root"
    root = np.sqrt(squares + rule.epsilon) if is_inside else np.sqrt(squares) + rule.epsilon
    return np.where(root > 0, root, 1)


def _fitted(
    evidence: Evidence, wanted: Array, direction: Array, before: Array
) -> tuple[Array, Array]:
    """By least squares: first the shrink, on the part of the tensor across the direction."""
    dot, own = evidence.dot, evidence.dot(direction, direction)
    across = before - evidence.spread(np.nan_to_num(dot(before, direction) / own)) * direction
    is_clear = dot(across, across) > ACROSS * dot(before, before)
    shrink = np.where(is_clear, dot(wanted, across) / dot(across, across), np.nan)
    rate = dot(wanted - evidence.spread(np.nan_to_num(shrink)) * before, direction) / own
    return np.where(own > 0, rate, np.nan), shrink
