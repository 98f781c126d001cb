"""`input-bound`: the loop waits for its batches, and what makes them slow."""

from collections.abc import Iterator

from feedbench.commands.profile.records import fetches
from feedbench.commands.profile.records.processes import Loader, Process, Run
from feedbench.commands.profile.rules import blame, device
from feedbench.commands.profile.rules.outcomes import Note, Verdict, site_keys
from feedbench.probe.facts import Cause
from feedbench.report.finding import Finding
from feedbench.timing.metrics import INPUT_BOUND_FROM
from feedbench.units import time_text

_WORKERS_COST = "Each worker has its own copy of the dataset and its own random numbers."
_UNEXPLAINED = Cause(
    "",
    None,
    "Make batches ahead of the step and in parallel, or do less for each.",
    "That takes more cores and memory.",
)


def rule(run: Run) -> Iterator[Verdict]:
    for process in run.ranks:
        loop_s = process.loop_s
        is_bound = process.is_long_enough and process.input_wait_s >= INPUT_BOUND_FROM * loop_s
        if is_bound and not device.hides_the_wait(process) and not only_fills_a_cache(process):
            yield _finding(run, process, _slowest(process))
        for loader in process.loaders:
            if loader not in process.training and loader.input_wait_s > INPUT_BOUND_FROM * loop_s:
                text = _cause(run, process, loader).text
                yield Note(
                    f"Waiting for {loader}, which does not feed training, took "
                    f"{loader.input_wait_s / loop_s:.0%} of the loop{text and f'; {text}'}."
                )


def _finding(run: Run, process: Process, loader: Loader) -> Finding:
    text, site, fix, effects = _cause(run, process, loader)
    later = _later_wait_share(loader)
    if later is not None and later < INPUT_BOUND_FROM:
        fix = (
            "Only the first epoch waits, as when a cache fills. A long run can ignore it. "
            f"Otherwise: {fix}"
        )
    elif later is not None and _has_cache(loader):
        site, effects = None, "A repeated dataset needs a count of the steps in an epoch."
        text = (
            "most of that was in the epoch that filled its cache, and later epochs wait "
            f"{later:.0%}"
        )
        fix = (
            "A long run pays for the first epoch once. For the rest, end the dataset with "
            "prefetch(), and use repeat() so that epochs do not start it again."
        )
    return Finding(
        "input-bound",
        f"the loop waited for {loader} {process.input_wait_share:.0%} of the time, "
        f"{time_text(process.input_wait_s / process.training[0].steps)} for each step of "
        f"{time_text(process.mean_step_s)}{text and f'; {text}'}",
        fix,
        effects,
        process.input_wait_s,
        **site_keys(site or loader.site),
        rank=process.rank,
    )


def _slowest(process: Process) -> Loader:
    return max(process.training, key=lambda each: each.input_wait_s)


def _later_wait_share(loader: Loader) -> float | None:
    """Returns later passes' share of wait, if most of the wait was in the first."""
    wait_s = loader.input_wait_s - loader.first_pass_wait_s
    step_s = loader.step_s - loader.first_pass_step_s
    is_mostly_first = loader.passes > 1 and loader.first_pass_wait_s > loader.input_wait_s / 2
    return wait_s / (wait_s + step_s) if is_mostly_first and step_s > 0 else None


def _has_cache(loader: Loader) -> bool:
    return any(each["state"] == "complete" for each in loader.facts.get("caches", ()))


def only_fills_a_cache(process: Process) -> float | None:
    """Returns later epochs' share of wait, if the epoch that filled a cache had the rest."""
    later = _later_wait_share(loader := _slowest(process))
    return later if later is not None and later < INPUT_BOUND_FROM and _has_cache(loader) else None


def _cause(run: Run, process: Process, loader: Loader) -> Cause:
    if loader.kind == "DataLoader":
        return _of_dataloader(run, process, loader)
    # A hook's cause names the stage already, so only Python's functions are added to it.
    blamed = blame.of([each for each in loader.stages if each.function or not loader.cause])
    cause = loader.cause or _UNEXPLAINED
    text = "; ".join(filter(None, [cause.text, blamed.clause("the time goes to")]))
    return cause._replace(text=text, site=cause.site or blamed.site)


def _of_dataloader(run: Run, process: Process, loader: Loader) -> Cause:
    seen, workers = fetches.of(run, process, loader), loader.facts["workers"]
    if loader.passes >= loader.batches > 2:
        return Cause(
            "a new iterator is made for every batch",
            loader.site,
            "Call iter() once, and take all the batches from that iterator.",
            "An epoch then has each sample once.",
        )
    if loader.edge_wait_s > 2 * loader.wait_s and loader.steps > 3 * loader.edges:
        blamed = blame.of(seen.starting)
        return Cause(
            "most of that is before each epoch's first batch"
            + blamed.clause(", where the time goes to"),
            blamed.site,
            "Do that work once, when the dataset is made, or make the epochs longer.",
            "What is prepared once stays in memory.",
        )
    if not workers:
        blamed = blame.of(loader.stages)
        return Cause(
            "with no workers, nothing is loaded during the step"
            + blamed.clause(", and the time goes to"),
            blamed.site,
            "Set num_workers, with persistent_workers=True. If that work gives the same result "
            "every epoch, do it once and keep the result.",
            _WORKERS_COST,
        )
    interval = (loader.wait_s + loader.step_s) / max(1, loader.steps)
    if seen.passes and seen.usual_fetch_s / workers < interval / 3:
        blamed = blame.of(loader.stages)
        return Cause(
            f"its workers make a batch in {time_text(seen.usual_fetch_s)} and are mostly idle, "
            "so the cost is in the sampler, in handing batches over, or in sharing the cores"
            + blamed.clause("; the script's own time goes to"),
            blamed.site,
            "Return a few tensors for each batch, in the smallest type, and not many Python "
            "objects. If samples are this cheap, try num_workers=0.",
            "Conversion and normalising move into the step.",
        )
    blamed = blame.of(seen.stages)
    needed = seen.usual_fetch_s / loader.mean_step_s if loader.mean_step_s else 0
    return Cause(
        f"with num_workers={workers}, a worker takes {time_text(seen.usual_fetch_s)} for a batch"
        + blamed.clause(", and the time goes to"),
        blamed.site,
        "Make that work cheaper, or do it once and keep the result. As it is, keeping up takes "
        f"about {max(workers + 1, round(needed + 0.5)):,} workers, each with a core to itself "
        "unless it only waits.",
        _WORKERS_COST,
    )
