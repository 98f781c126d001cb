"""Tells whether two trainings of one model gave the same losses."""

from collections.abc import Sequence

_TOLERANCE = 1e-3  # relative


def difference(losses: Sequence[float], reference: Sequence[float], floor: float = 0) -> str | None:
    """Returns a clause about the first loss that is not the reference's, or None.

    A difference under `floor` is none.
    """
    for step, (loss, expected) in enumerate(zip(losses, reference, strict=True), start=1):
        if not abs(loss - expected) <= max(_TOLERANCE * abs(expected), floor):
            return f"the loss at step {step} is {loss:.5g}, not {expected:.5g}"
    return None
