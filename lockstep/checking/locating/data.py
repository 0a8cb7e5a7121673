"""A parting that no parameter has a part in: in the batch, a mask or a table."""

from itertools import chain, product

from lockstep.checking.locating.front import Front
from lockstep.checking.locating.names import family
from lockstep.checking.locating.parting import Parting
from lockstep.checking.locating.twins import Side


def in_the_inputs(port: Front, own: int, reference: Front, true: int) -> Parting | None:
    """One side's operation takes data or a mask, of which the other side has another version."""
    taken = [f.data(f.side.inputs_of_call(place)) for f, place in ((port, own), (reference, true))]
    parted = [front.data(front.parted) for front in (port, reference)]
    # The first layer's input counts at any size, unless micro-batches have their own padding. It
    # also counts if the other side has those values elsewhere, as its labels.
    is_first = len(port.results) == len(reference.results) and _is_first(port, own)
    inputs = list(product(*taken)) if is_first and len(taken[0]) == len(taken[1]) == 1 else []
    pairs = chain(
        ((a, b) for a, b in product(*taken) if a in port.parted or b in reference.parted),
        product(port.parted.intersection(taken[0]), parted[1]),
        product(parted[0], reference.parted.intersection(taken[1])),
        inputs,
    )
    for one, other in pairs:
        is_alike = bool(_kinds(port.side, one) & _kinds(reference.side, other))
        are_versions = is_alike or (one, other) in inputs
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


def is_batch(side: Side, place: int, rows: int) -> bool:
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
