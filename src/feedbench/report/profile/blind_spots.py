"""What a run could not see, whichever framework it used."""

from collections.abc import Iterator

from feedbench.analysis.script.records import Run
from feedbench.errors import plural
from feedbench.report.profile.finding import NotChecked, Note, Verdict, loader_text, seconds_text

FEW_STEPS = 10
_STUCK_FROM_S = 2


def why_nothing_was_timed(run: Run) -> str:
    if not run.attached:
        return (
            "no Python process loaded the probe. It travels in PYTHONPATH, which python -I, -E and "
            "-S ignore, and which does not reach a container or another host"
        )
    if not any(each.imported for each in run.processes):
        return "Python ran, but imported none of PyTorch, TensorFlow and DALI"
    if any(loader.background_batches for each in run.processes for loader in each.loaders):
        return "batches were taken only by other threads than the training loop's"
    if any(each.saw_gradients for each in run.processes):
        return "the script trained, but not on batches from a loader that can be timed"
    return "the script took no batch from a DataLoader, tf.data, Session.run or DALI in a way that can be seen"


def rule(run: Run) -> Iterator[Verdict]:
    if not run.ranks:
        yield NotChecked(f"input wait and the data, since {why_nothing_was_timed(run)}")
    yield from map(NotChecked, run.problems)
    for process in run.processes:
        yield from map(NotChecked, process.not_checked)
        for hook, failure in process.failures.items():
            yield NotChecked(
                f"what the hook {hook} watches, since it failed and was turned off ({failure})"
            )
        if process.waiting and (seconds := process.saved - process.waiting[1]) > _STUCK_FROM_S:
            yield Note(
                f"At its end the script had been inside {loader_text(process.loaders[process.waiting[0]])} "
                f"for {seconds_text(seconds)} with no result. That time is in the remainder."
            )
    for process in run.ranks:
        loader = process.training[0]
        if not process.finished and (lost := run.ended - process.saved) > 0:
            yield NotChecked(
                f"up to {seconds_text(lost)} at the end, since the script ended without exiting Python"
            )
        if loader.steps < FEW_STEPS:
            yield NotChecked(
                f"the steady state, since the run had only {plural(loader.batches, 'step')}"
            )
        if not loader.trained and sum(bool(each.batches) for each in process.loaders) > 1:
            yield Note(
                f"No gradients were seen, so {loader_text(loader)} is taken to feed training."
            )
        for each in process.loaders:
            if each.background_batches and not each.batches:
                yield NotChecked(
                    f"the wait for {loader_text(each)} and its data, since another thread takes its batches"
                )
