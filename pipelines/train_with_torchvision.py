"""Train a linear classifier on photos, with torchvision's transforms in a DataLoader.

python train_with_torchvision.py [FOLDER]
"""

import sys

import torch

import feedbench as fb


def main():
    photos = sys.argv[1] if len(sys.argv) > 1 else None  # a folder for each class
    work = fb.workload("resnet50", photos, batch_size=8)
    loader = fb.pipelines.torchvision(work, workers=2)
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten(), torch.nn.Linear(12, work.source.classes)
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    for epoch in range(2):
        total = 0.0
        for batch in loader:
            images = batch["x"].permute(0, 3, 1, 2) / 255  # they come as bytes, channels last
            loss = torch.nn.functional.cross_entropy(model(images), batch["y"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.3f}")


if __name__ == "__main__":
    main()
