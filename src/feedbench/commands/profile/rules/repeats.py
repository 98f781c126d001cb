"""`frozen-order` and `frozen-augmentation`: a DataLoader that repeats what should be random."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, islice, pairwise, starmap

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

_RANKS_COMPARED = 16
_CHANGES_THE_LOSS = "The loss will differ from earlier runs'."
_TORCHS = "torch's default generator"
_GLOBAL_GENERATORS = ("random", "numpy.random", _TORCHS)
_RESEED = (
    "Draw from torch, random or numpy.random without seeding them again, since the DataLoader "
    "seeds those for each worker and epoch. Seed a generator of your own in worker_init_fn, from "
    "get_worker_info().seed."
)


def rule(run: Run) -> Iterator[Verdict]:
    by_role: dict[int, list[Epoch]] = defaultdict(list)
    for process in run.ranks:
        trained_on = fetches.trained_on(process)
        for role, loader in enumerate(trained_on):
            epochs = fetches.epochs(run, process, loader)
            yield from _of_loader(process, loader, epochs)
            by_role[role].extend(epochs[:1])
        for loader in process.training:
            if loader.kind == "DataLoader" and loader not in trained_on:
                yield NotChecked(
                    f"the order and augmentation of {loader}, since nothing was trained on it, "
                    "and an evaluation may rightly repeat them"
                )
    for firsts in by_role.values():
        pairs = combinations(firsts[:_RANKS_COMPARED], 2)
        yield from islice(filter(None, starmap(_across_ranks, pairs)), 1)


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
            **site_keys(loader.dataset_site),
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
            for generator, states in fetches.datasets_draws(each).items()
        )
        what = f"the stream of {loader} has a random generator, yet gave the same samples in"
        fix = "Seed the stream's generator with the epoch as well, or do not seed it again."
        site = loader.dataset_site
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
        if alike and any(len(states) >= 2 for states in first["draws"].values()):
            return f"every worker draws the same numbers from {_generator_text(alike)}", _RESEED
    return None


def _across_ranks(first: Epoch, second: Epoch) -> Finding | None:
    if first.process.rank == second.process.rank or not (first.passes and second.passes):
        return None
    ours, theirs, loader = first.by_worker[0], second.by_worker[0], first.loader
    # Ranks that split one model between them are meant to get the very same samples.
    starts = [fetches.checksums(each)[: sameness.ENOUGH] for each in (ours, theirs)]
    if starts[0] == starts[1] and first.indices == second.indices:
        return None
    alike = _drew_alike(ours, theirs, 2)
    if ours["torch_seed"] == theirs["torch_seed"] and len(ours["draws"].get(_TORCHS, [])) >= 2:
        alike |= {_TORCHS} & _drew_alike(ours, theirs, 1)  # some samples take more numbers
    # A collate function's own generator may keep ranks in step, as to the size of their images.
    alike -= set(ours["collate_draws"]).difference(_GLOBAL_GENERATORS)
    if loader.facts["size"] is None:  # ranks rightly share one shuffle, which they then split
        alike &= set(ours["collate_draws"])
    if not alike:
        return None
    fix = "Add the rank to that generator's seed."
    if min(alike) in _GLOBAL_GENERATORS:
        fix = (
            "Once the model and any split of the data are made, seed torch, random and "
            "numpy.random with the seed plus the rank. Workers take their seeds from torch's."
        )
    return Finding(
        "frozen-augmentation",
        f"in {loader}, ranks {first.process.rank} and {second.process.rank} draw the same numbers "
        f"from {_generator_text(alike)}, so their samples are augmented alike",
        fix,
        _CHANGES_THE_LOSS,
        **site_keys(loader.dataset_site),
    )


def _frozen_draws(epochs: list[Epoch]) -> tuple[str, str] | None:
    alike = [_drew_alike(first, second, 2) for first, second in pairwise(_first_workers(epochs))]
    if alike and (always := set.intersection(*alike)):
        return f"every epoch draws the same numbers from {_generator_text(always)}", _RESEED
    return None


def _frozen_samples(epochs: list[Epoch]) -> tuple[str, str] | None:
    if not any(each.is_augmented for each in epochs):
        return None
    # Draws that go on, and are not seeded, are those of an augmentation that is switched off.
    if epochs[-1].is_augmented and not any(x["may_seed"] for each in epochs for x in each.passes):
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
