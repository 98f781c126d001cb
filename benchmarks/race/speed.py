"""Races flat out: a sweep for each rival, a heat between their best, and a final."""

from functools import partial
from statistics import median, quantiles

from rivals import BORROWED, CUSTOMARY, EPOCHS, KERNEL, Rival, decoded, plain_copy

import feedbench as fb
from feedbench.workloads.workload import resized
from race.contender import rates_in_turns
from race.field import Field, fastest, installed, medians, note

FILES = ["with_tf_data", "with_dataloader", "with_dali", "with_grain", "with_spdl"]
SAMPLES, CACHED_SAMPLES = 9600, 2560  # the cache is 503 MB, far more than a processor's
HEAT_TURNS, FINAL_TURNS, TURN_S = 5, 11, 0.4
FINALISTS = 2  # of a group, in case noise decided the heat


def from_files(name, data, batch_size, known):
    work = resized(fb.workload(name, data, batch_size), SAMPLES)
    work.source.headers()  # read once, for all the contenders
    note(f"{name} from files, at batch {work.batch_size}, in samples/s")
    with Field(work) as field:
        rivals = _tuned(field, installed(FILES, work, cached=False), known)
        rates = _final(field.enter(_own("fast"), [{}]), rivals)
    targets = {CUSTOMARY: 1.3 if name == "speech" else 1.5, BORROWED: 1.3}
    return [_verdict(name, rates, "fast", *each) for each in targets.items()], known


def from_cache(name, data, known):
    work = resized(fb.workload(name, data), CACHED_SAMPLES)
    size = decoded.images(work).nbytes
    note(f"{name} from a cache of {size / 1e6:.0f} MB, at batch {work.batch_size}, in samples/s")
    with Field(work, warm_epochs=2) as field:
        rivals = _tuned(field, installed([*FILES, "with_ffcv"], work, cached=True), known)
        own = field.enter(_own("fast_cached"), [{}])
        rates = _final(own, rivals + field.tuned(plain_copy.RIVAL))
    targets = {CUSTOMARY: 3, KERNEL: 1, plain_copy.RIVAL.group: 0.35}
    return [
        _verdict(f"cached {name}", rates, "fast_cached", group, target)
        for group, target in targets.items()
        if any(each.rival.group == group for each in rates)
    ], known


def _own(name):
    return Rival(name, partial(getattr(fb.pipelines, name), epochs=EPOCHS), {}, group=name)


def _tuned(field, rivals, known):
    """`known` holds the settings that need no sweep, and gains the others."""
    best = []
    for rival in rivals:
        if rival.name in known:
            best += field.enter(rival, [known[rival.name]])
        else:
            best += field.tuned(rival)
    known.update({each.rival.name: each.setting for each in best})
    return best


def _final(own, rivals):
    heat = medians(rates_in_turns([*own, *rivals], HEAT_TURNS, TURN_S))
    own_rate = max((heat[each] for each in own), default=0)
    finalists = []
    for group in dict.fromkeys(each.rival.group for each in rivals):
        rates = {each: rate for each, rate in heat.items() if each.rival.group == group}
        for each, rate in rates.items():
            note(f"heat, {group}: {rate:9,.0f} ({own_rate / rate:.2f}x) {each}")
        finalists += fastest(rates, FINALISTS)
    finalists[len(finalists) // 2 : len(finalists) // 2] = own  # close in time to all of them
    return rates_in_turns(finalists, FINAL_TURNS, TURN_S)


def _verdict(part, rates, own_name, group, target):
    name = f"{part}, {group}"
    own = next((rates[each] for each in rates if each.rival.name == own_name), None)
    rivals = [each for each in rates if each.rival.group == group]
    if not own or not rivals:
        return name, f"{'no rival' if own else f'no {own_name}'} ran", False
    ratios = {each: [a / b for a, b in zip(own, rates[each], strict=True)] for each in rivals}
    best = min(rivals, key=lambda each: median(ratios[each]))
    low, ratio, high = quantiles(ratios[best])
    figure = (
        f"{ratio:.2f}x (quartiles {low:.2f}, {high:.2f}; target {target}): "
        f"{median(own):,.0f} against {median(rates[best]):,.0f}/s of {best}"
    )
    return name, figure, ratio >= target
