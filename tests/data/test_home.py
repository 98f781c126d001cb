"""The home stays where earlier releases put it, or users' stored data would be orphaned."""

import pytest

from feedbench import home


@pytest.mark.parametrize(
    ("variable", "folder"), [("", ".cache"), ("{}/big", "big"), ("~/big", "big"), ("big", "big")]
)
def test_the_home_is_in_the_users_cache_folder(variable, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FEEDBENCH_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", variable.format(tmp_path))
    assert home.root() == tmp_path / folder / "feedbench"
