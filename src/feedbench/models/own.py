"""Builds and checks users' own models, alike in both frameworks."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedbench.errors import FeedbenchError
from feedbench.frameworks import FOR_MODELS
from feedbench.models.layers import Model

SEED = 0


def builder(model: Model, framework: str) -> Callable[[], Any]:
    if framework not in model.builders:
        raise FeedbenchError(
            f"This workload has no model in {FOR_MODELS[framework].title}. Give it one, or use "
            f"--framework {model.frameworks[0]}."
        )
    return model.builders[framework]


def built(build: Callable[[], Any], kind: type, kind_name: str) -> Any:
    """Calls a user's builder with Python's and NumPy's generators seeded, and checks its result.

    The caller seeds the framework.
    """
    # The user's pipeline shares these generators, and must not be frozen by the seed.
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(SEED)
    np.random.seed(SEED)
    try:
        network = build()
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
    if not isinstance(network, kind):
        raise FeedbenchError(
            f"The function that builds the model must return a {kind_name}, "
            f"not {type(network).__name__}."
        )
    return network


def require_weights(count: int) -> None:
    if not count:
        raise FeedbenchError("The model has no trainable weights, so it has no training step.")


def require_fit(model: Model, outputs: Any, y: Sequence[int]) -> None:
    """Refuses outputs that do not fit `y`, for which broadcasting might still give a loss."""
    if not hasattr(outputs, "shape"):
        raise FeedbenchError(f"The model must return one tensor, not a {type(outputs).__name__}.")
    shape, wanted = tuple(outputs.shape), tuple(y)
    if None in shape:
        return
    if model.loss == "squares":
        fits = [n for n in shape if n != 1] == [n for n in wanted if n != 1]
        advice = "a prediction of the same shape"
    else:
        fits, advice = shape[:-1] == wanted, "that shape plus a last axis with a logit a class"
    if not fits:
        raise FeedbenchError(
            f"The model gives shape {shape} where y has shape {wanted}. Have it return {advice}."
        )
