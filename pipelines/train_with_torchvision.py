"""Train a linear classifier on photos, with torchvision's transforms in a DataLoader."""

import torch

import feedbench as fb


def main():
    work = fb.workload("resnet50", batch_size=50)
    loader = fb.pipelines.torchvision(work, workers=2)
    model = torch.nn.Sequential(
        torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, work.source.classes)
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)

    for epoch in range(2):
        total = 0.0
        for batch in loader:
            images = batch["x"].permute(0, 3, 1, 2) / 64 - 2  # they come as bytes, channels last
            loss = torch.nn.functional.cross_entropy(model(images), batch["y"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.3f}")


if __name__ == "__main__":
    main()
