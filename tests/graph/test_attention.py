"""Attention, as frameworks spell it, is one partition that means what its ops mean."""

import pickle
import random

import numpy as np
import pytest

import primlab as pl
from primlab.errors import Unimplemented
from primlab.graph.attention import recipe
from primlab.measure.graphs.check import checked_job
from tests.graph.random_graphs import assert_matches

LOWEST = float(np.finfo(np.float32).min)
SCALES = "after", "divide", "before", "late", "input", "none"
KEYS = "flag", "given", "op", "tokens"
BUFFERS = "add", "subtract", "reshaped", "clamped", "keep", "drop"
MASKS = *BUFFERS, "top_left", "bottom_right", "future", "band"
TAILS = "none", "tokens", "merged", "swapped"


class Spelling:
    """2 sequences with 4 heads. The first query of a given mask sees no key."""

    def __init__(self, queries=5, keys=7, size=8, dtype="f32", seed=0):
        self.graph, self.inputs = pl.graph.Graph(), {}
        self.queries, self.keys, self.size, self.dtype = queries, keys, size, dtype
        self.op, self.random = self.graph.op, np.random.default_rng(seed)

    def given(self, values, dtype=None):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = values
        return self.graph.input(name, np.shape(values), dtype or self.dtype)

    def normal(self, *shape):
        return self.given(self.random.normal(size=shape))

    def heads(self, count, length, groups, from_tokens=False):
        """Five dims, unless `groups` is none."""
        split = (2, 2, count // 2, length, self.size)
        if from_tokens:
            x = self.normal(2, length, count * self.size)
            x = self.op("StaticReshape", x, shape=(2, length, count, self.size))
            x = self.op("StaticTranspose", x, order=(0, 2, 1, 3))
        elif groups == "broadcast":
            return self.normal(*split)
        else:
            x = self.normal(2, count, length, self.size)
        return x if groups == "none" else self.op("StaticReshape", x, shape=split)

    def swapped(self, x):
        return self.op("StaticTranspose", x, order=(*range(len(x.shape) - 2), -1, -2))

    def masked(self, scores, how, fill):
        seen = self.random.random((self.queries, self.keys)) < 0.7
        seen[0] = False
        bias = np.where(seen, self.random.normal(size=seen.shape), -np.inf)
        if how in ("add", "subtract"):
            return self.op(how, scores, self.given(bias if how == "add" else -bias, "f32"))
        if how == "reshaped":
            flat = self.given(bias.ravel(), "f32")
            return self.op("Add", self.op("StaticReshape", flat, shape=(1, *bias.shape)), scores)
        if how == "clamped":
            return self.op("Maximum", self.op("Add", scores, self.given(bias, "f32")), fill)
        if how == "keep":
            return self.op("Select", self.given(seen, "boolean"), scores, fill)
        if how == "drop":
            return self.op("Select", self.given(~seen, "boolean"), fill, scores)
        row, column = (self.op("GenIndex", scores, axis=axis) for axis in (-2, -1))
        if how == "future":
            is_future = self.op("GreaterEqual", column, self.op("Add", row, 1))
            return self.op("Select", is_future, fill, scores)
        if how == "bottom_right":
            row = self.op("Add", row, self.given(self.keys, "s32"))
            row = self.op("Subtract", row, self.given(self.queries, "s32"))
        row = self.op("Subtract", row, 1) if how == "band" else row
        return self.op("Select", self.op("GreaterEqual", row, column), scores, fill)

    def attention(
        self,
        scale="after",
        key="flag",
        masks=(),
        fill=-np.inf,
        groups="none",
        mode="inf_as_zero",
        tail="none",
    ):
        op, shared = self.op, 4 if groups == "none" else 2
        q = self.heads(4, self.queries, groups, key == "tokens")
        k, v = (self.heads(shared, self.keys, groups, key == "tokens") for _ in "kv")
        if key == "given":
            k = self.normal(*k.shape[:-2], self.size, self.keys) if groups == "none" else k
        is_flagged = key in ("flag", "tokens") or (key == "given" and groups != "none")
        k = self.swapped(k) if key == "op" else k
        if scale == "before":
            q, k = op("Multiply", 0.5, q), op("Divide", k, 2)
        s = op("MatMul", q, k, transpose_b=is_flagged, dtype="f32", name="scores")
        if scale in ("after", "divide", "input"):
            by = self.given([0.3], "f32") if scale == "input" else 0.3
            s = op("Divide" if scale == "divide" else "Multiply", s, by)
        for how in masks:
            s = self.masked(s, how, self.given(LOWEST, "f32") if fill == "input" else fill)
        s = op("Divide", s, 1.5) if scale == "late" else s
        p = op("SoftMax", s, axis=-1, mode=mode, name="weights")
        p = p if self.dtype == "f32" else op("TypeCast", p, dtype=self.dtype)
        if tail == "swapped":
            op("MatMul", v, op("Reorder", self.swapped(p)), transpose_a=True, name="y")
            return self
        y = op("MatMul", p, v, name="y" if tail == "none" else "heads")
        if tail != "none":
            y = op("StaticReshape", y, shape=(2, 4, self.queries, self.size))
            y = op("StaticTranspose", y, order=(0, 2, 1, 3))
            if tail == "merged":
                y = op("StaticReshape", y, shape=(2, self.queries, -1))
            op("Reorder", y, name="y")
        return self

    def assert_right(self, **how):
        assert_matches(self.graph, self.inputs, 2e-5 if self.dtype == "f32" else 3e-2, **how)

    def assert_fused(self, engine="cpu"):
        """A mask that is combined with another is reshaped beforehand."""
        *before, problem = self.graph.compile(engine).problems
        assert {own.dims for own in before} <= {((self.queries * self.keys,),)}
        assert problem.driver == "sdpa"
        self.assert_right(engine=engine)
        return problem


def drawn(seed):
    pick = random.Random(seed).choice
    dtype = pick(["f32", "f32", "bf16"])
    return Spelling(*pick([(5, 7), (6, 6), (7, 3), (1, 9)]), dtype=dtype, seed=seed).attention(
        pick(SCALES),
        pick(KEYS),
        [pick(MASKS) for _ in range(pick([0, 1, 1, 1, 2, 2]))],
        pick([-np.inf, -np.inf, LOWEST, "input"]),
        pick(["none", "broadcast", "reshape"]),
        pick(["none", "inf_as_zero"]),
        pick(TAILS),
    )


@pytest.fixture
def declined(monkeypatch):
    def refuse(*_):
        raise Unimplemented("no attention")

    monkeypatch.setattr(recipe, "primitive_step", refuse)


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 60), marks=pytest.mark.slow)])
def test_any_spelling_is_one_partition(on_reference, seeds):
    for seed in seeds:
        drawn(seed).assert_fused()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "fill", "mode", "row"),
    [
        ("keep", -np.inf, "none", np.nan),
        ("keep", -np.inf, "inf_as_zero", 0),
        ("keep", -1e9, "none", "mean"),
        ("clamped", LOWEST, "inf_as_zero", "mean"),
    ],
)
def test_a_row_with_no_key_keeps_its_meaning(engine, how, fill, mode, row):
    case = Spelling().attention(masks=[how], fill=fill, mode=mode)
    case.assert_fused(engine)
    wanted = case.inputs["x2"].mean(-2) if row == "mean" else row
    got = case.graph.run(case.inputs, engine)["y"]
    np.testing.assert_allclose(got[:, :, 0], wanted, atol=1e-6)


