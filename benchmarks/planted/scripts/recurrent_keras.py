"""The two LSTM layers in Keras, trained by `train_on_batch`."""

import keras
import tensorflow as tf
from keras import layers, ops
from recurrent_data import LENGTH, VOCABULARY, WIDTH, batches, initial_weights


class TorchRMSprop(keras.optimizers.RMSprop):
    """Adds epsilon outside the root."""

    def update_step(self, gradient, variable, learning_rate):
        gradient = tf.convert_to_tensor(gradient)  # the embedding's is sparse
        average = self._velocities[self._get_variable_index(variable)]
        self.assign(average, self.rho * average + (1 - self.rho) * ops.square(gradient))
        self.assign_sub(variable, learning_rate * gradient / (ops.sqrt(average) + self.epsilon))


inputs = keras.Input((LENGTH,), dtype="int32")
x = layers.Embedding(VOCABULARY, WIDTH, name="embedding")(inputs)
x = layers.LSTM(WIDTH, return_sequences=True, name="lstm0")(x)
x = layers.LSTM(WIDTH, return_sequences=True, name="lstm1")(x)
x = layers.GlobalAveragePooling1D(name="pool")(x, mask=ops.not_equal(inputs, 0))
model = keras.Model(inputs, layers.Dense(1, name="head")(x))
start = initial_weights()
model.set_weights([value if name == "embedding" else value.T for name, value in start.items()])
optimizer = TorchRMSprop(learning_rate=2e-3, rho=0.9, epsilon=1e-6)
model.compile(optimizer, loss=keras.losses.MeanSquaredError())

for step, (ids, ratings) in enumerate(batches()):
    model.reset_metrics()
    loss = model.train_on_batch(ids, ratings)
    print(f"step {step} loss {loss:.7f}")
