"""Turns a Run into its ProfileResult: the figures, the ranked findings and the conclusion."""

import numpy as np

from feedbench import machine
from feedbench.commands.profile import conclusion
from feedbench.commands.profile.records import memory_growth, stages
from feedbench.commands.profile.records.processes import Loader, Process, Run
from feedbench.commands.profile.result import Figures, ProfileResult
from feedbench.commands.profile.rules import blind_spots, device, registry
from feedbench.commands.profile.rules.outcomes import NotChecked, Note, site_keys
from feedbench.probe.facts import LOOP, CacheFacts
from feedbench.report import masking
from feedbench.report.finding import Finding
from feedbench.timing.metrics import rounded


def result(
    run: Run, script: list[str] | None, exit_status: int | None, stopped_by: str | None = None
) -> ProfileResult:
    said = registry.verdicts(run)
    findings = registry.ranked([each for each in said if isinstance(each, Finding)])
    share = run.slowest.input_wait_share if run.slowest else None
    whole = ProfileResult(
        script=script,
        exit_status=exit_status,
        stopped_by=stopped_by,
        is_running=not run.is_over,
        wall_s=run.ended - run.began,
        input_wait_fraction=share,
        most_speedup=None if share is None else 1 / (1 - share),
        stages=stages.figures(run, run.slowest) if run.slowest else [],
        cores_for_8_gpus=stages.cores_for_8_gpus(run, run.slowest) if run.slowest else None,
        ranks=[_rank(run, each) for each in run.ranks],
        caches=[
            _cache(cache, process.rank)
            for process in run.processes
            for loader in process.loaders
            for cache in loader.facts.get("caches", [])
        ],
        memory=_memory(run),
        findings=findings,
        notes=list(dict.fromkeys(each.text for each in said if isinstance(each, Note))),
        not_checked=list(dict.fromkeys(each.text for each in said if isinstance(each, NotChecked))),
        conclusion=conclusion.of(run, findings, exit_status if not stopped_by else None, script),
        machine=machine.describe(),
    )
    return masking.of_result(whole)


def _rank(run: Run, process: Process) -> Figures:
    loader, loop_s = process.training[0], process.loop_s
    return {
        "rank": process.rank,
        "world": process.world,
        "pid": process.pid,
        "steps": process.steps,
        "step_s": process.mean_step_s,
        "seconds": _seconds(run, process),
        "loop_s": loop_s,
        "input_wait_fraction": process.input_wait_share
        if loop_s and process.is_input_timed
        else None,
        "loop_input_s": process.loop_wait_s,
        "other_work_s": process.other_work_s,
        "is_conclusive": process.is_long_enough
        and process.is_input_timed
        and blind_spots.saw_all_input(process),
        "device": device.figures(process),
        "timeline": _timeline(loader) if loader.steps else None,
        "loaders": [
            _loader(each, each in process.training)
            for each in process.loaders
            if each in process.training
            or (each.kind != LOOP and each.batches + each.background_batches)
        ],
    }


def _cache(facts: CacheFacts, rank: int) -> Figures:
    shown = {key: dict(facts)[key] for key in ("kind", "path", "state", "bytes_by_epoch")}
    return {**shown, **site_keys(facts["site"]), "rank": rank}


def _loader(loader: Loader, is_training: bool) -> Figures:
    return {
        "kind": loader.kind,
        **site_keys(loader.site),
        "training": is_training,
        "samples": loader.facts.get("size"),
        "batch_size": loader.facts.get("batch_size"),
        "passes": loader.passes,
        "batches": loader.batches,
        "wait_s": loader.input_wait_s,
        "epoch_start_wait_s": loader.edge_wait_s,
    }


def _timeline(loader: Loader) -> Figures:
    """Returns the training loop's times in stretches, from the totals that the probe kept."""
    last = loader.steps, loader.input_wait_s, loader.step_s, loader.other_s
    earlier = [each for each in loader.totals if each[0] < loader.steps]
    steps, waiting, stepping, others = np.diff(np.array([(0, 0, 0, 0), *earlier, last]), axis=0).T
    return {
        "steps": steps.astype(int).tolist(),
        "ms": rounded(1000 * (waiting + stepping + others)),
        "input_wait_ms": rounded(1000 * waiting),
        "other_ms": rounded(1000 * others),
    }


def _seconds(run: Run, process: Process) -> dict[str, float]:
    """Returns where all of a rank's wall time went. From `input_wait` to `pauses` is the loop."""
    first, training = process.first_step, process.training
    assert first is not None
    others = [each for each in process.loaders if each not in training]
    known = {
        "startup": first.began - run.began,
        "first_step": (first.ended or first.began + first.wait_s) - first.began,
        "input_wait": process.input_wait_s,
        "step": process.step_s,
        "compiling": sum(each.compile_s for each in training),
        "epoch_boundaries": sum(each.between_s for each in process.loaders),
        "other_loaders": sum(each.total_s - each.between_s for each in others),
        "pauses": sum(each.pause_s for each in training),
    }
    return known | {"remainder": max(0, run.ended - run.began - sum(known.values()))}


def _memory(run: Run) -> Figures | None:
    memory = run.memory
    if memory is None or not memory.readings:
        return None
    trainers = {each.pid for each in run.ranks}
    training = workers = 0
    for reading in memory.readings:
        uses = reading.processes
        training = max(training, sum(uses[pid].resident for pid in trainers & uses.keys()))
        theirs = memory_growth.workers(reading, trainers)
        workers = max(workers, sum(uses[pid].private for pid in theirs))
    growths = memory_growth.growths(run)
    return {
        "peak_bytes": memory.peak,
        "training_peak_bytes": training if trainers else None,
        "workers_peak_bytes": workers if trainers else None,
        "limit_bytes": memory.limit,
        "limited_by": memory.limited_by,
        "least_free_bytes": min(each.free for each in memory.readings),
        "shared": {
            "size_bytes": memory.shared_size or None,
            "peak_used_bytes": memory.shared_peak,
            "peak_held_bytes": memory.shared_held,
            "projected_bytes": memory_growth.shared_needed(run),
        },
        "growth": [
            {
                "of": each.of,
                "rank": None if each.of == memory_growth.SHARED else each.process.rank,
                "pids": each.pids,
                "bytes_per_s": each.per_s,
                "bytes_per_step": each.per_step,
                "bytes_per_epoch": each.per_epoch,
                "seconds_to_limit": memory_growth.seconds_to_limit(each, growths),
            }
            for each in growths
        ],
    }
