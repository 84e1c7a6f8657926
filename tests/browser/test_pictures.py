"""The sliders, the comparison, the axis buttons and the editor of a chain."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.lab import type_in

PADDED = "--binary --stag=aBx8b:any 2x17x5x4:1x17x1x1"


def explore(lab, subject, then=""):
    """`subject` is Python. The widget is on screen before `then` runs."""
    root = lab.run(f"import primlab as pl\nexplorer = pl.explore({subject})\nexplorer")
    expect(root.locator(".primlab-picture").first).to_be_visible()
    if then:
        lab.python(f"exec({then!r})")
    return root


def slider(root, axis):
    label = root.page.locator(".widget-label", has_text=re.compile(f"^{axis}$"))
    return root.locator(".widget-slider:visible").filter(has=label)


def spans_of(lab, panel):
    """The axis and the start of each span of the window that Python drew."""
    spans = lab.python(f"[s[:2] for s in explorer.panels[{panel!r}]._picture.spans]")
    return re.findall(r"'(\w)', (\d+)", spans)


def expect_window(root, axis, start):
    """The slider and the picture agree, also after all that the browser had to say about them."""
    expect(slider(root, axis).locator(".widget-readout")).to_have_text(str(start))
    root.page.wait_for_timeout(400)  # an echo would be a message that nothing announces
    expect(slider(root, axis).locator(".widget-readout")).to_have_text(str(start))
    note = root.locator(".aside:visible", has_text=re.compile("^Drawn in part"))
    expect(note).to_contain_text(re.compile(f"{axis} = {start} "))


def test_the_window_opens_on_the_padding_at_every_size(lab):
    root = explore(lab, repr(PADDED))
    for size in 250, 41, 100_000_001, 250:
        lab.enter(PADDED.replace("17", str(size)))
        expect(root.locator(".primlab-layout")).to_contain_text(f"c pads {size} to")
        start = dict(spans_of(lab, "layout"))["c"]
        expect_window(root, "c", start)
        expect(root.locator(f'[data-key="0,{size},0,0"]').first).to_be_visible()
    handle = slider(root, "c").get_by_role("slider")
    for turn in 1, 2:
        handle.press("ArrowLeft")
        expect_window(root, "c", int(start) - 8 * turn)


def test_the_example_of_the_manual_works_on_screen(lab):
    code = """
