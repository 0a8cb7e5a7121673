"""Held-out faults for the ResNet in Flax."""

from benchmarks.planted.edits import before, swap, swap_if
from benchmarks.planted.fault import backward, data, forward, update

PLACE = [
    data(
        "pixels are normalised without dividing by 255",
        swap("images / 255 - MEAN", "images - MEAN"),
    ),
    forward(
        'max pooling pads as "SAME"',
        "",
        swap("padding=((1, 1), (1, 1))", 'padding="SAME"'),
    ),
    forward(
        "one batch norm always uses its running statistics",
        "block$/bn2",
        swap_if("not train", "True", on='name="bn2"', when='self.name == "block$"'),
        cause="eval-mode",
    ),
    backward(
        "a stop_gradient from fine-tuning is left after the stem",
        " stem stem_bn",
        before(
            "for index, (_, features, stride) in enumerate(BLOCKS):", "x = jax.lax.stop_gradient(x)"
        ),
        also="frozen-parameter frozen-bias",  # only the decay moves the stem
    ),
]
LOOP = [
    update(
        "the optimizer's new state is thrown away",
        "optimizer-state-reset",
        swap("updates, state = optimizer.update", "updates, _ = optimizer.update"),
        also="schedule momentum-strength",  # the state holds the step count and the velocity
        late=True,
    ),
    update(
        "SGD has Nesterov's momentum, as in Flax's ImageNet example",
        "nesterov",
        swap("optax.sgd(schedule, momentum=0.9", "optax.sgd(schedule, momentum=0.9, nesterov=True"),
    ),
]
