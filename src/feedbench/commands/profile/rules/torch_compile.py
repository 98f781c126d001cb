"""`recompilation`: torch.compile keeps compiling a function that it has compiled before."""

from collections.abc import Iterator

from feedbench.commands.profile.records.processes import Process, Run
from feedbench.commands.profile.rules.outcomes import WORTH_REPORTING, site_keys
from feedbench.probe.facts import TORCH_COMPILES, TorchCompileFacts
from feedbench.report.finding import Finding
from feedbench.units import plural, time_text

# One makes a size dynamic, and another may serve a last batch of one sample.
_REPEATED = 3
_RESUMED = "torch_dynamo_resume_in_"  # starts the name of the part after a break in the graph

_FOR_SHAPES = (
    "Pad batches to a few fixed shapes, or declare the dimension that varies with "
    "`torch._dynamo.mark_dynamic` or `torch.compile(..., dynamic=True)`.",
    "Padding adds work, and needs a mask where it would change the loss. Kernels for dynamic "
    "shapes can be slower.",
)
_FOR_VALUES = (
    "Pass a number that changes as a tensor, and keep other changing Python values out of the "
    "compiled function. `TORCH_LOGS=recompiles` prints every guard that fails.",
    "A branch on a tensor's value breaks the graph, and what moves out of the function runs "
    "uncompiled.",
)


def rule(run: Run) -> Iterator[Finding]:
    # Ranks compile alike and at once, so the worst stands for all.
    found = [each for process in run.ranks if (each := _of(process, len(run.ranks) > 1))]
    if found:
        yield max(found, key=lambda each: each.seconds_lost or 0)


def _of(process: Process, among_ranks: bool) -> Finding | None:
    since = process.first_step and process.first_step.ended

    def late(function: TorchCompileFacts) -> list[float]:
        return [seconds for moment, seconds in function["recompiles"] if since and moment >= since]

    functions = process.section(TORCH_COMPILES) or []
    faulty = [each for each in functions if each["limit"] or len(late(each)) >= _REPEATED]
    if not faulty:
        return None
    lost = sum(sum(late(each)) for each in faulty)
    worst = max(faulty, key=lambda each: (each["limit"], sum(late(each))))
    if not worst["limit"] and lost < WORTH_REPORTING * process.loop_s:
        return None
    name = worst["name"]
    if name.startswith(_RESUMED):
        name = name.removeprefix(_RESUMED).rsplit("_at_", 1)[0]
    if times := late(worst):
        evidence = (
            f"torch.compile compiled `{name}` again {plural(len(times), 'time')} after the first "
            f"step, in {time_text(sum(times))}"
        )
    else:
        evidence = f"torch.compile compiled `{name}` again and again by the end of the first step"
    if worst["limit"]:
        evidence += ", and reached its limit, so new cases run uncompiled"
    if len(faulty) > 1:
        evidence += f"; so it went with {plural(len(faulty) - 1, 'other function')}"
    if reason := worst["reason"]:
        evidence += f"; the last guard to fail was `{reason}`"
    fix, side_effects = _FOR_SHAPES if reason and "size" in reason else _FOR_VALUES
    return Finding(
        "recompilation",
        evidence,
        fix,
        side_effects,
        seconds_lost=lost,
        **site_keys(worst["site"]),
        rank=process.rank if among_ranks else None,
    )
