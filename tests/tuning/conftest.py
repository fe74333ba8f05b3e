import pytest


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    """Each test has a current directory and a store of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
