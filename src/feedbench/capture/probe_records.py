"""Reads the records that the probe left in a folder."""

from pathlib import Path

import msgspec

from feedbench.analysis.script.records import Process


def read(folder: Path) -> list[Process]:
    return [
        msgspec.json.decode(file.read_bytes(), type=Process)
        for file in sorted(folder.glob("*.json"))
    ]
