"""Faults in the lines that the PyTorch ports' loops have in common."""

from benchmarks.planted.edits import after, before, delete, swap
from benchmarks.planted.fault import backward, data, forward, update

ZERO, STEP, SCHEDULE = "optimizer.zero_grad()", "optimizer.step()", "scheduler.step()"
CLIP = "nn.utils.clip_grad_norm_(model.parameters(), 1.0)"


def setup(*lines):
    """Add lines between building the model and training it."""
    return after("model.train()", *lines)


def from_step(step, line):
    return before(ZERO, f"if step == {step}:", f"    {line}")


def frozen(name, tensor, **details):
    return update(name, "frozen-parameter", setup(f"{tensor}.requires_grad_(False)"), **details)


ANY = [
    backward("gradients never cleared", "", delete(ZERO), cause="stale-gradient"),
    backward(
        "gradients cleared every other step",
        "",
        swap(ZERO, f"if step % 2 == 0:\n    {ZERO}"),
        cause="stale-gradient",
    ),
    update(
        "state lost in a resume", "optimizer-state-reset", from_step(5, "optimizer.state.clear()")
    ),
]

SCHEDULED = [
    update("scheduler never stepped", "schedule", delete(SCHEDULE), also="learning-rate"),
    update("scheduler stepped first", "schedule", delete(SCHEDULE), before(STEP, SCHEDULE)),
    update(
        "scheduler stepped per epoch",
        "schedule",
        swap(SCHEDULE, f"if step % 4 == 3:\n    {SCHEDULE}"),
    ),
]

CLIPPED = [
    update("no clipping", "gradient-clipping", delete(CLIP)),
    update("clipping after the step", "gradient-clipping", delete(CLIP), after(STEP, CLIP)),
    update(
        "clipping by tensor",
        "gradient-clipping",
        swap(CLIP, "for p in model.parameters():\n    nn.utils.clip_grad_norm_(p, 1.0)"),
    ),
]

UNCLIPPED = [update("clipping added", "gradient-clipping", before(STEP, CLIP))]

RUNNING_MEAN = forward(
    "smoothed loss logged",
    "",
    after(STEP, "shown = loss.item() if step == 0 else 0.9 * shown + 0.1 * loss.item()"),
    swap("{loss.item():.7f}", "{shown:.7f}"),
    cause="loss-logging",
)

REPEATED_BATCHES = data(
    "data restarted in a resume",
    swap("enumerate(batches())", "enumerate(list(batches())[:5] * 2)"),
)
