"""Sizes and times are spelled one way, also at the edges between units."""

import pytest

from feedbench.units import rough_time_text, size_text, time_text


@pytest.mark.parametrize(
    ("spell", "value", "text"),
    [
        (size_text, 999.4, "999 B"),
        (size_text, 999.6, "1 kB"),
        (size_text, 1.25e15, "1,250.0 TB"),
        (time_text, 40e-6, "40 us"),
        (time_text, 0.9996, "1 s"),
        (time_text, 0.0123, "12.3 ms"),
        (time_text, 4000, "4,000 s"),
        (rough_time_text, 119, "119 s"),
        (rough_time_text, 7000, "117 minutes"),
        (rough_time_text, 9000, "2.5 hours"),
        (rough_time_text, 30 * 86400, "30 days"),
    ],
)
def test_a_figure_is_spelled_in_its_nearest_unit(spell, value, text):
    assert spell(value) == text
