"""Numbers a column of labels, as its Hugging Face class names say if it has them."""

from collections import Counter
from unicodedata import normalize

import numpy as np

from feedbench.data.columnar.table import Table, class_names
from feedbench.data.files import labels
from feedbench.data.files.labels import MISSING, Labels
from feedbench.data.found import Hints


def numbered(table: Table, column: str, hints: Hints) -> Labels:
    """Returns every row's label. A column of only -1 or null has none, as a test set's may."""
    where, codes = f"column {table.shown([column])} of {table.origin}", dict[object, int]()

    def code(cell: object) -> int:
        if isinstance(cell, list | dict):
            raise labels.unusable(where, "some rows have several values, not one class")
        if (cell := "" if cell is None or cell != cell else cell) not in codes:
            labels.require_few(len(codes), where)
        return codes.setdefault(cell, len(codes))

    rows = np.fromiter(map(code, table.cells(column)), np.int64)
    if codes.keys() <= {"", -1}:
        note = f"Column {table.shown([column])} is empty or -1 throughout, so there are no labels."
        return labels.absent(len(rows), hints)._replace(notes=(note,))
    if not (names := class_names(table.features, column)):
        texts = [normalize("NFC", str(int(c) if isinstance(c, bool) else c)) for c in codes]
        each = labels.numbered(np.array(texts, object), where)
        return each._replace(numbers=each.numbers[rows])
    numbers = [MISSING if cell == "" else cell for cell in codes]
    if strays := [each for each in numbers if each not in range(MISSING, len(names))]:
        raise labels.unusable(where, f"{strays[0]!r} is not one of its {len(names):,} classes")
    # ImageNet has two classes named "crane", which must not become one in another split.
    uses = Counter(names)
    distinct = (name if uses[name] == 1 else f"{name} ({at})" for at, name in enumerate(names))
    return Labels(np.array(numbers, np.int64)[rows], len(names), tuple(distinct))
