"""Tells how two runs differ beyond their work, which may explain a change in what they measured."""

from collections.abc import Iterator

from feedbench.commands.ceiling.result import CeilingResult
from feedbench.commands.compare.result import Result
from feedbench.commands.profile.result import ProfileResult
from feedbench.commands.trace.result import TraceResult, working
from feedbench.commands.tune.result import Tuning
from feedbench.commands.tune.script.result import ScriptTuning
from feedbench.report.result import BaseResult
from feedbench.results.diff.work import Traits, changed
from feedbench.units import size_text


def warnings(old: BaseResult, new: BaseResult) -> Iterator[str]:
    for topic, traits_of in (("machine", _machine), ("method", _method)):
        if differences := _differences(traits_of(old), traits_of(new)):
            yield f"The {topic} differs, which may be why the figures do: {differences}."
    loops = {"hands_over_in_step" in each.run for each in (old, new) if isinstance(each, Result)}
    if len(loops) > 1:
        yield (
            "One run is from a release that charged prefetching pipelines for fetching each batch, "
            "so it shows them as slower. Repeat that run with this release."
        )
    for age, result in (("old", old), ("new", new)):
        if isinstance(result, Result | CeilingResult) and not result.run["finished"]:
            yield f"The {age} run did not finish."
        if isinstance(result, Result | CeilingResult) and result.run.get("host_was_busy"):
            yield f"Other programs took cores from the {age} run, so its figures are too low."
        if isinstance(result, Tuning | ScriptTuning) and result.run["stopped_by"]:
            yield f"The {age} search was cut short, so a better setting may not have been tried."


def notes(old: BaseResult, new: BaseResult) -> Iterator[str]:
    """Yields the differences that may well be what is being tested."""
    if differences := _differences(_versions(old), _versions(new)):
        yield f"Versions: {differences}."
    if differences := _differences(_paths(old), _paths(new)):
        yield f"Paths: {differences}."
    if isinstance(old, Tuning) and isinstance(new, Tuning) and old.choice and new.choice:
        before, now = old.choice.pipeline, new.choice.pipeline
        yield f"Both chose {now}." if before == now else f"The choice went from {before} to {now}."
    if isinstance(old, Result) and isinstance(new, Result):
        settings = {(row.pipeline, row.gpus): row.settings for row in old.rows}
        for row in new.rows:
            if others := _differences(settings.get((row.pipeline, row.gpus), {}), row.settings):
                yield f"Settings of {row.pipeline} on {row.gpus}: {others}."


def _differences(old: Traits, new: Traits) -> str:
    return "; ".join(changed(old, new))


def _paths(result: BaseResult) -> Traits:
    return {"data": result.workload["data"]} if isinstance(result, Result | Tuning) else {}


def _versions(result: BaseResult) -> Traits:
    return dict(getattr(result, "machine", {}).get("versions", {}))


def _machine(result: BaseResult) -> Traits:
    if isinstance(result, TraceResult):
        return {"GPU": ", ".join(sorted({str(gpu["name"]) for gpu in working(result.gpus)}))}
    machine = vars(result)["machine"]
    traits = {
        "CPU": machine["cpu"],
        "usable cores": machine["usable_cores"],
        "memory": size_text(round(machine["memory_bytes"], -9)),
        "GPUs": ", ".join(str(gpu["name"]) for gpu in machine["gpus"]),
        "system": machine["platform"].partition("-")[0],
    }
    if isinstance(result, Result):
        traits["hosts"] = len(set(result.run.get("hosts", []))) or 1
    if isinstance(result, CeilingResult):
        traits |= {row.device: row.device_name for row in result.rows if row.opencl_platform}
    if isinstance(result, ProfileResult):
        names = {str(rank["device"]["name"]) for rank in result.ranks if rank["device"]}
        traits["GPU in use"] = ", ".join(sorted(names))
    return traits


def _method(result: BaseResult) -> Traits:
    if not isinstance(result, Result):
        return {}
    traits = {f"an epoch on {epoch['gpus']}": epoch["extent"] for epoch in result.epochs}
    methods = sorted({row.idle_method for row in result.rows if row.idle_method})
    return traits | ({"idle method": ", ".join(methods)} if methods else {})
