"""Makes the tables of a comparison's rows."""

import statistics
from collections.abc import Iterator, Sequence
from functools import partial

from feedbench.commands.compare import labels, standing
from feedbench.commands.compare.result import SYNTHETIC, Result, Row
from feedbench.report.page import Block, Paragraph
from feedbench.report.table import Cell, Column, Table, Tone
from feedbench.units import number, plural, three_digits

_NONE = "-"
_STATUS_TONES: dict[str, Tone] = {"different": "bad", "failed": "bad", "skipped": "doubtful"}


def summary(result: Result) -> Table:
    """Returns a line for each pipeline on the most GPUs that were timed, the fastest first."""
    counts = sorted({row.gpus for row in result.rows if row.repeats}) or [1]
    rows = _in_order([row for row in result.rows if row.gpus == counts[-1]], result)
    unit = labels.UNITS[result.device["kind"]]
    idle = [] if result.device["step_ms"] == 0 else [_idle(result, gpus) for gpus in counts]
    is_pair = len(counts) == 2  # with more, the idle times show the scaling, and take its room
    any_streams = any(row.settings.get("shuffle_buffer") for row in rows)
    optional: list[Column[Row]] = [
        *idle,
        ("% of\nceiling", lambda row: number(row.ceiling_share, 100, 0)),
        ("scaling\n%", lambda row: number(row.scaling_efficiency if is_pair else None, 100, 0)),
        ("mixing", lambda row: number(row.mixing if any_streams else None, 1, 2)),
        ("cache", lambda row: "yes" if standing.is_cached(row) else _NONE),
        ("check", check),
        ("verdict", lambda row: _verdict(row, result)),
    ]
    columns: list[Column[Row]] = [(f"samples/s on\n{plural(counts[-1], unit)}", rate)]
    columns += [each for each in optional if any(each[1](row) != _NONE for row in rows)]
    name = "pipeline", partial(labels.described_label, rows=result.rows)
    return Table.of(rows, [name], columns, tone=_tone, group=partial(_section, result=result))


def _in_order(rows: Sequence[Row], result: Result) -> list[Row]:
    """Sorts by speed, with the ceiling on top, and wrong data last however fast it came."""

    def place(row: Row) -> tuple[str, bool, bool, float]:
        speed = row.samples_per_s or 0
        return _section(row, result), row.status != "ok", row.pipeline != SYNTHETIC, -speed

    return sorted(rows, key=place)


def _section(row: Row, result: Result) -> str:
    return "" if result.device["kind"] == "emulated" else row.framework or ""


def _idle(result: Result, gpus: int) -> Column[Row]:
    there = {(row.pipeline, row.framework): row for row in result.rows if row.gpus == gpus}

    def cell(row: Row) -> str:
        found = there.get((row.pipeline, row.framework))
        return number(found.idle_fraction if found else None, 100, 1)

    return f"idle %\n{labels.counted(gpus, result)}", cell


def _verdict(row: Row, result: Result) -> Cell | str:
    """Returns the verdict from the findings, since those are in the files of every release."""
    codes = {f.code for f in result.findings if (f.pipeline, f.gpus) == (row.pipeline, row.gpus)}
    for code in ("input-bound", "straggler"):
        if code in codes:
            return Cell(code, "doubtful")
    is_judged = row.status == "ok" and row.pipeline != SYNTHETIC and result.device["step_ms"] != 0
    return Cell("keeps up", "good") if is_judged else _NONE


def rates(result: Result) -> Table:
    """Returns the table of every row's speed, idle time, memory and check."""
    emulated, flat_out = result.device["kind"] == "emulated", result.device["step_ms"] == 0
    speed: list[Column[Row]] = [
        ("samples/s", rate),
        ("idle\n%", lambda row: "-" if flat_out else number(row.idle_fraction, 100, 1)),
        ("% of\nceiling", lambda row: number(row.ceiling_share, 100, 0)),
        ("p50\nms", lambda row: three_digits(row.step_p50_ms)),
        ("p99\nms", lambda row: three_digits(row.step_p99_ms)),
    ]
    rest: list[Column[Row]] = [
        ("first\nstep s", lambda row: number(row.first_step_s, 1, 2)),
        ("peak\nMB", lambda row: number(row.peak_memory_bytes, 1e-6, 0)),
        (
            "input\nscaling" if emulated else "scaling",
            lambda row: "-" if row.gpus == 1 else number(row.scaling_efficiency, 100, 0, "%"),
        ),
        ("check", check),
        ("check\nloss", lambda row: number(row.check_loss, 1, 3)),
    ]
    if any(row.handover_ms is not None for row in result.rows):
        rest.insert(0, ("DLPack\nms", lambda row: number(row.handover_ms, 1, 2)))
    return _of_rows(result, result.rows, speed + rest)


