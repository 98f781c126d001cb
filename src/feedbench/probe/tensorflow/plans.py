"""Describes the runs of a Session: what each one does, and how the graph grows between them."""

from __future__ import annotations

import collections
import sys
from typing import Any

from .. import places
from ..facts import GraphGrowthFacts, Site
from ..loader import Loader, Typical
from . import graphs
from .causes import FeedGaps

_DEQUEUES = ("QueueDequeue", "BarrierTakeMany")
_RESTORES = ("SaveV2", "RestoreV2", "MergeV2Checkpoints")
_VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
_ASSIGNS = ("Assign", "AssignVariableOp", "NoOp")
_TRACED_AT_FIRST = 8
_TRACE_S, _TRACE_PER_OP_S = 4e-4, 1e-5  # about what tracing one run costs
_ALLOWED_S, _ALLOWED_SHARE = 4e-5, 0.005  # of each run
_GOLDEN = 0.6180339887  # varies the interval, so that it cannot keep time with the input
_SITES_KEPT = 32


class RunPlan:
    """Describes what one combination of fetches and feeds does."""

    def __init__(self, targets: Any, fetches: Any, fed: list[Any]) -> None:
        names = {each.name for each in fed}
        wanted = [*targets, *(each.op for each in fetches if each.name not in names)]
        ops = sorted(graphs.needed_for(wanted, names), key=lambda op: op._id)
        kinds = {op.type for op in ops}
        self.enqueues = [op for op in ops if op.type.startswith("QueueEnqueue")]
        self.opens = [op for op in ops if op.type == "MakeIterator"]
        self.reads = [op for op in ops if op.type.startswith(("IteratorGetNext", *_DEQUEUES))]
        self.arrays = sorted(each.op.name for each in fed if each.shape.rank != 0)
        nodes = [(op.name, op.type) for op in ops]
        if any(kind.endswith("PartitionedCall") for kind in kinds):
            nodes += [(node.name, node.op) for node in graphs.nested(ops[0].graph)]
        self.trains = graphs.trains(nodes)
        self.uses_model = bool(kinds.intersection(_VARIABLES))
        only_assigns = not fetches and all(op.type in _ASSIGNS for op in targets)
        setup = self.opens or kinds.intersection(_RESTORES) or (only_assigns and not self.reads)
        self.is_step = self.trains or not (setup or self.enqueues)
        self.loader: Loader | None = None
        self.feed: Any = None
        self.gaps: FeedGaps | None = None
        self._shares: collections.deque[float] = collections.deque(maxlen=16)
        self._cost = _TRACE_S + _TRACE_PER_OP_S * len(ops)
        self._traces, self._credit = 0, 0.0

    @property
    def wants_trace(self) -> bool:
        """Tells whether to trace the next run. One that only fetches a batch is all wait."""
        due = self._traces < _TRACED_AT_FIRST or self._credit >= 0
        return due and bool(self.reads) and (self.uses_model or self.trains)

    def waited(self, seconds: float, trace: bytes | None) -> float:
        """Returns how much of a run's `seconds` was input wait, as its trace or the latest ones
        show.
        """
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


class GraphGrowth:
    """Notices operations that are added to a graph between its runs."""

    def __init__(self) -> None:
        self.runs_grown = 0
        self.version: int | None = None
        self._runs = self._ops = 0
        self._seconds = 0.0
        self._usual = Typical()
        self._quickest = float("inf")
        self._sites: collections.Counter[Any] = collections.Counter()

    def ran(self, graph: Any, seconds: float, is_step: bool) -> float:
        """Returns the seconds of this run that went to preparing the larger graph."""
        before, self.version = self.version, graph.version
        self._runs += 1
        if before is None or before == self.version:
            if is_step:
                self._usual.add(seconds)
            return 0.0
        self.runs_grown += 1
        self._ops += graph.version - before
        site = _site(graph.get_operations()[-1])
        if site in self._sites or len(self._sites) < _SITES_KEPT:
            self._sites[site] += 1
        self._quickest = min(self._quickest, seconds)
        usual = min(self._usual.value, self._quickest) if self._usual.count > 2 else self._quickest
        self._seconds += seconds - usual
        return seconds - usual

    def record(self) -> GraphGrowthFacts:
        site, count = self._sites.copy().most_common(1)[0]
        return {
            "runs": self._runs,
            "runs_grown": self.runs_grown,
            "ops": self._ops,
            "seconds": self._seconds,
            "site": site,
            "at_site": count,
        }


def _site(op: Any) -> Site | None:
    frames = reversed(list(getattr(op, "traceback", None) or ()))
    made = ((each.filename, each.lineno) for each in frames if places.is_users(each.filename))
    return next(made, None) or places.caller()
