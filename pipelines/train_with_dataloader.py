"""Train a linear classifier in PyTorch from a DataLoader."""

import torch

import feedbench as fb


def main():
    loader = fb.pipelines.dataloader(fb.workload("fcn5", batch_size=256), workers=1)
    model = torch.nn.Linear(784, 10)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    for epoch in range(2):
        total = 0.0
        for batch in loader:
            loss = torch.nn.functional.cross_entropy(model(batch["x"]), batch["y"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.3f}")


if __name__ == "__main__":
    main()
