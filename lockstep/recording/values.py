"""What is known of one run: its quantities, their values at each step, and how it ended."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from lockstep.recording import sketch
from lockstep.recording.formats import FLOAT64, Format
from lockstep.recording.traces import Trace
from lockstep_spec import Array, shards

Kind = Literal["loss", "parameter", "buffer", "counter"]
Shapes = dict[str, list[int]]


@dataclass(frozen=True)
class Quantity:
    name: str
    shape: list[int]
    kind: Kind = "parameter"
    """A tensor is a parameter unless its side shows that it is something else."""
    format: Format = FLOAT64
    """That of the type which holds it. Its values may show a narrower one."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


LOSS = Quantity("loss", [], "loss")

Settings = dict[str, Any]
"""One optimizer's, or one parameter group's, in the framework's own words."""
SPARSE_NORM = "sparse_norm"
"""A setting in an inquiry: the gradient's norm as TensorFlow takes it, if an embedding's is sparse.

It leaves the rows of a repeated token unsummed, so that is another norm than PyTorch's.
"""
NOT_CLEARED = "not_cleared"
"""A setting in an inquiry: PyTorch's gradients were not cleared since this group's last update."""
LOOPS_LIMIT, LOOPS_NORM = "clipped_in_loop_at", "clipped_in_loop_from"
"""Settings of a loop that calls its framework's clipping by global norm: its limit and the norm."""


@dataclass(frozen=True)
class Use:
    """Where a tensor sits in its model."""

    layer: str
    role: str
    """What its layer calls it, such as `kernel`."""
    order: float
    """Of its first use in the forward pass."""
    classes: list[str] = field(default_factory=list)
    """Its layer's class, and those that it inherits from."""
    in_trained_model: bool = True
    """False in a bystander, such as a moving average of the weights or a teacher."""
    is_frozen: bool = False
    """A layer's weight that is not being trained."""


@dataclass(frozen=True, eq=False)
class Opening:
    """What a run showed up to its first update. Tensors are paired by it."""

    start: dict[str, Array] = field(default_factory=dict)
    gradients: dict[str, Array] = field(default_factory=dict)
    uses: dict[str, Use] = field(default_factory=dict)
    framework: str | None = None
    batch_shape: list[int] | None = None
    """Of all inputs of one update, with its micro-batches and workers put together."""


@dataclass(frozen=True)
class Mask:
    """All of a run's dropout at one rate. Its masks were not drawn, but kept every element."""

    call: str
    """The first, such as `dropout at model.py:12`."""
    rate: float
    is_shared: bool
    """Whether one draw decides on several elements, such as a channel or an example."""
    by_hand: bool = False
    counts: list[list[int]] | None = None
    """For each step: how many masks had this rate, and how many values. None if not known."""

    @property
    def values(self) -> float:
        """In all steps."""
        return math.nan if self.counts is None else sum(values for _, values in self.counts)


@dataclass(frozen=True)
class Draw:
    """Random numbers that a run did draw."""

    call: str
    step: int
    digest: int


@dataclass(frozen=True, eq=False)
class Samples:
    """Some elements of each tensor, with a row per step. They are NaN where they were not seen."""

    before: Array
    after: Array
    raw: Array
    """The gradient as the backward passes left it."""
    given: Array
    """As the optimizer got it, and so after any clipping in the loop."""
    raw_lengths: Array
    given_lengths: Array
    """Of each whole tensor's gradient."""
    whole_before: dict[str, Array]
    whole_after: dict[str, Array]
    """The tensors that an inquiry asked for, around its step."""


