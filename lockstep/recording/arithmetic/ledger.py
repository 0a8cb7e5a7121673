"""A run's randomness: the dropout masks that were left undrawn, and the numbers that were drawn."""

import math
import zlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lockstep.recording.arithmetic.callers import call_of, is_setting_up
from lockstep.recording.values import Draw, Mask

MOST_DRAWS = 256  # for each call. Two streams that part at all do so long before.
RATE_DIGITS = 6  # so that 1 − 0.9 is 0.1, in float32 too


class Ledger:
    def __init__(self, step: Callable[[], int], is_wanted: bool) -> None:
        self._step, self.is_wanted = step, is_wanted
        self._masks: dict[tuple[float, bool], Mask] = {}
        self._draws: dict[str, list[tuple[Draw, int]]] = {}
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
        by_hand: bool = False,
        is_counted: bool = False,
    ) -> None:
        """Compiled code shows a mask once, however often it runs, so its masks are not counted."""
        if not (self.is_wanted and (rate := round(rate, RATE_DIGITS))):
            return
        is_shared, size = len(shape) < 2 or 1 in shape[1:], math.prod(filter(None, shape))
        if self._is_first_pass:
            self._sizes_of_first_pass.add(size)
        # Where batches are padded to their own lengths, another split has another count.
        self._is_countable &= is_counted and size in self._sizes_of_first_pass
        mask = self._masks.get((rate, is_shared)) or Mask(call_of(function), rate, is_shared)
        self._masks[rate, is_shared] = replace(
            mask, by_hand=mask.by_hand or by_hand, elements=(mask.elements or 0) + size
        )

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
                digest = zlib.crc32(np.ascontiguousarray(values).tobytes())
                noted.append((Draw(call, self._step(), digest), size))

        return note if len(noted) < MOST_DRAWS else None

    def draws(self, tensor_sizes: Collection[int]) -> list[Draw]:
        """A call that only ever made the likes of the model's tensors, at first, gave its start."""
        return [
            draw
            for noted in self._draws.values()
            if not all(draw.step == 1 and size in tensor_sizes for draw, size in noted)
            for draw, _ in noted
        ]
