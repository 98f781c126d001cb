"""`input-bound`: the loop waits for its batches, and what makes them slow."""

from collections.abc import Iterator

from feedbench.commands.profile.records import stages
from feedbench.commands.profile.records.processes import Loader, Place, Process, Run
from feedbench.commands.profile.rules import advice, blame, device, fixes
from feedbench.commands.profile.rules.causes import Loading
from feedbench.commands.profile.rules.outcomes import Note, Verdict, site_keys
from feedbench.probe.facts import LOOP, Cause
from feedbench.report.finding import Finding
from feedbench.timing.metrics import INPUT_BOUND_FROM
from feedbench.units import time_text


def rule(run: Run) -> Iterator[Verdict]:
    for process in run.ranks:
        loop_s = process.loop_s
        is_bound = process.is_long_enough and process.input_wait_s >= INPUT_BOUND_FROM * loop_s
        if is_bound and not device.hides_the_wait(process) and not only_fills_a_cache(process):
            yield _finding(run, process, process.slowest_loader)
        for loader in process.loaders:
            if loader not in process.training and loader.input_wait_s > INPUT_BOUND_FROM * loop_s:
                text = _cause(run, process, loader).text
                yield Note(
                    f"Waiting for {loader}, which does not feed training, took "
                    f"{loader.input_wait_s / loop_s:.0%} of the loop{text and f'; {text}'}."
                )


def _finding(run: Run, process: Process, loader: Loader) -> Finding:
    text, site, fix, effects, name = _cause(run, process, loader)
    source = "its batches" if stages.is_in_the_loop(process, loader) else loader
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
        f"the loop waited for {source} {process.input_wait_share:.0%} of the time, "
        f"{time_text(process.input_wait_s / max(1, process.timed_steps))} for each step of "
        f"{time_text(process.mean_step_s)}{text and f'; {text}'}",
        fix,
        effects,
        process.input_wait_s,
        name,
        **site_keys(site or loader.site),
        rank=process.rank,
    )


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
    later = _later_wait_share(loader := process.slowest_loader)
    return later if later is not None and later < INPUT_BOUND_FROM and _has_cache(loader) else None


def _cause(run: Run, process: Process, loader: Loader) -> Cause:
    if not stages.is_in_the_loop(process, loader):
        return _of_loader(run, process, loader)
    if behind := stages.behind_the_loop(process):
        cause = _of_loader(run, process, behind)
        text = "; ".join(filter(None, [f"it waits for a thread that reads {behind}", cause.text]))
        return cause._replace(text=text, site=cause.site or behind.site)
    if stages.waits_on_threads(process.loop_input):
        return _of_unseen_threads(process)
    return _of_the_loop(run, process, loader)


def _of_loader(run: Run, process: Process, loader: Loader) -> Cause:
    if loader.kind == "DataLoader":
        return advice.explain(Loading(run, process, loader))
    # A hook's cause names the stage already, so only Python's functions are added to it.
    blamed = blame.of(
        [x if x.function or not loader.cause else Place(x.seconds) for x in loader.stages]
    )
    cause = loader.cause or fixes.UNEXPLAINED
    text = "; ".join(filter(None, [cause.text, blamed.clause("the time goes to")]))
    return cause._replace(text=text, site=cause.site or blamed.site)


def _of_unseen_threads(process: Process) -> Cause:
    blamed = blame.of(process.loop_input)
    return Cause(
        "it waits for other threads or processes, whose work was not measured" + blamed.clause(),
        blamed.site,
        "Give whatever makes the batches more threads or workers, if there are cores to spare, or "
        "do less for each batch.",
        fixes.UNEXPLAINED.side_effects,
    )


def _of_the_loop(run: Run, process: Process, loader: Loader) -> Cause:
    """Explains input work that the training loop does itself."""
    blamed = blame.of(process.loop_input)
    text = "it makes them itself, and trains nothing meanwhile"
    fix = "Move that work into a Dataset that a DataLoader with workers reads, or into a thread"
    if loader.kind != LOOP:
        text = f"most of that is its own work on what {loader} gives, which no worker shares"
        fix = "Move that work into the loader, where it can run during the step"
    if loader.kind == "DataLoader":
        workers = stages.cost_of(run, process, loader).argument("num_workers")
        fix = "Move that work into the dataset or collate_fn, where workers do it during the step"
        fix += "" if loader.facts.get("workers") else f", and set {workers}"
    cores = stages.cores_for_8_gpus(run, process)
    return Cause(
        text + advice.where(stages.shares(stages.in_the_loop(process)), blamed),
        blamed.site,
        f"{fix}. Or apply it to whole batches on the GPU."
        + (f" {advice.cores_sentence(cores)}" if cores else ""),
        "Random draws then come in another order, and batches made ahead take memory.",
        "in-loop",
    )
