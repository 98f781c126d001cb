"""`recompilation` and `graph-growth`: TensorFlow graphs that are built again and again."""

from collections.abc import Iterator

from feedbench.commands.profile.records.processes import Process, Run
from feedbench.commands.profile.rules.outcomes import (
    WORTH_REPORTING,
    NotChecked,
    Verdict,
    site_keys,
)
from feedbench.probe.facts import GRAPH_GROWTH, TF_COMPILES, GraphGrowthFacts, TfCompileFacts
from feedbench.report.finding import Finding
from feedbench.units import time_text

_COMPILES_FROM = 4  # after the first; a last, shorter batch and validation make a few
_NEW_FUNCTIONS_FROM = 0.2  # of the calls; fewer are new models, as in cross-validation
_GROWN_FROM = 5  # runs, after operations were added at one line
_BETWEEN_RUNS_FROM = 0.1  # of the loop


def rule(run: Run) -> Iterator[Verdict]:
    for process in run.processes:
        loop_s = process.loop_s or run.ended - run.began
        for group in process.section(TF_COMPILES) or ():
            if group["seconds"] >= WORTH_REPORTING * loop_s:
                yield from _recompilation(process, group)
        for growth in process.section(GRAPH_GROWTH) or ():
            if growth["at_site"] >= _GROWN_FROM:
                yield from _growth(process, growth)
        between = sum(each.facts.get("refed_gaps_s", 0) for each in process.loaders)
        if between >= _BETWEEN_RUNS_FROM * loop_s:
            yield NotChecked(
                f"whether the {time_text(between)} of Python between Session.run calls goes to "
                "making batches; the same arrays were fed again, so it counts as step time"
            )


def _recompilation(process: Process, group: TfCompileFacts) -> Iterator[Finding]:
    causes = dict(group["causes"])
    if causes["function"] < _NEW_FUNCTIONS_FROM * group["calls"]:
        causes["function"] = 0
    count, cause = sum(causes.values()), max(causes, key=causes.__getitem__)
    if count < _COMPILES_FROM:
        return
    effects = "None on the results."
    if cause == "function":
        why = "it is wrapped in a new tf.function each time"
        fix = "Make the tf.function once, outside the loop."
    elif len(group["shapes"]) > 1:
        why = f"its inputs change shape, as in {', '.join(group['shapes'])}"
        fix = "Pad the batches to one shape or to a few."
        if cause == "trace":
            fix += " Without XLA, an input_signature with None for the varying size is enough."
        effects = "Padding adds work to each step, and the loss must mask it."
    else:
        why = "it is given a new Python value or object each time"
        fix = "Pass tensors, such as tf.constant(value), in place of Python values."
    yield Finding(
        "recompilation",
        f"`{group['name']}` was {'compiled by XLA' if cause == 'shape' else 'traced'} again in "
        f"{count:,} of {group['calls']:,} calls, because {why}",
        fix,
        effects,
        seconds_lost=group["seconds"],
        **site_keys(group["site"]),
        rank=process.rank_if_several,
    )


def _growth(process: Process, growth: GraphGrowthFacts) -> Iterator[Finding]:
    is_rare = growth["runs_grown"] * 200 < growth["runs"]
    if process.first_step and is_rare and growth["seconds"] < WORTH_REPORTING * process.loop_s:
        return
    yield Finding(
        "graph-growth",
        f"{growth['ops']:,} operations were added to the graph, before {growth['runs_grown']:,} "
        f"of {growth['runs']:,} Session.run calls, and each of those prepared it again",
        "Build every operation before the loop, with placeholders for what changes, and call "
        "graph.finalize() to catch the rest.",
        "Random operations without a seed of their own may draw other numbers.",
        seconds_lost=growth["seconds"],
        **site_keys(growth["site"]),
        rank=process.rank_if_several,
    )
