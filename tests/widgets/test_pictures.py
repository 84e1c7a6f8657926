"""The controls of the Layout and Broadcast panels, and the editor of a chain."""

import pytest

import primlab as pl
from primlab.attributes.algorithms import ELTWISE
from primlab.widgets.pictures.broadcast import BroadcastPanel
from tests.widgets.driving import click, complaints, control

REORDER = "--reorder --stag=nchw --dtag=nhwc 1x3x2x2"


def test_a_slider_is_replaced_when_its_range_changes_and_only_then():
    explorer = pl.explore("--eltwise --tag=aBx8b 2x250x5x4", panels="layout")
    panel = explorer.panels["layout"]
    slider = control(panel.sliders, "c")
    slider.value = 16
    assert control(panel.sliders, "c") is slider
    explorer.value = explorer.value.with_size("c", 500)
    assert slider.comm is None
    assert control(panel.sliders, "c").value == control(panel.sliders, "c").max


def test_a_slider_reaches_the_end_of_an_axis_that_its_step_does_not_divide():
    panel = pl.explore(pl.MemoryDesc((2, 100), "f32", "aB8b"), compare="aB7b")
    slider = panel.sliders.children[-1]
    slider.value = 0
    slider.value = slider.max
    assert "to 104 of 105" in panel.to_html()


@pytest.mark.parametrize(
    "text", ["(1, 2)", "[1,2]", "1, 2", "1 2", " 1 x 2", "(1, 2,)", "torch.Size([1, 2])", "{1, 2}"]
)
def test_strides_are_read_as_people_type_them(text):
    panel = pl.explore(pl.MemoryDesc((2, 3), "f32", "ab"))
    panel.compare = text
    assert "ba in memory" in panel.to_svg()
    control(panel, "layout").value = text
    assert panel.value.strides == (1, 2)


@pytest.mark.parametrize("text", ["(1.5, 2)", "(-1, 2)", "1,,2", "()"])
def test_bad_strides_are_refused_as_strides(text):
    panel = pl.explore(pl.MemoryDesc((2, 3), "f32", "ab"))
    control(panel, "layout").value = text
    assert panel.errors.message.startswith("strides:")


def test_an_emptied_beside_holds_only_for_those_layouts():
    explorer = pl.explore(REORDER, panels="layout")
    panel = explorer.panels["layout"]
    panel.compare = ""
    explorer.value = explorer.value.with_size("c", 5)
    assert panel.compare == ""
    explorer.value = "--reorder --stag=nchw --dtag=nChw8c 1x3x2x2"
    assert panel.compare == "dst"
    explorer.value = "--eltwise 4x4"
    panel.compare, panel.tensor = "ba", "dst"
    explorer.value = REORDER  # which that tag does not fit
    assert (panel.tensor, panel.compare, complaints(explorer)) == ("dst", "src", [])


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ("--attr-scales=wei:common:0.25", "scales.wei"),
        ("--attr-scales=wei:per_ocic:f16:32x1", "scales.wei"),
        ("--attr-scales=wei:per_tensor:f32:32x2", "scales.wei"),
        ("--attr-scales=wei:per_dim_1", "scales.wei"),
        ("--attr-zero-points=wei:common:7", "zero_points.wei"),
        ("--attr-post-ops=add:f32", "post_ops.0"),
        ("--attr-post-ops=add:f32:2", "post_ops.0"),
    ],
)
def test_clicking_axes_twice_gives_the_line_back(options, name):
    problem, panel = pl.parse(f"--matmul --dt=u8:s8:f32 {options} 2x64:64x8"), BroadcastPanel()
    panel.show(problem)
    panel.operand = name
    for clicks in (0, 0), (1, 1), (0, 1, 0, 1):
        for dim in clicks:
            click(panel, dim)
            assert panel.errors.message == ""
        assert panel.problem.repro() == problem.repro()


def test_groups_do_not_come_back_once_they_no_longer_fit():
    panel = BroadcastPanel()
    panel.show("--matmul --dt=f32:s8:f32 --attr-scales=wei:per_ocic:f32:32x1 2x64:64x8")
    panel.operand = "scales.wei"
    click(panel, 0)
    assert "=wei:per_oc " in panel.problem.repro()
    panel.show(panel.problem.with_size("k", 50))
    click(panel, 0)
    assert (panel.value.dims, panel.errors.message) == ((50, 8), "")


def test_a_matmul_scale_gets_only_the_policies_that_benchdnn_takes():
    panel = BroadcastPanel()
    panel.show("--matmul --attr-scales=wei:per_oc --attr-post-ops=add:f32:per_oc 2x3x4:2x4x5")
    panel.operand = "scales.wei"
    taken = {"common", "per_oc", "per_ocic", "per_dim_1", "per_tensor"}
    assert set(control(panel, "policy").options) == taken
    assert "it is the last dim, n in wei and dst. For a post-op it is dim 1, m" in panel.to_html()
    written = set()
    for mask in range(8):
        control(panel, "mask").value = mask
        written.add(panel.problem.scales[0].mask)
        assert set(panel.value.policies) <= taken
    assert written == {"common", 1, 2, 3, "per_oc", 5, "per_ocic", "per_tensor"}
    panel.operand = "post_ops.0"
    assert "per_dim_3" not in control(panel, "policy").options


def chain_of(explorer):
    return explorer._form.fields["post_ops"].controls[0]


@pytest.mark.parametrize("bad", ["oops", "6:0"])
def test_a_bad_step_blocks_no_other(bad):
    explorer = pl.explore("--binary --attr-post-ops=clip:0:6+relu 2:2", panels="problem")
    first, second = chain_of(explorer)._rows.children
    first.parameters.value = bad
    assert explorer.errors.message
    second.parameters.value = "0.5"
    assert "=clip:0:6+relu:0.5 " in explorer.value.repro()
    assert (first.parameters.value, explorer.errors.message) == ("0:6", "")


def test_a_step_that_is_removed_takes_its_buttons_with_it():
    explorer = pl.explore("--binary --attr-post-ops=abs+relu+tanh 2:2", panels="problem")
    first = chain_of(explorer)._rows.children[0]
    first.remove.click()
    assert first.remove.comm is None
    assert "=relu+tanh " in explorer.value.repro()


@pytest.mark.parametrize("name", ["soft_relu", "hardswish", "hardsigmoid", "elu", "swish", "relu"])
def test_a_function_that_is_chosen_or_added_has_its_usual_parameters(name):
    explorer = pl.explore("--eltwise --alg=linear --alpha=3 --beta=2 2", panels="problem")
    explorer._form.fields["alg"].controls[0].value = name
    usual = pytest.approx(ELTWISE[name].usual, 1e-5)
    assert (explorer.value.alpha, explorer.value.beta) == usual
    explorer.value = "--binary 2:2"
    chain_of(explorer)._add.value = name
    (step,) = explorer.value.post_ops
    assert (step.alpha, step.beta) == usual
