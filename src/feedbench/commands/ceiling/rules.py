"""The conclusion of `ceiling`, and its findings about slow first steps."""

from collections.abc import Sequence

from feedbench.commands.ceiling import autotuning, crossover
from feedbench.commands.ceiling.rows import CeilingRow, FirstStep
from feedbench.report.finding import Finding
from feedbench.timing.metrics import INPUT_BOUND_FROM
from feedbench.units import three_digits, time_text

_SLOW_BY_S, _SLOW_BY_TIMES = 1.0, 5.0


def is_slow(first: FirstStep) -> bool:
    return first.total_s >= max(first.step_s + _SLOW_BY_S, first.step_s * _SLOW_BY_TIMES)


def findings(rows: Sequence[CeilingRow]) -> list[Finding]:
    """Returns a finding for each row whose first step is far slower than its later ones."""
    return [
        Finding("slow-first-step", _evidence(row, first), _fix(row, first, rows), row=number)
        for number, row in enumerate(rows)
        if (first := row.first_step) and is_slow(first)
    ]


def verdict(row: CeilingRow) -> str:
    """Says how long a row's first step takes, and whether its input is to blame."""
    first = row.first_step
    assert first is not None
    part, seconds = _largest(first)
    cause = f"{_title(row, part)} ({time_text(seconds)})"
    whole = f"{row.label}: the first step takes {time_text(first.total_s)}"
    if first.input_s is None:
        return f"{whole} without its input. Its largest part is {cause}."
    name, share = first.input_pipeline, first.input_s / first.total_s
    cost = f"{time_text(first.input_s)} of that ({f'{share:.0%}' if share >= 0.01 else 'under 1%'})"
    if part == "input":
        return f"{whole}. {name} is to blame: it takes {cost}."
    blame = "only partly to blame" if share >= INPUT_BOUND_FROM else "not to blame"
    return f"{whole}. {name} is {blame}: it takes {cost}. The largest part is {cause}."


def _largest(first: FirstStep) -> tuple[str, float]:
    parts = {"build": first.build_s, "compile": first.compile_s, "step": first.step_s}
    return max((parts | {"input": first.input_s or 0}).items(), key=lambda part: part[1])


def _title(row: CeilingRow, part: str) -> str:
    if part != "compile":
        titles = {"build": "building the model", "input": "getting the first batch"}
        return titles.get(part, "the model's own work, which every later step repeats")
    if row.on_opencl:
        return "generating and compiling kernels"
    causes = [f"compiling with {row.compiler}"] * row.compiled + ["autotuning"] * bool(row.autotune)
    return " and ".join(causes if row.compiled else [*causes, "setting up kernels"])


def _evidence(row: CeilingRow, first: FirstStep) -> str:
    part, seconds = _largest(first)
    return (
        f"the first step took {time_text(first.total_s)} and later ones {time_text(first.step_s)}; "
        f"{time_text(seconds)} went to {_title(row, part)}"
    )


def _fix(row: CeilingRow, first: FirstStep, rows: Sequence[CeilingRow]) -> str:
    part = _largest(first)[0]
    if part == "input":
        return "Make batches ahead of the step. `feedbench compare` shows which pipeline keeps up."
    if part == "build":
        return "This is paid once a process. Build the model once, outside the loop."
    once = "This is paid once for each input shape, so keep shapes few."
    if row.on_opencl:
        return f"{once} Compiled kernels are kept, so a later run only generates them again."
    if (other := autotuning.untuned(row, rows)) and (without := other.first_step):
        return (
            f"{once} Without autotuning, that part took {time_text(without.compile_s)} and "
            f"later steps {time_text(without.step_s)}."
        )
    if row.autotune:
        return f"{once} --autotune on,off shows what autotuning costs and gains."
    return f"{once} For a short run, do not compile." if row.compiled else once


def conclude(rows: Sequence[CeilingRow]) -> str:
    """Says what rate a pipeline must deliver for each model, and why a first step is slow."""
    if not (measured := [row for row in rows if row.status == "ok"]):
        return "Nothing was measured."
    lines, verdicts = [], []
    for workload in dict.fromkeys(row.workload for row in measured):
        own = [row for row in measured if row.workload == workload]
        best = max(own, key=lambda row: row.samples_per_s or 0)
        rate = three_digits(best.samples_per_s)
        lines.append(f"{best.label}: a pipeline must deliver {rate} samples/s to keep up.")
        for framework in dict.fromkeys(row.framework for row in own):
            firsts = [row for row in own if row.framework == framework]
            # A GPU's first step is the one that people ask about.
            slowest = max(firsts, key=lambda row: (row.on_gpu, _first_step_s(row)))
            verdicts.append(verdict(slowest))
    lines += [*crossover.sentences(rows), *autotuning.sentences(rows)]
    if all(row.device == "cpu" for row in measured):
        verdicts.append(
            "No GPU was measured. There, a first step also pays for cuDNN's autotuning."
        )
    return "\n".join([*lines, *verdicts])


def _first_step_s(row: CeilingRow) -> float:
    return row.first_step.total_s if row.first_step else 0
