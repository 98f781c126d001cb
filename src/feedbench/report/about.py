"""The section that ends every page: the machine, and the command that repeats the run."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from feedbench.report.page import Block, Code, Facts, Paragraph, Section
from feedbench.units import plural, size_text


def section(
    machine: Mapping[str, Any] | None,
    typed: Sequence[str] | None,
    rebuilt: Sequence[object] | None = None,
    created: str | None = None,
) -> Section:
    """Returns the section. `rebuilt` stands in for the arguments of a run that was not typed."""
    blocks: list[Block] = [Facts(list(_facts(machine, created)))] if machine else []
    if typed:
        blocks += [Paragraph("To repeat the run:"), Code(shlex.join(typed))]
    elif rebuilt:
        lead = "The file holds no command line. This one is rebuilt from its main settings:"
        blocks += [Paragraph(lead), Code(shlex.join(["feedbench", *map(str, rebuilt)]))]
    return Section("Machine and command" if machine else "Command", blocks)


def workload_options(workload: Mapping[str, Any]) -> list[object]:
    data = [] if workload.get("generated") else ["--data", workload["data"]]
    return ["--workload", workload["name"], *data]


def _facts(machine: Mapping[str, Any], created: str | None) -> Iterator[tuple[str, str]]:
    if created:
        yield "Started", created.replace("T", " ").replace("+00:00", " UTC")
    yield "CPU", f"{machine['cpu']}, {plural(machine['usable_cores'], 'usable core')}"
    yield "Memory", size_text(machine["memory_bytes"])
    gpus = [f"{gpu['name']} (driver {gpu['driver']})" for gpu in machine["gpus"]]
    counted = (f"{gpus.count(name)} x {name}" for name in dict.fromkeys(gpus))
    yield "GPUs", ", ".join(counted) or "none"
    yield "System", machine["platform"]
    versions = machine["versions"].items()
    yield "Versions", ", ".join(f"{name} {version}" for name, version in versions if version)
