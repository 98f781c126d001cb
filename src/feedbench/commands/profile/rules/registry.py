"""Every rule."""

from collections.abc import Callable, Iterable

from feedbench.commands.profile.records.records import Run
from feedbench.commands.profile.rules import (
    amplification,
    blind_spots,
    dali,
    device,
    duplicates,
    epoch_starts,
    first_step,
    input_bound,
    memory,
    repeats,
    shared_memory,
    stalls,
    straggler,
    tf_caches,
    tf_data,
    tf_graphs,
    torch_compile,
)
from feedbench.commands.profile.rules.outcomes import NotChecked, Verdict

RULES: list[Callable[[Run], Iterable[Verdict]]] = [
    blind_spots.rule,
    input_bound.rule,
    epoch_starts.rule,
    amplification.rule,
    stalls.rule,
    first_step.rule,
    straggler.rule,
    duplicates.rule,
    repeats.rule,
    dali.data,
    tf_caches.caches,
    tf_data.datasets,
    tf_graphs.graphs,
    torch_compile.recompilation,
    device.unseen,
    memory.growth,
    shared_memory.shared,
]


def verdicts(run: Run) -> list[Verdict]:
    said: list[Verdict] = []
    for rule in RULES:
        try:
            said.extend(rule(run))
        except Exception as error:  # a run may have taken hours, and cannot be read again
            name = rule.__module__.rpartition(".")[2]
            said.append(NotChecked(f"the rule {name}, since it failed ({error!r})"))
    return said
