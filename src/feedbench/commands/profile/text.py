"""A ProfileResult as text: the time, the findings, what was not checked, and the conclusion."""

import io
import shlex
from collections.abc import Iterator
from functools import partial

from rich.console import Console

from feedbench.commands.profile import memory_figures, time_table
from feedbench.commands.profile.result import Figures, ProfileResult
from feedbench.commands.profile.rules.outcomes import site_text
from feedbench.report.terminal import WIDTH, print_table, print_wrapped
from feedbench.units import plural, sentence, size_text, time_text

_EPOCHS_SHOWN = 8


def as_text(result: ProfileResult) -> str:
    text = io.StringIO()
    show(result, Console(file=text, width=WIDTH, force_jupyter=False, force_terminal=False))
    return text.getvalue().rstrip()


def show(result: ProfileResult, console: Console) -> None:
    paragraph = partial(print_wrapped, console)

    def listed(title: str, items: list[str]) -> None:
        if items:
            console.print()
            paragraph(title, "bold")
            for item in items:
                paragraph(f"- {item}", indent="  ")

    paragraph(heading(result), "bold")
    for table in time_table.tables(result, console.width):
        console.print()
        print_table(console, table)
    for number, finding in enumerate(result.findings, 1):
        console.print()
        paragraph(f"{number}. {finding_title(finding, len(result.ranks))}", "bold yellow", "   ")
        paragraph(f"   {sentence(finding['evidence'])}", indent="   ")
        paragraph(f"   Fix: {finding['fix']}", indent="   ")
        if finding["side_effects"]:
            paragraph(f"   Side effects: {finding['side_effects']}", indent="   ")
        paragraph(f"   More: docs/findings.md#{finding['code']}", "dim")
    listed("Notes", notes(result))
    listed("Not checked", result.not_checked)
    console.print()
    paragraph(result.conclusion, "bold")


def heading(result: ProfileResult) -> str:
    parts = [time_text(result.wall_s)]
    if result.ranks:
        parts.append(plural(max(each["steps"] for each in result.ranks), "step"))
    if result.stopped_by:
        parts.append(f"ended by {result.stopped_by}")
    if result.exit_status:
        parts.append(f"exit status {result.exit_status}")
    command = " ".join(shlex.join(result.script).split()) if result.script else "the block"
    shown = command if len(command) <= 200 else f"{command[:197]}..."
    return f"Profile of {shown}: {', '.join(parts)}."


def at_site(figures: Figures) -> str:
    return f" at {site_text((figures['file'], figures['line']))}" if figures["file"] else ""


def finding_title(finding: Figures, ranks: int) -> str:
    parts = [finding["code"] + at_site(finding)]
    if ranks > 1 and (some := finding["ranks"]):
        named = f"rank{'s' * (len(some) > 1)} {', '.join(map(str, some))}"
        parts.append("every rank" if len(some) == ranks else named)
    if finding["seconds_lost"]:
        parts.append(f"{time_text(finding['seconds_lost'])} lost")
    return ", ".join(parts)


def notes(result: ProfileResult) -> list[str]:
    return [*_loaders(result), *_caches(result), *_memory(result), *result.notes]


def _loaders(result: ProfileResult) -> Iterator[str]:
    for loader in result.ranks[0]["loaders"][:6] if result.ranks else []:
        if loader["batches"]:
            yield (
                f"{'Training' if loader['training'] else 'Other loader'}: the {loader['kind']}"
                f"{at_site(loader)}, {plural(loader['batches'], 'step')} in {loader['passes']:,} "
                f"pass{'es' * (loader['passes'] != 1)}."
            )


def _caches(result: ProfileResult) -> Iterator[str]:
    for cache in result.caches[:6]:
        sizes = [size_text(size) for size in cache["bytes_by_epoch"]]
        if len(sizes) > _EPOCHS_SHOWN:
            sizes[_EPOCHS_SHOWN // 2 : -_EPOCHS_SHOWN // 2] = ["..."]
        growth = f"; by epoch, {', '.join(sizes)}" if sizes else ""
        yield f"The {cache['kind']} cache{at_site(cache)} is {cache['state']}{growth}."


def _memory(result: ProfileResult) -> list[str]:
    return memory_figures.lines(result.memory) if result.memory else []
