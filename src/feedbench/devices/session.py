"""Steps through `Session.run`, where the wait for input is inside the call.

A timer around the call's feeds would see none of it, so the graph stamps each batch's arrival.
"""

from collections.abc import Generator, Sequence
from contextlib import ExitStack
from itertools import pairwise
from time import monotonic, time
from typing import Any

import tensorflow as tf

from feedbench.devices.loop import Step
from feedbench.pipelines import GraphInput


class SessionSteps:
    """`train`, if given, runs in the same call. The batches that come back hold only their ids."""

    def __init__(self, session: Any, inputs: Sequence[GraphInput], train: Any = None) -> None:
        self._session, self._inputs = session, inputs
        with session.graph.as_default(), tf.device("/CPU:0"):
            stamps = []
            for source in inputs:
                with tf.control_dependencies([tf.identity(t) for t in source.batch.values()]):
                    stamps.append(tf.timestamp())
            ids = tf.stack([source.batch["id"] for source in inputs])
            self._fetches = [tf.stack(stamps), ids] + ([] if train is None else [train])
        self._run_without_feed = session.make_callable(self._fetches)

    def __iter__(self) -> Generator[Step, None, None]:
        with ExitStack() as stack:
            passes = [stack.enter_context(i.running(self._session)) for i in self._inputs]
            while True:
                feed, moments = dict[Any, Any](), [monotonic()]
                for feeds in passes:
                    if (part := next(feeds, None)) is None:
                        return
                    feed |= part
                    moments.append(monotonic())
                called = moments[-1]
                fetched = (
                    self._session.run(self._fetches, feed) if feed else self._run_without_feed()
                )
                # tf.timestamp reads the wall clock, which may be adjusted at any moment.
                returned = monotonic()
                offset = returned - time()
                ready = [
                    min(max(stamp + offset, called), returned) for stamp in fetched[0].tolist()
                ]
                queued = [called - moments[0] - (end - start) for start, end in pairwise(moments)]
                yield [{"id": row} for row in fetched[1]], ready, queued
