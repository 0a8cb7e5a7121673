"""The network of cnn_torch.py as a subclassed Keras model in a GradientTape loop."""

import argparse

import data
import keras
import tensorflow as tf
from keras import layers

CORRECT = ["default", "eager", "xla"]
FAULTY = ["same-padding", "keras-momentum", "decoupled-decay", "frozen-beta"]


class UnbiasedBatchNorm(layers.BatchNormalization):
    """Keeps the unbiased variance in its moving average, as PyTorch does."""

    def call(self, x, training=False):
        kept = self.moving_variance * self.momentum
        y = super().call(x, training=training)
        if training:
            count = tf.cast(tf.size(x) // x.shape[-1], "float32")
            added = self.moving_variance - kept
            self.moving_variance.assign(kept + added * count / (count - 1))
        return y


class Net(keras.Model):
    def __init__(self, same_padding):
        super().__init__()
        self.stem = layers.Conv2D(6, 3, padding="same", use_bias=False)
        self.norm = UnbiasedBatchNorm(momentum=0.9, epsilon=1e-5)
        self.pad = layers.Identity() if same_padding else layers.ZeroPadding2D(1)
        padding = "same" if same_padding else "valid"
        self.down = layers.Conv2D(8, 3, strides=2, padding=padding, activation="relu")
        self.pool = layers.MaxPooling2D(2)
        self.flatten = layers.Flatten()
        self.head = layers.Dense(5)

    def call(self, x, training=False):
        x = tf.nn.relu(self.norm(self.stem(x), training=training))
        return self.head(self.flatten(self.pool(self.down(self.pad(x)))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--variant", choices=CORRECT + FAULTY, default="default")
    args = parser.parse_args()
    variant = args.variant

    train = tf.data.Dataset.from_tensor_slices(data.images(64)).batch(16)
    x_val, y_val = data.images(32, seed=1)
    model = Net(same_padding=variant == "same-padding")
    model(tf.zeros((1, 8, 8, 3)))
    model.stem.set_weights([data.weight("conv1", 3, 3, 3, 6)])
    model.down.set_weights([data.weight("conv2", 3, 3, 6, 8), data.weight("conv2 bias", 8)])
    model.head.set_weights([data.weight("fc", 32, 5), data.weight("fc bias", 5)])
    if variant == "frozen-beta":
        model.norm.beta.trainable = False

    decoupled = variant == "decoupled-decay"
    optimizer = keras.optimizers.SGD(0.03, momentum=0.9, weight_decay=5e-3 if decoupled else None)
    loss_fn = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def train_step(x, y):
        with tf.GradientTape() as tape:
            loss = loss_fn(y, model(x, training=True))
        weights = model.trainable_variables
        grads = tape.gradient(loss, weights)
        if not decoupled:
            grads = [g + 5e-3 * w for g, w in zip(grads, weights, strict=True)]
        optimizer.apply_gradients(zip(grads, weights, strict=True))
        return loss

    if variant != "eager":
        train_step = tf.function(train_step, jit_compile=variant == "xla")

    for epoch in range(1, args.epochs + 1):
        for x, y in train:
            loss = train_step(x, y)
            print(f"step {int(optimizer.iterations)} loss {float(loss):.6f}")
        if epoch % 2 == 0:
            optimizer.learning_rate.assign(optimizer.learning_rate * 0.3)
            if variant != "keras-momentum":
                # Keras's velocity includes the rate; PyTorch's does not.
                for velocity in optimizer.momentums:
                    velocity.assign(velocity * 0.3)
        print(f"epoch {epoch} val_loss {float(loss_fn(y_val, model(x_val))):.6f}")


if __name__ == "__main__":
    main()
