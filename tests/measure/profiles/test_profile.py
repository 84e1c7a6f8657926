"""pl.profile on small models: what its rows say, and what it leaves untouched."""

import contextlib
import copy
import json
import random

import numpy as np
import pytest

import primlab as pl

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from primlab.interop.torch import events  # noqa: E402

pytestmark = pytest.mark.slow
needs_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
MODES = {
    "grad": contextlib.nullcontext,
    "no_grad": torch.no_grad,
    "inference": torch.inference_mode,
}


@pytest.fixture(autouse=True)
def _briefly(monkeypatch):
    monkeypatch.setattr("primlab.measure.profiles.profiling.TIMING_MS", 1)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_card)])
def device(request):
    return request.param


def convnet(device="cpu"):
    stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
    rest = nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 5)
    return nn.Sequential(stem, *rest).to(device), torch.randn(2, 3, 16, 16, device=device)


class Decoder(nn.Module):
    """Llama's block in small: RMS norm, and two query heads for each key."""

    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(20, 64), nn.RMSNorm(64)
        self.qkv, self.out = nn.Linear(64, 128, bias=False), nn.Linear(64, 64)

    def forward(self, tokens):
        x = self.embed(tokens)
        heads = self.qkv(self.norm(x)).unflatten(-1, (8, 16)).transpose(1, 2)
        y = F.scaled_dot_product_attention(
            *heads.split([4, 2, 2], 1), is_causal=True, enable_gqa=True
        )
        return x + F.silu(self.out(y.transpose(1, 2).flatten(2)))


def profiled(*args, **kwargs):
    """A profile whose rows add up, and whose ops were all seen by both the hooks and the clock."""
    profile = pl.profile(*args, **kwargs)
    print(profile.to_frame()[["module", "op", "count", "time_ms", "impl", "note"]].to_string())
    print(*profile.notes, sep="\n")
    assert sum(row.share for row in profile) == pytest.approx(1)
    assert sum(row.time_ms for row in profile) == pytest.approx(profile.wall_ms)
    assert [row.op for row in profile if "under the hooks" in row.note] == []
    return profile


def found(profile, kind, **fields):
    rows = [row for row in profile if isinstance(row.problem, kind)]
    rows = [row for row in rows if all(getattr(row, k) == v for k, v in fields.items())]
    return sorted(rows, key=lambda row: row.order)


def assert_agrees(rows, tolerance=1e-4):
    assert rows
    for row in (row for row in rows if row.problem):
        ours = pl.run(row.problem, {k: t.cpu() for k, t in row.inputs().items()}, impl="ref")
        for name, own in row.outputs().items():
            pair = ours[name].double(), own.cpu().double()
            message = f"{name} of {row.op} in {row.module}: {row.problem}"
            assert torch.allclose(*pair, tolerance, tolerance, equal_nan=True), message


@pytest.mark.parametrize("mode", MODES)
def test_rows_have_their_modules_and_problems_that_agree(mode, device):
    model, x = convnet(device)
    with MODES[mode]():
        profile = profiled(model.eval(), x)
    kinds = {"0.0": pl.Conv, "0.1": pl.BatchNorm, "0.2": pl.Eltwise, "1": pl.Pool}
    kinds |= {"2": pl.Reduction, "5": pl.Matmul}
    for module, kind in kinds.items():
        assert [row.count for row in found(profile, kind, module=module)] == [1], module
    assert profile.device == device
    assert {"cpu": "Python", "cuda": "idle"}[device] in [row.op for row in profile]
    assert_agrees(profile.rows)


@pytest.mark.parametrize("mode", MODES)
def test_autocast_and_channels_last_show_in_the_problems(mode, device):
    model, x = (own.to(memory_format=torch.channels_last) for own in convnet(device))
    with MODES[mode](), torch.autocast(device, torch.bfloat16):
        profile = profiled(model.eval(), x)
    (conv,), (linear,) = found(profile, pl.Conv), found(profile, pl.Matmul)
    for row in (conv, linear):
        assert "--dt=bf16" in row.problem.repro()
    assert "--stag=axb" in conv.problem.repro()
    assert found(profile, pl.Reorder, module="0.0")  # the cast of x
    assert_agrees([conv, linear], 3e-2)


