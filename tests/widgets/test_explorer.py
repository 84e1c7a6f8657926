import itertools
import subprocess
import sys
from xml.etree import ElementTree

import ipywidgets
import nbclient
import nbformat
import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter

import primlab as pl
from primlab.ops import PROBLEMS, presets
from primlab.widgets.pictures.broadcast import BroadcastPanel
from primlab.widgets.pictures.layout import LayoutPanel
from tests.widgets.driving import click, complaints, control, descendants, live_widgets

PADDED = "--binary --stag=aBx8b:any --alg=mul --attr-post-ops=relu 2x17x5x4:1x17x1x1"


@pytest.fixture
def explorer():
    widget = pl.explore(PADDED, panels=["problem", "layout", "broadcast"])
    yield widget
    widget.close()


def test_controls_write_the_line(explorer):
    control(explorer._form, "c").value = 22
    explorer._form.fields["stag"].controls[0].value = "nhwc"
    explorer._form.fields["sdt"].controls[1].value = "bf16"
    expected = "--sdt=f32:bf16 --stag=nhwc:any --alg=mul --attr-post-ops=relu 2x22x5x4:1x22x1x1"
    assert explorer._line.value == explorer.value.repro() == f"--binary {expected}"
    assert explorer.panels["layout"].value == pl.MemoryDesc((2, 22, 5, 4), "f32", "nhwc")


def test_the_line_sets_the_controls(explorer):
    explorer._line.value = "$ ./benchdnn --matmul --wtag=ba --attr-scales=wei:per_oc 3x4:4x5"
    form = explorer._form
    assert (form.driver.value, form.dims.value, control(form, "k").value) == (
        "matmul",
        "3x4:4x5",
        4,
    )
    assert form.fields["wtag"].controls[0].value == "ba"
    assert form.fields["scales"].controls[0].value == "wei:per_oc"


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("--binary --stag=<b> 2:2", "not a format tag"),
        ("--matmul 2x3:4x5", "K must"),
        ("", "no problem"),
    ],
)
def test_bad_input_shows_its_reason_and_loses_nothing(explorer, line, reason):
    before = explorer.panels["layout"].to_svg()
    explorer._line.value = line
    assert reason in explorer.errors.message
    assert "<b>" not in explorer.errors.value
    assert (explorer._line.value, explorer.value.repro()) == (line, PADDED)
    assert explorer.panels["layout"].to_svg() == before
    explorer._line.value = PADDED
    assert not complaints(explorer)


def test_the_way_to_a_good_problem_may_lead_through_a_bad_one(explorer):
    explorer._form.fields["stag"].controls[0].value = "ba"
    assert "is for 2 dims" in explorer.errors.message
    explorer._form.dims.value = "4x5 : 1x5"
    assert explorer.value == pl.Binary((4, 5), (1, 5), stag="ba:any", alg="mul", post_ops="relu")


def test_steps_are_added_changed_moved_and_removed(explorer):
    rows, add, _ = explorer._form.fields["post_ops"].controls[0].children
    add.value = "clip"
    add.value = "add"
    rows.children[0].children[1].value = "0.5"
    rows.children[2].children[2].click()
    assert "=relu:0.5+add:f32:per_oc+clip:0:6 " in explorer._line.value
    rows.children[0].children[4].click()
    rows.children[1].children[0].value = "sum"
    assert "=add:f32:per_oc+sum " in explorer._line.value


def test_a_bad_step_can_be_mended_or_removed(explorer):
    rows, *_ = explorer._form.fields["post_ops"].controls[0].children
    rows.children[0].children[1].value = "oops+abs"
    assert "not a number" in explorer.errors.message
    rows.children[0].children[4].click()
    assert (explorer.value.post_ops, complaints(explorer)) == ((), [])


@pytest.mark.parametrize("driver", PROBLEMS)
def test_every_option_of_every_primitive_has_a_control(explorer, driver):
    explorer._form.driver.value = driver
    explorer._form.more.value = True
    sized = {"oc": "oc", "g": "groups", "ow": "output"}  # these options are among the sizes
    sizes = {sized.get(each.description) for each in explorer._form.sizes.children} - {None}
    assert explorer._form.fields.keys() | sizes == PROBLEMS[driver].options().keys()
    assert (explorer.value.driver, complaints(explorer)) == (driver, [])


