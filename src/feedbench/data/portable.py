"""A user's function or object, on its way to the processes that run the pipelines."""

from functools import cached_property
from typing import Any

from feedbench.errors import FeedbenchError


class Portable:
    """It travels whole, so a lambda or a notebook's function will do.

    It is unpacked only where it is used, so no process imports a framework for nothing.
    """

    def __init__(self, value: Any, role: str) -> None:
        self.__dict__["value"], self.role = value, role
        self._packed = b""

    @cached_property
    def value(self) -> Any:
        import cloudpickle

        return cloudpickle.loads(self._packed)

    def __call__(self, *arguments: Any) -> Any:
        return self.value(*arguments)

    def __getstate__(self) -> dict[str, Any]:
        import cloudpickle

        try:
            return {"role": self.role, "_packed": self._packed or cloudpickle.dumps(self.value)}
        except Exception as error:
            raise FeedbenchError(
                f"The workload's `{self.role}` cannot be sent to another process: {error}. Let it "
                "open its files, locks and connections when it is called."
            ) from error
