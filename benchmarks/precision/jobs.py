"""Random jobs, and the ports and faults that apply to each. No framework is imported here."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from lockstep_spec import Problem, Recipe

Precision = Literal["bfloat16-autocast", "bfloat16-weights", "float16-autocast", "float32"]
PRECISIONS = {
    "bfloat16-autocast": 0.4,
    "bfloat16-weights": 0.4,
    "float16-autocast": 0.1,
    "float32": 0.1,
}
PADDING = 0  # the token that fills a sequence to its length
CHANNELS = 3
GROUPS = 2


@dataclass(frozen=True)
class Sizes:
    batch: int
    width: int
    depth: int
    length: int  # of a sequence, or of an image's side
    classes: int
    heads: int = 0
    vocabulary: int = 0


# Only jobs of these sizes are compiled, since each new shape costs many seconds.
COMPILED_SIZES = {"transformer": Sizes(8, 16, 1, 12, 5, 2, 97), "convnet": Sizes(8, 8, 1, 8, 5)}


@dataclass(frozen=True)
class Job:
    family: Literal["transformer", "convnet"]
    precision: Precision
    sizes: Sizes
    norm: Literal["layer", "batch", "group"]
    dropout: float
    dropped: Literal["elements", "channels", "branches"]  # branches: stochastic depth
    optimizer: Literal["adamw", "sgd"]
    schedule: Literal["constant", "linear", "cosine"]
    warmup: int
    clip: float | None  # on the norm of all gradients together
    decay: float  # on matrices and filters: decoupled for AdamW, an L2 penalty for SGD
    seed: int


def draw(seed: int) -> tuple[Job, Problem, Recipe]:
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    family = pick("transformer", "convnet")
    text = family == "transformer"
    batch, depth, classes = pick(4, 6, 8, 12), pick(1, 2), pick(3, 5, 7, 10)
    if text:
        width, length = pick(16, 24, 32), pick(6, 10, 12, 20)
        sizes = Sizes(batch, width, depth, length, classes, pick(2, 4), pick(41, 97, 401))
    else:
        sizes = Sizes(batch, pick(6, 8, 12), depth, pick(8, 10, 12), classes)
    rate = pick(0.1, 0.15, 0.2, 0.3)
    dropped = "elements" if text else pick("elements", "channels", "branches")
    if random.random() < 0.25:
        sizes, rate, dropped = COMPILED_SIZES[family], 0.1, "elements"
    optimizer = pick("adamw", "adamw", "adamw", "sgd")
    job = Job(
        family=family,
        precision=str(random.choice(list(PRECISIONS), p=list(PRECISIONS.values()))),
        sizes=sizes,
        norm="layer" if text else pick("batch", "group"),
        dropout=pick(0.0, rate),
        dropped=dropped,
        optimizer=optimizer,
        schedule=pick("constant", "linear", "cosine"),
        warmup=pick(0, 2, 3),
        clip=pick(None, None, 0.25, 0.5),
        decay=pick(0.0, 0.01, 0.05, 0.1) if optimizer == "adamw" else pick(0.0, 1e-4, 5e-4, 5e-3),
        seed=int(random.integers(2**30)),
    )
    steps = pick(6, 7, 8, 9, 10)
    epochs = 1 if steps % 2 else pick(1, 2)
    labels = random.integers(sizes.classes, size=sizes.batch * steps // epochs)
    features = (sequences if text else images)(sizes, labels, random)
    rates = (3e-4, 1e-3, 2e-3, 3e-3) if optimizer == "adamw" else (0.01, 0.02, 0.05)
    recipe = Recipe(
        learning_rate=pick(*rates),
        epochs=epochs,
        dtype="float32",
        batch_size=sizes.batch,
        shuffle_seed=pick(None, job.seed),
    )
    return job, Problem(features, labels, start(job, random, fresh=pick(True, False))), recipe


def sequences(sizes, labels, random):
    """Padded sequences, in which about a third of the tokens give the label away."""
    shape = (len(labels), sizes.length)
    tokens = random.integers(1, sizes.vocabulary, size=shape)
    tokens = np.where(random.random(shape) < 0.3, 1 + labels[:, None], tokens)
    lengths = random.integers(sizes.length // 2, sizes.length + 1, size=(len(labels), 1))
    return np.where(np.arange(sizes.length) < lengths, tokens, PADDING)


def images(sizes, labels, random):
    """A pattern for each class under noise, with the channels first."""
    patterns = random.normal(size=(sizes.classes, CHANNELS, sizes.length, sizes.length))
    colours = random.normal(size=(sizes.classes, CHANNELS, 1, 1))
    signal = (patterns + colours)[labels]
    return (0.5 * signal + 0.7 * random.normal(size=signal.shape)).astype(np.float32)


def start(job, random, fresh):
    """Starting values. A fresh model's biases are 0 and its gains 1; a trained one's are not."""
    width, spread, values = job.sizes.width, 0.0 if fresh else 0.1, {}

    def layer(name, *shape, bias=True):
        values[f"{name}.weight"] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        if bias:
            values[f"{name}.bias"] = random.normal(0, spread, shape[0])

    def norm(name):
        values[f"{name}.weight"] = random.normal(1, spread, width)
        values[f"{name}.bias"] = random.normal(0, spread, width)
        if job.norm == "batch":
            values[f"{name}.running_mean"] = np.zeros(width)
            values[f"{name}.running_var"] = np.ones(width)

    blocks = [f"blocks.{index}" for index in range(job.sizes.depth)]
    if job.family == "transformer":
        layer("tokens", job.sizes.vocabulary, width, bias=False)
        layer("positions", job.sizes.length, width, bias=False)
        for block in blocks:
            for projection in ("query", "key", "value", "out"):
                layer(f"{block}.attention.{projection}", width, width)
            layer(f"{block}.up", 2 * width, width)
            layer(f"{block}.down", width, 2 * width)
    else:
        layer("stem", width, CHANNELS, 3, 3, bias=job.norm != "batch")
        for block in blocks:
            layer(f"{block}.conv1", width, width, 3, 3, bias=job.norm != "batch")
            layer(f"{block}.conv2", width, width, 3, 3, bias=job.norm != "batch")
    for block in blocks:
        norm(f"{block}.norm1")
        norm(f"{block}.norm2")
    norm("norm")
    layer("head", job.sizes.classes, width)
    return {name: value.astype(np.float32) for name, value in values.items()}


def variants(job: Job) -> list[str]:
    """The correct ports of this job. All but `keras` and `jax` are in PyTorch."""
    compiled = job.sizes == COMPILED_SIZES[job.family] and job.precision.startswith("bfloat16")
    return offered(
        {
            "sdpa": job.family == "transformer",
            "channels-last": job.family == "convnet",
            "handwritten-norms": True,
            "checkpointing": job.norm != "batch",  # the replay would update the statistics again
            "accumulation": job.norm != "batch",
            "foreach": True,
            "fused": True,
            "compile": compiled and job.dropout in (0.0, 0.1) and job.dropped == "elements",
            "keras": True,
            "jax": True,
        }
    )


def logic_faults(job: Job, variant: str) -> list[str]:
    """Mistakes that would change this job's results even in exact arithmetic."""
    adam, text, torch = job.optimizer == "adamw", job.family == "transformer", in_torch(variant)
    varying = job.schedule != "constant" or job.warmup > 0
    in_loop = {
        "rate-off-0.01%": True,
        "rate-off-1%": True,
        "rate-doubled": True,
        "rate-off-5%-late": True,
        "schedule-one-step-ahead": varying,
        "warmup-missing": job.warmup > 0,
        "adam-epsilon-1e-7": adam,
        "adam-epsilon-1e-6": adam,
        "adam-epsilon-under-root": adam and variant == "jax",
        "adam-epsilon-as-in-keras": adam and variant == "keras",
        "adam-beta2-0.99": adam,
        "momentum-0.89": True,
        "nesterov": not adam,
        "rate-inside-momentum": not adam and varying and variant == "keras",
        "optimizer-reset-late": torch,
        "decay-missing": job.decay > 0,
        "decay-on-biases-and-gains": job.decay > 0,
        "decay-as-l2": adam and job.decay > 0 and variant != "keras",
        "clip-missing": job.clip is not None,
        "clip-each-tensor": job.clip is not None,
        "label-smoothing-0.01": True,
        "head-bias-frozen": True,
        "norm-bias-gradient-lost-late": True,
        "gradients-not-zeroed": torch,
        "accumulation-not-averaged": variant == "accumulation" and not adam and job.clip is None,
        "dropout-mask-repeated": job.dropout > 0 and variant != "keras",
    }
    in_model = {
        "norm-epsilon-1e-6": True,
        "norm-epsilon-1e-3": True,
        "one-norm-epsilon-1e-6": True,
        "batch-norm-momentum-0.01": job.norm == "batch",
        "running-variance-biased": job.norm == "batch"
        and variant in ("handwritten-norms", "keras", "jax"),
        "dropout-rate-up-0.1": job.dropout > 0,
        "dropout-rate-up-0.02": job.dropout > 0,
        "dropout-unscaled": job.dropout > 0,
        "dropout-absent": job.dropout > 0,
        "dropout-of-elements": job.dropout > 0 and job.dropped != "elements",
        "attention-dropout-absent": job.dropout > 0 and text,
        "attention-dropout-broadcast": job.dropout > 0 and text and variant == "jax",
        "attention-sees-padding": text,
        "attention-scaled-by-width": text and torch,
        "gelu-tanh": text,
        "average-pooling": not text,
    }
    # A fault in the model is another graph to compile.
    return offered(in_loop if variant == "compile" else in_loop | in_model)


