"""The Post-ops, Dispatch and Kernel panels."""

from xml.etree import ElementTree

import numpy as np
import pytest

import primlab as pl
from primlab.engines.cpu import compiler
from primlab.ops import presets
from primlab.widgets.kernel.dispatch import DispatchPanel
from primlab.widgets.kernel.panel import KernelPanel
from primlab.widgets.pictures.post_ops import PostOpsPanel
from tests.widgets.driving import click, complaints, control, descendants, live_widgets

LINE = "--binary --alg=mul --attr-post-ops=relu+linear:2:1 2x3:1x3"
NAMES = ["post-ops", "dispatch", "kernel"]


@pytest.fixture
def explorer():
    widget = pl.explore(LINE, panels=NAMES)
    yield widget
    widget.close()


@pytest.mark.parametrize("kind", [PostOpsPanel, DispatchPanel, KernelPanel])
def test_alone_it_draws_every_preset_and_compiles_nothing(kind, monkeypatch):
    monkeypatch.delattr(compiler, "_module")
    panel = kind(LINE)
    for line in presets().values():
        panel.draw(pl.parse(line))
        assert len(ElementTree.fromstring(panel.to_svg()).findall(".//{*}text")) > 20
    panel.close()


def test_the_chain_is_edited_in_the_panel(explorer):
    panel = explorer.panels["post-ops"]
    control(panel, "↓").click()
    assert "linear:2:1+relu " in explorer._line.value
    control(panel, "✕").click()
    panel.chain._add.value = "tanh"
    assert [stage.name for stage in panel.value.stages[3:5]] == [
        "post_ops.0 relu",
        "post_ops.1 tanh",
    ]
    click(panel, "curve:4")
    assert '<div class="title">tanh</div>' in panel.to_html()


def test_a_chain_that_is_refused_leaves_all_as_it_was():
    panel = PostOpsPanel("--reorder 2x3")
    panel.chain._add.value = "relu"
    assert "no eltwise post-op" in panel.errors.message
    assert (panel.problem.post_ops, panel.chain.value) == ((), "")
    panel.close()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (LINE, "--ddt=bf16"),
        ("--matmul --dt=u8:s8:f32 2x2:2x2", "u8:s8:bf16"),
        ("--eltwise 3", "=bf16"),
    ],
)
def test_a_click_on_a_type_gives_it_to_dst(explorer, line, expected):
    explorer.value = line
    click(explorer.panels["post-ops"], "type:bf16")
    assert expected in explorer._line.value


def test_own_inputs_are_used_while_they_fit(explorer):
    panel = explorer.panels["post-ops"]
    panel.inputs = {"src0": np.arange(6).reshape(2, 3), "src1": pl.Memory.from_numpy([[1, 2, 3]])}
    panel.pin((1, 2))
    assert panel.value.stored == 2 * 5 * 3 + 1
    for bad, message in ({"src0": [1]}, "the tensor is 2x3"), ({"scr0": 1}, "did you mean src0"):
        with pytest.raises(pl.InvalidArguments, match=message):
            panel.inputs = bad
    explorer.value = explorer.value.with_size("n", 4)
    assert "from your src1 (" in panel.to_html()


def test_the_element_is_typed_clicked_or_pinned(explorer):
    panel = explorer.panels["post-ops"]
    panel._index.value = "(1, 2)"
    assert panel.value.index == panel.pinned == (1, 2)
    panel.view.pinned = "0,1"
    panel.view.pinned = "step 2"
    assert panel.value.index == (0, 1)
    for bad, message in ("9, 9", "outside 2x3"), ("one", "a number for each dim"):
        panel._index.value = bad
        assert message in panel.errors.message
    assert pl.explore(LINE, panels="post-ops", pin=(1, 0)).panels["post-ops"].value.index == (1, 0)


def test_a_closed_tab_waits_but_python_sees_the_latest(explorer):
    tabs = next(w for w in descendants(explorer) if hasattr(w, "selected_index"))
    dispatch, kernel = explorer.panels["dispatch"], explorer.panels["kernel"]
    explorer.value = "--reorder 4x4"
    assert "reorder" not in dispatch.view.scene + kernel.view.scene
    assert dispatch.value.kind == "reorder"
    tabs.selected_index = 2
    assert "reorder" in kernel.view.scene


def test_choosing_an_implementation_writes_the_line(explorer):
    explorer.value = "--binary 2x3:1x3"
    dispatch, kernel = explorer.panels["dispatch"], explorer.panels["kernel"]
    dispatch.set_open(True)
    control(dispatch, "use").value = "simple"
    assert "--impl=simple" in explorer._line.value
    assert dispatch.value.impl == kernel.value.impl == "simple"
    with pytest.raises(pl.Unimplemented, match="no generated assembly"):
        kernel.assembly()
    explorer.value = explorer.value.replace(ddt="s8")
    assert dispatch.value is kernel.value is None
    assert complaints(explorer) == []
    with pytest.raises(pl.InvalidArguments, match="unknown engine"):
        dispatch.engine = "cup"


def test_assembly_outlives_a_change_of_size_but_not_of_kernel():
    panel = KernelPanel("--binary --alg=mul 64x64:1x64")
    assert "mul" in panel.assembly()
    panel.show(panel.problem.with_size("n", 128))
    assert "are on vectors" in panel._listing.value
    assert "are on vectors" in panel.to_svg()
    panel.show(panel.problem.replace(alg="add"))
    assert panel._listing.value == ""
    with pytest.raises(pl.InvalidArguments, match="unknown routine"):
        panel.assembly("steam")
    panel.close()


def test_changes_leak_no_widgets():
    before = live_widgets()
    explorer = pl.explore(LINE, panels=NAMES)
    for panel in explorer.panels.values():
        panel.set_open(True)
    opened = live_widgets()
    for line in [*presets().values(), LINE]:
        explorer.value = line
    assert (complaints(explorer), live_widgets()) == ([], opened)
    explorer.close()
    assert live_widgets() == before
