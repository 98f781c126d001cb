"""`datasets_service` is tf.data, run on the workers of a tf.data service."""

from typing import Any

import numpy as np

from feedbench import frameworks
from feedbench.data.encoded import EncodedSource
from feedbench.errors import FeedbenchError
from feedbench.pipelines import _callbacks
from feedbench.pipelines._schedule import Schedule
from feedbench.pipelines._service.settings import ServiceSettings
from feedbench.pipelines._settings import Stock
from feedbench.units import plural, size_text
from feedbench.workloads.workload import Workload

_LARGEST_ARRAY = 2_000_000_000  # a graph travels as one protocol buffer, of at most 2 GiB


@Stock(ServiceSettings, frameworks.TENSORFLOW, reader="tf.data", uses_servers=True)
def datasets_service(
    work: Workload,
    *,
    rank: int | None = None,
    world: int | None = None,
    shuffle: bool = True,
    first_epoch: int = 0,
    epochs: int = 1,
    evaluate: bool = False,
    threads: int | None = None,
    prefetch: int | None = None,
    address: str | None = None,
    workers: int | None = None,
    shuffle_buffer: int | None = None,
    requests: int | None = None,
) -> Any:
    """Returns the batches of `datasets`, made by a service's workers in `threads` calls each.

    With the `address` of a dispatcher, as `host:port`, it uses all of that service's workers, and
    needs at least `workers`. Otherwise it starts a dispatcher and `workers` workers in this
    process. No other host can reach those, and they stop with the last dataset that uses them.
    """
    schedule = Schedule(
        work, rank, world, shuffle, first_epoch, epochs, evaluate, shuffle_buffer, requests
    )
    streaming = {"shuffle_buffer": shuffle_buffer, "requests": requests}
    given = ServiceSettings(threads, prefetch, address, workers, **streaming)
    if misfit := given.misfit(work):
        raise FeedbenchError(f"datasets_service cannot run: {misfit}")
    settings = given.resolved(work, schedule.world)
    frameworks.TENSORFLOW.require("datasets_service")
    _require_portable(work, is_remote=address is not None)
    from feedbench.pipelines._service import client

    return client.served(schedule, settings)


def _require_portable(work: Workload, is_remote: bool) -> None:
    source = work.source
    if is_remote and (task := _callbacks.in_python(work, "tf.data")):
        raise FeedbenchError(
            f"tf.data needs Python to {task}, and a worker in another process cannot call it. "
            "Leave out the address."
        )
    array = getattr(source, "array", None)
    if isinstance(array, np.ndarray) and array.nbytes > _LARGEST_ARRAY:
        raise FeedbenchError(
            f"{source.origin} is {size_text(array.nbytes)}, and a tf.data service "
            f"cannot be sent an array of over {size_text(_LARGEST_ARRAY)}. Use datasets."
        )
    if is_remote and isinstance(source, EncodedSource):
        needs_python = source.needs_reference_decoder("tf.data").nonzero()[0].tolist()
        if odd := sorted({source.name_of(row) for row in needs_python}):
            raise FeedbenchError(
                f"Only Python can decode {plural(len(odd), 'file')}, such as {odd[0]}, and a "
                "worker in another process cannot call it. Convert to 8-bit JPEG or PNG, or to "
                "16-bit WAV, or leave out the address."
            )
