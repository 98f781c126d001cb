"""The Page of a `profile` run: where the time went, the findings, and what was not checked."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from feedbench.commands.profile import memory_figures
from feedbench.commands.profile.charts import course, loop
from feedbench.commands.profile.result import Figures, ProfileResult
from feedbench.commands.profile.rules.outcomes import site_text
from feedbench.report import about, charts
from feedbench.report.finding import Finding
from feedbench.report.page import Findings, Page, Section, plain_keys
from feedbench.report.table import Line, Table
from feedbench.units import number, plural, size_text, time_text

_EPOCHS_SHOWN, _RANKS_ABREAST = 8, 4
_BEFORE = {"startup": "start-up", "first_step": "first step"}
_LOOP = {
    "input_wait": "input wait",
    "step": "step",
    "compiling": "compiling again",
    "epoch_boundaries": "epoch boundaries",
    "other_loaders": "other loaders",
    "pauses": "pauses",
}
_AFTER = {"remainder": "remainder"}
_WINDOW = {
    "idle_fraction": "device idle",
    "idle_for_input_fraction": "  for input",
    "host_wait_fraction": "host wait",
}


def page(result: ProfileResult, brief: bool) -> Page:
    starts = range(0, len(result.ranks), _RANKS_ABREAST)
    tables = [
        _times(result.ranks[at : at + _RANKS_ABREAST], len(result.ranks) == 1) for at in starts
    ]
    grown = [
        (f"{cache['kind']}{_at_site(cache)}, rank {cache['rank']}", cache["bytes_by_epoch"])
        for cache in result.caches
        if cache["bytes_by_epoch"]
    ]
    titled = [(_title(each, len(result.ranks)), each) for each in result.findings]
    memory = memory_figures.lines(result.memory) if result.memory else []
    rebuilt = result.script and ["profile", "--", *result.script]
    return Page(
        "feedbench profile",
        [result.conclusion],
        [
            Section("Where the time went", [*loop(result), *tables], is_key=True),
            Section("Over the run", list(course(result))),
            Section("Cache growth", [charts.cache_sizes(grown)] if grown else []),
        ],
        setting=[_heading(result)],
        findings=Findings(titled, ranked=True) if titled or result.ranks or brief else None,
        notes=[*_loaders(result), *_caches(result), *memory, *result.notes],
        not_checked=result.not_checked,
        about=about.section(result.machine, result.command_line, rebuilt),
        records=[plain_keys(rank | {"timeline": []}) for rank in result.ranks],
    )


def _times(ranks: Sequence[Figures], is_alone: bool) -> Table:
    """Returns the table of where these ranks' wall time went."""
    lines = [
        Line.of([name, *(cell for rank in ranks for cell in _cells(rank, key))], group=place)
        for place, group in enumerate((_BEFORE, _LOOP, _AFTER))
        for key, name in group.items()
        if key != "compiling" or any(rank["seconds"][key] for rank in ranks)
    ]
    if windows := [rank["device"] for rank in ranks if rank["device"]]:
        title = f"in {windows[0]['steps']} profiled steps"
        lines.append(Line.of([title, *["", ""] * len(ranks)], "minor"))
        for key, name in _WINDOW.items():
            shares = (number((rank["device"] or {}).get(key), 100, 1) for rank in ranks)
            lines.append(Line.of([name, *(cell for share in shares for cell in ("", share))]))
    seconds = (" seconds" if is_alone else f"rank {rank['rank']}\n seconds" for rank in ranks)
    figures = [heading for each in seconds for heading in (each, "% of loop")]
    return Table(["", *figures], [False] + [True] * len(figures), lines)


def _cells(rank: Figures, key: str) -> tuple[str, str]:
    seconds = rank["seconds"][key]
    in_loop = key in _LOOP and rank["loop_s"]
    return number(seconds, 1, 2), number(seconds / rank["loop_s"], 100, 1) if in_loop else ""


def _heading(result: ProfileResult) -> str:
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


def _at_site(figures: Mapping[str, Any]) -> str:
    return f" at {site_text((figures['file'], figures['line']))}" if figures["file"] else ""


def _title(finding: Finding, ranks: int) -> str:
    parts = [finding.code + _at_site(finding)]
    if ranks > 1 and (some := finding.ranks):
        named = f"rank{'s' * (len(some) > 1)} {', '.join(map(str, some))}"
        parts.append("every rank" if len(some) == ranks else named)
    if finding.seconds_lost:
        parts.append(f"{time_text(finding.seconds_lost)} lost")
    return ", ".join(parts)


def _loaders(result: ProfileResult) -> Iterator[str]:
    for loader in result.ranks[0]["loaders"][:6] if result.ranks else []:
        if loader["batches"]:
            yield (
                f"{'Training' if loader['training'] else 'Other loader'}: the {loader['kind']}"
                f"{_at_site(loader)}, {plural(loader['batches'], 'step')} in {loader['passes']:,} "
                f"pass{'es' * (loader['passes'] != 1)}."
            )


def _caches(result: ProfileResult) -> Iterator[str]:
    for cache in result.caches[:6]:
        sizes = [size_text(size) for size in cache["bytes_by_epoch"]]
        if len(sizes) > _EPOCHS_SHOWN:
            sizes[_EPOCHS_SHOWN // 2 : -_EPOCHS_SHOWN // 2] = ["..."]
        growth = f"; by epoch, {', '.join(sizes)}" if sizes else ""
        yield f"The {cache['kind']} cache{_at_site(cache)} is {cache['state']}{growth}."
