"""Steering a reference's run: nudging its numbers, and pinning it to the port's parameters.

The port runs once, untouched, and leaves its parameters in a file. After each step the reference's
are overwritten with them, so that every step of both sides begins at the same point.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from lockstep.recording.formats import FLOAT32, FLOAT64
from lockstep.recording.recorder import checked
from lockstep.recording.sketch import signs
from lockstep.recording.tensors import overwrite, to_array
from lockstep.recording.values import Quantity, shapes_of
from lockstep_spec import Array, InputError, Problem, Recipe, Steps, Train


@dataclass(frozen=True)
class Pins:
    """A file of tensors' raw values, one step after another."""

    path: str
    tensors: list[Quantity]
    every: int = 1
    """The steps between pins. It is more than 1 where all steps would not fit on the disk."""

    def append(self, values: Mapping[str, object]) -> None:
        try:
            with Path(self.path).open("ab") as file:
                for tensor in self.tensors:
                    own = np.ascontiguousarray(to_array(values[tensor.name]), _type(tensor))
                    file.write(own.data)
        except OSError as error:
            raise InputError(
                f"Cannot write to {Path(self.path).parents[1]} ({error.strerror}). Set TMPDIR to "
                "a folder with more room."
            ) from error

    def remove(self) -> None:
        Path(self.path).unlink(missing_ok=True)

    def read(self, step: int) -> dict[str, Array]:
        """The values after a step, if that step has a pin."""
        if step % self.every:
            return {}
        with Path(self.path).open("rb") as file:
            file.seek((step // self.every - 1) * bytes_per_pin(self.tensors))
            return {t.name: np.fromfile(file, _type(t), t.size) for t in self.tensors}


def bytes_per_pin(tensors: list[Quantity]) -> int:
    return sum(tensor.size * _type(tensor).itemsize for tensor in tensors)


def _type(tensor: Quantity) -> np.dtype:
    return np.dtype("float64" if tensor.format == FLOAT64 else "float32")


def leaving(pins: Pins, steps: Steps) -> Steps:
    """Pass a run's steps on, and leave its parameters for the other side."""
    for number, (loss, tensors) in enumerate(steps, start=1):
        yield loss, tensors  # first, since a step of the wrong shapes is the last to be asked for
        if number % pins.every == 0 and all(t.name in tensors for t in pins.tensors):
            pins.append(tensors)


@dataclass(frozen=True)
class Nudge:
    """Every value moved up or down at random, by a few of its last bits."""

    last_bit: float
    """As a share of a value."""
    bits: int
    """How many of them. The negative number gives the opposite nudge."""
    direction: int
    """Seeds the choice of up or down."""

    def of(self, values: Array, zeros_as: float = 0.0) -> Array:
        """Zeros have no last bit, so they move as values of the size `zeros_as` would."""
        if values.dtype.kind != "f" or np.finfo(values.dtype).eps > self.last_bit:
            return values
        sizes = np.where(values == 0, zeros_as, values) if zeros_as else values
        either_way = signs(values.size, self.direction).reshape(values.shape)
        return np.asarray(values + sizes * either_way * (self.bits * self.last_bit), values.dtype)

    def of_problem(self, problem: Problem) -> Problem:
        """Whole numbers stay, also where floats hold them, since they may be classes or tokens."""
        data = problem.features, problem.labels
        features, labels = (self.of(own) if _has_fractions(own) else own for own in data)
        zeros_as = _size_of_zeros(problem)
        start = {name: self.of(values, zeros_as) for name, values in problem.start.items()}
        return Problem(features, labels, start)


def _size_of_zeros(problem: Problem) -> float:
    """At parameters of zero a gradient can cancel exactly, which only a moved zero shows.

    They move less beside large features, which would magnify the nudge.
    """
    features = problem.features
    return 1 / max(1.0, float(np.abs(features).mean())) if _has_fractions(features) else 1.0


def _has_fractions(values: Array) -> bool:
    return values.dtype.kind == "f" and not (values == np.rint(values)).all()


@dataclass(frozen=True)
class Steering:
    pins: Pins | None = None
    nudge: Nudge | None = None
    from_start: list[Quantity] = field(default_factory=list)
    """The tensors that begin at the values of their name in `problem.start`."""

    def run(self, train: Train, problem: Problem, recipe: Recipe) -> Steps:
        """The steered run. Each tensor is yielded as its start plus the run's own updates so far.

        So what steering moved is taken out again, and runs that take equal steps are equal.
        """
        start = dict(problem.start)
        for tensor in self.from_start:  # a float32 start has no room for a float64 model's last bit
            if start[tensor.name].dtype.kind == "f" and tensor.format.bits >= FLOAT32.bits:
                wider = np.promote_types(start[tensor.name].dtype, _type(tensor))
                start[tensor.name] = start[tensor.name].astype(wider, copy=False)
        nudged = self.nudge.of_problem(replace(problem, start=start)) if self.nudge else problem
        undo = {
            name: np.subtract(start[name], nudged.start[name], dtype=float).reshape(-1)
            for name in shapes_of(self.from_start)
        }
        zeros_as = _size_of_zeros(problem)
        for number, (loss, live) in enumerate(checked(train(nudged, recipe)), start=1):
            own = {name: to_array(tensor) for name, tensor in live.items()}
            for name in undo.keys() & own.keys():
                own[name] = own[name] + undo[name].reshape(own[name].shape)
            yield loss, own
            pins = self.pins.read(number) if self.pins else {}
            if self.nudge:  # under a warm-up, a tensor may still be at its start of zeros
                pins = {k: self.nudge.of(v, 0 if v.any() else zeros_as) for k, v in pins.items()}
            # Before any write, since tied weights share their memory.
            undo |= {k: np.subtract(own[k].reshape(-1), pins[k], dtype=float) for k in pins}
            for name, values in pins.items():
                overwrite(live[name], values)
