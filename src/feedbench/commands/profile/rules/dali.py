"""`duplicate-samples` in DALI, whose data the probe sees only from a pipeline's definition."""

from collections import defaultdict
from collections.abc import Iterator

from feedbench.commands.profile.records.processes import Loader, Run
from feedbench.commands.profile.rules.outcomes import NotChecked, site_keys
from feedbench.report.finding import Finding


def rule(run: Run) -> Iterator[Finding | NotChecked]:
    used = [
        (process.rank, loader)
        for process in run.ranks
        for loader in process.training
        if loader.facts.get("dali")
    ]
    if not used:
        return
    yield from _same_shard(used)
    yield NotChecked(
        "the order, augmentation and repeats of DALI's samples, since its operators make them "
        "outside Python"
    )
    readers = [each for _, loader in used for each in loader.facts.get("readers") or [[]]]
    several = len({rank for rank, _ in used}) > 1 or any(each.world > 1 for each in run.ranks)
    if several and not all(each and all(reader["source"] for reader in each) for each in readers):
        yield NotChecked(
            "whether the ranks' DALI pipelines read different samples, since they have no reader "
            "whose files could be seen"
        )


def _same_shard(used: list[tuple[int, Loader]]) -> Iterator[Finding]:
    # A replica is a rank, or one of the pipelines that an iterator takes a batch from at once.
    replicas: defaultdict[tuple[str | None, int, int, int], dict[tuple[int, int], Loader]]
    replicas = defaultdict(dict)
    for rank, loader in used:
        for pipeline, readers in enumerate(loader.facts.get("readers", ())):
            for each in filter(lambda each: each["source"], readers):
                key = each["source"], each["samples"], each["shards"], each["shard"]
                replicas[key][rank, pipeline] = loader
    if not replicas:
        return
    (_, samples, shards, shard), alike = max(replicas.items(), key=lambda each: len(each[1]))
    if len(alike) < 2:
        return
    loader = next(iter(alike.values()))
    who = "ranks" if len({rank for rank, _ in alike}) == len(alike) else "pipelines"
    what = f"all {samples:,} samples" if shards == 1 else "the same shard"
    yield Finding(
        "duplicate-samples",
        f"{len(alike)} {who} each read {what} of the same files, since the reader of "
        f"{loader} has shard_id={shard} and num_shards={shards} in each",
        "Give the reader `shard_id=rank` and `num_shards=world_size`.",
        "An epoch then has fewer steps, so a schedule that counts steps needs another look. Set "
        "`pad_last_batch=True` so that all ranks take the same number.",
        **site_keys(loader.site),
    )
