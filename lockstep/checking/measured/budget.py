"""The measured budget: how far the reference's steps move when its numbers are nudged.

Each tensor's budget comes from its own size, its own steps and its own response to the nudges.
None of it depends on how far the port lies off, so the power that it gives holds for any fault.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lockstep.checking.comparison import STILL_ROUNDINGS, STILL_SHARE, Comparison, Gap
from lockstep.checking.measured import lengths
from lockstep.checking.measured.reference import Reference
from lockstep.checking.power import recent_most
from lockstep.recording.formats import Format
from lockstep.recording.steering import Nudge, Pins, Steering
from lockstep.recording.values import LOSS, Recording
from lockstep_spec import Array, WorkerError

# The margins are empirical. The scoreboard in benchmarks/ shows how much of them is used.
ROUNDING_MARGIN = 8
"""On the response to one last bit. A port rounds in every operation, and not only its inputs."""
FAR_BITS = 32
FAR_DIRECTIONS = 3
"""A port's rounding may cross a ReLU's kink or a tie. A far nudge misses it about once in 32."""
JUMP_MARGIN = 2
"""On what far nudges leave when their smooth parts cancel. That already holds the port's jump."""
ROWS_PER_BIT = 2
"""Equal terms that are added in order all round one way, which is worth a last bit per so many."""
ROUNDING_STEPS = 16
"""A small tensor's response is small at some steps by chance, so the largest of so many counts."""
JUMP_STEPS = 3
"""The same for jumps, which have more runs to be taken from and cost more power."""

OWN_ROUNDING = 4
"""Units of round-off on a tensor's own size, per step: a decay, the subtraction, two to spare."""
OWN_BIAS = 1.5
"""How many of those may fall the same way at every step, as the rounding of 1 − rate·decay does."""
LOSS_ROUNDING = 16
"""Units on a loss: a softmax, a logarithm and the arithmetic around them."""
CONSTANTS_ROUNDING = 512
"""Units on an update. In float32, 1 − 0.999 is off by 216 of them, and 1 − 0.999² by up to 500."""

ONLY_ROUNDING = 0.5
"""If a last bit changes a tensor's updates by this share of their size, they hold nothing else."""
SETTLING_STEPS = 3
"""It must do so from the start, but for so many steps, in which the change may happen to be low."""


@dataclass(frozen=True)
class Response:
    """What one nudge and its opposite did. Each table is given for steps alone, and in total."""

    least: Array
    """The smaller change of the two. A kink lies on one side only, so this has no jump in it."""
    most: Array
    jump: Array
    """The two changes added up, so that their smooth parts cancel."""