def test_every_preset_loads_and_dispatches(explorer):
    for name, line in presets().items():
        explorer._form.preset.value = name
        assert (explorer.value, complaints(explorer)) == (pl.create(line).problem, [])
        assert explorer._form.preset.value == name


def test_the_copied_python_runs_the_same_problem(explorer):
    explorer.value = '--reorder --ddt=s8 --dtag=ba --impl=ref 2x3_n"it\'s"'
    scope = {}
    exec(explorer.children[0].children[1].texts["Python"], scope)
    assert (scope["problem"], scope["outputs"]["dst"].shape) == (explorer.value, (2, 3))


def test_toggles_mask_and_policy_move_the_line_and_each_other(explorer):
    panel = explorer.panels["broadcast"]
    click(panel, 0)
    assert explorer.value.dims[1] == panel.value.dims == (2, 17, 1, 1)
    assert (control(panel, "mask").value, control(panel, "policy").value) == (3, "per_ocic")
    control(panel, "policy").value = "per_dim_3"
    assert (explorer.value.dims[1], panel.value.strategy) == ((1, 1, 1, 4), "per_w")
    control(panel, "mask").value = 99
    assert "from 0 to 15" in panel.errors.message
    assert control(panel, "mask").value == 8


def test_the_broadcast_panel_works_alone():
    panel = BroadcastPanel()
    panel.show(pl.parse("--matmul --dt=f32:s8:f32 --attr-scales=wei:per_ocic 2x64:64x8"))
    panel.operand = "scales.wei"
    control(panel, "groups").value = "32x1"
    assert (panel.value.dims, panel.value.groups) == ((2, 8), (32, 1))
    control(panel, "groups").value = "5x1"
    assert "must divide" in panel.errors.message
    panel.pin((1, 7), "dst")
    assert panel.pinned == ("dst", (1, 7))
    assert "scales.wei[:, 7]" in panel.to_svg()


def test_a_descriptor_gets_a_layout_panel_with_its_own_controls():
    panel = pl.explore(pl.MemoryDesc((2, 3, 4, 5), "f32", "nchw"))
    control(panel, "layout").value = "nChw8c"
    control(panel, "dims").value = "(1, 9, 2, 2)"
    control(panel, "type").value = "s8"
    assert panel.value == pl.MemoryDesc((1, 9, 2, 2), "s8", "nChw8c")
    control(panel, "dims").value = "4x6"
    assert "is for 4 dims" in panel.errors.message
    control(panel, "layout").value = "8x1"
    assert panel.value.strides == (8, 1)


def test_a_transposed_array_explains_itself():
    panel = pl.explore(np.arange(6).reshape(2, 3).T)
    assert panel.value.tag == "ba"
    assert "column-major" in panel.to_svg()


def test_a_reorder_opens_side_by_side_and_a_stale_comparison_goes(explorer):
    panel = explorer.panels["layout"]
    explorer.value = "--reorder --stag=nchw --dtag=nhwc 1x3x2x2"
    assert panel.compare == "dst"
    panel.compare = "nChw8c"
    assert "nChw8c in memory" in panel.to_svg()
    explorer.value = "--eltwise 4x4"
    assert (panel.compare, complaints(explorer)) == ("", [])


def test_a_pin_moves_the_window_and_a_slider_lets_it_go():
    panel = pl.explore(pl.MemoryDesc((32, 256, 56, 56), "f32", "nhwc"), pin=(31, 200, 3, 50))
    assert panel.pinned == (31, 200, 3, 50)
    assert f"= {panel.value.offset(panel.pinned)}" in panel.to_svg()
    control(panel.sliders, "n").value = 7
    assert panel.pinned is None
    assert 'data-key="7,200,3,50"' in panel.to_svg()


def test_panels_are_chosen_and_saved(tmp_path):
    explorer = pl.explore(PADDED, panels="Broadcast", zoom=1.5, pin=(0, 16, 0, 0))
    assert (list(explorer.panels), explorer._form) == (["broadcast"], None)
    explorer.panels["broadcast"].save(tmp_path / "mask.svg")
    assert "dst[:, 16, :, :]" in "".join(
        ElementTree.parse(tmp_path / "mask.svg").getroot().itertext()
    )
    assert "<svg" in explorer._repr_mimebundle_()["text/html"]


