"""Works out a TraceResult from the activity that a trace shows on each GPU."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from feedbench.commands.trace import rules
from feedbench.commands.trace.result import Figures, TraceResult, share
from feedbench.traces import collectives, kernels
from feedbench.traces.activity import Activity, WorkKind
from feedbench.traces.kernels import convolution_algorithm
from feedbench.traces.load import Trace

_GAPS_KEPT, _KERNELS_KEPT, _SLICES = 10, 20, 100


def result(path: Path, reading: Trace) -> TraceResult:
    costs = [kernels.costs(gpu) for gpu in reading.gpus]
    gpus = [_gpu(gpu, own) for gpu, own in zip(reading.gpus, costs, strict=True)]
    every_kernel = _kernels(cost for own in costs for cost in own)
    found = collectives.straggler(reading.gpus) if len(gpus) > 1 else "there is only one GPU"
    straggler = None if isinstance(found, str) else _straggler(found, gpus)
    return TraceResult(
        path=str(path),
        files=reading.files,
        world_size=reading.world_size,
        gpus=gpus,
        kernels=every_kernel[:_KERNELS_KEPT],
        convolutions=_convolutions(every_kernel),
        straggler=straggler,
        no_straggler_because=found if isinstance(found, str) else None,
        findings=rules.findings(gpus, straggler),
        warnings=reading.warnings + rules.warnings(gpus),
        conclusion=rules.conclusion(gpus),
    )


def _gpu(gpu: Activity, costs: list[kernels.KernelTime]) -> Figures:
    steps = kernels.by_step(gpu)
    whole, has_loader = kernels.total(steps), bool(len(gpu.host.loader))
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
        "gaps": [_gap(gap) for gap in kernels.longest_gaps(gpu, _GAPS_KEPT)],
        "kernels": _kernels(costs)[:_KERNELS_KEPT],
    }


def _timeline(gpu: Activity) -> Figures:
    slices = [vars(each) for each in kernels.by_slice(gpu, _SLICES)]
    return {key: [each[key] for each in slices] for key in slices[0]}


def _times(time: kernels.Breakdown) -> Figures:
    return {
        "idle_fraction": share(time.idle_us, time.span_us),
        "compute_idle_fraction": share(time.span_us - time.compute_us, time.span_us),
        **asdict(time),
    }


def _gap(gap: kernels.Gap) -> Figures:
    return {
        "duration_us": gap.time.span_us,
        "at_us": gap.at_us,
        "step": gap.step,
        **{key: getattr(gap.time, key) for key in rules.HOST_STATES},
        "after": gap.after,
        "before": gap.before,
    }


def _kernels(costs: Iterable[kernels.KernelTime]) -> list[Figures]:
    by_name: dict[str, Figures] = {}
    for cost in costs:
        if cost.name not in by_name:
            computes = cost.kind == WorkKind.COMPUTE
            by_name[cost.name] = {
                "name": cost.name,
                "kind": cost.kind.name.lower(),
                "algorithm": convolution_algorithm(cost.name) if computes else None,
                "calls": 0,
                "total_us": 0.0,
            }
        kernel = by_name[cost.name]
        kernel["calls"] += cost.calls
        kernel["total_us"] = round(kernel["total_us"] + cost.total_us, 3)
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


def _straggler(found: collectives.Straggler, gpus: list[Figures]) -> Figures:
    return {
        "gpu": found.gpu,
        "rank": gpus[found.gpu]["rank"],
        "device": gpus[found.gpu]["device"],
        "collectives_us": found.own_us,
        "others_collectives_us": found.others_us,
        "wait_fraction": share(found.others_us - found.own_us, found.span_us),
    }
