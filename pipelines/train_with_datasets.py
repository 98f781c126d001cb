"""Train with Keras from tf.data."""

import keras

import feedbench as fb

dataset = fb.pipelines.datasets(fb.workload("fcn5", batch_size=256))

model = keras.Sequential([keras.layers.Dense(10, activation="softmax")])
model.compile("adam", "sparse_categorical_crossentropy")
pairs = dataset.map(lambda batch: (batch["x"], batch["y"]))
history = model.fit(pairs, epochs=2, shuffle=False, verbose=0)

for epoch, loss in enumerate(history.history["loss"]):
    print(f"epoch {epoch}: loss {loss:.3f}")
