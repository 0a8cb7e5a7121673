"""The mistakes that can be confirmed without knowing the model.

Each test reads the first steps' whole tensors or makes a brief run, and yields what it confirms.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations

import numpy as np

from lockstep.checking.logistic.mistakes.catalogue import CAUSES
from lockstep.checking.measured.lengths import Lengths
from lockstep.checking.measured.spread import Spread
from lockstep.checking.measured.verdict import Judgement
from lockstep.results import Diagnosis, listing
from lockstep.running.side import Side
from lockstep_spec import ADAM_BETAS, Array

CLEARLY_BETTER = 0.01
"""An explanation must leave no more than the budget, or this share of what it explains."""
REPLAYED_STEPS = 5
VANISHING_RATE = 1e-30
UNMOVED = 1e-20  # more than any step at that rate


@dataclass(frozen=True)
class Suspect:
    port: Lengths
    side: Side | None
    """To run the port again. A trace file has none."""
    spread: Spread
    shares: Array | None

    @cached_property
    def first_wrong(self) -> tuple[int, list[str]]:
        """The first step with wrong tensors, and their names. Step 0 if there is none."""
        if self.shares is None or not (wrong := self.shares[:, 1:] > 1).any():
            return 0, []
        row = int(np.argmax(wrong.any(axis=1)))
        return row + 1, [
            n for n, is_wrong in zip(self.spread.base.shapes, wrong[row], strict=True) if is_wrong
        ]

    @cached_property
    def budgets(self) -> Array:
        return self.spread.budgets

    def start(self, name: str) -> Array:
        return self.spread.base.start_of(name, self.spread.problem).reshape(-1)

    def pair(self, name: str, step: int) -> tuple[Array, Array]:
        """A tensor in the port and in the reference."""
        return self.port.whole(step)[name].reshape(-1), self.spread.base.whole(step)[name].reshape(
            -1
        )

    def fits(self, name: str, step: int, predicted: Array) -> bool:
        actual, true = self.pair(name, step)
        budget = self.budgets[step - 1, 1 + list(self.spread.base.shapes).index(name)]
        return bool(
            _length(actual - predicted.reshape(-1))
            <= max(budget, CLEARLY_BETTER * _length(actual - true))
        )

    def follows(self, replay: Lengths, columns: slice = slice(None)) -> bool:
        """Whether the port's first steps are those of a replay of the reference."""
        if replay.run.error or not len(replay):
            return False
        left = self.port.distances(replay)
        explained = self.port.distances(self.spread.base)[: len(left)]
        return bool(
            (left <= np.maximum(self.budgets[: len(left)], CLEARLY_BETTER * explained))[
                :, columns
            ].all()
        )


def diagnose(
    port: Lengths, side: Side | None, spread: Spread, judgement: Judgement
) -> list[Diagnosis]:
    suspect = Suspect(port, side, spread, judgement.shares)
    if not port.run.head:
        return []
    found = list(_transposed(suspect))
    if port.format.bits < spread.format.bits:
        found.append(CAUSES["lower-precision"].diagnosis(f"{port.format.name}, for the parameters"))
    if judgement.shares is not None and judgement.tensors and not found:
        with np.errstate(all="ignore"):
            for test in (
                _logged_loss,
                _other_start,
                _used_transposed,
                _frozen,
                _scaled,
                _decayed,
                _stale,
            ):
                found += test(suspect)
    return [one for at, one in enumerate(found) if one.id not in [d.id for d in found[:at]]]


def _transposed(suspect: Suspect) -> Iterator[Diagnosis]:
    port, base = suspect.port.whole(1), suspect.spread.base.whole(1)

    def turned(name: str) -> bool:
        own, true = np.squeeze(port[name]), np.squeeze(base[name])
        if own.shape == true.shape and not (
            suspect.first_wrong[0] == 1 and name in suspect.first_wrong[1]
        ):
            return False
        others = list(permutations(range(min(own.ndim, 5))))[1:] if own.ndim <= 5 else []
        turns = (own.transpose(axes) for axes in others)
        # After one step a tensor is still far closer to its own start than to a shuffled one.
        apart = _length(own.reshape(-1) - true.reshape(-1)) if own.size == true.size else 0
        return any(t.shape == true.shape and _length(t - true) < 0.3 * apart for t in turns)

    if names := [name for name in base if name in port and turned(name)]:
        yield CAUSES["transposed-parameter"].diagnosis(listing(names))


