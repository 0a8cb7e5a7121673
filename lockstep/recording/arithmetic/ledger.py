"""A run's randomness: the dropout masks that were left undrawn, and the numbers that were drawn."""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lockstep.recording.callers import call_of, is_setting_up
from lockstep.recording.values import Draw, Mask

MOST_DRAWS = 256  # for each call. Two streams that part at all do so long before.
REPEATS = 3  # steps with one seed. Two may be a model that is built again, to resume.
RATE_DIGITS = 6  # so that 1 − 0.9 is 0.1, in float32 too

Count = Callable[[int, int], None]
"""Takes a number of masks, and the number of their values."""
Counting = Callable[[Count], object]
"""Sees to it that a mask is counted each time that it runs, also in compiled code."""


class Ledger:
    def __init__(self, step: Callable[[], int], is_wanted: bool, draws_masks: bool) -> None:
        self._step, self.is_wanted, self.draws_masks = step, is_wanted, draws_masks
        self._masks: dict[tuple[float, bool], Mask] = {}
        self._draws: dict[str, list[tuple[Draw, int]]] = {}
        self._seeds: dict[int, set[int]] = {}
        self._counts: dict[float, list[list[int]]] = {}
        self._uncounted: set[float] = set()

    @property
    def masks(self) -> list[Mask]:
        counts = {k: own for k, own in self._counts.items() if k not in self._uncounted}
        return [replace(mask, counts=counts.get(mask.rate)) for mask in self._masks.values()]

    def note_mask(
        self,
        function: str,
        rate: float,
        *,
        is_shared: bool = False,
        by_hand: bool = False,
        counting: Counting | None = None,
    ) -> None:
        if not (self.is_wanted and (rate := round(rate, RATE_DIGITS))):
            return
        mask = self._masks.get((rate, is_shared)) or Mask(call_of(function), rate, is_shared)
        self._masks[rate, is_shared] = replace(mask, by_hand=mask.by_hand or by_hand)
        if counting:
            counting(partial(self._count, rate))
        else:
            self._uncounted.add(rate)

    def _count(self, rate: float, masks: int, values: int) -> None:
        steps = self._counts.setdefault(rate, [])
        steps += [[0, 0] for _ in range(len(steps), self._step())]
        steps[-1] = [steps[-1][0] + masks, steps[-1][1] + values]

    def note_seed_of_masks(self, seed: Any) -> None:
        """Masks that keep everything would hide that real ones are the same at every step."""
        steps = self._seeds.setdefault(_digest(seed), set())
        if len(steps) < REPEATS:
            steps.add(self._step())

    @property
    def masks_repeat_at(self) -> int | None:
        repeated = (sorted(steps)[1] for steps in self._seeds.values() if len(steps) == REPEATS)
        return min(repeated, default=None) if self._masks else None

    def listener(self, function: str) -> Callable[[Any, int], None] | None:
        """Takes what tells this draw from others, and its size. None if it need not be noted."""
        if not self.is_wanted or is_setting_up():
            return None
        call = call_of(function)
        noted = self._draws.setdefault(call, [])

        def note(values: Any, size: int) -> None:
            if len(noted) < MOST_DRAWS:
                noted.append((Draw(call, self._step(), _digest(values)), size))

        return note if len(noted) < MOST_DRAWS else None

    def draws(self, tensor_sizes: Collection[int]) -> list[Draw]:
        """A call that only ever made the likes of the model's tensors, at first, gave its start."""
        return [
            draw
            for noted in self._draws.values()
            if not all(draw.step == 1 and size in tensor_sizes for draw, size in noted)
            for draw, _ in noted
        ]


def _digest(values: Any) -> int:
    """Of 64 bits, so that no two of a long run's seeds share one."""
    digest = hashlib.blake2b(np.ascontiguousarray(values).tobytes(), digest_size=8)
    return int.from_bytes(digest.digest())
