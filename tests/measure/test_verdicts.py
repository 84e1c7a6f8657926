"""Nothing is said or drawn beyond what ran, and what the spread and the load allow."""

import re
import subprocess
import sys
import threading
from dataclasses import replace

import pytest

import primlab as pl
from primlab import host
from primlab.measure import answers, ceilings
from primlab.measure.compare import comparison, speed_cell, speedup
from primlab.measure.load import Load
from primlab.measure.rows import Ceilings
from primlab.measure.timing import Timing
from tests.measure.made_up import results, row

pytestmark = pytest.mark.usefixtures("no_pauses", "load")
ADD = "--binary 8x8:8x8"
CLAIM = r"as fast|faster in|quickest|\d\N{MULTIPLICATION SIGN}"
TYPES = [f"--matmul --dt={dt} 1x64:64x64" for dt in ("f32", "bf16", "u8:s8:f32", "bf16:u4:bf16")]


def test_a_difference_is_clear_only_beyond_the_spread_and_the_load():
    assert speedup(row(ADD, 1), row(ADD, 2)) == (2, False)
    assert speedup(row(ADD, 2), row(ADD, 1)) == (0.5, False)
    assert speedup(row(ADD, 1, spread=0.4), row(ADD, 2, spread=0.4)) is None
    assert speedup(row(ADD, 1, spread=0), row(ADD, 1.04, spread=0)) is None
    assert speedup(replace(row(ADD, 1), timing=Timing.of([1])), row(ADD, 2)) is None
    assert speedup(row(ADD, 1), row(ADD, 7024, busy=True)) is None


def test_a_wide_spread_allows_only_the_gap():
    steady = row(ADD, 1, spread=0)
    shaky = replace(steady, timing=Timing(7024, 3, 8000, 3, 5000, 8000, 9))
    assert comparison("a", shaky, "b", steady) == "b is at least 3.00 times as fast as a"
    assert speed_cell(shaky, steady).startswith("at most 0.333")


def test_no_sentence_table_or_plot_of_a_busy_machine_claims_a_difference():
    def timed(is_busy):
        pairs = [(engine, line) for engine in ("cpu", "numpy") for line in TYPES]
        return results(*(row(p[1], 3**i, p[0], busy=is_busy) for i, p in enumerate(pairs)))

    assert re.search(CLAIM, repr(timed(False)))
    assert not re.search(CLAIM, repr(timed(True)) + timed(True)._repr_html_())
    for is_busy in False, True:
        plot = timed(is_busy).plot()
        assert ("busy" in plot.to_svg()) is is_busy
        assert {bar.get_facecolor()[3] for bar in plot.axes[0].patches} == {not is_busy}


@pytest.mark.parametrize(
    ("flaw", "reason"),
    [({"busy": True}, "the machine was busy"), ({"timing": Timing.of([1736])}, "it takes three")],
)
def test_timings_that_cannot_be_compared_get_no_verdict_and_are_not_called_alike(flaw, reason):
    def timed(lines):
        slow = (replace(row(line, 1736, "numpy"), **flaw) for line in lines)
        return results(*slow, *(row(line, 1, "cpu") for line in lines))

    assert timed([ADD]).summary()[0].startswith("No verdict between numpy")
    assert f", because {reason}" in timed([ADD]).summary()[0]
    assert any(line.endswith("in 4 cases: no verdict in 4.") for line in timed(TYPES).summary())
    for lines in [ADD], TYPES:
        assert "clear difference" not in repr(timed(lines)).lower()


def test_load_counts_only_where_it_takes_what_a_row_needs(monkeypatch):
    monkeypatch.setattr(host, "max_threads", lambda: 8)
    assert [Load(3, 0).disturbs(threads) for threads in (1, 5, 6)] == [False, False, True]
    assert Load(0, 0.9).disturbs(1)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere psutil numbers threads its own way")
def test_a_thread_beside_the_measurement_is_watched():
    done = threading.Event()
    (thread := threading.Thread(target=done.wait)).start()
    watched = host.cpu_seconds_by_thread()
    done.set()
    assert thread.native_id in watched
    assert threading.get_native_id() not in watched


def test_a_child_process_counts_as_another_program_but_onednns_worker_does_not(monkeypatch, onednn):
    import psutil

    monkeypatch.undo()
    asked = []
    monkeypatch.setattr(psutil.Process, "cpu_times", lambda p: asked.append(p.pid) or (0, 0))
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        host.cpu_seconds_elsewhere()
        child.communicate(b"\n")
    assert len(asked) > 1
    assert child.pid not in asked


def test_variants_of_a_problem_share_one_named_baseline_and_are_plotted_by_time():
    shown = results(*(row(line, 1 / 2**place) for place, line in enumerate(TYPES)))
    assert "speed against cpu (x), dt=f32" in repr(shown)
    speeds = re.findall(r"baseline|[\d.]+(?=\N{MULTIPLICATION SIGN})", repr(shown))
    assert speeds == ["baseline", "2.00", "4.00", "8.00"]
    assert shown.plot().axes[0].get_xlabel().startswith("time")


def test_two_broadcasts_of_one_tensor_are_plotted_by_time():
    """In GB/s, the one that moves more would look better though it takes longer."""

    def unit(*shapes):
        lines = [f"--binary {shape.format(c=c)}" for shape in shapes for c in (8, 16, 24)]
        axes = results(*(row(line, 1) for line in lines)).plot().axes[0]
        return {"time", "GB/s"} & set(re.split("[ ,]", f"{axes.get_xlabel()} {axes.get_ylabel()}"))

    assert unit("2x{c}x9:1x{c}x1", "2x{c}x9:2x{c}x9") == {"time"}
    assert unit("2x{c}x9:1x{c}x1", "4x{c}x9:1x{c}x1") == {"GB/s"}


