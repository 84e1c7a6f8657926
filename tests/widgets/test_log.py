import pytest

import primlab as pl
from tests.interop.verbose.made_up import MODEL, SLOW_MATMUL, line
from tests.widgets.driving import live_widgets

SLOW = pl.parse("--matmul --stag=ab --dtag=ba --attr-post-ops=relu 4x6:6x8")


def test_a_log_its_text_and_its_path_open_on_the_hot_spot(tmp_path):
    (path := tmp_path / "run.log").write_text(MODEL)
    for subject in pl.read_verbose(MODEL), MODEL, path, str(path):
        panel = pl.explore(subject)
        assert (panel.value.time_ms, panel.selected.call.problem) == (40, SLOW)
        assert "62% of oneDNN" in panel._repr_mimebundle_()["text/html"]


def test_a_convolution_is_drawn_and_opened():
    panel = pl.explore(MODEL, panels="layout")
    panel.select(1)
    panel.picture.tensor = "wei"
    assert panel.picture.value == pl.MemoryDesc((16, 16, 3, 3), "f32", "OIhw8i8o")
    panel.open_in_explorer()
    assert panel.explorer.value.describe().args["wei"].md.dims == (16, 16, 3, 3)
    with pytest.raises(pl.InvalidArguments, match="the table has 5"):
        panel.select(5)


def test_the_explorer_outlasts_its_row():
    panel = pl.explore(MODEL, panels="layout")
    panel.open_in_explorer()
    explorer, count = panel.explorer, live_widgets()
    assert explorer.value == panel.selected.problem
    explorer.value = SLOW.replace(dtag="ab")
    panel.select(0)
    panel.select(2)
    panel.value = MODEL
    assert (panel.explorer, explorer.value) == (explorer, SLOW.replace(dtag="ab"))
    panel.select(2)
    panel.open_in_explorer()
    assert (panel.explorer, explorer.value.driver) == (explorer, "reorder")
    panel.select(0)
    panel.open_in_explorer()
    assert live_widgets() == count


def test_the_explorers_line_takes_a_verbose_line():
    explorer = pl.explore(f"--reorder 2x3\n{line(SLOW_MATMUL)}", panels="layout")
    assert explorer.value.driver == "reorder"
    explorer._line.value = line(SLOW_MATMUL)
    assert explorer.value == SLOW
    explorer._line.value = line("lrn,jit,forward_inference,data:f32::blocked:abc::f0,,,mb2ic3iw4")
    assert "primlab has no lrn" in explorer.errors.message