@dataclass(frozen=True, eq=False)
class Measurement:
    """The reference's first steps, run again with nudges. With pins, each begins as the port's."""

    reference: Reference
    format: Format
    pins: Pins | None
    steps: int

    @cached_property
    def base(self) -> Recording:
        """The run without a nudge."""
        return self._steered(None) if self.pins else self.reference.plain.until(self.steps)

    @cached_property
    def sizes(self) -> Array:
        """Through the last step that is finite."""
        sizes = lengths.sizes(self.base)
        return sizes[np.logical_and.accumulate(np.isfinite(sizes).all(axis=1))]

    @cached_property
    def moves(self) -> Array:
        return lengths.moves(self.base, self.reference.start)[: len(self.sizes)]

    @cached_property
    def units(self) -> Array:
        """Each quantity's unit round-off. A counter has none."""
        own = (
            max(t.format.unit, self.format.unit) * (t.kind != "counter")
            for t in self.reference.plain.tensors
        )
        return np.array([self.format.unit, *own])

    @cached_property
    def floor(self) -> Array:
        """The rounding that nudges cannot show, for steps alone and in total."""
        rows = self.reference.batch_rows
        with np.errstate(all="ignore"):
            own = np.maximum(self.sizes, self.moves)
            updates = max(CONSTANTS_ROUNDING, rows) * recent_most(self.moves, JUMP_STEPS)
            step = OWN_ROUNDING * own + updates
            total = OWN_ROUNDING * np.hypot.accumulate(own) + np.cumsum(OWN_BIAS * own + updates, 0)
            # A loss is accurate in absolute terms, so it stays as coarse as it has ever been.
            loss = (LOSS_ROUNDING + rows / 2) * np.maximum.accumulate(self.sizes[:, 0])
        step[:, 0] = total[:, 0] = loss
        return self.units * np.array([step, total]) + self.format.tiny

    def compare(self, port: Recording) -> Comparison:
        near = self._response(1, direction=0)
        far = [self._response(FAR_BITS, 1 + direction) for direction in range(FAR_DIRECTIONS)]
        distances = lengths.apart(self.base, port, steps=len(self.sizes))
        budgets = self._budgets(near, far)
        unjudged = self._only_rounding(near)
        budgets[:, :, 1:][:, :, [name in unjudged for name in self.reference.plain.shapes]] = np.inf
        doubt = self._doubt()
        if deaf := self._steps_without_response([near, *far]):
            budgets[:, 0, 1:] = budgets[:, 1:deaf] = np.inf
            doubt = (
                "No tolerance could be measured: the reference ignores problem.start, and its data "
                "has no last bit to nudge. Have it load its parameters from problem.start."
            )
        for name in self.reference.problem.start.keys() - self.reference.plain.shapes.keys():
            unjudged[name] = "it is in problem.start, but is never yielded"
        longest = np.maximum.accumulate(self.moves)
        return Comparison(
            port=port,
            expected_steps=len(self.reference.plain),
            format=self.format,
            quantities=[LOSS, *self.reference.plain.tensors],
            spans=[slice(column, column + 1) for column in range(len(self.units))],
            step=Gap(distances.step, budgets[0]),
            total=Gap(distances.total, budgets[1]),
            movement=self.moves,
            still_budget=STILL_SHARE * longest
            + STILL_ROUNDINGS * (self.units * self.sizes + self.format.tiny),
            expected=self.base.losses[:, None],
            unjudged=unjudged,
            doubt=doubt,
        )

    def _steered(self, nudge: Nudge | None) -> Recording:
        steering = Steering(self.pins, nudge, list(self.reference.start) if nudge else [])
        run = self.reference.again(self.steps, steering)
        if run.error and not len(run):  # a later failure may be the doing of the port's values
            raise WorkerError(f"Run again, with the last bits nudged, the {run.error}")
        return run

    def _response(self, bits: int, direction: int) -> Response:
        steps, last_bit = len(self.sizes), 2 * self.format.unit
        runs = [self._steered(Nudge(last_bit, sign * bits, direction)) for sign in (1, -1)]
        each = np.array([lengths.apart(self.base, run, steps=steps) for run in runs])
        jump = np.array(lengths.apart(self.base, *runs, steps=steps))
        return Response(each.min(axis=0), each.max(axis=0), jump)

    def _budgets(self, near: Response, far: list[Response]) -> Array:
        long_sums = max(ROUNDING_MARGIN, self.reference.batch_rows / ROWS_PER_BIT)
        smooth = long_sums / FAR_BITS * np.max([own.least for own in far], axis=0)
        rounding = np.maximum(ROUNDING_MARGIN * near.least, smooth)
        jumps = JUMP_MARGIN * np.max([own.jump for own in (near, *far)], axis=0)
        total = np.maximum.accumulate(np.maximum(rounding[1], jumps[1]))
        if self.pins:
            step = np.maximum(
                recent_most(rounding[0], ROUNDING_STEPS), recent_most(jumps[0], JUMP_STEPS)
            )
        else:  # runs that have parted once stay apart
            step = np.maximum.accumulate(np.maximum(rounding[0], jumps[0]))
        return np.array([step, total]) + self.floor

    def _only_rounding(self, near: Response) -> dict[str, str]:
        """Such as a bias before a normalisation, whose gradient is zero but for its error."""
        change, path = np.cumsum(near.most[0], axis=0), np.cumsum(self.moves, axis=0)
        settled = slice(min(SETTLING_STEPS, len(path) - 1), None)
        is_noise = (change >= ONLY_ROUNDING * path)[settled].all(axis=0)
        # One whose rounding is lost in its own size can still be judged on staying still.
        shows = (near.most[0] > self.floor[0]).any(axis=0) & np.isfinite(change).all(axis=0)
        pairs = zip(self.reference.plain.tensors, (is_noise & shows)[1:], strict=True)
        return {t.name: "its updates hold nothing but rounding" for t, noise in pairs if noise}

    def _steps_without_response(self, responses: list[Response]) -> int:
        if not self.reference.ignored_start and self.reference.start:
            return 0
        responds = np.any([own.most[0].any(axis=1) for own in responses], axis=0)
        return int(np.argmax(np.append(responds, True)))

    def _doubt(self) -> str:
        if (finite := len(self.sizes)) == self.steps:
            return ""
        if finite < len(self.base):
            return f"The reference itself is not finite at step {finite + 1}."
        return (
            f"Run again, the reference stopped after step {finite}. {self.base.error or ''}".strip()
        )
