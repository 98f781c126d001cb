"""Times eager calls to tf.data's iterators, which Keras and `as_numpy_iterator` use too."""

from __future__ import annotations

import json
import os
import sys
from typing import Any, Callable

from .. import places
from ..clock import BATCH, ENDED, OPENED
from ..hook import Hook
from ..recorder import Recorder
from .feeds import Feed, feeds_of, note_error


def install(recorder: Recorder, hook: Hook) -> None:
    tf = sys.modules["tensorflow"]
    owned = sys.modules["tensorflow.python.data.ops.iterator_ops"].OwnedIterator
    spread = sys.modules["tensorflow.python.distribute.input_lib"]
    feeds = feeds_of(recorder)
    thread = feeds.thread

    def built(dataset: Any, *_: Any, **__: Any) -> None:
        feeds.built[dataset] = places.callers()

    def begin(feed: Feed, iterator: Any) -> Any:
        if feeds.replica_trained:
            feeds.trained()
        began = recorder.begin(feed.loader)
        thread.inside = True
        return feed, began, iterator

    def opening(dataset: Any, iterator: Any) -> Any:
        if thread.inside or not tf.executing_eagerly():
            return None
        feed = feeds.of_dataset(dataset)
        feed.opening()
        return begin(feed, iterator)

    def opening_distributed(dataset: Any) -> Any:
        state = opening(_source(dataset), None)
        if state and type(dataset) is spread.DistributedDataset:
            state[0].loader.facts["source"] = None  # the strategy shards it, out of sight
        return state

    def opened(state: Any, result: Any, error: BaseException | None) -> None:
        feed, began, iterator = state
        thread.inside = False
        recorder.end(feed.loader, began, OPENED)
        note_error(feed.loader, error)
        if error is None:
            feeds.by_resource.put(_identity(result if iterator is None else iterator), feed)

    def fetching(iterator: Any, *_: Any, **__: Any) -> Any:
        if thread.inside or not tf.executing_eagerly():
            return None
        feed = feeds.by_resource.get(_identity(iterator))
        if feed is None:  # it is older than the hook
            dataset = getattr(iterator, "_dataset", None)
            feed = feeds.of_dataset(iterator if dataset is None else dataset)
            feeds.by_resource.put(_identity(iterator), feed)
        return begin(feed, iterator)

    def fetched(gave: Callable[[Any], Any]) -> Any:
        def after(state: Any, result: Any, error: BaseException | None) -> None:
            feed, began, iterator = state
            thread.inside, thread.latest = False, feed
            outcome = BATCH if error is None and gave(result) else ENDED
            recorder.end(feed.loader, began, outcome)
            if error is None or isinstance(error, tf.errors.OutOfRangeError):
                feed.called(outcome, getattr(iterator, "_iterator_resource", None))
            else:
                note_error(feed.loader, error)

        return after

    plain, optional = fetched(lambda _: True), fetched(_has_value)
    hook.observe(sys.modules["tensorflow.python.data.ops.dataset_ops"].DatasetV2, "__init__", built)
    hook.observe(owned, "_create_iterator", lambda self, dataset: opening(dataset, self), opened)
    hook.observe(owned, "_next_internal", fetching, plain)
    hook.observe(owned, "get_next_as_optional", fetching, optional)
    for each in (spread.DistributedDataset, spread.DistributedDatasetsFromFunction):
        hook.observe(each, "__iter__", opening_distributed, opened)
    hook.observe(spread.DistributedIteratorBase, "get_next", fetching, plain)
    hook.observe(spread.DistributedIteratorBase, "get_next_as_optional", fetching, optional)
    recorder.rank, recorder.world = _worker() or (recorder.rank, recorder.world)


def _has_value(optional: Any) -> bool:
    """Tells whether there is a value, and keeps the answer so that the operation runs once."""
    answer = optional.has_value()
    optional.has_value = lambda name=None: answer
    return bool(answer)


def _identity(iterator: Any) -> Any:
    """Returns an iterator's resource, which is how a tf.function receives it."""
    return getattr(iterator, "_iterator_resource", iterator)


def _source(distributed: Any) -> Any:
    original = getattr(distributed, "_original_dataset", None)
    parts = getattr(distributed, "_datasets", None) or [distributed]
    return parts[0] if original is None else original


def _worker() -> tuple[int, int] | None:
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        jobs = [(job, config["cluster"].get(job, ())) for job in ("chief", "worker")]
        tasks = [(job, index) for job, hosts in jobs for index in range(len(hosts))]
        return tasks.index((config["task"]["type"], config["task"]["index"])), len(tasks)
    except (KeyError, TypeError, ValueError, AttributeError):
        return None
