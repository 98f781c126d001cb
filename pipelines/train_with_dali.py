"""Train in PyTorch from DALI. Where there is a GPU, the batches arrive on it."""

import torch
from torch import nn

import feedbench as fb

work = fb.workload("alexnet", batch_size=50)
batches = fb.pipelines.dali(work)

device = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, work.source.classes))
optimizer = torch.optim.Adam(model.to(device).parameters(), lr=0.05)

for epoch in range(2):
    losses = []
    for batch in batches:
        images = batch["x"].permute(0, 3, 1, 2) / 64 - 2
        loss = nn.functional.cross_entropy(model(images), batch["y"])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    print(f"epoch {epoch}: loss {sum(losses) / len(losses):.3f}")
