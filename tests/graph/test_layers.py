"""The reductions, the norms, Concat and the gradients as graph ops."""

import numpy as np
import pytest

import primlab as pl
from primlab.graph.ops import KINDS
from primlab.measure.graphs.check import checked_job
from primlab.measure.graphs.windows import bounds_in
from tests.graph.random_graphs import assert_matches, random_graph, random_layers


@pytest.mark.parametrize("seed", range(16))
def test_random_graphs_match_numpy_and_pass_the_check(on_reference, seed):
    graph = random_layers(seed)
    assert_matches(graph, backends=["dnnl_backend"], tolerance=1e-4)
    if seed < 8:
        assert checked_job(graph, graph.compile(backends=["dnnl_backend"]))[1].fault == ""


@pytest.mark.slow
def test_a_random_graph_runs_on_kernels(engine):
    assert_matches(random_layers(1, length=2), engine=engine, tolerance=1e-4)


def test_a_saved_graph_loads_as_it_was(tmp_path):
    def described(graph):
        return [
            (op.name, op.kind, dict(op.attrs), [(t.id, t.shape, t.dtype) for t in op.outputs])
            for op in graph.ops
        ]

    for graph in *map(random_layers, range(8)), *map(random_graph, range(8)):
        if any(tensor.value is not None for tensor in graph.inputs):
            with pytest.raises(pl.InvalidArguments, match="holds no values"):
                graph.save(tmp_path / "g.json")
        else:
            graph.save(tmp_path / "g.json")
            assert described(pl.graph.load(tmp_path / "g.json")) == described(graph)


def test_norms_and_gradients_agree_with_torch(graph):
    torch = pytest.importorskip("torch")
    f, random = torch.nn.functional, np.random.default_rng(0)
    x, dy, g, b = (random.normal(size=n).astype("f") for n in [(3, 4, 4)] * 2 + [4] * 2)
    tx, tg, tb = (torch.tensor(array, requires_grad=True) for array in (x, g, b))
    ncx, wanted = {"data_format": "NCX"}, {}

    def expect(made, y, *varied):
        wanted.update(zip(made, torch.autograd.grad(y, varied, torch.tensor(dy)), strict=True))

    y, *stats = graph.op("LayerNorm", x, g, b, keep_stats=True)
    wanted[y] = f.layer_norm(tx, (4,), tg, tb)
    expect(graph.op("LayerNormBackward", x, dy, *stats, g, b), wanted[y], tx, tg, tb)
    y, mean, _, *stats = graph.op(
        "BatchNormForwardTraining", x, b, g * g, g, b, momentum=0.9, **ncx
    )
    wanted[mean] = torch.tensor(b)
    wanted[y] = f.batch_norm(tx, wanted[mean], torch.tensor(g * g), tg, tb, training=True)
    expect(graph.op("BatchNormTrainingBackward", x, dy, *stats, g, **ncx), wanted[y], tx, tg, tb)
    expect(graph.op("PReLUBackward", x, g, dy, **ncx), f.prelu(tx, tg), tx, tg)
    y = graph.op("SoftMax", x, axis=1)
    expect([graph.op("SoftMaxBackward", dy, y, axis=1)], tx.softmax(1), tx)
    expect([graph.op("TanhBackward", graph.op("Tanh", x), dy)], tx.tanh(), tx)
    expect([graph.op("GELUBackward", x, dy)], f.gelu(tx), tx)
    wanted[graph.op("GroupNorm", x, g, b, groups=2, **ncx)] = f.group_norm(tx, 2, tg, tb)
    wanted[graph.op("RMSNorm", x, g)] = f.rms_norm(tx, (4,), tg, 1e-5)
    wanted[graph.op("ReduceL2", x, axes=(0, 2))] = tx.norm(dim=(0, 2))
    got = graph.evaluate()
    for tensor, want in wanted.items():
        np.testing.assert_allclose(got[tensor.name], want.detach(), atol=2e-5, err_msg=tensor.name)


