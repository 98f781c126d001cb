"""A Feed is what the TensorFlow hooks know of one dataset that the script iterates over."""

from __future__ import annotations

import threading
import time
import weakref
from typing import Any

from .. import places
from ..clock import BATCH, ENDED
from ..facts.resources import MEMORY_CACHES, PARTS, MemoryCacheFacts
from ..loader import Loader
from ..objects import ByIdentity
from ..recorder import Recorder
from . import costs
from .caches import CacheWatch, path_of
from .parts import Parts
from .stages import Stage, length, record, source_checksum, stages_of

KIND = "tf.data dataset"
_TOKENS_KEPT = 1000


def _is_power_of_two(count: int) -> bool:
    return not count & (count - 1)


class Feed:
    def __init__(self, loader: Loader, found: list[tuple[Stage, Any]], attached: float) -> None:
        self.loader = loader
        self.stages = [stage for stage, _ in found]
        self._caches = [
            CacheWatch(number, stage, dataset, attached)
            for number, (stage, dataset) in enumerate(found)
            if stage.name == "cache"
        ]
        self._costs = costs.StageCosts(loader, self.stages)
        self._passes = 0
        self._batches = 0  # in the pass
        self._noted = 0  # how many of them there were when an epoch last ended
        self._look_at = 2  # one batch is only a look at the data
        loader.facts["caches"] = [cache.facts for cache in self._caches]
        loader.facts.update({"builds": 1, "epochs": 0, "most_batches": 0})
        self.publish()

    def publish(self) -> None:
        self.loader.facts["tf_stages"] = record(self.stages)

    def memory_caches(self) -> list[MemoryCacheFacts]:
        return [each.size_facts(self.loader.number) for each in self._caches if not each.path]

    def rebuilt(self, stages: list[Stage]) -> None:
        for kept, stage in zip(self.stages, stages):
            kept.built_again(stage)
        self.loader.facts["builds"] += 1
        self.publish()

    def opening(self) -> None:
        self.epoch_ended()
        self._passes += self._batches > 0
        self._batches = self._noted = 0
        self._look_at = 2
        self._costs.opened()

    def called(self, outcome: str, resource: Any = None, steps: int = 1) -> None:
        if outcome == ENDED:
            self.epoch_ended(read_to_end=True)
        elif outcome == BATCH:
            self._batches += steps
            if self._batches >= self._look_at:  # ever more rarely, to cost next to nothing
                self._look_at = 2 * self._batches
                if self._passes < 4 or _is_power_of_two(self._passes):
                    self._look(resource)

    def epoch_ended(self, read_to_end: bool = False) -> None:
        if self._batches > max(self._noted, not read_to_end):
            self._noted = self._batches
            self.loader.facts["epochs"] += 1
            for cache in self._caches:
                cache.epoch_ended(self._batches, read_to_end)

    def _look(self, resource: Any) -> None:
        facts = self.loader.facts
        facts["most_batches"] = max(facts["most_batches"], self._batches)
        nodes = [] if resource is None else costs.nodes_of(resource)
        self._costs.add(nodes)
        caches = [(id_, node) for id_, node, _ in nodes if "CacheImpl" in node.name]
        for number, cache in enumerate(self._caches):
            if number < len(caches):
                cache.look(self._passes, caches[number])
            elif not caches:  # or else a later cache is served, and this one is idle
                cache.look(self._passes, None)


class _Thread(threading.local):
    inside = False  # an iterator's call, which may call other iterators
    latest: Feed | None = None


class Feeds:
    """Holds every Feed of the process, for all the hooks."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._attached = time.time()
        self.thread = _Thread()
        self.replica_trained = False  # in a thread of a strategy's, which is not the loop's
        self.built: Any = weakref.WeakKeyDictionary()  # the user's lines that made each dataset
        self.by_token: dict[str, tuple[Feed, Stage]] = {}
        self._by_dataset: Any = weakref.WeakKeyDictionary()
        self._by_loader: dict[Loader, Feed] = {}
        self.by_resource = ByIdentity()  # since tensors cannot be hashed
        self._parts = Parts()

    def of_dataset(self, dataset: Any) -> Feed:
        feed: Feed | None = self._by_dataset.get(dataset)
        if feed:
            return feed
        found = stages_of(dataset, self.built) if hasattr(dataset, "_inputs") else []
        stages, callers = [stage for stage, _ in found], places.callers()
        site = next(filter(None, (*(each.site for each in stages[:1]), *callers)), None)
        paths = [path_of(each) for stage, each in found if stage.name == "cache"]
        count = length(dataset) if found else None
        key = callers, count, *paths, *((each.call, each.callers) for each in stages)
        loader = self._recorder.loader(KIND, key, dataset, site)
        feed = self._by_loader.get(loader)
        if feed:
            feed.rebuilt(stages)
        else:
            feed = self._by_loader[loader] = Feed(loader, found, self._attached)
            if found and self._recorder.world > 1:
                loader.facts["source"] = source_checksum(dataset)
                loader.facts["seeds"] = [each.seeds for each in stages if each.name == "shuffle"]
        # A loader that stands for many keeps the stages of the first.
        if [each.call for each in stages] == [each.call for each in feed.stages]:
            self._parts.built(loader.number, found)
        self._recorder.add_section(PARTS, self._parts.record)
        self._recorder.add_section(MEMORY_CACHES, self._memory_caches)
        for kept, stage in zip(feed.stages, stages):
            self.by_token.update(dict.fromkeys(stage.tokens, (feed, kept)))
        while len(self.by_token) > _TOKENS_KEPT:
            del self.by_token[next(iter(self.by_token))]
        self._by_dataset[dataset] = feed
        return feed

    def _memory_caches(self) -> list[MemoryCacheFacts]:
        return [each for feed in list(self._by_loader.values()) for each in feed.memory_caches()]

    def trained(self) -> None:
        if type(threading.current_thread()).__name__ == "_MirroredReplicaThread":
            self.replica_trained = True
        else:
            self.replica_trained = False
            self._recorder.trained()


def feeds_of(recorder: Recorder) -> Feeds:
    feeds: Feeds = recorder.shared.setdefault(Feeds, Feeds(recorder))
    return feeds


def note_error(loader: Loader, error: BaseException | None) -> None:
    text = str(getattr(error, "message", ""))
    if "cache lockfile already exists" in text:
        loader.facts["lockfile"] = text.partition("('")[2].partition("')")[0]
