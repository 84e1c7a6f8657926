import numpy as np
import pytest

import primlab as pl
from primlab import host
from primlab.engines.cpu import launching
from primlab.engines.cpu.simd import SimdPlan
from primlab.engines.cpu.stencil import blocking
from primlab.engines.cpu.target import current_target
from primlab.measure.trials import Candidate
from tests.engines.cpu.guarded import assert_right
from tests.engines.cpu.random_stencils import STENCILS, stencil_problems
from tests.engines.cpu.targets import ISAS, SCALE


def cut_small(monkeypatch):
    """Small problems then have many items, on several threads."""
    for name in "ITEM_BYTES", "STAGED_BYTES", "WEIGHTS_BYTES":
        monkeypatch.setattr(blocking, name, 2048)
    monkeypatch.setattr(launching, "threads_for", lambda seconds, available: available)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8 * SCALE))]
)
@pytest.mark.parametrize("kind", STENCILS)
def test_random_problems_agree_with_the_reference(kind, seed, use_isa, monkeypatch):
    variant = seed + STENCILS.index(kind)
    use_isa(ISAS[variant % 3])
    if variant % 2:
        cut_small(monkeypatch)
    for problem in stencil_problems(kind, seed):
        assert_right(problem)


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "--pool --dt=s4:u4 --tag=axb ic19ih9kh3ph1",
        "--pool --dt=f64 --dir=BWD_D ic19ih9kh3ph1",
        "--pool --tag=aBCd4c8b ic16ih9kh3ph1",
        "--pool --dt=f32:bf16 --attr-rounding-mode=dst:stochastic --tag=axb ic19ih9kh2",
        "--pool --dt=bf16 ic3ih2oh4kh2ph2",
        "--pool --dt=s8:u8 --attr-post-ops=add:f32:per_oc ic19ih7kh7",
        "--pool --dir=BWD_D --tag=axb ic16ih12kh12",
        "--pool --attr-post-ops=add:f32:per_oc+mul:f32:per_tensor mb7ic3ih13kh3ph1",
        "--resampling --alg=linear --attr-post-ops=sum mb3ic3ih9oh14",
        "--resampling mb1ic1iw50ow173",
        "--conv --stag=axb g128ic128ih9oc128kh5ph2",
        "--conv --stag=axb --attr-post-ops=sum g104ic104ih9oc104kh3sh2ph1",
        "--conv --stag=axb g8ic8iw1oc8kw2pw1dw1",
        "--pool --tag=axb ic8iw1kw2pw1dw1",
        "--pool --dir=BWD_D ic8iw1kw2pw1dw1",
        "--pool mb0ic3ih5kh2",
        "--conv --dir=BWD_WB mb0g4ic4ih5oc4kh3",
        "--conv --dt=u8:s8:s32 --dir=FWD_I g8ic8iw700oc8kw600",
        "--conv --dt=f32:s8:f32 --attr-fpmath=strict:true g8ic8ih6oc8kh3",
        "--conv --strides=400x2x60x10:: g4ic4ih5oc4kh3",
        "--deconv --dir=BWD_D g8ic16ih5oc8kh3sh2",
    ],
)
def test_rare_cases(line):
    assert_right(pl.parse(line))


@pytest.mark.parametrize("impl", ["simd", "ref"])
@pytest.mark.parametrize("kernel", [3, 12])
def test_max_passes_nan_on_and_gives_its_gradient_as_torch_does(impl, kernel):
    torch = pytest.importorskip("torch")
    random = np.random.default_rng(0)
    src = random.choice([0, 1, 1, -np.inf, np.nan], (2, 16, 12, 12), p=[0.3, 0.3, 0.2, 0.19, 0.01])
    x = torch.tensor(src, dtype=torch.float32, requires_grad=True)
    y = torch.nn.functional.max_pool2d(x, kernel, 2, kernel % 2)
    diff_dst = random.integers(1, 9, y.shape).astype(np.float32)
    y.backward(torch.tensor(diff_dst))
    problem = pl.Pool(src.shape, kernel=kernel, stride=2, padding=kernel % 2, tag="nhwc")
    lowest = np.finfo(np.float32).min  # where oneDNN's max starts
    dst = pl.run(problem, {"src": src}, impl=impl)["dst"]
    np.testing.assert_array_equal(dst, np.maximum(y.detach().numpy(), lowest))
    back = pl.run(problem.replace(dir="BWD_D"), {"src": src, "diff_dst": diff_dst}, impl=impl)
    np.testing.assert_array_equal(back["diff_src"], x.grad.numpy())


@pytest.mark.slow
@pytest.mark.parametrize("kind", STENCILS)
def test_inputs_that_use_every_bit(kind):
    for problem in stencil_problems(kind, 100, count=2):
        pd = pl.create(problem, impl="simd")
        verdict = Candidate(pd.descriptor, {}, pl.Primitive(pd).bind).verdict()
        assert verdict.passed, f"{problem}: {verdict.message}"


@pytest.mark.parametrize("options", ["--dir=FWD_I", "--dir=BWD_W --stag=abx"])
def test_the_outline_names_what_is_staged(options):
    outline = pl.create(pl.parse(f"--conv {options} g16ic16ih9oc16kh3"))._plan.outline()
    assert ("diff_dst and src" if "BWD" in options else "piece of wei,") in outline.summary
    assert outline.nests[0].steps[-1].turns == (7 if "BWD" in options else 3)


@pytest.mark.parametrize("sizes", ["ic64iw100000000000kw3", "ic8iw30000000kw10000000pw9000000"])
def test_tables_that_would_be_huge_are_declined(sizes):
    with pytest.raises(pl.PrimlabError, match="the limit is"):
        SimdPlan(pl.parse(f"--pool {sizes}").describe(), 1, current_target())


def test_planning_does_not_list_the_channels():
    descriptor = pl.parse(f"--pool ic{10**12}ih8kh2").describe()
    assert SimdPlan(descriptor, 2, current_target()).scratch_bytes < 1 << 26


def test_stores_that_bypass_the_cache(monkeypatch):
    monkeypatch.setattr(host, "caches", lambda: host.Caches(l3=256))
    problem = pl.parse("--pool --tag=axb ic32ih13kh3ph1")
    assert pl.create(problem)._plan.passes[0].steps[-1].streaming
    assert_right(problem)


@pytest.mark.parametrize(
    "options", ["--pool --tag=axb", "--pool --dir=BWD_D", "--conv --dir=BWD_W --stag=axb"]
)
def test_other_sizes_need_neither_new_code_nor_more_scratch(options):
    def plan(channels, rest):
        groups = f"g{channels}oc{channels}" * options.startswith("--conv")
        return pl.create(
            pl.parse(f"{options} {groups}ic{channels}{rest} ").replace(ctx_exe=2)
        )._plan

    sizes = (32, "ih56kh3ph1"), (19, "ih9kh5sh2"), (64, "mb64ih4000kh3"), (64, "iw3000000kw7")
    plans = [plan(*own) for own in sizes]
    assert len({frozenset(own.routines) for own in plans}) == 1
    assert max(own.scratch_bytes for own in plans) < 1 << 20


def test_a_gradient_of_weights_needs_its_true_scratchpad():
    job = pl.prepare("--conv --dir=BWD_W --attr-scratchpad=user g16ic16ih9oc16kh3")
    with pytest.raises(pl.Unimplemented):  # it would clear its sums at a made-up address
        job.pd._plan.movable(job.memories)
