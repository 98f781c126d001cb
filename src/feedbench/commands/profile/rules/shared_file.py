"""`shared-file`: workers that read one file through one position, and so get each other's bytes."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePath

from feedbench.commands.profile.records.processes import Run
from feedbench.commands.profile.rules.outcomes import WRONG_DATA, Verdict, site_keys
from feedbench.probe.facts.worker_state import SHARED_FILES, SharedFile
from feedbench.report.finding import Finding

HARM = {"shared-file": WRONG_DATA + 4}


def rule(run: Run) -> Iterator[Verdict]:
    readers: dict[tuple[int, int, int, int], list[SharedFile]] = defaultdict(list)
    for worker in run.processes:
        for use in worker.section(SHARED_FILES) or []:
            readers[use["owner"], use["loader"], use["opening"], use["descriptor"]].append(use)
    # Not only those that trained, since wrong bytes may end a run before its first step.
    scripts = {each.pid: each for each in run.processes}
    for (owner, number, *_), uses in readers.items():
        script = scripts.get(owner)
        if len(uses) < 2 or not any(each["moved"] for each in uses):
            continue
        if not script or number >= len(script.loaders):
            continue
        loader = script.loaders[number]
        yield Finding(
            "shared-file",
            f"{len(uses)} workers of {loader} read {PurePath(uses[0]['path']).name} with no lock. "
            "It was opened before they were forked, so they have one position in it, and each can "
            "get the bytes that another asked for",
            "Open the file in each worker: in __iter__, in worker_init_fn, or on first use in a "
            "new process. Or read it with os.pread or mmap, which need no position.",
            "Earlier runs with several workers may have used wrong samples.",
            **site_keys(uses[0]["site"] or loader.dataset_site),
            rank=script.rank,
        )
