"""What can be read from the definition of a DALI pipeline."""

from __future__ import annotations

import hashlib
import os
from typing import Any

_SOURCES = ("file_root", "file_list", "files", "filenames", "path", "paths", "annotations_file")


def facts(pipelines: list[Any]) -> dict[str, Any]:
    first = pipelines[0]
    operators = [_name(op) for op in first._ops or () if op.spec and _is_work(op)]
    return {
        "dali": True,
        "batch_size": first.max_batch_size,
        "threads": first.num_threads,
        "prefetches": bool(first.exec_pipelined and first.exec_async),
        "operators": sorted(set(operators), key=lambda name: ("decoder" not in name, name))[:16],
        "decodes_on_cpu": any(
            "decoders.image" in _name(op) and op._op.device == "cpu" for op in first._ops or ()
        ),
        "readers": [_readers(pipeline) for pipeline in pipelines[:16]],
    }


def _name(op: Any) -> str:
    name = getattr(op._op, "_operator_name", lambda: type(op._op).__name__)()
    return str(name).replace("nvidia.dali.", "")


def _is_work(op: Any) -> bool:
    return not any(part in _name(op).lower() for part in ("external", "constant", "._", "random."))


def _readers(pipeline: Any) -> list[dict[str, Any]]:
    """`source` is a digest of the files' names, or None where the definition is not at hand."""
    by_name = {op.name: op for op in pipeline._ops or ()}
    return [
        {
            "source": _source(by_name[name]) if name in by_name else None,
            "samples": meta["epoch_size"],
            "shards": meta["number_of_shards"],
            "shard": meta["shard_id"],
        }
        for name, meta in sorted(pipeline.reader_meta().items())[:8]
    ]


def _source(op: Any) -> str | None:
    arguments = getattr(op._op, "_init_args", {})
    given = [(name, arguments[name]) for name in _SOURCES if arguments.get(name)]
    digest = hashlib.sha256()
    for name, value in given:
        paths = sorted(map(str, value)) if isinstance(value, (list, tuple)) else [str(value)]
        if paths and not os.path.isabs(paths[0]):
            name += os.getcwd()
        digest.update("\0".join([name, *paths, ""]).encode(errors="replace"))
    return digest.hexdigest()[:16] if given else None
