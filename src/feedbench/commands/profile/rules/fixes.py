"""Words each cause of a slow DataLoader: its evidence, and the fix that suits this host."""

import math
from collections import Counter
from collections.abc import Callable

from feedbench.commands.profile.rules.causes import Loading, has_slow_samples
from feedbench.probe.facts import Cause
from feedbench.probe.facts.costs import DECODE
from feedbench.units import plural, size_text, time_text

ONE_ITERATOR = "Call iter() once, and take all the batches from that iterator."
UNEXPLAINED = Cause(
    "",
    None,
    "Make batches ahead of the step and in parallel, or do less for each.",
    "That takes more cores and memory.",
)
_WORKERS_COST = "Each worker has its own copy of the dataset and its own random numbers."
_INDICES_NAMED = 8
_MOST_WORKERS = 32  # that is worth suggesting for latency, since each takes memory
_MANY_PARTS = 16
_SHARDS = {
    "datasets": "Give the dataset at least {0} shards: to_iterable_dataset(num_shards={0}), or "
    "that many files.",
    "webdataset": "Write the data as at least {0} tar files, since each is read by one worker.",
    "": "Split the stream into at least {0} parts of like size, and give each worker its own.",
}

Words = tuple[str, str, str]  # the evidence, the fix and its side effects


def of(loading: Loading) -> Words:
    is_uneven = loading.cause in ("cpu", "latency") and has_slow_samples(loading)
    return (_slow_samples if is_uneven else _WORDS[loading.cause])(loading)


def listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _batch_takes(loading: Loading) -> str:
    seconds = time_text(loading.wall_s)
    if loading.workers:
        start = "most of that is before each epoch's first batch; " * loading.is_mostly_at_starts
        workers = f"{loading.cost.argument('num_workers')}={loading.workers}"
        return f"{start}with {workers}, a worker takes {seconds} for a batch"
    if loading.loader.is_read_by_a_thread:
        return f"with no workers, one thread takes {seconds} for a batch"
    return f"with no workers, nothing is loaded during the step, and a batch takes {seconds}"


def _needed(loading: Loading) -> int:
    """Returns the workers that would keep up, if none had to wait for a core."""
    seconds = loading.wall_s - loading.queued_s
    return max(loading.workers + 1, math.ceil(seconds / (loading.cost.step_s or seconds or 1)))


def _set_workers(loading: Loading, count: int) -> str:
    workers, persistent = (
        loading.cost.argument("num_workers"),
        loading.cost.argument("persistent_workers"),
    )
    return f"Set {workers}={count}" + ("." if loading.workers else f", with {persistent}=True.")


def _at_starts(loading: Loading) -> Words:
    return (
        _batch_takes(loading),
        "The workers keep up within an epoch, but prepare nothing ahead of the next. Make the "
        "epochs longer, for example with a sampler that runs through several of them.",
        "Whatever follows each epoch, such as validation, must then count steps.",
    )


def _cpu(loading: Loading) -> Words:
    if loading.workers and loading.is_mostly_at_starts:
        return _at_starts(loading)
    text = _batch_takes(loading)
    if not loading.is_busy:
        text += f" of the {time_text(loading.cost.wait_s)} in the loader"
    elif loading.is_short_of_cores:
        text += f", of which it computes {time_text(loading.cost.cpu_s)} and waits "
        text += f"{time_text(loading.queued_s)} for a core"
    else:
        text += ", mostly computing"
    if loading.gathers and not loading.workers:  # which it would not start
        return (
            text,
            "It already gathers each batch at once. Keep the tensors on the GPU, and slice them "
            "in the loop.",
            "The data then takes the GPU's memory, and the loop must shuffle it.",
        )
    costliest = next(iter(loading.shares), "")
    if costliest == DECODE:
        cheaper = "Store the samples decoded or at the size that is used, or use a faster decoder."
    else:
        cheaper = "Make the costliest stage cheaper, or apply it to whole batches on the GPU."
        if not loading.draws:
            cheaper += " If its result is the same in every epoch, compute it once and keep it."
    workers, cores = loading.workers, loading.cores
    if cores > 1 and workers < cores and not loading.is_short_of_cores:
        enough = _needed(loading) <= cores
        fix = _set_workers(loading, min(cores, _needed(loading)))
        also = "Or:" if enough else f"The {cores} cores here are too few to end the wait, so also:"
        return text, f"{fix} {also} {cheaper}", _WORKERS_COST
    return (
        text,
        f"{cheaper} No core is free here for another worker.",
        "Other code may round differently, and stored results take space.",
    )


