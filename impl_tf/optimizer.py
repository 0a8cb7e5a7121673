"""The three update rules, as TensorFlow's own kernels. Each moves one variable in place.

Keras's optimizers pass their constants through float32 even for float64 variables, and
KERAS_BACKEND can move them off TensorFlow. The kernels used here do neither.
"""

from collections.abc import Callable

import tensorflow as tf

from lockstep_spec import ADAM_BETAS, ADAM_EPSILON, MOMENTUM

Update = Callable[[tf.Tensor, tf.Tensor], None]
"""Takes the gradient and the number of the step, counted from 1."""


def sgd(parameter: tf.Variable, rate: float) -> Update:
    alpha = tf.constant(rate, parameter.dtype)

    def update(gradient: tf.Tensor, step: tf.Tensor) -> None:
        tf.raw_ops.ResourceApplyGradientDescent(var=parameter.handle, alpha=alpha, delta=gradient)

    return update


def momentum(parameter: tf.Variable, rate: float) -> Update:
    lr, decay = (tf.constant(value, parameter.dtype) for value in (rate, MOMENTUM))
    velocity = tf.Variable(tf.zeros_like(parameter))

    def update(gradient: tf.Tensor, step: tf.Tensor) -> None:
        tf.raw_ops.ResourceApplyMomentum(
            var=parameter.handle, accum=velocity.handle, lr=lr, grad=gradient, momentum=decay
        )

    return update


def adam(parameter: tf.Variable, rate: float) -> Update:
    lr, beta1, beta2 = (tf.constant(value, parameter.dtype) for value in (rate, *ADAM_BETAS))
    mean, square = tf.Variable(tf.zeros_like(parameter)), tf.Variable(tf.zeros_like(parameter))

    def update(gradient: tf.Tensor, step: tf.Tensor) -> None:
        tf.raw_ops.ResourceApplyAdam(
            var=parameter.handle,
            m=mean.handle,
            v=square.handle,
            beta1_power=beta1**step,
            beta2_power=beta2**step,
            lr=lr,
            beta1=beta1,
            beta2=beta2,
            # TensorFlow adds epsilon before the bias correction and PyTorch after it.
            # This factor makes the two equal; no constant does.
            epsilon=ADAM_EPSILON * tf.sqrt(1 - beta2**step),
            grad=gradient,
        )

    return update


OPTIMIZERS = {"sgd": sgd, "momentum": momentum, "adam": adam}
