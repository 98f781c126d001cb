"""A Subject is one thing that a result timed, with the figures by which two runs are compared."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from feedbench.errors import FeedbenchError
from feedbench.report import table, trace_result
from feedbench.report.ceiling_result import CeilingResult
from feedbench.report.profile.result import ProfileResult
from feedbench.report.result import SYNTHETIC, Result
from feedbench.report.stored import AnyResult
from feedbench.report.trace_result import TraceResult
from feedbench.report.tune_result import Tuning

_PARTS_OF_A_RUN = 8


@dataclass(frozen=True)
class Figure:
    value: float
    samples: Sequence[float] = ()  # which show its spread
    is_repeated: bool = False  # whether they are from separate processes, or parts of one run


@dataclass(frozen=True)
class Subject:
    name: str
    status: str = "ok"
    rate: Figure | None = None
    idle: Figure | None = None
    memory_bytes: int | None = None
    cache_bytes: int | None = None
    first_step: Figure | None = None
    idle_method: str | None = None
    findings: frozenset[str] = field(default_factory=frozenset)
    is_ceiling: bool = False  # it has no input, so its change is the model's or the machine's


@dataclass(frozen=True)
class Measured:
    unit: str  # of the rates
    idle_name: str
    subjects: Sequence[Subject]


def of(result: AnyResult) -> Measured:
    match result:
        case Result():
            return Measured("samples/s", "idle", list(_of_rows(result)))
        case CeilingResult():
            return Measured("samples/s", "idle", list(_of_ceiling(result)))
        case Tuning():
            return Measured("samples/s", "idle", [_of_tuning(result)])
        case ProfileResult():
            return Measured("steps/s", "input wait", list(_of_profile(result)))
        case TraceResult():
            return Measured("steps/s", "idle", list(_of_trace(result)))
    raise FeedbenchError(
        f"`feedbench {result.command}` times nothing, so its results have no diff. Use those of "
        "compare, cache, profile, trace, tune or ceiling."
    )


def _single(value: float | None) -> Figure | None:
    return None if value is None else Figure(value)


def _of_rows(result: Result) -> Iterator[Subject]:
    for row in result.rows:
        figures = {}
        for key in ("samples_per_s", "idle_fraction", "first_step_s"):
            if (mean := getattr(row, key)) is not None:
                samples = [repeat[key] for repeat in row.repeats]
                figures[key] = Figure(mean, samples, is_repeated=len(samples) > 1)
        own = (f for f in result.findings if (f.pipeline, f.gpus) == (row.pipeline, row.gpus))
        yield Subject(
            f"{table.label(row, result.rows)} on {row.gpus}",
            row.status,
            figures.get("samples_per_s"),
            None if result.device["step_ms"] == 0 else figures.get("idle_fraction"),
            row.peak_memory_bytes,
            row.cache_bytes_by_epoch[0] if row.cache_bytes_by_epoch else None,
            figures.get("first_step_s"),
            row.idle_method,
            frozenset(finding.code for finding in own),
            is_ceiling=row.pipeline == SYNTHETIC,
        )


def _of_ceiling(result: CeilingResult) -> Iterator[Subject]:
    for number, row in enumerate(result.rows):
        rates = [1000 * row.batch_size / ms for ms in row.rounds_ms]
        yield Subject(
            row.label,
            row.status,
            Figure(row.samples_per_s, rates) if row.samples_per_s else None,
            memory_bytes=row.extra_memory_bytes,
            first_step=_single(row.first_step.total_s if row.first_step else None),
            findings=frozenset(each.code for each in result.findings if each.row == number),
        )


def _of_tuning(tuning: Tuning) -> Subject:
    name = "the chosen setting"
    if not (choice := tuning.choice):
        return Subject(name, "failed")
    rate, idle = Figure(choice.samples_per_s), _single(choice.idle_fraction)
    return Subject(name, "ok", rate, idle, choice.peak_memory_bytes, choice.cache_bytes)


def _of_profile(result: ProfileResult) -> Iterator[Subject]:
    status = "failed" if result.exit_status else "ok"
    timed = [rank for rank in result.ranks if rank["loop_s"] and rank["steps"] > 1]
    if not timed:
        yield Subject("rank 0", "failed" if result.exit_status else "not timed")
    for rank in timed:
        course = rank.get("timeline") or {"steps": [], "ms": []}
        own = (
            each for each in result.findings if rank["rank"] in (each["ranks"] or [rank["rank"]])
        )
        yield Subject(
            f"rank {rank['rank']}",
            status,
            Figure((rank["steps"] - 1) / rank["loop_s"], _rates(course["steps"], course["ms"])),
            _single(rank["input_wait_fraction"]),
            result.memory["peak_bytes"] if result.memory and rank is timed[0] else None,
            first_step=Figure(rank["seconds"]["first_step"]),
            findings=frozenset(each["code"] for each in own),
        )


def _of_trace(result: TraceResult) -> Iterator[Subject]:
    for gpu in result.gpus:
        spans_ms = [step["span_us"] / 1000 for step in gpu["steps"] if step["step"] is not None]
        rate = None
        if sum(spans_ms):
            rate = Figure(
                1000 * len(spans_ms) / sum(spans_ms), _rates([1] * len(spans_ms), spans_ms)
            )
        place = gpu["rank"], gpu["device"]
        own = (each for each in result.findings if (each["rank"], each["device"]) == place)
        yield Subject(
            trace_result.label(gpu, result.gpus),
            rate=rate,
            idle=Figure(gpu["idle_fraction"]),
            findings=frozenset(each["code"] for each in own),
        )


def _rates(steps: Sequence[int], ms: Sequence[float]) -> list[float]:
    """In a few long parts, since neighbouring steps are too alike to count as samples."""
    if len(steps) < _PARTS_OF_A_RUN:
        return []
    edges = [len(steps) * part // _PARTS_OF_A_RUN for part in range(_PARTS_OF_A_RUN + 1)]
    parts = [slice(start, end) for start, end in pairwise(edges)]
    return [1000 * sum(steps[part]) / sum(ms[part]) for part in parts if sum(ms[part])]
