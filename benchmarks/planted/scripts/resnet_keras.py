"""The small ResNet in Keras's functional API, trained by `fit`."""

import keras
from keras import layers, ops
from resnet_data import BATCH, BLOCKS, CLASSES, MEAN, STD, STEPS, initial_weights, load


class BatchNorm(layers.BatchNormalization):
    """Tracks the unbiased variance, as PyTorch does."""

    def call(self, inputs, training=None):
        outputs = super().call(inputs, training=training)
        if training and self.trainable:
            count = ops.cast(ops.size(inputs) // inputs.shape[-1], inputs.dtype)
            correction = ops.var(inputs, axis=(0, 1, 2)) / (count - 1)
            self.moving_variance.assign_add((1 - self.momentum) * correction)
        return outputs


class TorchSGD(keras.optimizers.SGD):
    """Adds the L2 term to the gradient and keeps the rate out of the velocity."""

    def update_step(self, gradient, variable, learning_rate):
        velocity = self.momentums[self._get_variable_index(variable)]
        gradient = gradient + 5e-3 * variable
        self.assign(velocity, self.momentum * velocity + gradient)
        self.assign_sub(variable, learning_rate * velocity)


class PrintLoss(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        print(f"step {batch} loss {logs['loss']:.7f}")
        self.model.reset_metrics()  # or the next loss is a running mean


def conv_bn(x, filters, size, stride, name):
    padding = "same"
    if stride > 1 and size > 1:  # "same" would pad only the bottom and the right
        x, padding = layers.ZeroPadding2D(1, name=f"{name}_pad")(x), "valid"
    x = layers.Conv2D(filters, size, stride, padding, use_bias=False, name=name)(x)
    return BatchNorm(momentum=0.9, epsilon=1e-5, name=f"{name}_bn")(x)


def basic_block(x, filters, stride, name):
    y = conv_bn(x, filters, 3, stride, f"{name}_conv1")
    y = layers.Activation("relu", name=f"{name}_relu")(y)
    y = conv_bn(y, filters, 3, 1, f"{name}_conv2")
    if stride > 1:
        x = conv_bn(x, filters, 1, stride, f"{name}_down")
    y = layers.Add(name=f"{name}_add")([y, x])
    return layers.Activation("relu", name=f"{name}_out")(y)


def build():
    inputs = keras.Input((16, 16, 3))
    x = conv_bn(inputs, 8, 3, 1, "stem")
    x = layers.ReLU(name="stem_relu")(x)
    x = layers.ZeroPadding2D(1, name="pool_pad")(x)
    x = layers.MaxPooling2D(3, 2, name="pool")(x)
    for index, (_, filters, stride) in enumerate(BLOCKS):
        x = basic_block(x, filters, stride, f"block{index}")
    x = layers.GlobalAveragePooling2D(name="average")(x)
    return keras.Model(inputs, layers.Dense(CLASSES, name="head")(x))


def prepare(images, labels):
    return (images / 255 - MEAN) / STD, labels


model = build()
for name, value in initial_weights().items():
    model.get_layer(name).kernel.assign(value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T)
schedule = keras.optimizers.schedules.CosineDecay(0.02, STEPS)
optimizer = TorchSGD(schedule, momentum=0.9)
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile(optimizer, loss)

images, labels = prepare(*load(STEPS * BATCH, seed=0))
model.fit(images, labels, batch_size=BATCH, shuffle=False, verbose=0, callbacks=[PrintLoss()])

held_images, held_labels = prepare(*load(BATCH, seed=1))
print(f"validation loss {float(loss(held_labels, model(held_images, training=False))):.7f}")
