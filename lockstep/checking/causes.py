"""The catalogue of causes: every mistake that can be named, in the words that users read.

`logistic.mistakes` confirms them by replay, and `measured.mistakes` without knowing the model.
"""

from dataclasses import dataclass

from lockstep.results import Diagnosis


@dataclass(frozen=True)
class Cause:
    id: str
    does: str
    fix: str
    fix_against_reference: str | None = None
    """Where the standard is a user's reference, which may do what `fix` advises against."""


_CATALOGUE = [
    Cause(
        "broadcast",
        "Pairs (n, 1) outputs with (n,) labels, so that every label acts as the mean label.",
        "Give outputs and labels the same shape: squeeze (n, 1) to (n,).",
    ),
    Cause(
        "double-sigmoid",
        "Gives probabilities to a loss that expects logits.",
        "Remove the model's last sigmoid, and give the loss the logits.",
    ),
    Cause(
        "squared-loss",
        "Uses the squared error where cross-entropy was asked for.",
        "Use cross-entropy, or check the port with --loss squared.",
    ),
    Cause(
        "kink-at-zero",
        "Differentiates a hand-written stable loss, whose max and abs have kinks at z = 0.",
        "Use the framework's own cross-entropy on logits.",
    ),
    Cause(
        "exp-overflow",
        "Takes exp(−z) or exp(z) for every z, which overflows.",
        "Use logaddexp or the framework's own loss and sigmoid.",
    ),
    Cause(
        "saturated-sigmoid",
        "Takes the logarithm of a probability that has rounded towards 0 or 1.",
        "Compute the loss from the logits, not from the probabilities.",
    ),
    Cause(
        "clipped-probability",
        "Keeps the probability away from 0 and 1 before it takes the logarithm.",
        "Drop the epsilon, and compute the loss from the logits.",
    ),
    Cause(
        "lower-precision",
        "Passes data, constants or products through a narrower format.",
        "Keep data, constants and products in the recipe's dtype, with TF32 and autocast off.",
        "Hold the parameters and do the arithmetic in the reference's formats.",
    ),
    Cause(
        "dropout-rate",
        "Has dropout at another rate than the reference, or only one of them has it.",
        "Give each dropout the reference's rate, and run both sides in training mode.",
    ),
    Cause(
        "sum-not-mean",
        "Sums over the batch where it should average.",
        "Divide by the number of rows in the batch (reduction='mean').",
        "Reduce the loss over the batch as the reference does.",
    ),
    Cause(
        "learning-rate",
        "Scales every step by a constant.",
        "Take the rate from the recipe, and divide by the batch's rows exactly once.",
        "Give the port the reference's rate, and scale the gradient as it does.",
    ),
    Cause(
        "gradient-sign",
        "Climbs the loss.",
        "Subtract the gradient, whose residual is p − y.",
        "Give the loss and the update the signs that the reference gives them.",
    ),
    Cause(
        "stale-gradient",
        "Never clears its gradients, so each step uses the sum of all so far.",
        "Clear the gradients before each backward pass (zero_grad).",
        "Clear the gradients where the reference does (zero_grad).",
    ),
    Cause(
        "loss-after-update",
        "Logs the loss one step late.",
        "Yield the loss that the gradient was taken of, computed before the update.",
        "Yield the loss from the same point in the step as the reference does.",
    ),
    Cause(
        "frozen-bias",
        "Never updates the bias.",
        "Make the bias trainable, and give it to the optimizer.",
    ),
    Cause(
        "sequential-update",
        "Takes the bias's gradient after it has moved the weights.",
        "Take both gradients before moving either parameter.",
    ),
    Cause("initial-values", "Starts from other values.", "Copy problem.start into the model."),
    Cause(
        "l2-strength",
        "Has another L2 penalty than the recipe's.",
        "Add (l2 / 2)·‖w‖² to the loss and l2·w to the gradient, and no other decay.",
    ),
    Cause(
        "l2-on-bias",
        "Penalises the bias along with the weights.",
        "Penalise the weights only: give the bias its own parameter group.",
    ),
    Cause(
        "decoupled-decay",
        "Decays the weights outside the optimizer, as Keras's weight_decay does.",
        "Add l2·w to the gradient before the optimizer sees it: Adam, not AdamW.",
    ),
    Cause(
        "momentum-average",
        "Keeps a moving average of the gradients where PyTorch keeps a decaying sum.",
        "Keep a sum: velocity = 0.9·velocity + gradient.",
    ),
    Cause(
        "adam-epsilon",
        "Uses another epsilon in Adam, or adds it elsewhere, as Keras does.",
        "Add 1e-8 to the root of the bias-corrected second moment.",
    ),
    Cause(
        "adam-bias-correction",
        "Omits Adam's bias correction, or miscounts its steps.",
        "Divide each moment by 1 − βᵗ, with t = 1 at the first step.",
    ),
    Cause(
        "last-batch",
        "Drops an epoch's short last batch, or divides it by the full batch size.",
        "Keep the short last batch, and divide it by its own number of rows.",
    ),
    Cause(
        "mean-of-means",
        "Averages the means of unequal shards.",
        "Add up the workers' sums, and divide once by the batch's rows.",
    ),
    Cause(
        "worker-scaling",
        "Sums the workers' mean gradients, or divides by their number twice.",
        "Divide by the number of workers exactly once. DistributedDataParallel already does.",
    ),
    Cause(
        "padded-shards",
        "Repeats rows to make the shards equal.",
        "Let the shards be unequal. DistributedSampler pads them by default.",
    ),
    Cause(
        "unsynchronised",
        "Lets each worker follow its own shard.",
        "All-reduce the gradients before each update, and the logged loss.",
    ),
    Cause(
        "frozen-parameter",
        "Never updates some tensor.",
        "Make it trainable, give it to the optimizer, and detach nothing that leads to it.",
    ),
    Cause(
        "transposed-parameter",
        "Uses a square matrix with its axes swapped.",
        "Transpose it when loading the start.",
    ),
    Cause(
        "loss-scale",
        "Has the reference's loss times a constant.",
        "Use the reference's reduction, and its factors such as ½.",
    ),
    Cause(
        "decay-strength",
        "Decays some tensors more or less than the reference does.",
        "Give the port the reference's weight decay: of the same kind and strength, on the "
        "same tensors.",
    ),
    Cause(
        "loss-logging",
        "Trains as the reference does, but logs another loss.",
        "Yield what the reference yields, such as this batch's loss and not a running mean.",
    ),
]
CAUSES = {cause.id: cause for cause in _CATALOGUE}


def diagnosis(
    id: str, detail: str = "", factor: float | None = None, against_reference: bool = False
) -> Diagnosis:
    cause = CAUSES[id]
    fix = (against_reference and cause.fix_against_reference) or cause.fix
    return Diagnosis(id, cause.does, fix, detail, factor)


def manual() -> str:
    """The text of docs/causes.md."""
    rows = (f"| `{cause.id}` | {cause.does} | {cause.fix} |" for cause in CAUSES.values())
    return "\n".join([
        "# Causes",
        "",
        "<!-- Written by `make docs` from lockstep/checking/causes.py. Edit them there. -->",
        "",
        "A cause is named only when it is confirmed: [by replay](budget.md#causes) for logistic",
        "regression, and [by fewer tests](any-model.md#causes) for other models. Mistakes with",
        "equal arithmetic are all listed, the most specific first. A mismatch with no cause rules",
        "none out.",
        "",
        "| Id | What the port does | The usual fix |",
        "|---|---|---|",
        *rows,
        "",
    ])  # fmt: skip