def _logged_loss(suspect: Suspect) -> Iterator[Diagnosis]:
    assert suspect.shares is not None
    steps = len(suspect.shares) if not suspect.first_wrong[0] else 1
    own, true, budgets = suspect.port.losses, suspect.spread.base.losses, suspect.budgets[:, 0]
    if suspect.shares[0, 0] <= 1:
        return
    if steps > 2 and (np.abs(own[: steps - 1] - true[1:steps]) <= budgets[1:steps]).all():
        yield CAUSES["loss-after-update"].diagnosis()
    ratio = own[0] / true[0]
    rows = suspect.spread.batch_rows
    summed = rows * np.rint(ratio / rows)
    if summed > 1 and abs(own[0] / summed - true[0]) <= budgets[0]:
        yield CAUSES["sum-not-mean"].diagnosis(
            f"the loss is {summed:g} times the reference's", summed
        )
    elif steps > 2 and (np.abs(own[:steps] / ratio - true[:steps]) <= 2 * budgets[:steps]).all():
        yield CAUSES["loss-scale"].diagnosis(f"by {ratio:.6g}", ratio)


def _other_start(suspect: Suspect) -> Iterator[Diagnosis]:
    """At a vanishing rate, a port yields the values that it starts from."""
    spread, (step, names) = suspect.spread, suspect.first_wrong
    if step != 1 or suspect.side is None or suspect.shares is None or suspect.shares[0, 0] <= 1:
        return
    still = replace(spread.recipe, learning_rate=VANISHING_RATE)
    held = Lengths.of(suspect.side, spread.problem, still, 2)
    if len(held.run.head) < 2 or held.shapes != suspect.port.shapes:
        return
    first, second = held.whole(1), held.whole(2)

    def differs(name: str) -> bool:
        held_still = _length(first[name] - second[name]) < UNMOVED
        rounding = 8 * spread.format.unit * _length(first[name]) + UNMOVED
        return held_still and _length(first[name].reshape(-1) - suspect.start(name)) > rounding

    own = list(filter(differs, names))
    if own:
        yield CAUSES["initial-values"].diagnosis(listing(own))


def _used_transposed(suspect: Suspect) -> Iterator[Diagnosis]:
    """A square matrix that is loaded and yielded as it is, but used the other way round."""
    spread, (step, names) = suspect.spread, suspect.first_wrong
    for name in names if step == 1 else ():
        start = spread.problem.start.get(name, np.empty(0))
        if start.ndim == 2 and start.shape == start.T.shape:
            turned = replace(spread.problem, start={**spread.problem.start, name: start.T})
            replay = Lengths.of(spread.side, turned, spread.recipe, 1)
            if suspect.follows(replay, slice(1)) and suspect.fits(name, 1, replay.whole(1)[name].T):
                yield CAUSES["transposed-parameter"].diagnosis(name)


def _frozen(suspect: Suspect) -> Iterator[Diagnosis]:
    step, names = suspect.first_wrong
    port, shapes = suspect.port, list(suspect.port.shapes)
    moves = port.moves(suspect.spread.problem)[:, 1:]
    moves[0] = np.where(moves[0] > 2 * suspect.spread.format.unit * port.sizes[0, 1:], moves[0], 0)
    frozen = [name for name in names if len(moves) > 1 and not moves[:, shapes.index(name)].any()]
    if step and frozen:
        yield CAUSES["frozen-parameter"].diagnosis(listing(frozen))


