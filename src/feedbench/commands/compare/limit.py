"""Decides whether latency, bandwidth or CPU holds back a row that reads from object storage.

It sets the row's rate against that of reading alone, with as many requests in flight and with more.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from feedbench.commands.compare.result import Limit, Reading, Row
from feedbench.units import plural, size_text

_APART = 1.5  # how many times as fast one rate must be for another cause to lie between them
_GAIN = 1.3  # how many times as fast more requests must read to have helped
# Python runs a client on about one core. Between these, a busy host may have held that back.
_LITTLE_CPU, _ALL_CPU = 0.4, 0.75
_MOST_CORES = 0.6  # of those that a row could use


class Load(NamedTuple):
    """What a row does on one host, whose replicas share a link."""

    samples_per_s: float
    needed_per_s: float  # to keep up
    replicas: int
    in_flight: int  # the requests of them all
    cores_busy: float
    cores: int  # that its threads or workers could use


def limit_of(load: Load, readings: Sequence[Reading]) -> Limit:
    """Returns a row's limit. `readings` are with rising numbers of requests, from 1."""
    rate, in_flight = load.samples_per_s, load.in_flight
    own = [each for each in readings if each.in_flight <= in_flight][-1]
    best = max(readings, key=lambda each: each.samples_per_s)
    cores = rate * own.cores_busy / own.samples_per_s
    alone = f"reading alone gives {_figures(own)}"
    unclear = Limit("unclear", alone, in_flight, cores)
    if own.samples_per_s >= _APART * rate:
        busy = f"{load.cores_busy:.1f} of {plural(load.cores, 'core')} busy"
        fills_python = cores >= _LITTLE_CPU and load.cores_busy >= _ALL_CPU
        if load.cores_busy < _MOST_CORES * load.cores and not fills_python:
            return replace(unclear, evidence=f"{alone}, yet it keeps only {busy}")
        share = f", {cores:.1f} of them reading" if cores >= _LITTLE_CPU else ""
        return replace(unclear, kind="cpu", evidence=f"it keeps {busy}{share}, and {alone}")
    if rate >= _APART * own.samples_per_s:
        return replace(unclear, evidence=f"it outruns reading alone, at {_figures(own)}")
    if best.in_flight > in_flight and best.samples_per_s >= _GAIN * max(rate, own.samples_per_s):
        enough = min(_APART * load.needed_per_s, best.samples_per_s / _GAIN**0.5)
        more = next(r for r in readings if r.in_flight > in_flight and r.samples_per_s >= enough)
        evidence = f"{alone}, and {more.samples_per_s:,.0f} with {more.in_flight}"
        return Limit("latency", evidence, in_flight, cores, -(-more.in_flight // load.replicas))
    most = readings[-1].in_flight
    fewer = (each.samples_per_s for each in readings if 2 * each.in_flight <= most)
    if best.samples_per_s >= _GAIN * max(fewer, default=0):
        return replace(unclear, evidence=f"{alone}, and too few more were tried")
    flat = (
        f"reading alone gives at most {best.samples_per_s:,.0f} samples/s "
        f"({size_text(best.bytes_per_s)}/s) with up to {most} requests in flight"
    )
    if best.cores_busy <= _LITTLE_CPU:
        return replace(unclear, kind="bandwidth", evidence=flat)
    kind = "cpu" if best.cores_busy >= _ALL_CPU else "unclear"
    return replace(unclear, kind=kind, evidence=f"{flat}, on {best.cores_busy:.1f} cores")


def sentence(name: str, limit: Limit) -> str:
    if limit.kind == "unclear":
        return f"What limits {name} is unclear: {limit.evidence}."
    return f"The limit of {name} is {limit.kind.replace('cpu', 'CPU')}: {limit.evidence}."


def fix(row: Row, *, may_cache: bool) -> str | None:
    """Returns the remedy for a row whose limit is, or may be, in its reading, or else None."""
    if not (limit := row.limit):
        return None
    cache = ", or read each sample once, as fast_cached does." if may_cache else "."
    if limit.kind == "latency":
        return f"Keep more requests in flight: set requests={limit.requests}."
    if limit.kind == "bandwidth":
        return f"More requests would not help. Store smaller images, or use a faster link{cache}"
    if limit.kind == "unclear":
        return f"Let `feedbench tune` search its threads and requests{cache}"
    if limit.reading_cores < _LITTLE_CPU:
        return None
    if row.settings.get("shuffle_buffer"):
        return f"Reading takes much CPU. Add cores and workers{cache}"
    return f"A request for each sample takes much CPU. Stream the samples from shards{cache}"


def _figures(reading: Reading) -> str:
    requests = plural(reading.in_flight, "request")
    return f"{reading.samples_per_s:,.0f} samples/s with {requests} in flight"
