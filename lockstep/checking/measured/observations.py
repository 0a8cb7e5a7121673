"""What is plain about a wrong tensor, for when no cause fits."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from lockstep.checking.judge import names_of
from lockstep.checking.measured import lengths
from lockstep.checking.measured.inquiry import Inquired
from lockstep.checking.measured.optimizers.replay import CLEARLY_BETTER
from lockstep.wording import listing
from lockstep_spec import Array

FEW = 0.25  # of a tensor's rows or elements
PLACES_SHOWN = 4
DIGITS = 4  # of a factor's distance from 1
TIMES = {2.0: "twice", 0.5: "half"}


def observations(inquired: Inquired) -> Iterator[str]:
    """Tensors of which the same is true share a sentence."""
    stopped = dict(_stopped(inquired))
    said: dict[str, list[str]] = {}
    for name, words in (stopped | {k: v for k, v in _moves(inquired) if k not in stopped}).items():
        said.setdefault(words, []).append(name)
    return (words.format(names_of(names)) for words, names in said.items())


def _stopped(inquired: Inquired) -> Iterator[tuple[str, str]]:
    examination, row = inquired.examination, inquired.row
    own, true = (
        lengths.moves(run, inquired.start).whole[row:, 1:].any(axis=0)
        for run in (examination.port, examination.base)
    )
    own |= ~np.isfinite(lengths.sizes(examination.port)[row, 1:])  # which moves by no number
    for side, stops in ("port", true & ~own), ("reference", own & ~true):
        for name in compress(examination.base.shapes, stops):
            yield name, f"From step {inquired.step} on, the {side} does not move {{}}."


def _moves(inquired: Inquired) -> Iterator[tuple[str, str]]:
    port, reference = (side.samples for side in inquired.seen)
    for name in (name for name in reference.whole_after if name in reference.whole_before):
        shape = reference.whole_after[name].shape
        own, true = (
            side.whole_after[name].reshape(shape) - side.whole_before[name].reshape(shape)
            for side in (port, reference)
        )
        if words := _not_finite(own, true) or _scaled(own, true) or _in_few_places(own - true):
            yield name, words


def _not_finite(own: Array, true: Array) -> str:
    is_ours = np.isfinite(true).all() and not np.isfinite(own).all()
    return "The port has values that are not finite in {}." * bool(is_ours)


def _scaled(own: Array, true: Array) -> str:
    factor = float(np.vdot(own, true) / np.vdot(true, true))
    left = np.linalg.norm(own - factor * true)
    if true.size < 2 or not left < CLEARLY_BETTER * np.linalg.norm(own - true):
        return ""
    factor = 1 + float(f"{factor - 1:.{DIGITS}g}")
    times = TIMES.get(factor, f"{factor:.15g} times")
    return f"The port moves {{}} exactly {times} as far as the reference does."


def _in_few_places(errors: Array) -> str:
    is_wrong = np.abs(errors) > CLEARLY_BETTER**2 * np.abs(errors).max()
    words = (
        {0: "row", 1: "column"}
        if errors.ndim == 2
        else {0: "element" if errors.ndim == 1 else "row"}
    )
    for axis, word in words.items() if errors.ndim else ():
        places = np.unique(np.nonzero(is_wrong)[axis])
        if 0 < len(places) <= max(FEW * errors.shape[axis], errors.shape[axis] > 1):
            differ = f"{word}s {{}} differ" if places[1:].size else f"{word} {{}} differs"
            return f"In {{}}, only {differ.format(listing(map(str, places), PLACES_SHOWN))}."
    return ""
