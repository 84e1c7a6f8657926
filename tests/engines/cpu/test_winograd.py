from dataclasses import replace

import numpy as np
import pytest

import primlab as pl
from primlab.check.execution import check
from primlab.engines.cpu import compiler
from primlab.engines.cpu.winograd import choice
from primlab.errors import Unimplemented
from primlab.measure.chains.reordered import Reordered
from primlab.measure.chains.unfused import Unfused
from primlab.measure.contender import EngineContender
from primlab.measure.trials import try_out
from primlab.measure.winograd_error import relative_error
from primlab.ops.winograd import VARIANTS, Winograd
from tests.engines.cpu.guarded import assert_right
from tests.engines.cpu.random_winograd import winograd_problems

SMALL = "--conv --alg=wino mb2ic19ih13iw9oc21kh3kw3ph1pw1"


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_transforms_give_a_correlation(variant):
    source, weights, result = variant.transforms
    patch, kernel = np.split(np.random.default_rng(0).normal(size=variant.patch + 3), [-3])
    got = result @ ((weights @ kernel) * (source @ patch))
    np.testing.assert_allclose(got, np.correlate(patch, kernel), atol=1e-13)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_random_problems(seed, monkeypatch, use_isa):
    use_isa("portable" if seed % 3 == 0 else "avx512")
    monkeypatch.setattr(choice, "VARIANTS", [VARIANTS[seed % 2]])
    for problem in winograd_problems(seed):
        assert_right(problem)


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "mb0ic8ih8oc8kh3ph1",
        "mb2ic0ih8oc8kh3ph1",
        "mb2ic8ih8oc0kh3ph1",
        "mb1ic8ih1oc8kh3ph1",
        "g20mb1ic20ih9oc40kh3ph1",
        "mb1ic4ih9oc1100kh3ph1",
        "--dt=f32:f32:bf16 --attr-rounding-mode=dst:stochastic mb2ic8ih9oc20kh3ph1",
        "--dt=f32:f32:bf16 --dtag=abx --attr-rounding-mode=dst:stochastic g2ic8ih9oc20kh3ph1",
        "--dt=f8_e4m3:f8_e5m2:s8 --attr-zero-points=dst:per_dim_1 ic8ih9oc20kh3ph1",
        "--strides=2000x1x200x20::2000x90x10x1 ic8ih9oc20kh3ph1",
    ],
)
def test_unusual_problems(line):
    assert_right(pl.parse(f"--conv --alg=wino {line}"))


def test_it_is_right_and_new_sizes_compile_nothing():
    assert_right(pl.parse(SMALL))
    kept, before = pl.Primitive(pl.create(SMALL)), compiler.compiled_count()
    assert_right(pl.parse("--conv --alg=wino mb1ic140ih16iw40oc40kh3kw3ph2pw0"))
    assert compiler.compiled_count() == before
    del kept  # which held its routines until now


@pytest.mark.parametrize(
    ("sizes", "alg"),
    [
        ("mb4ic64ih56oc64kh3ph1", "wino"),
        ("mb4ic3ih224oc64kh3ph1", "direct"),
        ("mb1ic512ih2oc512kh3ph1", "direct"),
        ("g64mb4ic64ih56oc64kh3ph1", "direct"),
        ("mb4ic64ih56oc64kh3sh2ph1", "direct"),
    ],
)
def test_auto_shows_as_the_algorithm_chosen(sizes, alg):
    pd = pl.create(f"--conv --alg=auto {sizes}")
    assert (pd.impl[:4], pd.alg) == ("simd", alg)
    assert pd.descriptor.auxiliary == {"alg": f"convolution_{alg.replace('wino', 'winograd')}"}
    assert pl.create(pd.problem, impl="ref").alg == pl.create(f"--conv {sizes}").alg == "direct"


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("ic8ih9oc8kh5", "a kernel of 3x3, not 5x5"),
        ("ic8iw9oc8kw3", "a kernel of 3x3, not 3"),
        ("ic8ih9oc8kh3sh2", "a stride of 1x1"),
        ("ic8ih9oc8kh3dh1", "a dilation of 0x0"),
        ("--dt=u8:s8:u8 ic8ih9oc8kh3", "src is u8"),
        ("--dt=f64 ic8ih9oc8kh3", "src is f64"),
        ("--dir=BWD_W ic8ih9oc8kh3", "by weights"),
    ],
)
def test_only_the_reference_takes_what_does_not_fit(line, rule):
    with pytest.raises(Unimplemented, match=rule):
        pl.create(f"--conv --alg=wino {line}", impl="simd")
    assert pl.create(f"--conv --alg=wino {line}").impl == "ref"


