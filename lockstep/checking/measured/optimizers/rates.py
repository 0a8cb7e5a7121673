"""Another rate, or another schedule."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from lockstep.checking.causes import against_reference, both_sides
from lockstep.checking.judge import names_of
from lockstep.checking.measured.optimizers.identifying import (
    SAME_RATE,
    differs_in_rate,
    rate_factors,
)
from lockstep.checking.measured.optimizers.sides import Optimizer
from lockstep.findings import Diagnosis
from lockstep_spec import Array

RATES_SHOWN = 5
SAME_FACTOR = 1e-3  # as a share of how far two tensors' factors lie from 1


def other_schedule_or_rate(
    port: Optimizer, reference: Optimizer, names: list[str]
) -> Iterator[Diagnosis]:
    own, true, evidence = port.whole, reference.whole, port.evidence
    common = port.tensors & reference.tensors
    wrong_steps = differs_in_rate(own, true.rates, evidence) & common
    if not (wrong := wrong_steps.any(axis=0)).any():
        return
    could_show = (SAME_RATE * np.abs(true.rates) * own.directions > evidence.noise).any(axis=0)
    is_everywhere = not (common & could_show & ~wrong).any()
    is_reported = port.reports_rates and port.search.follows_expected(own)[wrong].all()
    if not (is_everywhere or is_reported):  # only a parameter group explains a few tensors' rates
        return

    where = "" if is_everywhere else f", for {names_of(compress(names, wrong))}"
    clearest = int(np.argmax(np.where(wrong, np.nansum(own.directions, axis=0), -1)))
    first = max(0, int(np.argmax(wrong_steps[:, clearest])) - 1)
    series = true.rates[first:, clearest], own.rates[first:, clearest]
    if (factor := _one_factor(port, reference, wrong)) and factor < 0:
        yield against_reference("gradient-sign", factor=factor)
    elif factor:
        row = int(np.argmax(wrong_steps[first:, clearest]))
        rates = both_sides(*(f"has {side[row]:.6g}" for side in series))
        detail = f"{factor:.5g} times the rate{where}: at step {first + row + 1}, {rates}"
        if is_average := _keeps_an_average(port, factor) and not is_reported:
            said = both_sides("keeps a sum", f"weighs each gradient by {factor:.5g}")
            yield against_reference("momentum-average", said)
        if not (is_average and port.reports_rates):  # it would have shown another rate
            yield against_reference("learning-rate", detail, factor)
    elif (
        is_reported or not differs_in_rate(own, own.rates[:, [clearest]], evidence)[:, wrong].any()
    ):
        rates = both_sides(*map(_has_series, series))
        yield against_reference("schedule", f"from step {first + 1}{where}, {rates}")


def _one_factor(port: Optimizer, reference: Optimizer, tensors: Array) -> float | None:
    """That of all these tensors at every step. Two warm-ups have one too, until the first ends."""
    factors, fits = rate_factors(port.whole, reference.whole.rates, port.evidence)
    factor = float(np.median(factors[tensors]))
    is_one = np.abs(factors - factor)[tensors].max() <= SAME_FACTOR * abs(1 - factor)
    is_warming_up = not (np.diff(reference.whole.rates[:, tensors], axis=0) <= 0).any()
    peaks_alike = port.peak_rates and port.peak_rates == reference.peak_rates
    is_constant = fits[tensors].all() and is_one and abs(factor) > SAME_RATE
    return factor if is_constant and not (peaks_alike and is_warming_up) else None


def _keeps_an_average(port: Optimizer, factor: float) -> bool:
    """A velocity that is a moving average is the same arithmetic as a rate times 1 − momentum."""
    rules = [own.replay.rule for own in port.found]
    return all(r.kind == "SGD" and np.isclose(factor, 1 - r.momentum, SAME_FACTOR) for r in rules)


def _has_series(rates: Array) -> str:
    largest = np.nanmax(np.abs(rates), initial=0)
    shown = np.where(np.abs(rates) > SAME_RATE**2 * largest, rates, 0)[:RATES_SHOWN]
    return "has " + ", ".join(f"{rate:.4g}" for rate in shown) + ", …" * (len(rates) > RATES_SHOWN)
