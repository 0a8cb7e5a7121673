"""Another weight decay: of another strength, of another kind, or on other tensors."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np

from lockstep.checking.causes import against_reference, both_sides
from lockstep.checking.judge import names_of
from lockstep.checking.measured.optimizers.identifying import shrink_shows
from lockstep.checking.measured.optimizers.sides import Optimizer
from lockstep.findings import Diagnosis
from lockstep_spec import Array

SAME_STRENGTH = 1e-3


@dataclass(frozen=True, eq=False)
class _Decay:
    """One side's strengths, for each tensor."""

    penalty: Array
    decoupled: Array

    @property
    def total(self) -> Array:
        return self.penalty + self.decoupled

    def said(self, tensor: int) -> str:
        kinds = {"an L2 penalty": self.penalty[tensor], "a decoupled decay": self.decoupled[tensor]}
        return "has " + (" and ".join(f"{k} of {v:.4g}" for k, v in kinds.items() if v) or "none")


def other_decay(
    port: Optimizer, reference: Optimizer, names: list[str], in_loss: Array
) -> Iterator[Diagnosis]:
    """`in_loss` is how much more of an L2 penalty on each tensor the port's loss has."""
    own, true = _decay_of(port, in_loss.clip(0)), _decay_of(reference, (-in_loss).clip(0))
    # A decay is usually multiplied by the rate, but need not be.
    shrinks = true.decoupled * port.whole.rates, reference.whole.shrinks
    wrong = np.all(
        [shrink_shows(port.evidence, port.whole.shrinks - right) for right in shrinks], axis=0
    )
    wrong &= ~np.isclose(own.decoupled, true.decoupled, SAME_STRENGTH, 0)
    wrong |= ~np.isclose(own.penalty, true.penalty, SAME_STRENGTH, 0)
    wrong &= port.tensors & reference.tensors & np.isfinite(own.penalty + true.penalty)
    kinds_differ = np.sign(own.penalty - true.penalty) * np.sign(own.decoupled - true.decoupled) < 0
    kinds_differ |= (own.penalty * true.decoupled != 0) & (own.decoupled + true.penalty == 0)
    kinds_differ |= (true.penalty * own.decoupled != 0) & (true.decoupled + own.penalty == 0)
    rules = (own.replay.rule for own in port.found)
    if all(rule.kind == "SGD" and (rule.is_always_reset or not rule.momentum) for rule in rules):
        wrong &= ~np.isclose(own.total, true.total, SAME_STRENGTH, 0)  # both kinds are then one
        kinds_differ[:] = False
    if not wrong.any():
        return
    lengths = np.nansum(port.evidence.length(port.evidence.before), axis=0)
    clearest = int(np.argmax(np.where(wrong, lengths, -1)))
    said = both_sides(true.said(clearest), own.said(clearest))
    detail = f"on {names_of(compress(names, wrong))}: {said}"
    if kinds_differ[clearest]:
        yield against_reference("decoupled-decay", detail)
    else:
        yield against_reference("decay-strength", detail, float((own.total - true.total)[clearest]))


def _decay_of(side: Optimizer, in_loss: Array) -> _Decay:
    penalty = np.select([own.tensors for own in side.found], [f.replay.rule.l2 for f in side.found])
    weights = np.where(np.isnan(side.whole.shrinks), 0, side.evidence.length(side.evidence.before))
    rates, shrinks = (np.nan_to_num(t * weights) for t in (side.whole.rates, side.whole.shrinks))
    decoupled = np.nan_to_num((rates * shrinks).sum(axis=0) / (rates * rates).sum(axis=0))
    shows = shrink_shows(side.evidence, side.whole.shrinks)
    return _Decay(penalty + in_loss + side.penalty_in_loop, np.where(shows, decoupled, 0))