def _latency(loading: Loading) -> Words:
    text = f"{_batch_takes(loading)}, of which it computes only {time_text(loading.cpu_s)} and "
    text += "otherwise waits, as for a disk or a network"
    if loading.workers and loading.is_mostly_at_starts:
        return text, *_at_starts(loading)[1:]
    nearer = "Fetch several samples at a time, as with a thread pool in __getitems__, or copy"
    if "in-flight" in (loading.ways or ()):
        nearer = "A batch's requests are already in flight together, so copy"
    return (
        text,
        f"{nearer} the data to a local disk. A worker that waits needs no core, so more of them "
        "help too. "
        + _set_workers(loading, min(_needed(loading), max(_MOST_WORKERS, 2 * loading.workers))),
        f"The storage gets more requests at a time. {_WORKERS_COST}",
    )


def _affinity(loading: Loading) -> Words:
    allowed = plural(len(loading.allowed_cores), "core")
    return (
        f"the workers may run on only {allowed} of the {loading.host_cores}, and wait for a core "
        f"{time_text(loading.queued_s)} of the {time_text(loading.wall_s)} that a batch takes",
        "Find what pins them, such as KMP_AFFINITY, OMP_PROC_BIND or taskset, or call "
        "os.sched_setaffinity(0, range(os.cpu_count())) in worker_init_fn.",
        "The workers then share the cores of the training loop.",
    )


def _oversubscription(loading: Loading) -> Words:
    workers = plural(loading.active_workers * loading.ranks, "worker")
    return (
        f"{workers} with {1 + loading.pool_threads} busy threads each, as a BLAS or OpenMP pool "
        f"has, share {plural(loading.host_cores, 'core')}; the pools alone keep "
        f"{loading.ranks * loading.pool_cores:.1f} of them busy, and a worker waits for one "
        f"{time_text(loading.queued_s)} of the {time_text(loading.wall_s)} that a batch takes",
        "Give each worker one thread: set OMP_NUM_THREADS, OPENBLAS_NUM_THREADS and "
        "MKL_NUM_THREADS to 1 before the imports, or call threadpoolctl.threadpool_limits(1) in "
        "worker_init_fn. For OpenCV, call cv2.setNumThreads(0) there.",
        "The variables also limit the model's own threads on a CPU. Sums may round differently.",
    )


def _per_row(loading: Loading) -> Words:
    rows, source = loading.cost.of_a_fetch("samples"), loading.cost.source
    fix = (
        "Index the data with a whole batch at a time: pass batch_size=None and "
        "sampler=BatchSampler(...), or slice the tensors in the loop."
    )
    if loading.loader.facts.get("size") is None:
        fix = "Have the stream yield whole batches, and pass batch_size=None."
    elif source and (source["is_trainers"] or source["library"]):
        fix = "Give the dataset a __getitems__ that returns whole columns, and a collator for them."
    return (
        f"a batch takes {time_text(loading.wall_s)}, since its {rows:,.0f} rows are fetched one at "
        f"a time and then collated, at {time_text(loading.cpu_s / rows)} each",
        fix,
        "The dataset must then handle many rows in one call.",
    )


def _idle_workers(loading: Loading) -> Words:
    source, active = loading.cost.source, loading.active_workers
    return (
        f"{active} of its {loading.workers} workers {'makes' if active == 1 else 'make'} the "
        f"batches, in {time_text(loading.wall_s)} each, and the rest have no data",
        _SHARDS[source["library"] if source else ""].format(loading.workers * loading.ranks),
        "The samples then come in another order.",
    )


