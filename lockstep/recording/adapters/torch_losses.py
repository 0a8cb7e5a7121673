"""PyTorch's losses in the stages that other code writes out: each row's, a mask, and a total.

A trace then has twins for those stages, and can tell a wrong reduction from a wrong loss.
"""

from functools import partial
from typing import Any

from torch.nn import functional

from lockstep.recording.patching import Call

LOSSES = {
    functional.cross_entropy,
    functional.nll_loss,
    functional.binary_cross_entropy,
    functional.binary_cross_entropy_with_logits,
    functional.mse_loss,
    functional.l1_loss,
    functional.smooth_l1_loss,
    functional.huber_loss,
}
CHANGE_THE_TOTAL = "weight", "size_average", "reduce"
NO_CLASS = -100  # the label that is ignored by default


def stages_of(function: Call, arguments: dict[str, Any]) -> list[Call]:
    """Each but the first takes the result of the one before. Empty for any other call."""
    reduction = arguments.get("reduction", "mean") if function in LOSSES else None
    has_plain_total = all(arguments.get(name) is None for name in CHANGE_THE_TOTAL)
    if reduction not in ("mean", "sum") or not has_plain_total:
        return []
    each_row, labels = partial(function, **arguments | {"reduction": "none"}), arguments["target"]
    if "ignore_index" not in arguments or labels.is_floating_point():
        return [each_row, lambda losses: getattr(losses, reduction)()]

    counts = labels != arguments["ignore_index"]

    def total(losses: Any) -> Any:
        return losses.sum() / (counts.sum() if reduction == "mean" else 1)

    scores = arguments["input"]
    if 0 <= arguments["ignore_index"] < scores.shape[min(1, scores.dim() - 1)] and not counts.all():
        unmasked = partial(each_row, ignore_index=NO_CLASS)
        return [unmasked, lambda losses: losses.where(counts, 0), total]
    return [each_row, total]
