"""The port: each family in TensorFlow's own ops, correct unless a fault is named.

rate                    the learning rate is 1% too high
adam-epsilon            Keras's 1e-7 for 1e-8
nesterov                Nesterov's momentum
moving-average          v = 0.9 v + 0.1 g, from v = 0
seeded-moving-average   the same, but the first v is the first gradient
norm-epsilon            Keras's 1e-3 for 1e-5, in batch norm or layer norm
norm-momentum           running statistics keep 0.99 of the old value, as in Keras, for 0.9
tanh-gelu               GELU's tanh approximation
padding                 images are padded by reflection, not with zeros
attention-scale         scores are not divided by the root of the head width
detached-branch         no gradient through an MLP's hidden layer, batch norm's statistics,
                        or the input of a transformer block's MLP
"""

import tensorflow as tf

from lockstep_spec import ADAM_BETAS, ADAM_EPSILON, MOMENTUM, Problem, Recipe, Steps

from .problems import Loop, Slip, family_of, faults

State = dict[str, tf.Variable]
Fault = str | None
EAGER_STEPS = 50  # a longer run is worth tracing


def train(
    problem: Problem, recipe: Recipe, loop: Loop, fault: Fault = None, slip: Slip | None = None
) -> Steps:
    """Yield each step's loss, and the parameters and running statistics after it."""
    if fault is not None and fault not in (known := faults(problem, recipe)):
        raise ValueError(f"fault must be one of {', '.join(known)} for this run, not {fault!r}.")
    models = {"softmax": softmax, "mlp": mlp, "convnet": convnet, "attention": attention}
    model, features, steps = (
        models[family_of(problem)],
        problem.features,
        recipe.steps(len(problem.labels)),
    )
    if features.dtype.kind == "f":
        features = features.astype(recipe.dtype)
    with tf.device("/CPU:0"):
        state = {name: tf.Variable(x.astype(recipe.dtype)) for name, x in problem.start.items()}
        params = {name: value for name, value in state.items() if "running" not in name}
        slots = {k: [tf.Variable(tf.zeros_like(v)) for _ in range(2)] for k, v in params.items()}

    def update(inputs: tf.Tensor, labels: tf.Tensor, numbers: tf.Tensor, first: bool) -> tf.Tensor:
        rate, *corrections = tf.unstack(numbers)
        with tf.GradientTape() as tape:
            logits = model(state, inputs, fault)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        for name, gradient in tape.gradient(loss, params).items():
            if gradient is None:  # Detached. Keras's optimizers skip it too.
                continue
            # An embedding's gradient arrives as slices, with a row per occurrence.
            change = tf.convert_to_tensor(gradient)
            if recipe.optimizer == "adam":
                change = adam(slots[name], change, corrections, fault)
            elif recipe.optimizer == "momentum":
                change = momentum(slots[name][0], change, first, fault)
            params[name].assign_sub(rate * change)
        return loss

    compiled = tf.function(update, autograph=False) if steps > EAGER_STEPS else update
    for step, rows in enumerate(recipe.batches(len(features)), start=1):
        rate = loop.rate(recipe, step, steps) * (1.01 if fault == "rate" else 1)
        before = slip and state[slip.tensor].numpy()
        with tf.device("/CPU:0"):
            numbers = tf.constant([rate, *(1 - beta**step for beta in ADAM_BETAS)], recipe.dtype)
            batch = tf.constant(features[rows]), tf.constant(problem.labels[rows])
            loss = (update if step == 1 else compiled)(*batch, numbers, step == 1)
            if slip and step >= slip.step:
                tensor = state[slip.tensor]
                tensor.assign_add(slip.share * (tensor.numpy() - before))
        yield loss, state


# Keras's optimizers round their constants to float32 and place Adam's epsilon differently,
# so both updates are written out.
def adam(
    slots: list[tf.Variable], gradient: tf.Tensor, corrections: list[tf.Tensor], fault: Fault
) -> tf.Tensor:
    """Advance the two moments, and return the change per unit of learning rate."""
    (beta1, beta2), (mean, square) = ADAM_BETAS, slots
    epsilon = 1e-7 if fault == "adam-epsilon" else ADAM_EPSILON
    mean.assign(beta1 * mean + (1 - beta1) * gradient)
    square.assign(beta2 * square + (1 - beta2) * tf.square(gradient))
    return mean / corrections[0] / (tf.sqrt(square / corrections[1]) + epsilon)


def momentum(velocity: tf.Variable, gradient: tf.Tensor, first: bool, fault: Fault) -> tf.Tensor:
    """Advance the velocity, and return the change per unit of learning rate."""
    averaged = fault == "moving-average" or (fault == "seeded-moving-average" and not first)
    velocity.assign(MOMENTUM * velocity + ((1 - MOMENTUM) * gradient if averaged else gradient))
    return gradient + MOMENTUM * velocity if fault == "nesterov" else tf.identity(velocity)


