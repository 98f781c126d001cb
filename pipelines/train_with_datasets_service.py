"""Train with Keras from a tf.data service: the one at HOST:PORT, if that is given as an argument.

Otherwise this starts one, which no other host can reach.
"""

import sys

import keras

import feedbench as fb

address = sys.argv[1] if sys.argv[1:] else None
dataset = fb.pipelines.datasets_service(fb.workload("fcn5", batch_size=1024), address=address)

model = keras.Sequential([keras.layers.Dense(10, activation="softmax")])
model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy")

for epoch in range(2):
    history = model.fit(dataset.map(lambda b: (b["x"], b["y"])), shuffle=False, verbose=0)
    print(f"epoch {epoch}: loss {history.history['loss'][0]:.3f}")
