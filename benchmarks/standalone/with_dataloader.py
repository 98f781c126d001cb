"""The alexnet recipe in a plain DataLoader, with its own sampler, collation and random numbers."""

import numpy as np
import torch
from PIL import Image


def settings(cores):
    return [
        f"{resizer}-{workers}" for resizer in ("pillow", "torch") for workers in (cores, cores + 1)
    ]


class Photos(torch.utils.data.Dataset):
    def __init__(self, root, resizer):
        self.paths = sorted(root.glob("*/*"))
        self.classes = {folder: n for n, folder in enumerate(sorted(root.glob("*/")))}
        self.resizer = resizer

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image = Image.open(self.paths[index])
        image = image if image.mode == "RGB" else image.convert("RGB")
        width, height = (round(side * 256 / min(image.size)) for side in image.size)
        top, left = torch.randint(33, (2,)).tolist()
        top, left = top + (height - 256) // 2, left + (width - 256) // 2
        flip = bool(torch.rand(()) < 0.5)
        if self.resizer == "pillow":
            across, down = image.width / width, image.height / height
            box = (left * across, top * down, (left + 224) * across, (top + 224) * down)
            image = image.resize((224, 224), Image.Resampling.BILINEAR, box)
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flip else image
            pixels = torch.from_numpy(np.array(image))
        else:
            pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1)[None]
            pixels = torch.nn.functional.interpolate(
                pixels, (height, width), mode="bilinear", antialias=True
            )
            pixels = pixels[0, :, top : top + 224, left : left + 224].permute(1, 2, 0)
            pixels = pixels.flip(1) if flip else pixels
        return pixels, self.classes[self.paths[index].parent]


def batches(root, batch_size, setting):
    resizer, workers = setting.split("-")
    photos = Photos(root, resizer)
    endless = torch.utils.data.RandomSampler(photos, num_samples=10**9)
    return torch.utils.data.DataLoader(
        photos, batch_size, sampler=endless, num_workers=int(workers), drop_last=True
    )