layout = explorer.panels["layout"]
explorer.value = explorer.value.with_size("c", 250)
layout.pin((1, 249, 0, 0))
"""
    root = explore(lab, repr(PADDED), code)
    expect(root.locator(".primlab-layout .readout")).to_contain_text("(n=1, c=249, h=0, w=0)")
    expect_window(root, "n", 1)
    assert lab.python("layout.pinned") == "(1, 249, 0, 0)"


def test_a_pin_outlives_a_change_of_tag(lab):
    root = explore(lab, f"{PADDED.replace('aBx8b', 'nChw8c')!r}, pin=(1, 9, 2, 3)")
    for tag in "nhwc", "nchw", "nChw16c", "chwn":
        lab.enter(PADDED.replace("aBx8b", tag))
        expect(root.locator(".primlab-layout .heading")).to_contain_text(tag)
        for axis, start in spans_of(lab, "layout"):
            expect_window(root, axis, start)
        expect(root.locator(".primlab-layout .readout")).to_contain_text("(n=1, c=9, h=2, w=3)")
        assert lab.python("explorer.panels['layout'].pinned") == "(1, 9, 2, 3)"


def test_the_broadcast_panel_keeps_its_pin_when_a_size_changes(lab):
    root = explore(lab, "'--binary 2x90x5x4:1x90x1x1', panels='broadcast', pin=(0, 80, 0, 0)")
    for size in 900, 85:
        lab.enter(f"--binary 2x{size}x5x4:1x{size}x1x1")
        expect(root.locator(".heading")).to_contain_text(f"1x{size}x1x1")
        expect_window(root, "c", dict(spans_of(lab, "broadcast"))["c"])
        expect(root.locator(".readout")).to_contain_text("c=80")


def test_strides_are_typed_as_a_tuple(lab):
    root = explore(lab, "pl.MemoryDesc((2, 3), 'f32', 'ab')")
    type_in(root.get_by_label("layout", exact=True), "(1, 2)")
    expect(root).to_contain_text("column-major")


def test_a_reorder_opens_side_by_side_after_beside_was_emptied(lab):
    root = explore(lab, "'--reorder --dtag=ba 3x4'")
    type_in(root.get_by_label("beside"), "")
    expect(root.locator(".primlab-layout")).to_contain_text("Logical view")
    lab.enter("--reorder --stag=nchw --dtag=nhwc 1x3x2x2")
    expect(root.locator(".primlab-layout")).to_contain_text("dst in memory")


@pytest.mark.parametrize("scale", ["common:0.25", "per_ocic:f16:32x1"])
def test_an_axis_clicked_twice_gives_the_scale_back(lab, scale):
    line = f"--matmul --dt=f32:s8:f32 --attr-scales=wei:{scale} 2x3x64:1x64x8"
    root = explore(lab, f"{line!r}, panels='broadcast'")
    root.get_by_role("button", name="scales.wei").click()
    field = root.locator(".primlab-line input")
    for axis in "kn":
        button = root.get_by_role("button", name=f"vary along {axis}")
        was = button.get_attribute("aria-pressed")
        button.click()
        expect(button).not_to_have_attribute("aria-pressed", was)
        expect(field).not_to_have_value(line)
        button.click()
        expect(field).to_have_value(line)
    expect(root).to_contain_text("per_oc has two meanings here")
    expect(root.get_by_label("policy").locator("option")).to_have_count(5)


def slow_double_click(button):
    """The second click comes after the kernel's answer has moved the next row under it."""
    box, mouse = button.bounding_box(), button.page.mouse
    mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    for count in 1, 2:
        mouse.down(click_count=count)
        mouse.up(click_count=count)
        button.page.wait_for_timeout(400)


def test_a_chain_takes_double_clicks_and_a_bad_parameter(lab):
    root = explore(lab, "'--binary --attr-post-ops=abs+exp+relu+tanh+elu:1 2x3:1x3'")
    line, steps = (
        root.locator(".primlab-line input"),
        root.locator(".primlab-problem .primlab-step"),
    )

    def expect_chain(chain):
        expect(line).to_have_value(f"--binary --attr-post-ops={chain} 2x3:1x3")

    steps.get_by_role("button", name="✕").first.dblclick()
    expect_chain("exp+relu+tanh+elu:1")
    slow_double_click(steps.get_by_role("button", name="✕").first)
    expect_chain("relu+tanh+elu:1")
    slow_double_click(steps.get_by_role("button", name="↓").first)
    expect_chain("tanh+relu+elu:1")
    type_in(steps.locator("input").nth(1), "oops")
    expect(root.locator(".primlab-error")).to_contain_text("not a number")
    type_in(steps.locator("input").nth(2), "2")
    expect_chain("tanh+relu+elu:2")
    expect(root.locator(".primlab-error")).to_have_count(0)
    root.locator(".primlab-problem .primlab-option-post_ops select").last.select_option("swish")
    expect_chain("tanh+relu+elu:2+swish:1")


def test_an_eltwise_function_comes_with_its_parameters_and_its_inner_loop(lab):
    root = explore(lab, "'--eltwise 64x64'")
    lab.show_all_options()
    root.locator(".primlab-option-alg select").select_option("hardswish")
    expect(root.locator(".primlab-line input")).to_have_value(
        re.compile("--alpha=0.166667 --beta=0.5")
    )
    lab.open_tab("Kernel")
    root.get_by_role("button", name="Show assembly").dblclick()
    expect(root.locator(".primlab-assembly")).to_contain_text("The busiest inner loop")
    expect(root.get_by_role("button", name="Hide assembly")).to_be_visible()
