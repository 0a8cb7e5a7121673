"""Pairing by order of use, for tensors whose starting values differ or show nothing.

Of the tensors that have one purpose and one size, the first goes with the first. That is a guess.
Where code may rightly differ, the other readings are offered too.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, pairwise, permutations
from typing import Literal

import numpy as np

from lockstep.checking.measured.pairing.pieces import Pair, Piece, Surveyed
from lockstep.recording.parts import FUSED_PARTS

Flatten = Literal["alike", "channels first", "channels last"]
Signature = tuple[object, ...]


@dataclass(frozen=True)
class Reading:
    flatten: Flatten = "alike"
    """How the port flattens a convolution's output, where the reference does it the other way."""
    order: tuple[int, ...] = ()
    """Of like layers that follow each other in the port, such as query, key and value."""
    swaps_towers: bool = False
    """Whether the port calls the second of two like networks first."""
    follows_weights: bool = False
    """Whether the port calls branches in another order, as a block's shortcut before its body."""


def readings(reference: str | None, port: str | None) -> list[Reading]:
    """The likeliest first, given the two frameworks."""
    flattens: list[Flatten] = ["alike", "channels first", "channels last"]
    if (reference == "torch") != (port == "torch"):
        flattens.insert(0, flattens.pop(1 if port == "torch" else 2))
    orders = [(1, 0), *permutations(range(3))]
    usual = Reading(flattens[0])
    reordered = (replace(usual, order=order) for order in orders)
    others = replace(usual, follows_weights=True), replace(usual, swaps_towers=True)
    return [*map(Reading, flattens), *reordered, *others]


def behind_their_weights(
    tensors: list[Surveyed], side: list[Surveyed], pairs: list[Pair]
) -> list[Surveyed]:
    """The port's tensors, each as early as the reference uses the weights that come before it."""
    orders = {
        p.port.tensor: p.reference.tensor.use.order for p in pairs if p.port.tensor.layout.inputs
    }
    keys, latest = {}, -1.0
    for tensor in side:
        keys[tensor] = latest = orders.get(tensor, latest)
    return sorted(tensors, key=keys.__getitem__)


def by_use(references: list[Surveyed], ports: list[Surveyed], reading: Reading) -> Iterator[Pair]:
    own, other = ([tensor.whole for tensor in side] for side in (references, ports))
    own, other = _split_to_fit(own, other), _split_to_fit(other, own)
    other = _reordered(_unflattened(other, reading.flatten), reading.order)
    groups: dict[Signature, tuple[list[Piece], list[Piece]]] = defaultdict(lambda: ([], []))
    for side, pieces in enumerate((own, other)):
        for piece in pieces:
            groups[_signature(piece)][side].append(piece)
    for pieces, partners in groups.values():
        half = len(pieces) // 2 if reading.swaps_towers and len(pieces) % 2 == 0 else 0
        if len(pieces) == len(partners):
            for reference, port in zip(pieces, partners[half:] + partners[:half], strict=True):
                yield Pair(reference, port, is_guess=len(pieces) > 1 or reference.shape[1] > 1)


def leaves_no_choice(tensors: list[Surveyed]) -> bool:
    """Whether a model is a plain chain, in which no two layers could be taken for each other."""
    matrices = [t.whole for t in tensors if t.layout.inputs and t.use.in_trained_model]
    layers = [piece for piece in matrices if piece.tensor.layout.purpose == "weights"]
    are_distinct = len(set(map(_signature, matrices))) == len(matrices)
    is_flipped = any(layer.tensor.layout.is_transposed_convolution for layer in layers)
    fit = (_takes(b) == a.shape[0] or _positions(a, b) for a, b in pairwise(layers))
    return are_distinct and not is_flipped and all(fit)


def _signature(piece: Piece) -> Signature:
    tensor = piece.tensor
    role = tensor.use.role if tensor.quantity.kind == "counter" else ""
    return tensor.layout.purpose, piece.shape, role, tensor.is_constant, tensor.use.in_trained_model


def _takes(layer: Piece) -> int:
    """Its inputs, or a convolution's channels."""
    layout = layer.tensor.layout
    return layer.tensor.start.shape[layout.inputs[0]] if layout.is_convolution else layer.shape[1]


def _positions(before: Piece, layer: Piece) -> int:
    """The places of an image that a dense layer takes from a convolution, if it takes several."""
    follows = before.tensor.layout.is_convolution and not layer.tensor.layout.is_convolution
    positions, rest = divmod(layer.shape[1], before.shape[0])
    return positions if follows and not rest and positions > 1 else 0


def _split_to_fit(pieces: list[Piece], others: list[Piece]) -> list[Piece]:
    """Cut fused weights apart, where the other side has more such parts and fewer wholes."""
    own = Counter(map(_signature, pieces))
    theirs = Counter(map(_signature, others))

    def parts(piece: Piece) -> list[Piece]:
        if (
            piece.tensor.layout.purpose == "weights"
            and own[_signature(piece)] > theirs[_signature(piece)]
        ):
            for count in (count for count in FUSED_PARTS if piece.shape[0] % count == 0):
                split = list(map(piece.with_rows, np.split(np.arange(piece.shape[0]), count)))
                if theirs[_signature(split[0])] >= own[_signature(split[0])] + count:
                    return split
        return [piece]

    return [part for piece in pieces for part in parts(piece)]


def _unflattened(pieces: list[Piece], flatten: Flatten) -> list[Piece]:
    """With the columns of each dense layer that follows a convolution in the reference's order."""
    before, turned = None, []
    for piece in pieces:
        is_layer = piece.tensor.layout.purpose == "weights"
        if is_layer and before and flatten != "alike" and (positions := _positions(before, piece)):
            first_axis = before.shape[0] if flatten == "channels first" else positions
            turned.append(
                piece.with_columns(np.arange(piece.shape[1]).reshape(first_axis, -1).T.ravel())
            )
        else:
            turned.append(piece)
        before = piece if is_layer else before
    return turned


def _reordered(pieces: list[Piece], order: tuple[int, ...]) -> list[Piece]:
    """With the first few of each run of like weights in another order."""
    layers = [piece for piece in pieces if piece.shape[1] > 1]
    reordered = [piece for piece in pieces if piece.shape[1] == 1]
    for _, group in groupby(layers, _signature):
        run = list(group)
        reordered += (
            [*(run[i] for i in order), *run[len(order) :]] if len(run) >= len(order) else run
        )
    return reordered
