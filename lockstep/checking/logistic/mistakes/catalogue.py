"""Every cause, and the page of the manual that lists them."""

from lockstep.checking.logistic.mistakes import in_losses, in_precision, in_updates, in_workers  # noqa: F401
from lockstep.checking.logistic.mistakes.cause import CAUSES, Cause

__all__ = ["CAUSES", "manual"]

# Only other models show these. lockstep.checking.measured.causes confirms them.
CAUSES |= {
    id: Cause(id, does, fix)
    for id, does, fix in [
        (
            "frozen-parameter",
            "Never updates some tensor.",
            "Make it trainable, give it to the optimizer, and detach nothing that leads to it.",
        ),
        (
            "transposed-parameter",
            "Holds a tensor with its axes swapped.",
            "Transpose it both when loading the start and when yielding.",
        ),
        (
            "loss-scale",
            "Has the reference's loss times a constant.",
            "Use the reference's reduction, and its factors such as ½.",
        ),
    ]
}


def manual() -> str:
    """The text of docs/causes.md."""
    rows = (f"| `{cause.id}` | {cause.does} | {cause.fix} |" for cause in CAUSES.values())
    return "\n".join([
        "# Causes",
        "",
        "<!-- Written by `make docs` from lockstep/judging/causes. Edit the definitions there. -->",
        "",
        "A cause is named only when a replay with that mistake passes the audit that the true",
        "replay fails ([how](budget.md#causes)). Mistakes with equal arithmetic are all listed,",
        "the most specific first. A fault outside this table is a mismatch with no cause.",
        "",
        "| Id | What the port does | The usual fix |",
        "|---|---|---|",
        *rows,
        "",
    ])  # fmt: skip
