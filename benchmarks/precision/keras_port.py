"""The port to Keras on TensorFlow: a gradient tape in a `tf.function`."""

import keras
import tensorflow as tf
from keras import ops

from benchmarks.precision.keras_models import build
from benchmarks.precision.layouts import from_reference, is_matrix
from benchmarks.precision.settings import CLIP_EPSILON, GROWTH_INTERVAL, configure


def wide(x):
    return ops.cast(x, "float32")


class TorchClipping:
    """`global_clipnorm` with PyTorch's epsilon, and with the norm in float32."""

    def _clip_gradients(self, gradients):
        if self.global_clipnorm is None:
            return super()._clip_gradients(gradients)
        norm = tf.linalg.global_norm([wide(gradient) for gradient in gradients])
        factor = ops.minimum(1.0, self.global_clipnorm / (norm + CLIP_EPSILON))
        return [ops.cast(wide(gradient) * factor, gradient.dtype) for gradient in gradients]


class AdamW(TorchClipping, keras.optimizers.AdamW):
    """Keras adds epsilon before the bias correction, and PyTorch after it.

    Keras also casts the betas to the variable's dtype, and 0.999 in bfloat16 is 1.
    """

    fault = None

    def update_step(self, gradient, variable, learning_rate):
        if self.fault == "adam-betas-in-bfloat16":
            return super().update_step(gradient, variable, learning_rate)
        index = self._get_variable_index(variable)
        gradient, step = wide(gradient), wide(self.iterations + 1)
        mean = self.beta_1 * wide(self._momentums[index]) + (1 - self.beta_1) * gradient
        square = self.beta_2 * wide(self._velocities[index]) + (1 - self.beta_2) * gradient**2
        correction = ops.sqrt(1 - self.beta_2**step)
        if self.fault == "adam-epsilon-as-in-keras":
            size = (ops.sqrt(square) + self.epsilon) / correction
        else:
            size = ops.sqrt(square) / correction + self.epsilon
        update = learning_rate * mean / (1 - self.beta_1**step) / size
        self.assign(self._momentums[index], ops.cast(mean, variable.dtype))
        self.assign(self._velocities[index], ops.cast(square, variable.dtype))
        return self.assign(variable, ops.cast(wide(variable) - update, variable.dtype))


class SGD(TorchClipping, keras.optimizers.SGD):
    """PyTorch keeps the learning rate out of the momentum, and puts the decay into it."""

    fault = None

    def _apply_weight_decay(self, variables):
        pass

    def update_step(self, gradient, variable, learning_rate):
        gradient = wide(gradient)
        if self._use_weight_decay(variable):
            gradient += self.weight_decay * wide(variable)
        if self.fault == "rate-inside-momentum":
            return super().update_step(gradient, variable, learning_rate)
        stored = self.momentums[self._get_variable_index(variable)]
        velocity = self.momentum * wide(stored) + gradient
        update = gradient + self.momentum * velocity if self.nesterov else velocity
        self.assign(stored, ops.cast(velocity, variable.dtype))
        moved = wide(variable) - learning_rate * update
        return self.assign(variable, ops.cast(moved, variable.dtype))


def make_optimizer(model, job, settings, fault):
    clipping = "clipnorm" if fault == "clip-each-tensor" else "global_clipnorm"
    common = {"weight_decay": settings.decay, clipping: settings.clip}
    if job.optimizer == "sgd":
        optimizer = SGD(momentum=settings.momentum, nesterov=fault == "nesterov", **common)
    else:
        betas = {"beta_1": settings.momentum, "beta_2": settings.beta2}
        optimizer = AdamW(epsilon=settings.adam_epsilon, **betas, **common)
    optimizer.fault = fault
    if fault != "decay-on-biases-and-gains":
        vectors = [weight for weight in model.trainable_weights if not is_matrix(weight.path)]
        optimizer.exclude_from_weight_decay(vectors)
    return optimizer


def train(problem, recipe, job, fault=None):
    settings = configure(problem, recipe, job, fault)
    model = build(job, settings, fault)
    for weight in model.weights:
        weight.assign(from_reference(weight.path, weight.shape, problem.start))
    features = problem.features
    if job.family == "convnet":
        features = features.transpose(0, 2, 3, 1)

    optimizer = inner = make_optimizer(model, job, settings, fault)
    if settings.precision == "float16-autocast":
        optimizer = keras.optimizers.LossScaleOptimizer(inner, settings.loss_scale, GROWTH_INTERVAL)
    weights = model.trainable_weights
    if fault == "head-bias-frozen":
        weights = [weight for weight in weights if weight.path != "head/bias"]
    optimizer.build(weights)
    moments = [variable for variable in inner.variables if variable.ndim > 0]

    @tf.function
    def update(features, labels, late):
        if fault == "tokens-through-bfloat16":
            features = tf.cast(tf.cast(features, tf.bfloat16), tf.int64)
        with tf.GradientTape() as tape:
            logits = model(features, training=True)
            logits = ops.cast(logits, "bfloat16") if fault == "loss-in-bfloat16" else wide(logits)
            targets = tf.one_hot(labels, job.sizes.classes)
            losses = keras.losses.categorical_crossentropy(
                targets, logits, from_logits=True, label_smoothing=settings.smoothing
            )
            loss = wide(ops.mean(losses))
            scaled = optimizer.scale_loss(loss)
        # An embedding's gradient is sparse, and PyTorch's is dense.
        gradients = [tf.convert_to_tensor(gradient) for gradient in tape.gradient(scaled, weights)]
        if fault == "norm-bias-gradient-lost-late":
            index = [weight.path for weight in weights].index("norm/beta")
            gradients[index] *= tf.cast(~late, gradients[index].dtype)
        (inner if fault == "loss-scale-not-undone" else optimizer).apply(gradients, weights)
        return loss

    for step, rows in enumerate(recipe.batches(len(problem.labels))):
        inner.learning_rate = settings.rates[step]
        loss = update(features[rows], problem.labels[rows], tf.constant(step >= settings.late))
        if fault == "master-weights-rounded":
            round_to("bfloat16", weights)
        if fault == "running-statistics-rounded":
            round_to("bfloat16", model.non_trainable_weights)
        if fault == "adam-state-in-float16":
            round_to("float16", moments)
        if fault == "optimizer-state-in-bfloat16":
            round_to("bfloat16", moments)
        yield loss, {weight.path: weight for weight in model.weights}


def round_to(dtype, variables):
    """Leaves in each variable what would be left had it been stored in `dtype`."""
    for variable in variables:
        variable.assign(ops.cast(ops.cast(variable, dtype), variable.dtype))
