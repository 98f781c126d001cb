"""Says what a comparison ran, on what, and how."""

from collections.abc import Iterator, Mapping
from typing import Any

from feedbench.commands.compare import labels
from feedbench.commands.compare.result import Result
from feedbench.frameworks import FOR_MODELS
from feedbench.units import plural

_MOST_HOSTS_NAMED = 4
_WITHOUT = {
    "pss": "memory is RSS, which counts a shared page in each process and so reads high",
    "disk_reads": "reads from disk are not counted",
    "file_reads": "reads of the source's files are not counted",
}


def banner(device: Mapping[str, Any], machine: Mapping[str, Any]) -> str:
    """Returns the line that says which device ran, and must go with all of its figures."""
    if device["kind"] == "cpu":
        return "Device: cpu. The real model trains on the cores that the pipeline also needs."
    if device["kind"] == "cuda":
        names = sorted({str(gpu["name"]) for gpu in machine["gpus"]})
        return f"Device: cuda ({', '.join(names)})."
    step = f"a {device['step_ms']:.4g} ms wait ({device['step_origin']})"
    if not device["step_ms"]:
        step = "0 ms, so the pipelines run flat out"
    why = f" {device['fallback']}" if device.get("fallback") else ""
    return f"EMULATED GPUs: no GPU is used. The pipelines are real; each step is {step}.{why}"


def system_note(machine: Mapping[str, Any], *used: str) -> Iterator[str]:
    """Yields a note on those of the `used` counters that the system lacks, if any."""
    if lacking := [_WITHOUT[name] for name in used if name in machine.get("lacks", ())]:
        yield f"Without Linux's counters, {'; '.join(lacking)}."


def workload_line(result: Result, *, names_cpu: bool = True) -> str:
    work, machine = result.workload, result.machine
    sharers = "over all replicas" if result.run.get("scaling") == "strong" else "per replica"
    cpu = f"{machine['cpu']}, " if names_cpu else ""
    return (
        f"{work['name']}, batch {work['batch_size']:,} {sharers}, on {work['data']} "
        f"({plural(work['samples'], 'sample')}). "
        f"{cpu}{plural(machine['usable_cores'], 'usable core')}."
    )


def method(result: Result) -> Iterator[str]:
    yield from arrangement(result)
    of_caches = result.command == "cache"
    yield from system_note(result.machine, "pss", "file_reads" if of_caches else "disk_reads")
    for epoch in result.epochs:
        extent = {"whole": "", "tiled": " (the data, repeated)", "subset": " (a subset)"}
        timed = epoch["timed_epochs"]
        runs = f"runs {timed + 1} epochs" if of_caches else f"times {timed} or more such epochs"
        yield (
            f"With {plural(epoch['gpus'], labels.UNITS[result.device['kind']])}, an epoch is "
            f"{plural(epoch['samples'], 'sample')}{extent[epoch['extent']]} in "
            f"{plural(epoch['steps'], 'step')}. Each row {runs}."
        )
    if any(row.pipeline.startswith("datasets") for row in result.rows):
        yield "The datasets pipelines are tf.data."
    if result.workload.get("jpeg_decoder") == "kernel":
        yield "feedbench's own code decodes and resizes images with its native kernel."
    methods = sorted({row.idle_method for row in result.rows if row.idle_method})
    if repeats := max((len(row.repeats) for row in result.rows), default=0):
        spread = "; times are their means" if of_caches else "; ± is their standard deviation"
        found = [
            row.pipeline for row in result.rows if row.cache and row.cache["started"] == "found"
        ]
        but = f" but {', '.join(dict.fromkeys(found))}" if found else ""
        start = f", with every cache{but} empty at the start"
        ahead = f" Steps in flight: {n}." if (n := result.device["in_flight"]) > 1 else ""
        has_caches = any(row.cache or any(row.cache_bytes_by_epoch) for row in result.rows)
        yield (
            f"{plural(repeats, 'repeat')}{start if has_caches else ''}"
            f"{spread if repeats > 1 else ''}. Idle method: {', '.join(methods)}.{ahead}"
        )


def arrangement(result: Result) -> Iterator[str]:
    run = result.run
    if engine := run.get("engine"):
        hosts = list(dict.fromkeys(run["hosts"]))
        named = ", ".join(hosts) if len(hosts) <= _MOST_HOSTS_NAMED else plural(len(hosts), "host")
        yield f"{plural(len(run['hosts']), 'rank')} under {engine}, on {named}."
    elif framework := run.get("framework"):
        yield f"Every pipeline feeds {FOR_MODELS[framework].title}'s model."
    if run.get("xla") and result.device["kind"] != "emulated":
        yield "TensorFlow's step is compiled with XLA."
    if any(row.handover_ms is not None for row in result.rows):
        yield "The other framework's batches cross through DLPack, which counts as input time."
    for name, python in run.get("pythons", {}).items():
        yield f"{FOR_MODELS[name].title} {python['versions'][name] or ''} runs in {python['path']}."
    if run.get("scaling") == "strong" and result.device["step_ms"]:
        yield "That step is for one GPU. On N, it is assumed to be N times as short."
