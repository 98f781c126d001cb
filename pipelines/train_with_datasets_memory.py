"""Train from photos that are decoded once and kept in memory. Each epoch crops them afresh."""

import time

import keras

import feedbench as fb

work = fb.workload("alexnet", batch_size=50)
dataset = fb.pipelines.datasets_memory(work)

colour = [keras.layers.Rescaling(1 / 64, -2), keras.layers.GlobalAveragePooling2D()]
model = keras.Sequential([*colour, keras.layers.Dense(work.source.classes, activation="softmax")])
model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")

for epoch in range(2):
    began = time.perf_counter()
    model.reset_metrics()
    for batch in dataset:
        loss = model.train_on_batch(batch["x"], batch["y"])
    print(f"epoch {epoch}: loss {loss:.3f} in {time.perf_counter() - began:.1f} s")
