"""The commonest training script: ImageFolder, torchvision's transforms and a stock DataLoader.

    python photo_folder.py FOLDER

A sleep stands for the GPU's step.
"""

import sys
import time

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

STEP_S, EPOCHS = 0.012, 6

torch.set_num_threads(1)
augment = transforms.Compose(
    [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)
photos = datasets.ImageFolder(sys.argv[1], augment)
loader = DataLoader(photos, batch_size=16, shuffle=True, num_workers=2)
model = torch.nn.Linear(3, len(photos.classes))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

began = time.perf_counter()
for _ in range(EPOCHS):
    for images, labels in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images[:, :, 0, 0]), labels).backward()
        optimizer.step()
        time.sleep(STEP_S)
print(f"loop {time.perf_counter() - began:.2f} s")
