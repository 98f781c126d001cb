"""The files that a run leaves in feedbench's home."""

import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Protocol

from feedbench import home
from feedbench.errors import FeedbenchError
from feedbench.jobs import interrupts
from feedbench.report import masking

_LOG = "log.txt"


class Stopped(FeedbenchError):
    """By the system, as when the disk is full. What was finished can still be reported."""


class _Saveable(Protocol):
    def save(self, path: Path, /) -> object: ...


def new(created: datetime) -> tuple[Path, Path]:
    """Its log and its result."""
    log = new_log(f"{created:%Y%m%d-%H%M%S}-")
    return log, log.with_name("result.json")


def new_log(prefix: str) -> Path:
    runs = home.folder("runs")
    try:
        log = Path(tempfile.mkdtemp(prefix=prefix, dir=runs)) / _LOG
        log.touch()
    except OSError as error:
        raise home.unwritable(runs, error, "Set FEEDBENCH_HOME to") from error
    return log


def keep(result: Callable[[], _Saveable], saved: Path) -> None:
    """This copy is a safety net, so a full disk that costs it must not cost the table as well."""
    with interrupts.put_off(), suppress(FeedbenchError):
        result().save(saved)


def mask_log(log: Path, known: Collection[str]) -> None:
    """Jobs write straight to it, and a traceback may quote a setting."""
    with interrupts.put_off(), suppress(OSError):
        text = log.read_bytes().decode(errors="surrogateescape")
        if (masked := masking.of_text(text, known)) != text:
            log.write_bytes(masked.encode(errors="surrogateescape"))


@contextmanager
def kept_at_the_end(result: Callable[[], _Saveable], saved: Path) -> Iterator[None]:
    try:
        try:
            yield
        finally:
            with interrupts.put_off(), suppress(FeedbenchError):
                last = result()
                keep(lambda: last, saved)
                mask_log(saved.with_name(_LOG), masking.secrets_of(last))
    except OSError as error:
        cause = str(error)
        if error.errno in home.NO_ROOM:
            cause = (
                f"{error.strerror} in {home.root()}. Free some space, or set FEEDBENCH_HOME to a "
                "folder with room"
            )
        rows = f" Any finished rows are in {saved}." if saved.exists() else ""
        raise Stopped(f"The run stopped: {cause}.{rows}") from error
