"""Reads the records that the probe left in a folder."""

import json
from pathlib import Path

import msgspec

from feedbench.commands.profile.records.records import Process


def read(folder: Path) -> tuple[list[Process], list[str]]:
    """The sound records, and a clause about each of the others."""
    processes, problems = [], []
    if not folder.is_dir():
        problems.append(
            f"the script's processes, since the folder {folder} was removed as they ran"
        )
    for file in sorted(folder.glob("[0-9]*-*[0-9].json")):
        try:
            # Unlike msgspec, json takes NaN and file names that are not Unicode.
            record = json.loads(file.read_bytes(), parse_constant=lambda _: None)
            processes.append(msgspec.convert(record, Process))
        except (OSError, ValueError, msgspec.MsgspecError) as error:
            pid = file.name.partition("-")[0]
            problems.append(f"process {pid}, whose record could not be read ({error})")
    return processes, problems