def test_a_decoder_with_grouped_queries(device):
    model = Decoder().to(device, torch.bfloat16)
    with torch.inference_mode():
        profile = profiled(model, tokens=torch.randint(20, (2, 8), device=device))
    (attention,) = found(profile, pl.Attention, module="")
    assert attention.problem.repro().endswith("2x4x8x16:2x2x16x8:2x2x8x16")
    assert [row.problem for row in profile if row.module == "embed"] == [None]
    assert_agrees(profile.rows, 3e-2)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("mask", [None, "mask", "src_key_padding_mask"])
def test_the_fast_path_of_an_encoder_is_kept_and_opened(mask, device):
    layer = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 2).to(device).eval(), torch.randn(8, 8, 32).to(device)
    masks = {mask: torch.ones(8, 8, device=device).triu(1).bool()} if mask else {}
    with torch.no_grad():
        profile = profiled(model, x, **masks)
    fused = found(profile, pl.Matmul, op="aten::_addmm_activation")
    assert [row.module for row in fused] == ["layers.0", "layers.1"]
    assert_agrees([row for row in profile if row.module == "layers.1"], 1e-3)


def test_a_recurrent_layer_says_how_to_open_it(device, monkeypatch):
    model, x = nn.LSTM(4, 8).to(device), torch.randn(5, 2, 4, device=device)
    library = {"cpu": "mkldnn", "cuda": "cudnn"}[device]
    with torch.no_grad():
        assert any(f"backends.{library}.enabled" in row.note for row in profiled(model, x))
        monkeypatch.setattr(getattr(torch.backends, library), "enabled", False)
        assert 5 in [row.count for row in found(profiled(model, x), pl.Matmul)]


def states(model, optimizer, x):
    grads = [own.grad for own in model.parameters()]
    seeds = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if x.is_cuda else [])]
    modes = [own.training for own in model.modules()]
    own = model.state_dict(), grads, optimizer.state_dict()["state"], x, seeds, modes
    return copy.deepcopy([*own, random.getstate()[1], np.random.get_state()[1:3]])


@pytest.mark.parametrize("steps_before", [0, 1])
def test_a_training_step_has_all_phases_and_leaves_no_trace(steps_before, device):
    model, x = convnet(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.1)

    def step(x):
        model.train()
        optimizer.zero_grad()
        model(x.mul_(1 + random.random() + np.random.rand())).square().sum().backward()
        optimizer.step()

    for _ in range(steps_before):
        step(x)
    model.eval()
    before = states(model, optimizer, x)
    profile = profiled(step, x)
    assert {row.phase for row in profile} == {"forward", "backward", "optimizer", ""}
    (weights,) = found(profile, pl.Conv, phase="backward")
    assert (weights.module, weights.problem.repro().split()[1]) == ("0.0", "--dir=BWD_WB")
    assert len(found(profile, pl.Matmul, module="5", phase="backward")) == 2
    assert_agrees([weights, *found(profile, pl.BatchNorm)], 1e-3)
    torch.testing.assert_close(states(model, optimizer, x), before, rtol=0, atol=0)


def test_a_new_optimizer_is_at_its_second_step_in_every_run():
    model, steps = nn.Sequential(*(nn.Linear(4, 4) for _ in range(8))), []
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        model(torch.ones(4)).sum().backward()
        optimizer.step()
        steps.append({int(state["step"]) for state in optimizer.state.values()})

    profile = pl.profile(step)
    assert_agrees(found(profile, pl.Binary, op="aten::addcdiv_"))
    assert set(map(frozenset, steps)) == {frozenset({1}), frozenset({2})}


