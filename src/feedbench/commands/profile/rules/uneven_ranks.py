"""`uneven-ranks`: a rank runs out of batches before another, which then waits for it in vain."""

from collections.abc import Iterator

from feedbench.commands.profile.records import fetches
from feedbench.commands.profile.records.processes import Loader, Process, Run, seconds_of
from feedbench.commands.profile.rules.outcomes import ENDS_THE_RUN, Verdict, site_keys
from feedbench.probe.facts import ENDING, EXCHANGE_FAILED, INTERRUPTED, OTHER_ERROR
from feedbench.report.finding import Finding
from feedbench.units import plural, time_text

HARM = {"uneven-ranks": ENDS_THE_RUN + 4}

_HANG_FROM_S, _HANG_FROM_STEPS = 3, 20
_MOST_AHEAD = 64  # batches that a rank can take alone, while it accumulates gradients
_EXCHANGES = ("torch.distributed", "torch.autograd", "torch.nn.parallel")


def rule(run: Run) -> Iterator[Verdict]:
    ranks = [(each, fetches.trained_on(each)) for each in run.ranks if each.world > 1]
    fed = [(process, loaders[0]) for process, loaders in ranks if loaders]
    is_joined = any(ending["joins"] for each, _ in fed if (ending := each.section(ENDING)))
    if is_joined or any(_error(each) == OTHER_ERROR for each, _ in fed):
        return
    for short, emptied in sorted(fed, key=lambda each: each[1].batches)[:1]:
        for long, loader in fed if _ran_out(emptied) else ():
            is_ahead = 0 < loader.batches - emptied.batches <= _MOST_AHEAD
            if not is_ahead or loader.passes > emptied.passes or long.rank == short.rank:
                continue
            if end := _end(long, loader, short, emptied):
                yield Finding(
                    "uneven-ranks",
                    f"{loader} ran out on rank {short.rank} after {emptied.batches:,} batches in "
                    f"{plural(emptied.passes, 'epoch')}, but had more on rank {long.rank}, which "
                    f"{end}",
                    "Give every rank the same number of batches: split the samples and not whole "
                    "files, or end each epoch after a fixed number of steps. Or put the loop in "
                    "`with model.join():`.",
                    "A fixed number of steps leaves out or repeats some samples in each epoch.",
                    **site_keys(loader.dataset_site),
                )
                return


def _error(process: Process) -> str | None:
    ending = process.section(ENDING)
    return ending["error"] if ending else None


def _ran_out(loader: Loader) -> bool:
    """Tells whether its last pass gave all that it had. Lightning stops by a count."""
    facts = loader.facts
    given = (loader.batches - facts["opened_after"]) * (facts["batch_size"] or 1)
    is_counted_out = abs(given - (facts["sampler_length"] or 0)) < (facts["batch_size"] or 1)
    return facts.get("ran_out_after") == loader.batches or (given > 0 and is_counted_out)


def _end(long: Process, loader: Loader, short: Process, emptied: Loader) -> str | None:
    """Says what became of the rank with more batches, unless it came to no harm."""
    if _error(long) == EXCHANGE_FAILED or (_error(short) == EXCHANGE_FAILED and not long.finished):
        return "waited for it until an exchange between the ranks failed"
    still_s = long.saved - long.loop_ended
    if loader.trained <= emptied.trained or _ran_out(loader):
        return None
    if long.finished and _error(long) != INTERRUPTED:  # the script may have caught the error
        waits = (each for each in long.after_loop if (each.innermost or "").startswith(_EXCHANGES))
        still_s = seconds_of(waits)
    is_hung = still_s >= max(_HANG_FROM_S, _HANG_FROM_STEPS * long.mean_step_s)
    return f"then hung in its next step for {time_text(still_s)}" if is_hung else None
