"""`frozen-order` and `frozen-augmentation`: a DataLoader that repeats what should be random."""

from collections.abc import Iterator
from itertools import combinations, pairwise

from feedbench.commands.profile.records import fetches, sameness
from feedbench.commands.profile.records.fetches import Epoch
from feedbench.commands.profile.records.processes import Loader, Process, Run
from feedbench.commands.profile.rules.outcomes import (
    WRONG_DATA,
    NotChecked,
    Note,
    Verdict,
    site_keys,
)
from feedbench.probe.facts import PassFacts
from feedbench.report.finding import Finding

HARM = {"frozen-augmentation": WRONG_DATA + 1, "frozen-order": WRONG_DATA}

_CHANGES_THE_LOSS = "The loss will differ from earlier runs'."
_GLOBAL_GENERATORS = ("random", "numpy.random", "torch's default generator")
_RESEED = (
    "Draw from torch, random or numpy.random without seeding them again, since the DataLoader "
    "seeds those for each worker and epoch. Seed a generator of your own in worker_init_fn, from "
    "get_worker_info().seed."
)


def rule(run: Run) -> Iterator[Verdict]:
    for process in run.ranks:
        for loader in process.training:
            if loader.kind == "DataLoader":
                yield from _of_loader(process, loader, fetches.epochs(run, process, loader))


def _of_loader(process: Process, loader: Loader, epochs: list[Epoch]) -> Iterator[Verdict]:
    if not any(each.passes for each in epochs):
        yield NotChecked(f"the samples of {loader}, since none was seen where they are made")
    if len(epochs) < 2:
        yield NotChecked(
            f"whether order and augmentation change between epochs, since {loader} ran only once"
        )
    order = [] if len(epochs) < 2 else list(_order(process, loader, epochs))
    yield from order
    is_stream_frozen = loader.facts["size"] is None and any(isinstance(x, Finding) for x in order)
    frozen = None if is_stream_frozen else _frozen_draws(epochs) or _frozen_samples(epochs)
    if found := _cloned_draws(epochs) or frozen:
        text, fix = found
        yield Finding(
            "frozen-augmentation",
            f"in {loader}, {text}",
            fix,
            _CHANGES_THE_LOSS,
            **site_keys(loader.facts["dataset_site"] or loader.site),
            rank=process.rank,
        )


def _first_workers(epochs: list[Epoch]) -> list[PassFacts]:
    return [each.by_worker[0] for each in epochs if each.passes]


def _order(process: Process, loader: Loader, epochs: list[Epoch]) -> Iterator[Verdict]:
    facts = loader.facts
    if facts["size"] is None:
        firsts = _first_workers(epochs)
        streams = [fetches.checksums(each) for each in firsts]
        same = [sameness.same_start(*pair) for pair in pairwise(streams)]
        if not all(map(sameness.varied, streams)):
            same = [None]
        shuffles = any(
            states or generator.partition(" in ")[1]
            for each in firsts
            for generator, states in each["draws"].items()
        )
        what = f"the stream of {loader} has a random generator, yet gave the same samples in"
        fix = "Seed the stream's generator with the epoch as well, or do not seed it again."
        site = facts["dataset_site"] or loader.site
    else:
        same = [sameness.same_start(a.indices, b.indices) for a, b in pairwise(epochs)]
        shuffles = facts["shuffles"] and not sameness.is_sorted(epochs[0].indices)
        what, site = f"the sampler `{facts['sampler']}` of {loader} shuffles, yet gave", loader.site
        fix = "Seed the shuffle once, before the first epoch, and draw a new order for each."
        if facts["has_set_epoch"]:
            fix = "Call sampler.set_epoch(epoch) before each epoch."
    if not same or None in same:
        yield NotChecked(f"the order of {loader}, since too few of its samples could be told apart")
    elif all(same) and shuffles:
        evidence = f"{what} the same order in each of {len(epochs)} epochs"
        yield Finding(
            "frozen-order", evidence, fix, _CHANGES_THE_LOSS, **site_keys(site), rank=process.rank
        )
    elif all(same):
        yield Note(f"Training is not shuffled again: {loader} gives one order in every epoch.")


def _generator_text(names: set[str]) -> str:
    name = min(names)
    return name if name in _GLOBAL_GENERATORS else f"the generator `{name}`"


def _drew_alike(first: PassFacts, second: PassFacts, least: int) -> set[str]:
    """Returns the generators that went through the same states in both."""
    return {
        name
        for name, states in first["draws"].items()
        if len(set(states) & set(second["draws"].get(name, []))) >= least
    }


def _cloned_draws(epochs: list[Epoch]) -> tuple[str, str] | None:
    for first, second in (pair for each in epochs for pair in combinations(each.passes[:4], 2)):
        # Workers of a stream rightly share one shuffle, which they then split.
        is_stream = bool(first["sums"]) and first["sums"][0][0] is None
        alike = _drew_alike(first, second, 3 if is_stream else 1)
        if alike and fetches.draws_throughout([first]):
            return f"every worker draws the same numbers from {_generator_text(alike)}", _RESEED
    return None


def _frozen_draws(epochs: list[Epoch]) -> tuple[str, str] | None:
    alike = [_drew_alike(first, second, 2) for first, second in pairwise(_first_workers(epochs))]
    if alike and (always := set.intersection(*alike)):
        return f"every epoch draws the same numbers from {_generator_text(always)}", _RESEED
    return None


def _frozen_samples(epochs: list[Epoch]) -> tuple[str, str] | None:
    if not any(each.is_augmented for each in epochs):
        return None
    readable = [sums for sums in epochs[0].by_index.values() if None not in sums]
    counts = [sameness.same_by_index(a.by_index, b.by_index) for a, b in pairwise(epochs)]
    same, both = sum(each[0] for each in counts), sum(each[1] for each in counts)
    if same < max(both, 2 * sameness.ENOUGH) or not sameness.varied(readable):
        return None
    return (
        f"the dataset draws random numbers, yet all {same:,} samples that were compared came out "
        "as in the epoch before",
        "Augment after any cache, and do not seed a generator with the sample's index alone.",
    )
