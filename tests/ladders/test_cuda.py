"""The CUDA rungs: right in the simulator and on a card, and lean once they are compiled."""

import re
from unittest import mock

import pytest

import primlab as pl
from primlab.check.execution import check
from primlab.engines.cuda import driver
from primlab.ladders.ladder import idea_of
from primlab.ladders.source import source_of
from primlab.measure.buffers import Buffers
from primlab.measure.own_kernels.cuda_kernel import CudaKernel
from primlab.measure.own_kernels.own_kernel import as_array
from primlab.measure.trials import try_out
from tests.engines.cuda.conftest import gpu  # noqa: F401

# One for each ladder, with every optional array, and with more than one block where that is quick.
RAGGED = [
    "--matmul --bia_dt=f32 --attr-post-ops=relu:0.5 18x17:17x67",
    "--binary --alg=mul --attr-post-ops=gelu_erf+logistic 3x5x7x11:1x5x1x1",
    "--reorder --dtag=nhwc 2x33x3x3",
    "--reorder --dtag=nChw8c 2x11x3x47",
    "--softmax 5x131",
    "--reduction --alg=sum 3x133:3x1",
    "--lnorm --flags=CH --attr-post-ops=relu 5x131",
    "--pool --alg=avg_np mb2ic3ih13iw15kh3kw2sh2sw1ph1pw1",
    "--conv --attr-post-ops=relu mb2ic3ih3iw5oc17kh3kw2sh1sw2ph1pw1",
    "--sdpa --mask=causal_bottom_right 1x2x3x17:1x1x17x35:1x1x35x3:1x2x1x35",
]
OTHERS = [
    "--sdpa --mask=causal_bottom_right --ktag=abdc 1x1x18x2:1x1x2x3:1x1x3x33",
    "--sdpa --mask=buffer --scale=div:3 --qtag=acbd --dtag=acbd 2x4x2x3:2x2x3x3:2x2x3x2",
    "--matmul --stag=ba --wtag=ba --dtag=ba 131x3:3x2",
    "--matmul 1x2:2x130",
    "--binary --alg=ge --stag=abx:abx --dtag=abx 2x1x3x5:2x7x1x5",
    "--binary --stag=nChw8c:nChw8c 2x11x3x5:2x11x3x5",
    "--reorder --dtag=ba 65x33",
    "--reorder --dtag=ab 3x5",
    "--reorder --dtag=aBx3b 2x7x350",
    "--softmax --alg=LOGSOFTMAX --axis=1 2x5x3",
    "--softmax --stag=ba --dtag=ba 3x1",
    "--reduction --alg=norm_lp_sum --p=2 9x37:1x37",
    "--reduction --alg=max 3x2x45x3:1x2x1x3",
    "--reduction --alg=mean 5x7:1x1",
    "--lnorm --dir=FWD_I --flags=M 2x3x5",
    "--pool --tag=nhwc mb2ic5ih9iw7kh2kw3sh2sw2dh1dw0ph1pw1",
    "--conv --dir=FWD_I --stag=nhwc --dtag=nhwc mb1ic2ih5oc65kh2dh1",
]
LARGE = [
    "--matmul --bia_dt=f32 517x301:301x263",
    "--binary 7x61x53x55:1x61x1x1",
    "--reorder --dtag=nhwc 3x67x45x47",
    "--reorder --dtag=nChw16c 3x61x45x47",
    "--softmax 517x1001",
    "--reduction 517x1001:1x1001",
    "--lnorm --flags=CH 517x1001",
    "--pool mb3ic17ih57kh3sh2ph1",
    "--conv mb3ic19ih29oc71kh3ph1",
    "--sdpa --mask=causal_top_left --ktag=abdc 2x6x197x72:2x2x72x203:2x2x203x40",
]


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(driver, "why_unavailable", lambda: "the test has none")


@pytest.mark.parametrize("line", RAGGED)
def test_rungs_are_short_and_each_names_its_idea(line):
    rungs = pl.ladder(line, "cuda")
    assert next(iter(rungs)) == "naive"
    assert len({idea_of(rung).partition(":")[0] for rung in rungs.values()}) == len(rungs) >= 3
    for rung in rungs.values():
        assert type(rung).__name__ == "CUDADispatcher"
        assert source_of(rung).startswith("@launch(")
        assert len(source_of(rung).splitlines()) <= 45


@pytest.mark.usefixtures("no_gpu")
@pytest.mark.parametrize(
    "line",
    [
        pytest.param(line, marks=[pytest.mark.slow] * (not line.startswith(("--bi", "--p"))))
        for line in RAGGED
    ]
    + [pytest.param(line, marks=pytest.mark.slow) for line in OTHERS],
)
def test_every_rung_is_right_in_the_simulator(line):
    for name, rung in pl.ladder(line, "cuda").items():
        contender = CudaKernel(pl.parse(line), rung)
        is_quick = line in RAGGED and name not in ("register_block", "wide_loads")
        contender.seeks_races = is_quick
        verdict = check(Buffers().bind(contender))
        assert verdict.passed, f"{name}: {verdict.message}"


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("line", [*RAGGED, *LARGE, *OTHERS])
def test_every_rung_is_right_on_a_card(line):
    contenders = {n: CudaKernel(pl.parse(line), own) for n, own in pl.ladder(line, "cuda").items()}
    assert all(contender.card for contender in contenders.values())
    verdicts = {name: try_out(contender)[0] for name, contender in contenders.items()}
    assert not {name: own.message for name, own in verdicts.items() if not own.passed}


@pytest.mark.usefixtures("gpu")
def test_rungs_race_the_tuned_kernel_on_a_card():
    line = "--softmax 517x1001"
    for row in pl.bench(line, {**pl.ladder(line, "cuda"), "tuned": "cuda"}, times=3):
        assert (row.status, bool(row.card), bool(row.timing)) == ("checked", True, True), row


@pytest.mark.parametrize(
    ("rung", "has_conflicts"), [("shared_memory", True), ("padded_tile", False)]
)
def test_the_spare_column_removes_the_bank_conflicts(rung, has_conflicts):
    trace = pl.trace("--reorder --dtag=ba 32x32", rung, engine="cuda")
    assert any(trace.conflicts.values()) == has_conflicts


@pytest.fixture
def ptx_of(missing, monkeypatch):
    """Compiles for an H100, which need not be there."""
    if reason := driver.why_no_compiler():
        missing(reason)
    import numba
    from numba import cuda

    card = mock.Mock(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: card)

    def compiled(line, rung):
        args = pl.parse(line).describe().args
        names = rung.py_func.__code__.co_varnames[: len(args)]
        types = tuple(numba.typeof(as_array(pl.Memory(args[name].md))) for name in names)
        bounds = rung.targetoptions.get("launch_bounds")
        return cuda.compile_ptx(rung.py_func, types, cc=(9, 0), launch_bounds=bounds)[0]

    return compiled


@pytest.mark.slow
@pytest.mark.parametrize("line", RAGGED)
def test_every_rung_compiles_with_no_f64_and_no_local_memory(line, ptx_of):
    for name, rung in pl.ladder(line, "cuda").items():
        assert not re.findall(r"\.f64|\.local", ptx_of(line, rung)), name


@pytest.mark.slow
def test_the_last_matmul_rung_is_unrolled_with_wide_loads(ptx_of):
    line = "--matmul 4096x4096:4096x4096"
    *_, last = pl.ladder(line, "cuda").values()
    ptx = ptx_of(line, last)
    assert ptx.count("fma.rn.f32") >= 256
    assert set(re.findall(r"ld\.shared(\.v\d)?", ptx)) == {".v4"}