@pytest.mark.parametrize("how", ["add", "drop", "clamped", "top_left"])
@pytest.mark.parametrize("is_early", [True, False])
def test_heads_may_be_in_the_batch_of_a_bmm(on_reference, how, is_early):
    case = Spelling()
    op, (q, k, v) = case.op, (case.normal(8, length, 8) for length in (5, 7, 7))
    s = op("StaticReshape", op("MatMul", q, k, transpose_b=True), shape=(2, 4, 5, 7))
    s = case.masked(op("Add", s, case.normal(2, 1, 1, 7)), how, LOWEST)
    s = op("StaticReshape", s, shape=(8, 5, 7)) if is_early else s
    p = op("SoftMax", s, axis=-1)
    op("MatMul", p if is_early else op("StaticReshape", p, shape=(8, 5, 7)), v)
    assert case.assert_fused().dims[0] == (2, 4, 5, 8)


@pytest.mark.parametrize(
    ("how", "mask"),
    [
        ("top_left", "causal_top_left"),
        ("future", "causal_top_left"),
        ("bottom_right", "causal_bottom_right"),
        ("keep", "buffer"),
        ("add", "buffer"),
        ("reshaped", "buffer"),
    ],
)
def test_usual_masks_need_one_kernel_and_no_buffer(on_reference, how, mask):
    case = Spelling().attention(key="tokens", masks=[how], groups="reshape", tail="merged")
    compiled = case.graph.compile()
    job = compiled.bind(case.inputs)
    job()
    assert (compiled.problems[0].mask, compiled.buffer_bytes) == (mask, (0, 0))
    assert [launch.pd.problem.mask for launch in job.launches] == [mask]


