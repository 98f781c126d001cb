"""`shared-memory`: /dev/shm is full, or will be."""

import re
from collections.abc import Iterator

from feedbench.commands.profile.records import memory_growth
from feedbench.commands.profile.records.memory import Memory
from feedbench.commands.profile.records.memory_growth import SHARED, queue_bytes
from feedbench.commands.profile.records.processes import Loader, Run
from feedbench.commands.profile.rules.memory import HARMLESS_AFTER_S, outlook, rate_text
from feedbench.commands.profile.rules.outcomes import ENDS_THE_RUN, Verdict, site_keys
from feedbench.report.finding import Finding
from feedbench.units import size_text

HARM = {"shared-memory": ENDS_THE_RUN + 2}

_NEARLY_FULL = 0.8
_A_REAL_PART = 0.05  # of /dev/shm; a script that holds less is not why it is full
# A full disk also gives "No space left", so that counts only with a sign of shared memory.
_RAN_OUT = re.compile(
    r"bus error|(shared memory|/dev/shm|</torch_).*no space left|(insufficient|out of) shared mem",
    re.IGNORECASE | re.DOTALL,
)

_ENLARGE = (
    "Enlarge /dev/shm: docker run --shm-size, or an emptyDir with medium: Memory in Kubernetes. "
    "Or lower prefetch_factor or num_workers, or send uint8 and convert it on the device.",
    "What is used of /dev/shm counts against the memory limit. Fewer workers or batches ahead can "
    "make the loop wait for input.",
)
_LET_GO = (
    "Do not keep tensors from a DataLoader's batches, such as labels for a metric: even a slice "
    "holds its whole block of shared memory, and an open file. Keep clone() or tolist() of them.",
    "The copies take ordinary memory instead.",
)


def rule(run: Run) -> Iterator[Verdict]:
    memory = run.memory
    loaders = [loader for process in run.processes for loader in process.loaders]
    failed = next((each for each in loaders if _ran_out(each)), None)
    kept = next((each for each in memory_growth.growths(run) if each.of == SHARED), None)
    if memory and kept and kept.room / kept.per_s < HARMLESS_AFTER_S:
        evidence = f"shared memory {rate_text(kept)}; " + (
            f"a worker of {failed} then failed for lack of it"
            if failed
            else outlook(kept, kept.room / kept.per_s, "its limit")
        )
        if memory.shared_size:
            evidence += f" (/dev/shm holds {size_text(memory.shared_size)})"
        yield Finding(
            "shared-memory", evidence, *_LET_GO, **site_keys(kept.process.training[0].site)
        )
        return
    largest = failed or max(loaders, key=queue_bytes, default=None)
    clauses = [f"a worker of {failed} failed for lack of shared memory"] if failed else []
    if memory and memory.shared_size:
        clauses += _crowding(memory, memory_growth.shared_needed(run))
        if failed and len(clauses) == 1:
            clauses.append(f"/dev/shm holds {size_text(memory.shared_size)}")
    if clauses:
        site = largest.site if largest and (failed or queue_bytes(largest)) else None
        yield Finding("shared-memory", "; ".join(clauses), *_ENLARGE, **site_keys(site))


def _ran_out(loader: Loader) -> bool:
    return bool(loader.facts.get("workers") and _RAN_OUT.search(str(loader.facts.get("error"))))


def _crowding(memory: Memory, needed: int) -> Iterator[str]:
    size, before = memory.shared_size, memory.shared_before
    if memory.shared_peak >= _NEARLY_FULL * size and memory.shared_held >= _A_REAL_PART * size:
        yield f"{size_text(memory.shared_peak)} of the {size_text(size)} in /dev/shm was in use"
    if needed and needed >= _NEARLY_FULL * (size - before):
        yield (
            f"with full queues the workers' batches take {size_text(needed)}, "
            f"and /dev/shm had {size_text(size - before)} free"
        )
