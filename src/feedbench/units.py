"""Spells counts, sizes, times and figures, so that every message and table does it alike."""


def plural(count: int, noun: str) -> str:
    """Returns a count with its noun, as in "1,200 samples"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def size_text(size: float) -> str:
    """Returns a number of bytes to three digits, in decimal units."""
    for unit in ("B", "kB", "MB", "GB"):
        if abs(size) < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def time_text(seconds: float) -> str:
    """Returns a measured time to three digits, in microseconds, milliseconds or seconds."""
    for unit, length in (("us", 1e-6), ("ms", 1e-3), ("s", 1)):
        if seconds / length < 999.5:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds:,.0f} s"


def rough_time_text(seconds: float) -> str:
    """Returns a forecast time in the largest unit of which it is at least two."""
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            count = seconds / length
            return f"{count:{'.2g' if count < 10 else ',.0f'}} {unit}"
    return f"{seconds:.3g} s"


def number(value: float | None, scale: float, decimals: int, unit: str = "") -> str:
    """Returns a table's cell for `value * scale`, or a dash if it was not measured."""
    return "-" if value is None else f"{value * scale:z,.{decimals}f}{unit}"


def three_digits(value: float | None) -> str:
    """Returns a table's cell with three digits or more, and at most two decimals."""
    return number(value, 1, 0 if value is None or value >= 100 else 1 if value >= 10 else 2)


def sentence(clause: str) -> str:
    """Returns a clause with a capital and a full stop. A name at its start keeps its case."""
    is_word = clause.partition(" ")[0].isalpha()
    return f"{clause[:1].upper() if is_word else clause[:1]}{clause[1:].rstrip('.')}."
