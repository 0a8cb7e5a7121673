"""The first place in the backward pass from which two sides' gradients never agree again."""

from collections.abc import Iterator

import numpy as np

from lockstep.checking.locating.names import family
from lockstep.checking.locating.parting import Parting
from lockstep.checking.locating.twins import Side, Whole
from lockstep.recording.fingerprints import distance

ONLY_ROUNDING = 1e3
"""Times the tolerance, as a share of the largest gradient. One so small may differ in any way."""


def find_backward(port: Side, tolerance: float) -> Parting | None:
    """Among the activations that both sides have."""
    pairs = dict(_twins_first_made(port, tolerance))
    factor = _scale(list(pairs.values()))
    lengths = [own.gradient.length for own, _ in pairs.values() if own.gradient]
    least = min(ONLY_ROUNDING * tolerance, 1 / ONLY_ROUNDING) * max(lengths, default=0)

    def agrees(own: Whole, true: Whole) -> bool | None:
        sizes = (
            own.gradient.length if own.gradient else 0,
            true.gradient.length * factor if true.gradient else 0,
        )
        if max(sizes) <= least:
            return None
        if not (own.gradient and true.gradient):
            return False
        return distance(own.gradient, true.gradient.times(factor)) <= tolerance

    found = {place: agrees(*pair) for place, pair in pairs.items()}
    cleared: set[int] = set()  # a gradient that agrees vouches for all that it has come through
    for place, value in enumerate(port.values):
        if found.get(place) or cleared.intersection(value.inputs):
            cleared.add(place)
    wrong = [place for place, agreed in found.items() if agreed is False and place not in cleared]
    if not wrong:
        return None
    own, true = max(wrong), pairs[max(wrong)][1].members[-1]
    agreeing = {place for place, agreed in found.items() if agreed}
    others = {member for place in agreeing for member in pairs[place][1].members}
    return Parting(
        "backward pass",
        "gradient",
        passed_back_by(port, own, agreeing),
        passed_back_by(port.other, true, others),
    )


def parameter_with(side: Side, gradient_length: float, tolerance: float) -> int | None:
    """The parameter that got a gradient of this length."""
    parameters = (p for p, v in enumerate(side.values) if v.is_learned and v.is_from_outside)
    for place in parameters:
        gradient = side.values[place].gradient
        if gradient and abs(gradient.length - gradient_length) <= tolerance * gradient_length:
            return place
    return None


def in_the_ties(port: Side, own: int, true: int, tolerance: float) -> Parting | None:
    """One side uses this parameter in two layers, where the other has two with equal values."""
    reference = port.other
    in_port = sorted(filter(port.is_parameter, reference.twins_of(true, tolerance)))
    in_reference = sorted(filter(reference.is_parameter, port.twins_of(own, tolerance)))
    if sorted(map(len, (in_port, in_reference))) != [1, 2] or not port.alone[own].is_telling:
        return None
    users, true_users = _layers_using(port, in_port), _layers_using(reference, in_reference)
    if min(len(users), len(true_users)) < 2:
        return None
    places, first = (users[-1], true_users[-1]), (port.values[users[0]].operation,)
    if len(in_port) == 1:
        return Parting("backward pass", "tied", *places, others=first)
    made_at = port.values[in_port[1]].operation.line
    return Parting("backward pass", "untied", *places, line=made_at, others=first)


def _layers_using(side: Side, parameters: list[int]) -> list[int]:
    """One operation of each."""
    users = sorted(user for place in parameters for user in side.users[place])
    return list({side.values[user].operation.module: user for user in users}.values())


def passed_back_by(side: Side, place: int, agreeing: set[int]) -> int:
    """The likeliest of the operations that lie between a value and the gradients that agree."""
    between, waiting = set(), list(side.users[place])
    while waiting:
        if (user := waiting.pop()) not in between:
            between.add(user)
            waiting += [] if user in agreeing else side.users[user]

    without = (own for own in between if not side.values[own].gradient)
    stops = [own for own in without if side.values[own].operation.bends_gradient]
    if stops and not side.values[place].gradient:
        return max(stops)

    def rank(user: int) -> tuple[bool, bool, int]:
        operation = side.values[user].operation
        # An embedding of positions gives its whole table, but has a backward pass of its own.
        is_a_copy = side.only_rearranges(user) and "embed" not in family(operation)
        only_passes_on = (family(operation) == "add" or is_a_copy) and not operation.bends_gradient
        is_direct = user in side.users[place] or operation.layer is None
        return not (operation.bends_gradient and is_direct), only_passes_on, user

    likeliest = min(between, key=rank, default=place)
    if side.values[place].gradient or side.values[likeliest].operation.bends_gradient:
        return likeliest
    # It takes no gradient if that was stopped before it, as under no_grad.
    earlier = (own for own in side.with_ancestors([place]) if not side.values[own].gradient)
    return max(
        (own for own in earlier if side.values[own].operation.bends_gradient), default=likeliest
    )


def _twins_first_made(port: Side, tolerance: float) -> Iterator[tuple[int, tuple[Whole, Whole]]]:
    """Only a value that is no copy of another gets the gradient from all of its uses."""

    def is_original(side: Side, whole: Whole) -> bool:
        last = whole.members[-1]
        return side.is_activation(last) and not side.only_rearranges(last) and whole.is_telling

    def uses(side: Side, whole: Whole) -> float:
        """What is made again for each micro-batch gets only that one's share."""
        return len(side.sites[side.values[whole.members[0]].site]) / len(whole.members)

    for place in range(len(port.values)):
        for whole in filter(lambda own: is_original(port, own), port.wholes(place)):
            twins = [t for t in port.twins(whole, tolerance) if is_original(port.other, t)]
            if len(twins) == 1 and uses(port, whole) == uses(port.other, twins[0]):
                (back, *others) = (
                    t for t in port.other.twins(twins[0], tolerance) if is_original(port, t)
                )
                if back is whole and not others:
                    yield place, (whole, twins[0])
                    break


def _scale(pairs: list[tuple[Whole, Whole]]) -> float:
    """Of the port's gradients where they begin. A loss scale or an average may lie in it."""
    for own, true in reversed(pairs):
        if own.gradient and true.gradient and own.gradient.length * true.gradient.length:
            return float(np.divide(own.gradient.sums[0, 0], true.gradient.sums[0, 0]))
    return 1.0
