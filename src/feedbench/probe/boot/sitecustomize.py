"""Python runs this at start-up when its folder is on PYTHONPATH. It loads the probe.

It keeps to syntax that any Python 3 reads, since a command may start old ones too.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _load_probe() -> None:
    if "_feedbench_probe" in sys.modules:  # from another copy of feedbench, further out
        return
    import importlib.util

    package = os.path.dirname(_HERE)
    spec = importlib.util.spec_from_file_location(
        "_feedbench_probe", os.path.join(package, "__init__.py")
    )
    assert spec and spec.loader
    sys.modules[spec.name] = probe = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(probe)
    if probe.TURNS in os.environ and probe.FOLDER not in os.environ:
        probe.take_turns()
    else:
        probe.attachment = probe.attach()  # type: ignore[attr-defined]


def _run_the_one_this_hides() -> None:
    this = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize  # type: ignore[import-not-found]  # noqa: F401
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
sys.path_importer_cache.pop(_HERE, None)
try:  # noqa: SIM105
    _load_probe()
except Exception:  # the script must run all the same; the report says that nothing attached
    pass
_run_the_one_this_hides()
