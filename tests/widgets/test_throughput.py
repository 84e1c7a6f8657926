import gc
import sys
import threading

import ipywidgets
import numpy as np
import pytest
from matplotlib.figure import Figure

import primlab as pl
from primlab.measure import timing
from primlab.measure.exclusive import exclusive
from primlab.widgets.results.answers import AnswersPanel
from primlab.widgets.results.throughput import ThroughputPanel
from tests.widgets.driving import control, descendants

LINE = "--binary --attr-post-ops=relu 2x8x3x3:1x8x1x1"


@pytest.fixture
def panel(monkeypatch):
    monkeypatch.setattr(timing, "settle", lambda: None)
    made = ThroughputPanel(LINE)
    made.max_ms = 1
    yield made
    made.close()


def shown(panel):
    return " ".join(part.value for part in descendants(panel) if isinstance(part, ipywidgets.HTML))


def add_relu(src0, src1, dst):
    np.maximum(src0 + src1, 0, out=dst)


def test_run_plots_beside_numpy_and_a_change_makes_it_stale(panel):
    control(panel, "Run").click()
    assert [row.engine for row in panel.wait()] == ["cpu", "numpy"]
    assert pl.create(LINE).impl in panel.to_svg()
    assert "<svg" in shown(panel)
    assert "Stale" not in shown(panel)
    panel.show(pl.parse(LINE).with_size("c", 9))
    assert "Stale" in shown(panel)
    panel.show(pl.parse(LINE))
    assert "Stale" not in shown(panel)


@pytest.mark.parametrize(
    ("over", "field", "count"),
    [
        ("c", "repro", 7),
        ("layouts", "repro", 4),
        ("types", "repro", 4),
        ("implementations", "impl", 4),
        ("fusion", "variant", 3),
        ("cache", "cache", 2),
    ],
)
def test_each_sweep_varies_its_subject(panel, over, field, count):
    control(panel, "over").value = over
    control(panel, "Sweep").click()
    assert len({getattr(row, field) for row in panel.wait() if row.timing}) >= count
    assert panel.errors.message == ""


def test_a_kernel_of_ones_own_joins_the_sweep(panel):
    control(panel, "cpu").value = control(panel, "numpy").value = False
    panel.add_kernel(add_relu)
    panel.sweep("n", [1, 2, 3])
    assert [(row.engine, row.status) for row in panel.wait()] == [("add_relu", "checked")] * 3
    assert "add_relu" in panel.to_svg()


def test_kept_runs_stay_until_forgotten(panel):
    counts = []
    for button in "Keep", "Forget", "Forget":
        panel.run()
        counts.append(len(panel.wait()))
        control(panel, button).click()
    assert counts == [2, 4, 2]


def test_clicks_during_a_run_queue_nothing_and_cancel_keeps_the_last_results(panel):
    panel.run()
    last, threads = panel.wait(), set(threading.enumerate())
    with exclusive():
        for _ in range(5):
            control(panel, "Run").click()
            control(panel, "Sweep").click()
        assert len(set(threading.enumerate()) - threads) == 1
        assert control(panel, "Run").disabled
        panel.show(pl.parse("--matmul 2x2:2x2"))
        control(panel, "Cancel").click()
        assert panel.wait() is last
    assert "Cancelled" in shown(panel)
    assert not control(panel, "Run").disabled
    assert panel.errors.message == ""


def test_a_change_during_a_run_leaves_its_results_stale(panel):
    with exclusive():
        panel.run()
        panel.show(pl.parse("--matmul 2x2:2x2"))
    assert panel.wait()[0].repro == LINE
    assert panel.is_stale


def test_refusals_show_in_the_panel(panel):
    next(part for part in descendants(panel) if isinstance(part, ipywidgets.Text)).value = "8, <b>"
    control(panel, "Sweep").click()
    assert "'<b>' is not a size" in panel.errors.message
    panel.show(pl.parse("--binary 99999x99999x999:1"))
    panel.run()
    assert panel.wait() is None
    assert "of memory" in panel.errors.message


def test_on_colab_a_run_is_in_the_foreground_and_interrupt_ends_it(monkeypatch):
    def interrupted(src0, src1, dst):
        seen.append(threading.current_thread())
        raise KeyboardInterrupt

    monkeypatch.setitem(sys.modules, "google.colab", sys)
    panel, seen = ThroughputPanel(LINE, [interrupted]), []
    panel.run()
    assert seen == [threading.current_thread()]
    assert not panel.is_running
    assert "Cancelled" in shown(panel)


@pytest.mark.slow
def test_changes_and_runs_leak_no_widgets_or_figures(panel):
    def alive():
        gc.collect()
        return sum(
            issubclass(type(thing), ipywidgets.Widget | Figure) for thing in gc.get_objects()
        )

    before, problems = alive(), [pl.parse(LINE), pl.parse("--matmul 2x2:2x2")]
    for change in range(1000):
        panel.show(problems[change % 2])
    for _ in range(2):
        panel.run()
        assert panel.wait()
    assert alive() <= before


def test_each_answer_takes_one_click(panel):
    answers = AnswersPanel(LINE)
    answers.max_ms = 1
    for question in "Does channels-last help?", "Does fusing help?":
        control(answers, question).click()
        assert answers.wait().title == question
        assert "own cpu kernels" in shown(answers)
    answers.show(pl.parse("--matmul 2x2:2x2"))
    answers.ask_fusing()
    assert answers.wait().title == "Does fusing help?"
    assert "no post-ops" in answers.errors.message


def test_sizes_that_are_no_list_are_read_as_text():
    with pytest.raises(pl.InvalidArguments, match="'None' is not a size"):
        ThroughputPanel("--eltwise 2x3").sweep("c", None)


def test_python_is_told_of_a_run_under_way_and_may_cancel_it_first(panel):
    with exclusive():
        panel.run()
        with pytest.raises(pl.InvalidArguments, match=r"wait\(\) or cancel\(\)"):
            panel.sweep("n", [1, 2, 3])
        panel.cancel()
        panel.sweep("n", [1, 2, 3])
    assert len(panel.wait()) == 6


@pytest.mark.parametrize("option", ["--impl=simple", "--skip-impl=ref"])
def test_a_sweep_over_implementations_lifts_the_problems_filter(panel, option):
    panel.show(f"--binary {option} 2x8:2x8")
    panel.sweep("implementations")
    assert [row.status for row in panel.wait()] == ["checked"] * 4


def test_no_click_loses_results(panel):
    control(panel, "cpu").value = False
    panel.run()
    first = panel.wait()
    panel.show("--eltwise 4")
    panel.run()
    second = panel.wait()
    control(panel, "show").value = 0
    assert (panel.wait(), panel.is_stale) == (first, True)
    panel.keep(second)
    control(panel, "Keep").click()
    panel.run()
    assert panel.wait().rows[:2] == (*second, *first)
