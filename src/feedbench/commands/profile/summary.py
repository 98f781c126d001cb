"""From a Run to its ProfileResult."""

from dataclasses import asdict
from typing import Any

import numpy as np

from feedbench import machine
from feedbench.commands.profile import conclusion, memory_figures, ranking
from feedbench.commands.profile.records import budget
from feedbench.commands.profile.records.records import Loader, Process, Run
from feedbench.commands.profile.result import Figures, ProfileResult
from feedbench.commands.profile.rules import blind_spots, device, registry
from feedbench.commands.profile.rules.outcomes import NotChecked, Note, site_keys
from feedbench.report import masking
from feedbench.report.finding import Finding
from feedbench.timing import metrics


def result(
    run: Run, script: list[str] | None, exit_status: int | None, stopped_by: str | None = None
) -> ProfileResult:
    said = registry.verdicts(run)
    findings = ranking.ranked([each for each in said if isinstance(each, Finding)])
    slowest = conclusion.slowest(run)
    share = slowest.input_wait_s / slowest.loop_s if slowest else None
    whole = ProfileResult(
        script=script,
        exit_status=exit_status,
        stopped_by=stopped_by,
        wall_s=run.ended - run.began,
        input_wait_fraction=share,
        most_speedup=None if share is None else 1 / (1 - share),
        ranks=[_rank(run, each) for each in run.ranks],
        caches=[
            _cache(cache, process.rank)
            for process in run.processes
            for loader in process.loaders
            for cache in loader.facts.get("caches", [])
        ],
        memory=memory_figures.figures(run),
        findings=findings,
        notes=list(dict.fromkeys(each.text for each in said if isinstance(each, Note))),
        not_checked=list(dict.fromkeys(each.text for each in said if isinstance(each, NotChecked))),
        conclusion=conclusion.text(run, findings),
        machine=machine.describe(),
    )
    return masking.of_result(whole)


def _rank(run: Run, process: Process) -> Figures:
    loader, loop_s = process.training[0], process.loop_s
    return {
        "rank": process.rank,
        "world": process.world,
        "pid": process.pid,
        "steps": loader.batches,
        "step_s": process.mean_step_s,
        "seconds": asdict(budget.of(run, process)),
        "loop_s": loop_s,
        "input_wait_fraction": process.input_wait_s / loop_s if loop_s else None,
        "is_conclusive": process.is_long_enough and blind_spots.saw_all_input(process),
        "device": device.figures(process),
        "timeline": _course(loader) if loader.steps else None,
        "loaders": [
            _loader(each, each in process.training)
            for each in process.loaders
            if each.batches or each.background_batches
        ],
    }


def _cache(facts: Figures, rank: int) -> Figures:
    shown = {key: facts[key] for key in ("kind", "path", "state", "bytes_by_epoch")}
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


def _course(loader: Loader) -> dict[str, Any]:
    """Of a script's training loop, from the totals that the probe kept."""
    others_s = loader.pause_s + loader.compile_s + loader.between_s
    earlier = [each for each in loader.totals if each[0] < loader.steps]
    totals = [(0, 0, 0, 0), *earlier, (loader.steps, loader.input_wait_s, loader.step_s, others_s)]
    steps, waiting, stepping, others = np.diff(np.array(totals), axis=0).T
    return {
        "steps": steps.astype(int).tolist(),
        "ms": metrics.rounded(1000 * (waiting + stepping + others)),
        "input_wait_ms": metrics.rounded(1000 * waiting),
        "other_ms": metrics.rounded(1000 * others),
    }
