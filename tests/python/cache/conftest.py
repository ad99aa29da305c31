import pytest


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "results"


@pytest.fixture
def calls(capsys):
    """How many calls have run since it was last asked. A call that counts would never be stored."""
    return lambda: capsys.readouterr().out.count("called")
