"""One loop with a warm-up from zero, clipping and two parameter groups. Each keyword changes it."""

import numpy as np

from lockstep import Problem, Recipe

WIDTH, ROWS, STEPS, CLASSES = 8, 8, 8, 4
UNLABELLED = -100
SHAPES = {"hidden": (5, WIDTH), "gain": (WIDTH,), "out": (WIDTH, CLASSES), "bias": (CLASSES,)}


def set_up():
    random = np.random.default_rng(0)
    start = {name: random.normal(name == "gain", 0.4, shape) for name, shape in SHAPES.items()}
    start |= {"running_mean": np.zeros(WIDTH), "running_var": np.ones(WIDTH)}
    labels = random.integers(CLASSES, size=ROWS * STEPS)
    labels[1::ROWS] = UNLABELLED  # so that the halves of a batch hold unequal numbers
    features = random.normal(size=(len(labels), 5)).astype("float32")
    problem = Problem(features, labels, {k: v.astype("float32") for k, v in start.items()})
    return problem, Recipe(0.01, epochs=1, batch_size=ROWS, dtype="float32")


def share_of_rate(step, warm_up=2):
    return min(step / warm_up, (STEPS + 2 - step) / STEPS)


def in_torch(
    problem,
    recipe,
    optimizer="AdamW",
    options=(),
    faster=1.0,
    ahead=0,
    decays=(0.1, 0.0),
    clip=0.5,
    clips_until=STEPS,
    clips_apart=False,
    adds_penalty=0.0,
    clears=True,
    reset_at=None,
    eval_from=None,
    momentum=0.1,
    norm=True,
    halves=None,
    dropout=0.0,
    loss_factor=1.0,
    logs_more=0.0,
    rolls=0,
    frozen=None,
    input_factor=1.0,
    reduction="mean",
    detaches=False,
    each_step=lambda optimizer, step: None,
    after_step=lambda tensors, step: None,
):
    """`halves` is how two micro-batches are weighed: `alike`, or `by tokens`."""
    import torch
    from torch.nn import functional

    p = {k: torch.tensor(v, requires_grad=k in SHAPES) for k, v in problem.start.items()}
    groups = (["hidden", "out"], ["gain", "bias"])
    groups = [
        {"params": [p[name] for name in names if name != frozen], "weight_decay": decay}
        for names, decay in zip(groups, decays, strict=True)
    ]
    optimizer = getattr(torch.optim, optimizer)(groups, **dict(options))

    def loss_of(x, y, step):
        training = eval_from is None or step + 1 < eval_from
        h = x @ p["hidden"] * input_factor
        if norm:
            statistics = p["running_mean"], p["running_var"]
            h = functional.batch_norm(h, *statistics, training=training, momentum=momentum)
        h = functional.dropout(((h.detach() if detaches else h) * p["gain"]).tanh(), dropout)
        logits = h @ p["out"] + p["bias"]
        return loss_factor * functional.cross_entropy(logits, y, reduction=reduction)

    for step, rows in enumerate(recipe.batches(len(problem.labels))):
        for group in optimizer.param_groups:
            group["lr"] = faster * recipe.learning_rate * share_of_rate(step + ahead)
        each_step(optimizer, step + 1)
        if step + 1 == reset_at:
            optimizer.state.clear()
        x, y = (
            torch.tensor(problem.features[rows + rolls - ROWS * bool(rolls)]),
            torch.tensor(problem.labels[rows]),
        )
        total = 0.0
        for part in torch.arange(ROWS).chunk(2 if halves else 1):
            share = (
                0.5 if halves == "alike" else (y[part] >= 0).sum().item() / (y >= 0).sum().item()
            )
            (loss := share * loss_of(x[part], y[part], step)).backward()
            total += loss.item()
        if clip:
            names = [name for name in SHAPES if name != frozen and step < clips_until]
            for group in (names[:2], names[2:]) if clips_apart else [names]:
                torch.nn.utils.clip_grad_norm_([p[name] for name in group], clip)
        for name in SHAPES if adds_penalty else ():
            p[name].grad += adds_penalty * p[name].detach()
        optimizer.step()
        if clears:
            optimizer.zero_grad()
        with torch.no_grad():
            after_step(p, step + 1)
        yield total + logs_more, p


def in_keras(problem, recipe, optimizer="SGD", options=(), keeps=0.9, unbiased=True):
    """The same without decay. Its statistics are written out, as a port's can be."""
    import keras
    import tensorflow as tf

    p = {k: tf.Variable(v, trainable=k in SHAPES) for k, v in problem.start.items()}
    trained = [p[name] for name in SHAPES]
    optimizer = getattr(keras.optimizers, optimizer)(**dict(options))
    for step, rows in enumerate(recipe.batches(len(problem.labels))):
        optimizer.learning_rate = recipe.learning_rate * share_of_rate(step)
        x, y = problem.features[rows], problem.labels[rows]
        with tf.GradientTape() as tape:
            h = x @ p["hidden"]
            mean, variance = tf.nn.moments(h, 0)
            h = tf.tanh((h - mean) / tf.sqrt(variance + 1e-5) * p["gain"])
            logits = (h @ p["out"] + p["bias"])[y >= 0]
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y[y >= 0], logits))
        optimizer.apply_gradients(zip(tape.gradient(loss, trained), trained, strict=True))
        variance *= ROWS / (ROWS - unbiased)
        for name, value in ("running_mean", mean), ("running_var", variance):
            p[name].assign(keeps * p[name] + (1 - keeps) * value)
        yield loss, p


def by_hand(problem, recipe, betas=(0.9, 0.999), corrects=True, sign=1):
    """Adam that no adapter sees, so that it is replayed from the reference's gradients.

    Without a second beta, it only follows its moving average of the gradients.
    """
    import torch
    from torch.nn import functional

    p = {k: torch.tensor(v, requires_grad=k in SHAPES) for k, v in problem.start.items()}
    moments = dict.fromkeys(SHAPES, (0, 0))
    for step, rows in enumerate(recipe.batches(len(problem.labels))):
        x, y = torch.tensor(problem.features[rows]), torch.tensor(problem.labels[rows])
        h = functional.batch_norm(
            x @ p["hidden"], p["running_mean"], p["running_var"], training=True
        )
        loss = functional.cross_entropy((h * p["gain"]).tanh() @ p["out"] + p["bias"], y)
        gradients = torch.autograd.grad(loss, [p[name] for name in SHAPES])
        rate = sign * recipe.learning_rate * share_of_rate(step)
        for name, gradient in zip(SHAPES, gradients, strict=True):
            pairs = zip(
                (betas[0], betas[1] or 0), moments[name], (gradient, gradient**2), strict=True
            )
            moments[name] = [beta * old + (1 - beta) * new for beta, old, new in pairs]
            mean, squares = (
                m / (1 - corrects * (b or 0) ** (step + 1))
                for m, b in zip(moments[name], betas, strict=True)
            )
            p[name].data -= rate * mean / (squares.sqrt() + 1e-8 if betas[1] else 1)
        yield loss.item(), p
