"""The folders and processes of one run, none of which outlasts it however it ends."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from feedbench import home
from feedbench.jobs import interrupts, server_handle
from feedbench.jobs.cleanup import Janitor
from feedbench.jobs.runner import Children

_OF_A_RUN = "-run"
_NOT_ALONE = (
    "Warning: another feedbench run was using this host at the same time, and each slows the "
    "other. For figures that you mean to keep, run one at a time."
)


@dataclass
class Workplace:
    scratch: Path
    temporary: Path  # the jobs' TMPDIR. Sockets go there, and their paths must be short
    _undo: ExitStack = field(repr=False)

    def children(self, log: Path, timeout_s: float, *, hide_gpus: bool) -> Children:
        children = Children(self.scratch, self.temporary, log, timeout_s, hide_gpus=hide_gpus)
        self._undo.callback(children.close)
        return children


@contextmanager
def opened(cache_directories: Iterable[Path] = ()) -> Iterator[Workplace]:
    undo = ExitStack()
    try:
        with interrupts.put_off():
            scratch = home.new_scratch(suffix=_OF_A_RUN)
            undo.callback(home.remove, scratch)
            temporary = home.new_temporary()
            mark, parents = (server_handle.MARK, str(scratch)), [scratch.parent, *cache_directories]
            undo.callback(Janitor(mark, [scratch, temporary], parents).dismiss)
        yield Workplace(scratch, temporary, undo)
    finally:
        with interrupts.put_off():
            undo.close()


def warn_unless_alone(scratch: Path, warnings: list[str]) -> None:
    """A run with another home is not seen."""
    others = set(home.living_scratch(scratch.parent, _OF_A_RUN)) - {scratch}
    if others and _NOT_ALONE not in warnings:
        warnings.append(_NOT_ALONE)
