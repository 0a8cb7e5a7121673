"""Ports with one mistake each: a correct loop with one piece replaced."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lockstep_spec import ADAM_EPSILON, MOMENTUM, Array, Problem, Recipe, Steps, Train

from .loops import BETA1, BETA2, Loop, NumpyLoop, Tensor, TorchLoop

Applies = Callable[[Recipe], bool]


@dataclass(frozen=True)
class Fault:
    """A faulty port, and as `base` the same port without the mistake.

    `cause` is the mistake's id, or None if the catalogue lacks it. `applies` says whether the
    recipe gives the mistake a meaning; the data may still hide it.
    """

    name: str
    cause: str | None
    train: Train
    applies: Applies
    base: Train


def port(loop: type[Loop]) -> Train:
    """A loop as a generator function."""

    def train(problem: Problem, recipe: Recipe) -> Steps:
        yield from loop(problem, recipe).run()

    return train


BASES = {"numpy": NumpyLoop, "torch": TorchLoop}
BASE_PORTS = {kind: port(loop) for kind, loop in BASES.items()}
WHEN: dict[str, Applies] = {
    "always": lambda r: True,
    "cross-entropy": lambda r: r.loss == "cross-entropy",
    "squared": lambda r: r.loss == "squared",
    "momentum": lambda r: r.optimizer == "momentum",
    "adam": lambda r: r.optimizer == "adam",
    "l2": lambda r: r.l2 > 0,
    "l2, not sgd": lambda r: r.l2 > 0 and r.optimizer != "sgd",
    "l2, adam": lambda r: r.l2 > 0 and r.optimizer == "adam",
    "batches": lambda r: r.batch_size is not None,
    "shuffled": lambda r: r.batch_size is not None and r.shuffle_seed is not None,
    "float64": lambda r: r.dtype == "float64",
}


def fault(name: str, cause: str | None, when: str = "always", **pieces: Any) -> Fault:
    """The loop that the name starts with, with these methods replaced where `when` holds."""
    kind = name.partition("-")[0]
    loop, applies = BASES[kind], WHEN[when]
    if unknown := [piece for piece in pieces if not hasattr(loop, piece)]:
        raise ValueError(f"{loop.__name__} has no piece named {unknown[0]}.")
    mistaken = type(name, (loop,), pieces)

    def train(problem: Problem, recipe: Recipe) -> Steps:
        yield from (mistaken if applies(recipe) else loop)(problem, recipe).run()

    return Fault(name, cause, train, applies, BASE_PORTS[kind])


def column_logits(s: TorchLoop, z: Tensor, y: Tensor) -> Tensor:
    """(n, 1) outputs against (n,) labels. Time and memory grow as n², as in the real mistake."""
    z = z[:, None]
    if s.recipe.loss == "squared":
        return (z.sigmoid() - y) ** 2
    return -y * s.nn.logsigmoid(z) - (1 - y) * s.nn.logsigmoid(-z)


def log_loss(p: Array, y: Array, eps: float = 0.0) -> Array:
    return -(y * np.log(p + eps) + (1 - y) * np.log(1 - p + eps))


def clamped(s: TorchLoop, z: Tensor, y: Tensor) -> Tensor:
    p = z.sigmoid().clamp(1e-7, 1 - 1e-7)
    return -(y * p.log() + (1 - y) * (1 - p).log())


def log_afterwards(s: NumpyLoop, x: Array, y: Array) -> Array:
    s.update(x, y)
    return s.objective(x, y)


def weights_then_bias(s: NumpyLoop, x: Array, y: Array) -> None:
    s.w = s.w - s.step("w", s.gradients(x, y)[0])
    s.b = s.b - s.step("b", s.gradients(x, y)[1])


def default_layer(s: Loop) -> tuple[Array, Array]:
    """What a `Linear` layer draws for itself when nobody copies the starting values in."""
    d = s.problem.features.shape[1]
    drawn = (np.random.RandomState(0).uniform(-1, 1, d + 1) / math.sqrt(d)).astype(s.recipe.dtype)
    return drawn[:-1], drawn[-1]


def shrink_first(s: NumpyLoop, x: Array, y: Array) -> None:
    dw, db = s.gradients(x, y)
    s.w, s.b = s.w * (1 - s.lr * s.l2) - s.step("w", dw), s.b - s.step("b", db)


def adamw(s: TorchLoop) -> Any:
    groups = [{"params": [s.w], "weight_decay": s.l2}, {"params": [s.b], "weight_decay": 0.0}]
    return s.torch.optim.AdamW(groups, lr=s.lr)


def keras_adam(s: NumpyLoop, m: Array, v: Array, t: int) -> Array:
    return math.sqrt(1 - BETA2**t) / (1 - BETA1**t) * m / (np.sqrt(v) + 1e-7)


def drop_last(s: Loop) -> Iterator[Array]:
    size = min(s.recipe.batch_size or s.n, s.n)
    return (rows for rows in Loop.batches(s) if len(rows) == size)


def features_through(dtype: str) -> Callable[[Loop, Array], tuple[Array, Array]]:
    def load(s: Loop, rows: Array) -> tuple[Array, Array]:
        x, y = Loop.load(s, rows)
        return x.astype(dtype).astype(x.dtype), y

    return load


def clip_then_step(s: TorchLoop) -> None:
    s.torch.nn.utils.clip_grad_norm_([s.w, s.b], 1.0)
    s.opt.step()


def step_then_schedule(s: TorchLoop) -> None:
    s.opt.step()
    s.opt.param_groups[0]["lr"] *= 0.99


def shuffle_once(s: Loop) -> Iterator[Array]:
    return iter(list(replace(s.recipe, epochs=1).batches(s.n)) * s.recipe.epochs)


CE = "cross-entropy"

CATALOGUED = [
    fault("torch-reduction-sum", "sum-not-mean", mean_loss=lambda s, each: each.sum()),
    fault("numpy-summed-gradient", "sum-not-mean", divisor=lambda s, y: 1),
    fault("numpy-summed-log", "sum-not-mean", mean_loss=lambda s, each: each.sum()),
    fault("torch-rate-typo", "learning-rate", options=lambda s: {"lr": s.lr / 10}),
    fault("numpy-n-minus-one", "learning-rate", divisor=lambda s, y: max(len(y) - 1, 1)),
    fault("numpy-label-minus-p", "gradient-sign", residual=lambda s, z, y: y - s.sigmoid(z)),
    fault("torch-maximize", "gradient-sign", options=lambda s: {"maximize": True}),
    fault("torch-column-logits", "broadcast", losses=column_logits),
    fault(
        "torch-sigmoid-in-model",
        "double-sigmoid",
        logits=lambda s, x: TorchLoop.logits(s, x).sigmoid(),
    ),
    fault("torch-clamped-p", "clipped-probability", CE, cross_entropy=clamped),
    fault(
        "numpy-epsilon-in-log",
        "clipped-probability",
        CE,
        cross_entropy=lambda s, z, y: log_loss(s.sigmoid(z), y, 1e-12),
    ),
    fault(
        "numpy-log-of-p",
        "saturated-sigmoid",
        CE,
        cross_entropy=lambda s, z, y: log_loss(s.sigmoid(z), y),
    ),
    fault(
        "torch-bceloss",
        "saturated-sigmoid",
        CE,
        cross_entropy=lambda s, z, y: s.nn.binary_cross_entropy(z.sigmoid(), y, reduction="none"),
    ),
    fault(
        "numpy-naive-softplus",
        "exp-overflow",
        CE,
        cross_entropy=lambda s, z, y: (1 - y) * z + np.log(1 + np.exp(-z)),
    ),
    fault(
        "torch-naive-softplus",
        "exp-overflow",
        CE,
        cross_entropy=lambda s, z, y: (1 - y) * z + (-z).exp().log1p(),
    ),
    fault(
        "torch-clamp-abs",
        "kink-at-zero",
        CE,
        cross_entropy=lambda s, z, y: z.clamp(min=0) - z * y + (-z.abs()).exp().log1p(),
    ),
    fault(
        "torch-relu-abs",
        "kink-at-zero",
        CE,
        cross_entropy=lambda s, z, y: z.relu() - z * y + (-z.abs()).exp().log1p(),
    ),
    fault("torch-no-zero-grad", "stale-gradient", clear=lambda s: None),
    fault("numpy-log-afterwards", "loss-after-update", advance=log_afterwards),
    fault("torch-bias-left-out", "frozen-bias", groups=lambda s: [s.w]),
    fault("numpy-weights-then-bias", "sequential-update", update=weights_then_bias),
    fault("torch-default-layer", "initial-values", start=default_layer),
    fault(
        "numpy-zero-start",
        "initial-values",
        start=lambda s: tuple(map(np.zeros_like, Loop.start(s))),
    ),
    fault("numpy-squared-error", "squared-loss", CE, squared=lambda s: True),
    fault("torch-no-half", "l2-strength", "l2", penalty=lambda s: s.l2 * s.w.square().sum()),
    fault("numpy-penalty-not-logged", "l2-strength", "l2", penalty=lambda s: 0.0),
    fault(
        "torch-leftover-decay",
        "l2-strength",
        groups=lambda s: [{"params": [s.w], "weight_decay": 1e-4}, {"params": [s.b]}],
    ),
    fault(
        "torch-penalise-everything",
        "l2-on-bias",
        "l2",
        penalty=lambda s: s.l2 / 2 * sum(p.square().sum() for p in (s.w, s.b)),
    ),
    fault(
        "numpy-shrink-first",
        "decoupled-decay",
        "l2, not sgd",
        decay=lambda s: 0.0,
        update=shrink_first,
    ),
    fault(
        "torch-adamw",
        "decoupled-decay",
        "l2, adam",
        penalty=lambda s: TorchLoop.penalty(s).detach(),
        optimizer=adamw,
    ),
    fault(
        "numpy-moving-average",
        "momentum-average",
        "momentum",
        velocity=lambda s, m, g: MOMENTUM * m + (1 - MOMENTUM) * g,
    ),
    fault("torch-dampening", "momentum-average", "momentum", options=lambda s: {"dampening": 0.9}),
    fault("torch-keras-epsilon", "adam-epsilon", "adam", options=lambda s: {"eps": 1e-7}),
    fault("numpy-keras-adam", "adam-epsilon", "adam", adam=keras_adam),
    fault(
        "numpy-uncorrected-adam",
        "adam-bias-correction",
        "adam",
        adam=lambda s, m, v, t: m / (np.sqrt(v) + ADAM_EPSILON),
    ),
    fault(
        "numpy-counter-stuck",
        "adam-bias-correction",
        "adam",
        adam=lambda s, m, v, t: NumpyLoop.adam(s, m, v, 1),
    ),
    fault("torch-drop-last", "last-batch", "batches", batches=drop_last),
    fault(
        "torch-nominal-batch-size",
        "last-batch",
        "batches",
        mean_loss=lambda s, each: each.mean() * (len(each) / min(s.recipe.batch_size, s.n)),
    ),
    fault("numpy-float32-data", "lower-precision", "float64", load=features_through("float32")),
    fault("numpy-float16-data", "lower-precision", load=features_through("float16")),
    fault(
        "torch-bfloat16-product",
        "lower-precision",
        logits=lambda s, x: (x.bfloat16() @ s.w.bfloat16()).to(x.dtype) + s.b,
    ),
]

UNCATALOGUED = [
    fault("torch-nesterov", None, "momentum", options=lambda s: {"nesterov": True}),
    fault("torch-beta2-typo", None, "adam", options=lambda s: {"betas": (0.9, 0.99)}),
    fault("torch-clipped-gradient", None, update=clip_then_step),
    fault("torch-leftover-schedule", None, update=step_then_schedule),
    fault(
        "torch-smoothed-labels", None, losses=lambda s, z, y: TorchLoop.losses(s, z, 0.9 * y + 0.05)
    ),
    fault("torch-norm-not-squared", None, "l2", penalty=lambda s: s.l2 / 2 * s.w.norm()),
    fault("numpy-shuffled-once", None, "shuffled", batches=shuffle_once),
    fault("numpy-slope-of-logit", None, "squared", slope=lambda s, z: z * (1 - z)),
    fault("numpy-bias-subtracted", None, logits=lambda s, x: x @ s.w - s.b),
]

FAULTS: list[Fault] = CATALOGUED + UNCATALOGUED
