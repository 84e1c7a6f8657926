import pytest

from primlab.measure import timing


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(timing, "settle", lambda: None)
