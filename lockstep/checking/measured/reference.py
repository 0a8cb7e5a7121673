"""The user's reference: its run as written, and what is known of it beside that."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

from lockstep.checking.measured import lengths
from lockstep.checking.precision import held_in
from lockstep.recording.formats import Format
from lockstep.recording.parts import whole_name
from lockstep.recording.plan import Plan
from lockstep.recording.values import Quantity, Recording
from lockstep.running.subjects import Subject
from lockstep.storage.recordings import Stored
from lockstep_spec import Array, WorkerError

MOST_STEPS = 1_000_000  # so that a reference that never ends is refused
WHOLE_STEPS = 2  # the first update shows most mistakes, and the second those of kept state
COSTLY_VALUES = 10_000_000  # from here on a widened step takes a good part of a second on a CPU
LONGEST_PLAIN_SUM = 1 << 16  # frameworks split longer ones among threads and blocks


@dataclass(frozen=True, eq=False)
class Reference:
    subject: Subject
    plain: Recording
    """Its run as written, with a head."""
    stops_early: bool
    """Whether `--steps` ended that run, so that it does not show where the port should end."""
    batch_shape: list[int]
    learning_rate: float | None
    start: dict[str, Array] = field(default_factory=dict)
    """The values that its tensors really begin at, where those are known."""
    nudged: list[Quantity] = field(default_factory=list)
    """The tensors whose start a nudge moves."""
    pinnable: list[Quantity] = field(default_factory=list)
    """These and the nudged ones are whole, also where the run has them in parts."""
    ignored_start: list[str] = field(default_factory=list)
    """The parameters that do not follow their values in `problem.start`."""
    never_yielded: list[str] = field(default_factory=list)
    is_widened: bool = False
    """Its plain run is then the widened one, which may have been pinned."""

    @cached_property
    def format(self) -> Format:
        return held_in([self.plain])

    def stopped_after(self, steps: int) -> "Reference":
        return replace(self, plain=self.plain.stopped_after(steps), stops_early=True)

    @property
    def is_costly(self) -> bool:
        """Whether further runs are slow. A recording has had all its runs."""
        size = sum(tensor.size for tensor in self.plain.tensors)
        return size >= COSTLY_VALUES and not isinstance(self.subject, Stored)

    @property
    def batch_rows(self) -> int:
        return self.batch_shape[0]

    @property
    def sum_rounding(self) -> float:
        """The units of round-off that its longest sum typically loses: the root of its length.

        On images that is a normalisation's, which runs over every pixel of a batch.
        """
        terms = math.prod(self.batch_shape) if self.batch_shape[2:] else self.batch_rows
        return math.sqrt(min(terms, LONGEST_PLAIN_SUM))

    @cached_property
    def moving(self) -> set[str]:
        """Only these need a pin. One that stays still may be a constant that later runs use."""
        moves = lengths.moves(self.plain, self.start).whole[:, 1:].T
        pairs = zip(self.plain.tensors, moves, strict=True)
        return {whole_name(t.name) for t, moved in pairs if moved.any() and t.kind != "counter"}


def plain_run(subject: Subject, steps: int | None, thins_head: bool = False) -> Recording:
    limit = min(steps or MOST_STEPS + 1, MOST_STEPS + 1)
    return usable(
        subject.record(Plan(limit, head=WHOLE_STEPS, thins_head=thins_head, updates=True))
    )


def usable(plain: Recording, side: str = "reference") -> Recording:
    if plain.error:
        raise WorkerError(plain.error)
    if plain.odd_step:
        remedy = f" To stop before that, give --steps {len(plain)}." * bool(len(plain))
        raise WorkerError(
            f"At step {len(plain) + 1} the {side} has a loss that is not one number, or "
            f"other names or shapes than before.{remedy}"
        )
    if not len(plain):
        raise WorkerError("The reference yields no step.")
    if len(plain) > MOST_STEPS:
        raise WorkerError(f"The reference goes on past {MOST_STEPS:,} steps. Give --steps.")
    return plain
