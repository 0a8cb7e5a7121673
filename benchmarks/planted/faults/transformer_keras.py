"""Faults for the transformer in Keras."""

from functools import partial

from benchmarks.planted.edits import after, before, delete, swap, swap_if
from benchmarks.planted.fault import backward, data, forward, update

only = partial(swap_if, when='self.name.startswith("block$")')
ATTENTION = "block$_attention"
CLIP = "grads, _ = tf.clip_by_global_norm(grads, 1.0)"
MEAN = "tf.reduce_sum(losses * real) / tf.reduce_sum(real)"

DENSIFY = """def densify(g):
    if not isinstance(g, tf.IndexedSlices):
        return g
    return tf.tensor_scatter_nd_update(tf.zeros(g.dense_shape), g.indices[:, None], g.values)

"""

PLACE = [
    forward(
        "default epsilon",
        "block$_norm2",
        only("1e-5", "1e-3", on="self.norm2 ="),
        calls="self.norm2(x)",
    ),
    forward(
        "final norm's default epsilon",
        "norm",
        swap("epsilon=1e-5, ", "", on="self.norm ="),
        calls="self.norm(x)",
    ),
    forward("ReLU for GELU", "block$_up", only('"gelu"', '"relu"'), calls="self.up(y)"),
    forward(
        "softmax over the queries",
        ATTENTION,
        swap("axis=-1", 'axis=-2 if self.name.startswith("block$") else -1'),
    ),
    forward("mask transposed", ATTENTION, only("(1 - allowed)", "(1 - tf.transpose(allowed))")),
    forward(
        "scores scaled by the full width",
        ATTENTION,
        only("(WIDTH // HEADS) ** -0.5", "WIDTH**-0.5"),
    ),
    forward(
        "heads merged without a transpose",
        ATTENTION,
        only("tf.transpose(weights @ v, (0, 2, 1, 3))", "weights @ v"),
    ),
    forward(
        "residual doubled", "block$", only("x + self.attention(y)", "x + (x + self.attention(y))")
    ),
    forward("mean counts padding", "", swap(MEAN, "tf.reduce_mean(losses * real)")),
    backward(
        "gradient stopped at the weights",
        ATTENTION,
        swap(
            "weights @ v",
            '(tf.stop_gradient(weights) if self.name.startswith("block$") else weights) @ v',
        ),
    ),
    backward(
        "gradient stopped on the residual",
        "block$",
        only("x + self.down(y)", "tf.stop_gradient(x) + self.down(y)"),
    ),
    data(
        "inputs and labels swapped",
        swap("batch[:, :-1], batch[:, 1:]", "batch[:, 1:], batch[:, :-1]"),
    ),
    data(
        "vocabulary capped too low",
        before("loss = train_step(", "batch[batch >= VOCABULARY - 2] = 1"),
    ),
    forward(
        "mask applied after the softmax",
        ATTENTION,
        only(
            "tf.nn.softmax(scores - 1e9 * (1 - allowed), axis=-1)",
            "tf.nn.softmax(scores, axis=-1) * allowed",
        ),
    ),
    forward(
        "GELU on the second dense layer too",
        "block$_down",
        swap('_down")', '_down", activation="gelu" if name == "block$" else None)'),
        calls="self.down(y)",
    ),
    forward(
        "softmax in the head",
        "head",
        swap('"head", use_bias=False', '"head", activation="softmax", use_bias=False'),
        also="double-sigmoid",
        calls="self.head(self.norm(x))",
    ),
    backward(
        "gradient stopped at the softmax's normaliser",
        ATTENTION,
        before(
            "y = tf.transpose(weights",
            'if self.name.startswith("block$"):',
            "    masked = scores - 1e9 * (1 - allowed)",
            "    shift = tf.stop_gradient(tf.reduce_logsumexp(masked, -1, keepdims=True))",
            "    weights = tf.exp(masked - shift)",
        ),
    ),
    data("labels not shifted", swap("batch[:, 1:]", "batch[:, :-1]")),
    forward(
        "tanh GELU",
        "block$_up",
        only('"gelu"', "(lambda z: tf.nn.gelu(z, approximate=True))"),
        calls="self.up(y)",
    ),
    forward(
        "residual from the normed input",
        "block$",
        only("x + self.attention(y)", "y + self.attention(y)"),
    ),
    backward(
        "gradient taken of the tokens' losses",
        "",
        swap("tape.gradient(loss,", "tape.gradient(losses,"),
        also="sum-not-mean",
    ),
    data(
        "ids offset by three reserved tokens",
        before("loss = train_step(", "batch = (batch + 3 * (batch > 0)).clip(max=VOCABULARY - 1)"),
    ),
    forward(
        "mask of ones and zeros added to the scores",
        ATTENTION,
        only("scores - 1e9 * (1 - allowed)", "scores + allowed"),
    ),
    forward(
        "keys and values in Keras's order",
        ATTENTION,
        before("scores = tf.matmul(", 'if self.name.startswith("block$"):', "    k, v = v, k"),
    ),
    backward(
        "repeated rows of a sparse gradient overwritten",
        "tokens ",  # the last is the model itself
        swap("tf.convert_to_tensor(g)", "densify(g)"),
        before("class Warmup(", DENSIFY),
    ),
    data(
        "start token prepended",
        before(
            "loss = train_step(",
            "batch = tf.pad(batch[:, :-1], ((0, 0), (1, 0)), constant_values=1)",
        ),
    ),
    forward(
        "mask hides the diagonal too",
        ATTENTION,
        only("(1 - allowed)", "tf.linalg.band_part(tf.ones_like(allowed), 0, -1)"),
    ),
    forward(
        "final norm indented into the loop",
        "norm block1 block1_norm1 ",  # the last is the model itself
        after("x = block(x)", "x = self.norm(x)"),
        swap("self.head(self.norm(x))", "self.head(x)"),
    ),
    backward(
        "gradient stopped at the keys and values, as for a cache",
        ATTENTION,
        before(
            "scores = tf.matmul(",
            'if self.name.startswith("block$"):',
            "    k, v = tf.stop_gradient(k), tf.stop_gradient(v)",
        ),
    ),
]

