"""Trying the passes in turn, at a tolerance that tells the fault from rounding."""

from dataclasses import dataclass, replace
from functools import cached_property

from lockstep.checking.locating.backward import (
    find_backward,
    in_the_ties,
    parameter_with,
    passed_back_by,
)
from lockstep.checking.locating.forward import find_forward
from lockstep.checking.locating.front import Front
from lockstep.checking.locating.parting import Parting
from lockstep.checking.locating.places import location_of
from lockstep.checking.locating.twins import Side
from lockstep.findings import Location
from lockstep.recording.formats import FLOAT32, FLOAT64

TOLERANCES = {FLOAT64: 1e-11, FLOAT32: 3e-6}
"""For twins. In a narrower format, too many tensors would pass for one another."""
ROUNDED_CONSTANT = 3e-7
"""Widened code may hold a constant of float32, which can move a sum by this much."""
MARGIN = 30  # over the gap that such a constant has left
FAR_MORE = 3000  # than such a gap: what a fault must do for the gap to be passed over
NEARLY = 1e-3  # two tensors that lie this close are versions of one


@dataclass(frozen=True, eq=False)
class Search:
    port: Side
    tolerance: float
    rows: int
    """Of a batch."""

    @cached_property
    def fronts(self) -> tuple[Front, Front]:
        own, true = (Front(s, s.trace.losses, self.tolerance) for s in (self.port, self.port.other))
        return own, true

    @cached_property
    def first_gap(self) -> float:
        """At the first value that has parted but is still near one of the other side's."""
        gaps = map(self.port.gap, sorted(filter(self.port.is_activation, self.fronts[0].parted)))
        return next((gap for gap in gaps if gap < NEARLY), NEARLY)

    @property
    def gradient_tolerance(self) -> float:
        return MARGIN * self.tolerance

    def past_constants(self, effect: float) -> "Search":
        """`effect` is how far the losses or the gradients lie apart, as a share."""
        if self.first_gap < min(ROUNDED_CONSTANT, effect / FAR_MORE):
            return replace(self, tolerance=MARGIN * self.first_gap).past_constants(effect)
        return self

    def forward(self) -> Parting | None:
        return find_forward(*self.fronts, self.rows)

    def backward(self) -> Parting | None:
        return find_backward(self.port, self.gradient_tolerance)

    def at_parameter(self, own_length: float, true_length: float) -> Parting | None:
        """For a gradient that is wrong in a parameter alone, which has these lengths there."""
        port, reference = self.port, self.port.other
        true = parameter_with(reference, true_length, self.gradient_tolerance)
        own = parameter_with(port, own_length, self.gradient_tolerance)
        if own is None and true is not None:  # it may have no gradient at all
            twins = sorted(reference.twins_of(true, self.tolerance))
            parameters = [place for place in twins if port.values[place].is_from_outside]
            is_it = len(parameters) == 1 and not port.values[parameters[0]].gradient
            own = parameters[0] if is_it else None
            if not parameters:  # the port's loss does not depend on it
                return Parting(
                    "backward pass", "gradient", None, passed_back_by(reference, true, set())
                )
        if own is None:
            return None
        if true is not None and (ties := in_the_ties(port, own, true, self.tolerance)):
            return ties
        # Where its gradient comes as far as its own layer, nothing further on has stopped it.
        reached = {at for at in port.users[own] if port.values[at].gradient}
        user = passed_back_by(port, own, set() if port.values[own].gradient else reached)
        true_user = None if true is None else passed_back_by(reference, true, set())
        if true_user is not None and not port.values[own].fingerprint.nonzero:
            # A parameter of zeros hides its input from the loss, but not from its own gradient.
            inputs = port.values[user].inputs, reference.values[true_user].inputs
            fronts = (
                Front(port, inputs[0], self.tolerance),
                Front(reference, inputs[1], self.tolerance),
            )
            if all(front.sources for front in fronts):
                return find_forward(*fronts, self.rows)
        return Parting("backward pass", "gradient", user, true_user)

    def location(self, parting: Parting) -> Location:
        return location_of(parting, self.fronts[0])
