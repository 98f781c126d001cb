"""`changing-samples`: a dataset that alters its own data each time that it is read."""

from collections import defaultdict
from collections.abc import Iterator

from feedbench.commands.profile.records import fetches
from feedbench.commands.profile.records.processes import Run
from feedbench.commands.profile.rules.outcomes import WRONG_DATA, Verdict, site_keys
from feedbench.probe.facts import Checksums, PassFacts, Visit
from feedbench.report.finding import Finding

HARM = {"changing-samples": WRONG_DATA + 4}

_FEWEST_SAMPLES = 4

History = dict[int, list[Visit]]  # by index, in the order of the passes


def rule(run: Run) -> Iterator[Verdict]:
    for process in run.ranks:
        for loader in process.loaders:
            if loader.kind != "DataLoader":
                continue
            passes = sorted(fetches.of(run, process, loader).passes, key=lambda x: x["opening"])
            stores, differing = _histories(passes), _differing(passes)
            for name, history in stores.items():
                changed = _changed_again(history) & differing
                if len(changed) >= _FEWEST_SAMPLES and _is_the_data(name, passes):
                    yield Finding(
                        "changing-samples",
                        f"reading a sample of {loader} changes `{name}` in place, and the next "
                        f"epoch changes the result again: {len(changed)} of the "
                        f"{sum(len(each) > 1 for each in history.values())} samples that were "
                        "followed drifted in this way",
                        "Copy the sample before changing it, with .copy() or .clone(), or use an "
                        "operation that makes a new one, such as x = x / 255 for x /= 255.",
                        "The loss will differ from earlier runs' from the second epoch on.",
                        **site_keys(loader.dataset_site),
                        rank=process.rank,
                    )
                    break


def _histories(passes: list[PassFacts]) -> dict[str, History]:
    stores: dict[str, History] = defaultdict(lambda: defaultdict(list))
    for each in passes:
        for name, visits in each["visits"].items():
            for visit in visits:
                stores[name][visit[0]].append(visit)
    return stores


def _differing(passes: list[PassFacts]) -> set[int]:
    """Returns the indices whose sample was not always the same."""
    first: dict[int | None, Checksums] = {}
    given = ((index, sums) for each in passes for index, sums in each["sums"])
    return {at for at, sums in given if first.setdefault(at, sums) != sums and at is not None}


def _changed_again(history: History) -> set[int]:
    """Returns the indices at which a fetch changed what an earlier fetch had left there. A cache
    that is filled, or a change that ends with its worker, does not do that.
    """
    return {
        index
        for index, visits in history.items()
        for at, (_, before, after) in enumerate(visits)
        if None not in (before, after) and before != after
        if any(was != left == before for _, was, left in visits[:at])
    }


def _is_the_data(name: str, passes: list[PassFacts]) -> bool:
    """Tells the data itself from a buffer that each fetch overwrites with a new augmentation. That
    begins empty, constant, or as a copy of the data.
    """
    stores = _histories([each for each in passes if each["opening"] == passes[0]["opening"]])
    starts = {key: {at: each[0][1] for at, each in one.items()} for key, one in stores.items()}
    own = starts.pop(name, {})
    if None in own.values():
        return not fetches.draws_throughout(passes)
    return len(set(own.values())) > len(own) / 2 and own not in starts.values()
