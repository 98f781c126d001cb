"""Adds to a cause's fix where the time goes, what `fb.DataLoader` cures, and the cores needed."""

import math
from collections.abc import Mapping

from feedbench.commands.profile.records import stages
from feedbench.commands.profile.records.processes import Place, seconds_of, share_of
from feedbench.commands.profile.rules import blame, fixes
from feedbench.commands.profile.rules.causes import Loading, has_slow_samples
from feedbench.probe.facts import Cause
from feedbench.probe.facts.costs import DECODE
from feedbench.units import plural

_STAGES_NAMED, _WORTH_NAMING = 3, 0.08
_OF_IMAGES = ("PIL.", "torchvision.transforms.", "torchvision.datasets.folder.")


def where(shares: Mapping[str, float], blamed: blame.Blame) -> str:
    """Returns clauses on the costliest stages and lines, each after a semicolon."""
    named = {name: share for name, share in shares.items() if share >= _WORTH_NAMING}
    if not named or (len(named) == 1 and blamed.site and next(iter(named)) in blamed.text):
        return blamed.clause()  # which says more than one stage does
    each = [f"{name} ({share:.0%})" for name, share in named.items()]
    line = f"; the costliest line is {blamed.line_text}" if blamed.site and blamed.line_text else ""
    return f"; the time goes to {fixes.listed(each[:_STAGES_NAMED])}{line}"


def cores_sentence(cores: float) -> str:
    needed = plural(max(1, math.ceil(cores)), "core")
    return f"As it is, feeding {stages.GPUS} such GPUs would take about {needed}."


def explain(loading: Loading) -> Cause:
    text, fix, effects = fixes.of(loading)
    if loading.cause == "epoch-start":
        blamed = blame.of(loading.seen.starting)
        return Cause(text + blamed.clause(), blamed.site, fix, effects, loading.cause)
    places = loading.places
    if loading.workers and (whole_s := sum(loading.cost.by_stage.values())) > loading.wall_s > 0:
        # So that a line's share is of the same whole as a stage's, which includes the hand-over.
        places = [*places, Place(seconds_of(places) * (whole_s / loading.wall_s - 1))]
    blamed = blame.of(places)
    if cure := _by_our_loader(loading):
        fix = f"{cure} Otherwise: {fix}"
    cores = loading.cost.cores_for_8_gpus
    if cores and loading.cause != "oversubscription":  # whose CPU time is mostly spinning
        fix = f"{fix} {cores_sentence(cores)}"
    return Cause(text + where(loading.shares, blamed), blamed.site, fix, effects, loading.cause)


def _by_our_loader(loading: Loading) -> str | None:
    """Returns how `feedbench.DataLoader` would cure the cause, if the script can turn to it."""
    facts, source = loading.loader.facts, loading.cost.source
    is_by_index = facts.get("size") is not None and loading.cost.of_a_fetch("samples") > 1
    if not is_by_index or not source or source["is_trainers"] or has_slow_samples(loading):
        return None
    has_images = loading.cause == "cpu" and _is_mostly_images(loading)
    if loading.ways is not None:
        if has_images or (loading.cause == "cpu" and "images" in loading.ways):
            keep = "Pass cache=True, which keeps what comes before the first random step."
            return None if loading.may_cache else keep
        is_curable = loading.cause in ("per-row", "latency") and not loading.ways
        return "Print the loader's explain(), which says why it is no faster." * is_curable
    use = "Use feedbench.DataLoader in place of PyTorch's. It"
    if has_images:
        return f"{use} decodes, crops and converts images in one pass, and can cache them."
    if loading.cause == "per-row" and not source["library"]:
        return f"{use} gathers a batch at once, if __getitem__ only indexes arrays."
    if loading.cause == "latency":
        return f"{use} keeps many requests in flight."
    return None


def _is_mostly_images(loading: Loading) -> bool:
    """Tells whether Pillow and torchvision take most of the time, with some of it in decoding."""
    is_most = share_of(loading.places, lambda each: each.is_in(_OF_IMAGES)) > 1 / 2
    return is_most and loading.shares.get(DECODE, 0) >= _WORTH_NAMING
