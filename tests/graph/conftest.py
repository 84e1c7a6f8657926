import functools

import pytest

import primlab as pl
from primlab.graph import execution, registry, steps
from tests.engines.cuda.conftest import cuda, gpu  # noqa: F401


@pytest.fixture
def graph():
    return pl.graph.Graph()


@pytest.fixture(params=["cpu", "cuda"])
def engine(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


@pytest.fixture
def on_reference(monkeypatch):
    """Primitives run on `ref`, which compiles nothing: for tests of what partitions mean."""
    for module in steps, execution:
        monkeypatch.setattr(module, "create", functools.partial(pl.create, impl="ref"))


@pytest.fixture
def fresh_registry(monkeypatch):
    monkeypatch.setattr(registry, "_BACKENDS", {})
