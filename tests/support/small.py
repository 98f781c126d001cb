"""Small stand-ins for models and photos, and the settings of a quick comparison."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

import feedbench as fb

BUILDERS = Path(__file__).with_name("faulty_builders.py")
SLIM_FCN5 = f"{__file__}:slim_fcn5"  # for --workload
AMPLE_S = 3000  # a budget under which even a slow host runs whole epochs


def slim(work):
    """With narrow hidden layers, for tests that would spend their time on a model they ignore."""
    return replace(work, model=slim_model(work.model))


def slim_fcn5(data):
    return slim(fb.workload("fcn5", data))


def slim_model(model):
    def narrow(layer):
        if hasattr(layer, "paths"):
            return replace(layer, paths=tuple(tuple(map(narrow, path)) for path in layer.paths))
        widths = [name for name in ("units", "filters") if hasattr(layer, name)]
        return replace(layer, **dict.fromkeys(widths, 16))

    return replace(model, layers=(*map(narrow, model.layers[:-1]), *model.layers[-1:]))


def textured(seed, width, height):
    """Smooth colour with fine detail, so that a wrong crop, flip or filter shows."""
    random = np.random.default_rng(seed)
    scene = Image.fromarray(random.integers(40, 215, (5, 5, 3), np.uint8)).resize((width, height))
    grain = random.integers(-40, 40, (height, width, 1))
    return Image.fromarray((np.asarray(scene) + grain).clip(0, 255).astype(np.uint8))
