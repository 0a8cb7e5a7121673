"""Which of one side's values have parted from the other side's.

A value has parted if neither it nor anything made of it has a twin. So it does not matter how each
framework splits a layer into operations.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from lockstep.checking.locating.twins import Side
from lockstep.recording.traces import INPUT


@dataclass(frozen=True, eq=False)
class Front:
    """One side's values that have parted."""

    side: Side
    results: Sequence[int]
    """Only what these depend on counts. They are usually the losses."""
    tolerance: float

    @cached_property
    def parted(self) -> set[int]:
        side, counted = self.side, self.side.with_ancestors(self.results)
        twinned = {place for place in counted if side.gap(place) <= self.tolerance}
        telling = {place for place in twinned if side.has_telling_twin(place, self.tolerance)}
        cleared = self._vouched_for({p for p in telling if side.values[p].is_learned}, twinned)
        # Any twin clears the data that it was made of, since labels and masks are whole numbers.
        data = self._vouched_for({p for p in twinned if not side.values[p].is_learned}, twinned)
        return counted - twinned - cleared - data

    @cached_property
    def sources(self) -> list[int]:
        """The activations that parted though all their learned inputs agree."""
        side = self.side
        activations = set(filter(side.is_activation, self.parted))
        return sorted(p for p in activations if activations.isdisjoint(side.values[p].inputs))

    @property
    def has_a_hole(self) -> bool:
        """Whether the sides may have parted in an operation that the trace has missed."""
        values = (self.side.values[place] for place in self.parted)
        return any(value.is_learned and value.operation.name == INPUT for value in values)

    def data(self, places: Iterable[int]) -> list[int]:
        """Those of them that no parameter has a part in, but for single numbers."""
        values = self.side.values
        return sorted(
            p for p in places if not values[p].is_learned and values[p].fingerprint.size > 1
        )

    def _vouched_for(self, right: set[int], twinned: set[int]) -> set[int]:
        """With their ancestors.

        But a sequence's first step does not vouch for the whole of it, nor a product for a factor
        that is all ones by mistake.
        """
        side, found = self.side, set(right)
        for place in reversed(range(len(side.values))):
            users = found.intersection(side.users[place])
            if place not in twinned and side.is_activation(place):
                users = {user for user in users if not side.is_copy_beside(user, place)}
            if place in found or not users:
                continue
            pieces = side.pieces(place)
            if users - pieces or not pieces - found - twinned:
                found.add(place)
        return found


def shared_inputs(port: Front, own: int, true: int) -> Iterator[tuple[int, int]]:
    side = port.side
    for one, other in product(side.values[own].inputs, side.other.values[true].inputs):
        if side.values[one].fingerprint.size > 1 and other in side.twins_of(one, port.tolerance):
            yield one, other
