"""What a script does out of the recorder's sight must lead to neither a wrong match nor blame."""

from dataclasses import replace

import numpy as np

from lockstep.checking.measured.examination import Examination
from lockstep.findings import Finding, Inconclusive

COPIES_APART = 0.01  # of their distance from the weights: far more than rounding makes of it


def in_view_of_late_changes(examination: Examination) -> Examination:
    """What a JAX script does to its parameters after an update shows only in the next one."""
    finding, where = examination.finding, examination.finding.first_divergence
    steps = {
        "reference": examination.reference.plain.changed_after,
        "port": examination.port.changed_after,
    }
    changing = {side: step for side, step in steps.items() if where and step and step <= where.step}
    if not (where and changing):
        return examination
    side, step = min(changing.items(), key=lambda item: item[1])
    remark = f"After step {step}, the {side} changes its parameters outside optax.apply_updates"
    if step == where.step and len(changing) == 1:
        message = f"{remark}, which the other side may have done within that step."
        return replace(examination, finding=Finding(Inconclusive(step - 1), message))
    finding = replace(finding, message=f"{finding.message} {remark}, which shows a step late.")
    return replace(examination, finding=finding.with_evidence(fault_in=None))


def in_view_of_copies(examination: Examination) -> Examination:
    """A copy that is not recorded has no budget. But its distance from the weights is known."""
    finding, true, own = examination.finding, examination.base.unwatched, examination.port.unwatched
    pairs = [(name, name) for name in true if name in own]
    if len(true) == len(own) == 1:
        pairs = list(zip(true, own, strict=True))
    for name, other in pairs if finding.verdict == "match" else ():
        steps = min(len(true[name]), len(own[other]), finding.agree_through_step)
        expected, actual = np.array(true[name][:steps]), np.array(own[other][:steps])
        if (apart := np.abs(actual - expected) > COPIES_APART * expected.max(initial=0)).any():
            row = int(np.argmax(apart))
            message = (
                f"The models train alike, but {name}, a copy of the weights, does not: after step "
                f"{row + 1} it lies {actual[row]:.3g} from them in the port, and "
                f"{expected[row]:.3g} in the reference. Lockstep does not record such a copy, so "
                "it has no tolerance for it."
            )
            doubt = Finding(Inconclusive(row), message, row, judged_as=finding.judged_as)
            return replace(examination, finding=doubt)
    return examination
