"""Each primitive reaches the library whole: the guard holds every output to the reference."""

import numpy as np
import pytest

import primlab as pl
from primlab.engines.onednn.plan import OnednnLaunch
from primlab.engines.onednn.signatures import SIGNATURES
from primlab.ops import PROBLEMS
from primlab.runtime.engines import ONEDNN
from tests.interop.verbose.test_forms import LINES


def test_every_public_primitive_has_a_signature():
    examples = (pl.parse(f"--{driver} {p.example}") for driver, p in PROBLEMS.items())
    assert {problem.describe().kind for problem in examples} - SIGNATURES.keys() == {"sdpa"}


@pytest.mark.usefixtures("onednn")
@pytest.mark.parametrize(
    "line",
    [
        *LINES,
        "--bnorm --dir=BWD_DW --flags=CHR --tag=aBx8b ic16ih5",  # reads a workspace
        "--bnorm --dir=BWD_D --flags=CH ic3ih5",
        "--lnorm --dir=FWD_I --tag=aBx8b 2x3x5",  # counts on clear padding
        "--pool --dir=BWD_D --alg=avg_p --tag=axb ic3ih7oh4kh3sh2ph1",
        "--pool --dir=BWD_D --tag=aBx8b ic3ih6kh2sh2",  # reads a workspace
        "--resampling --dir=BWD_D --alg=linear ic3iw4ow7",
        "--conv --dt=u8:s8:f32 --attr-zero-points=src:common:3 ic8ih4oc8kh3ph1",  # compensation
        "--sum --scales=2:-0.5 --inplace=true 3x5",
    ],
)
def test_it_gives_the_values_of_the_reference(line):
    theirs, ours = pl.run(line, engine="onednn"), pl.run(line, impl="ref")
    assert theirs.keys() == ours.keys()
    for name in ours:
        np.testing.assert_allclose(theirs[name], ours[name], rtol=1e-4, atol=1e-4)


@pytest.mark.usefixtures("onednn")
def test_a_group_norm_with_no_spatial_dims_is_declined_and_the_cure_works():
    with pytest.raises(pl.Unimplemented, match="add iw1"):
        pl.create("--gnorm --tag=axb g4mb3ic64", engine="onednn")
    assert pl.run("--gnorm --tag=axb g4mb3ic64iw1", engine="onednn")["dst"].shape == (3, 64, 1)


@pytest.mark.usefixtures("onednn")
def test_a_wrong_statistic_is_caught(monkeypatch):
    call = OnednnLaunch.__call__

    def spoiling(launch):
        call(launch)
        launch._memories["variance"].fill(np.full(3, 5))

    monkeypatch.setattr(OnednnLaunch, "__call__", spoiling)
    with pytest.raises(pl.WrongResult, match=r"variance\[0\] is 5"):
        pl.run("--lnorm 3x8", engine="onednn")


def test_halved_weights_are_never_taken_for_right(onednn):
    pd = pl.create("--conv --dt=s8:s8:f32 ic16ih5oc16kh3", engine="onednn")
    if "jit_uni_int8" not in pd.impl or not ONEDNN.library.saturates_int8:
        pytest.skip("only that kernel halves them, and only without VNNI")
    with pytest.raises(pl.WrongResult, match="halves the weights"):
        pl.run(pd.problem, engine="onednn")


def test_sums_that_saturate_are_judged_alike_fused_and_unfused(onednn):
    line = "--matmul --dt=u8:s8:f32 --attr-post-ops=relu 32x64:64x32"
    fused, unfused = pl.bench(line, "onednn", unfused=True, times=1)
    assert (unfused.status, unfused.note) == ("checked", fused.note)
