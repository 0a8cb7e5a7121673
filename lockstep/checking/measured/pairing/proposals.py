"""Whole pairings: by value where that shows, by name where names are shared, and else by use."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from lockstep.checking.measured.pairing.by_use import (
    behind_their_weights,
    by_use,
    leaves_no_choice,
    readings,
)
from lockstep.checking.measured.pairing.by_value import by_slice, by_value
from lockstep.checking.measured.pairing.pieces import Pair, Surveyed, surveyed
from lockstep.checking.precision import held_in
from lockstep.recording.links import Pairing
from lockstep.recording.values import Recording, squeezed

Sides = tuple[list[Surveyed], list[Surveyed]]


@dataclass(frozen=True, eq=False)
class Proposal:
    """Its names are the reference's, but for those of tensors that only the port has."""

    pairing: Pairing
    guessed: dict[str, Surveyed]
    is_only_choice: bool
    """Whether any right port would have to pair so, although it was found by order of use."""
    starts_apart: list[str]
    state: set[str]
    """What a start is made of. The other tensors define the model, and are never copied."""
    weights: set[str]
    """With the state, the frozen weights that both sides have alike."""
    alone: Sides
    """What only the reference has, and what only the port has."""


def proposals(
    reference: Recording, port: Recording, trusts_values: bool = True
) -> Iterator[Proposal]:
    """From two surveys, the likeliest first."""
    format = min((held_in([run]) for run in (reference, port)), key=lambda format: format.bits)
    sides = surveyed(reference, format), surveyed(port, format)
    certain = by_value(*sides) if trusts_values else []
    # Sides that share no value drew their frozen weights too. Others have loaded the wrong ones.
    state = {t.name for t in sides[0] if t.changes or not (certain or t.is_constant)}
    state &= reference.opening.start.keys()
    certain += _by_name(_left(sides, certain), certain, sides)
    certain += _biases(_left(sides, certain), certain)
    certain += by_slice(*_left(sides, certain)) if trusts_values else []

    own, other = (
        [tensor for tensor in left if not _follows_weights(tensor, side)]
        for left, side in zip(_left(sides, certain), sides, strict=True)
    )
    offered = set()
    for reading in readings(reference.opening.framework, port.opening.framework):
        guesses = list(by_use(own, other, reading))
        if reading.follows_weights:
            in_order = behind_their_weights(other, sides[1], certain + guesses)
            guesses = list(by_use(own, in_order, reading))
        if (places := frozenset(map(_places, guesses))) not in offered:
            offered.add(places)
            biases = _biases(_left(sides, certain + guesses), guesses)
            pairs = [pair for pair in certain + guesses + biases if not _are_other_constants(pair)]
            yield _proposal(sides, _complete(pairs), state)


def _are_other_constants(pair: Pair) -> bool:
    """Such as one mask in two conventions. What they do to training is judged, and they are not."""
    own, other = pair.reference, pair.port
    are_constant = own.tensor.is_constant and other.tensor.is_constant
    return are_constant and not np.array_equal(own.values.reshape(-1), other.values.reshape(-1))


def _places(pair: Pair) -> tuple[object, ...]:
    own, other = pair.reference, pair.port
    return own.tensor, own.rows[0], other.tensor, other.rows[0], other.columns.tobytes()


def _left(sides: Sides, pairs: Iterable[Pair]) -> Sides:
    taken = {piece.tensor for pair in pairs for piece in (pair.reference, pair.port)}
    reference, port = ([tensor for tensor in side if tensor not in taken] for side in sides)
    return reference, port


