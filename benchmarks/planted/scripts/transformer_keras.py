"""The small language model in Keras, trained with a GradientTape in a tf.function."""

import keras
import tensorflow as tf
from keras import layers
from transformer_data import (
    DEPTH,
    HEADS,
    LENGTH,
    VOCABULARY,
    WARMUP,
    WIDTH,
    batches,
    initial_weights,
)

WEIGHTS = initial_weights()


def dense(units, name, **options):
    start = keras.initializers.Constant(WEIGHTS[name].T)
    return layers.Dense(units, kernel_initializer=start, name=name, **options)


class Attention(layers.Layer):
    def __init__(self, block):
        super().__init__(name=f"{block}_attention")
        self.qkv = dense(3 * WIDTH, f"{block}_qkv", use_bias=False)
        self.proj = dense(WIDTH, f"{block}_proj")

    def call(self, x):
        packed = tf.reshape(self.qkv(x), (-1, LENGTH, 3, HEADS, WIDTH // HEADS))
        q, k, v = tf.unstack(tf.transpose(packed, (2, 0, 3, 1, 4)))
        scores = tf.matmul(q, k, transpose_b=True) * (WIDTH // HEADS) ** -0.5
        allowed = tf.linalg.band_part(tf.ones((LENGTH, LENGTH)), -1, 0)
        weights = tf.nn.softmax(scores - 1e9 * (1 - allowed), axis=-1)
        y = tf.transpose(weights @ v, (0, 2, 1, 3))
        return self.proj(tf.reshape(y, (-1, LENGTH, WIDTH)))


class Block(layers.Layer):
    def __init__(self, name):
        super().__init__(name=name)
        self.norm1 = layers.LayerNormalization(epsilon=1e-5, name=f"{name}_norm1")
        self.attention = Attention(name)
        self.norm2 = layers.LayerNormalization(epsilon=1e-5, name=f"{name}_norm2")
        self.up = dense(2 * WIDTH, f"{name}_up", activation="gelu")
        self.down = dense(WIDTH, f"{name}_down")

    def call(self, x):
        y = self.norm1(x)
        x = x + self.attention(y)
        y = self.norm2(x)
        y = self.up(y)
        return x + self.down(y)


class LanguageModel(keras.Model):
    def __init__(self):
        super().__init__()
        self.tokens = layers.Embedding(VOCABULARY, WIDTH, weights=WEIGHTS["tokens"], name="tokens")
        self.positions = layers.Embedding(
            LENGTH, WIDTH, weights=WEIGHTS["positions"], name="positions"
        )
        self.blocks = [Block(f"block{index}") for index in range(DEPTH)]
        self.norm = layers.LayerNormalization(epsilon=1e-5, name="norm")
        self.head = dense(VOCABULARY, "head", use_bias=False)

    def call(self, ids):
        x = self.tokens(ids) + self.positions(tf.range(LENGTH))
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


class Warmup(keras.optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        return 3e-3 * tf.minimum(1.0, tf.cast(step + 1, tf.float32) / WARMUP)


class TorchAdamW(keras.optimizers.AdamW):
    """Adds epsilon after the bias correction."""

    def update_step(self, gradient, variable, learning_rate):
        index = self._get_variable_index(variable)
        m, v = self._momentums[index], self._velocities[index]
        t = tf.cast(self.iterations + 1, tf.float32)
        self.assign_add(m, (gradient - m) * (1 - self.beta_1))
        self.assign_add(v, (tf.square(gradient) - v) * (1 - self.beta_2))
        m_hat, v_hat = m / (1 - self.beta_1**t), v / (1 - self.beta_2**t)
        self.assign_sub(variable, learning_rate * m_hat / (tf.sqrt(v_hat) + self.epsilon))


model = LanguageModel()
model(tf.zeros((1, LENGTH), tf.int64))
optimizer = TorchAdamW(Warmup(), weight_decay=0.1, beta_2=0.95, epsilon=1e-8)
optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
optimizer.build(model.trainable_variables)


@tf.function
def train_step(ids, labels):
    with tf.GradientTape() as tape:
        logits = model(ids, training=True)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
        real = tf.cast(labels != 0, tf.float32)
        loss = tf.reduce_sum(losses * real) / tf.reduce_sum(real)
    grads = [tf.convert_to_tensor(g) for g in tape.gradient(loss, model.trainable_variables)]
    grads, _ = tf.clip_by_global_norm(grads, 1.0)
    optimizer.apply_gradients(zip(grads, model.trainable_variables, strict=True))
    return loss


for step, batch in enumerate(batches()):
    loss = train_step(batch[:, :-1], batch[:, 1:])
    print(f"step {step} loss {float(loss):.7f}")
