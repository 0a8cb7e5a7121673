"""The catalogue of causes: every mistake that can be named, in the words that users read.

`logistic.mistakes` confirms them by replay, and `measured` without knowing the model.
"""

from dataclasses import dataclass

from lockstep.findings import Diagnosis


@dataclass(frozen=True)
class Cause:
    id: str
    does: str
    fix: str
    fix_against_reference: str | None = None
    """Where the standard is a user's reference, which may do what `fix` advises against."""
    does_against_reference: str | None = None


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
        "Clears its gradients at other steps than the reference, so one side adds them up.",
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
        "Decay as the reference does: AdamW if it is decoupled, or else a penalty in the gradient.",
        "Has a decoupled decay where the reference has an L2 penalty, or the other way round.",
    ),
    Cause(
        "momentum-average",
        "Keeps a moving average of the gradients where PyTorch keeps a decaying sum.",
        "Keep a sum: velocity = 0.9·velocity + gradient.",
        "Give the port the reference's dampening.",
        "Dampens its momentum otherwise than the reference does.",
    ),
    Cause(
        "adam-epsilon",
        "Uses another epsilon in Adam, or adds it elsewhere, as Keras does.",
        "Add 1e-8 to the root of the bias-corrected second moment.",
        "Give Adam the reference's epsilon, in its place. Keras adds it before the bias "
        "correction, and has no setting for that. To follow PyTorch, subclass its update_step with "
        "epsilon · √(1 − β₂ᵗ) at step t. To follow Keras, give PyTorch eps / √(1 − β₂ᵗ).",
        "Uses another epsilon in Adam than the reference, or adds it elsewhere.",
    ),
    Cause(
        "adam-bias-correction",
        "Omits Adam's bias correction, or miscounts its steps.",
        "Divide each moment by 1 − βᵗ, with t = 1 at the first step.",
        "Correct Adam's bias if the reference does.",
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
        "Weigh the micro-batches as the reference does. To count each token once, sum their losses "
        "and divide by the tokens of the whole batch.",
        "Averages its micro-batches otherwise than the reference does.",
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
        "Logs another loss than the reference, which by itself changes no update.",
        "Log what the reference logs, such as this batch's loss and not a running mean.",
    ),
    Cause(
        "schedule",
        "Has another rate than the reference from some step on.",
        "Give the port the reference's warm-up and schedule, and step it as often and at the same "
        "point.",
    ),
    Cause(
        "other-optimizer",
        "Runs another optimizer than the reference.",
        "Use the reference's optimizer.",
    ),
    Cause(
        "adam-betas",
        "Has other betas in Adam than the reference.",
        "Give Adam the reference's β₁ and β₂.",
    ),
    Cause(
        "rmsprop-epsilon",
        "Uses another epsilon in RMSprop than the reference, or adds it elsewhere.",
        "Give RMSprop the reference's epsilon, in its place. PyTorch adds it after the root, and "
        "Keras and Optax inside (eps_in_sqrt).",
    ),
    Cause(
        "rmsprop-decay",
        "Averages RMSprop's squares at another rate than the reference.",
        "Give RMSprop the reference's: alpha in PyTorch, rho in Keras, decay in Optax.",
    ),
    Cause(
        "momentum-strength",
        "Has another momentum than the reference.",
        "Give the optimizer the reference's momentum.",
    ),
    Cause(
        "momentum-rate",
        "Applies the rate on the other side of the velocity, which shows when the rate changes.",
        "Apply the rate where the reference does: Keras puts it inside the velocity, and PyTorch "
        "outside.",
    ),
    Cause(
        "nesterov",
        "Differs from the reference in Nesterov's momentum.",
        "Set nesterov as the reference does.",
    ),
    Cause(
        "gradient-clipping",
        "Clips its gradients otherwise than the reference.",
        "Clip as the reference does: at its limit, after the last backward pass and before the "
        "update. In Keras, clipnorm is for each tensor and global_clipnorm for all together. In "
        "Optax, clip is for each element and clip_by_global_norm for all together. "
        "TensorFlow takes an embedding's sparse gradient row by row, until it is made dense.",
    ),
    Cause(
        "optimizer-state-reset",
        "Differs from the reference in keeping the optimizer's state.",
        "Keep the optimizer's state where the reference does: save and load it with the weights.",
    ),
    Cause(
        "norm-momentum",
        "Moves a running statistic at another momentum than the reference.",
        "Weigh each batch as the reference does. That weight is PyTorch's momentum, and 1 − "
        "momentum in Keras and Flax.",
    ),
    Cause(
        "norm-variance",
        "Differs from the reference in whether its running variance is unbiased.",
        "Scale the batch's variance as the reference does: PyTorch by n / (n − 1), and Keras and "
        "Flax not at all. None of them has a setting for that, so subclass the port's layer.",
    ),
    Cause(
        "eval-mode",
        "Runs a layer in another mode than the reference.",
        "Put the model in the reference's mode: call train() again after each validation, or pass "
        "training=True.",
    ),
    Cause(
        "different-data",
        "Trains on another batch than the reference.",
        "Give the port the reference's rows, in its order and with its preprocessing.",
    ),
]
CAUSES = {cause.id: cause for cause in _CATALOGUE}
IN_SETTINGS = {
    *("learning-rate", "decay-strength", "decoupled-decay", "other-optimizer", "nesterov"),
    *(id for id in CAUSES if id.startswith(("adam-", "rmsprop-", "momentum-", "norm-"))),
}
"""For these, the line to change is the one that made the optimizer or the layer."""
MAY_BE_A_PENALTY = {"decay-strength", "decoupled-decay"}
OF_THEIR_OWN = {
    *(IN_SETTINGS - {"learning-rate"}),  # a factor in the loss can pass for that one
    *("schedule", "gradient-clipping", "optimizer-state-reset", "stale-gradient", "eval-mode"),
}
"""None of these can be how a fault in a pass looks, but for a penalty in the loss."""


def diagnosis(id: str, detail: str = "", factor: float | None = None) -> Diagnosis:
    return Diagnosis(id, CAUSES[id].does, CAUSES[id].fix, detail, factor)


def against_reference(id: str, detail: str = "", factor: float | None = None) -> Diagnosis:
    """Where the standard is a user's reference, whatever that does."""
    cause = CAUSES[id]
    does = cause.does_against_reference or cause.does
    return Diagnosis(id, does, cause.fix_against_reference or cause.fix, detail, factor)


def both_sides(true: object, own: object) -> str:
    return f"the reference {true}; the port {own}"


def manual() -> str:
    """The text of docs/causes.md."""
    rows = (f"| `{cause.id}` | {cause.does} | {cause.fix} |" for cause in CAUSES.values())
    return "\n".join([
        "# Causes",
        "",
        "<!-- Written by `make docs` from lockstep/checking/causes.py. Edit them there. -->",
        "",
        "A cause is named only when it is confirmed: [mostly by replay](budget.md#causes) for",
        "logistic regression, and [from gradients and traces](locating.md#the-causes) for others.",
        "Mistakes with equal arithmetic are all listed, the most specific first. A mismatch with",
        "no cause rules none out.",
        "",
        "| Id | What the port does | The usual fix |",
        "|---|---|---|",
        *rows,
        "",
    ])  # fmt: skip