def softmax(state: State, features: tf.Tensor, _fault: Fault) -> tf.Tensor:
    return dense(state, "output", features)


def mlp(state: State, features: tf.Tensor, fault: Fault) -> tf.Tensor:
    if "relu.weight" in state:
        hidden = tf.nn.relu(dense(state, "relu", features))
    else:
        hidden = gelu(dense(state, "gelu", features), fault)
    return dense(state, "output", branch(hidden, fault))


def convnet(state: State, images: tf.Tensor, fault: Fault) -> tf.Tensor:
    # The data and the weights are in PyTorch's layouts, with the channels first.
    images = tf.transpose(images, [0, 2, 3, 1])
    kernel = tf.transpose(state["conv.weight"], [2, 3, 1, 0])
    if fault == "padding":
        margin = [kernel.shape[0] // 2] * 2
        images = tf.pad(images, [[0, 0], margin, margin, [0, 0]], mode="REFLECT")
    maps = tf.nn.conv2d(images, kernel, 1, "VALID" if fault == "padding" else "SAME")
    if "conv.bias" in state:
        maps = tf.nn.bias_add(maps, state["conv.bias"])
    maps = tf.nn.max_pool2d(tf.nn.relu(batch_norm(state, maps, fault)), 2, 2, "VALID")
    return dense(state, "output", tf.reshape(tf.transpose(maps, [0, 3, 1, 2]), [maps.shape[0], -1]))


def attention(state: State, tokens: tf.Tensor, fault: Fault) -> tf.Tensor:
    stream = tf.gather(state["tokens.weight"], tokens) + state["positions.weight"]
    normed = layer_norm(state, "norm1", stream, fault)
    query, key, value = (heads(state, name, normed) for name in ("query", "key", "value"))
    scores = tf.matmul(query, key, transpose_b=True)
    if fault != "attention-scale":
        scores *= query.shape[-1] ** -0.5
    mixed = tf.transpose(tf.matmul(tf.nn.softmax(scores), value), [0, 2, 1, 3])
    stream += dense(state, "merge", tf.reshape(mixed, stream.shape))
    normed = layer_norm(state, "norm2", branch(stream, fault), fault)
    stream += dense(state, "down", gelu(dense(state, "gelu", normed), fault))
    return dense(state, "output", tf.reduce_mean(stream, axis=1))


def dense(state: State, name: str, inputs: tf.Tensor) -> tf.Tensor:
    return tf.matmul(inputs, state[f"{name}.weight"], transpose_b=True) + state[f"{name}.bias"]


def heads(state: State, name: str, inputs: tf.Tensor) -> tf.Tensor:
    """Project to (rows, heads, positions, head width)."""
    outputs = tf.einsum("npw,hkw->nhpk", inputs, state[f"{name}.weight"])
    if f"{name}.bias" in state:
        outputs += tf.reshape(state[f"{name}.bias"], [outputs.shape[1], 1, -1])
    return outputs


def gelu(inputs: tf.Tensor, fault: Fault) -> tf.Tensor:
    if fault == "tanh-gelu":
        return tf.nn.gelu(inputs, approximate=True)
    # tf.nn.gelu rounds the root of a half to float32, an error of 2e-8 that shows in float64.
    return 0.5 * inputs * tf.math.erfc(-inputs * 0.5**0.5)


def branch(inputs: tf.Tensor, fault: Fault) -> tf.Tensor:
    return tf.stop_gradient(inputs) if fault == "detached-branch" else inputs


def batch_norm(state: State, maps: tf.Tensor, fault: Fault) -> tf.Tensor:
    """Normalise by the batch's statistics, and update the running ones."""
    mean, variance = (branch(moment, fault) for moment in tf.nn.moments(maps, [0, 1, 2]))
    decay = 0.99 if fault == "norm-momentum" else 0.9
    # PyTorch's running variance is the unbiased one.
    count = maps.shape[:3].num_elements()
    for name, value in {"mean": mean, "var": variance * count / (count - 1)}.items():
        running = state[f"norm.running_{name}"]
        running.assign(decay * running + (1 - decay) * value)
    return normalise(state, "norm", maps, (mean, variance), fault)


def layer_norm(state: State, name: str, inputs: tf.Tensor, fault: Fault) -> tf.Tensor:
    return normalise(state, name, inputs, tf.nn.moments(inputs, [-1], keepdims=True), fault)


def normalise(
    state: State, name: str, inputs: tf.Tensor, moments: tuple[tf.Tensor, tf.Tensor], fault: Fault
) -> tf.Tensor:
    offset, scale = state[f"{name}.bias"], state[f"{name}.weight"]
    epsilon = 1e-3 if fault == "norm-epsilon" else 1e-5
    return tf.nn.batch_normalization(inputs, *moments, offset, scale, epsilon)
