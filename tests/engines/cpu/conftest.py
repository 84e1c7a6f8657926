import contextlib

import pytest

from primlab.engines.cpu.target import current_target
from primlab.errors import PrimlabError
from tests.engines.cpu.targets import ISAS


@pytest.fixture
def use_isa(monkeypatch):
    """Generate kernels for an instruction set, or for the best below it that this CPU has."""

    def use(isa):
        for candidate in ISAS[ISAS.index(isa) :]:
            monkeypatch.setenv("PRIMLAB_ISA", candidate)
            with contextlib.suppress(PrimlabError):
                current_target()
                break

    return use
