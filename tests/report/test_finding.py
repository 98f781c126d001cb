"""A finding is the same kind of thing in the result of every command."""

import json

import pytest
from paths import RESULTS

from feedbench.report.finding import Finding
from feedbench.report.result import BaseResult


@pytest.mark.parametrize("kind", ["nodes", "cache", "ceiling", "profile", "trace"])
def test_it_reads_by_attribute_and_by_key_and_is_stored_with_its_commands_keys(kind, tmp_path):
    stored = json.loads((file := RESULTS / f"schema-1-{kind}.json").read_text())["findings"]
    result = BaseResult.load(file)
    assert stored
    for finding, keys in zip(result.findings, stored, strict=True):
        assert type(finding) is Finding
        assert {key: getattr(finding, key) for key in keys} == keys
        assert dict(finding).items() >= keys.items()
    result.save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text())["findings"] == stored