def precision_faults(job: Job, variant: str) -> list[str]:
    """Bugs that cost accuracy, or that lie only on the path that narrow formats take.

    One more rounding to bfloat16 does no harm beside the many that a bfloat16 job already makes,
    so a fault of that sort is offered only where the reference is much finer.
    """
    adam, text, torch = job.optimizer == "adamw", job.family == "transformer", in_torch(variant)
    single, half = job.precision == "float32", job.precision == "float16-autocast"
    bfloat, wide_weights = not (single or half), job.precision != "bfloat16-weights"
    own_norms = variant == "handwritten-norms"
    own_softmax = text and torch and variant != "sdpa"
    sum_shows = {"batch": True, "group": wide_weights, "layer": not bfloat}[job.norm]
    clip_shows = wide_weights and not (adam and bfloat)
    in_loop = {
        "master-weights-rounded": wide_weights,
        "running-statistics-rounded": wide_weights and job.norm == "batch",
        "adam-state-in-float16": adam,
        "optimizer-state-in-bfloat16": single,
        "adam-betas-in-bfloat16": adam and not wide_weights and variant == "keras",
        "loss-scale-underflows": half,
        "loss-scale-overflows": half,
        # Adam divides a constant factor out again, and so does a clip that always binds.
        "loss-scale-not-undone": half and not adam and job.clip is None,
        "clip-before-unscaling": half and job.clip is not None and torch,
        "clip-norm-summed-in-bfloat16": job.clip is not None and variant == "jax" and clip_shows,
        "tokens-through-bfloat16": bfloat and job.sizes.vocabulary > 256,
        "loss-in-bfloat16": single,
    }
    in_model = {
        "weights-in-bfloat16": bfloat and wide_weights,
        "activation-kernel-backward": not single,
        "norm-kernel-skips-tail": own_norms and not single and not text,
        "norm-summed-in-bfloat16": own_norms and sum_shows,
        "norm-in-bfloat16": own_norms and not bfloat,
        "softmax-in-bfloat16": own_softmax and single,
        "softmax-shifted-by-mask": own_softmax and not single,
    }
    return offered(in_loop if variant == "compile" else in_loop | in_model)


def in_torch(variant: str) -> bool:
    return variant not in ("keras", "jax")


def offered(conditions: dict[str, bool]) -> list[str]:
    return [name for name, applies in conditions.items() if applies]
