"""What each of the two gates found, and what it could have caught."""

from dataclasses import replace

from lockstep.results import Gate, Result


def statements(result: Result) -> list[tuple[str, str]]:
    if not result.gates:
        return []
    logic, precision = result.gates["logic"], result.gates["precision"]
    if logic.outcome == "not run":
        alone = "The sides are judged as they are written, to the power that is left."
        return [("logic", f"Not judged apart from precision: {logic.reason}. {alone}")]
    if result.judged_as == "float64" and precision.outcome == "not run":  # it needs only one gate
        return []
    if result.verdict == "match":  # which states this gate's power in full
        logic = replace(logic, update_power=None)
    as_written = f"as written, with the rounding of {result.judged_as}"
    return [
        ("logic", _said(logic, "with both sides in float64", result)),
        ("precision", _said(precision, as_written, result)),
    ]


def _said(gate: Gate, how: str, result: Result) -> str:
    if gate.outcome == "not run":
        return f"Not judged, since {gate.reason}."
    if gate.outcome == "failed":
        return f"Fails at step {gate.through_step + 1}, {how}."
    if gate.outcome == "inconclusive":
        return f"Inconclusive, {how}."
    is_whole = gate.through_step == len(result.runs["reference"].losses)
    agrees = "Agrees" if is_whole else f"Agrees through step {gate.through_step}"
    powers = {"gradients": gate.gradient_power, "updates": gate.update_power}
    shown = " or ".join(f"{name} wrong by {power:.1e}" for name, power in powers.items() if power)
    if shown:
        return f"{agrees}, {how}. In the median tensor, {shown} would have shown."
    if gate is result.gates["precision"]:
        return f"{agrees}, {how}. That is as large as the updates, so only a gross fault shows."
    return f"{agrees}, {how}."
