"""Says whether each optional framework is installed, and how to get it."""

import importlib.util
from dataclasses import dataclass

from feedbench.errors import FeedbenchError


@dataclass(frozen=True)
class Requirement:
    """A Requirement is a set of optional modules, and the packages that provide them."""

    title: str
    modules: tuple[str, ...]
    packages: str
    framework: str | None = None  # whose build of the model a pipeline on it feeds
    if_broken: str = ""  # the usual cause, and the way on, when its last module fails to import

    @property
    def installed(self) -> bool:
        try:
            return all(importlib.util.find_spec(module) for module in self.modules)
        except ImportError:
            return False

    @property
    def advice(self) -> str:
        return f"{self.title} is not installed. Install it with: pip install {self.packages}"

    def require(self, user: str) -> None:
        if not self.installed:
            raise FeedbenchError(f"{user} cannot run: {self.advice}")

    def load(self, user: str) -> None:
        """Imports the modules, or raises an error that says how to install or mend them."""
        self.require(user)
        for module in self.modules:
            try:
                importlib.import_module(module)
            except Exception as error:
                failure = f"importing {module} raised {type(error).__name__}: {error}"
                advice = self.advice_after(failure) or failure
                raise FeedbenchError(f"{user} cannot run: {advice}") from error

    def advice_after(self, failure: str) -> str | None:
        """Returns how to mend the install, if a failure is the import that `if_broken` explains."""
        if self.if_broken and failure.startswith(f"importing {self.modules[-1]} "):
            return f"{self.title} is installed, but {failure.rstrip('.')}. {self.if_broken}"
        return None


TENSORFLOW = Requirement("TensorFlow", ("tensorflow",), "tensorflow", "tensorflow")
TORCH = Requirement("PyTorch", ("torch",), "torch", "torch")
TORCHVISION = Requirement(
    "torchvision",
    ("torch", "torchvision"),
    "torchvision",
    "torch",
    "Each build of torchvision works with only one build of PyTorch. Install the one that matches "
    "yours, from the same package index.",
)
DALI = Requirement(
    "DALI with PyTorch", ("torch", "nvidia.dali"), "nvidia-dali-cuda120 torch", "torch"
)
NO_FRAMEWORK = Requirement("NumPy", ("numpy",), "numpy")
TINYGRAD = Requirement("tinygrad", ("tinygrad",), "'tinygrad>=0.14,<0.15'")
PANDAS = Requirement("pandas", ("pandas",), "pandas")

# The frameworks that models are built in, by the name that results give them.
FOR_MODELS = {"tensorflow": TENSORFLOW, "torch": TORCH}
FOR_CEILING = FOR_MODELS | {"tinygrad": TINYGRAD}  # which also times them on OpenCL
