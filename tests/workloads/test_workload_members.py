"""What a user finds on a workload, all of which must go on working."""

import feedbench as fb


def offered(value):
    return {name for name in dir(value) if not name.startswith("_")}


def test_a_workload_offers_only_its_documented_members(digits, photos):
    work = fb.workload(data=digits)
    assert work.name == "fcn5"
    assert offered(work) == {
        *("name", "batch_size", "seed", "source", "vocabulary", "lengths"),
        *("steps_per_epoch", "batch_ids", "draws", "reference"),
    }
    every_source = {"labels", "classes", "sample"}
    assert offered(work.source) == {*every_source, "array"}
    assert offered(fb.workload(data=photos).source) == {*every_source, "paths"}
    assert offered(fb.define_workload("mine", [1.0], [0]).source) == {*every_source, "numbers"}
