"""Which format a run's tensors are held in. Their types may hide it, but their values do not."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from lockstep.recording.formats import FLOAT32, FLOAT64, Format, narrowest
from lockstep.recording.samples import thinned
from lockstep.recording.values import Quantity, Recording
from lockstep_spec import Array

SAMPLE = 1000  # elements of each large tensor: far more than could fit a format by chance


def held_in(recordings: Iterable[Recording]) -> Format:
    """float32 if any tensor is. Narrower only if all are, since one such tensor is a fault."""
    tensors = [own for recording in recordings if len(recording) for own in _values(recording)]
    if not tensors:
        return FLOAT64
    declared = [tensor.format for tensor, _, _ in tensors]
    values, rounding = (np.concatenate([t[part] for t in tensors], axis=None) for part in (1, 2))
    common = min(max(declared, key=_bits), narrowest(values, rounding), key=_bits)
    if common.bits < FLOAT32.bits:
        return common
    # Only values that change count: a frozen tensor may have been loaded from a float32 file.
    shown = [narrowest(own[own != own[:1]], loss[own != own[:1]]) for _, own, loss in tensors]
    single = min(declared + shown, key=_bits).bits <= FLOAT32.bits
    return FLOAT32 if single or (values.size and FLOAT32.holds(values, rounding)) else FLOAT64


def computed_in(recording: Recording) -> Format:
    """The narrowest format that a run holds its tensors in, or passes its numbers through."""
    return min(held_in([recording]), recording.narrowest or FLOAT64, key=_bits)


def formats_held(run: Recording, start: Mapping[str, Array]) -> list[Format]:
    """Each tensor's: that of its type, or the narrower one that its first change ends in.

    No pin has a part in that change. Values that stay may have come from a narrower file.
    """

    def held(place: int, tensor: Quantity) -> Format:
        steps = [start.get(tensor.name), *(step[place] for step in run.head)]
        known = [thinned(values).reshape(-1) for values in steps if values is not None]
        changed = (own for after in known[1:] if (own := after[after != known[0]][:SAMPLE]).size)
        shown = FLOAT64 if tensor.kind == "counter" else narrowest(next(changed, np.empty(0)))
        return min(tensor.format, shown, key=_bits)

    return [held(place, tensor) for place, tensor in enumerate(run.tensors)]


def _values(recording: Recording) -> Iterator[tuple[Quantity, Array, Array]]:
    """Each tensor of floats, with a row of its values per step and what printing rounded off."""
    for index, tensor in enumerate(recording.tensors):
        span = recording.spans[1 + index]
        values = recording.table[:, span]
        if recording.sketched:
            values = np.array([step[index].reshape(-1)[:SAMPLE] for step in recording.head], float)
        printed = 0.0 if recording.rounding is None else recording.rounding[:, span]
        if tensor.kind != "counter" or not recording.sketched:
            yield tensor, values, np.broadcast_to(printed, values.shape)


def _bits(format: Format) -> int:
    return format.bits
