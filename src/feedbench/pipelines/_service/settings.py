"""The settings of `datasets_service`."""

import re
from dataclasses import dataclass
from typing import Any

from feedbench.errors import FeedbenchError
from feedbench.pipelines._datasets import DatasetsSettings
from feedbench.pipelines._settings import count
from feedbench.pipelines._streaming.settings import Streaming
from feedbench.workloads.workload import Workload

REQUESTS_A_WORKER = 2  # one in flight, and room for its answer while the last waits to be taken
_BATCHES_IN_A_WORKER = 3
_ASSUMED_WORKERS = 2  # at an address
_ADDRESS = re.compile(r"(?:grpc://)?(?:[\w.-]+|\[[0-9a-fA-F:.]+\]):([0-9]{1,5})")


@dataclass(frozen=True)
class ServiceSettings(DatasetsSettings):
    address: Any = None  # None for servers in this process
    workers: Any = count(minimum=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        found = isinstance(self.address, str) and _ADDRESS.fullmatch(self.address)
        if self.address is not None and not (found and 0 < int(found[1]) < 2**16):
            raise FeedbenchError(
                "address must be a dispatcher's host and port, as in host:5050 or "
                f"grpc://host:5050, not {self.address!r}."
            )

    def defaults(self, work: Workload, world: int) -> dict[str, Any]:
        if self.address:
            # This host's cores say nothing of theirs, so each worker chooses its own threads.
            return super().defaults(work, world) | {"threads": None}
        # One worker can use every core, and each further one holds another copy of the graph.
        return super().defaults(work, world * (self.workers or 1)) | {"workers": 1}

    def misfit(self, work: Workload) -> str | None:
        source = work.source
        if found := super().misfit(work):
            return found
        requests = Streaming(self.shuffle_buffer, self.requests).resolved(work).requests
        # Its workers can share a stream only if Python reads it.
        is_shared = requests and source.work_in_python("tf.data")
        if (requests or source.needs_streaming) and not is_shared:
            return (
                f"a service reads {source.origin} only in its default way, since each batch goes "
                "to whichever worker is free. Leave out shuffle_buffer and requests, or use "
                "datasets."
            )
        return None

    @property
    def depth(self) -> int:
        workers = int(self.workers or _ASSUMED_WORKERS)
        return super().depth + workers * (REQUESTS_A_WORKER + _BATCHES_IN_A_WORKER)
