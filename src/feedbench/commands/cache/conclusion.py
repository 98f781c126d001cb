"""What each cache came to, and what the whole source's would need."""

from collections.abc import Mapping, Sequence
from typing import Any

from feedbench.cache import growth
from feedbench.commands.compare.labels import label_with_count
from feedbench.commands.compare.result import Row
from feedbench.units import size_text

_SUBSET_FROM = 1.05


def conclude(rows: Sequence[Row]) -> str:
    """A line for each pipeline that has a cache, on the most GPUs that it ran on."""
    cached = {row.pipeline: row for row in rows if row.cache}
    lines = [f"{label_with_count(row, rows)}: {_verdict(row)}" for row in cached.values()]
    return "\n".join(lines) or "No cache was measured."


def prediction(predicted: Mapping[str, Any]) -> str:
    sizes = {key: size_text(value) for key, value in predicted.items() if key.endswith("_bytes")}

    def against(needed: str, free: str) -> str:
        fits = predicted[needed] <= predicted[free]
        return f"{'fits' if fits else 'does NOT fit'} in the {sizes[free]} free"

    return (
        f"Predicted from {predicted['sampled']:,} samples, feedbench's cache of all "
        f"{predicted['samples']:,} takes {sizes['disk_bytes']} on disk, which "
        f"{against('disk_bytes', 'free_disk_bytes')}. "
        f"In memory it takes {sizes['memory_bytes']}, or {sizes['memory_needed_bytes']} with "
        f"overheads, which {against('memory_needed_bytes', 'free_memory_bytes')} of this "
        f"{predicted['memory_limited_by']}'s {sizes['memory_limit_bytes']}."
    )


def written_bytes(row: Row) -> int:
    return sum(epoch["written_bytes"] for epoch in row.by_epoch)


def kept_bytes(row: Row) -> int:
    """At the end of the run. A growing cache's files lag behind what it keeps."""
    if not row.cache or row.cache["verdict"] == growth.NEVER_COMPLETED:
        return 0
    is_growing = row.cache["verdict"] == growth.GROWING
    return written_bytes(row) if is_growing else row.by_epoch[-1]["cache_bytes"]


def _verdict(row: Row) -> str:
    assert row.cache is not None
    last, source = row.by_epoch[-1], row.cache["source_bytes"]
    if row.cache["verdict"] == growth.NEVER_COMPLETED:
        return "never completed. Every epoch does all the work again, and writes it for nothing."
    held = kept_bytes(row)
    ratio = held / source
    size = (
        f"{size_text(held)}, {ratio:,.{0 if ratio >= 10 else 2}f} times "
        f"the source's {size_text(source)}"
    )
    if row.cache["verdict"] == growth.GROWING:
        rate = (
            f"by {size_text(last['written_bytes'])} an" if last["written_bytes"] else "with every"
        )
        return f"growing {rate} epoch, and now at {size}. It is never read, so it never pays back."
    history = "found complete" if row.cache["started"] == "found" else "filled once"
    whole = row.cache["whole_source_bytes"]
    if whole > _SUBSET_FROM * held:
        size += f", or about {size_text(whole)} for the whole source"
    return f"{history} and stable at {size}.{_payback(row, row.cache)}"


def _payback(row: Row, cache: Mapping[str, Any]) -> str:
    if row.status != "ok":
        return " But its data is not the reference's."
    if cache["saved_s_per_epoch"] is None:
        return " Run `datasets` beside it to see what it saves."
    if cache["payback_epochs"] is None:
        return " At this step time it saves nothing beyond the noise, so it does not pay."
    subject = "On emulated GPUs it" if row.idle_method == "emulated" else "It"
    saves = f" {subject} saves {cache['saved_s_per_epoch']:.2f} s an epoch"
    if cache["started"] == "found":
        return f"{saves}."
    epochs = cache["payback_epochs"]
    pays = (
        "has paid for itself after" if epochs <= len(row.by_epoch) else "pays for itself in about"
    )
    return f"{saves} and {pays} {epochs:,} epochs."
