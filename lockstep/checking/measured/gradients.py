"""How the gradients that the two backward passes left differ, at equal parameters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lockstep.checking.measured.inquiry import Inquired
from lockstep.checking.measured.optimizers.replay import CLEARLY_BETTER, Evidence
from lockstep.checking.measured.optimizers.sides import Seen, has_real_gradient
from lockstep.recording.formats import FLOAT64
from lockstep_spec import Array

SAME = {True: 1e-6, False: 1e-3}
"""Of a gradient, in float64 and otherwise."""


@dataclass(frozen=True, eq=False)
class Gradients:
    """Tables have a row for each step that began at equal parameters."""

    inquired: Inquired

    @cached_property
    def _sides(self) -> tuple[Evidence, Evidence]:
        own, true = (side.raw.until(self.inquired.equal_steps) for side in self.inquired.seen)
        return own, true

    @property
    def same(self) -> float:
        return SAME[self.inquired.format == FLOAT64]

    @cached_property
    def gaps(self) -> Array:
        """At the wrong step: each tensor's, as a share, but for a factor that all have.

        It is infinite where only the reference shows a gradient, and 0 where it shows none.
        """
        port, reference = self.inquired.seen
        own, true, row = port.raw, reference.raw, self.inquired.row
        is_real = (
            has_real_gradient(reference, true) & np.isfinite(true.lengths[row]) & port.has_gradients
        )
        factors = (own.lengths[row] / true.lengths[row])[is_real]
        factor = np.median(known) if (known := factors[np.isfinite(factors)]).size else 1
        apart = true.length(own.gradients[row] / factor - true.gradients[row])
        in_samples = np.nan_to_num(apart / true.length(true.gradients[row]), posinf=0)
        in_length = np.abs(own.lengths[row] / factor / true.lengths[row] - 1)
        return np.where(is_real, np.maximum(in_samples, np.nan_to_num(in_length, nan=np.inf)), 0)

    @property
    def differ(self) -> bool:
        """A tensor that no optimizer holds shows no gradient, and so does not count."""
        return bool(self.gaps[np.isfinite(self.gaps)].max(initial=0) > self.same)

    def is_kept_by(self, side: Seen) -> bool:
        """Whether the first gradient that differs has the side's last one in it once more.

        Behind another fault no gradient agrees, but PyTorch still shows that it was not cleared.
        """
        marks = [own.was_not_cleared for own in self.inquired.seen]
        if side.was_not_cleared and not all(marks):
            return True
        own, true = self._sides if side is self.inquired.seen[0] else self._sides[::-1]
        extra = np.nan_to_num(own.gradients - true.gradients)
        sizes, wholes = (np.linalg.norm(t, axis=1) for t in (extra, np.nan_to_num(true.gradients)))
        if not (row := int(np.argmax(sizes > self.same * wholes)) if len(extra) else 0):
            return False
        left = extra[row] - np.nan_to_num(side.samples.given[row - 1])
        return bool(np.linalg.norm(left) < CLEARLY_BETTER * sizes[row])

    def unclipped_side(self) -> Seen | None:
        """One whose loop calls for clipping as the other's does, but to no effect at this step."""
        seen, row = self.inquired.seen, self.inquired.row
        limits = [side.loops_limit(row) for side in seen]
        if not all(limits) or self.differ:
            return None
        for side, other, limit in (*seen, limits[1]), (*seen[::-1], limits[0]):
            raw, given, others = (
                np.hypot.reduce(np.nan_to_num(own.lengths[row]))
                for own in (side.raw, side.given, other.given)
            )
            if raw > limit and np.allclose([given, others], [raw, limit], CLEARLY_BETTER):
                return side
        return None

    def clipped_groups(self, side: Seen) -> int:
        """How many groups of tensors its loop scales each by itself, at this step. 0 if unclear."""
        row = self.inquired.row
        limit = side.loops_limit(row)
        is_real = has_real_gradient(side, side.raw) & (side.given.lengths[row] > 0)
        raw, given = side.raw.lengths[row, is_real], side.given.lengths[row, is_real]
        order = np.argsort(given / raw)
        factors, squares = (given / raw)[order], given[order] ** 2
        firsts = np.flatnonzero(np.diff(np.log(factors), prepend=-np.inf) > CLEARLY_BETTER)
        norms = np.sqrt(np.add.reduceat(squares, firsts))
        is_scaled = ~np.isclose(factors[firsts], 1, CLEARLY_BETTER)
        return len(firsts) if limit and np.allclose(norms[is_scaled], limit, CLEARLY_BETTER) else 0

    @cached_property
    def penalties(self) -> Array:
        """For each tensor, how much more of an L2 penalty the port's loss has in it."""
        own, true = self._sides
        extra, before = np.nan_to_num(own.gradients - true.gradients), np.nan_to_num(true.before)
        whole = true.whole_length(np.nan_to_num(true.gradients))
        is_clear = (true.whole_length(extra) > self.same * whole) & (true.sizes > 2)
        return np.where(is_clear, np.nan_to_num(true.factors(extra, of=before)), 0)
