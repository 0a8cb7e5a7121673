"""A script that prints another loss than it trains on, in the very line where the other does not.

That changes no update, but it is the first thing that people compare.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal

import numpy as np

from lockstep.checking.causes import against_reference, both_sides
from lockstep.findings import Diagnosis
from lockstep.recording.values import Recording
from lockstep_spec import Array

NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
LEAST_STEPS = 4  # to fit a number to
ROUNDING = 1e-6  # of a loss, as a share, where a script adds in float32
CLEARLY = 10  # times the rounding: how far a printed number must lie from the loss
SAME_LOSS = 1e-4
OWN_LOSS = "each step's loss"
UNKNOWN = "other numbers than the losses that it trains on"

Slot = tuple[str, int]
"""A line without its numbers, and which of them is meant."""


def other_printed_loss(port: Recording, reference: Recording) -> Diagnosis | None:
    own, true = _printed(port), _printed(reference)
    steps = min(len(port), len(reference))
    agree = np.allclose(port.losses[:steps], reference.losses[:steps], SAME_LOSS, 0)
    for slot in sorted(own.keys() & true.keys()):
        in_port, in_reference = _what_is(own[slot], port), _what_is(true[slot], reference)
        is_as_often = abs(len(own[slot]) - len(true[slot])) <= 1  # a run may end before its last
        is_comparable = agree and in_reference == OWN_LOSS and is_as_often
        if UNKNOWN in (in_port, in_reference) and not is_comparable:
            continue
        if in_port and in_reference and in_port != in_reference:
            said = (f"prints {what}" for what in (in_reference, in_port))
            found = against_reference("loss-logging", both_sides(*said))
            return replace(found, is_second_fault=True)
    return None


def _printed(run: Recording) -> dict[Slot, list[Decimal]]:
    slots = defaultdict(list)
    for line in run.output.splitlines():
        words = " ".join(NUMBER.sub("", line).split())
        for place, number in enumerate(NUMBER.findall(line)):
            slots[words, place].append(Decimal(number))
    return slots


def _what_is(numbers: list[Decimal], run: Recording) -> str | None:
    """What these are of the run's losses. None if they are too few or too coarse to tell."""
    steps = min(len(numbers), len(run))
    if steps < LEAST_STEPS or not run.shows_loss:
        return None
    shown, losses = np.array(numbers[:steps], float), run.losses[:steps]
    last_digits = [Decimal(1).scaleb(int(own.as_tuple().exponent)) for own in numbers[:steps]]
    rounding = np.array(last_digits, float) + ROUNDING * np.abs(shown)
    if np.ptp(shown) < CLEARLY * rounding.max():
        return None
    with np.errstate(all="ignore"):
        fits = (what for what, own in _series(shown, losses) if all(abs(shown - own) <= rounding))
        return next(fits, UNKNOWN)


def _series(shown: Array, losses: Array) -> Iterator[tuple[str, Array]]:
    """What a script may make of its losses, with the one free number fitted."""
    yield OWN_LOSS, losses
    yield "the mean of its losses so far", losses.cumsum() / np.arange(1, len(losses) + 1)
    yield "the sum of its losses so far", losses.cumsum()
    factor = shown @ losses / (losses @ losses)
    yield f"{factor:.3g} times each step's loss", factor * losses
    news, moves = losses[1:] - shown[:-1], np.diff(shown)
    weight = news @ moves / (news @ news)
    yield "a moving average of its losses", np.append(shown[0], shown[:-1] + weight * news)
