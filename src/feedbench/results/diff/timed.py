"""Takes from any result what it timed, with the figures by which two runs are compared."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from feedbench.commands.ceiling.result import CeilingResult
from feedbench.commands.compare.labels import label
from feedbench.commands.compare.result import SYNTHETIC, Result
from feedbench.commands.profile.result import ProfileResult, rank_names
from feedbench.commands.trace import result as trace_result
from feedbench.commands.trace.result import TraceResult
from feedbench.commands.tune.result import Tuning
from feedbench.commands.tune.script.result import ScriptTuning
from feedbench.errors import FeedbenchError
from feedbench.report.result import BaseResult


@dataclass(frozen=True)
class Figure:
    value: float
    samples: Sequence[float] = ()  # which show its spread
    is_repeated: bool = False  # whether they are from separate processes, or rounds in one


@dataclass(frozen=True)
class TimedRow:
    """A pipeline, a model, a rank or a GPU."""

    name: str
    status: str = "ok"
    rate: Figure | None = None
    idle: Figure | None = None
    memory_bytes: int | None = None
    cache_bytes: int | None = None
    first_step: Figure | None = None
    idle_method: str | None = None
    findings: frozenset[str] = frozenset()
    is_ceiling: bool = False  # it has no input, so its change is the model's or the machine's


@dataclass(frozen=True)
class TimedRun:
    unit: str  # of the rates
    idle_name: str
    rows: Sequence[TimedRow]


def of(result: BaseResult) -> TimedRun:
    match result:
        case Result():
            return TimedRun("samples/s", "idle", list(_of_rows(result)))
        case CeilingResult():
            return TimedRun("samples/s", "idle", list(_of_ceiling(result)))
        case Tuning():
            return TimedRun("samples/s", "idle", [_of_tuning(result)])
        case ScriptTuning():
            return TimedRun("steps/s", "idle", list(_of_script_tuning(result)))
        case ProfileResult():
            return TimedRun("steps/s", "input wait", list(_of_profile(result)))
        case TraceResult():
            return TimedRun("steps/s", "idle", list(_of_trace(result)))
    raise FeedbenchError(
        f"`feedbench {result.command}` times nothing, so its results have no diff. Use those of "
        "compare, cache, profile, trace, tune or ceiling."
    )


def _single(value: float | None) -> Figure | None:
    return None if value is None else Figure(value)


def _of_rows(result: Result) -> Iterator[TimedRow]:
    for row in result.rows:
        figures = {}
        for key in ("samples_per_s", "idle_fraction", "first_step_s"):
            if (mean := getattr(row, key)) is not None:
                samples = [repeat[key] for repeat in row.repeats]
                figures[key] = Figure(mean, samples, is_repeated=len(samples) > 1)
        own = (f for f in result.findings if (f.pipeline, f.gpus) == (row.pipeline, row.gpus))
        yield TimedRow(
            f"{label(row, result.rows)} on {row.gpus}",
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


def _of_ceiling(result: CeilingResult) -> Iterator[TimedRow]:
    for number, row in enumerate(result.rows):
        rates = [1000 * row.batch_size / ms for ms in row.rounds_ms]
        yield TimedRow(
            row.label,
            row.status,
            Figure(row.samples_per_s, rates) if row.samples_per_s else None,
            memory_bytes=row.extra_memory_bytes,
            first_step=_single(row.first_step.total_s if row.first_step else None),
            findings=frozenset(each.code for each in result.findings if each.row == number),
        )


def _of_tuning(tuning: Tuning) -> TimedRow:
    name = "the chosen setting"
    if not (choice := tuning.choice):
        return TimedRow(name, "failed")
    return TimedRow(
        # A rate that no step holds back cannot be set against one that a step does.
        f"{name}, flat out" if choice.idle_fraction is None else name,
        rate=Figure(choice.samples_per_s),
        idle=_single(choice.idle_fraction),
        memory_bytes=choice.peak_memory_bytes,
        cache_bytes=choice.cache_bytes,
        findings=frozenset([] if choice.fed else ["not fed"]),
    )


def _of_script_tuning(tuning: ScriptTuning) -> Iterator[TimedRow]:
    if not tuning.step_s:
        yield TimedRow("the script", "failed" if tuning.run["failure"] else "not timed")
        return
    yield TimedRow("the script", rate=Figure(1 / tuning.step_s))
    yield TimedRow("with its best fix", rate=Figure(tuning.gain / tuning.step_s))
    if tuning.ceiling:
        yield TimedRow("the ceiling", rate=Figure(tuning.ceiling / tuning.step_s), is_ceiling=True)


def _of_profile(result: ProfileResult) -> Iterator[TimedRow]:
    status = "failed" if result.exit_status else "ok"
    named = zip(result.ranks, rank_names(result), strict=True)
    if not (
        timed := [(rank, name) for rank, name in named if rank["loop_s"] and rank["steps"] > 1]
    ):
        yield TimedRow("rank 0", "failed" if result.exit_status else "not timed")
    for place, (rank, name) in enumerate(timed):
        own = (f for f in result.findings if rank["rank"] in f.ranks or not f.ranks)
        yield TimedRow(
            name,
            status,
            Figure((rank["steps"] - 1) / rank["loop_s"]),
            _single(rank["input_wait_fraction"]),
            result.memory["peak_bytes"] if result.memory and not place else None,
            first_step=Figure(rank["seconds"]["first_step"]),
            findings=frozenset(each.code for each in own),
        )


def _of_trace(result: TraceResult) -> Iterator[TimedRow]:
    gpus = trace_result.working(result.gpus)
    for gpu in gpus:
        spans_ms = [step["span_us"] / 1000 for step in gpu["steps"] if step["step"] is not None]
        rate = Figure(1000 * len(spans_ms) / sum(spans_ms)) if sum(spans_ms) else None
        place = gpu["rank"], gpu["device"]
        own = (each for each in result.findings if (each.rank, each.device) == place)
        yield TimedRow(
            trace_result.label(gpu, gpus),
            rate=rate,
            idle=Figure(gpu["idle_fraction"]),
            findings=frozenset(each.code for each in own),
        )
