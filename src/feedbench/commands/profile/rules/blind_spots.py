"""Says what a run could not see, whichever framework it used."""

from collections.abc import Iterator

from feedbench.commands.profile.records.processes import Process, Run, seconds_of
from feedbench.commands.profile.rules import blame
from feedbench.commands.profile.rules.outcomes import NotChecked, Note, Verdict
from feedbench.probe.facts import LOOP
from feedbench.units import plural, time_text

_FEW_STEPS = 10
_MUCH = 0.25  # of the loop


def why_nothing_was_timed(run: Run) -> str:
    if run.problems and not run.processes:
        return "no record of the script could be read, for the reason under what was not checked"
    if not run.attached:
        return (
            "no Python process loaded the probe. It travels in PYTHONPATH, which python -I, -E and "
            "-S ignore, and which does not reach a container or another host"
        )
    if not any(each.imported for each in run.processes):
        return "Python ran, but imported none of PyTorch, TensorFlow, JAX and DALI"
    if any(each.saw_gradients for each in run.processes):
        return "the script trained, but with no known loader, and its forward passes were not seen"
    return "no call to a model or to a known loader was seen"


def saw_all_input(process: Process) -> bool:
    """Tells whether no input can have gone untimed, other than by a model that was not seen."""
    if process.stuck or process.failures.keys() & {"sampler", "torch.training"}:
        return False
    is_elsewhere = any(each.is_read_by_a_thread for each in process.loaders)
    has_own = any(
        each.kind == LOOP and each.step_s > _MUCH * process.loop_s for each in process.training
    )
    return process.sees_input or not (is_elsewhere or has_own)


def after_the_loop(process: Process, least: float = _MUCH) -> str | None:
    """Returns a sentence on what followed the last step, if it took `least` of the loop's time."""
    seconds, blamed = seconds_of(process.after_loop), blame.of(process.after_loop).text
    if seconds > max(1, least * process.loop_s) and blamed and not process.stuck:
        return f"After the last step that was timed, {time_text(seconds)} went to {blamed}."
    return None


def rule(run: Run) -> Iterator[Verdict]:
    if not run.ranks:
        yield NotChecked(f"input wait and the data, since {why_nothing_was_timed(run)}")
    yield from map(NotChecked, run.problems)
    for process in run.processes:
        yield from _of_any(process)
    for process in run.ranks:
        yield from _of_rank(process)
    if run.unreached_steps and not any(each.trained_steps for each in run.processes):
        yield Note("No training step was seen, so the limit on steps had none to count.")
    if run.is_over and (lost := [run.ended - x.saved for x in run.ranks if not x.finished]):
        yield NotChecked(f"up to {time_text(max(lost))} at the end, since Python never exited")


def _of_any(process: Process) -> Iterator[Verdict]:
    yield from map(NotChecked, process.not_checked)
    for hook, failure in process.failures.items():
        yield NotChecked(f"what the hook {hook} watches, since it failed and is off ({failure})")
    if stuck := process.stuck:
        yield Note(
            f"At its end the script had been inside {stuck[1]} for {time_text(stuck[0])} with no "
            "result. That time is in the remainder."
        )


def _of_rank(process: Process) -> Iterator[Verdict]:
    loader = process.training[0]
    if process.timed_steps < _FEW_STEPS:
        yield NotChecked(f"the steady state, since the run had {plural(process.steps, 'step')}")
    if not loader.trained and sum(bool(each.batches) for each in process.loaders) > 1:
        yield Note(f"No gradients were seen, so {loader} is taken to feed training.")
    if not process.sees_input:
        yield NotChecked(
            "input work in the loop itself, which counts as step, since the model's calls "
            "could not be followed"
        )
    if any(each.kind == LOOP for each in process.training):
        yield NotChecked("the samples and the order of the batches that no known loader gave")
    if after := after_the_loop(process):
        yield Note(after)
    for each in process.loaders:
        if each.is_read_by_a_thread:
            yield NotChecked(f"the data of {each}, since another thread takes its batches")
