"""The charts of a profile: each rank's loop as a whole, and over time."""

from collections.abc import Iterator

from feedbench.commands.profile.result import Figures, ProfileResult, rank_names
from feedbench.report import charts
from feedbench.report.page import Chart

_MOST_DRAWN = 16
_LOOP = {
    "waits for input": (charts.RED, ("input_wait",)),
    "pauses, compiling": (charts.ORANGE, ("pauses", "compiling")),
    "between epochs, other loaders": (charts.GREY, ("epoch_boundaries", "other_loaders")),
    "steps": (charts.PALE, ("step",)),
}
_WAIT, _OTHER = "waits for input", "pauses, compiling, between epochs"


def _drawn(result: ProfileResult) -> tuple[list[tuple[str, Figures]], str]:
    named = list(zip(rank_names(result), result.ranks, strict=True))
    drawn = charts.worst(named, _MOST_DRAWN, lambda each: each[1]["seconds"]["input_wait"])
    return drawn, f" These are the {len(drawn)} ranks that wait most." * (len(drawn) < len(named))


def loop(result: ProfileResult) -> Iterator[Chart]:
    def seconds(rank: Figures) -> list[float]:
        return [sum(rank["seconds"][key] for key in keys) for _, keys in _LOOP.values()]

    ranks, caption = _drawn(result)
    if rows := [(name, seconds(rank)) for name, rank in ranks]:
        colours = {name: colour for name, (colour, _) in _LOOP.items()}
        yield charts.stacked_bars("The training loop", rows, colours, "seconds", caption)


def course(result: ProfileResult) -> Iterator[Chart]:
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
