"""Settles how a pipeline reads its source: at random or as a stream, and how much at once."""

from typing import NamedTuple

from feedbench.data.encoded import EncodedSource
from feedbench.data.source import Source
from feedbench.errors import require_count
from feedbench.workloads.workload import Workload

_BUFFER_BYTES, _MOST_IN_A_BUFFER = 512_000_000, 100_000
_ON_A_DISK, _REMOTE_BLOCKS, _REMOTE_SAMPLES = 2, 8, 32  # requests in flight


class Streaming(NamedTuple):
    """How a replica reads. None is for a setting that does not apply to the source."""

    shuffle_buffer: int | None = None  # in samples; 0 reads each sample alone, in a true shuffle
    requests: int | None = None  # in flight; with None, the thread that decodes a sample reads it

    def misfit(self, source: Source) -> str | None:
        """Returns why these settings do not apply to a source, or None if they do."""
        if self.shuffle_buffer and source.blocks is None:
            return (
                f"shuffle_buffer is for images in shards, and {source.origin} is read at random. "
                "Leave it out."
            )
        if self.requests and not (source.kind == "image" and isinstance(source, EncodedSource)):
            return (
                f"requests is for encoded images, which {source.origin} does not hold. "
                "Leave it out."
            )
        return None

    def resolved(self, work: Workload) -> "Streaming":
        """Returns these settings, with a default for each that applies and was not given."""
        source, (buffer, requests) = work.source, self
        if buffer is not None:
            require_count("shuffle_buffer", buffer, minimum=0)
        elif source.needs_streaming:
            fitting = _BUFFER_BYTES * len(source) // max(1, source.stored_bytes())
            buffer = max(work.batch_size, min(_MOST_IN_A_BUFFER, fitting))
        if requests is not None:
            require_count("requests", requests)
        elif source.is_remote:
            requests = _REMOTE_BLOCKS if buffer else _REMOTE_SAMPLES
        elif buffer:
            requests = _ON_A_DISK
        return Streaming(buffer, requests)
