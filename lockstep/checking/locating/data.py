"""A parting that no parameter has a part in: in the batch, a mask or a table."""

from itertools import chain, product

import numpy as np

from lockstep.checking.locating.front import Front
from lockstep.checking.locating.names import family
from lockstep.checking.locating.parting import Parting
from lockstep.checking.locating.twins import Side


def in_the_inputs(port: Front, own: int, reference: Front, true: int) -> Parting | None:
    """One side's operation takes data or a mask, of which the other side has another version."""
    taken = [f.data(f.side.inputs_of_call(place)) for f, place in ((port, own), (reference, true))]
    parted = [front.data(front.parted) for front in (port, reference)]
    # The first layer's input counts at any size, and even if the other side has it as its labels.
    is_first = _is_first(port, own) and len(taken[0]) == len(taken[1]) == 1
    is_comparable = is_first and not has_own_padding(port.side, own, true)
    inputs = list(product(*taken)) if is_comparable else []
    pairs = chain(
        ((a, b) for a, b in product(*taken) if a in port.parted or b in reference.parted),
        inputs,
        product(port.parted.intersection(taken[0]), parted[1]),
        product(parted[0], reference.parted.intersection(taken[1])),
        product(parted[0], _fed_to_its_layer(reference, true)),
    )
    for one, other in pairs:
        is_alike = bool(_kinds(port.side, one) & _kinds(reference.side, other))
        is_alike |= (one, other) in product(*taken) and _are_fresh(port.side, one, other)
        are_versions = is_alike or (one, other) in inputs
        if are_versions and other not in port.side.twins_of(one, port.tolerance):
            one, other = _fed_from(port, one, reference, other) or (one, other)
            origins = _origin(port, one), _origin(reference, other)
            return Parting("forward pass", "input", *origins, inputs=(one, other))
    return None


def _fed_from(port: Front, own: int, reference: Front, true: int) -> tuple[int, int] | None:
    """Where a layer has made this data, two versions of what it was made of, such as two masks."""
    side, other = port.side, reference.side
    if not _is_a_layers(side, own):
        return None
    given = (
        [at for at in f.data(f.side.with_ancestors([place])) if not _is_a_layers(f.side, at)]
        for f, place in ((port, own), (reference, true))
    )
    for one, wanted in product(*given):
        kinds = [(v.fingerprint.shape, v.dtype) for v in (side.values[one], other.values[wanted])]
        if one in port.parted and kinds[0] == kinds[1]:
            return one, wanted
    return None


def has_own_padding(side: Side, own: int, true: int) -> bool:
    """Whether only one side has micro-batches, and gives each its own length."""
    calls = [(s, s.sites[s.values[place].site]) for s, place in ((side, own), (side.other, true))]
    shapes = [{tuple(s.values[at].fingerprint.shape[1:]) for at in call} for s, call in calls]
    return len(side.trace.losses) != len(side.other.trace.losses) and max(map(len, shapes)) > 1


def _is_first(front: Front, place: int) -> bool:
    return not any(map(front.side.is_activation, front.side.values[place].inputs))


def _fed_to_its_layer(front: Front, place: int) -> list[int]:
    """The step's inputs that have parted, and that this value's layer takes at any point.

    The other side may not take its version there, as a library drops a mask that hides nothing.
    """
    side, module = front.side, front.side.values[place].operation.module
    in_layer = (at for at in front.parted if module and side.values[at].operation.module == module)
    fed = side.with_ancestors(front.data(chain(*(side.values[at].inputs for at in in_layer))))
    return [at for at in front.data(front.parted & fed) if side.values[at].is_from_outside]


def _kinds(side: Side, place: int) -> set[tuple[int, bool]]:
    return {(own.fingerprint.size, own.fingerprint.is_whole) for own in side.wholes(place)}


def _are_fresh(side: Side, own: int, other: int) -> bool:
    """Whether both come straight from NumPy at one size, so that one may only have been cast."""
    values = side.values[own], side.other.values[other]
    return len({v.fingerprint.size for v in values}) == 1 and not any(v.inputs for v in values)


def _origin(front: Front, place: int) -> int:
    """The first operation on the way to this data that gives other values, or else the data."""
    side, size = front.side, front.side.values[place].fingerprint.size
    parted = front.data(front.parted & side.with_ancestors([place]))
    origin = next((own for own in parted if side.values[own].fingerprint.size >= size), place)
    larger = (own for own in side.values[origin].inputs if side.values[own].fingerprint.size > size)
    origin = next((own for own in larger if front.tolerance < side.gap(own) < np.inf), origin)
    while (whole := side.cut_from(origin)) is not None and side.gap(whole) > front.tolerance:
        origin = whole  # such as the batch of a micro-batch
    while side.only_rearranges(origin) and not _moves_elements(side, origin):
        origin = side.values[origin].inputs[0]
    rows = side.values[origin].inputs if side.is_joined(origin) else []
    wrong_row = next((own for own in front.data(rows) if side.gap(own) > front.tolerance), None)
    return origin if wrong_row is None else _origin(front, wrong_row)


def _moves_elements(side: Side, place: int) -> bool:
    """As a roll or a flip does, and no view."""
    own, before = (side.values[at].fingerprint for at in (place, side.values[place].inputs[0]))
    return own.shape == before.shape and not np.allclose(own.order, before.order)


def is_batch(side: Side, place: int, rows: int) -> bool:
    """Not a table that a layer has made, or a mask that was computed from the batch."""
    value = side.values[place]
    is_a_computed_mask = value.dtype == "bool" and value.inputs
    if value.is_learned or is_a_computed_mask or _is_a_layers(side, place):
        return False
    made_of_it = {own for own in side.with_descendants([place]) if not side.values[own].is_learned}
    if any(_is_spread_over_rows(side, own) for own in made_of_it):
        return False
    outside = (own for own in made_of_it | set(value.inputs) if not _is_a_layers(side, own))
    wholes = (whole for own in outside for whole in side.wholes(own))
    return any(whole.fingerprint.shape[:1] == [rows] for whole in wholes)


def has_other_rows(side: Side, own: int, true: int) -> bool:
    """Whether the port's data is like the reference's, in all but the number of its rows."""
    one, other = side.wholes(own)[-1].fingerprint, side.other.wholes(true)[-1].fingerprint
    is_alike = one.shape[1:] == other.shape[1:] and one.is_whole == other.is_whole
    return is_alike and one.size != other.size and not _is_a_layers(side, own)


def _is_a_layers(side: Side, place: int) -> bool:
    value = side.values[place]
    return value.operation.module is not None and not value.is_from_outside


def _is_spread_over_rows(side: Side, place: int) -> bool:
    """As a table of positions is, which may be as long as the batch by chance."""
    shape = side.values[place].fingerprint.shape
    users = (side.values[user] for user in side.users[place] if side.values[user].is_learned)
    return any(
        family(user.operation) in ("add", "mul")
        and (len(shape) < len(user.fingerprint.shape) or shape[:1] == [1])
        for user in users
    )
