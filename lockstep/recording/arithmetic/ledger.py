"""A run's randomness: the dropout masks that were left undrawn, and the numbers that were drawn."""

import hashlib
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lockstep.recording.callers import call_of, is_setting_up
from lockstep.recording.values import Draw, Mask

MOST_DRAWS = 256  # for each call. Two streams that part at all do so long before.
REPEATS = 3  # steps with one seed. Two may be a model that is built again, to resume.
RATE_DIGITS = 6  # so that 1 − 0.9 is 0.1, in float32 too


class Ledger:
    def __init__(self, step: Callable[[], int], is_wanted: bool, draws_masks: bool) -> None:
        self._step, self.is_wanted, self.draws_masks = step, is_wanted, draws_masks
        self._masks: dict[tuple[float, bool], Mask] = {}
        self._draws: dict[str, list[tuple[Draw, int]]] = {}
        self._seeds: dict[int, set[int]] = {}
        self._sizes_of_first_pass: set[int] = set()
        self._is_first_pass = self._is_countable = True

    @property
    def masks(self) -> list[Mask]:
        masks = self._masks.values()
        return [mask if self._is_countable else replace(mask, elements=None) for mask in masks]

    def note_mask(
        self,
        function: str,
        rate: float,
        shape: Sequence[int | None],
        *,
        is_shared: bool = False,
        by_hand: bool = False,
        is_counted: bool = False,
    ) -> None:
        """Compiled code shows a mask once, however often it runs, so its masks are not counted."""
        if not (self.is_wanted and (rate := round(rate, RATE_DIGITS))):
            return
        size = math.prod(filter(None, shape))
        if self._is_first_pass:
            self._sizes_of_first_pass.add(size)
        # Where batches are padded to their own lengths, another split has another count.
        self._is_countable &= is_counted and size in self._sizes_of_first_pass
        mask = self._masks.get((rate, is_shared)) or Mask(call_of(function), rate, is_shared)
        self._masks[rate, is_shared] = replace(
            mask, by_hand=mask.by_hand or by_hand, elements=(mask.elements or 0) + size
        )

    def note_seed_of_masks(self, seed: Any) -> None:
        """Masks that keep everything would hide that real ones are the same at every step."""
        steps = self._seeds.setdefault(_digest(seed), set())
        if len(steps) < REPEATS:
            steps.add(self._step())

    @property
    def masks_repeat_at(self) -> int | None:
        repeated = (sorted(steps)[1] for steps in self._seeds.values() if len(steps) == REPEATS)
        return min(repeated, default=None) if self._masks else None

    def end_forward_pass(self) -> None:
        self._is_first_pass = False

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
