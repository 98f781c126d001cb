"""Random draws in a `map()` that repeat although no cache replays them."""

from collections.abc import Iterator

from feedbench.commands.profile.records.records import Process
from feedbench.commands.profile.rules.outcomes import Note, Verdict, site_keys
from feedbench.commands.profile.rules.tf_dataset import Stage, rank_of
from feedbench.report.finding import Finding

_OWN_SEEDS = (
    "Use stateless operations, with seeds from zipping the dataset with "
    "tf.data.Dataset.random(seed, rerandomize_each_iteration=True).batch(2)."
)


def repeated(process: Process, stages: list[Stage], served: list[Stage]) -> Iterator[Verdict]:
    live = [each for each in stages if not any(after in served for after in each.after)]
    # Within one iterator the draws go on, and repeat() is how a script keeps one.
    goes_on = any(each.name == "repeat" for each in stages)
    for stage in stages:
        if stage.traced_draw:
            yield _traced(process, stage)
        elif stage.restarts and stage in live and not (goes_on or stage.reseeded):
            yield _restarted(process, stage, [each for each in live if stage in each.after])


def _traced(process: Process, stage: Stage) -> Verdict:
    evidence = (
        f"{stage} draws from a NumPy or Python generator, which happens once, as the function is "
        "traced, so every element gets the same draw"
    )
    fix = "Draw with tf.random, or call that Python through tf.numpy_function."
    if stage.remade:
        return Note(f"{evidence} until the dataset is built again. {fix}")
    return _frozen(process, stage, f"{evidence} in every epoch", fix)


def _restarted(process: Process, stage: Stage, before: list[Stage]) -> Verdict:
    evidence = (
        f"{stage} draws from {stage.draw} with a seed, its own or tf.random.set_seed's, so each "
        "epoch's iterator repeats the same draws"
    )
    if mixing := next((each for each in before if _may_reorder(each, before)), None):
        does = "pairs" if mixing.name == "shuffle" else "may pair"
        return Note(f"{evidence}. {mixing} {does} them with other samples.")
    if stage.races:
        return Note(
            f"{evidence}. Only the timing of its parallel calls moves them to other samples, so "
            f"many samples keep theirs. {_OWN_SEEDS}"
        )
    fix = f"Call shuffle() before this map(), or repeat() and keep one iterator. Or: {_OWN_SEEDS}"
    return _frozen(process, stage, f"{evidence} for the same samples", fix)


def _may_reorder(stage: Stage, stages: list[Stage]) -> bool:
    if stage.name == "shuffle":
        return stage.size != 1 and (stage.reshuffles or stage.reseeded)
    # A source that is made again may hold the samples in another order, as may another shard.
    chooses = stage.name in ("shard", "skip") or not any(stage in each.after for each in stages)
    is_new = stage.remade and chooses
    return is_new or stage.reorders or stage.is_fed or stage.name == "from_generator"


def _frozen(process: Process, stage: Stage, evidence: str, fix: str) -> Finding:
    effects, rank = "The loss changes.", rank_of(process)
    return Finding(
        "frozen-augmentation", evidence, fix, effects, **site_keys(stage.site), rank=rank
    )
