"""Train in PyTorch from photos that are decoded once, with `fast_cached` as the DataLoader."""

import torch

import feedbench as fb

work = fb.workload("alexnet", batch_size=50)
loader = fb.pipelines.fast_cached(work, framework="torch", budget_mb=2000)
weights = torch.zeros(3, work.source.classes, requires_grad=True)

for epoch in range(2):
    total = 0.0
    for batch in loader:
        colours = batch["x"][:, ::8, ::8].float().mean(dim=(1, 2)) / 64 - 2
        loss = torch.nn.functional.cross_entropy(colours @ weights, batch["y"])
        weights.data -= torch.autograd.grad(loss, weights)[0]
        total += loss.item()
    print(f"epoch {epoch}: loss {total / len(loader):.3f}")
