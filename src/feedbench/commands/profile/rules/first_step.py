"""`slow-first-step`, and whether input or the step itself made it so."""

from collections.abc import Iterator

from feedbench.commands.profile.records import fetches
from feedbench.commands.profile.records.processes import Run
from feedbench.commands.profile.rules import blame
from feedbench.commands.profile.rules.outcomes import Verdict, site_keys
from feedbench.report.finding import Finding
from feedbench.units import time_text

_SLOW_FROM_S, _TIMES_THE_USUAL = 2, 10


def rule(run: Run) -> Iterator[Verdict]:
    for process in run.ranks:
        first, loader = process.first_step, process.training[0]
        if not first or not first.ended or not loader.steps:
            continue
        usual, took = process.mean_step_s + loader.typical_wait_s, first.ended - first.began
        if took - usual < _SLOW_FROM_S or took < _TIMES_THE_USUAL * usual:
            continue
        if first.wait_s > took / 2:
            blamed = blame.of(fetches.of(run, process, loader).starting)
            part = f"{time_text(first.wait_s)} of it was the wait for {loader}"
            fix = "Prepare ahead of the run what the loader builds or fills before its first batch."
            side_effects = "What is prepared must be made again when the data changes."
        else:
            blamed = blame.of(first.places)
            part = f"input took only {time_text(first.wait_s)} of it"
            if first.compile_s:
                part += f", and compiling {time_text(first.compile_s)}"
            fix = (
                "It is paid once, so a long run can ignore it. Otherwise keep the compiler's cache "
                "between runs, or turn off compiling and cuDNN's autotuning."
            )
            side_effects = "Without those, later steps may be slower."
        yield Finding(
            "slow-first-step",
            f"the first step took {time_text(took)}, against {time_text(usual)} for later "
            f"ones; {part}" + blamed.clause(),
            fix,
            side_effects,
            took - usual,
            **site_keys(blamed.site or loader.site),
            rank=process.rank,
        )
