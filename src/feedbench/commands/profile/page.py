"""The Page of a `profile` run."""

from collections.abc import Iterator

from feedbench.commands.cache import charts as cache_charts
from feedbench.commands.profile import text, time_table
from feedbench.commands.profile.result import Figures, ProfileResult, rank_names
from feedbench.report import about, charts
from feedbench.report import page as document
from feedbench.report.page import Bullets, Chart, Page, Paragraph, Section, Table
from feedbench.report.terminal import WIDTH
from feedbench.units import sentence

_MOST_DRAWN = 16
_LOOP = {
    "waits for input": (charts.RED, ("input_wait",)),
    "pauses, compiling": (charts.ORANGE, ("pauses", "compiling")),
    "between epochs, other loaders": (charts.GREY, ("epoch_boundaries", "other_loaders")),
    "steps": (charts.PALE, ("step",)),
}
_WAIT, _OTHER = "waits for input", "pauses, compiling, between epochs"


def page(result: ProfileResult) -> Page:
    times: list[document.Block] = [
        *_loop(result),
        *map(Table.of, time_table.tables(result, WIDTH)),
    ]
    findings = [
        document.Finding(
            text.finding_title(each, len(result.ranks)),
            sentence(each["evidence"]),
            each["fix"],
            each["side_effects"],
        )
        for each in result.findings
    ]
    grown = [
        (f"{cache['kind']}{text.at_site(cache)}, rank {cache['rank']}", cache["bytes_by_epoch"])
        for cache in result.caches
        if cache["bytes_by_epoch"]
    ]
    rebuilt = result.script and ["profile", "--", *result.script]
    return Page(
        "feedbench profile",
        [result.conclusion],
        [
            Section("Where the time went", times, is_key=True),
            Section("Over the run", list(_course(result))),
            Section("Cache growth", [cache_charts.sizes(grown)] if grown else []),
            Section(
                "Findings", findings or [Paragraph("None." if result.ranks else "")], is_key=True
            ),
            Section("Notes", [Bullets(text.notes(result))], is_key=True),
            Section("Not checked", [Bullets(result.not_checked)], is_key=True),
            about.section(result.machine, result.command_line, rebuilt),
        ],
        setting=text.heading(result),
        records=[document.plain_keys(rank | {"timeline": []}) for rank in result.ranks],
    )


def _drawn(result: ProfileResult) -> tuple[list[tuple[str, Figures]], str]:
    named = list(zip(rank_names(result), result.ranks, strict=True))
    drawn = charts.worst(named, _MOST_DRAWN, lambda each: each[1]["seconds"]["input_wait"])
    return drawn, f" These are the {len(drawn)} ranks that wait most." * (len(drawn) < len(named))


def _loop(result: ProfileResult) -> Iterator[Chart]:
    def seconds(rank: Figures) -> list[float]:
        return [sum(rank["seconds"][key] for key in keys) for _, keys in _LOOP.values()]

    ranks, caption = _drawn(result)
    if rows := [(name, seconds(rank)) for name, rank in ranks]:
        colours = {name: colour for name, (colour, _) in _LOOP.items()}
        yield charts.stacked_bars("The training loop", rows, colours, "seconds", caption)


def _course(result: ProfileResult) -> Iterator[Chart]:
    def strip(course: Figures) -> charts.Strip:
        whole, wait, other = (
            [ms / 1000 for ms in course[key]] for key in ("ms", "input_wait_ms", "other_ms")
        )
        return charts.Strip(whole, {_OTHER: other, _WAIT: wait})

    ranks, left_out = _drawn(result)
    if not (courses := [(name, rank["timeline"]) for name, rank in ranks if rank.get("timeline")]):
        return
    steps = max(step for _, course in courses for step in course["steps"])
    together = f" Up to {steps:,} steps are drawn together." * (steps > 1) + left_out
    yield charts.timelines(
        "Each rank's training thread",
        [(name, [strip(course)]) for name, course in courses],
        {_WAIT: charts.RED, _OTHER: charts.ORANGE},
        "seconds after the first step",
        "It is the host's time with the main training loader: a GPU may still be working while "
        f"the host waits.{together}",
        busy="steps",
    )
    lines = [(*each, charts.line_style(place)) for place, each in enumerate(courses)]
    yield charts.step_times("Step times", lines, f"With their waits and pauses.{together}")
