"""Steering a run: nudging its numbers, and pinning it to the other side's parameters.

One side runs untouched, and leaves its parameters in a file. After each step the other's are
overwritten with them, so that every step of both sides begins at the same point.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from lockstep.recording.formats import FLOAT32
from lockstep.recording.parts import Parts, sketches
from lockstep.recording.pins import Pins, stored_type
from lockstep.recording.sketch import signs
from lockstep.recording.tensors import widened
from lockstep.recording.trees import flattened, mapped
from lockstep.recording.values import Quantity
from lockstep_spec import Array, Problem


@dataclass(frozen=True)
class Nudge:
    """Every value moved up or down at random, by a few of its last bits."""

    last_bit: float
    """As a share of a value."""
    bits: int
    """How many of them. The negative number gives the opposite nudge."""
    direction: int
    """Seeds the choice of up or down."""
    moves_zeros: bool = True
    shrinks_by: int | None = None
    """If given, the nudge only divides the start by this."""

    def of(self, values: Array, zeros_as: float = 0.0) -> Array:
        """Zeros have no last bit, so they move as values of the size `zeros_as` would."""
        if values.dtype.kind == "f" and self.shrinks_by:
            return np.asarray(values / self.shrinks_by)
        if values.dtype.kind != "f" or np.finfo(values.dtype).eps > self.last_bit:
            return values
        sizes = np.where(values == 0, zeros_as, values) if zeros_as and self.moves_zeros else values
        moved = sizes * signs(values.size, self.direction).reshape(values.shape)
        moved *= self.bits * self.last_bit
        moved += values
        return np.asarray(moved, values.dtype)

    def of_problem(self, problem: Problem) -> Problem:
        """Whole numbers stay, also where floats hold them, since they may be classes or tokens."""
        data = problem.features, problem.labels
        features, labels = (
            mapped(own, lambda array: self.of(array) if _has_fractions(array) else array)
            if not self.shrinks_by
            else own
            for own in data
        )
        zeros_as = _size_of_zeros(problem)
        start = {name: self.of(values, zeros_as) for name, values in problem.start.items()}
        return replace(problem, features=features, labels=labels, start=start)


def _size_of_zeros(problem: Problem) -> float:
    """At parameters of zero a gradient can cancel exactly, which only a moved zero shows.

    They move less beside large features, which would magnify the nudge.
    """
    arrays = filter(_has_fractions, flattened(problem.features).values())
    return 1 / max([1.0, *(float(np.abs(array).mean()) for array in arrays)])


def _has_fractions(values: Array) -> bool:
    return values.dtype.kind == "f" and not (values == np.rint(values)).all()


@dataclass(frozen=True)
class Steering:
    pins: Pins | None = None
    nudge: Nudge | None = None
    from_start: list[Quantity] = field(default_factory=list)
    """The tensors whose start is known, and is nudged."""


class Steerer:
    """One steered run. Each tensor is reported as its start plus the run's own updates so far.

    So what steering moved is taken out again, and runs that take equal steps are equal.
    Sketches are linear, so that is done on them.
    """

    def __init__(self, steering: Steering, is_widened: bool, parts: Parts) -> None:
        self._steering, self._is_widened, self._zeros_as = steering, is_widened, 1.0
        self._parts = parts
        self._undo: dict[str, Array] = {}

    def problem(self, problem: Problem) -> Problem:
        """What a generator is given."""
        nudge, start = self._steering.nudge, dict(problem.start)
        if nudge is None:
            return problem
        for tensor in self._steering.from_start:
            # A float32 start has no room for a float64 model's last bit.
            if start[tensor.name].dtype.kind == "f" and tensor.format.bits >= FLOAT32.bits:
                wider = np.promote_types(start[tensor.name].dtype, stored_type(tensor))
                start[tensor.name] = start[tensor.name].astype(wider, copy=False)
        nudged, self._zeros_as = (
            nudge.of_problem(replace(problem, start=start)),
            _size_of_zeros(problem),
        )
        self.began(start, nudged.start)
        return nudged

    def start(self, start: Mapping[str, Array]) -> dict[str, Array]:
        """What is written into a script's model."""
        names = {tensor.name for tensor in self._steering.from_start}
        return {**start, **self._nudged({k: v for k, v in start.items() if k in names})}

    def began(self, start: Mapping[str, Array], actual: Mapping[str, Array]) -> None:
        names = [tensor.name for tensor in self._steering.from_start]
        self.pinned(
            sketches({k: start[k] for k in names}, self._parts), {k: actual[k] for k in names}
        )

    def reported(self, values: Mapping[str, Array]) -> dict[str, Array]:
        """The sketches of the tensors' parts."""
        return {k: own + self._undo.get(k, 0) for k, own in sketches(values, self._parts).items()}

    def pins(self, step: int) -> dict[str, Array]:
        pins = self._nudged(self._steering.pins.read(step) if self._steering.pins else {})
        return mapped(pins, widened) if self._is_widened else pins

    def pinned(self, reported: Mapping[str, Array], pins: Mapping[str, Array]) -> None:
        self._undo |= {k: reported[k] - own for k, own in sketches(pins, self._parts).items()}

    def _nudged(self, tensors: dict[str, Array]) -> dict[str, Array]:
        """Under a warm-up, a tensor may still be at its start of zeros."""
        if not (nudge := self._steering.nudge):
            return tensors
        # One at a time, since a widened copy is only made so that the nudge has room.
        roomy = ((k, widened(v) if self._is_widened else v) for k, v in tensors.items())
        return {k: nudge.of(v, 0 if v.any() else self._zeros_as) for k, v in roomy}
