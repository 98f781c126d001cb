"""Works out a TraceResult from the activity that a trace shows on each GPU."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from feedbench.commands.trace import rules
from feedbench.commands.trace.result import Figures, TraceResult, share
from feedbench.traces import collectives, convolutions, kernels
from feedbench.traces.activity import Activity, Intervals, WorkKind
from feedbench.traces.load import Trace
from feedbench.traces.spool import windows

_GAPS_KEPT, _KERNELS_KEPT, _SLICES = 10, 20, 100


def result(path: Path, reading: Trace) -> TraceResult:
    costs = [_costs(gpu) for gpu in reading.gpus]
    gpus = [_gpu(gpu, own) for gpu, own in zip(reading.gpus, costs, strict=True)]
    every_kernel = _ranked(cost for own in costs for cost in own)
    found, straggler = collectives.straggler(reading.working), None
    if not isinstance(found, str):
        straggler = vars(found) | {"gpu": reading.gpus.index(reading.working[found.gpu])}
    return TraceResult(
        path=str(path),
        files=reading.files,
        world_size=reading.world_size,
        gpus=gpus,
        kernels=every_kernel[:_KERNELS_KEPT],
        convolutions=_convolutions(every_kernel),
        straggler=straggler,
        no_straggler_because=found if isinstance(found, str) else None,
        findings=list(rules.findings(gpus, straggler)),
        warnings=[*reading.warnings, *rules.warnings(gpus)],
        conclusion=rules.conclusion(gpus),
    )


def _gpu(gpu: Activity, costs: list[Figures]) -> Figures:
    steps = kernels.by_step(gpu)
    whole, has_loader = kernels.total(steps), bool(gpu.host.loader)
    return {
        "rank": gpu.rank,
        "device": gpu.device,
        "name": gpu.device_name,
        "file": gpu.file,
        **_times(whole),
        "input_wait_fraction": (
            share(kernels.input_wait_us(gpu), whole.span_us) if has_loader else None
        ),
        "first_wait_us": kernels.first_wait_us(gpu),
        "steps": [
            {"step": number, **_times(step)} for number, step in zip(gpu.steps, steps, strict=True)
        ],
        "timeline": _timeline(gpu),
        "gaps": _longest_gaps(gpu),
        "kernels": _ranked(costs)[:_KERNELS_KEPT],
    }


def _timeline(gpu: Activity) -> Figures:
    first, last = gpu.edges[[0, -1]]
    edges = first + np.linspace(0, last - first, _SLICES + 1).astype(np.int64)
    slices = [vars(each) for each in kernels.between(gpu, edges)]
    return {key: [each[key] for each in slices] for key in slices[0]}


def _times(time: kernels.Breakdown) -> Figures:
    return {
        "idle_fraction": share(time.idle_us, time.span_us),
        "compute_idle_fraction": share(time.span_us - time.compute_us, time.span_us),
        **vars(time),
    }


def _longest_gaps(gpu: Activity) -> list[Figures]:
    spans, steps = np.empty((0, 2), np.int64), gpu.edges
    reached = steps[0]
    for window in windows([gpu.work]):
        busy = Intervals.of(steps[:1], [reached]) | Intervals.within(gpu.work, *window)
        spans = np.vstack([spans, np.column_stack([busy.end[:-1], busy.start[1:]])])
        spans = spans[np.sort(np.argsort(spans[:, 0] - spans[:, 1], kind="stable")[:_GAPS_KEPT])]
        reached = busy.end[-1]
    if not len(spans):
        return []
    (_, _, after, _), _ = gpu.work.looked_up(spans[:, 0], 1)
    (_, _, before, _), _ = gpu.work.looked_up(spans[:, 1], 0)
    times = kernels.between(gpu, spans.ravel())[::2]
    gaps: list[Figures] = [
        {
            "duration_us": time.span_us,
            "at_us": float((start - steps[0]) / 1000),  # from the GPU's first work
            "step": gpu.steps[np.searchsorted(steps, end) - 1],
            **{key: getattr(time, key) for key in rules.HOST_STATES},
            "after": gpu.names[last],
            "before": gpu.names[following],
        }
        for (start, end), time, last, following in zip(spans, times, after, before, strict=True)
    ]
    return sorted(gaps, key=lambda gap: -gap["duration_us"])


def _costs(gpu: Activity) -> list[Figures]:
    """Returns each kernel's total time, the longest first. Kernels that overlap count in full."""
    calls, times = np.zeros((2, len(gpu.names)))
    for start, end, places, _ in gpu.work.blocks():
        calls += np.bincount(places, minlength=len(calls))
        times += np.bincount(places, end - start, len(calls))
    times /= 1000
    costs: list[Figures] = []
    for place in np.argsort(-times, kind="stable"):
        if calls[place] and (kind := gpu.kinds[place]) != WorkKind.COPY:
            name = gpu.names[place]
            algorithm = convolutions.algorithm_of(name) if kind == WorkKind.COMPUTE else None
            cost: Figures = {"name": name, "kind": kind.name.lower(), "algorithm": algorithm}
            costs.append(cost | {"calls": int(calls[place]), "total_us": float(times[place])})
    return costs


def _ranked(costs: Iterable[Figures]) -> list[Figures]:
    """Adds up the costs of kernels that have one name, and gives each its share of them all."""
    by_name: dict[str, Figures] = {}
    for cost in costs:
        kernel = by_name.setdefault(cost["name"], cost | {"calls": 0, "total_us": 0.0})
        kernel["calls"] += cost["calls"]
        kernel["total_us"] = round(kernel["total_us"] + cost["total_us"], 3)
    whole = sum(kernel["total_us"] for kernel in by_name.values())
    ranked = sorted(by_name.values(), key=lambda kernel: -kernel["total_us"])
    return [{**kernel, "share": share(kernel["total_us"], whole)} for kernel in ranked]


def _convolutions(every_kernel: list[Figures]) -> list[Figures]:
    times: Counter[str] = Counter()
    for kernel in every_kernel:
        times[kernel["algorithm"]] += kernel["total_us"]
    return [
        {"algorithm": name, "total_us": round(us, 3), "share": share(us, times.total())}
        for name, us in times.most_common()
        if name
    ]
