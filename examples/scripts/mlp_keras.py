"""The same network under Keras's Adam, which is not quite PyTorch's. From this folder:

lockstep diff mlp_torch.py mlp_keras.py
"""

import keras
from data import images
from keras import layers

model = keras.Sequential([layers.Flatten(), layers.Dense(32, activation="tanh"), layers.Dense(4)])
optimizer = keras.optimizers.Adam(learning_rate=1e-3)
model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
model.fit(*images(), batch_size=32, shuffle=False)