def _by_name(left: Sides, pairs: list[Pair], sides: Sides) -> list[Pair]:
    """Names can be trusted if one side has no weights that the other lacks by that name."""
    prefixes = _prefix_of_wrapper(*sides), _prefix_of_wrapper(*sides[::-1])

    def name_of(tensor: Surveyed) -> str:
        return tensor.name.removeprefix(prefixes[tensor in sides[1]])

    own, other = ({(name_of(t), t.start.size) for t in _matrices(side)} for side in sides)
    is_renamed = any(name_of(pair.reference.tensor) != name_of(pair.port.tensor) for pair in pairs)
    if not (own <= other or other <= own) or (is_renamed and own != other):
        return []
    ports = {name_of(tensor): tensor for tensor in left[1]}
    named = ((tensor, ports[name_of(tensor)]) for tensor in left[0] if name_of(tensor) in ports)
    return [Pair.flat(a, b) for a, b in named if squeezed(a.start.shape) == squeezed(b.start.shape)]


def _matrices(side: list[Surveyed]) -> list[Surveyed]:
    return [tensor for tensor in side if tensor.layout.inputs]


def _prefix_of_wrapper(side: list[Surveyed], other: list[Surveyed]) -> str:
    """The attribute under which one side holds the other's model, as a LightningModule does."""
    names, inner = ({tensor.name for tensor in _matrices(own)} for own in (side, other))
    prefix = min(names, default="").partition(".")[0] + "."
    return prefix if names == {prefix + name for name in inner} else ""


def _follows_weights(tensor: Surveyed, side: list[Surveyed]) -> bool:
    siblings = (own.layout.purpose for own in side if own.use.layer == tensor.use.layer)
    return tensor.layout.purpose == "bias" and "weights" in siblings


def _biases(left: Sides, pairs: list[Pair]) -> list[Pair]:
    """A bias has an element for each row of its layer's weights, and is paired as those are."""
    biases = [{t.use.layer: t for t in side if t.layout.purpose == "bias"} for side in left]
    found: dict[object, Pair] = {}
    for pair in pairs:
        pieces = [
            bias.whole.with_rows(piece.row_numbers)
            for piece, own in zip((pair.reference, pair.port), biases, strict=True)
            if (bias := own.get(piece.tensor.use.layer)) and bias.start.size == piece.all_rows
        ]
        if len(pieces) == 2 and pieces[0].shape == pieces[1].shape:
            found[pieces[0].tensor, pieces[0].rows[0]] = Pair(pieces[0], pieces[1], pair.is_guess)
    return list(found.values())


def _complete(pairs: list[Pair]) -> list[Pair]:
    """Without any tensor of which only a part has found a partner, and without those partners."""
    covered: Counter[Surveyed] = Counter()
    for piece in (piece for pair in pairs for piece in (pair.reference, pair.port)):
        covered[piece.tensor] += piece.shape[0] * piece.shape[1]
    partial = {tensor for tensor, count in covered.items() if count != tensor.start.size}
    kept = [pair for pair in pairs if not {pair.reference.tensor, pair.port.tensor} & partial]
    return _complete(kept) if partial else pairs


def _proposal(sides: Sides, pairs: list[Pair], state: set[str]) -> Proposal:
    alone = _left(sides, pairs)
    own, other = (
        {tensor.name: tensor for tensor in side if tensor not in left}
        for side, left in zip(sides, alone, strict=True)
    )
    shapes = ({name: side[name].quantity.shape for name in sorted(side)} for side in (own, other))
    pairing = Pairing([pair.link for pair in pairs], *shapes)
    ports = pairing.as_reference({name: tensor.start for name, tensor in other.items()})
    apart = [k for k in own if not np.array_equal(own[k].start, ports[k], equal_nan=True)]
    has_stray_weights = any(t.layout.purpose == "weights" for side in alone for t in side)
    return Proposal(
        pairing,
        guessed={p.reference.tensor.name: p.reference.tensor for p in pairs if p.is_guess},
        is_only_choice=all(map(leaves_no_choice, sides)) and not has_stray_weights,
        starts_apart=[name for name in apart if name in state],
        state=state & own.keys(),
        weights={k for k in own if k in state or not (own[k].is_constant or k in apart)},
        alone=alone,
    )
