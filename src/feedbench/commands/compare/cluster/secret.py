"""Finds the secret by which the ranks know each other. It is never sent, shown or logged."""

import os
import secrets
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from feedbench.errors import FeedbenchError

VARIABLE = "FEEDBENCH_SECRET"
_SHORTEST = 16  # whoever overhears a handshake can try guesses at leisure
_MAKE_ONE = f"Set {VARIABLE} on every rank to the same output of `openssl rand -hex 32`."


@dataclass(frozen=True)
class Secret:
    key: bytes = field(repr=False)
    origin: str

    @property
    def advice(self) -> str:
        if self.origin == VARIABLE:
            return f"Give every rank the same {VARIABLE}"
        return f"Copy rank 0's {self.origin} to every host, or give every rank the same {VARIABLE}"


def take() -> Secret:
    """Returns the secret from the environment, or else from the user's file.

    It leaves the environment, so that no job can log it.
    """
    if (given := os.environ.pop(VARIABLE, None)) is not None:
        secret = Secret(os.fsencode(given).strip(), VARIABLE)
    else:
        secret = _from_file()
    if len(secret.key) < _SHORTEST:
        raise FeedbenchError(
            f"The ranks' secret in {secret.origin} has fewer than {_SHORTEST} characters. "
            f"{_MAKE_ONE}"
        )
    return secret


def _from_file() -> Secret:
    # Not in feedbench's home, which is often on each host's own disk, or shared between users.
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "feedbench")
    try:
        path = folder.expanduser() / "secret"
        if not path.exists():
            _create(path)
        found = path.stat()
        if found.st_uid != os.geteuid() or found.st_mode & 0o077:
            raise FeedbenchError(
                f"Another user can read or change the ranks' secret in {path}. Delete it, and the "
                "next run makes a new one; keep any copy of that your own, with mode 600."
            )
        return Secret(path.read_bytes().strip(), str(path))
    except (OSError, RuntimeError) as error:  # the second, for a user who has no home
        raise FeedbenchError(
            f"Cannot keep the ranks' secret in {folder}: {error}. {_MAKE_ONE}"
        ) from error


def _create(path: Path) -> None:
    """Makes the file. Ranks start together, so the first link wins, and is whole by then."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        print(secrets.token_hex(32), file=draft, flush=True)
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            path.hardlink_to(draft.name)
