"""Proposes a better variant from what a variant's last turn showed of its workers."""

import math

from feedbench.commands.tune.script.fixes import changed
from feedbench.commands.tune.script.known import Known
from feedbench.probe.turns import Variant

WELL_FED, NEAR_ENOUGH = 1.05, 1.1  # to the ceiling: of the script as it is, and of a fix
_DEAR_START = 0.03  # of an epoch
_SPARE = 1.25  # times the workers that would just keep up
_MOST_WAITING_WORKERS, _WAITS, _POOL_IS_BUSY = 32, 0.35, 0.1


def remedied(variant: Variant, known: Known) -> Variant:
    """Returns it with a fix for workers that are pinned to few cores, or else have busy pools."""
    turn, useful = known.latest(variant), min(known.allowed_cores, variant.workers + 1)
    if turn.get("worker_cores", useful) < useful and not variant.all_cores:
        return changed(variant, all_cores=True)
    is_busy = turn.get("pool_load", 0) > _POOL_IS_BUSY and not turn.get("ways")
    return changed(variant, one_thread=True) if is_busy and known.loader["pools"] else variant


def kept_alive(variant: Variant, known: Known) -> Variant:
    """Returns it with persistent workers, if their start is a real part of an epoch."""
    turn, a_pass = known.latest(variant), known.steps_a_pass
    if not (turn and a_pass):
        return variant
    start_s = turn["seconds"] - turn["steps"] * turn["step_s"]
    is_dear = start_s > _DEAR_START * a_pass * turn["step_s"]
    return changed(variant, persistent=True) if is_dear else variant


def has_idle_workers(variant: Variant, known: Known) -> bool:
    return known.latest(variant).get("worker_load", 1) < _WAITS


def more_workers(variant: Variant, known: Known) -> int:
    """Returns as many as would reach the ceiling, and some more, within the cores."""
    workers, most = variant.workers, known.cores_a_rank
    if has_idle_workers(variant, known):
        most = max(most, _MOST_WAITING_WORKERS // known.ranks)
    ceiling_s = min((each.turn["step_s"] for each in known.turns(None)), default=0)
    behind = known.latest(variant)["step_s"] / ceiling_s if ceiling_s else 4
    if behind < NEAR_ENOUGH and workers:  # they keep up, once they have started
        return workers
    needed = behind * workers or behind - 1  # with none, a step also waits for its own batch
    wanted = min(math.ceil(_SPARE * needed), max(8, 4 * workers), most)
    shards = known.loader["shards"]
    return min(wanted, shards) if shards and shards > workers else wanted
