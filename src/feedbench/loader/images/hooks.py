"""Sends Pillow's and torchvision's calls to the fetch that makes them, while a batch is fetched.

Other threads pass straight through, and between batches both libraries are as they were.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from PIL import Image, ImageFile

from feedbench.loader.images import compose
from feedbench.loader.patches import Patch

_COMPOSES = {
    "torchvision.transforms.transforms": "__call__",
    "torchvision.transforms.v2": "forward",
}
_FOLDER = "torchvision.datasets.folder"


class _Current(threading.local):
    maker: compose.Maker | None = None


current = _Current()


@Patch
def installed(undo: ExitStack) -> None:
    for name in ("convert", "crop", "resize"):
        if name not in vars(ImageFile.ImageFile):
            setattr(ImageFile.ImageFile, name, _lazily(name))
            undo.callback(delattr, ImageFile.ImageFile, name)
    for module, name in _COMPOSES.items():
        if kind := getattr(sys.modules.get(module), "Compose", None):
            undo.callback(setattr, kind, name, original := getattr(kind, name))
            setattr(kind, name, _joined(original))
    folder: Any = sys.modules.get(_FOLDER)
    if folder and getattr(load := folder.pil_loader, "__globals__", None) is vars(folder):
        undo.callback(setattr, folder, "pil_loader", load)
        folder.pil_loader = lambda path: (current.maker and current.maker.at(path)) or load(path)


def _lazily(name: str) -> Callable[..., Any]:
    def method(image: Any, *arguments: Any, **keywords: Any) -> Any:
        if maker := current.maker:
            makes_rgb = name == "convert" and (*arguments, *keywords.values()) == ("RGB",)
            # `thumbnail` gives a box, and relies on `resize` to load the image itself.
            if makes_rgb or (name != "convert" and "box" not in keywords):
                lazy = maker.lazy(image, even_if_loaded=False, as_rgb=makes_rgb)
                if lazy is not image:
                    return getattr(lazy, name)(*arguments, **keywords)
        return getattr(Image.Image, name)(image, *arguments, **keywords)

    return method


def _joined(original: Callable[..., Any]) -> Callable[..., Any]:
    def call(self: Any, *inputs: Any, **keywords: Any) -> Any:
        if (maker := current.maker) and len(inputs) == 1 and not keywords:
            return compose.run(self, inputs[0], maker)
        return original(self, *inputs, **keywords)

    return call