@dataclass(frozen=True, eq=False)
class Recording:
    tensors: list[Quantity] = field(default_factory=list)
    table: Array = field(default_factory=lambda: np.empty((0, 1)))
    """A row per step, in float64: the loss, and then each tensor, flat."""
    sketched: bool = False
    """Whether the table holds each tensor's sketch, and not its elements."""
    rounding: Array | None = None
    """For a table that was read from text: how far each entry may lie from what was printed."""
    head: list[list[Array]] = field(default_factory=list)
    """The first steps' tensors, where they were asked for. Steering is not taken out."""
    opening: Opening = field(default_factory=Opening)
    gradients: Array | None = None
    """A second table, of what the optimizer was given. It is NaN where that was not seen."""
    optimizers: list[list[Settings]] = field(default_factory=list)
    """At each step."""
    gradient_norms: list[float] = field(default_factory=list)
    """Of all that the optimizers were given at each step. A sketch gives that only roughly."""
    fused: dict[str, int] = field(default_factory=dict)
    """The tensors that are best judged in parts, as their first gradients show."""
    shows_loss: bool = True
    """A script need not show one. The table then holds zeros."""
    narrowest: Format | None = None
    """A format narrower than float32 that it computed in, whatever its tensors are held in."""
    overflows: int = 0
    """The updates that a dynamic loss scale cancelled."""
    masks: list[Mask] = field(default_factory=list)
    masks_repeat_at: int | None = None
    """The first step whose masks would have had an earlier step's seed."""
    draws: list[Draw] = field(default_factory=list)
    samples: Samples | None = None
    trace: Trace | None = None
    """These two come from an inquiry."""

    error: str | None = None
    odd_step: list[Quantity] | None = None
    """The loss and the tensors of the next step, if their shapes were the reason to stop."""
    replicas_part_at: int | None = None
    """The first step after which data-parallel replicas held different parameters."""
    extra_steps: int = 0
    """Those that the run went on for, beyond the table."""
    unrecorded: list[str] = field(default_factory=list)
    """Tensors that were yielded beside those that were asked for."""
    strays: dict[str, int] = field(default_factory=dict)
    """Those of them that changed, with the first step at which they did."""
    unwatched: dict[str, list[float]] = field(default_factory=dict)
    """A script's copies of its weights that are not recorded, such as an average in a dict.

    Each has its distance from the weights after each step, which is 0 until it exists.
    """
    changed_after: int | None = None
    """The first step after which a script changed its parameters out of sight."""
    warnings: list[str] = field(default_factory=list)
    output: str = ""
    """The beginning of what a script printed. It is never stored."""

    device: str | None = None
    dtype: str | None = None
    version: str | None = None
    first_seconds: float = 0.0
    seconds: float = 0.0
    peak_bytes: int | None = None

    def __len__(self) -> int:
        return len(self.table)

    @property
    def shapes(self) -> Shapes:
        return shapes_of(self.tensors)

    @cached_property
    def spans(self) -> list[slice]:
        """The table's columns for the loss, and for each tensor."""
        sizes = [quantity.size for quantity in (LOSS, *self.tensors)]
        return shards.ranges(map(sketch.width, sizes) if self.sketched else sizes)

    @property
    def losses(self) -> Array:
        return self.table[:, 0]

    @property
    def parameters(self) -> Array:
        return self.table[:, 1:]

    def in_head(self, name: str, step: int) -> Array:
        """A tensor at one of the head's steps, counted from 1."""
        return self.head[step - 1][list(self.shapes).index(name)]

    def expecting(self, tensors: list[Quantity]) -> "Recording":
        """A run of other names or shapes than these went wrong before it had a step."""
        expected = shapes_of(tensors)
        if not (differing(expected, self.shapes) or differing(self.shapes, expected)):
            return self
        odd = [LOSS, *self.tensors] if self.tensors else None
        empty = replace(self, tensors=tensors, rounding=None, odd_step=odd, extra_steps=0)
        return replace(empty, table=np.empty((0, empty.spans[-1].stop)))

    def until(self, steps: int) -> "Recording":
        """The first steps. The others are only counted."""
        return replace(
            self,
            table=self.table[:steps],
            rounding=None if self.rounding is None else self.rounding[:steps],
            extra_steps=self.extra_steps + max(0, len(self) - steps),
        )

    def stopped_after(self, steps: int) -> "Recording":
        """As if no more steps had been asked for."""
        return replace(self.until(steps), extra_steps=0, error=None, odd_step=None)


@dataclass(frozen=True, eq=False)
class Budget:
    """How far rounding may move a reference's steps. It does not depend on the port.

    Each table has a row per step, and a column for the loss and for each tensor.
    """

    format: Format
    tables: dict[str, Array]
    unjudged: dict[str, str]
    doubt: str

    def __len__(self) -> int:
        return len(self.tables["step"])

    def of(self, steps: int, columns: list[int] | slice = slice(None)) -> "Budget":
        return replace(self, tables={k: table[:steps, columns] for k, table in self.tables.items()})


def rate_of(optimizers: list[Settings]) -> float | None:
    """The one learning rate that they all have, if they do."""
    rates = {own["learning_rate"] for own in optimizers if "learning_rate" in own}
    return rates.pop() if len(rates) == 1 else None


def tensors_of(shapes: Shapes, format: Format = FLOAT64) -> list[Quantity]:
    return [Quantity(name, shape, format=format) for name, shape in shapes.items()]


def shapes_of(tensors: Iterable[Quantity]) -> Shapes:
    return {tensor.name: tensor.shape for tensor in tensors}


def squeezed(shape: Iterable[int]) -> list[int]:
    """Axes of length one are forgiven."""
    return [length for length in shape if length != 1]


def differing(expected: Shapes, found: Shapes) -> list[str]:
    """The expected names that are missing, or that have another shape."""
    return [k for k in expected if k not in found or squeezed(found[k]) != squeezed(expected[k])]
