"""Elementwise graphs on 100 MB tensors, fused and op by op: python benchmarks/graph.py [ENGINE]

All buffers are made beforehand. It fails if the first graph is under 2.5 times as fast fused.
"""

import sys

import primlab as pl
from primlab.measure.rows import Machine

SHAPE = (25, 1000, 1000)  # of f32
LEAST_SPEEDUP = 2.5


def rejoining() -> pl.graph.Graph:
    """Branches that post-ops cannot express, so `compiler_backend` generates the kernel."""
    graph = pl.graph.Graph("max(relu(x + y) * abs(x + y), x)")
    x, y = graph.input("x", SHAPE), graph.input("y", SHAPE)
    total = graph.op("Add", x, y)
    graph.op("Maximum", graph.op("Multiply", graph.op("ReLU", total), graph.op("Abs", total)), x)
    return graph


def gated() -> pl.graph.Graph:
    """Fusion saves memory traffic but no arithmetic, of which these functions take much."""
    graph = pl.graph.Graph("tanh(x + y) * sigmoid(x + y) - x")
    x, y = graph.input("x", SHAPE), graph.input("y", SHAPE)
    total = graph.op("Add", x, y)
    gate = graph.op("Multiply", graph.op("Tanh", total), graph.op("Sigmoid", total))
    graph.op("Subtract", gate, x)
    return graph


def main() -> None:
    engine, speedups = sys.argv[1] if sys.argv[1:] else "cpu", []
    print(Machine.here())
    for graph in rejoining(), gated():
        fused, unfused = pl.bench(graph, engine, max_ms=1000)
        if not (fused.timing and unfused.timing):
            sys.exit(f"{graph.name}: {fused.note or unfused.note}")
        speedups.append(unfused.timing.median / fused.timing.median)
        print(
            f"{speedups[-1]:.2f} times as fast fused: {fused.timing.median * 1e3:.3g} ms against "
            f"{unfused.timing.median * 1e3:.3g} ms on {fused.card or engine}  {graph.name}"
        )
    sys.exit(speedups[0] < LEAST_SPEEDUP)


if __name__ == "__main__":
    main()
