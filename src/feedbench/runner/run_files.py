"""The files that a run leaves in feedbench's home."""

import tempfile
from datetime import datetime
from pathlib import Path

from feedbench import home
from feedbench.errors import FeedbenchError


def new(created: datetime) -> tuple[Path, Path]:
    """Its log and its result."""
    folder = Path(tempfile.mkdtemp(prefix=f"{created:%Y%m%d-%H%M%S}-", dir=home.folder("runs")))
    return folder / "log.txt", folder / "result.json"


def stopped(error: OSError, saved: Path) -> FeedbenchError:
    return FeedbenchError(
        f"The run stopped: {error}. If space ran out, free some or set FEEDBENCH_HOME to "
        f"another folder. Any finished rows are in {saved}."
    )