def test_each_call_reads_the_scalars(on_reference):
    case = Spelling().attention("input", masks=["bottom_right"], fill="input")
    job = case.graph.compile().bind(case.inputs)
    assert list(case.inputs)[3:] == ["x3", "x4", "x5", "x6"]  # scale, fill, keys and queries
    for name, value, driver in [
        ("x3", -2, "sdpa"),
        ("x5", 3, "sdpa"),
        ("x4", 0.5, "matmul"),
        ("x4", -np.inf, "sdpa"),
    ]:
        job.memories[name].fill([value])
        case.inputs[name] = value
        job()
        assert driver in [own.pd.problem.driver for own in job.launches if hasattr(own, "pd")]
        wanted = case.graph.evaluate(case.inputs)["y"]
        np.testing.assert_allclose(job.outputs()["y"], wanted, atol=1e-5)


def test_a_scale_may_come_from_another_partition(graph, on_reference):
    q, k, v = (graph.input(name, (6, 8)) for name in "qkv")
    root = graph.op("Sqrt", graph.input("size", ()))
    scores = graph.op("Divide", graph.op("MatMul", q, k, transpose_b=True), root)
    graph.op("MatMul", graph.op("SoftMax", scores), v)
    assert [part.problem.driver for part in graph.partitions()] == ["eltwise", "sdpa"]
    assert_matches(graph, {"size": 9} | {name: np.eye(6, 8) for name in "qkv"})


@pytest.mark.parametrize("name", ["scores", "weights", "heads"])
@pytest.mark.parametrize("kind", [None, "Abs", "GenIndex"])
def test_what_something_else_reads_is_stored(on_reference, name, kind):
    case = Spelling().attention(masks=["top_left"], tail="tokens")
    tensor = case.graph.tensors[name]
    if kind:
        case.op(kind, tensor, **{"axis": 0} if kind == "GenIndex" else {})
    else:
        case.graph.output(tensor)
    drivers = [part.problem.driver for part in case.graph.partitions() if part.problem]
    assert ("sdpa" in drivers) == (name == "heads")
    case.assert_right()


@pytest.mark.parametrize(
    "change", ["capped", "columns", "by head", "mild fill", "mild clamp", "regrouped", "quantized"]
)
def test_what_the_kernel_cannot_compute_stays_apart(graph, on_reference, change):
    q, k, v = (graph.input(name, (2, 6, 6)) for name in "qkv")
    s = graph.op("MatMul", q, k)
    s = graph.op("Tanh", s) if change == "capped" else s
    s = graph.op("Multiply", s, graph.input("gain", (2, 1, 1))) if change == "by head" else s
    s = graph.op("Select", np.tri(6, dtype=bool), s, -5.0) if change == "mild fill" else s
    s = graph.op("Maximum", s, -0.5) if change == "mild clamp" else s
    for shape in [(2, 4, 9), (2, 6, 6)] * (change == "regrouped"):
        s = graph.op("Add", graph.op("StaticReshape", s, shape=shape), np.arange(shape[-1]))
    p = graph.op("SoftMax", s, axis=1 if change == "columns" else -1)
    if change == "quantized":
        p = graph.op("Dequantize", graph.op("Quantize", p, scales=2**-8), scales=2**-8)
    graph.op("MatMul", p, v)
    assert len(graph.partitions()) > 2
    assert_matches(graph)


def test_an_engine_without_attention_runs_its_primitives(on_reference, declined):
    for case in map(drawn, range(4)):
        assert [problem.driver for problem in case.graph.compile().problems] != ["sdpa"]
        case.assert_right()


@pytest.mark.parametrize("how", ["keep", "drop", "top_left"])
def test_on_onednn(onednn, how):
    Spelling().attention(masks=[how], tail="merged").assert_right(engine="onednn")


def test_the_check_passes_it_and_sees_a_wrong_mask(on_reference, monkeypatch):
    graph = Spelling(dtype="bf16").attention("input", masks=["bottom_right"], fill="input").graph
    job, verdict = checked_job(graph, graph.compile())
    assert (verdict.fault, len(job.launches)) == ("", 1)
    monkeypatch.setattr(recipe.Change, "diagonal", lambda *_: 0)
    assert "from dnnl_backend" in checked_job(graph, graph.compile())[1].fault


def test_its_partition_can_be_pickled():
    (part,) = drawn(1).graph.partitions()
    assert pickle.loads(pickle.dumps(part)).problem == part.problem


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_on_cuda(cuda, seed):
    drawn(seed).assert_right(engine="cuda")


@pytest.mark.parametrize("mode", ["none", "inf_as_zero"])
@pytest.mark.parametrize("how", ["add", "drop", "clamped", "bottom_right"])
def test_on_a_card(gpu, how, mode):
    case = Spelling(130, 200, 64, "bf16")
    case.attention("input", "tokens", [how], "input", "reshape", mode, "merged")
    case.assert_right(engine="cuda")
    assert not checked_job(case.graph, case.graph.compile("cuda"))[1].fault
