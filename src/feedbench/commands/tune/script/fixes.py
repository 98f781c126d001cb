"""Says which fixes may be tried on a script, what each is called, and what else it changes."""

from collections.abc import Iterator
from typing import Any

from feedbench.commands.tune.script.known import Known
from feedbench.probe.turns import Variant

ARGUMENTS = {
    "workers": "num_workers",
    "prefetch": "prefetch_factor",
    "persistent": "persistent_workers",
    "pin": "pin_memory",
}
# What the frameworks that build their own loaders call those.
OPTIONS = {
    "transformers": {name: f"dataloader_{argument}" for name, argument in ARGUMENTS.items()},
    "ultralytics": {"workers": "workers"},
}
_OF_WORKERS = {"prefetch": 2, "persistent": False, "all_cores": False}
FOR_WORKERS = {"workers", *_OF_WORKERS}


def changed(variant: Variant, **settings: Any) -> Variant:
    """Returns a variant with other settings, and without those that then mean nothing."""
    variant = variant._replace(**settings)
    variant = variant if variant.workers else variant._replace(**_OF_WORKERS)  # type: ignore[arg-type]
    return variant if variant.fast else variant._replace(cache=False)


def pinned(variant: Variant, known: Known) -> Variant:
    return changed(variant, pin=variant.pin or known.loader["can_pin"])


def changes(variant: Variant, own: Variant) -> dict[str, Any]:
    return {name: new for name, new in variant._asdict().items() if new != getattr(own, name)}


def label(variant: Variant, own: Variant) -> str:
    said = {name: f"{argument}={{}}" for name, argument in ARGUMENTS.items()} | {
        "fast": "fb.DataLoader",
        "cache": "cache={}",
        "all_cores": "workers on all cores",
        "one_thread": "one thread a pool",
        "torch_threads": "set_num_threads({})",
    }
    made = changes(variant, own)
    names = [name for name in made if variant.workers or name not in _OF_WORKERS]
    names.sort(key=lambda name: name not in ("fast", "cache"))
    return ", ".join(said[name].format(made[name]) for name in names) or "as it is"


def is_idle(variant: Variant, known: Known) -> bool:
    """Tells whether it asks for fb.DataLoader or its cache, and they did nothing in its turns."""
    made = changes(variant, known.own)
    ways = {way for each in known.turns(variant) for way in each.turn.get("ways", ())}
    return ("fast" in made and not ways) or ("cache" in made and "cache" not in ways)


def obstacle(variant: Variant, known: Known) -> str | None:
    """Returns why a variant must not be tried or chosen, as a sentence."""
    return next(_obstacles(variant, known), None)


def _obstacles(variant: Variant, known: Known) -> Iterator[str]:
    loader, record, own = known.loader, known.record, known.own
    made, library = changes(variant, own), loader["library"]
    if made.keys() & {"fast", "cache"}:
        if library:
            yield f"fb.DataLoader was not tried, since {library} builds the loader."
        if not loader["is_plain"]:
            yield f"fb.DataLoader was not tried, since the loader is a {loader['kind']}."
        if loader["is_stream"]:
            yield "fb.DataLoader was not tried, since it has no faster way for a stream."
        elif name := loader["iterator"]:
            yield f"fb.DataLoader was not tried, since its checks could use up items of {name}."
        if loader["lacks_feedbench"]:
            yield (
                "fb.DataLoader was not tried, since the script's Python lacks feedbench. Install "
                "it there, which needs Python 3.11, and tune again."
            )
    if made.get("cache") and (name := record.get("changed_in_pass")):
        yield f"The cache was not tried, since {name} changes during an epoch."
    if library in OPTIONS:
        for setting in made.keys() & ({*ARGUMENTS, "all_cores"} - OPTIONS[library].keys()):
            what = ARGUMENTS.get(setting, "the workers' affinity")
            yield f"{library} has no option for {what}, so that was not tried."
    if variant.workers > own.workers and own.workers <= 1 and loader["holds"]:
        yield f"More workers were not tried, since {loader['holds']}."
    if variant.workers > own.workers and (name := loader["iterator"]):
        yield f"More workers were not tried, since each would repeat the items of {name}."
    if variant.workers > own.workers and record.get("overwrites"):
        yield "More workers were not tried, since each batch is written over the one before it."
    if variant.workers and not own.workers and (name := record.get("changed_in_pass")):
        yield f"Workers were not tried, since {name} changes during an epoch, and they copy it."
    if loader["is_stream"] and max(1, variant.workers) != max(1, own.workers):
        if not loader["shards"]:
            yield (
                "Another number of workers was not tried, since each may read the whole stream. "
                "fb.tune(loader) checks whether they do."
            )
        elif variant.workers > loader["shards"]:
            shards = loader["shards"]
            yield f"More workers were not tried than the stream has shards, which is {shards}."
    if made.get("persistent"):
        yield from (
            f"Persistent workers were left out, since {x}." for x in _against_keeping(known)
        )


def _against_keeping(known: Known) -> Iterator[str]:
    record = known.record
    if known.loader["is_stream"]:
        yield "a stream's epochs cannot be timed in turns"
    if name := record.get("changed_between") or record.get("changed_in_pass"):
        yield f"they would miss the script's changes to {name}"
    if record.get("is_rebuilt"):
        yield "the script builds its loader anew for an epoch"
    if record.get("overlaps"):
        yield "the script opens its loader again within an epoch, which would restart them"
    if record.get("passes", 0) < 2:
        yield "no second epoch came, to show whether the script changes its dataset for one"


def side_effects(variant: Variant, known: Known) -> Iterator[str]:
    made, is_stream = changes(variant, known.own), known.loader["is_stream"]
    if "workers" in made:
        order = "the order of the stream" if is_stream and variant.workers > 1 else None
        yield (
            "With another number of workers, the same seed gives other random numbers, and so "
            f"other augmentations and {order or 'perhaps another shuffle'}."
        )
    if made.get("persistent"):
        yield (
            "With persistent workers, the same seed gives another order and other random numbers "
            "from the second epoch on. They also miss any change that the script makes to its "
            "dataset, though it made none in the epochs that were run here."
        )
    if made.get("fast"):
        has_images = any("images" in each.turn.get("ways", ()) for each in known.taken)
        yield (
            "fb.DataLoader keeps the order and the random draws, and checks its samples against "
            f"the dataset's.{' Pixels may differ within its tolerance.' * has_images}"
        )
    if made.get("cache"):
        yield "The cache takes room on the disk. `feedbench cache list` shows it."
    if made.keys() & {"one_thread", "torch_threads"}:
        yield "With fewer threads, sums may round differently."
    if made.get("all_cores"):
        yield "The workers may then share cores with the training loop."
    if known.record.get("has_twin") and made.keys() - {"one_thread", "torch_threads"}:
        yield "The same line makes another loader, which was not timed with this edit."
