"""Attention's baselines, its unfused form and its sweeps."""

import pytest

import primlab as pl
from primlab.measure import answers, sweeps
from primlab.measure.arrangement import arrange
from primlab.measure.chains.unfused import taken_apart
from primlab.measure.entrants import baseline
from primlab.measure.trials import try_out
from tests.engines.cuda.conftest import gpu  # noqa: F401
from tests.measure.test_baselines import fault

pytestmark = pytest.mark.usefixtures("no_pauses")
DIMS = "2x4x6x8:2x2x8x9:2x2x9x8"
LINES = [
    f"--mask=causal_top_left {DIMS}",
    f"--dt=bf16 --ktag=abdc --mask=causal_bottom_right {DIMS}",
    f"--dt=f16 --qtag=acbd --dtag=acbd --mask=buffer_1d --scale=div:3 {DIMS}",
    f"--mask=causal_top_left --mdt=u8 {DIMS}:2x1x6x9",
    f"--mask=causal_top_left --strides=::::0x60x10x1 {DIMS}:2x4x6x9",
    "--mask=causal_bottom_right 2x5x4:1x4x2:1x2x4",
    "--mask=causal_bottom_right --mdt=u8 2x5x4:1x4x2:1x2x4:2x5x2",
    "--mask=buffer --mdt=u8 7x3:3x2:2x5",
    "--mask=buffer 2x3x6x2x4:1x3x2x4x5:2x1x3x5x4:2x1x1x2x5",
]


@pytest.mark.parametrize("name", ["numpy", "torch"])
def test_a_baseline_passes_the_check_and_the_trials(name):
    pytest.importorskip(name)
    for line in LINES:
        contender = baseline(pl.parse(f"--sdpa {line}"), name)
        assert (line, fault(contender), try_out(contender)[0].message) == (line, "", "")


def test_a_backend_of_torch_runs_alone_or_declines():
    pytest.importorskip("torch")
    lines = [f"--sdpa {LINES[0]}", "--sdpa 4x3:3x5:5x7", "--eltwise 4"]
    rows = list(pl.bench(lines, ["torch:flash", "torch:math"], times=1))
    assert [bool(row.timing) for row in rows] == [True, True, False, True, False, False]
    assert "key with each vector contiguous" in rows[0].note
    assert "flash backend declines" in rows[2].note
    assert "backend of attention" in rows[4].note


@pytest.mark.usefixtures("gpu")
def test_the_backends_of_torch_on_a_card():
    pytest.importorskip("torch")
    line = "--sdpa --dt=bf16 --ktag=abdc --mask=causal_top_left 2x4x256x64:2x2x64x256:2x2x256x64"
    names = ["torch:cuda", "torch:cuda:flash", "torch:cuda:cudnn", "torch:cuda:math"]
    assert [
        (row.engine, row.note) for row in pl.bench(line, names, times=2) if not row.timing
    ] == []


@pytest.mark.parametrize("line", LINES)
def test_separate_primitives_give_the_same(line):
    chain = taken_apart(pl.parse(f"--sdpa {line}"), "cpu", "ref")
    assert chain.kinds == ["matmul", *["binary"] * ("u8" in line), "softmax", "matmul"]
    assert (fault(chain), try_out(chain)[0].message) == ("", "")


def test_the_answer_on_fusing_tells_what_the_scores_take():
    verdict = answers.does_fusing_help(f"--sdpa --impl=ref {DIMS}", max_ms=1).verdict
    assert verdict[1] == "Those are matmul, softmax and matmul."
    assert "scores are 2x4x6x9 in f32 and take 1.73 kB" in verdict[2]


def test_a_sweep_over_the_length_of_self_attention_is_one_line():
    problem = pl.parse("--sdpa 1x2x4x8:1x2x8x4:1x2x4x8")
    results = pl.bench(sweeps.over_sizes(problem, "q", [1, 2, 3, 4], []), "numpy", times=1)
    points, swept, _ = arrange(list(results))
    assert (swept, len({point.series for point in points})) == ("q", 1)
    tags = [(p.qtag, p.ktag) for p in sweeps.over_layouts(problem)]
    assert tags == [("abx", "abx"), ("abcd", "abdc"), ("acbd", "adbc")]
