"""`duplicate-samples`: workers or ranks of a DataLoader that read the same data."""

from collections import defaultdict
from collections.abc import Iterator

from feedbench.commands.profile.records import fetches, sameness
from feedbench.commands.profile.records.fetches import Epoch
from feedbench.commands.profile.records.processes import Loader, Run
from feedbench.commands.profile.rules.outcomes import WRONG_DATA, NotChecked, Verdict, site_keys
from feedbench.probe.facts import Checksums
from feedbench.report.finding import Finding

HARM = {"duplicate-samples": WRONG_DATA + 3}

_SHORTER = "An epoch becomes shorter, so a schedule that counts epochs or steps needs a new look."
_BY_RANK = (
    f"{_SHORTER} Ranks that split one model between them are meant to share their data; for those "
    "this is no fault."
)


def rule(run: Run) -> Iterator[Verdict]:
    by_role: dict[int, list[Epoch]] = defaultdict(list)
    for process in run.ranks:
        for role, loader in enumerate(process.training):
            for epoch in fetches.epochs(run, process, loader)[:1]:
                yield from _across_workers(epoch)
                if process.world > 1:
                    by_role[role].append(epoch)
    for first, *others in by_role.values():
        if others := [each for each in others if each.process.rank != first.process.rank]:
            check = _streams if first.loader.facts["size"] is None else _indexed
            verdicts = [verdict for other in others for verdict in check(first, other)]
            yield from [each for each in verdicts if isinstance(each, Finding)][:1] or verdicts[:1]


def _across_workers(epoch: Epoch) -> Iterator[Verdict]:
    process, loader = epoch.process, epoch.loader
    if loader.facts["size"] is not None or (workers := loader.facts["workers"]) < 2:
        return
    readers = [fetches.checksums(each) for each in epoch.passes if each["sums"]]
    if len(readers) == 1 and len(epoch.passes) == workers:
        return  # the others were given nothing
    shared = sameness.shared_samples(readers, augmented=epoch.is_augmented)
    if shared is None:
        yield _indistinct("workers", loader)
    elif shared:
        is_whole = shared >= 0.9 * min(map(len, readers))
        yield Finding(
            "duplicate-samples",
            f"the {workers} workers of {loader} read the same stream: of up to "
            f"{max(map(len, readers)):,} samples checked in each, {shared:,} came from more "
            "than one",
            "Give each worker its own part in __iter__, by get_worker_info().id and .num_workers. "
            "More workers would only add copies.",
            _SHORTER,
            process.loop_s * (1 - 1 / workers) if is_whole else None,
            **site_keys(loader.dataset_site),
            rank=process.rank,
        )


def _streams(first: Epoch, second: Epoch) -> Iterator[Verdict]:
    def given(epoch: Epoch) -> list[Checksums]:
        # Copies within a rank have their own finding.
        streams = [fetches.checksums(each) for each in epoch.by_worker]
        if sameness.shared_samples(streams, augmented=epoch.is_augmented):
            return streams[0]
        return [sums for stream in streams for sums in stream]

    shared = sameness.shared_samples([given(first), given(second)], augmented=first.is_augmented)
    if shared is None:
        yield _indistinct("ranks", first.loader)
    elif shared:
        evidence = f"read the same stream: {shared:,} of the samples checked came from both"
        fix = "Give each rank its own part of the stream, by its rank and the world size."
        yield _of_ranks(first, second, evidence, fix)


def _indexed(first: Epoch, second: Epoch) -> Iterator[Verdict]:
    facts, world = first.loader.facts, first.process.world
    if (size := facts["size"]) is None or size != second.loader.facts["size"]:
        return
    # A sampler with no end goes on to the next epoch, in which ranks rightly swap samples.
    share = max(1, size // world - (facts["batch_size"] or 1))
    is_endless = len(first.indices) > (facts["sampler_length"] or size // world + world)
    indices, others = (each.indices[: share if is_endless else None] for each in (first, second))
    in_step, both = indices == others, set(indices) & set(others)
    takes_all = (facts["sampler_length"] or 0) >= size
    # A DistributedSampler pads with fewer indices than there are ranks.
    overlaps = len(both) >= max(world, sameness.ENOUGH)
    if not in_step and (facts["replacement"] or not (takes_all or overlaps)):
        return
    ours, theirs = first.by_index, second.by_index
    same, compared = sameness.same_by_index(ours, theirs)
    if compared < sameness.ENOUGH or not sameness.varied(list(ours.values())):
        yield _indistinct("ranks", first.loader)
    elif same == compared or (first.is_augmented and sameness.share_a_part(ours, theirs)):
        evidence = f"each go through all {size:,} samples of one dataset"
        if not takes_all:
            evidence = f"share {len(both):,} of their first {len(indices):,} samples"
        fix = "Use a DistributedSampler with one seed on all ranks, and call its set_epoch."
        yield _of_ranks(first, second, evidence, fix)
    elif first.is_augmented:
        yield _indistinct("ranks", first.loader)


def _of_ranks(first: Epoch, second: Epoch, evidence: str, fix: str) -> Finding:
    ranks = f"ranks {first.process.rank} and {second.process.rank}"
    evidence = f"in {first.loader}, {ranks} {evidence}"
    return Finding("duplicate-samples", evidence, fix, _BY_RANK, **site_keys(first.loader.site))


def _indistinct(between: str, loader: Loader) -> NotChecked:
    return NotChecked(
        f"duplicates across the {between} of {loader}, since too few of its samples "
        "could be recognised"
    )
