"""Lists the files in a folder that may be traces, going by their names."""

import re
from pathlib import Path

from feedbench.units import plural


def plain_name(file: Path) -> str:
    return file.name.lower().removesuffix(".gz")


def listed(folder: Path, pattern: str, suffixes: tuple[str, ...]) -> list[Path]:
    """Returns the files with these suffixes that are not hidden, in counting order."""
    return [
        file
        for file in sorted(folder.glob(pattern), key=_in_counting_order)
        if plain_name(file).endswith(suffixes)
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
        and not file.is_dir()
    ]


def is_beside(file: Path, traces: list[Path], suffix: str) -> bool:
    """Returns whether a file is another form of one of these traces, as run.json of run.sqlite."""
    stems = (plain_name(each).removesuffix(suffix) for each in traces if each.parent == file.parent)
    return any(plain_name(file).startswith(f"{stem}.") for stem in stems)


def without_earlier_runs(files: list[Path], warnings: list[str]) -> list[Path]:
    """Keeps the latest recording of each TensorFlow logdir, which has them as profile/DATE."""
    runs = [file.parent for file in files if plain_name(file).endswith(".pb")]
    latest = {run.parent: run for run in runs}  # a worker may have a logdir of its own
    earlier = {run for run in runs if run.resolve().parent.name == "profile"} - {*latest.values()}
    if earlier:
        warnings.append(
            f"Left out {plural(len(earlier), 'earlier recording')}; name one's folder to read it."
        )
    return [file for file in files if file.parent not in earlier]


def _in_counting_order(file: Path) -> list[str]:
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in file.parts]
