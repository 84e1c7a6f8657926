"""When CUPTI must stay attached. Its library is a mock here."""

import threading
from unittest.mock import Mock, call

import pytest

torch = pytest.importorskip("torch")

from primlab.interop.torch import cupti  # noqa: E402


@pytest.fixture
def library(monkeypatch):
    mock = Mock(**{"cuptiActivityFlushAll.return_value": 0, "cuptiFinalize.return_value": 0})
    monkeypatch.setattr(cupti.ctypes, "PyDLL", lambda *_: mock)
    monkeypatch.setattr(torch.version, "cuda", "12.10")
    monkeypatch.delenv("TEARDOWN_CUPTI", raising=False)
    return mock


def test_it_is_flushed_and_then_detached(library):
    assert cupti.detach() == ""
    assert library.mock_calls == [call.cuptiActivityFlushAll(1), call.cuptiFinalize()]


def test_it_stays_with_an_old_cuda_or_when_asked_to(library, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "12.4")
    assert "before CUDA 12.6" in cupti.detach()
    monkeypatch.setenv("TEARDOWN_CUPTI", "0")
    assert "TEARDOWN_CUPTI" in cupti.detach()
    assert not library.mock_calls


def test_it_stays_while_a_model_runs_on_another_thread(library):
    meeting = threading.Barrier(2)

    class Waiting(torch.nn.Module):
        def forward(self):
            meeting.wait()
            meeting.wait()

    (thread := threading.Thread(target=Waiting())).start()
    meeting.wait()
    try:
        assert "another thread" in cupti.detach()
    finally:
        meeting.wait()
        thread.join()
    assert not library.mock_calls
