"""The registry, backends of one's own, and layout ids."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import primlab as pl
from primlab.graph import registry

pytestmark = pytest.mark.usefixtures("fresh_registry", "on_reference")
BUILT_IN = ["compiler_backend", "dnnl_backend", "fake_backend"]


class Sorter(pl.graph.Backend):
    name, priority = "sorter", 1.5

    def claim(self, graph, free):
        return [[op] for op in free if op.kind == "Sort"]

    def run(self, partition, x):
        return np.sort(x)


def names():
    return [backend.name for backend in pl.graph.backends()]


def test_backends_come_by_priority():
    found = [(backend.name, backend.priority) for backend in pl.graph.backends()]
    assert found == list(zip(BUILT_IN, (2, 1, 0), strict=True))
    assert pl.graph.register(Sorter).id == 4
    assert names() == ["compiler_backend", "sorter", "dnnl_backend", "fake_backend"]


def test_a_name_registers_once_and_ids_run_out():
    with pytest.raises(pl.InvalidArguments, match="registered already"):
        pl.graph.register(type("Twin", (Sorter,), {"name": "dnnl_backend"}))
    for wrong in "sorter", pl.graph.Backend:
        with pytest.raises(pl.InvalidArguments, match="a backend"):
            pl.graph.register(wrong)
    for number in range(4, 16):
        assert pl.graph.register(type("One", (Sorter,), {"name": str(number)})).id == number
    with pytest.raises(pl.InvalidArguments, match="no id left"):
        pl.graph.register(Sorter)


def test_threads_see_one_whole_registry(monkeypatch):
    calls = []
    monkeypatch.setattr(
        registry, "entry_points", lambda group: calls.append(time.sleep(0.05)) or []
    )
    with ThreadPoolExecutor(8) as pool:
        seen = list(pool.map(lambda _: tuple(pl.graph.backends()), range(8)))
    assert (len(set(seen)), len(seen[0]), len(calls)) == (1, 3, 1)


def test_a_broken_plug_in_leaves_the_others(tmp_path, monkeypatch):
    (info := tmp_path / "plug-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plug\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[primlab.graph_backends]\nbroken = absent_module:B\ngood = good_plug_in:Good\n"
    )
    (tmp_path / "good_plug_in.py").write_text(
        "import primlab as pl\nclass Good(pl.graph.Backend):\n    name, priority = 'good', 9\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.warns(UserWarning, match="broken .* is left out"):
        assert names() == ["good", *BUILT_IN]


def test_a_backend_of_ones_own_runs_between_primitives(graph):
    x = graph.input("x", (4,))
    graph.op("Exp", graph.op("Sort", graph.op("Abs", x), shape=(4,), name="sorted"), name="y")
    assert [part.supported for part in graph.partitions()] == [True, False, True]
    got = graph.run({x: [-3, 1, 0, 2]}, backends=[Sorter(), "dnnl_backend"])["y"]
    np.testing.assert_allclose(got, np.exp([0, 1, 2, 3]), rtol=1e-6)
    backend = pl.graph.register(Sorter)
    assert pl.graph.decode_layout_id(graph.compile().tensors["sorted"].layout_id)[1] == backend.id


def test_a_claim_that_would_make_a_cycle_is_taken_apart(graph):
    class Greedy(pl.graph.Backend):
        name, priority = "greedy", 5

        def claim(self, graph, free):
            yield [op for op in free if op.kind == "Abs"]

    graph.op("Abs", graph.op("Exp", graph.op("Abs", graph.input("x", (2,)))))
    parts = graph.partitions(backends=[Greedy, "dnnl_backend"])
    assert [part.backend for part in parts] == ["greedy", "dnnl_backend", "greedy"]
    assert "would wait" in parts[0].reason


def test_an_op_is_claimed_once(graph):
    twice = type("Twice", (Sorter,), {"claim": lambda self, graph, free: [free, free]})
    graph.op("Abs", graph.input("x", (2,)))
    with pytest.raises(pl.InvalidArguments, match=r"sorter: it claims .* not free"):
        graph.partitions(backends=[twice])


def test_layout_ids():
    assert pl.graph.encode_layout_id(5, 3) == 0x53
    for pair in (0, 1), (2**60 - 1, 15):
        assert pl.graph.decode_layout_id(pl.graph.encode_layout_id(*pair)) == pair
    for pair in (0, 0), (0, 16), (-1, 1), (2**60, 1), (1.0, 1), (True, 1):
        with pytest.raises(pl.InvalidArguments, match="is an integer from"):
            pl.graph.encode_layout_id(*pair)
    for layout_id in 0, 32, -15, 2**64 + 1, "17":
        with pytest.raises(pl.InvalidArguments, match="layout id"):
            pl.graph.decode_layout_id(layout_id)
    with pytest.raises(pl.InvalidArguments, match="which knows 0"):
        pl.graph.layout_of(15)
