"""The same network in stock Keras, with Keras's own layouts and initialisers. From this folder:

lockstep diff convnet_torch.py convnet_keras.py
"""

import keras
from data import images
from keras import layers

model = keras.Sequential(
    [
        keras.Input((12, 12, 3)),
        layers.Conv2D(8, 3, padding="same"),
        layers.GroupNormalization(2, epsilon=1e-5),  # PyTorch's default. Keras's is 1e-3.
        layers.ReLU(),
        layers.MaxPooling2D(),
        layers.Conv2D(16, 3, activation="relu"),
        layers.Flatten(),
        layers.Dense(32, activation="relu"),
        layers.Dense(4),
    ]
)
model.compile(
    keras.optimizers.SGD(learning_rate=0.01, momentum=0.9),
    keras.losses.SparseCategoricalCrossentropy(from_logits=True),
)
model.fit(*images(), batch_size=32, epochs=3, shuffle=False)
model.save("convnet.keras")
