"""What the sides' randomness means for a verdict.

Dropout keeps every element on both sides, so its masks decide nothing and its scale is judged like
any other arithmetic. What it would have dropped is compared here. Other draws are real.
"""

from dataclasses import replace

import numpy as np

from lockstep.checking import causes
from lockstep.checking.judge import names_of
from lockstep.checking.measured.draws import unshared_draws
from lockstep.checking.measured.examination import Examination
from lockstep.recording.values import Mask, Recording
from lockstep.results import Diagnosis, Divergence, Finding, Inconclusive, Mismatch

SAME_DRAWS = "Have both sides take the same numbers, such as from one seeded NumPy generator."


def in_view_of_randomness(examination: Examination) -> Examination:
    finding, base, port = examination.finding, examination.base, examination.port
    if finding.verdict == "mismatch":
        finding = _in_view_of_draws(examination)
    elif finding.verdict != "error" and examination.comparison:
        if other_rates(base, port):
            finding = Finding(Mismatch(Divergence(1, "loss")), judged_as=finding.judged_as)
        elif doubt := _other_masks(base, port) or _drops_everything(base):
            finding = Finding(Inconclusive(), doubt, judged_as=finding.judged_as)
    return replace(examination, finding=finding)


def other_rates(reference: Recording, port: Recording) -> Diagnosis | None:
    """Where the port has stopped early, it may not have come to all of its dropout."""
    true, own = ({mask.rate: mask for mask in run.masks} for run in (reference, port))
    if true.keys() == own.keys() or not len(port):
        return None

    def described(masks: dict[float, Mask], others: dict[float, Mask]) -> str:
        alone = [f"{rate:g} in {masks[rate].call}" for rate in masks if rate not in others]
        return names_of(alone) or ("no such rate" if masks else "none")

    detail = f"the reference has {described(true, own)}; the port has {described(own, true)}"
    return causes.diagnosis("dropout-rate", detail)


def _in_view_of_draws(examination: Examination) -> Finding:
    """A difference that begins where the sides first draw apart may be only that."""
    finding, comparison = examination.finding, examination.comparison
    base, port, row = examination.base, examination.port, finding.agree_through_step
    if comparison is None or row >= len(comparison) or not (comparison.shares[row] > 1).any():
        return finding
    loss_is_right = comparison.judges_loss and comparison.shares[row, 0] <= 1

    def suspects(run: Recording, other: Recording) -> list[str]:
        """With a right loss the batch was right, so only noise at every step could be at work."""
        return [
            call
            for call, steps in unshared_draws(run, other).items()
            if steps[0] - row in (0, 1) and (len(set(steps)) > 1 or not loss_is_right)
        ]

    in_reference, in_port = suspects(base, port), suspects(port, base)
    # A mask that was not known as one is drawn, where the other side's is not.
    is_unknown_mask = (in_reference or in_port) and other_rates(base, port)
    drawn = " and ".join(
        f"the {side} draws from {names_of(calls)}"
        for side, calls in (("reference", in_reference), ("port", in_port))
        if calls
    )
    if (in_reference and in_port) or is_unknown_mask:
        message = (
            f"The sides differ at step {row + 1}, where they have other random numbers: {drawn}."
        )
        return Finding(
            Inconclusive(row), f"{message} {SAME_DRAWS}", row, judged_as=finding.judged_as
        )
    if drawn:
        return replace(finding, message=f"{finding.message} Only {drawn}.")
    return finding


def _other_masks(reference: Recording, port: Recording) -> str:
    """Masks that keep everything are alike, even where real ones would not be."""
    true, own = ({(m.rate, m.is_shared): m for m in run.masks} for run in (reference, port))
    if apart := [mask.call for key, mask in (true | own).items() if (key in true) != (key in own)]:
        return (
            f"The sides train alike with dropout's masks left out, but {names_of(apart)} drops "
            "whole channels or examples on one side, and single elements on the other."
        )
    for key, mask in true.items():
        counts = mask.elements, own[key].elements
        if None not in counts and counts[0] != counts[1]:
            return (
                "The sides train alike with dropout's masks left out, but at the rate "
                f"{mask.rate:g} the reference masks {counts[0]:,} values, from {mask.call} on, and "
                f"the port {counts[1]:,}, from {own[key].call} on. One has dropout in another place."
            )
    return ""


def _drops_everything(reference: Recording) -> str:
    """A hand-written mask that marks what to drop, and was taken to mark what to keep."""
    calls = [mask.call for mask in reference.masks if mask.by_hand]
    if not calls or reference.gradients is None:
        return ""
    spans = zip(reference.shapes, reference.spans[1:], strict=True)
    dead = [name for name, span in spans if np.all(reference.gradients[:, span] == 0)]
    if not dead:
        return ""
    return (
        f"Lockstep replaced the mask from {names_of(calls)}, and {names_of(dead)} then had no "
        "gradient at all, so it may have misread that mask. Use the framework's own dropout."
    )