def test_integers_reduce_as_in_numpy(graph, on_reference):
    n = graph.input("n", (2, 3), "u8")
    for kind in "Sum", "Mean", "Prod", "Max":
        graph.op(f"Reduce{kind}", n, name=kind)
    got = {name: y.item() for name, y in graph.run({n: np.full((2, 3), 250)}).items()}
    assert got == {"Sum": 1500, "Mean": 250, "Prod": 250**6, "Max": 250}


def test_what_the_primitives_take_in(graph, on_reference):
    x, codes = graph.input("x", (4, 8)), graph.input("codes", (4, 8), "s8")
    graph.op("Quantize", graph.op("ReLU", graph.op("LayerNorm", x)), scales=0.5, dtype="s8")
    graph.op("Add", graph.op("Add", x, x, auto_broadcast="none"), x, auto_broadcast="none")
    graph.op("Concat", *(graph.op("Dequantize", codes, scales=s) for s in (0.5, 2)), axis=1)
    graph.op("ReLU", graph.op("BatchNormInference", x, *np.ones((4, 8))))
    found = [(part.problem.driver, len(part.ops)) for part in graph.partitions()]
    assert found == [("lnorm", 3), ("sum", 2), ("concat", 3), ("bnorm", 2)]
    assert_matches(graph)


@pytest.mark.parametrize(
    ("kind", "attrs", "cure"),
    [
        ("GroupNorm", {"groups": 2}, "say where the channels are"),
        ("GroupNorm", {"groups": 3, "data_format": "NCX"}, "must divide the 4 channels"),
        ("LayerNorm", {"use_affine": True}, "give gamma and beta"),
        ("ReduceSum", {"axes": (1, -2)}, "name a dim twice"),
    ],
)
def test_refusals_name_the_cure(graph, kind, attrs, cure):
    with pytest.raises(pl.InvalidArguments, match=cure):
        graph.op(kind, graph.input("x", (2, 4, 6)), **attrs)
    assert not graph.ops


def test_the_check_sees_a_wrong_statistic(graph):
    class Unbiased(pl.graph.Backend):
        name, priority = "unbiased", 9

        def claim(self, graph, free):
            return [free]

        def run(self, partition, x):
            (op,) = partition.ops
            y, mean, _ = KINDS[op.kind].reference(op, x.astype(float))
            return y, mean, x.var(-1, ddof=1)

    graph.op("LayerNorm", graph.input("x", (4, 512)), keep_stats=True, name="y")
    assert "y.variance[" in checked_job(graph, graph.compile(backends=[Unbiased]))[1].fault


def test_the_check_allows_a_norm_whose_squares_underflow(graph, on_reference):
    graph.op("ReduceL2", graph.op("Multiply", graph.input("x", (4, 3)), 1e-22), axes=1)
    assert checked_job(graph, graph.compile())[1].fault == ""


@pytest.mark.slow
def test_the_check_allows_the_statistics_of_a_kernel(graph):
    x, old = graph.input("x", (8, 3, 56, 56)), graph.input("old", (3,))
    graph.op("BatchNormForwardTraining", x, old, old, momentum=0.9, data_format="NCX")
    assert checked_job(graph, graph.compile())[1].fault == ""


@pytest.mark.parametrize("slopes", [(1, 1, 1), (1, 3, 1), (3, 1)])
def test_the_check_sums_a_slope_s_gradient_over_its_dims_of_size_1(graph, on_reference, slopes):
    x, dy = (graph.input(name, (2, 3, 4)) for name in ("x", "dy"))
    graph.op("PReLUBackward", x, graph.input("slopes", slopes), dy, data_format="NCX")
    assert checked_job(graph, graph.compile())[1].fault == ""


def test_the_check_lets_a_sum_overflow_only_if_some_order_would(graph):
    y = graph.op("MatMul", graph.input("x", (2, 3)), graph.input("w", (3, 1)))
    stored = {"x": np.float32([[3e38, 3e38, -3e38], [1e38, 1e38, -1e38]]), "w": np.ones((3, 1))}
    bounds = bounds_in((range(2), range(1)), y, graph.ops, stored, "strict")
    assert bounds.admits(np.full((2, 1), np.inf)).tolist() == [[True], [False]]