def _scaled(suspect: Suspect) -> Iterator[Diagnosis]:
    spread, (step, names) = suspect.spread, suspect.first_wrong
    if step != 1:
        return
    moves = [[tensor - suspect.start(name) for tensor in suspect.pair(name, 1)] for name in names]
    own, true = (np.concatenate(side) for side in zip(*moves, strict=True))
    factor = float(own @ true / (true @ true))
    if not (
        abs(factor) > 1e-12
        and all(
            suspect.fits(n, 1, suspect.start(n) + factor * m[1])
            for n, m in zip(names, moves, strict=True)
        )
    ):
        return
    if factor < 0:  # optimizers refuse a negative rate, so this cannot be replayed
        yield CAUSES["gradient-sign"].diagnosis(factor=factor)
        return
    faster = replace(spread.recipe, learning_rate=spread.recipe.learning_rate * factor)
    if suspect.follows(
        Lengths.of(spread.side, spread.problem, faster, REPLAYED_STEPS), slice(1, None)
    ):
        rows = spread.batch_rows
        if rows > 1 and abs(factor / rows - 1) < 1e-4:
            yield CAUSES["sum-not-mean"].diagnosis("in the gradient", rows)
        elif abs(suspect.port.losses[0] / spread.base.losses[0] - factor) < 1e-4 * abs(1 - factor):
            yield CAUSES["loss-scale"].diagnosis(f"by {factor:.5g}, in the gradient too", factor)
        yield CAUSES["learning-rate"].diagnosis(f"{factor:.5g} times the rate", factor)


def _decayed(suspect: Suspect) -> Iterator[Diagnosis]:
    step, names = suspect.first_wrong
    if step != 1:
        return
    extra = np.concatenate([np.subtract(*suspect.pair(name, 1)) for name in names])
    start = np.concatenate([suspect.start(name) for name in names])
    shrink = float(-extra @ start / (start @ start))
    if (
        abs(shrink) < 1
        and len(start) > 2
        and all(
            suspect.fits(n, 1, suspect.pair(n, 1)[1] - shrink * suspect.start(n)) for n in names
        )
    ):
        recipe = suspect.spread.recipe
        strength = shrink / recipe.learning_rate
        # Inside Adam a penalty would be rescaled, so a plain shrinking there is a decoupled one.
        cause = CAUSES["decoupled-decay" if recipe.optimizer == "adam" else "l2-strength"]
        yield cause.diagnosis(f"an extra decay of {strength:.4g} on {listing(names)}", strength)


def _stale(suspect: Suspect) -> Iterator[Diagnosis]:
    """The second step has the first gradient in it once more."""
    step, names = suspect.first_wrong
    if step != 2:
        return
    first = {name: suspect.pair(name, 1)[1] - suspect.start(name) for name in names}
    if all(suspect.fits(name, 2, suspect.pair(name, 2)[1] + first[name]) for name in names):
        yield CAUSES["stale-gradient"].diagnosis()
        return
    # Adam's second step over its first is f(ρ), for the ratio ρ of the two gradients. Solve the
    # reference's for ρ, which has two roots, and see whether the port's is f(1 + ρ).
    a, b = (beta / (1 + beta) for beta in ADAM_BETAS)
    steps = (
        [
            (p2 - p1) / first[n]
            for p1, p2 in zip(suspect.pair(n, 1), suspect.pair(n, 2), strict=True)
        ]
        for n in names
    )
    own, true = (np.concatenate(side) for side in zip(*steps, strict=True))
    square, linear, constant = (1 - a) ** 2 - true**2 * (1 - b), a * (1 - a), a**2 - true**2 * b
    roots = (
        -linear + np.sqrt(np.abs(linear**2 - square * constant)) * np.array([[1], [-1]])
    ) / square
    predicted = (a + (1 - a) * (1 + roots)) / np.sqrt(b + (1 - b) * (1 + roots) ** 2)
    left, known = np.abs(predicted - own).min(axis=0), np.isfinite(predicted + own).all(axis=0)
    if known.sum() > 2 and np.median(left[known]) < CLEARLY_BETTER * np.median(
        np.abs(true - own)[known]
    ):
        yield CAUSES["stale-gradient"].diagnosis()


def _length(values: Array) -> float:
    return float(np.linalg.norm(values))
