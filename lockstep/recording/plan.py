"""What the recorder is given: a plan from the harness, and the steps of a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lockstep.recording.links import Pairing
from lockstep.recording.parts import Parts
from lockstep.recording.pins import Pins, stored_in
from lockstep.recording.samples import Inquiry
from lockstep.recording.steering import Steering
from lockstep.recording.values import Recording, Settings, Shapes, tensors_of
from lockstep_spec import Array


@dataclass(frozen=True)
class Conditions:
    """How a run departs from its code as written."""

    widened: bool = False
    """Whether every float is a float64."""
    halvings: int = 0
    """Of a dynamic loss scale at the start, so that no overflow cancels an update."""
    draws_masks: bool = False
    """Whether dropout does drop. Its masks are then draws like any others."""


@dataclass(frozen=True)
class Plan:
    """What to record of a run, and how to steer it."""

    limit: int
    """The most steps to take."""
    shapes: Shapes | None = None
    """The tensors to record whole. Without them, all that the first step has are sketched."""
    head: int = 0
    """How many of the first steps are also kept as they are."""
    thins_head: bool = False
    """Whether a sample will do there, for a large tensor."""
    survey: bool = False
    """Whether to keep the opening."""
    compiles: bool = True
    """PyTorch shows no order of use in compiled code, so a run that only surveys turns that off."""
    updates: bool = False
    """Whether to record the gradients and the optimizer's settings."""
    pairing: Pairing | None = None
    """With this, the recording and the fields below have the reference's names and layouts."""
    parts: Parts = field(default_factory=dict)
    """These have columns for each part. The fields below still take them whole."""
    start: Pins | None = None
    """The values that a script's tensors are to begin at."""
    steering: Steering | None = None
    leave: Pins | None = None
    """Where to leave the tensors, for another run to be pinned to."""
    store: str | None = None
    """The folder in which to keep every step's tensors and gradients whole."""
    conditions: Conditions = Conditions()
    inquiry: Inquiry | None = None

    @property
    def notes_updates(self) -> bool:
        return self.updates or self.survey or self.inquiry is not None

    @property
    def outputs(self) -> list[Pins]:
        """The files that the run writes to."""
        return [*filter(None, [self.leave]), *(stored_in(self.store, []) if self.store else ())]

    def blank(self) -> Recording:
        """The recording of a run that takes no step."""
        return Recording(tensors_of(self.shapes or {}), sketched=self.shapes is None)


@dataclass(frozen=True)
class Step:
    """One update: the loss before it, and the tensors after it."""

    loss: Any
    """None where a script does not show it."""
    tensors: Mapping[str, Any]
    gradients: Mapping[str, Array] = field(default_factory=dict)
    optimizers: list[Settings] = field(default_factory=list)
    writable: set[str] | None = None
    """The tensors that can take a pin now, if not all can."""
    raw_gradients: Mapping[str, Array] = field(default_factory=dict)
    """As the backward passes left them. Only an inquiry needs these."""