@pytest.mark.parametrize(
    ("subject", "options", "reason"),
    [
        (42, {}, "cannot explore"),
        ("--matmul 2x3:4x5", {}, "K must agree"),
        (None, {"panels": ["layuot"]}, "did you mean layout"),
        (None, {"zoom": 0}, "zoom is from"),
        (None, {"pin": (9, 9)}, "outside"),
        (None, {"compare": "ab"}, "is for 2 dims"),
        (None, {"panels": "broadcast", "compare": "nhwc"}, "add layout"),
        (pl.MemoryDesc((2,)), {"panels": "broadcast"}, "pass a problem"),
    ],
)
def test_bad_arguments_are_refused(subject, options, reason):
    with pytest.raises(pl.InvalidArguments, match=reason):
        pl.explore(subject, **options)


@pytest.mark.slow
def test_a_thousand_changes_leak_no_widget():
    before = live_widgets()
    explorer = pl.explore("--eltwise 2")
    assert complaints(explorer) == []  # which makes every panel
    opened = live_widgets()
    cheap = ["--eltwise 2", "--eltwise --attr-post-ops=add:f32 1x1"]
    lines = itertools.islice(itertools.cycle(cheap * 49 + [PADDED, "--reorder 99x99"]), 1000)
    for line in *lines, "--eltwise 2":
        explorer._line.value = line
    assert live_widgets() == opened
    explorer.close()
    assert live_widgets() == before


def test_a_panel_is_made_when_it_is_first_opened_or_asked_for():
    explorer = pl.explore(PADDED)
    assert "kernel" in explorer.panels
    assert list(explorer._stage.made) == ["layout", "throughput"]
    explorer.value = "--binary 2x3:2x1"
    explorer._stage.widget.children[0].selected_index = 2
    assert explorer._stage.made["broadcast"].value.mask == 1
    assert explorer.panels["answers"].problem == explorer.value
    assert {*explorer._stage.made.values()} < {*descendants(explorer)}
    explorer.close()


def test_a_closed_panel_draws_nothing_until_it_is_opened_again(explorer):
    tabs, layout = explorer._stage.widget.children[0], explorer._stage.made["layout"]
    tabs.selected_index = 1
    explorer.value = "--binary 7x9:1x9"
    assert "7x9" not in layout.view.scene
    tabs.selected_index = 0
    assert "7x9" in layout.view.scene


def test_every_panel_takes_a_line_and_refuses_what_is_no_problem():
    for name, panel in pl.explore("--eltwise 2").panels.items():
        panel.show("--eltwise 3")
        assert panel.errors.message == "", name
        panel.show(None)
        assert "None" in panel.errors.message
        assert "fault" not in panel.errors.message


def test_panel_names_are_read_as_people_write_them():
    assert list(pl.explore(panels="Layout, post_ops").panels) == ["layout", "post-ops"]


def test_the_saved_form_has_the_widget_the_line_and_the_picture():
    explorer = pl.explore('--eltwise 2_n"<b>"', panels="layout")
    bundle, _ = DisplayFormatter().format(explorer)
    assert bundle["application/vnd.jupyter.widget-view+json"]["model_id"] == explorer.model_id
    assert "2_n&quot;&lt;b&gt;" in bundle["text/html"]
    assert "<svg" in bundle["text/html"]


def test_an_empty_panel_says_what_it_needs():
    for panel in LayoutPanel(), BroadcastPanel():
        with pytest.raises(pl.InvalidArguments, match="call show"):
            panel.pin(None)


@pytest.mark.parametrize(
    ("subject", "options"),
    [
        (None, {"pin": (9, 9)}),
        (pl.MemoryDesc((2, 2)), {"compare": "abc"}),
        ("absent.json", {}),
        (3, {"panels": "log"}),
    ],
)
def test_a_refusal_leaves_no_widget_behind(subject, options):
    before = live_widgets()
    with pytest.raises(pl.InvalidArguments):
        pl.explore(subject, **options)
    assert live_widgets() == before


