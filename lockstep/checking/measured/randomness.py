"""What the sides' randomness means for a verdict.

Dropout keeps every element on both sides, so its masks decide nothing and its scale is judged like
any other arithmetic. What it would have dropped is compared here. Other draws are real.
"""

from dataclasses import replace
from itertools import permutations

import numpy as np

from lockstep.checking import causes
from lockstep.checking.judge import names_of
from lockstep.checking.measured.draws import unshared_draws
from lockstep.checking.measured.examination import Examination
from lockstep.findings import Diagnosis, Divergence, Finding, Inconclusive, Mismatch
from lockstep.recording.values import Mask, Recording
from lockstep_spec import Array

BUT_FOR_MASKS = "The sides train alike with dropout's masks left out, but"
WITH_REAL_MASKS = "Dropout was judged without its masks, and agrees with its real ones too."
WITHOUT_REAL_MASKS = (
    "Dropout was judged by its rates and its scale, with every element kept. The sides could not "
    "be given the same real masks, so what becomes of a dropped element was not judged, nor a mask "
    "on another layer of the same size."
)
NAME_THE_MASK = "If that is dropout, Lockstep knows it by the word drop or keep on its line."
SAME_DRAWS = "Have both sides take the same numbers, such as from one seeded NumPy generator."


def in_view_of_randomness(examination: Examination) -> Examination:
    finding, base, port = examination.finding, examination.base, examination.port
    if finding.verdict == "mismatch":
        return replace(examination, finding=_in_view_of_draws(examination))
    if finding.verdict == "error" or not examination.comparison:
        return examination
    blank = Finding(Inconclusive(), judged_as=finding.judged_as)
    if wrong := _wrong_masks(base, port):
        step, message = wrong
        evidence = Mismatch(Divergence(step, "loss"))
        finding = replace(blank, evidence=evidence, message=message, agree_through_step=step - 1)
    elif doubt := _other_counts(base, port) or _drops_everything(base):
        finding = replace(blank, message=doubt)
    elif base.masks and finding.verdict == "match":
        said = WITH_REAL_MASKS if examination.real_masks_agree else WITHOUT_REAL_MASKS
        finding = replace(finding, message=f"{finding.message} {said}".strip())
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
        advice = SAME_DRAWS if in_reference and in_port else NAME_THE_MASK
        message = (
            f"The sides differ at step {row + 1}, where they have other random numbers: {drawn}."
        )
        return Finding(Inconclusive(row), f"{message} {advice}", row, judged_as=finding.judged_as)
    # A side that only draws more of the same, as for validation data, is no suspect.
    functions = [{draw.call.partition(" at ")[0] for draw in run.draws} for run in (base, port)]
    if drawn and functions[0] != functions[1]:
        return replace(finding, message=f"{finding.message} Only {drawn}.")
    return finding


def _wrong_masks(reference: Recording, port: Recording) -> tuple[int, str] | None:
    """Masks that keep everything are alike, even where real ones would not be."""
    if other_rates(reference, port):
        return 1, f"{BUT_FOR_MASKS} they drop at other rates."
    sides = {"reference": reference, "port": port}
    for (side, own), (other_side, other) in permutations(sides.items()):
        shared = {mask.rate for mask in other.masks if mask.is_shared}
        if calls := [m.call for m in own.masks if m.is_shared and m.rate not in shared]:
            return 1, (
                f"{BUT_FOR_MASKS} the {side} shares one draw among several elements, such as a "
                f"channel or a batch, in {names_of(calls)}. The {other_side} draws for each."
            )
        if own.masks_repeat_at and not other.masks_repeat_at:
            return own.masks_repeat_at, (
                f"{BUT_FOR_MASKS} the {side} draws them from the same seed step after step, and "
                f"the {other_side} draws new ones."
            )
    return None


def _other_counts(reference: Recording, port: Recording) -> str:
    """With every element kept, only a mask's size can show that it is in another place.

    The first step may also hold a pass that only sets a model up.
    """
    ports = {mask.rate: mask for mask in port.masks}
    for true in (mask for mask in reference.masks if mask.rate in ports):
        own = ports[true.rate]
        if true.counts and own.counts and true.values != own.values:
            steps = [[a, b] for a, b in zip(true.counts, own.counts, strict=False) if a[1] and b[1]]
            if steps and _always_differ(*np.transpose(steps[1:] or steps)):
                (_, wanted), (_, found) = steps[-1]
                return (
                    f"{BUT_FOR_MASKS} at the rate of {true.call}, the reference masks {wanted:,} "
                    f"values in a step and the port {found:,}. One has dropout in another place, "
                    "unless they pad their batches to other lengths."
                )
    return ""


def _always_differ(masks: Array, values: Array) -> bool:
    """In a way that padding does not explain. Both tables have a row for each side."""
    ratios = values[0] / values[1]
    if (ratios == 1).any():
        return False
    has_other_split = (masks[0] != masks[1]).any()
    less, more = sorted(values, key=np.sum)
    has_fixed_length = len(set(more)) < len(set(less))
    return not (np.ptp(ratios) > 0 and (has_other_split or has_fixed_length))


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
