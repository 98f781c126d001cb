"""Makes the tables of how a GPU ran each convolution, and of what autotuning changed."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from feedbench.commands.ceiling import autotuning
from feedbench.commands.ceiling.rows import CeilingRow, LayerTime
from feedbench.report.page import Block, Paragraph
from feedbench.report.table import Column, Table
from feedbench.units import number, three_digits

Change = tuple[LayerTime, LayerTime]  # with autotuning, and without


def _of(name: str, spelled: Callable[..., str]) -> Callable[[LayerTime], str]:
    return lambda layer: spelled(getattr(layer.convolution, name))


_ALGORITHMS: list[Column[LayerTime]] = [
    (name, _of(name, lambda algorithm: algorithm or "unknown")) for name in ("forward", "backward")
]
_COSTS: list[Column[LayerTime]] = [
    ("ms", lambda layer: three_digits(layer.ms / layer.count)),
    ("extra\nMB", _of("extra_memory_bytes", lambda size: number(size, 1e-6, 0))),
]


def blocks(rows: Sequence[CeilingRow]) -> Iterator[Block]:
    """Yields the tables of each set of switches, at its largest batch."""
    largest = {
        (row.workload, row.framework, row.device, *row.switches): row
        for row in sorted(rows, key=lambda row: row.batch_size)
        if any(layer.convolution for layer in row.layers)
    }
    untuned = [autotuning.untuned(row, rows) for row in largest.values()]
    for row, without in zip(largest.values(), untuned, strict=True):
        if row not in untuned:  # which shows as its twin's changes
            yield Paragraph(f"Convolutions of {row.label}, with the cost of one in both passes:")
            yield _table([layer for layer in row.layers if layer.convolution])
        if without and (changes := autotuning.changed(row, without)):
            yield Paragraph("What autotuning changed in them:")
            yield _table_of_changes(changes)


def _table(layers: Sequence[LayerTime]) -> Table:
    figures: list[Column[LayerTime]] = [
        ("count", lambda layer: str(layer.count)),
        *_COSTS,
        ("layout\n%", _of("layout_fraction", lambda share: number(share, 100, 0))),
    ]
    return Table.of(layers, [("layer", lambda layer: layer.layer), *_ALGORITHMS], figures)


def _table_of_changes(changes: Sequence[Change]) -> Table:
    def moved(heading: str, cell: Callable[[LayerTime], Any]) -> Column[Change]:
        return heading, lambda change: " to ".join(dict.fromkeys(map(cell, reversed(change))))

    names = [moved(*each) for each in [("layer", lambda layer: layer.layer), *_ALGORITHMS]]
    return Table.of(changes, names, [moved(*each) for each in _COSTS])
