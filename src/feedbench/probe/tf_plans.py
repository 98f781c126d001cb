"""A Plan is what one combination of fetches and feeds does in a Session."""

from __future__ import annotations

import collections
import sys
from typing import Any

from . import tf_graphs
from .loader import Loader
from .tf_gaps import Gaps

_DEQUEUES = ("QueueDequeue", "BarrierTakeMany")
_RESTORES = ("SaveV2", "RestoreV2", "MergeV2Checkpoints")
_VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
_ASSIGNS = ("Assign", "AssignVariableOp", "NoOp")
_TRACED_AT_FIRST = 8
_TRACE_S, _TRACE_PER_OP_S = 4e-4, 1e-5  # about what tracing one run costs
_ALLOWED_S, _ALLOWED_SHARE = 4e-5, 0.005  # of each run
_GOLDEN = 0.6180339887  # varies the interval, so that it cannot keep time with the input


class Plan:
    def __init__(self, targets: Any, fetches: Any, fed: list[Any]) -> None:
        names = {each.name for each in fed}
        wanted = [*targets, *(each.op for each in fetches if each.name not in names)]
        ops = sorted(tf_graphs.needed_for(wanted, names), key=lambda op: op._id)
        kinds = {op.type for op in ops}
        self.enqueues = [op for op in ops if op.type.startswith("QueueEnqueue")]
        self.opens = [op for op in ops if op.type == "MakeIterator"]
        self.reads = [op for op in ops if op.type.startswith(("IteratorGetNext", *_DEQUEUES))]
        self.arrays = sorted(each.op.name for each in fed if each.shape.rank != 0)
        nodes = [(op.name, op.type) for op in ops]
        if any(kind.endswith("PartitionedCall") for kind in kinds):
            nodes += [(node.name, node.op) for node in tf_graphs.nested(ops[0].graph)]
        self.trains = tf_graphs.trains(nodes)
        self.uses_model = bool(kinds.intersection(_VARIABLES))
        only_assigns = not fetches and all(op.type in _ASSIGNS for op in targets)
        setup = self.opens or kinds.intersection(_RESTORES) or (only_assigns and not self.reads)
        self.is_step = self.trains or not (setup or self.enqueues)
        self.loader: Loader | None = None
        self.feed: Any = None
        self.gaps: Gaps | None = None
        self._shares: collections.deque[float] = collections.deque(maxlen=16)
        self._cost = _TRACE_S + _TRACE_PER_OP_S * len(ops)
        self._traces, self._credit = 0, 0.0

    @property
    def wants_trace(self) -> bool:
        """A run that only fetches a batch is all wait, and needs none."""
        due = self._traces < _TRACED_AT_FIRST or self._credit >= 0
        return due and bool(self.reads) and (self.uses_model or self.trains)

    def waited(self, seconds: float, trace: bytes | None) -> float:
        """Of a run that took `seconds`. One with no trace is taken to be like the latest with."""
        if not self.reads or not (self.uses_model or self.trains):
            return seconds if self.reads else 0.0
        if trace is None:
            self._credit += max(_ALLOWED_S, _ALLOWED_SHARE * seconds)
            return seconds * sum(self._shares) / max(1, len(self._shares))
        stats = sys.modules["tensorflow"].compat.v1.RunMetadata.FromString(trace).step_stats
        names = {op.name for op in self.reads}
        nodes = (node for device in stats.dev_stats for node in device.node_stats)
        micros = [node.all_end_rel_micros for node in nodes if node.node_name in names]
        waited: float = min(seconds, max(micros, default=0) / 1e6)
        if self._traces:  # the first run also optimises the graph and fills buffers
            self._shares.append(waited / seconds)
        self._traces += 1
        self._credit = -self._cost * (0.5 + self._traces * _GOLDEN % 1)
        return waited
