"""Writes the few sentences that a comparison comes down to."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from feedbench.commands.compare import limit, standing
from feedbench.commands.compare.labels import UNITS, label, label_with_count, straggling_ranks
from feedbench.commands.compare.result import SYNTHETIC, Row
from feedbench.frameworks import FOR_MODELS
from feedbench.timing.significance import is_tie
from feedbench.units import plural

_UNFED_FROM = 0.25  # of idle time, whatever its cause


def conclude(
    rows: Sequence[Row], devices: Mapping[int, Mapping[str, Any]], *, trusts_idle: bool = True
) -> str:
    """Says whether the host can feed the GPUs, and which pipeline is the fastest.

    `devices` are by the number of GPUs, since a shared batch makes a shorter step.
    """
    eligible = [row for row in rows if standing.can_win(row)]
    too_large = list(dict.fromkeys(r.pipeline for r in rows if r.cache_fits_whole_source is False))
    unfit = f" The whole source is too large for {_listed(too_large)}." if too_large else ""
    if not eligible:
        why = f".{unfit}" if unfit else ": no pipeline was timed with equivalent, well-mixed data."
        return " ".join([f"There is no winner{why}", *_limit(rows)])
    gpus = max(row.gpus for row in eligible)
    ranked = sorted((r for r in eligible if r.gpus == gpus), key=lambda r: -(r.samples_per_s or 0))
    unrun = [r.pipeline for r in rows if (r.gpus, r.status) == (gpus, "skipped")]
    unrun = [name for name in unrun if name != SYNTHETIC]
    caveat = unfit + (f" That leaves out {', '.join(unrun)}, which did not run." if unrun else "")
    device = devices[gpus]
    of_group = partial(_of_group, rows=rows, shows_idle=trusts_idle and device.get("step_ms") != 0)
    said = []
    if device["kind"] == "emulated":
        said += [_on_emulated(ranked, device["step_ms"]), *_winners(ranked, of_group)]
    else:
        where = plural(gpus, UNITS[device["kind"]])
        for name, framework in FOR_MODELS.items():
            if own := [row for row in ranked if row.framework == name]:
                said += [_on_real(own, f"{framework.title} on {where}"), *_winners(own, of_group)]
    if len(ranked) == 1:
        said.append("There is no winner, since no other pipeline can be ranked against it.")
    return " ".join([*said, *_limit(rows)]) + caveat


def _limit(rows: Sequence[Row]) -> Iterator[str]:
    """Yields the limit of the fastest row that has one, on the most GPUs."""
    row = max(rows, key=lambda r: (bool(r.limit), r.gpus, r.samples_per_s or 0), default=None)
    if row and row.limit:
        yield limit.sentence(label_with_count(row, rows), row.limit)


def _on_emulated(ranked: Sequence[Row], step_ms: float) -> str:
    best, gpus = ranked[0], plural(ranked[0].gpus, "emulated GPU")
    hosts = len({replica["host"] for replica in best.replicas})
    host = f"these {hosts} hosts" if hosts > 1 else "this host"
    if not step_ms:
        return f"Flat out, {host} can deliver up to {best.samples_per_s:,.0f} samples/s to {gpus}."
    target = f"{gpus} at a {step_ms:.4g} ms step"
    if not (fed := [row for row in ranked if not row.input_bound]):
        return f"No pipeline that ran lets {host} feed {target}."
    if (fed[0].idle_fraction or 0) >= _UNFED_FROM:
        return (
            f"Input does not hold back {target}, but {host} is slow to start each step, from other "
            "load, too few cores or a very short step."
        )
    return f"{host.capitalize()} can feed {target}{_only_if_cached(fed, ranked)}."


def _on_real(ranked: Sequence[Row], where: str) -> str:
    if not (fed := [row for row in ranked if not row.input_bound]):
        return f"No pipeline that ran keeps up with {where}."
    return f"This host can feed {where}{_only_if_cached(fed, ranked)}."


def _only_if_cached(fed: Sequence[Row], ranked: Sequence[Row]) -> str:
    needs_one = all(map(standing.is_cached, fed)) and not all(map(standing.is_cached, ranked))
    return ", but only from a cache" if needs_one else ""


def _winners(ranked: Sequence[Row], of_group: Callable[[Sequence[Row]], str]) -> Iterator[str]:
    """Yields who won. A cache spares work that others do in each epoch, so it ranks apart."""
    cached = [row for row in ranked if standing.is_cached(row)]
    uncached = [row for row in ranked if not standing.is_cached(row)]
    if cached and uncached:
        yield f"Without a cache, {of_group(uncached)}. With a cache, {of_group(cached)}."
    else:
        yield f"{of_group(ranked)}."
    if ranked[0].straggler:
        yield f"There, {straggling_ranks(ranked[0])} holds up the rest."


def _of_group(ranked: Sequence[Row], rows: Sequence[Row], *, shows_idle: bool) -> str:
    def lead(other: Row, place: str) -> str:
        if _tie(best, other):
            return f"within the noise of {label(other, rows)}{place}"
        times = (best.samples_per_s or 0) / (other.samples_per_s or 1)
        return f"{times:,.{2 if times < 10 else 0}f} times as fast as {label(other, rows)}{place}"

    best = ranked[0]
    leaders = [*takewhile(lambda r: _tie(best, r) and r.input_bound == best.input_bound, ranked)]
    behind, names = ranked[len(leaders) :], _listed([label(row, rows) for row in leaders])
    figures = f"{best.samples_per_s:,.0f} samples/s"
    figures += f" and {best.idle_fraction:.1%} idle" if shows_idle else ""
    if not behind:
        return f"{names} {'tie, at up to' if leaders[1:] else 'gives'} {figures}"
    alone = "leads, at" if _tie(best, behind[0]) else "is the fastest, at"
    won = f"{names} {'tie for fastest, at up to' if leaders[1:] else alone} {figures}"
    if len(behind) == 1:
        return f"{won}: {lead(behind[0], '')}"
    return f"{won}: {lead(behind[0], ', the runner-up')}, and {lead(behind[-1], ', the slowest')}"


def _tie(first: Row, second: Row) -> bool:
    one, other = ([each["samples_per_s"] for each in row.repeats] for row in (first, second))
    return is_tie(one, other)


def _listed(names: Sequence[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
