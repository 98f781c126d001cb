"""`straggler`: a rank whose loader holds up the others."""

import statistics
from collections.abc import Iterator

from feedbench.commands.profile.records.processes import Process, Run
from feedbench.commands.profile.rules.causes import Loading
from feedbench.commands.profile.rules.outcomes import NotChecked, Verdict, site_keys
from feedbench.report.finding import Finding
from feedbench.timing.metrics import INPUT_BOUND_FROM

_ALIKE_FROM = 0.8  # of a rank's time for a batch


def rule(run: Run) -> Iterator[Verdict]:
    ranks = [each for each in run.ranks if each.world > 1 and each.loop_s]
    if not ranks:
        return
    seen, world = len({each.rank for each in ranks}), ranks[0].world
    if seen < world:
        yield NotChecked(
            f"{world - seen} of the {world} ranks, which ran on other hosts or left no record"
        )
    if seen < 2:
        return
    yield NotChecked(
        "a rank that is slow in its step, since a step includes waiting for the others"
    )
    for process in ranks:
        share = process.input_wait_share
        others = statistics.median(each.input_wait_share for each in ranks if each is not process)
        # The difference alone would blame one rank for a loader that is slow on all of them (62%
        # against 50%). The ratio alone would blame one for a wait that costs little (2% to 0.5%).
        if (
            share - others >= INPUT_BOUND_FROM
            and share >= 2 * others
            and not _is_alike(run, process)
        ):
            yield Finding(
                "straggler",
                f"rank {process.rank} waits for {process.slowest_loader} {share:.0%} of "
                f"the time and the others {others:.0%}; they wait for it inside their steps",
                "Look at what differs there: its share of the data, its disk and its cores.",
                "Sharing the data out anew changes which samples meet in a batch.",
                (share - others) * process.loop_s,
                **site_keys(process.slowest_loader.site),
                rank=process.rank,
            )


def _is_alike(run: Run, process: Process) -> bool:
    """Tells whether the others make batches just as slowly. Whichever rank's come last then waits
    in its loader, and the rest in their steps.
    """
    paces = {}
    for rank in run.ranks:
        loading = Loading(run, rank, rank.slowest_loader)
        if not loading.wall_s or (rank is process and not loading.is_busy):
            return False
        paces[rank] = loading.wall_s / max(1, loading.active_workers)
    own = paces.pop(process)
    return statistics.median(paces.values()) >= _ALIKE_FROM * own
