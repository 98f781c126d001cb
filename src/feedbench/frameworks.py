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


TENSORFLOW = Requirement("TensorFlow", ("tensorflow",), "tensorflow", "tensorflow")
TORCH = Requirement("PyTorch", ("torch",), "torch", "torch")
DALI = Requirement(
    "DALI with PyTorch", ("torch", "nvidia.dali"), "nvidia-dali-cuda120 torch", "torch"
)
NO_FRAMEWORK = Requirement("NumPy", ("numpy",), "numpy")
PANDAS = Requirement("pandas", ("pandas",), "pandas")

# The frameworks that models are built in, by the name that results give them.
FOR_MODELS = {"tensorflow": TENSORFLOW, "torch": TORCH}