def test_an_array_that_is_written_through_a_tensor_is_as_it_was():
    array = np.zeros(4)
    pl.profile(lambda: torch.from_numpy(array).add_(1))
    assert not array.any()


def test_large_buffers_caches_and_a_pending_graph_are_as_they_were():
    class Stateful(nn.Module):
        def __init__(self):
            super().__init__()
            self.total, self.calls = nn.Buffer(torch.zeros(2**19)), 0
            self.weight = nn.Parameter(torch.ones(3))

        def forward(self, cache):
            self.calls += 1
            self.total[5:] += 1
            self.weight.data *= 2
            cache.append(torch.cat(cache))

    model, cache = Stateful(), [torch.ones(2)]
    loss = model.weight.square().sum()
    assert found(profiled(model, cache), pl.Reorder, op="aten::cat")
    assert (model.calls, model.total.any(), len(cache)) == (0, False, 1)
    loss.backward()
    assert model.weight.grad.tolist() == [2, 2, 2]


class Tabled(nn.Module):
    """It makes a table at its first call, and may keep what it has seen."""

    def __init__(self, keeps):
        super().__init__()
        self.table, self.keeps, self.seen = None, keeps, torch.zeros(0, 4)

    def forward(self, x, place):
        if self.table is None:
            self.table = torch.arange(4.0).sin()
        seen = torch.cat([self.seen, x])
        self.seen = seen if self.keeps else self.seen
        assert place.add_(1) == 1
        return seen * self.table


@pytest.mark.parametrize("keeps", [False, True])
def test_a_table_from_the_first_call_is_not_timed_and_a_cache_does_not_grow(keeps):
    model, place = Tabled(keeps), torch.tensor(0)
    profile = profiled(model, torch.ones(2, 4), place)
    assert ("sin" in [row.name for row in profile]) == keeps
    (product,) = found(profile, pl.Binary)
    assert product.outputs()["dst"].shape == (2, 4)
    assert (model.table, len(model.seen), place) == (None, 0, 0)


@pytest.mark.parametrize("length", [5, 60])
def test_a_cache_that_the_first_call_allocates_starts_empty(length):
    class Cached(nn.Module):
        keys, count = None, 0

        def forward(self, x):
            self.keys = torch.zeros(100, 4) if self.keys is None else self.keys
            self.keys[self.count : self.count + len(x)] = x
            self.count += len(x)
            return x @ self.keys[: self.count].T

    (product,) = found(profiled(Cached(), torch.ones(length, 4)), pl.Matmul)
    assert product.shape == f"{length}x4:4x{length}"


def test_graphs_that_reach_the_arguments_and_the_weights_still_give_their_gradients():
    first, second = nn.Linear(4, 4), nn.Linear(4, 4)
    optimizer, x = torch.optim.SGD(second.parameters(), 0.1), torch.randn(2, 4, requires_grad=True)
    hidden = first(x)
    loss = second(x).sum() + hidden.sum()

    def step(hidden):
        x.register_hook(lambda gradient: 2 * gradient)
        second(hidden.mul_(2)).sum().backward(retain_graph=True)
        optimizer.step()

    profiled(step, hidden)
    loss.backward()
    assert first.bias.grad.tolist() == [2] * 4
    torch.testing.assert_close(x.grad[0], (first.weight + second.weight).sum(0))


def test_slots_sparse_gradients_and_writes_without_an_op_are_undone():
    class Cache:
        __slots__ = "__count", "keys", "unset"

        def __init__(self):
            self.keys, self.__count = torch.ones(1), 0

        def grow(self):
            self.keys, self.__count = self.keys.repeat(2), self.__count + 1
            return self.__count

    def run(cache, table, x):
        assert cache.grow() == 1
        table(torch.arange(2)).sum().backward()
        x.numpy()[:] += 1

    cache, table, x = Cache(), nn.Embedding(2, 1, sparse=True), torch.zeros(2**19)[3:]
    table(torch.arange(2)).sum().backward()
    pl.profile(run, cache, table, x)
    assert (len(cache.keys), x.any()) == (1, False)
    assert table.weight.grad.to_dense().tolist() == [[1], [1]]


