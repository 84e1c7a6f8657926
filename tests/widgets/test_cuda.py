"""The explorer offers cuda. Where there is no GPU, it says why and plans for an imagined one."""

import pytest

import primlab as pl
from primlab.engines.cuda import compiler, driver
from primlab.ops import presets
from tests.engines.cuda.conftest import emulated  # noqa: F401
from tests.widgets.driving import complaints, control


@pytest.fixture
def no_card(monkeypatch):
    monkeypatch.setattr(driver, "_found", lambda: "there is <no> card: buy one")


@pytest.fixture
def explorer():
    widget = pl.explore("--reorder --strides=16:1 4096", panels="kernel dispatch")
    for panel in widget.panels.values():
        panel.engine = "cuda"
    yield widget
    widget.close()


@pytest.mark.usefixtures("no_card")
def test_every_preset_is_planned_with_no_card_and_no_compiler(explorer, monkeypatch):
    monkeypatch.delattr(compiler, "ptx")
    assert "scattered: 12%" in explorer.panels["kernel"].to_html()
    for line in [*presets().values(), "--binary 0x3:0x3", "--matmul 3x0:0x2", "--zeropad 3x2"]:
        explorer.value = line
        for panel in explorer.panels.values():
            if "--encoding" not in line:  # which cuda declines
                assert "&lt;no&gt; card: buy one. This is the plan for an" in panel.to_html()
        assert complaints(explorer) == []


@pytest.mark.usefixtures("emulated")
def test_with_a_card_the_plan_is_for_that_card(explorer):
    explorer.value = "--matmul --dt=bf16 64x64:64x64"
    assert list(explorer.panels["dispatch"].value.rejected) == ["wgmma:sm_80"]
    picture = explorer.panels["kernel"].to_html()
    assert "Emulated GPU" in picture
    assert "unavailable" not in picture


@pytest.mark.usefixtures("no_card")
def test_using_mma_does_not_give_wgmma(explorer):
    explorer.value = "--matmul --dt=bf16 64x64:64x64"
    panel = explorer.panels["kernel"]
    for choice, impl in ("mma", "mma"), ("wgmma", "wgmma"), ("mma", "mma"), ("tiled", "tiled"):
        control(panel, "use").value = choice
        assert panel.value.impl == f"{impl}:sm_90a"
        assert control(panel, "use").value == choice
    assert "skip" not in explorer._line.value


@pytest.mark.usefixtures("no_card")
def test_ptx_needs_the_extra_but_no_card(explorer, monkeypatch):
    panel = explorer.panels["kernel"]
    with monkeypatch.context() as patch:
        patch.setattr(driver, "why_no_compiler", lambda: "install it")
        control(panel, "Show PTX").click()
        assert "install it" in panel.errors.message
    pytest.importorskip("numba_cuda")
    assert ".entry" in panel.assembly()
    assert "registers" in panel.to_svg()
    panel.engine = "cpu"
    assert "registers" not in panel.to_svg()


@pytest.mark.usefixtures("no_card")
def test_throughput_lists_cuda_as_unavailable():
    widget = pl.explore(panels="throughput")
    panel = widget.panels["throughput"]
    assert control(panel, "cuda").disabled
    assert "&lt;no&gt; card: buy one" in panel._note.value
    widget.close()
