"""Generated kernels, opaque layouts, constants and buffers, on cpu and cuda."""

import numpy as np
import pytest

import primlab as pl
from primlab.graph import binding
from primlab.runtime.aliasing import overlap
from tests.engines.cuda.test_foreign import Interface
from tests.graph.random_graphs import assert_matches, random_graph


def layer(graph, layout="abx", constant=True):
    x, w = graph.input("x", (8, 40)), graph.input("w", (40, 24), layout=layout, constant=constant)
    return graph.op("MatMul", x, w, name="y")


def test_one_kernel_rounds_broadcasts_and_stores_several_outputs(graph, engine):
    x = graph.input("x", (3, 37), layout="ba")
    wide = graph.op("Multiply", x, graph.op("Abs", graph.input("gain", (37,))))
    narrow = graph.op("TypeCast", graph.op("Multiply", wide, 1.01), dtype="bf16")
    codes = graph.op("Quantize", wide, qtype="per_channel", axis=0, scales=[0.01, 0.3, 2])
    graph.op("TypeCast", wide, dtype="s4")
    mask = graph.op("GreaterEqual", wide, 0)
    graph.op("Select", mask, narrow, graph.op("Dequantize", codes, scales=0.5, zps=3))
    graph.output(codes, mask)
    (part,) = graph.partitions()
    assert [tensor.dtype for tensor in part.outputs] == ["u8", "s4", "boolean", "f32"]
    assert_matches(graph, tolerance=0, engine=engine)


def test_branches_that_rejoin_again_and_again_stay_one_small_kernel(graph):
    y = graph.input("x", (9,))
    for _ in range(32):
        y = graph.op("Minimum", graph.op("Abs", y), y)
    assert len(graph.partitions()) == 1
    assert_matches(graph, tolerance=0)


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalars_and_empty_tensors(graph, engine, shape):
    x = graph.input("x", shape)
    graph.op("Subtract", graph.op("Abs", x), graph.op("Abs", x))
    assert_matches(graph, engine=engine)


@pytest.mark.parametrize("policy", ["fusion", "one-op-each"])
@pytest.mark.parametrize("seed", [2, 3, 10])
def test_random_graphs(seed, policy):
    assert_matches(random_graph(seed, 4), policy=policy)


def test_a_random_graph_on_cuda(cuda):
    assert_matches(random_graph(10, 4), engine="cuda")


def test_an_opaque_layout_goes_to_the_next_partition_as_it_is(graph, engine):
    x = graph.input("x", (2, 17, 3), layout="aBc8b")
    graph.op("Abs", graph.op("Abs", x, name="between"), name="y")
    first, second = graph.partitions("one-op-each")
    head = first.compile(engine)
    (between,) = head.outputs
    assert (first.outputs[0].layout_type, between.layout_type) == ("any", "opaque")
    assert pl.graph.layout_of(between.layout_id) == pl.MemoryDesc((2, 17, 3), "f32", "aBc8b")
    tail = second.compile(engine, head.outputs)
    assert head.reorders == tail.reorders == []
    before = head.bind()
    after = tail.bind({between: before.memories["between"]})
    before()
    after()
    assert after.memories["between"].address == before.memories["between"].address
    assert after.memories["between"].engine == engine
    np.testing.assert_array_equal(after.outputs()["y"], graph.evaluate()["y"])
    with pytest.raises(pl.InvalidArguments, match="compile for that layout"):
        second.compile(engine).bind({between: before.memories["between"]})


def test_constant_weights_are_packed_once(graph, monkeypatch, capsys):
    layer(graph)
    w = np.ones((40, 24), np.float32)
    wanted, compiled = graph.evaluate({"w": w}, seeded=True)["y"], graph.compile()
    ((name, packing, once),) = compiled.reorders
    assert (name, once, bool(packing.describe().output.md.inner_blks)) == ("w", True, True)
    monkeypatch.setenv("PRIMLAB_VERBOSE", "profile_exec")
    job = compiled.bind({"w": w}, seeded=True)
    w[:] = 0
    for _ in range(3):
        job()
    printed = capsys.readouterr().out
    assert (printed.count("exec,cpu,reorder"), printed.count("exec,cpu,matmul")) == (1, 3)
    np.testing.assert_array_equal(job.outputs()["y"], wanted)


def test_any_weights_come_back_packed(graph):
    layer(graph, "any")
    compiled = graph.compile()
    assert compiled.reorders == []
    assert pl.graph.layout_of(compiled.tensors["w"].layout_id).inner_blks
    assert_matches(graph)


def test_ops_on_constants_run_when_bound(graph, on_reference):
    graph.op("Add", graph.input("x", (3,)), graph.op("Exp", graph.input("c", (3,), constant=True)))
    assert (len(graph.partitions()), len(graph.compile().bind().launches)) == (2, 1)
    assert_matches(graph)


def test_arrays_are_shared_from_call_to_call(graph, on_reference):
    y = layer(graph, constant=False)
    x, w, out = (np.ones(shape, np.float32) for shape in ((8, 40), (40, 24), (8, 24)))
    job = graph.compile().bind({"x": x, "w": w}, out={y: out})
    for value in 1, 2:
        w[:] = value
        job()
        assert (out == 40 * value).all()