def test_scratch_does_not_follow_the_image():
    lines = (f"--conv --alg=wino mb8ic64ih{side}oc64kh3ph1" for side in (512, 2048))
    small, large = (pl.create(line).scratch_bytes for line in lines)
    assert 0 < large <= 1.05 * small


class Tampered:
    """A job whose kernel reads one weight a little off, or is held to another descriptor."""

    def __init__(self, line, offset=0.0, **changes):
        pd, random = pl.create(line), np.random.default_rng(0)
        inputs = {n: random.normal(size=pd.arg_md(n).dims).astype("f4") for n in ("src", "wei")}
        self.job, self.offset = pl.Primitive(pd).bind(inputs, seeded=True), offset
        self.descriptor, self.memories = replace(pd.descriptor, **changes), self.job.memories

    def __call__(self):
        wei, first = self.memories["wei"], (range(1),) * 4
        right = wei.read(first).copy()
        wei.write(first, right + self.offset)
        self.job()
        wei.write(first, right)


def test_the_bound_admits_winograd_but_not_a_wrong_one():
    assert check(Tampered(SMALL)).passed
    assert check(Tampered(SMALL, winograd=None)).passed
    assert not check(Tampered(SMALL, 0.002)).passed


def test_the_bound_of_direct_is_too_tight_for_it():
    job = Tampered(SMALL, alg="direct", winograd=None)
    job.memories["src"].write((range(1), range(1), range(2, 3), range(2, 3)), np.array([1e6]))
    assert not check(job).passed
    job.descriptor = job.job.descriptor
    assert check(job).passed


def test_an_infinity_spreads_over_its_tile_and_no_further():
    job = Tampered(SMALL)
    assert job.descriptor.winograd == Winograd(4)
    job.memories["src"].write((range(1), range(1), range(1, 2), range(1, 2)), np.array([np.inf]))
    assert check(job).passed
    is_spoilt = ~np.isfinite(job.memories["dst"].to_numpy())
    assert is_spoilt[0, :, :4, :4].all()
    assert is_spoilt.sum() == 21 * 16


def test_the_kernel_panel_names_it_and_its_error():
    summary = pl.create(SMALL)._plan.outline().summary
    assert "Winograd F(4x4, 3x3)" in summary
    assert "4.8 times" in summary


@pytest.mark.slow
def test_a_benchmark_gives_both_errors():
    problem = pl.parse(SMALL)
    own, direct = (relative_error(pl.create(problem.replace(alg=a))) for a in ("wino", "direct"))
    assert 0 < direct < own < 3e-6
    (row,) = pl.bench(problem, ["cpu"], times=1)
    assert row.status == "checked"
    assert row.note.startswith("Winograd F(4x4, 3x3)")
    assert f"{own:.1e} and direct's {direct:.1e}" in row.note


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    "line", ["ic1ih9oc5kh3ph1", "ic300ih9oc20kh3", "--dir=BWD_D g2ic4ih9oc6kh3ph2"]
)
def test_it_passes_the_trials(variant, line, monkeypatch):
    monkeypatch.setattr(choice, "VARIANTS", [variant])
    verdict, _ = try_out(EngineContender(pl.parse(f"--conv --alg=wino {line}"), "cpu"))
    assert verdict.passed, verdict.message


@pytest.mark.slow
def test_a_chain_is_checked_as_the_algorithm_inside_it():
    outer = pl.parse("--conv --stag=abx --attr-post-ops=relu mb2ic19ih13oc21kh3ph1")
    inner = outer.replace(stag="axb", alg="wino")
    for chain in Reordered(outer, inner, "cpu"), Unfused(inner, "cpu"):
        verdict, _ = try_out(chain)
        assert verdict.passed
        assert chain.descriptor.winograd == Winograd(4)
        assert verdict.message.startswith("Winograd")
