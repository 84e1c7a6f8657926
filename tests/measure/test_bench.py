import subprocess
import sys
import threading
import tracemalloc

import numba
import numpy as np
import pytest

import primlab as pl
from primlab import host
from primlab.cancel import Cancelled, cancellable
from primlab.measure import session, sweeps
from primlab.measure.answers import does_channels_last_help, does_fusing_help
from primlab.measure.entrants import entries
from primlab.measure.progress import listening

pytestmark = pytest.mark.usefixtures("no_pauses")
ADD = "--binary 4x8x6x6:1x8x1x1"


def add(src0, src1, dst):
    np.add(src0, src1, out=dst)


def test_every_engine_is_checked_and_timed_on_every_problem():
    results = pl.bench("--binary --stag=abx,axb 4x8x6x6:1x8x1x1", times=3)
    assert [(row.engine, row.status, row.timing.samples) for row in results] == [
        ("cpu", "checked", 3),
        ("numpy", "checked", 3),
    ] * 2
    first = results[0]
    assert first.impl == pl.create(ADD).impl
    assert (first.flops, first.bytes, first.compared) == (1152, (2 * 1152 + 8) * 4, 1152)
    assert first.gbps == first.bytes / first.timing.median / 1e9


def test_the_code_of_a_result_measures_the_same_again():
    results = pl.bench([pl.parse(ADD), '--matmul 2x3:3x4_n"it\'s"'], "numpy, cpu:ref", times=2)
    exec(results.code, scope := {})
    same = [(row.repro, row.engine, row.timing.samples) for row in scope["results"]]
    assert same == [(row.repro, row.engine, 2) for row in results]


def test_a_wrong_kernel_is_not_timed_and_spoils_no_other():
    def vandal(src0, src1, dst):
        src0[...] = np.nan
        dst[...] = 1

    wrong, right = results = pl.bench(ADD, [vandal, add], times=1)
    assert (wrong.status, wrong.timing, right.status) == ("wrong", None, "checked")
    assert "it writes to src0" in wrong.note
    assert "Wrong results, which were not timed, came from vandal." in results.summary()


def test_a_numba_kernel_gets_a_blocked_tensor_as_it_lies_and_is_compiled_apart():
    @numba.njit
    def negate(src, dst):
        for n, block, w, c in np.ndindex(src.shape):
            dst[n, block, w, c] = src[n, block, w, c] ^ 0x8000

    line = "--eltwise --dt=bf16 --tag=aBx8b --alg=linear --alpha=-1 2x16x3"
    (row,) = pl.bench(line, negate, times=3)
    assert (row.engine, row.impl, row.status) == ("negate", "numba", "checked")
    assert row.compile_s > 0
    assert len(negate.signatures) == 1


def test_an_error_in_a_kernel_of_ones_own_is_named_as_such():
    with pytest.raises(pl.InvalidArguments, match=r"your kernel <lambda> failed .* IndexError"):
        pl.bench(ADD, lambda src0, src1, dst: src1[5])


def test_what_an_engine_cannot_run_is_declined_with_the_reason():
    _, baseline, own = pl.bench("--reorder --ddt=s4 8", ["cpu:ref", "numpy", add], times=1)
    assert (baseline.status, own.status) == ("declined", "declined")
    assert "s4" in baseline.note
    assert "(src, dst)" in own.note
    with pytest.raises(pl.Unimplemented, match=r"nothing can run .* numpy: .*s4"):
        pl.bench("--reorder --ddt=s4 8", "numpy")


