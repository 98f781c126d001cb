"""The errors that users see, and the checks that raise them."""

import difflib
from collections.abc import Iterable, Sequence


class FeedbenchError(Exception):
    """Bad usage or input. The message names the cause and the way on."""


class BadFunction(FeedbenchError):
    """A usage error that shows only once a user's file has been run."""


class RankLost(Exception):
    """A run over several launches cannot go on. The message names the rank and the cause."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> FeedbenchError:
    choices = list(known)
    close = difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    guess = f" Did you mean '{close[0]}'?" if close else ""
    offer = f"Choose from: {', '.join(choices)}." if choices else "There is none to choose from."
    return FeedbenchError(f"Unknown {kind} '{name}'.{guess} {offer}")


def require_count(name: str, value: object, minimum: int = 1) -> None:
    is_whole = hasattr(value, "__index__") and not isinstance(value, bool)
    if not is_whole or value < minimum:  # type: ignore[operator]
        raise FeedbenchError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


def require_duration(name: str, value: object, *, allow_zero: bool = False) -> None:
    if isinstance(value, int | float) and 0 <= value < float("inf") and (value or allow_zero):
        return
    bound = "0 or more" if allow_zero else "above 0"
    raise FeedbenchError(f"{name} must be a number {bound}, not {value!r}.")


def first_few(names: Sequence[str], most: int, count: int | None = None) -> str:
    """Returns "a, b and 7 more" or the like. `count` is for when `names` is only their start."""
    rest = (len(names) if count is None else count) - len(shown := names[:most])
    return ", ".join(shown) + (f" and {rest:,} more" if rest else "")
