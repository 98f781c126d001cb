"""Defines what a reader is told of the data, and what it reports beside the samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from feedbench.errors import FeedbenchError, require_count


@dataclass(frozen=True)
class Hints:
    """Holds the user's answers to what the files leave open. Each is the flag of that name."""

    format: str | None = None
    sample_key: str | None = None  # the column, array, feature or suffix that holds the samples
    label_key: str | None = None  # likewise for the labels, or "none"
    encoding: str | None = None
    image_shape: tuple[int, ...] | None = None
    # The repr names unpacked copies, whose paths are in the keys of users' caches.
    token_bits: int | None = field(default=None, repr=False)
    download: bool | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if (bits := self.token_bits) not in (None, 8, 16, 32, 64) or isinstance(bits, float):
            raise FeedbenchError(f"--token-bits must be 8, 16, 32 or 64, not {bits!r}.")
        if (shape := self.image_shape) is None:
            return
        if not isinstance(shape, tuple) or len(shape) not in (2, 3):
            raise FeedbenchError(f"An image's shape is a tuple such as (32, 32, 3), not {shape!r}.")
        for side in shape:
            require_count("Each side of an image", side)


NO_HINTS = Hints()


class Bad(NamedTuple):
    """Names a sample that cannot be read, and the cause."""

    where: str  # "a/b.jpg", or "line 7 of a.csv"
    cause: str  # "it has no label"


class BadSample(FeedbenchError):
    """Is raised for a sample that cannot be read.

    Its one argument is the message, since a DataLoader makes it again from that.
    """

    bad: Bad

    @classmethod
    def of(cls, bad: Bad, noun: str = "") -> Self:
        error = cls(
            f"Cannot read {noun}{' ' if noun else ''}{bad.where}: {bad.cause.rstrip('.')}. "
            "Repair it, or leave it out with --skip-bad."
        )
        error.bad = bad
        return error


def nothing_readable(origin: object, bad: Sequence[Bad]) -> FeedbenchError:
    if not bad:
        return FeedbenchError(f"{origin} holds no samples. Check the path.")
    where, cause = bad[0]
    return FeedbenchError(
        f"No sample of {origin} can be read. The first is {where}: {cause.rstrip('.')}. "
        "Download or export it again, or give --format if it is of another kind."
    )


@dataclass(frozen=True)
class Metadata:
    """Holds what a reader found out about the data, apart from the samples themselves."""

    format: str = ""
    class_names: tuple[str, ...] = ()
    bad: tuple[Bad, ...] = ()  # none of these is among the source's samples
    notes: tuple[str, ...] = ()  # sentences on what was chosen or passed over
    details: Mapping[str, Any] = field(default_factory=dict)  # for `data info`; JSON values

    def noting(self, notes: Sequence[str]) -> Self:
        """Returns a copy whose notes begin with these."""
        return replace(self, notes=(*notes, *self.notes))
