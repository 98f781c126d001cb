"""What a user should know of a request, whatever its results."""

from collections.abc import Iterator, Sequence

from feedbench.commands.compare.plan import EpochPlan
from feedbench.commands.compare.request import Request
from feedbench.errors import first_few
from feedbench.units import plural


def notices(request: Request) -> list[str]:
    """What a user must know before the run starts."""
    launch = request.launch
    if launch and launch.framework == "tensorflow" and not launch.is_on_one_host(launch.world):
        return [
            "To span hosts, each worker starts a TensorFlow server, which listens on every "
            "interface and asks for no password. Use a network that you trust."
        ]
    return []


def of_request(request: Request, hosts: list[str]) -> Iterator[str]:
    if request.is_crowded(hosts):
        replicas, cores = request.replicas_here(hosts), request.machine["usable_cores"]
        yield (
            f"Warning: {replicas} replicas share {plural(cores, 'core')}. A host with more cores "
            "would scale better."
        )
    if request.work.model.xla and request.device.kind == "emulated" and not request.step_from:
        yield (
            "Warning: an emulated GPU runs no model, so --xla changed only the loss check. Use "
            "--device cpu or cuda, or --step-from a ceiling that was measured with --xla."
        )
    if not request.work.has_model:
        yield "The workload has no model, so losses were checked on a linear one."


def of_kernels(problems: Sequence[str]) -> Iterator[str]:
    if problems:
        yield (
            f"Warning: the kernel times failed their check: {first_few(problems, 2)}. So the rows "
            "are ranked by wall time alone, and idle time counts each whole step as busy."
        )


def of_epochs(request: Request, epochs: Sequence[EpochPlan]) -> Iterator[str]:
    if request.cold and any(epoch.extent == "tiled" for epoch in epochs):
        yield (
            "Warning: the data is repeated to fill an epoch, so some samples are read again before "
            "they are evicted. For a fair cold run, use more data or a smaller batch."
        )
