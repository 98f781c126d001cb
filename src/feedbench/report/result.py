"""A Result is one comparison. Its attributes are the keys of its JSON file."""

import json
import os
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from feedbench.errors import FeedbenchError

SCHEMA = 1
SYNTHETIC = "synthetic"


@dataclass
class Row:
    """One pipeline on one number of GPUs. What was not measured is None."""

    pipeline: str
    gpus: int
    framework: str | None
    status: str  # ok, different, failed or skipped
    reasons: list[str] = field(default_factory=list)  # why it is not ok
    notes: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)

    samples_per_s: float | None = None
    samples_per_s_stdev: float | None = None
    ceiling_share: float | None = None
    scaling_efficiency: float | None = None
    idle_method: str | None = None
    idle_fraction: float | None = None
    input_wait_fraction: float | None = None
    replica_wait_fraction: float | None = None
    other_idle_fraction: float | None = None
    slowest_input_wait_fraction: float | None = None
    step_p50_ms: float | None = None
    step_p99_ms: float | None = None
    startup_s: float | None = None
    first_step_s: float | None = None
    warmup_s: float | None = None
    peak_memory_bytes: int | None = None
    cache_bytes_by_epoch: list[int] = field(default_factory=list)
    repeats: list[dict[str, float]] = field(default_factory=list)

    check_loss: float | None = None
    reference_loss: float | None = None
    worst_sample_error: float | None = None
    mixing: float | None = None
    reference_decoded_files: int | None = None


@dataclass
class Finding:
    code: str
    evidence: str
    fix: str
    pipeline: str
    gpus: int


@dataclass(repr=False)
class Result:
    created: str
    workload: dict[str, Any]
    device: dict[str, Any]
    machine: dict[str, Any]
    run: dict[str, Any]
    epochs: list[dict[str, Any]]
    rows: list[Row]
    findings: list[Finding]
    warnings: list[str]
    conclusion: str

    def __repr__(self) -> str:
        return f"<feedbench.Result of {len(self.rows)} rows: {self.conclusion}>"

    def __str__(self) -> str:
        from feedbench.report import terminal  # which needs this module

        return terminal.as_text(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the whole file or leaves what was there."""
        text = json.dumps({"schema": SCHEMA, **asdict(self)}, indent=1, allow_nan=False) + "\n"
        target = Path(path).expanduser()
        try:
            if target.exists() and not target.is_file():  # a pipe or a device cannot be replaced
                target.write_text(text)
                return
            partial = target.resolve().with_name(f".{target.name}.{os.getpid()}.partial")
            try:
                partial.write_text(text)
                partial.replace(target.resolve())
            finally:
                partial.unlink(missing_ok=True)
        except OSError as error:
            raise _unwritable(path, error) from error

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        def unreadable(cause: str) -> FeedbenchError:
            return FeedbenchError(f"Cannot read the result {path}: {cause}.")

        foreign = "it is not a whole feedbench result. Use a file that --json or Result.save wrote"
        try:
            stored = json.loads(Path(path).expanduser().read_bytes())
            if (schema := stored.pop("schema")) > SCHEMA:
                raise unreadable(f"its schema {schema} is newer than {SCHEMA}. Upgrade feedbench")
            stored["rows"] = [Row(**row) for row in stored["rows"]]
            stored["findings"] = [Finding(**finding) for finding in stored["findings"]]
            result = cls(**stored)
            str(result)  # a value of the wrong kind fails here, not in the caller's hands
            return result
        except OSError as error:
            raise unreadable(f"{error.strerror}. Check the path") from error
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise unreadable(foreign) from error


def require_writable(path: Path) -> None:
    """Fails now where `save` would fail after the whole run."""
    try:
        if path.is_dir():
            raise IsADirectoryError(0, "It is a folder")
        if path.is_file() or not path.exists():
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise _unwritable(path, error) from error


def _unwritable(path: object, error: OSError) -> FeedbenchError:
    return FeedbenchError(
        f"Cannot write {path}: {error.strerror}. Name a file in a writable folder that exists."
    )
