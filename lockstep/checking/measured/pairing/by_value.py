"""Pairing by starting values, through renames, transposes, reshapes, and fused projections.

Whatever the layout, the weights of one output stay together. So each tensor is seen as a matrix in
a few ways, rows are found by a digest that ignores their order, and then the columns are.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import product

import numpy as np

from lockstep.checking.measured.pairing.pieces import Pair, Piece, Surveyed
from lockstep_spec import Array

MIXERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)  # SplitMix64's
PROBES = (
    64  # rows of a matrix that are looked up: one for each part of a fused tensor, and to spare
)


def by_value(references: list[Surveyed], ports: list[Surveyed]) -> list[Pair]:
    """A tensor of zeros or of ones shows nothing, and is left."""
    references, ports = ([t for t in side if not t.is_uniform] for side in (references, ports))
    pairs = list(_equal_tensors(references, ports))
    taken = {piece.tensor for pair in pairs for piece in (pair.reference, pair.port)}
    references, ports = (
        [t for t in side if t not in taken and t.start.ndim > 1] for side in (references, ports)
    )
    return pairs + list(_equal_rows(references, ports))


def by_slice(references: list[Surveyed], ports: list[Surveyed]) -> Iterator[Pair]:
    """Vectors that one side holds within another: end to end, or mixed as a GRU's biases are."""
    own, others = (
        [t for t in side if t.layout.purpose != "weights" and not t.is_uniform]
        for side in (references, ports)
    )
    for tensors in product(own, others):
        short, long = sorted(
            (tensor.as_matrix(tuple(range(tensor.start.ndim)), ()) for tensor in tensors),
            key=lambda piece: piece.all_rows,
        )
        values = (piece.tensor.start.reshape(-1) for piece in (short, long))
        if (places := _places_within(*values)) is not None:
            pieces = short, long.with_rows(places)
            reference, port = pieces if short.tensor is tensors[0] else pieces[::-1]
            yield Pair(reference, port)


def _places_within(short: Array, long: Array) -> Array | slice | None:
    """Scattered places count only if no value recurs, so that they are certain."""
    firsts = np.flatnonzero(long[: len(long) - len(short) + 1] == short[0])
    spans = (slice(first, first + len(short)) for first in firsts)
    if span := next((span for span in spans if np.array_equal(long[span], short)), None):
        return span
    if len(short) == len(long) or short[0] not in long:
        return None
    _, places = _matching(_mixed(short), _mixed(long))
    return places if len(places) == len(short) and len(np.unique(long)) == len(long) else None


def _equal_tensors(references: list[Surveyed], ports: list[Surveyed]) -> Iterator[Pair]:
    """Among several of one value, as in a model and its average, names decide, or else order."""
    groups: dict[int, tuple[list[Surveyed], list[Surveyed]]] = defaultdict(lambda: ([], []))
    for side, tensors in enumerate((references, ports)):
        for tensor in tensors:
            groups[hash(tensor.start.tobytes())][side].append(tensor)
    for own, others in groups.values():
        same_names = {tensor.name for tensor in own} & {tensor.name for tensor in others}
        for group in own, others:
            group.sort(key=lambda t: (not t.use.in_trained_model, t.name not in same_names))
        for reference, port in zip(own, others, strict=False):
            is_guess = min(len(own), len(others)) > 1 and reference.name != port.name
            yield Pair.flat(reference, port, is_guess)


def _equal_rows(references: list[Surveyed], ports: list[Surveyed]) -> Iterator[Pair]:
    views = [view for tensor in references for view in _views(tensor)]
    having: dict[int, list[int]] = defaultdict(list)
    for number, (_, digests) in enumerate(views):
        for digest in _probes(digests):
            having[digest].append(number)
    covered = {tensor: np.zeros(tensor.start.size, bool) for tensor in (*references, *ports)}
    for port in ports:
        for own in _views(port):
            if covered[port].all():
                break
            hits = Counter(
                number for digest in own[1].tolist() for number in having.get(digest, ())
            )
            for number in sorted(hits):
                if not (pair := _shared_rows(views[number], own)):
                    continue
                places = [(covered[p.tensor], p.part.places) for p in (pair.reference, pair.port)]
                if not any(marks[at].any() for marks, at in places):
                    for marks, at in places:
                        marks[at] = True
                    yield pair


def _views(tensor: Surveyed) -> Iterator[tuple[Piece, Array]]:
    """Each with its rows' digests. The layout that its layer is known to have comes first."""
    axes, mixed = tuple(range(tensor.start.ndim)), _mixed(tensor.start)
    halves = [axes[1:], axes[:-1]] if len(axes) == 3 else []
    for outputs in dict.fromkeys([tensor.layout.outputs, axes[:1], axes[-1:], *halves]):
        inputs = tuple(axis for axis in axes if axis not in outputs)
        digests = mixed.sum(axis=inputs).reshape(-1)
        if inputs and 2 * len(np.unique(digests)) > len(digests):  # not so in an identity matrix
            yield tensor.as_matrix(outputs, inputs), digests


def _probes(digests: Array) -> list[int]:
    return np.unique(digests[:: len(digests) // PROBES + 1]).tolist()


def _shared_rows(reference: tuple[Piece, Array], port: tuple[Piece, Array]) -> Pair | None:
    """If all rows of one are in the other, with their columns in any one order."""
    (own, own_digests), (other, other_digests) = reference, port
    rows, other_rows = _matching(own_digests, other_digests)
    if own.shape[1] != other.shape[1] or len(rows) < min(own.shape[0], other.shape[0]):
        return None
    own, other = own.with_rows(rows), other.with_rows(other_rows)
    by_row = _mixed(np.arange(len(rows)))[:, None] | np.uint64(1)
    columns, other_columns = _matching(
        *((_mixed(p.values) * by_row).sum(axis=0) for p in (own, other))
    )
    if len(columns) < own.shape[1]:
        return None
    pair = Pair(own.with_columns(columns), other.with_columns(other_columns))
    return pair if np.array_equal(pair.reference.values, pair.port.values) else None


def _matching(own: Array, other: Array) -> tuple[Array, Array]:
    """The places of equal digests. Of several, the first goes with the first."""

    def numbered(digests: Array) -> Array:
        order = np.argsort(digests, kind="stable")
        repeats = np.empty(len(digests), np.uint64)
        repeats[order] = np.arange(len(digests)) - np.searchsorted(digests[order], digests[order])
        return digests + repeats

    _, places, other_places = np.intersect1d(numbered(own), numbered(other), return_indices=True)
    order = np.argsort(places)
    return places[order], other_places[order]


def _mixed(values: Array) -> Array:
    """Bits that are scrambled, so that sums of other values are other sums."""
    bits = (values.view(f"u{values.itemsize}").astype(np.uint64) + np.uint64(1)) * MIXERS[0]
    return (bits ^ (bits >> np.uint64(29))) * MIXERS[1]