def test_wrong_buffers_are_refused(graph, on_reference):
    graph.op("Abs", graph.input("x", (2, 3)), name="y")
    compiled, x = graph.compile(), np.ones((2, 3), np.float32)
    for inputs, out, message in [
        ({"z": x}, None, "unknown input 'z'"),
        ({"x": x.T}, None, "x: the array is 3x2, but the tensor is 2x3"),
        ([x], None, "inputs map names to arrays"),
        ({"x": x}, {"y": x}, "shares memory"),
        (None, {"y": x.astype(float)}, "pass one that lies so"),
        (None, {"y": [1]}, "writable array"),
    ]:
        with pytest.raises(pl.InvalidArguments, match=message):
            compiled.bind(inputs, out)
    with pytest.raises(pl.InvalidArguments, match="unknown engine"):
        graph.compile("tpu")


def test_a_forgotten_input_is_not_made_up(graph, on_reference):
    graph.op("Add", graph.op("Add", graph.input("x", (2,)), 1), graph.input("b", (2,)), name="y")
    graph.input("unread", (2,))
    for attempt in graph.run, graph.evaluate:
        with pytest.raises(pl.InvalidArguments, match="the inputs lack b: "):
            attempt({"x": [1, 2]})
        with pytest.raises(pl.InvalidArguments, match="b: "):
            attempt({"x": [1, 2], "b": None})
        assert attempt({"x": [1, 2], "b": [3, 3]})["y"].tolist() == [5, 6]
        assert attempt({"x": [1, 2]}, seeded=True)["y"].shape == (2,)


def test_torch_tensors_give_torch_tensors(graph, on_reference):
    torch = pytest.importorskip("torch")
    x = graph.input("x", (2,), "bf16")
    graph.op("Multiply", x, torch.nn.Parameter(torch.tensor([2.0, 3.0])), name="y")
    graph.op("GreaterEqual", x, 2, name="mask")
    inputs, out = {x: torch.tensor([1, 2], dtype=torch.bfloat16)}, torch.zeros(2)
    for got in graph.run(inputs), graph.evaluate(inputs):
        torch.testing.assert_close(got["y"], torch.tensor([2.0, 6.0]))
        torch.testing.assert_close(got["mask"], torch.tensor([False, True]))
    graph.compile().bind(inputs, {"y": out})()
    assert out.tolist() == [2, 6]


def branches(graph):
    x = graph.input("x", (4,))
    graph.op("Add", graph.op("Abs", x), graph.op("Square", x), name="y")


@pytest.mark.parametrize("policy", ["fusion", "one-op-each"])
def test_filling_a_memory_spares_the_array_that_it_shared(graph, policy):
    branches(graph)
    x = np.ones(4, np.float32)
    job = graph.compile(policy=policy).bind({"x": x})
    job.memories["x"].fill([3] * 4)
    job()
    assert (x.tolist(), job.outputs()["y"].tolist()) == ([1] * 4, [12] * 4)


def test_bytes_that_torch_has_freed_are_not_touched(graph):
    torch = pytest.importorskip("torch")
    branches(graph)
    for moved in "xy":
        tensors = {name: torch.ones(4) for name in "xy"}
        job = graph.compile().bind({"x": tensors["x"]}, {"y": tensors["y"]})
        tensors[moved].share_memory_()
        with pytest.raises(pl.InvalidArguments, match="torch has moved"):
            job()


def test_any_number_but_zero_is_true(graph, engine):
    graph.op("Select", graph.input("mask", (3,), "boolean"), np.float32([5] * 3), 7, name="y")
    mask = np.float32([0.2, 0, -300])
    given = {"mask": Interface(mask) if engine == "cuda" else mask}
    assert graph.run(given, engine)["y"].tolist() == [5, 7, 5]


def test_evaluate_gives_no_view_of_an_input(graph):
    graph.op("StaticReshape", graph.input("x", (4,)), shape=(2, 2), name="y")
    x = np.ones(4, np.float32)
    assert not np.shares_memory(graph.evaluate({"x": x})["y"], x)


def test_only_neighbours_in_memory_are_tested_for_overlap(graph, on_reference, monkeypatch):
    x, calls = graph.input("x", (4,)), []
    names = [graph.op("Abs", x).name for _ in range(40)]
    compiled, rows = graph.compile(), np.zeros((40, 4), np.float32)
    monkeypatch.setattr(binding, "overlap", lambda *pair: calls.append(pair) or overlap(*pair))
    compiled.bind(out=dict(zip(names, rows, strict=True)))
    assert not calls
    with pytest.raises(pl.InvalidArguments, match="shares memory"):
        compiled.bind(out={names[0]: rows[5], names[1]: rows[1], names[2]: rows.ravel()[7:11]})


def test_a_graph_that_does_not_fit_is_refused(graph, on_reference):
    graph.op("Abs", graph.input("x", (2**22, 2**22)))
    for attempt in graph.run, graph.evaluate:
        with pytest.raises(pl.InvalidArguments, match="needs"):
            attempt()


def test_a_name_with_undecodable_bytes_gets_seeded_data(graph):
    graph.op("Abs", graph.input("x\udcff", (4,)), name="y")
    assert (graph.run()["y"] > 0).all()
