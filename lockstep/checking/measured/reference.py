"""The user's reference, and what brief experiments show about it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from lockstep.checking.measured import lengths
from lockstep.checking.precision import held_in
from lockstep.recording.formats import Format
from lockstep.recording.recorder import Plan
from lockstep.recording.steering import Pins, Steering
from lockstep.recording.values import Quantity, Recording, squeezed
from lockstep.running.requests import Train
from lockstep.running.side import Side
from lockstep_spec import Array, Problem, Recipe, WorkerError

MOST_STEPS = 1_000_000  # so that a reference that never ends is refused
WHOLE_STEPS = 2  # the first update shows most mistakes, and the second those of kept state
LONGEST_PLAIN_SUM = 1 << 16  # frameworks split longer ones among threads and blocks

# A trial shift must stand out from the change that it makes to an update, yet keep a model finite.
SHIFT_IN_STEPS = 4
SHIFT_OF_VALUE = 2.0**-6  # two last bits of bfloat16
SHIFT_OF_ZEROS = 1e-6  # for a tensor that has neither a size nor a step to go by


@dataclass(frozen=True, eq=False)
class Reference:
    side: Side
    problem: Problem
    recipe: Recipe
    plain: Recording
    """Its run as written, with the first steps whole."""
    stops_early: bool
    """Whether `--steps` ended that run, so that it does not show where the port should end."""

    @classmethod
    def of(cls, side: Side, problem: Problem, recipe: Recipe, steps: int | None) -> "Reference":
        limit = min(steps or MOST_STEPS + 1, MOST_STEPS + 1)
        plain = side.record(problem, recipe, Plan(limit, head=WHOLE_STEPS))
        if plain.error:
            raise WorkerError(plain.error)
        if plain.odd_step:
            raise WorkerError(
                f"At step {len(plain) + 1} the reference yields a loss that is not one number, or "
                "other names or shapes than before."
            )
        if not len(plain):
            raise WorkerError("The reference yields no step.")
        if len(plain) > MOST_STEPS:
            raise WorkerError(f"The reference goes on past {MOST_STEPS:,} steps. Give --steps.")
        return cls(side, problem, recipe, plain, stops_early=len(plain) == steps)

    def again(self, steps: int, steering: Steering | None = None, head: int = 0) -> Recording:
        request = partial(Train, steering=steering)
        return self.side.record(self.problem, self.recipe, Plan(steps, head=head), request)

    @cached_property
    def format(self) -> Format:
        return held_in([self.plain])

    @property
    def batch_rows(self) -> int:
        rows = len(np.atleast_1d(self.problem.labels))
        return min(rows, self.recipe.batch_size or rows)

    @property
    def sum_rounding(self) -> float:
        """The units of round-off that its longest sum typically loses: the root of its length.

        On images that is a normalisation's, which runs over every pixel of a batch.
        """
        shape = np.shape(self.problem.features)
        terms = self.batch_rows * (math.prod(shape[1:]) if shape[2:] else 1)
        return math.sqrt(min(terms, LONGEST_PLAIN_SUM))

    @cached_property
    def offered_start(self) -> dict[str, Array]:
        """The values in `problem.start` that have the name and shape of a yielded tensor."""
        shapes = self.plain.shapes
        return {
            name: values.reshape(shapes[name])
            for name, values in self.problem.start.items()
            if name in shapes and squeezed(values.shape) == squeezed(shapes[name])
        }

    @cached_property
    def ignored_start(self) -> list[str]:
        """The parameters that do not follow when their values in `problem.start` are shifted."""
        start = self.problem.start
        shifts = {
            name: self._shift(name, values).astype(values.dtype)
            for name, values in self.offered_start.items()
            if values.dtype.kind == "f"
        }
        shifted = {name: start[name] + by.reshape(start[name].shape) for name, by in shifts.items()}
        problem = replace(
            self.problem, start={**start, **{k: np.asarray(v) for k, v in shifted.items()}}
        )
        run = replace(self, problem=problem).again(1, head=1) if shifts else Recording()
        if run.shapes != self.plain.shapes or not run.head:
            return []
        return [
            tensor.name
            for tensor, own, plain in zip(run.tensors, run.head[0], self.plain.head[0], strict=True)
            if tensor.kind == "parameter"
            and tensor.name in shifts
            and np.linalg.norm(own - plain) < np.linalg.norm(shifts[tensor.name]) / 2
        ]

    @cached_property
    def start(self) -> dict[str, Array]:
        """The values that its tensors really begin at, where those are known."""
        return {k: v for k, v in self.offered_start.items() if k not in self.ignored_start}

    @cached_property
    def moving(self) -> list[Quantity]:
        """Only these need a pin. One that stays still may be a constant that later runs use."""
        moves = lengths.moves(self.plain, self.start).whole[:, 1:].T
        pairs = zip(self.plain.tensors, moves, strict=True)
        return [tensor for tensor, moved in pairs if moved.any() and tensor.kind != "counter"]

    @cached_property
    def pinnable(self) -> list[Quantity]:
        """The tensors in which a write takes effect. In a yielded copy, none does."""
        moving = self.moving
        if not moving or len(self.plain) < WHOLE_STEPS:
            return []
        first, second = (
            dict(zip(self.plain.shapes, step, strict=True)) for step in self.plain.head
        )
        shifts = {t.name: self._shift(t.name, first[t.name]) for t in moving}
        pins = Pins(str(self.side.scratch.path()), moving)
        pins.append({name: first[name] + by for name, by in shifts.items()})
        run = self.again(WHOLE_STEPS, Steering(pins), head=WHOLE_STEPS)
        pins.remove()
        if run.shapes != self.plain.shapes or len(run.head) < WHOLE_STEPS:
            return []
        steered = dict(zip(run.shapes, run.head[1], strict=True))

        def took_effect(name: str) -> bool:
            """Steering takes the shift out again. If it never went in, the tensor lacks it now."""
            shift = shifts[name].astype(float)
            return bool(np.vdot(second[name] - steered[name], shift) < np.vdot(shift, shift) / 2)

        return [tensor for tensor in moving if took_effect(tensor.name)]

    def _shift(self, name: str, values: Array) -> Array:
        """Away from zero, so that a variance stays positive."""
        at = list(self.plain.shapes).index(name)
        with np.errstate(all="ignore"):
            step = np.linalg.norm(self.plain.head[-1][at] - self.plain.head[0][at])
            size = (
                SHIFT_OF_VALUE * np.abs(values) + SHIFT_IN_STEPS * step / max(1, values.size) ** 0.5
            )
        return np.copysign(size if size.any() else SHIFT_OF_ZEROS, values)