def _slow_samples(loading: Loading) -> Words:
    slow = loading.outliers
    assert slow is not None
    text = f"{slow.count:,} of {slow.among:,} batches took far longer than the usual "
    text += time_text(slow.usual_s)
    if slow.slowest:
        text += f", up to {time_text(slow.slowest[0]['seconds'])}"
    # Samples that were not timed singly give themselves away by being in several slow batches.
    suspects = Counter(at for each in slow.slowest for at in set(each["indices"]))
    exact = [at for each in slow.slowest if each["is_exact"] for at in each["indices"]]
    most = max(suspects.values(), default=0)
    named = list(dict.fromkeys(exact or [at for at in suspects if suspects[at] == most > 1]))
    if named:
        text += f", because of the {'sample at index' if len(named) == 1 else 'samples at indices'}"
    elif named := slow.slowest[0]["indices"] if suspects else []:
        text += "; the slowest had the samples at indices"
    shown = [str(at) for at in sorted(named[:_INDICES_NAMED])]
    if named:
        text += " " + listed(
            shown + [f"{len(named) - len(shown)} more"] * (len(named) > len(shown))
        )
    fix = "Shorten, split or leave out those samples, or prepare them beforehand."
    if not loading.workers:
        return text, f"{fix} Or load ahead: {_set_workers(loading, 2)}", _WORKERS_COST
    deeper = f"raise {loading.cost.argument('prefetch_factor')}"
    if loading.cost.source and loading.cost.source["in_order"]:
        deeper = f"set {loading.cost.argument('in_order')}=False, or {deeper}"
    return (
        text,
        f"{fix} So that one does not hold up the other workers' batches, {deeper}.",
        "Batches that come out of order make runs differ. Those made ahead take memory.",
    )


def _large_batches(loading: Loading) -> Words:
    dtype, size, width = loading.largest
    fix = "Crop or shrink the samples before they are collated, or keep the data on the GPU."
    if width > 1:
        fix = (
            f"Return the narrowest type that holds the data in place of {dtype}, such as uint8 for "
            "images, and convert and normalise each batch on the GPU."
        )
    return (
        f"each batch holds {size_text(size)} of {dtype}, which is slow to copy",
        fix,
        "That work moves into the step, and may round differently.",
    )


def _garbage_collection(loading: Loading) -> Words:
    collecting_s = loading.cost.of_a_fetch("collecting_s")
    return (
        f"Python's garbage collector takes {time_text(collecting_s)} of the "
        f"{time_text(loading.wall_s)} in which the average batch is made",
        "Hold the data in NumPy arrays or tensors, not in many small lists, tuples or dicts. Or "
        "call gc.freeze() after set-up, and raise gc.set_threshold().",
        "Garbage in cycles is then freed later.",
    )


def _hand_over(loading: Loading) -> Words:
    parts = loading.cost.source["parts"] if loading.cost.source else 0
    text = (
        f"its workers make a batch in {time_text(loading.wall_s)} and are often idle, so the cost "
        "is in the sampler, in sharing the cores, or in handing batches over"
    )
    if parts >= _MANY_PARTS:
        fix = "Collate each batch into a few tensors, since every object is sent by itself."
        return f"{text}, with {parts:,} objects or more in each", fix, "The loop must unpack them."
    pin, workers = map(loading.cost.argument, ("pin_memory", "num_workers"))
    return (
        text,
        f"Use larger batches, or with a GPU {pin}=True, so that a thread receives them. If samples "
        f"are cheap, try {workers}=0.",
        "Pinned batches take memory that cannot be swapped, and the batch size changes the loss.",
    )


def _epoch_start(loading: Loading) -> Words:
    loader = loading.loader
    if loader.passes >= loader.batches:
        return "a new iterator is made for every batch", ONE_ITERATOR, "Samples then do not repeat."
    fix = "Move that set-up to where the dataset is made, or make the epochs longer."
    if loader.facts.get("worker_starts", 0) > 1:
        fix = f"Set {loading.cost.argument('persistent_workers')}=True, or make the epochs longer."
    elif loading.draws:
        fix = "Make the epochs longer, for example with a sampler that runs through several."
    return "most of that is before each epoch's first batch", fix, "What is kept takes memory."


def _unknown(_: Loading) -> Words:
    return "its fetches could not be measured", UNEXPLAINED.fix, UNEXPLAINED.side_effects


_WORDS: dict[str, Callable[[Loading], Words]] = {
    "cpu": _cpu,
    "latency": _latency,
    "affinity": _affinity,
    "oversubscription": _oversubscription,
    "per-row": _per_row,
    "idle-workers": _idle_workers,
    "slow-samples": _slow_samples,
    "large-batches": _large_batches,
    "garbage-collection": _garbage_collection,
    "hand-over": _hand_over,
    "epoch-start": _epoch_start,
    "unknown": _unknown,
}
