"""Builders with a known delay planted in them, for idle_accuracy.py."""

import itertools
import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

import feedbench as fb

PREFETCH = 2


class Delay:
    """Sleeps `ms` on every `every`th call. Paced, it instead lets a call through each `ms`."""

    def __init__(self, ms=0, every=1, paced=False):
        self._seconds, self._every, self._paced = ms / 1000, every, paced
        self._calls, self._due = itertools.count(1), None

    def __call__(self):
        if self._paced:
            self._due = (self._due or time.monotonic()) + self._seconds
            _wait_until(self._due)
        elif self._seconds and next(self._calls) % self._every == 0:
            _wait_until(time.monotonic() + self._seconds)


def _wait_until(moment):
    # A sleep overshoots, which would plant more than was asked, so the last part spins.
    time.sleep(max(0, moment - time.monotonic() - 0.0005))
    while time.monotonic() < moment:
        pass


class _SlowToConvert:
    def __init__(self, array, delay):
        self._array, self._delay = array, delay

    def __array__(self, dtype=None, copy=None):
        self._delay()
        return self._array


def straggling(work, rank, ms=0, **keywords):
    """Rank 1 takes `ms` for each batch, between steps."""
    delay = Delay(ms * (rank == 1))
    epochs = range(keywords["first_epoch"], keywords["first_epoch"] + keywords["epochs"])
    for epoch in epochs:
        for ids in work.batch_ids(epoch, rank, keywords["world"], keywords["shuffle"]):
            delay()
            yield work.reference(ids, epoch)


def feed_dict(work, ms=0, every=1, **keywords):
    """The delay is in the feed's conversion, inside Session.run."""
    source, delay = fb.pipelines.feed_dict(work, **keywords), Delay(ms, every)
    running, x = source.running, source.batch["x"]

    @contextmanager
    def slowly(session):
        with running(session) as feeds:
            yield (feed | {x: _SlowToConvert(feed[x], delay)} for feed in feeds)

    source.running = slowly
    return source


def queue(work, ms=0, every=1, paced=False, **keywords):
    """The delay is in the producer, so the step waits in the dequeue."""
    delay = Delay(ms, every, paced)

    class SlowToRead(np.ndarray):
        def take(self, *arguments, **options):
            delay()
            return np.asarray(self).take(*arguments, **options)

    slow = replace(work, source=replace(work.source, array=work.source.array.view(SlowToRead)))
    return fb.pipelines.queue(slow, prefetch=PREFETCH, **keywords)


def datasets(work, ms=0, every=1, paced=False, prefetched=False, **keywords):
    """The delay is in a map, which is the last stage or is followed by a prefetch."""
    import tensorflow as tf

    delay = Delay(ms, every, paced)

    def delayed(batch):
        with tf.control_dependencies([tf.numpy_function(lambda: delay() or 0, [], tf.int64)]):
            return {key: tf.identity(value) for key, value in batch.items()}

    dataset = fb.pipelines.datasets(work, **keywords).map(delayed)
    return dataset.prefetch(PREFETCH) if prefetched else dataset
