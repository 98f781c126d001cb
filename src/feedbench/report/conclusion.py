"""The sentence or two that a comparison comes down to."""

from collections.abc import Mapping, Sequence
from typing import Any

from feedbench.analysis.ids import MIXING_FLOOR
from feedbench.analysis.ties import is_tie
from feedbench.errors import plural
from feedbench.report.findings import is_input_bound, straggling_ranks
from feedbench.report.result import SYNTHETIC, Row

FRAMEWORK_TITLES = {"tensorflow": "TensorFlow", "torch": "PyTorch"}
_UNFED_FROM = 0.25  # of idle time, whatever its cause


def conclude(rows: Sequence[Row], devices: Mapping[int, Mapping[str, Any]]) -> str:
    """`devices` are by the number of GPUs, since a shared batch makes a shorter step."""
    eligible = [row for row in rows if _can_win(row)]
    too_large = list(dict.fromkeys(r.pipeline for r in rows if r.cache_fits_whole_source is False))
    unfit = f" The whole source is too large for {' and '.join(too_large)}." if too_large else ""
    if not eligible and unfit:
        return f"There is no winner.{unfit}"
    if not eligible:
        return "There is no winner: no pipeline was timed with equivalent, well-mixed data."
    gpus = max(row.gpus for row in eligible)
    ranked = sorted((r for r in eligible if r.gpus == gpus), key=lambda r: -(r.samples_per_s or 0))
    unrun = [r.pipeline for r in rows if (r.gpus, r.status) == (gpus, "skipped")]
    unrun = [name for name in unrun if name != SYNTHETIC]
    caveat = unfit + (f" That leaves out {', '.join(unrun)}, which did not run." if unrun else "")
    if (device := devices[gpus])["kind"] == "emulated":
        return _on_emulated(ranked, device["step_ms"]) + caveat
    # Each framework trains its own build of the model, so rates compare only within one.
    where = plural(gpus, "GPU" if device["kind"] == "cuda" else "CPU replica")
    return (
        " ".join(
            _on_real(own, f"{title} on {where}")
            for framework, title in FRAMEWORK_TITLES.items()
            if (own := [row for row in ranked if row.framework == framework])
        )
        + caveat
    )


def _can_win(row: Row) -> bool:
    mixed = row.mixing is not None and row.mixing >= MIXING_FLOOR
    is_usable = mixed and row.cache_fits_whole_source is not False
    return row.pipeline != SYNTHETIC and row.status == "ok" and bool(row.repeats) and is_usable


def _on_emulated(ranked: list[Row], step_ms: float) -> str:
    best, last, (leaders, names) = ranked[0], ranked[-1], _leaders(ranked)
    gpus, rate = plural(best.gpus, "emulated GPU"), f"{best.samples_per_s:,.0f} samples/s"
    hosts = len({replica["host"] for replica in best.replicas})
    host = f"these {hosts} hosts" if hosts > 1 else "this host"
    if not step_ms:
        first = f"Flat out, {host} can deliver up to {rate} to {gpus}, with {names}."
        behind = f" {last.pipeline} delivers {last.samples_per_s:,.0f}."
        return first + ("" if last in leaders else behind)
    target = f"{gpus} at a {step_ms:.4g} ms step"
    if is_input_bound(best):
        first = (
            f"No pipeline that ran lets {host} feed {target}: the best is {names}, at {rate} "
            f"and {best.idle_fraction:.1%} idle."
        )
    elif (best.idle_fraction or 0) >= _UNFED_FROM:
        first = (
            f"The best on {target} is {names}, at {best.idle_fraction:.1%} idle. Little of that is "
            f"a wait for input: {host} is slow to start each step, from other load, too few cores "
            "or a very short step."
        )
    else:
        idle = f"{best.idle_fraction:.1%} idle"
        first = f"{host.capitalize()} can feed {target}, best with {names}, at {idle}."
    if best.straggler:
        first += f" There, {straggling_ranks(best)} holds up the rest."
    behind = f" With {last.pipeline}, idle time is {last.idle_fraction:.1%}."
    return first + ("" if last in leaders else behind)


def _on_real(ranked: list[Row], where: str) -> str:
    best, (leaders, names) = ranked[0], _leaders(ranked)
    figures = f"{best.samples_per_s:,.0f} samples/s and {best.idle_fraction:.1%} idle"
    if len(ranked) == 1:
        return f"In {where}, {names} gives {figures}."
    if len(leaders) == len(ranked):
        return f"In {where}, the pipelines tie, at up to {figures}."
    return f"In {where}, the fastest is {names}, at {figures}."


def _leaders(ranked: list[Row]) -> tuple[list[Row], str]:
    def rates(row: Row) -> list[float]:
        return [repeat["samples_per_s"] for repeat in row.repeats]

    leaders = [row for row in ranked if is_tie(rates(ranked[0]), rates(row))]
    *others, last = [row.pipeline for row in leaders]
    return leaders, f"{', '.join(others)} or {last} (a tie)" if others else last
