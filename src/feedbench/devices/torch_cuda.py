"""The part of PyTorch's training that needs a GPU: copies on a side stream, and events."""

from collections.abc import Mapping
from time import monotonic
from typing import Any

import torch

from feedbench.models.in_torch import Replica


class SideStream:
    """Copies from pinned memory beside the compute stream, so a copy can overlap a step."""

    def __init__(self, device: str) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._compute = torch.cuda.default_stream(device)

    def copied(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Returns when the batch is on the device. Ids stay on the host, and so do lengths."""
        moved = {key: torch.as_tensor(batch[key]) for key in batch if key != "id"}
        if on_host := [key for key in ("x", "y") if not moved[key].is_cuda]:
            with torch.cuda.stream(self._stream):
                for key in on_host:
                    moved[key] = moved[key].pin_memory().to(self._device, non_blocking=True)
                    # Or the next copy could be given this memory while the step still reads it.
                    moved[key].record_stream(self._compute)
            self._stream.synchronize()
        return {"id": batch["id"], **moved}

    def copied_ahead(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """The same, in a thread that runs beside the step."""
        # As in PyTorch's own pinning thread, or pinning would take every core from the loader.
        # The setting belongs to the thread.
        if torch.get_num_threads() > 1:
            torch.set_num_threads(1)
        torch.cuda.set_device(self._device)  # a new thread starts on GPU 0
        return self.copied(batch)


class CudaEvents:
    """Busy between two events on the compute stream: after the batch's copy, and after the update.

    Gaps between kernels inside a step count as busy.
    """

    idle_method = "events"

    def __init__(self, replica: Replica, copies: SideStream, in_flight: int) -> None:
        self._replica, self._copies, self._in_flight = replica, copies, in_flight
        self._events: list[tuple[Any, Any]] = []
        self._origin = self._anchor()

    def submit(self, batches: list[Any], ready: list[float]) -> None:
        batch = self._copies.copied(batches[0])
        started = _event()
        self._replica.step(batch)
        self._events.append((started, _event()))

    def wait(self) -> None:
        if len(self._events) >= self._in_flight:
            self._events[-self._in_flight][1].synchronize()

    def finish(self) -> tuple[list[list[float]], list[float]]:
        # The GPU's clock drifts against the host's, so both ends of the run are anchored.
        (first, first_s), (last, last_s) = self._origin, self._anchor()
        seconds_per_ms = (last_s - first_s) / first.elapsed_time(last)

        def on_host_clock(event: Any) -> float:
            return float(first_s + first.elapsed_time(event) * seconds_per_ms)

        return (
            [[on_host_clock(started)] for started, _ in self._events],
            [on_host_clock(finished) for _, finished in self._events],
        )

    def _anchor(self) -> tuple[Any, float]:
        torch.cuda.synchronize()
        event = _event()
        event.synchronize()
        return event, monotonic()


def _event() -> Any:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event