@pytest.mark.parametrize("failing_run", [0, 1, 9, -1])
def test_an_exception_comes_through_as_it_is(failing_run):
    (model, x), error, runs = convnet(), KeyError("mine"), []

    def run():
        model(x)
        is_last = failing_run == -1 and torch.autograd._profiler_enabled()
        if is_last or len(runs) == failing_run:
            raise error
        runs.append(0)

    with pytest.raises(KeyError) as raised:
        pl.profile(run)
    assert raised.value is error
    assert model[0][1].num_batches_tracked == 0
    assert not nn.modules.module._global_forward_hooks
    assert found(profiled(model, x), pl.Conv)


def test_calls_are_counted_by_problem_and_forced_copies_stand_out():
    def function(x):
        return [(x @ x.T).sin() for _ in range(3)], x.T @ x, x.T.contiguous()

    profile = profiled(function, torch.randn(4, 6))
    assert [row.count for row in found(profile, pl.Matmul)] == [3, 1]
    assert [(row.count, row.problem) for row in profile if row.op == "aten::sin"] == [(3, None)]
    assert [row.op for row in profile if row.is_layout_copy] == ["aten::clone"]


def test_a_copy_inside_a_norm_is_a_reorder():
    x = torch.randn(2, 4, 6)
    (copy,) = (row for row in profiled(nn.LayerNorm(4), x.mT) if row.is_layout_copy)
    assert (copy.name, copy.layouts) == ("copy in layer_norm", "transposed to contiguous")
    assert copy.problem == pl.Reorder((2, 6, 4), sdt="f32", ddt="f32", stag="acb", dtag="abx")
    assert torch.equal(copy.inputs()["src"], x.mT)
    assert_agrees([copy])


def test_a_copy_of_a_result_is_not_stated_as_one_of_the_argument():
    x = torch.randn(1, 36, 8).mT.reshape(1, 8, 6, 6)  # torch copies the result, of 12x12
    (copy,) = (row for row in profiled(nn.Upsample(12), x) if row.is_layout_copy)
    assert (copy.name, copy.problem) == ("copy in upsample_nearest2d", None)


def test_ops_that_call_others_show_those():
    profile = profiled(lambda x: F.pad(x.roll((1, 1), (0, 1)), (1, 1)), torch.randn(4, 6))
    assert {row.name for row in profile if row.problem} == {"cat", "fill_", "copy_"}


def test_each_expert_of_a_grouped_product_is_a_matmul():
    x, experts, ends = torch.randn(12, 8), torch.randn(2, 8, 4), torch.tensor([4, 12]).int()
    with torch.inference_mode():
        rows = found(profiled(torch._grouped_mm, x, experts, ends), pl.Matmul)
    assert [row.shape for row in rows] == ["4x8:8x4", "8x8:8x4"]
    assert_agrees(rows)


def test_a_function_without_ops_is_all_python():
    profile = profiled(lambda model: model, model=3)
    assert [(row.op, row.share) for row in profile] == [("Python", 1)]
    assert "No op" in profile.notes[0]


def test_a_compiled_model_shows_its_ops_and_says_what_is_hidden():
    model, x = convnet()
    compiled = torch.compile(model, backend="aot_eager")
    before = copy.deepcopy(model.state_dict())
    profile = pl.profile(compiled, x)
    assert found(profile, pl.Conv)
    assert events.COMPILED in [row.op for row in profile]
    assert "The model is compiled" in profile.notes[0]
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_traced_model_shows_its_ops():
    model, x = convnet()
    with torch.no_grad():
        profile = pl.profile(torch.jit.trace(model.eval(), x), x)
    assert found(profile, pl.Conv)
    assert "scripted or traced" in profile.notes[0]


