"""The first place in the data or the forward pass from which two sides never agree again.

A value has parted if neither it nor anything made of it has a twin. So it does not matter how each
framework splits a layer into operations.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, product

from lockstep.checking.locating.names import family
from lockstep.checking.locating.order import first_misordered, is_misordered
from lockstep.checking.locating.parting import Parting
from lockstep.checking.locating.twins import Side
from lockstep.recording.traces import INPUT

MOST_SOURCES = 32  # on each side, to be tried in pairs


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
        cleared = side.with_ancestors(p for p in telling if side.values[p].is_learned)
        # Any twin clears the data that it was made of, since labels and masks are whole numbers.
        data = side.with_ancestors(p for p in twinned if not side.values[p].is_learned)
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


def find_forward(port: Front, reference: Front, rows: int) -> Parting | None:
    """`rows` are those of a batch."""
    if not (port.sources or reference.sources) or port.has_a_hole or reference.has_a_hole:
        return None
    own, true = _matching_sources(port, reference)
    found = _in_the_inputs(port, own, reference, true) or _in_the_order(port, own, reference, true)
    if found is None:
        return _in_the_operation(port, own, reference, true)
    places = zip((port.side, reference.side), (found.port, found.reference), strict=True)
    is_data = all(place is None or _is_batch(side, place, rows) for side, place in places)
    return replace(found, fault_in="data") if is_data else found


def _matching_sources(port: Front, reference: Front) -> tuple[int, int]:
    """Another source may be only a step on the way, which one side takes earlier than the other."""
    own, true = (front.sources[:MOST_SOURCES] or [front.results[-1]] for front in (port, reference))
    for place in own:
        shared = [len(list(_shared_inputs(port, place, other))) for other in true]
        if any(shared):
            return place, true[shared.index(max(shared))]
    return own[0], true[0]


def _shared_inputs(port: Front, own: int, true: int) -> Iterator[tuple[int, int]]:
    side = port.side
    for one, other in product(side.values[own].inputs, side.other.values[true].inputs):
        if side.values[one].fingerprint.size > 1 and other in side.twins_of(one, port.tolerance):
            yield one, other


def _in_the_inputs(port: Front, own: int, reference: Front, true: int) -> Parting | None:
    """One side's operation takes data or a mask, of which the other side has another version."""
    taken = [f.data(f.side.inputs_of_call(place)) for f, place in ((port, own), (reference, true))]
    parted = [front.data(front.parted) for front in (port, reference)]
    pairs = chain(
        ((a, b) for a, b in product(*taken) if a in port.parted or b in reference.parted),
        product(port.parted.intersection(taken[0]), parted[1]),
        product(parted[0], reference.parted.intersection(taken[1])),
    )
    # The first layer's input counts at any size, unless micro-batches have their own padding.
    is_input = len(port.results) == len(reference.results) and _is_first(port, own)
    for one, other in pairs:
        is_alike = bool(_kinds(port.side, one) & _kinds(reference.side, other))
        are_versions = is_alike or (is_input and taken == [[one], [other]])
        if are_versions and other not in port.side.twins_of(one, port.tolerance):
            origins = _origin(port, one), _origin(reference, other)
            return Parting("forward pass", "input", *origins, inputs=(one, other))
    return None


def _is_first(front: Front, place: int) -> bool:
    return not any(map(front.side.is_activation, front.side.values[place].inputs))


def _kinds(side: Side, place: int) -> set[tuple[int, bool]]:
    return {(own.fingerprint.size, own.fingerprint.is_whole) for own in side.wholes(place)}


def _origin(front: Front, place: int) -> int:
    """The first operation on the way to this data that gives other values, or else the data."""
    side, size = front.side, front.side.values[place].fingerprint.size
    parted = front.data(front.parted & side.with_ancestors([place]))
    return next(
        (own for own in parted if side.values[own].fingerprint.size >= size), side.original(place)
    )


def _in_the_order(port: Front, own: int, reference: Front, true: int) -> Parting | None:
    """Two inputs that are both in another order, as an image and its weights, may be right."""
    tolerance = port.tolerance
    shared = _shared_inputs(port, own, true)
    match [pair for pair in shared if is_misordered(port.side, *pair, tolerance)]:
        case [(one, other)]:
            first = _as_operation(port.side, first_misordered(port.side, one, tolerance), own)
            return Parting(
                "forward pass",
                "order",
                first,
                _as_operation(
                    reference.side, first_misordered(reference.side, other, tolerance), true
                ),
            )
    return None


def _as_operation(side: Side, place: int, user: int) -> int:
    """A parameter has no line of its own."""
    return user if side.values[place].is_learned and not side.is_activation(place) else place


def _in_the_operation(port: Front, own: int, reference: Front, true: int) -> Parting:
    shared = [pair for pair in _shared_inputs(port, own, true) if port.side.is_activation(pair[0])]
    port_skips = _comes_next(reference.side, true, _kind(port.side, own))
    reference_skips = _comes_next(port.side, own, _kind(reference.side, true))
    if shared and port_skips != reference_skips:
        last, true_last = max(shared)
        if port_skips:
            return Parting("forward pass", "port lacks", port.side.original(last), true)
        return Parting("forward pass", "reference lacks", own, reference.side.original(true_last))
    return Parting("forward pass", "operation", own, true)


def _kind(side: Side, place: int) -> str:
    """Padding is part of the convolution that follows it, on the other side."""
    kind = family(side.values[place].operation)
    return _kind(side, side.users[place][0]) if "pad" in kind and side.users[place] else kind


def _comes_next(side: Side, place: int, kind: str) -> bool:
    """Whether an operation of this kind takes the result of this one, which is of another kind."""
    operation, waiting = side.values[place].operation, list(side.users[place])
    seen = set(waiting)
    while waiting and kind != family(operation):
        own = side.values[user := waiting.pop()].operation
        if family(own) == kind:
            return True
        if own.is_same_call(operation) or side.only_rearranges(user):
            waiting += set(side.users[user]) - seen
            seen.update(side.users[user])
    return False


def _is_batch(side: Side, place: int, rows: int) -> bool:
    """Not a table or a mask that a layer has made."""
    value = side.values[place]
    is_a_layers = value.operation.module is not None and not value.is_from_outside
    if value.is_learned or is_a_layers:
        return False
    made_of_it = {place}
    for own in range(place, len(side.values)):
        if not side.values[own].is_learned and made_of_it.intersection(side.values[own].inputs):
            made_of_it.add(own)
    if any(_is_spread_over_rows(side, own) for own in made_of_it):
        return False
    wholes = (whole for own in made_of_it | set(value.inputs) for whole in side.wholes(own))
    return any(whole.fingerprint.shape[:1] == [rows] for whole in wholes)


def _is_spread_over_rows(side: Side, place: int) -> bool:
    """As a table of positions is, which may be as long as the batch by chance."""
    shape = side.values[place].fingerprint.shape
    users = (side.values[user] for user in side.users[place] if side.values[user].is_learned)
    return any(
        family(user.operation) in ("add", "mul")
        and (len(shape) < len(user.fingerprint.shape) or shape[:1] == [1])
        for user in users
    )
