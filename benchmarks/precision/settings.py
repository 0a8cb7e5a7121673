"""The numbers that a loop is configured with, and the faults that are only another number."""

import math
from dataclasses import dataclass, replace

from benchmarks.precision.jobs import Job, Precision

# Low enough that no correct port overflows: one that skipped a step which the reference took
# would be on another course from there on.
LOSS_SCALE = 2.0**10
GROWTH_INTERVAL = 4
CLIP_EPSILON = 1e-6  # what PyTorch adds to the norm that it divides by


@dataclass(frozen=True)
class Settings:
    """The defaults are PyTorch's."""

    precision: Precision
    rates: tuple[float, ...]  # one for each step
    late: int  # the step at which a late fault begins
    decay: float
    clip: float | None
    dropout: float
    attention_dropout: float
    dropped: str
    momentum: float = 0.9  # also Adam's first beta
    beta2: float = 0.999
    adam_epsilon: float = 1e-8
    norm_epsilon: float = 1e-5
    outer_norm_epsilon: float = 1e-5  # of the one norm outside the blocks
    norm_momentum: float = 0.1
    smoothing: float = 0.0
    loss_scale: float = LOSS_SCALE


def schedule(job: Job, step: int, steps: int) -> float:
    """The share of the full learning rate that a step takes."""
    if step < job.warmup:
        return (step + 1) / (job.warmup + 1)
    done = (step - job.warmup) / max(steps - job.warmup, 1)
    shares = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
    return shares[job.schedule]


def configure(problem, recipe, job: Job, fault: str | None) -> Settings:
    steps = recipe.steps(len(problem.labels))
    late = steps - 2

    def rates(factor=1.0, since=0, ahead=0, job=job):
        shares = [schedule(job, step + ahead, steps) for step in range(steps)]
        shares[since:] = [factor * share for share in shares[since:]]
        return tuple(recipe.learning_rate * share for share in shares)

    def dropout(rate):
        return {"dropout": rate, "attention_dropout": rate}

    changes = {
        "rate-off-0.01%": {"rates": rates(1.0001)},
        "rate-off-1%": {"rates": rates(1.01)},
        "rate-doubled": {"rates": rates(2.0)},
        "rate-off-5%-late": {"rates": rates(0.95, since=late)},
        "schedule-one-step-ahead": {"rates": rates(ahead=1)},
        "warmup-missing": {"rates": rates(job=replace(job, warmup=0))},
        "adam-epsilon-1e-7": {"adam_epsilon": 1e-7},
        "adam-epsilon-1e-6": {"adam_epsilon": 1e-6},
        "adam-beta2-0.99": {"beta2": 0.99},
        "momentum-0.89": {"momentum": 0.89},
        "decay-missing": {"decay": 0.0},
        "clip-missing": {"clip": None},
        "label-smoothing-0.01": {"smoothing": 0.01},
        "norm-epsilon-1e-6": {"norm_epsilon": 1e-6, "outer_norm_epsilon": 1e-6},
        "norm-epsilon-1e-3": {"norm_epsilon": 1e-3, "outer_norm_epsilon": 1e-3},
        "one-norm-epsilon-1e-6": {"outer_norm_epsilon": 1e-6},
        "batch-norm-momentum-0.01": {"norm_momentum": 0.01},
        "dropout-rate-up-0.1": dropout(job.dropout + 0.1),
        "dropout-rate-up-0.02": dropout(job.dropout + 0.02),
        "dropout-absent": dropout(0.0),
        "dropout-of-elements": {"dropped": "elements"},
        "attention-dropout-absent": {"attention_dropout": 0.0},
        "weights-in-bfloat16": {"precision": "bfloat16-weights"},
        "loss-scale-underflows": {"loss_scale": 2.0**-16},  # the usual scale, inverted
        "loss-scale-overflows": {"loss_scale": 2.0**32},  # every step is skipped, in silence
    }
    correct = Settings(
        precision=job.precision,
        rates=rates(),
        late=late,
        decay=job.decay,
        clip=job.clip,
        dropped=job.dropped,
        **dropout(job.dropout),
    )
    return replace(correct, **changes.get(fault, {}))
