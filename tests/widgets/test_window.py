"""The Window panel in the explorer, and the controls of the primitives that have a window."""

import pytest

import primlab as pl
from primlab.widgets.form.switching import example_of
from tests.widgets.driving import complaints, control


@pytest.fixture(scope="module")
def explorer():
    widget = pl.explore()
    yield widget
    widget.close()


def test_only_a_primitive_with_a_window_has_the_tab(explorer):
    tabs = explorer._stage._tabs
    assert (tabs.get_title(0), tabs.selected_index) == ("", 1)
    explorer.value = example_of("pool")
    tabs.selected_index = 0
    assert (tabs.get_title(0), "Max pooling" in explorer.to_html()) == ("Window", True)
    explorer.value = example_of("ip")
    assert (tabs.get_title(0), tabs.selected_index) == ("", 1)
    assert "Logical view" in explorer.to_html()


def test_a_pin_goes_to_the_first_panel_that_applies():
    window = pl.explore("--deconv mb1ic4ih40oc3kh3", pin=(0, 2, 41, 0)).panels["window"]
    assert window.pinned == ("dst", (0, 2, 41, 0))
    assert "reads <b>src[0, :, 39, 0]" in window.to_html()
    with pytest.raises(pl.InvalidArguments, match="outside 1x4x40x40"):
        window.pin((0, 0, 40, 0), "src")
    window.pin(None)
    assert 'data-key="dst 0,0,41,0"' in window.to_html()  # letting go moves nothing
    assert "has no window" in pl.explore("--eltwise 2x3", panels="window").to_html()


@pytest.mark.parametrize(
    ("driver", "sizes", "options"),
    [
        ("conv", "n c h w oc g", "kernel stride padding dilation padding_right dir alg"),
        ("pool", "n c h w", "kernel stride padding dilation padding_right dir alg"),
        ("ip", "n c oc", "dir"),
        ("resampling", "n c h w oh ow", "dir alg"),
    ],
)
def test_each_number_has_one_control(explorer, driver, sizes, options):
    explorer.value, form = example_of(driver), explorer._form
    form.more.value = True
    assert [each.description for each in form.sizes.children] == sizes.split()
    assert form.fields.keys() >= set(options.split())
    assert form.fields.keys().isdisjoint({"oc", "groups", "output"})
    form.more.value = False


@pytest.mark.parametrize(
    ("steps", "rule", "expected"),
    [
        ("kernel=9 h=12 w=12", "must fit", "g2ic4ih12oc4kh9"),
        ("g=3 c=6 oc=9", "must divide", "g3ic6ih5oc9kh3"),
        ("kernel=3x1x1 stride=2 kernel=3x1", "2 spatial dims", "g2ic4ih5iw5oc4kh3kw1sh2sw2"),
        ("dilation=2 padding=1", "reaches over 7", "g2ic4ih5oc4kh3ph1dh2"),
    ],
)
def test_a_step_through_a_bad_problem_shows_the_rule(explorer, steps, rule, expected):
    explorer.value, form = "--conv g2ic4ih5oc4kh3", explorer._form
    for place, step in enumerate(steps.split()):
        name, text = step.split("=")
        field = form.fields[name].controls[0] if name in form.fields else control(form.sizes, name)
        field.value = text
        assert place or rule in explorer.errors.message
    assert (explorer.value, complaints(explorer)) == (pl.parse(f"--conv {expected}"), [])


def test_sweeps_offer_the_window_and_the_channels(explorer):
    explorer.value = example_of("conv")
    offered = {value for _, value in explorer.panels["throughput"]._over.options}
    assert offered >= {"kernel", "stride", "padding", "dilation", "g", "oc"}


@pytest.mark.parametrize("direction", ["FWD_B", "BWD_D", "BWD_W"])
def test_the_layout_panel_draws_what_the_engine_makes_of_any(explorer, direction):
    explorer.value = f"--conv --dir={direction} ic32ih8oc32kh3"
    layout = explorer.panels["layout"]
    for name, argument in pl.create(explorer.value).descriptor.args.items():
        layout.tensor = name
        assert layout.value == argument.md
    layout.engine, layout.tensor = "cuda", layout._names.options[0]
    assert "on cuda" in layout.to_html()
    layout.engine = "cpu"
