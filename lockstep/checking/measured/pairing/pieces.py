"""A side's tensors as its survey showed them, and the pieces of them that get paired."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lockstep.checking.measured.pairing.layouts import Layout, layout_of
from lockstep.recording.formats import FLOAT32, Format
from lockstep.recording.links import Link, Part
from lockstep.recording.values import Quantity, Recording, Use
from lockstep_spec import Array


@dataclass(frozen=True, eq=False)
class Surveyed:
    quantity: Quantity
    start: Array
    """Rounded to the narrower side's format, so that equal starts have equal bits."""
    use: Use
    layout: Layout
    changes: bool
    """Whether training is meant to change it. Only such a tensor has a mere start."""

    @property
    def name(self) -> str:
        return self.quantity.name

    @property
    def is_constant(self) -> bool:
        """Of the model itself, such as a mask or a table of sines."""
        is_statistic = self.layout.purpose in ("mean", "variance")
        return not (self.changes or self.use.is_frozen or is_statistic)

    @cached_property
    def is_uniform(self) -> bool:
        return bool((self.start == self.start.flat[0]).all())

    def as_matrix(self, outputs: tuple[int, ...], inputs: tuple[int, ...]) -> "Piece":
        rows, columns = (_offsets(self.start.shape, axes) for axes in (outputs, inputs))
        return Piece(self, rows, columns, np.arange(len(rows)), len(rows))

    @cached_property
    def whole(self) -> "Piece":
        return self.as_matrix(self.layout.outputs, self.layout.inputs)


@dataclass(frozen=True, eq=False)
class Piece:
    """Some rows of a tensor that is seen as a matrix."""

    tensor: Surveyed
    rows: Array
    columns: Array
    """Both as offsets into the flat tensor."""
    row_numbers: Array
    all_rows: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    @property
    def part(self) -> Part:
        return Part(self.tensor.name, self.rows, self.columns)

    @property
    def values(self) -> Array:
        return self.tensor.start.reshape(-1)[np.add.outer(self.rows, self.columns)]

    def with_rows(self, chosen: Array | slice) -> "Piece":
        return replace(self, rows=self.rows[chosen], row_numbers=self.row_numbers[chosen])

    def with_columns(self, chosen: Array) -> "Piece":
        return replace(self, columns=self.columns[chosen])


@dataclass(frozen=True, eq=False)
class Pair:
    reference: Piece
    port: Piece
    is_guess: bool = False
    is_flat: bool = False
    """Whether the two tensors simply hold the same elements in the same order."""

    @classmethod
    def flat(cls, reference: Surveyed, port: Surveyed, is_guess: bool = False) -> "Pair":
        return cls(reference.whole, port.whole, is_guess, is_flat=True)

    @property
    def link(self) -> Link:
        if self.is_flat:
            return Link(Part(self.reference.tensor.name), Part(self.port.tensor.name))
        return Link(self.reference.part, self.port.part)


def surveyed(survey: Recording, format: Format) -> list[Surveyed]:
    """In the order in which the forward pass comes to their layers."""
    opening, tensors = survey.opening, []
    for quantity, after in zip(survey.tensors, survey.head[0], strict=True):
        start = opening.start.get(quantity.name, after)
        use = opening.uses.get(quantity.name, Use(quantity.name, "", len(survey.tensors)))
        layout = layout_of(opening.framework, use, len(quantity.shape))
        has_moved = not np.array_equal(start, after, equal_nan=True)
        is_learned = quantity.kind == "parameter" and not use.is_frozen
        changes = quantity.kind != "counter" and (
            has_moved or is_learned or not use.in_trained_model
        )
        own = rounded(start, format).reshape(quantity.shape)
        tensors.append(Surveyed(quantity, own, use, layout, changes))
    first_use: dict[str, float] = {}
    for tensor in sorted(tensors, key=lambda tensor: tensor.use.order):
        first_use.setdefault(tensor.use.layer, tensor.use.order)
    return sorted(tensors, key=lambda tensor: (first_use[tensor.use.layer], tensor.use.order))


def rounded(values: Array, format: Format) -> Array:
    """Adding 0 turns −0 into 0."""
    if format.bits < FLOAT32.bits:
        values = format.round(values)
    return np.asarray(values, format.range_of if format.bits > FLOAT32.bits else "float32") + 0


def _offsets(shape: tuple[int, ...], axes: tuple[int, ...]) -> Array:
    offsets = np.zeros(1, int)
    for axis in axes:
        steps = np.arange(shape[axis]) * math.prod(shape[axis + 1 :])
        offsets = np.add.outer(offsets, steps).reshape(-1)
    return offsets