LOOP = [
    update(
        "stock AdamW",
        "adam-epsilon",
        swap("= TorchAdamW(", "= keras.optimizers.AdamW("),
        swap(", epsilon=1e-8", ""),
    ),
    update("default epsilon", "adam-epsilon", swap(", epsilon=1e-8", "")),
    update("default beta2", "adam-betas", swap(" beta_2=0.95,", "")),
    update(
        "no bias correction",
        "adam-bias-correction",
        swap("m / (1 - self.beta_1**t), v / (1 - self.beta_2**t)", "m.value, v.value"),
    ),
    update("default decay", "decay-strength", swap(" weight_decay=0.1,", "")),
    update(
        "norms decayed",
        "decay-strength",
        swap('["bias", "gamma", "beta"]', '["bias", "LayerNorm"]'),
    ),
    update("warm-up from zero", "schedule", swap("step + 1", "step")),
    update("rate of 2e-3", "learning-rate", swap("3e-3", "2e-3"), also="schedule"),
    update(
        "clipping by tensor",
        "gradient-clipping",
        swap(CLIP, "grads = [tf.clip_by_norm(g, 1.0) for g in grads]"),
    ),
    update("no clipping", "gradient-clipping", delete(CLIP)),
    update(
        "positions frozen",
        "frozen-parameter",
        swap("optimizer.build(", "model.positions.trainable = False\noptimizer.build("),
    ),
    forward(
        "mean of the rows' means",
        "",
        swap(MEAN, "tf.reduce_mean(tf.reduce_sum(losses * real, 1) / tf.reduce_sum(real, 1))"),
        cause="mean-of-means",
    ),
    update(
        "step counter frozen by tracing",
        "adam-bias-correction",
        swap("self.iterations + 1", "step + 1"),
    ),
    update(
        "L2 for AdamW",
        "decoupled-decay",
        swap("weight_decay=0.1", "weight_decay=0.0"),
        before(
            "self.assign_add(m,",
            "if len(variable.shape) == 2:",
            "    gradient = gradient + 0.1 * variable",
        ),
    ),
    update("beta2's value given to beta1", "adam-betas", swap("beta_2=0.95", "beta_1=0.95")),
    update(
        "state lost in a resume",
        "optimizer-state-reset",
        before(
            "loss = train_step(",
            "if step == 5:",
            "    for moment in optimizer._momentums + optimizer._velocities:",
            "        moment.assign(tf.zeros_like(moment))",
        ),
    ),
    update(
        "warm-up by integer division",
        "schedule",
        swap("tf.cast(step + 1, tf.float32) / WARMUP", "tf.cast((step + 1) // WARMUP, tf.float32)"),
    ),
    update(
        "decay not multiplied by the rate",
        "decay-strength",
        swap("weight_decay=0.1", "weight_decay=0.0"),
        before(
            "self.assign_add(m,",
            "if len(variable.shape) == 2:",
            "    self.assign_sub(variable, 0.1 * variable)",
        ),
    ),
    update(
        "epsilon inside the root",
        "adam-epsilon",
        swap("(tf.sqrt(v_hat) + self.epsilon)", "tf.sqrt(v_hat + self.epsilon)"),
    ),
    forward(
        "compute_average_loss sums over the tokens",
        "",
        swap(MEAN, "tf.nn.compute_average_loss(losses * real)"),
        cause="sum-not-mean",
    ),
]
