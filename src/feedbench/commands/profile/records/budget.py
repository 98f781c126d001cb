"""Where all of a rank's wall time went."""

from dataclasses import astuple, dataclass, replace

from feedbench.commands.profile.records.records import Process, Run


@dataclass(frozen=True)
class Budget:
    """Seconds that add up to the run's. Those from `input_wait` to `pauses` are the loop."""

    startup: float
    first_step: float
    input_wait: float
    step: float
    compiling: float
    epoch_boundaries: float
    other_loaders: float
    pauses: float
    remainder: float = 0


def of(run: Run, process: Process) -> Budget:
    first, training = process.first_step, process.training
    assert first is not None
    others = [each for each in process.loaders if each not in training]
    known = Budget(
        startup=first.began - run.began,
        first_step=(first.ended or first.began + first.wait_s) - first.began,
        input_wait=process.input_wait_s,
        step=process.step_s,
        compiling=sum(each.compile_s for each in training),
        epoch_boundaries=sum(each.between_s for each in process.loaders),
        other_loaders=sum(each.total_s - each.between_s for each in others),
        pauses=sum(each.pause_s for each in training),
    )
    return replace(known, remainder=max(0, run.ended - run.began - sum(astuple(known))))
