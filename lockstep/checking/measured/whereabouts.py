"""Where in the wrong step the sides part: in the data, a pass or the update."""

from dataclasses import dataclass
from functools import cached_property
from itertools import starmap

import numpy as np

from lockstep.checking.locating.parting import Parting
from lockstep.checking.locating.places import between_passes, in_the_port, in_the_update
from lockstep.checking.locating.search import ROUNDED_CONSTANT, TOLERANCES, Search
from lockstep.checking.locating.twins import Side
from lockstep.checking.measured.gradients import Gradients
from lockstep.checking.measured.in_passes import crossing, is_right_if_aligned
from lockstep.checking.measured.inquiry import Inquired
from lockstep.checking.measured.statistics import writer_of
from lockstep.findings import FaultIn, Location, Place
from lockstep.recording.traces import Operation

ROUNDED_TABLE = 1e-4
"""The sine of an angle of thousands, as in a table of positions, is off by this much in float32."""


@dataclass(frozen=True, eq=False)
class Whereabouts:
    inquired: Inquired

    @cached_property
    def gradients(self) -> Gradients:
        return Gradients(self.inquired)

    @property
    def loss_is_wrong(self) -> bool:
        where = self.inquired.examination.finding.first_divergence
        return where is not None and where.quantity == "loss"

    @cached_property
    def search(self) -> Search | None:
        """None unless both sides were traced, in a format that is fine enough."""
        inquired = self.inquired
        own, true = inquired.port.trace, inquired.reference.trace
        if not (own and own.losses and true and true.losses and inquired.format in TOLERANCES):
            return None
        rows = inquired.examination.reference.batch_rows
        search = Search(Side.pair(own, true)[0], TOLERANCES[inquired.format], rows)
        return search.past_constants(max(self._loss_gap, min(1, self.gradients.gaps.max())))

    @cached_property
    def parting(self) -> Parting | None:
        """None if the passes agree, or if it is not clear where they part."""
        if not (search := self.search):
            return None
        if self.loss_is_wrong:
            return search.forward() if self._began_alike else None
        gaps, (port, reference) = self.gradients.gaps, self.inquired.seen
        if port.has_gradients and reference.has_gradients and gaps.max() <= self.gradients.same:
            return None
        # A tensor with no gradient may have no place of its own, as when another is used for it.
        worst = [int(np.argmax(gaps)), int(np.argmax(np.nan_to_num(gaps, posinf=0)))]
        lengths = (
            [side.raw.lengths[self.inquired.row, column] for side in (port, reference)]
            for column in worst[: 1 + self.gradients.differ]
        )
        at_parameters = filter(None, starmap(search.at_parameter, lengths))
        return self._slight(search) or search.backward() or next(at_parameters, None)

    @property
    def layers_may_differ(self) -> bool:
        """Whether some layer may have had another input on each side."""
        if not (self.search and self.parting and self.parting.port is not None):
            return self.loss_is_wrong
        is_the_loss = self.search.port.values[self.parting.port].fingerprint.size == 1
        return self.parting.fault_in != "backward pass" and not is_the_loss

    @cached_property
    def broadcasting(self) -> Operation | None:
        """The port's operation that crosses outputs with labels, if that is the fault."""
        own, true = self.inquired.port.trace, self.inquired.reference.trace
        if not (own and self.loss_is_wrong) or (true and crossing(true) is not None):
            return None
        if (place := crossing(own)) is None:
            return None
        true_loss = self.inquired.reference.losses[self.inquired.row]
        is_the_parting = self.parting is not None and self.parting.port == place
        is_confirmed = is_the_parting or is_right_if_aligned(own, place, true_loss)
        return own.values[place].operation if is_confirmed else None

    @cached_property
    def meddling(self) -> tuple[Operation | None, Operation | None] | None:
        """The port's and the reference's, if just one changes gradients between its passes."""
        if self.loss_is_wrong or not self.search or self.parting or not self.gradients.differ:
            return None
        own, true = (s.trace.between_passes for s in (self.search.port, self.search.port.other))
        return (own, true) if bool(own) != bool(true) else None

    def in_a_pass(self) -> tuple[FaultIn, Location] | None:
        if self.search and self.parting:
            return self.parting.fault_in, self.search.location(self.parting)
        if self.meddling:
            return "backward pass", between_passes(*self.meddling)
        return ("forward pass", in_the_port(self.broadcasting)) if self.broadcasting else None

    def rounded_table(self) -> Place | None:
        """The port's, if the sides part at tables that are as near as float32 leaves two."""
        search, found = self.search, self.parting
        if not (search and found and found.inputs and found.fault_in == "forward pass"):
            return None
        sides = zip((search.port, search.port.other), (found.port, found.reference), strict=True)
        is_from_numpy = any(at is not None and not side.values[at].inputs for side, at in sides)
        is_near = search.port.gap(found.inputs[0]) < ROUNDED_TABLE
        return search.location(found).port if is_from_numpy and is_near else None

    def in_the_update(self, blames_settings: bool) -> Location | None:
        """At the optimizer, or at the layer whose running statistic is wrong."""
        inquired = self.inquired
        runs = inquired.port, inquired.reference
        wrong = (tensor for tensor in inquired.examination.finding.tensors if tensor.wrong)
        if all(tensor.kind != "parameter" for tensor in wrong):
            return in_the_update(*map(writer_of, runs), is_statistic=True, blames_settings=True)
        own, true = (run.trace.update if run.trace else None for run in runs)
        return in_the_update(own, true, is_statistic=False, blames_settings=blames_settings)

    @property
    def _began_alike(self) -> bool:
        """Whether both sides are known to have begun the wrong step at equal parameters."""
        inquired, seen = self.inquired, self.inquired.seen[1]
        if inquired.examination.finding.fault_in == "forward pass":
            return True
        is_known = np.isfinite(seen.given.length(seen.samples.before[inquired.row]))
        is_all_seen = not (
            inquired.examination.reference.never_yielded or inquired.port.changed_after
        )
        return (
            is_all_seen
            and inquired.equal_steps > inquired.row
            and bool(is_known[seen.is_parameter].all())
        )

    @property
    def _loss_gap(self) -> float:
        runs = self.inquired.port, self.inquired.reference
        own, true = (run.losses[self.inquired.row] for run in runs)
        return float(np.nan_to_num(abs(own / true - 1), nan=1)) * all(r.shows_loss for r in runs)

    def _slight(self, search: Search) -> Parting | None:
        """A fault in the forward pass may leave the loss within its budget, or unjudged."""
        comparison = self.inquired.examination.comparison
        if search.first_gap < ROUNDED_CONSTANT or not (found := search.forward()):
            return None
        if comparison and comparison.judges_loss:
            return found if self._loss_gap > search.gradient_tolerance else None
        is_in_a_layer = found.port is not None and search.port.values[found.port].operation.module
        return found if is_in_a_layer or found.fault_in == "data" else None
