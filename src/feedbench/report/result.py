"""What the results that the library returns have in common."""

import os
from typing import Any

from feedbench.report import files


class Shown:
    def save(self, path: str | os.PathLike[str]) -> None:
        """As JSON, whole or not at all. It replaces only an earlier result, or an empty file."""
        files.write_result(path, self)

    def _repr_html_(self: Any) -> str:
        from feedbench.report import (
            formats,
            html,  # which need the results' modules
        )

        return html.for_notebook(formats.page_of(self))
