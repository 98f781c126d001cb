"""The Pages of `data info` and `cache inspect`, which describe files and time nothing."""

from feedbench.commands.cache.inspect.result import InspectionResult
from feedbench.commands.data.info import page
from feedbench.commands.data.info.result import DataResult
from feedbench.report import about, charts
from feedbench.report import page as document
from feedbench.report.page import Bullets, Code, Facts, Page, Section
from feedbench.units import plural

_MOST_CLASSES, _MOST_UNREADABLE = 30, 200


def of_data(found: DataResult) -> Page:
    largest = sorted(found.by_class, key=lambda each: -each["samples"])[:_MOST_CLASSES]
    bars = [charts.Bar(each["name"], each["samples"], f"{each['samples']:,}") for each in largest]
    title = f"The {len(bars)} largest classes" if len(bars) < len(found.by_class) else "Classes"
    bad = [f"{each['where']}: {each['cause']}" for each in found.unreadable[:_MOST_UNREADABLE]]
    if (rest := len(found.unreadable) - len(bad)) > 0:
        bad.append(f"and {rest:,} more, which the JSON file lists")
    verdict = f"{found.path} holds {plural(found.samples, 'sample')} as {found.format}."
    if found.unreadable:
        verdict += f" {len(found.unreadable):,} more cannot be read."
    return Page(
        "feedbench data info",
        [verdict],
        [
            Section("The data", [Facts(list(page.facts(found)))], is_key=True),
            Section("Classes", [charts.bars(title, bars, "samples")] if bars else []),
            Section("Notes", [Bullets(found.notes)], is_key=True),
            Section("Unreadable", [Bullets(bad)]),
            Section("To compare pipelines on it", [Code(found.next)]),
            about.section(None, found.command_line, ["data", "info", found.path]),
        ],
        records=[document.plain_keys(vars(found)) | {"unreadable": len(found.unreadable)}],
    )


def of_cache(found: InspectionResult) -> Page:
    return Page(
        "feedbench cache inspect",
        [f"The cache at {found.prefix} is {found.state}."],
        [
            Section("The cache", [Code(str(found))], is_key=True),
            about.section(None, found.command_line, ["cache", "inspect", found.prefix]),
        ],
        records=[document.plain_keys(vars(found))],
    )