def rate(row: Row) -> str:
    if not row.samples_per_s:
        return "-"
    mean = number(row.samples_per_s, 1, 0 if row.samples_per_s >= 100 else 1)
    if row.samples_per_s_stdev is None:
        return mean
    spread = 100 * row.samples_per_s_stdev / row.samples_per_s
    return f"{mean} ±{spread:.1f}%" if spread < 9.95 else f"{mean}  ±{spread:.0f}%"


def check(row: Row) -> Cell | str:
    """Returns what the equivalence check made of a row."""
    if row.status != "ok":
        return Cell(row.status, _STATUS_TONES[row.status])
    return _NONE if row.pipeline == SYNTHETIC else "same"


def on_gpus(result: Result) -> Iterator[Block]:
    """Yields the table of what the GPUs did in a cuda run, and its legend."""

    def of_kernels(heading: str, key: str) -> Column[Row]:
        return heading, lambda row: number(row.kernels[key] if row.kernels else None, 1, 2)

    def stamped_idle(row: Row) -> float | None:
        return row.kernels["stamped_idle_fraction"] if row.kernels else row.idle_fraction

    def mean(row: Row, key: str) -> float | None:
        values = [gpu[key] for gpu in row.nvml if gpu[key] is not None]
        return statistics.fmean(values) if values else None

    if not (rows := [row for row in result.rows if row.kernels or row.nvml]):
        return
    columns: list[Column[Row]] = [
        of_kernels("compute\nms", "compute_ms"),
        of_kernels("copies\nms", "copy_ms"),
        of_kernels("decode\nms", "decoding_ms"),
        of_kernels("comm.\nms", "communication_ms"),
        of_kernels("nothing\nms", "idle_ms"),
        ("stamps\nidle %", lambda row: number(stamped_idle(row), 100, 1)),
        ("NVML\nutil. %", lambda row: number(mean(row, "utilisation"), 100, 0)),
        ("SM\nMHz", lambda row: number(mean(row, "sm_clock_mhz"), 1, 0)),
    ]
    yield _of_rows(result, rows, columns)
    yield Paragraph(
        "On the GPUs. Times are for a step of the profiled window. 'stamps' is idle time by CUDA "
        "events or host stamps, which count a whole step as busy."
    )


def scaling(result: Result) -> Iterator[Block]:
    """Yields the table of what more GPUs gained and where the rest went, and its legend."""

    def loss(name: str) -> Column[Row]:
        return f"lost to\n{name}", lambda row: number((row.scaling_loss or {})[name], 100, 0)

    if not (rows := [row for row in result.rows if row.scaling_loss]):
        return
    columns: list[Column[Row]] = [
        ("speed-\nup", lambda row: number(row.speedup, 1, 2, "x")),
        ("efficiency\n%", lambda row: number(row.scaling_efficiency, 100, 0)),
        *map(loss, ("input", "straggler", "exchange", "other")),
    ]
    if any(row.most_gpus_fed for row in rows):
        columns.append(("GPUs fed,\nat most", lambda row: number(row.most_gpus_fed, 1, 1)))
    yield _of_rows(result, rows, columns)
    yield Paragraph(_scaling_legend(result))


def _scaling_legend(result: Result) -> str:
    kind = f"{result.run.get('scaling', 'weak')} scaling".capitalize()
    if result.device["kind"] == "emulated":
        kind = f"{kind} of input"
    text = f"{kind}, against one replica. Efficiency and the losses add up to 100% of wall time."
    if any(None in row.scaling_loss.values() for row in result.rows if row.scaling_loss):
        text += " A dash was not measured."
    if any(row.most_gpus_fed for row in result.rows):
        text += (
            " GPUs fed is for one host: what an input-bound row's rate is enough for, and for the "
            "others what their loaders could deliver flat out."
        )
    return text


def _of_rows(result: Result, rows: Sequence[Row], figures: Sequence[Column[Row]]) -> Table:
    count = {"emulated": "emul.\nGPUs", "cuda": "GPUs", "cpu": "CPU\nrepl."}[result.device["kind"]]
    name = "pipeline", partial(labels.label, rows=result.rows)
    columns: list[Column[Row]] = [(count, lambda row: str(row.gpus)), *figures]
    return Table.of(rows, [name], columns, keys=2, tone=_tone, group=lambda row: row.gpus)


def _tone(row: Row) -> Tone:
    return "minor" if row.pipeline == SYNTHETIC else ""