def test_what_cannot_be_profiled_is_refused():
    with pytest.raises(pl.InvalidArguments, match="cannot be called"):
        pl.profile("resnet")
    with pytest.raises(pl.InvalidArguments, match="lazy module"):
        pl.profile(nn.LazyLinear(3), torch.ones(2))
    with pytest.raises(pl.Unimplemented, match="not meta"):
        pl.profile(torch.relu, torch.ones(2, device="meta"))
    with torch.profiler.profile(), pytest.raises(pl.InvalidArguments, match="running already"):
        pl.profile(torch.relu, torch.ones(2))


def test_a_profile_saves_loads_and_exports(tmp_path):
    profile = profiled(lambda x: F.layer_norm(x / 3, (4,), eps=1 / 3) @ x.T, torch.randn(3, 4))
    profile.save(path := tmp_path / "model.json")
    loaded = pl.Profile.load(path)
    assert loaded == profile
    frame = loaded.to_frame()
    assert frame["share"].sum() == pytest.approx(1)
    assert "--matmul --wtag=ba" in " ".join(frame["problem"].dropna()).replace("--stag=abx ", "")
    with pytest.raises(pl.InvalidArguments, match="profile the model again"):
        found(loaded, pl.Matmul)[0].inputs()
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))
    with pytest.raises(pl.InvalidArguments, match="version 2"):
        pl.Profile.load(path)


@needs_card
@pytest.mark.parametrize("clock", ["kernels", "events"])
def test_on_a_card_the_rows_have_the_kernels_times(clock):
    x = torch.randn(4096, 4096, device="cuda")

    def run():
        with torch.profiler.record_function("mine"):
            (x @ x).relu()
        torch.cuda.synchronize()

    run()
    timeline = events.record(run, {"aten::mm", "aten::relu"}, clock)
    print(timeline)
    profile = profiled(run)
    product, relu = timeline.ops
    assert (product.op, relu.op) == ("aten::mm", "aten::relu")
    assert min(product.ms, relu.ms) > 0
    assert timeline.total_ms == pytest.approx((product.ms + relu.ms) * (clock == "kernels"))
    assert [row.count for row in found(profile, pl.Matmul)] == [1]


def test_a_foreach_op_has_a_row_for_each_shape():
    tensors = [torch.ones(size) for size in (3000, 1000, 1000)]
    large, small = found(profiled(lambda: torch._foreach_mul_(tensors, 2)), pl.Binary)
    assert [(row.shape, row.count) for row in (large, small)] == [("3000", 1), ("1000", 2)]
    assert large.time_ms / small.time_ms == pytest.approx(3 / 2)
    assert small.inputs()["src0"].tolist() == [1] * 1000
    assert small.outputs()["dst"].tolist() == [2] * 1000


@needs_card
def test_a_cuda_graph_runs_on_the_card_and_survives_each_profile():
    x, graph = torch.randn(2048, 2048, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x.relu()
    for _ in range(3):
        profile = profiled(graph.replay)
        assert {row.op for row in profile} == {events.OTHER_KERNELS, "idle"}
        assert not any("CUPTI" in note for note in profile.notes)
    assert torch.equal(y, x.relu())


@needs_card
def test_a_model_that_is_compiled_to_cuda_graphs():
    model, x = nn.Sequential(nn.Linear(256, 256), nn.GELU()).cuda(), torch.randn(64, 256).cuda()
    compiled = torch.compile(model, mode="reduce-overhead")
    with torch.no_grad():
        for run in compiled, lambda x: compiled(x).relu_():
            profile = pl.profile(run, x)  # no hook sees torch copy x into the graph's buffer
            assert sum(row.share for row in profile) == pytest.approx(1)
            assert profile.device == "cuda"
            assert events.COMPILED in {row.op for row in profile}
        torch.testing.assert_close(compiled(x), model(x), rtol=1e-3, atol=1e-3)
