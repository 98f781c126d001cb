"""Train a linear classifier with no framework at all: `fast` gives NumPy arrays."""

import numpy as np

import feedbench as fb

loader = fb.pipelines.fast(fb.workload("fcn5", batch_size=256))
weights = np.zeros((784, 10), np.float32)

for epoch in range(2):
    total = 0.0
    for batch in loader:
        x, is_right = batch["x"], np.eye(10)[batch["y"]]
        chances = np.exp(x @ weights)
        chances /= chances.sum(axis=1, keepdims=True)
        weights -= 0.1 * x.T @ (chances - is_right) / len(x)
        total -= np.log((chances * is_right).sum(axis=1)).mean()
    print(f"epoch {epoch}: loss {total / len(loader):.3f}")
