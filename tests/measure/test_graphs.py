"""A graph, fused against op by op."""

import numpy as np
import pytest

import primlab as pl
from primlab.measure.graphs import bench_graph
from primlab.measure.timing import Schedule


@pytest.fixture
def graph():
    graph = pl.graph.Graph("<net>")
    x = graph.input("x", (8, 8))
    graph.op("Abs", graph.op("Add", x, x))
    return graph


def test_a_graph_gives_results_like_any_other(graph, tmp_path):
    results = pl.bench(graph, times=3)
    assert [(row.variant, row.impl, row.status) for row in results] == [
        ("fused", "1 kernel", "checked"),
        ("unfused", "2 kernels", "checked"),
    ]
    assert "unfused on cpu" in results.summary()[0]
    assert "&lt;net&gt;" in results._repr_html_()
    results.save(tmp_path / "graph.json")
    assert pl.Results.load(tmp_path / "graph.json") == results
    with pytest.raises(pl.InvalidArguments, match="on cpu or cuda, not 'numpy'"):
        pl.bench(graph, "numpy")


def test_a_wrong_backend_is_not_timed(graph):
    class Wrong(pl.graph.Backend):
        name, priority = "wrong", 1

        def claim(self, graph, free):
            return free

        def run(self, partition, x):
            return np.abs(x)

    results = bench_graph(graph, schedule=Schedule(times=1), backends=[Wrong])
    assert [(row.status, row.timing) for row in results] == [("wrong", None)] * 2
