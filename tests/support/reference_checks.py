"""Reads any pipeline's batches, and holds them to the workload's reference."""

import os
from itertools import islice

from feedbench.commands.compare.checks import values
from feedbench.devices.batches import to_array
from feedbench.pipelines._specs import DEFAULT, STOCK

# The others start servers, so test_service.py runs these tests for them in a network of their own.
NAMES = tuple(STOCK) if os.environ.get("IN_OWN_NETWORK") else DEFAULT
FOR_ANY_DATA = tuple(name for name in NAMES if not STOCK[name].needs_images)


def applying(names, workloads, of_images):
    """Each pipeline with each workload that it applies to, for `parametrize`."""
    return [
        (workload, name)
        for workload in workloads
        for name in names
        if workload in of_images or not STOCK[name.partition(":")[0]].needs_images
    ]


def read(pipeline, most=None):
    return [{key: to_array(batch[key]) for key in batch} for batch in islice(pipeline, most)]


def assert_reference(work, batches, first_epoch, steps):
    assert batches
    for step, batch in enumerate(batches):
        assert list(batch) == [
            "id",
            "x",
            "y",
            *(["x_len", "y_len"] if work.name == "speech" else []),
        ]
        assert values.layout_problem(work, batch) is None
        assert values.content_problem(work, batch, first_epoch + step // steps)[0] is None
