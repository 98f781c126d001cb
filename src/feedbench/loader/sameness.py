"""Compares what a faster way made with what the dataset itself gives, whatever its structure."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

from feedbench.workloads.reference import IMAGE_TOLERANCE

_DEEPEST = 12


class Differs(Exception):
    """Says where two samples differ and how, as in "sample[0] has another shape"."""


def require_same(made: Any, expected: Any, image_scale: float | None = None) -> float:
    """Raises Differs unless the two are the same, and returns the worst image's error in 255ths.

    With an `image_scale`, which is at least the span from black to white in floats, pictures may
    differ within the usual tolerance. Everything else must be exact.
    """
    return _error(made, expected, image_scale, "sample", _DEEPEST)


def _error(made: Any, expected: Any, scale: float | None, place: str, depth: int) -> float:
    if made is expected:
        return 0
    if type(made) is not type(expected):
        raise Differs(f"{place} is {type(made).__name__}, not {type(expected).__name__}")
    if isinstance(expected, torch.Tensor | np.ndarray | Image.Image):
        return _of_arrays(_as_array(made), _as_array(expected), scale, place)
    ours, theirs = _parts(made), _parts(expected)
    if ours is None or theirs is None or not depth:
        if _are_equal(made, expected):
            return 0
        raise Differs(f"{place} has another value")
    if list(ours) != list(theirs):
        raise Differs(f"{place} has other parts")
    errors = (_error(ours[key], theirs[key], scale, place + key, depth - 1) for key in theirs)
    return max(errors, default=0)


def _parts(value: Any) -> dict[str, Any] | None:
    if isinstance(value, Mapping):
        return {f"[{key!r}]": each for key, each in value.items()}
    if isinstance(value, list | tuple):
        return {f"[{place}]": each for place, each in enumerate(value)}
    names = getattr(value, "__dict__", None) or getattr(value, "__dataclass_fields__", None)
    return {f".{name}": getattr(value, name) for name in names} if names else None


def _are_equal(made: Any, expected: Any) -> bool:
    try:
        return bool(made == expected or (made != made and expected != expected))
    except Exception:  # as for a table, whose comparison has no single truth
        return False


def _as_array(value: Any) -> tuple[object, Any]:
    """Returns the type of a picture's or a tensor's values, and the values in NumPy."""
    if isinstance(value, Image.Image):
        return value.mode, np.asarray(value)
    if isinstance(value, np.ndarray):
        return value.dtype, value
    dense = value.detach().to_dense().cpu()
    return value.dtype, (dense.double() if dense.is_floating_point() else dense).numpy()


def _of_arrays(
    made: tuple[object, Any], expected: tuple[object, Any], scale: float | None, place: str
) -> float:
    (our_type, ours), (their_type, theirs) = made, expected
    if (our_type, ours.shape) != (their_type, theirs.shape):
        raise Differs(f"{place} is {our_type} {ours.shape}, not {their_type} {theirs.shape}")
    is_float = theirs.dtype.kind == "f"
    if np.array_equal(ours, theirs, equal_nan=is_float):
        return 0
    if scale is None or theirs.ndim < 2 or not (is_float or theirs.dtype == np.uint8):
        raise Differs(f"{place} has other values")
    span = max(scale, float(np.ptp(theirs))) if is_float else 255
    error = float(np.abs(ours.astype(np.float64) - theirs).mean() * 255 / span)
    if not error <= IMAGE_TOLERANCE:
        raise Differs(f"{place} is off by {error:.3g}/255 on average")
    return error