def test_fused_and_unfused_warm_and_cold():
    line = "--binary --attr-post-ops=relu 4x4:4x4"
    results = pl.bench(line, "cpu", unfused=True, cache="both", times=1)
    assert [(row.variant, row.cache) for row in results if row.timing] == [
        (variant, cache) for variant in ("fused", "unfused") for cache in ("warm", "cold")
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"problems": []}, "no problem"),
        ({"problems": 3}, "not 3"),
        ({"problems": "--matmul 2x3:4x5"}, "K must agree"),
        ({"engines": []}, "no engine"),
        ({"engines": ["numpi"]}, "did you mean numpy"),
        ({"engines": [None]}, "unknown engine"),
        ({"engines": "cpu:smd"}, "implementation"),
        ({"cache": ["cold"]}, "cache"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(pl.InvalidArguments, match=message):
        pl.bench(**{"problems": ADD} | arguments)


def test_a_problem_beyond_the_memory_is_refused_before_any_other_runs():
    calls = []
    with pytest.raises(pl.InvalidArguments, match=r"99999x99999x999.* needs .* of memory"):
        pl.bench([ADD, "--binary 99999x99999x999:1"], [lambda a, b, c: calls.append(1), "numpy"])
    assert not calls


def test_the_budget_covers_the_peak(monkeypatch):
    monkeypatch.setattr(
        session, "working_bytes", lambda descriptor: 16 << 20
    )  # more than this check takes
    problem = pl.parse("--binary --sdt=u8 --ddt=u8 --attr-post-ops=sum+abs 4x1024x1024:4x1024x1024")
    pl.bench(problem.with_size("c", 2), unfused=True, times=1)  # loads what it needs
    budget = session.peak_bytes(entries(problem, ["cpu", "numpy"], unfused=True))
    tracemalloc.start()
    pl.bench(problem, unfused=True, times=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert budget / 2 < peak < budget


def test_variants_take_turns_as_far_as_the_memory_allows(monkeypatch):
    sizes = []

    def noting(src0, src1, dst):
        sizes.append(len(dst))
        add(src0, src1, dst)

    pl.bench("--binary 1:1 2:2", noting, times=2)
    assert sizes == [1, 1, 2, 2, 1, 2, *[1, 1, 2, 2] * 2]  # trials, checks, then bursts
    sizes.clear()
    monkeypatch.setattr(session, "_HEAT_BYTES", 0)
    pl.bench("--binary 1:1 2:2", noting, times=2)
    assert sizes == [1] * 7 + [2] * 7


def test_progress_rises_and_cancel_frees_the_lock():
    shares, request = [], threading.Event()
    with listening(lambda share, _: shares.append(share)):
        pl.bench([ADD] * 10, "numpy", times=2)
    assert shares == sorted(shares)
    assert shares[-1] == pytest.approx(1)
    with cancellable(request), listening(lambda *_: request.set()), pytest.raises(Cancelled):
        pl.bench(ADD, "numpy", times=10**9)
    assert pl.bench(ADD, "numpy", times=1)[0].timing


@pytest.mark.parametrize(("seconds", "is_busy"), [(0, False), (10_000, True)])
def test_a_busy_machine_is_flagged(monkeypatch, seconds, is_busy):
    monkeypatch.setattr(host, "cpu_seconds_elsewhere", iter([5, 5 + seconds]).__next__)
    results = pl.bench(ADD, "numpy", times=1)
    assert results[0].busy is is_busy
    assert any("busy" in line for line in results.summary()) is is_busy


def test_the_roofline_has_measured_ceilings():
    results = pl.bench("--matmul --ctx-exe=1 8x8:8x8", "numpy", roofline=True, times=1)
    (roof,) = results.ceilings
    assert roof.threads == 1
    assert min(roof) > 0
    assert "f32 peak" in results.plot("roofline").to_svg()


def test_the_answers_say_whose_kernels_were_timed_and_can_be_run_again():
    line = "--binary --attr-post-ops=relu 2x8x3x3:1x8x1x1"
    for ask, count in (does_channels_last_help, 3), (does_fusing_help, 2):
        answer = ask(line, max_ms=1)
        assert [row.status for row in answer] == ["checked"] * count
        assert f"primlab's own cpu kernels ({pl.create(line).impl})" in answer.verdict[-1]
        exec(answer.code, scope := {})
        assert scope["results"].title == answer.title


@pytest.mark.parametrize(
    ("ask", "line", "reason"),
    [
        (does_fusing_help, ADD, "no post-ops"),
        (does_fusing_help, "--binary --attr-post-ops=prelu 4:4", "prelu"),
        (does_channels_last_help, "--matmul 2x2:2x2", "sweep the layouts"),
        (does_channels_last_help, "--binary 4x1x5x5:1", "the same"),
    ],
)
def test_a_question_that_does_not_apply_says_why(ask, line, reason):
    with pytest.raises(pl.PrimlabError, match=reason):
        ask(line)


def test_the_sweeps():
    problem = pl.parse(ADD)
    assert sweeps.default_sizes(problem, "c") == [1, 2, 4, 8, 16, 32, 64]
    assert sweeps.default_sizes(pl.parse("--reorder 32x256x56x56"), "c")[-1] == 256
    assert [p.stag[0] for p in sweeps.over_layouts(problem)] == ["abx", "axb", "aBx8b", "aBx16b"]
    assert [p.ddt for p in sweeps.over_types(problem)] == ["f32", "bf16", "f16", "u8"]
    assert sweeps.over_threads(problem)[-1].threads == host.default_threads()
    layouts = sweeps.over_layouts(pl.parse("--matmul 2x3x4:2x4x5"))
    assert [p.wtag for p in layouts] == ["any", "abc", "acb", "abc"]
    grouped = pl.parse("--matmul --attr-scales=wei:per_ocic:f32:32x1 4x64:64x4")
    assert min(p.sizes()["k"] for p in sweeps.over_sizes(grouped, "k", [], ["cpu"])) == 32


def test_sizes_are_read_as_people_write_them():
    assert sweeps.parse_sizes(" [16, 8] 1 .. 3; 24..40:8") == [1, 2, 3, 8, 16, 24, 32, 40]
    for bad in "0", "-4", "2.5", "9..3", "1..9:0", "1..999999999999", "\N{SUPERSCRIPT TWO}":
        with pytest.raises(pl.InvalidArguments):
            sweeps.parse_sizes(bad)


def test_bench_loads_no_plotting_or_tables():
    code = (
        "import sys, primlab as pl; pl.bench('--binary 4:4', 'numpy', times=1); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"matplotlib", "pandas", "ipywidgets"} & {*loaded}


def test_the_code_of_a_kernel_with_no_name_runs():
    scope = {"kernel": lambda src, dst: np.abs(src, out=dst)}
    exec(pl.bench("--eltwise --alg=abs 4", scope["kernel"], times=1).code, scope)
    assert [(row.engine, row.status) for row in scope["results"]] == [("<lambda>", "checked")]


def test_named_contenders_show_their_names_and_whose_kernels_ran(tmp_path):
    def numpy(src0, src1, dst):
        dst[...] = src0 + src1

    named = {"a: <b>": numpy, "cpu": "numpy", "tuned": "cpu"}
    pl.bench("--binary 4x8:4x8", named, times=3).save(tmp_path / "run.json")
    results = pl.Results.load(tmp_path / "run.json")
    assert [row.engine for row in results] == [*named]
    timed = next(line for line in results.summary() if line.startswith("Timed"))
    assert timed.startswith("Timed: your function numpy (python), NumPy (")
    assert "primlab" in timed
    assert "a: &lt;b&gt; (python)" in results._repr_html_()
    assert "engines={'a: <b>': numpy, 'cpu': 'numpy', 'tuned': 'cpu'}" in results.code
    with pytest.raises(pl.InvalidArguments, match="one line of text"):
        pl.bench("--binary 4x8:4x8", {1: "cpu"})
