"""Shortens the import of TensorFlow in each Python that the tests start. See conftest.py."""

import sys


class WithoutWhatTensorFlowCanSpare:
    """TensorFlow imports these if they are installed. A later import still finds them."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in ("jax", "scipy", "pandas", "matplotlib"):
            spec = getattr(sys.modules.get("tensorflow"), "__spec__", None)
            if getattr(spec, "_initializing", False):
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)


sys.meta_path.insert(0, WithoutWhatTensorFlowCanSpare)
