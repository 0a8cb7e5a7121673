"""Which of one side's tensors the other side has too, in whatever layout and pieces."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal

import numpy as np

from lockstep.recording.fingerprints import Fingerprint, distance, distances, joined
from lockstep.recording.traces import Trace, Value

REARRANGED = 1e-13  # what adding the same numbers in another order changes

Role = Literal["data", "parameter", "activation"]


@dataclass(frozen=True, eq=False)
class Whole:
    """One value, or all that one call gave in each micro-batch or turn of a loop."""

    members: list[int]
    fingerprint: Fingerprint
    gradient: Fingerprint | None

    @property
    def is_telling(self) -> bool:
        """Constants, masks and labels may be equal by chance."""
        own = self.fingerprint
        return not (own.is_whole or (own.is_constant and own.size > 1))


class Side:
    """A trace, whose values go by their places in it."""

    other: "Side"

    def __init__(self, trace: Trace) -> None:
        self.trace, self.values = trace, trace.values
        self.users: list[list[int]] = [[] for _ in trace.values]
        self.sites: dict[int, list[int]] = defaultdict(list)
        for place, value in enumerate(trace.values):
            self.sites[value.site].append(place)
            for source in value.inputs:
                self.users[source].append(place)
        self.alone = [self._whole([place]) for place in range(len(trace.values))]
        self.together = {k: self._whole(own) for k, own in self.sites.items() if own[1:]}
        self._nearness: dict[Whole, np.ndarray] = {}

    @classmethod
    def pair(cls, port: Trace, reference: Trace) -> "tuple[Side, Side]":
        own, true = cls(port), cls(reference)
        own.other, true.other = true, own
        return own, true

    def wholes(self, place: int) -> list[Whole]:
        """The value alone, and then with the others of its site."""
        return [self.alone[place], *filter(None, [self.together.get(self.values[place].site)])]

    def twins(self, whole: Whole, tolerance: float) -> list[Whole]:
        candidates = self.other.by_size.get(whole.fingerprint.size, [])
        return [candidates[at] for at in np.flatnonzero(self._distances(whole) <= tolerance)]

    def twins_of(self, place: int, tolerance: float) -> set[int]:
        twins = (twin for whole in self.wholes(place) for twin in self.twins(whole, tolerance))
        return {member for twin in twins for member in twin.members}

    def aside_like(self, wholes: list[Whole], tolerance: float) -> Value | None:
        """A twin of one of the other side's, among the values that no loss depends on."""
        telling = [whole.fingerprint for whole in wholes if whole.is_telling]
        pairs = product(telling, self._asides)
        return next((own for one, (own, other) in pairs if distance(one, other) <= tolerance), None)

    def has_telling_twin(self, place: int, tolerance: float) -> bool:
        return any(own.is_telling and self.twins(own, tolerance) for own in self.wholes(place))

    def gap(self, place: int) -> float:
        """To the nearest tensor of its size on the other side."""
        return min(float(self._distances(own).min(initial=np.inf)) for own in self.wholes(place))

    def is_activation(self, place: int) -> bool:
        return self.values[place].is_learned and not self.values[place].is_from_outside

    def is_parameter(self, place: int) -> bool:
        return self.values[place].is_learned and self.values[place].is_from_outside

    def role(self, place: int) -> Role:
        """A parameter's transpose counts as a parameter."""
        if not self.values[place].is_learned:
            return "data"
        return "activation" if self.is_activation(self.original(place)) else "parameter"

    def original(self, place: int) -> int:
        """The value that this one is only a copy or another arrangement of, or else itself."""
        own = self.values[place].fingerprint
        for source in self.values[place].inputs:
            if own.nonzero and distance(own, self.values[source].fingerprint) <= REARRANGED:
                return self.original(source)
        return place

    def first_made(self, place: int) -> int:
        """The same as `original`, also for a step that was stacked with others and taken out."""
        own, earlier = self.values[place].fingerprint, self.with_ancestors([place])
        return min(at for at in earlier if distance(own, self.values[at].fingerprint) <= REARRANGED)

    def only_rearranges(self, place: int) -> bool:
        return self.original(place) != place

    def is_copy_beside(self, place: int, one_input: int) -> bool:
        """Whether a value only repeats another of its inputs than this one."""
        return self.only_rearranges(place) and self.original(place) != self.original(one_input)

    def is_joined(self, place: int) -> bool:
        """Whether it only puts its inputs together, as a data loader does with a batch's rows."""
        value = self.values[place]
        parts = [self.values[own].fingerprint for own in value.inputs]
        return len(parts) > 1 and distance(value.fingerprint, joined(parts)) <= REARRANGED

    def pieces(self, place: int) -> set[int]:
        """The values that this one is cut into, such as a sequence's steps. Empty if it is not."""
        whole, by_name = self.values[place].fingerprint, defaultdict(list)
        for user in self.users[place]:
            if self.values[user].fingerprint.size < whole.size:
                by_name[self.values[user].operation.name].append(user)
        for users in by_name.values():
            if distance(whole, joined([self.values[u].fingerprint for u in users])) <= REARRANGED:
                return set(users)
        return set()

    def cut_from(self, place: int) -> int | None:
        piece = self.original(place)
        return next((own for own in self.values[piece].inputs if piece in self.pieces(own)), None)

    def ends_its_call(self, place: int) -> bool:
        operation = self.values[place].operation
        return not all(self.values[u].operation.is_same_call(operation) for u in self.users[place])

    def inputs_of_call(self, place: int) -> set[int]:
        """What this value's call was given, as far as the value depends on it."""
        operation, inside, found = self.values[place].operation, [place], set[int]()
        while inside:
            for source in set(self.values[inside.pop()].inputs) - found:
                found.add(source)
                if self.values[source].operation.is_same_call(operation):
                    inside.append(source)
        return {own for own in found if not self.values[own].operation.is_same_call(operation)}

    def with_ancestors(self, places: Iterable[int]) -> set[int]:
        found = set(places)
        for place in reversed(range(max(found, default=-1) + 1)):
            if place in found:
                found.update(self.values[place].inputs)
        return found

    def with_descendants(self, places: Iterable[int]) -> set[int]:
        found = set(places)
        for place in range(min(found, default=0), len(self.values)):
            if place in found:
                found.update(self.users[place])
        return found

    @cached_property
    def by_size(self) -> dict[int, list[Whole]]:
        sizes = defaultdict(list)
        for whole in (*self.alone, *self.together.values()):
            sizes[whole.fingerprint.size].append(whole)
        return dict(sizes)

    @cached_property
    def sums_by_size(self) -> dict[int, np.ndarray]:
        return {k: np.array([w.fingerprint.sums for w in own]) for k, own in self.by_size.items()}

    @cached_property
    def _asides(self) -> list[tuple[Value, Fingerprint]]:
        """The first of each site, alone and then with the others."""
        sites = defaultdict(list)
        for value in self.trace.asides:
            sites[value.site].append(value)
        alone = [(own[0], own[0].fingerprint) for own in sites.values()]
        return alone + [(own[0], joined([v.fingerprint for v in own])) for own in sites.values()]

    def _distances(self, whole: Whole) -> np.ndarray:
        if whole not in self._nearness:
            others = self.other.sums_by_size.get(whole.fingerprint.size, np.empty((0, 2, 3)))
            self._nearness[whole] = distances(whole.fingerprint.sums, others)
        return self._nearness[whole]

    def _whole(self, members: list[int]) -> Whole:
        values = [self.values[place] for place in members]
        gradients = [value.gradient for value in values if value.gradient]
        gradient = joined(gradients) if gradients else None
        return Whole(members, joined([value.fingerprint for value in values]), gradient)