def test_in_a_sweep_the_baseline_is_one_series_or_there_is_none():
    own = [row(f"--matmul {m}x4:4x4", None if m == 1 else 1) for m in (1, 2, 4)]
    other = [row(f"--matmul {m}x4:4x4", 2, "numpy") for m in (1, 2, 4)]
    assert "speed" not in repr(results(*other))
    text = repr(results(*own, *other))
    assert ("speed against cpu (x)" in text, text.count("baseline")) == (True, 2)


def test_every_engine_is_given_the_problems_own_cost():
    problem = pl.parse("--matmul 1x768:768x10")
    rows = pl.bench(problem, times=1)
    assert {each.bytes for each in rows} == {4 * (768 + 7680 + 10)}


def test_a_checked_rows_note_is_shown():
    shown = results(row(ADD, 1, "onednn", note="sums <may> saturate"))
    assert "checked (see note)" in repr(shown)
    assert "Note on onednn: sums &lt;may&gt; saturate." in shown._repr_html_()


def test_numpy_says_when_it_emulates_a_type():
    notes = [each.note for each in pl.bench(TYPES[:3], "numpy", times=1)]
    assert [note.partition(",")[0] for note in notes] == [
        "",
        "it emulates bf16 in f32",
        "it emulates s8 and u8 in f32",
    ]


@pytest.mark.parametrize("types", ["u8:s8:f32", "s8:s8:s32", "f32:s8:f32"])
def test_torch_does_not_stand_for_its_int8_kernels_with_an_emulation(types):
    pytest.importorskip("torch")
    _, torch = pl.bench(f"--matmul --dt={types} 4x8:8x4", ["numpy", "torch"], times=1)
    assert (torch.status, "int8 kernels" in torch.note) == ("declined", True)


def test_a_roofline_labels_its_dots_and_warns_of_one_above_the_roofs():
    roofs = {"ceilings": (Ceilings(2, 100, 50, 10),)}
    under, above = row(TYPES[0], 1e-6), row(TYPES[1], 1e-8)
    assert "bove" not in repr(results(under, **roofs))
    shown = results(under, above, **roofs)
    labels = [text.get_text() for text in shown.plot("roofline").axes[0].texts]
    assert [label.endswith("(above the roofs)") for label in labels if "dt=" in label] == [1, 0]
    assert "Above the roofs: 1 timing" in shown.plot("roofline").to_svg()
    assert "Above the roofs: 1 timing" in repr(shown)
    assert "busy machine" in replace(shown, busy_ceilings=True).plot("roofline").to_svg()


def test_the_doubts_about_a_roofline_fit_above_it():
    rows = row(TYPES[0], 1e-6, busy=True), row(TYPES[1], 1e-8)
    for is_busy in False, True:
        shown = results(*rows, ceilings=(Ceilings(2, 100, 50, 10),), busy_ceilings=is_busy)
        plot = shown.plot("roofline")
        [heading] = plot.texts
        assert heading.get_window_extent().x1 < 0.98 * plot.bbox.x1


def test_roofs_are_measured_anew_if_they_cannot_cover_the_rows(monkeypatch):
    monkeypatch.setattr(ceilings, "measure_ceilings", lambda n: (Ceilings(n, 9, 9, 9), False))
    monkeypatch.setattr(host, "cpu_name", lambda: row(ADD, 1).machine.cpu)
    for threads, was_busy, gflops in (2, False, 1), (2, True, 9), (1, False, 9):
        old = results(row(ADD, 1), ceilings=(Ceilings(threads, 1, 1, 1),), busy_ceilings=was_busy)
        new = ceilings.with_ceilings(old)
        assert (max(new.ceilings)[:2], new.busy_ceilings) == ((2, gflops), False)


@pytest.mark.parametrize(
    ("medians", "start", "end"),
    [
        ((10, 8, 15), "Only if the data stays channels-last.", "about 4 uses between them."),
        ((10, 8, 9.9), "Only if the data stays channels-last.", "about 2 uses between them."),
        ((10, 4, 7), "Yes. Without reorders, channels-last is 2.50 times", "from the first use."),
        ((10, 20, 30), "No. Without reorders, channels-first is 2.00", "pay for the reorders."),
        ((10, 9.9, 30), "Not clearly. Without reorders, there is no", "pay for the reorders."),
    ],
)
def test_the_channels_last_verdict(medians, start, end):
    kinds = "reorder", "eltwise", "reorder"
    text = " ".join(answers.channels_last_verdict(kinds, *(row(ADD, m) for m in medians)))
    assert text.startswith(start)
    assert text.endswith(end)
    assert "With 2 reorders" in text


@pytest.mark.parametrize(
    ("types", "count", "steps"),
    [
        ("f32", 2, "Those are matmul and eltwise."),
        ("u8:s8:u8", 3, "Those are matmul, eltwise and reorder, which converts the result to dst."),
    ],
)
def test_the_fusing_verdict_tells_what_ran(load, types, count, steps):
    load(True)
    line = f"--matmul --impl=ref --dt={types} --attr-post-ops=relu 2x4:4x2"
    verdict = answers.does_fusing_help(line, max_ms=1).verdict
    assert verdict[0].startswith("Cannot tell: there is no verdict")
    assert f"{count} primitives" in verdict[0]
    assert verdict[1] == steps
    assert verdict[2].startswith("Timed: primlab's own cpu kernels (ref)")
    assert answers.fusing_verdict(["a", "b"], row(ADD, 1), row(ADD, 2))[0].startswith("Yes")
