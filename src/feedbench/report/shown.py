"""What the results that the library returns have in common."""

import os
from typing import Any

from feedbench.report import files


class Shown:
    def save(self, path: str | os.PathLike[str]) -> None:
        """As JSON. It writes the whole file or leaves what was there."""
        files.write_result(path, self)

    def _repr_html_(self: Any) -> str:
        from feedbench.report.page import formats, html  # which need the results' modules

        return html.for_notebook(formats.page_of(self))
