"""What each stored result looks like, letter for letter.

After a change that is meant, `make rendered` writes the expected files again.
"""

import pytest
from outputs import shown
from paths import RESULTS, SAMPLES

from feedbench.report import formats
from feedbench.report.result import BaseResult

FILES = sorted(RESULTS.glob("*.json"))
RENDERED = SAMPLES / "rendered"
FORMS = ("txt", "verbose.txt", "md", "csv")


def rendered(file, form):
    result = BaseResult.load(file)
    if form.endswith("txt"):
        return shown(result, verbose=form == "verbose.txt")
    return formats.contents(result.page(), form).decode()


CASES = [
    (file, form)
    for file in FILES
    for form in FORMS
    if form != "verbose.txt" or BaseResult.load(file).command == "compare"
]


@pytest.mark.parametrize(("file", "form"), CASES, ids=lambda each: getattr(each, "stem", each))
def test_a_result_is_shown_as_before(file, form):
    assert rendered(file, form) == (RENDERED / f"{file.stem}.{form}").read_text("utf-8")


if __name__ == "__main__":
    for file, form in CASES:
        (RENDERED / f"{file.stem}.{form}").write_text(rendered(file, form), "utf-8")
