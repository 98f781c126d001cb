"""`worker-restart` and `shuffle-refill`: a DataLoader that is slow to begin each epoch."""

import statistics
from collections.abc import Iterator

from feedbench.commands.profile.records import fetches, stages
from feedbench.commands.profile.records.processes import Loader, Process, Run, seconds_of
from feedbench.commands.profile.rules import blame, fixes
from feedbench.commands.profile.rules.outcomes import WORTH_REPORTING, Verdict, site_keys
from feedbench.report.finding import Finding
from feedbench.timing.metrics import INPUT_BOUND_FROM
from feedbench.units import plural, time_text

_NOTICEABLE_S = 0.1  # for each epoch


def rule(run: Run) -> Iterator[Verdict]:
    for process in run.ranks:
        for loader in process.loaders:
            if loader.kind == "DataLoader" and loader.edges:
                yield from _of_loader(run, process, loader)


def _of_loader(run: Run, process: Process, loader: Loader) -> Iterator[Finding]:
    seen = fetches.of(run, process, loader)
    # However it starts, the first batch has to be made.
    lost = loader.edge_wait_s - loader.edges * seen.usual_fetch_s
    least = WORTH_REPORTING if lost > _NOTICEABLE_S * loader.edges else INPUT_BOUND_FROM
    if lost < least * process.loop_s or not process.is_long_enough:
        return
    each, blamed = lost / loader.edges, blame.of(seen.starting)
    later = [one for one in seen.passes if one["opening"] and one["fetches"]] or seen.passes
    first_fetch_s = statistics.median([one["first_fetch_s"] for one in later] or [0])
    costs = f"{time_text(each)} an epoch over {plural(loader.edges, 'epoch')}"
    where = blamed.clause()
    site = blamed.site or loader.site
    is_training = loader in process.training
    is_slow_to_start = first_fetch_s > max(each / 2, 4 * seen.usual_fetch_s)
    if loader.facts["size"] is None and is_slow_to_start and fetches.draws_throughout(later):
        yield Finding(
            "shuffle-refill",
            f"the stream of {loader} reads ahead and draws at random before its first "
            f"batch, as a shuffle buffer does, which takes {costs}{where}",
            "Use a smaller buffer and shuffle the files or shards too, or let one stream run on "
            "through all the epochs.",
            "A smaller buffer mixes less well. A stream that runs on mixes neighbouring epochs.",
            lost,
            **site_keys(site),
            rank=process.rank,
            explains_wait=is_training,
        )
    elif loader.facts.get("worker_starts", 0) > 1:
        start_s = statistics.median([one["start_s"] for one in later] or [0])
        seen_s = seconds_of(seen.starting) / max(1, len(seen.passes))
        if start_s > each / 2 or not blamed.text or seen_s < each / 2:
            where = "; the time goes to starting and ending the processes"
            # A busy host or a large script makes that slow, which must not hide a slow line.
            if blamed.site and (set_up_s := seen_s - seen.usual_fetch_s) >= _NOTICEABLE_S:
                where += blamed.clause(f", and {time_text(set_up_s)} in each worker to")
            else:
                site = loader.site
        yield Finding(
            "worker-restart",
            f"{loader} starts {plural(loader.facts['workers'], 'worker')} again for "
            f"each epoch, which takes {costs}{where}",
            _against_restarts(run, process, loader),
            "Workers then keep their memory and their copy of the dataset, so a change to the "
            "dataset between epochs no longer reaches them.",
            lost,
            **site_keys(site),
            rank=process.rank,
            explains_wait=is_training,
        )


def _against_restarts(run: Run, process: Process, loader: Loader) -> str:
    cost = stages.cost_of(run, process, loader)
    persistent = f"Set {cost.argument('persistent_workers')}=True"
    if cost.source and cost.source["is_trainers"]:
        return f"{persistent} in TrainingArguments."
    if loader.passes >= loader.batches:
        return f"A new iterator is made for every batch. {fixes.ONE_ITERATOR}"
    return f"{persistent}, and make the DataLoader once, outside the epoch loop."
