"""What a user should know of a request, whatever its results."""

from collections.abc import Iterator

from feedbench.errors import plural
from feedbench.runner.request import Request


def notices(request: Request) -> list[str]:
    """What a user must know before the run starts."""
    said = [spec.notice for spec in request.specs if spec.notice]
    if request.launch and request.launch.framework == "tensorflow":
        said.append(
            "Each worker starts a TensorFlow server, which listens on every interface and asks "
            "for no password. Use a network that you trust."
        )
    return list(dict.fromkeys(said))


def crowding(request: Request, hosts: list[str]) -> Iterator[str]:
    if request.is_crowded(hosts):
        replicas, cores = request.replicas_here(hosts), request.machine["usable_cores"]
        yield (
            f"Warning: {replicas} replicas share {plural(cores, 'core')}. A host with more cores "
            "would scale better."
        )