def test_it_opens_again_after_all_widgets_were_closed():
    pl.explore(PADDED, panels="layout")
    ipywidgets.Widget.close_all()
    assert complaints(pl.explore(PADDED, panels="layout")) == []


def test_a_panel_refuses_a_bad_path_or_value(explorer, tmp_path):
    panel = explorer.panels["layout"]
    for path, reason in (tmp_path / "no" / "a.svg", "cannot write"), (None, "path"), ("a", ".svg"):
        with pytest.raises(pl.InvalidArguments, match=reason):
            panel.save(path)
    with pytest.raises(pl.InvalidArguments, match="is a MemoryDesc"):
        panel.value = "nchw"


@pytest.mark.parametrize(
    "line",
    [
        "--binary 2x17x5x4:1x17x1x1",
        "--binary 2x3:1x3",
        "--binary 2x1x4:1x3x4",
        "--binary 2x3:2x3",
        "--matmul 2x3x4x5:1x3x5x6",
        "--matmul 2x4x5:1x5x6",
        "--matmul 1x4x5:2x5x6",
    ],
)
def test_sizes_pass_through_one_and_keep_the_broadcast(line):
    explorer = pl.explore(line, panels="problem")
    sizes = explorer.value.sizes()
    for axes in *([axis] for axis in sizes), list(sizes):
        for axis in axes:
            control(explorer._form, axis).value = "1"
        for axis in axes:
            control(explorer._form, axis).value = str(sizes[axis])
        assert explorer.value == pl.parse(line)


def test_another_problem_forgets_what_a_size_of_one_was():
    explorer = pl.explore("--binary 2x3x4:1x1x4", panels="problem")
    control(explorer._form, "c").value = "1"
    explorer.value = "--binary 5x1x6:5x1x6"
    control(explorer._form, "c").value = "3"
    assert explorer.value.dims == ((5, 3, 6), (5, 3, 6))


@pytest.mark.parametrize("typed", ["2.5", "2,5", "2 5", "2x5", "1e2", "", "1.000"])
def test_a_size_is_never_read_as_another_number(explorer, typed):
    control(explorer._form, "c").value = typed
    assert "c is a whole number" in explorer.errors.message
    assert explorer.value == pl.parse(PADDED)


def test_spaces_in_dims_separate_sizes(explorer):
    explorer._form.dims.value = "2 3 4 5 : (1, 3, 1, 1)"
    assert explorer.value.dims == ((2, 3, 4, 5), (1, 3, 1, 1))


def test_a_remark_on_a_line_is_shown_until_the_next_edit(explorer):
    explorer._line.value = "--binary 3x3:3"
    assert "1x3" in explorer._notes.value
    explorer._line.value = "--binary 3x3:1x3"
    assert explorer._notes.value == ""


@pytest.mark.parametrize(
    ("name", "other", "has_values"),
    [
        ("type", "bf16", True),
        ("layout", "aB8b", True),
        ("layout", "any", False),
        ("dims", "3x3", False),
    ],
)
def test_a_memory_keeps_its_values_through_any_edit(name, other, has_values):
    panel = pl.explore(pl.Memory.from_numpy(np.float32([[0.123, 448], [7, 8]])))
    before, field = panel.to_svg(), control(panel, name)
    first, field.value = field.value, other
    assert (panel.errors.message, "0.123448" in panel.to_svg()) == ("", has_values)
    field.value = first
    assert panel.to_svg() == before


@pytest.mark.slow
def test_a_notebook_run_by_a_script_is_saved_with_its_last_problem():
    cells = (
        "import primlab as pl\nexplorer = pl.explore(panels='answers layout')\nexplorer",
        "explorer.value = '--eltwise --tag=aBx8b 2x21x3x3'",
    )
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    nbclient.execute(notebook)
    widget, saved = notebook.cells[0].outputs
    assert "application/vnd.jupyter.widget-view+json" in widget.data
    assert "c pads 21 to 24" in saved.data["text/html"]
    assert notebook.cells[1].outputs == []


@pytest.mark.slow
def test_python_exits_after_a_widget_was_saved():
    code = "import primlab as pl; widget = pl.explore(); widget._own_keeper()._saved_form()"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0
