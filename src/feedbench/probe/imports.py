"""Installs each hook once the script has imported its framework, and never imports one itself."""

from __future__ import annotations

import importlib
import sys

TYPE_CHECKING = False  # importing typing would slow every Python process that a command starts
if TYPE_CHECKING:
    from typing import Any, Callable, Iterable

    from .recorder import Recorder

# For a module of a framework, the modules here whose `install(recorder, hook)` follows its import.
HOOKS: dict[str, tuple[str, ...]] = {
    "torch": (
        "torch.loader",
        "torch.workers",
        "torch.dataset_caches",
        "torch.batches",
        "torch.worker_state",
        "torch.shared_files",
        "torch.replay",
        "torch.training",
        "torch.device_window",
    ),
    "torch._dynamo": ("torch.compile",),
    "tensorflow": (
        "tensorflow.data",
        "tensorflow.callbacks",
        "tensorflow.stamps",
        "tensorflow.functions",
        "tensorflow.session",
        "tensorflow.device_window",
    ),
    "jax": ("jax.calls",),
    "keras": ("keras",),
    "nvidia.dali": ("dali.loader",),
    "nvidia.dali.plugin.pytorch": ("dali.loader",),
    "nvidia.dali.plugin.jax": ("dali.loader",),
    "nvidia.dali.plugin.paddle": ("dali.loader",),
}


class ImportWatch:
    """Calls `then` once each of some modules has been imported. As a finder it finds nothing."""

    def __init__(self, names: Iterable[str], then: Callable[[str], object]) -> None:
        self._awaited, self._then = set(names), then
        sys.meta_path.insert(0, self)
        for name in names:
            if sys.modules.get(name):
                self._imported(name)

    def end(self) -> None:
        self._awaited.clear()
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._awaited:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, specs), None)
        loader: Any = spec and spec.loader
        if not hasattr(loader, "exec_module") or not hasattr(loader, "__dict__"):
            return spec
        run = loader.exec_module

        def run_then_hook(module: Any) -> None:
            vars(loader).pop("exec_module", None)
            run(module)
            self._imported(module.__name__)

        loader.exec_module = run_then_hook
        return spec

    def _imported(self, name: str) -> None:
        if name in self._awaited:
            self._awaited.remove(name)
            self._then(name)


class Attachment:
    """Makes the recorder at a framework's first import, and installs that framework's hooks."""

    def __init__(self, folder: str, max_steps: int | None, deadline: float | None) -> None:
        self._settings = folder, max_steps, deadline
        self.recorder: Recorder | None = None
        self._watch = ImportWatch(HOOKS, self._imported)

    def detach(self) -> None:
        """Saves the record, and leaves the frameworks as they were."""
        self._watch.end()
        if self.recorder:
            self.recorder.close()

    def _imported(self, name: str) -> None:
        try:
            if self.recorder is None:
                from .recorder import Recorder

                self.recorder = Recorder(*self._settings)
        except Exception as error:  # with no recorder there is no record, which the report says
            from . import handlers

            if handlers.raised(error):
                raise
            return
        self.recorder.imported.append(name)
        for module in HOOKS[name]:
            hook = self.recorder.hook(module)
            hook.call(self._install, module, hook)
        self.recorder.save_if_first(name)

    def _install(self, module: str, hook: Any) -> None:
        importlib.import_module(f".{module}", __package__).install(self.recorder, hook)
