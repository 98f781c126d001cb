"""The native kernel, whose source is in `native/`. Only `size` holds the GIL while it works."""

from feedbench.data.stored import Array

# The first pixel and the number of pixels that the filter may see, and the start and the length of
# the stretch among them that becomes the sample's side.
Side = tuple[int, int, float, float]
Job = tuple[bytes | Array, Side, Side, int]  # a JPEG or RGB pixels, down, across, and a flip

def size(encoded: bytes, /) -> tuple[int, int] | None:
    """Returns the height and the width of a JPEG, or None unless it is an ordinary baseline one."""

def decode(encoded: bytes, top: int, left: int, height: int, width: int, rgb: Array, /) -> bool:
    """Writes a rectangle of a JPEG as libjpeg-turbo would, or returns False if anything is odd."""

def render(
    jobs: list[Job], out: Array, height: int, width: int, tone: list[list[float]] = ..., /
) -> list[int]:
    """Writes a sample for each job, bilinear and antialiased, and returns the places of the rest.

    Samples are RGB bytes. With a `tone` of three scales and three offsets, they are float32 planes.
    """
