"""The Window panel, its tab and the controls of a window."""

from playwright.sync_api import expect

from tests.browser.lab import type_in
from tests.browser.test_pictures import expect_window, explore, slider

GROUPED = "--conv g2mb1ic4ih7oc4kh3sh2ph1"


def test_pointing_lights_the_window_and_counts_its_lines(lab):
    panel = explore(lab, repr(GROUPED)).locator(".primlab-window")
    readout, detail = panel.locator(".readout"), panel.locator(".detail")
    panel.locator('[data-key="dst 0,0,0,0"]').hover()
    expect(readout).to_contain_text("dst[0, 0, 0, 0] reads src[0, 0:2, 0:2, 0:2]")
    expect(panel.locator(".padding[data-lit]")).to_have_count(5)
    expect(panel.locator('.plain[data-key^="src"][data-lit]')).to_have_count(4)
    expect(detail).to_contain_text("nchw: 2 lines")
    panel.locator('[data-key="dst 0,0,2,2"]').hover()
    expect(detail).to_contain_text("the window of dst[0, 0, 2, 2]")
    expect(detail).to_contain_text("nchw: 4 lines")
    panel.locator('[data-key="src 0,0,1,2"]').hover()
    expect(readout).to_contain_text("is read for dst[0, 0:2, 0:2, 1]")
    expect(panel.locator('.plain[data-key^="dst"][data-lit]')).to_have_count(2)


def test_a_click_pins_a_channel_and_another_lets_go(lab):
    panel = explore(lab, repr(GROUPED)).locator(".primlab-window")
    channel = panel.locator('[data-key="dst 0,3,1,1 channel"]')
    channel.click()
    expect(panel.locator('[data-key="src 0,2,0,0"]')).to_be_visible()
    lab.page.mouse.move(0, 0)
    expect(panel.locator(".readout")).to_contain_text("dst[0, 3, 1, 1] reads src[0, 2:4, 1:4, 1:4]")
    channel.click()
    lab.wait_for_python("explorer.panels['window'].pinned", "None")
    expect(panel.locator('[data-key="src 0,0,0,0"]')).to_be_visible()


def test_sliders_move_over_a_real_image(lab):
    root = explore(lab, "'--conv mb1ic3ih224oc64kh7sh2ph3', panels='window', pin=(0, 63, 111, 50)")
    expect(root.locator(".readout")).to_contain_text("reads src[0, :, 219:224, 97:104]")
    expect_window(root, "oh", 108)
    slider(root, "oh").get_by_role("slider").press("ArrowLeft")
    expect_window(root, "oh", 107)


def test_the_tab_follows_the_primitive_and_the_controls_keep_a_draft(lab):
    root = explore(lab, "'--binary 2x3:2x3'")
    tab, line = root.get_by_role("tab", name="Window"), root.locator(".primlab-line input")
    expect(tab).to_have_count(0)
    lab.enter("--pool ic3ih4kh3")
    expect(root.locator(".primlab-window")).to_be_visible()
    type_in(root.locator(".primlab-option-kernel input"), "5")
    expect(root.locator(".primlab-error")).to_contain_text("must fit into its padded input")
    root.locator(".primlab-option-padding input").press("ArrowUp")
    expect(line).to_have_value("--pool ic3ih4oh2kh5ph1")
    expect(root.locator(".primlab-window")).to_contain_text("(4 + 1 + 1 - 5) // 1 + 1 = 2")
    lab.enter("--eltwise 2x3")
    expect(tab).to_have_count(0)
    expect(root.locator(".primlab-layout")).to_be_visible()


def test_pointing_outlasts_the_kernel(lab):
    root = explore(lab, repr(GROUPED))
    lab.saved_outputs("cache lines")
    lab.restart_kernel()
    root.locator('.primlab-window [data-key="dst 0,0,2,2"]').hover()
    expect(root.locator(".primlab-window .detail")).to_contain_text("dst[0, 0, 2, 2]")
    lab.saved_outputs("cache lines")
    lab.reload()
    expect(root.locator(".detail:visible")).to_contain_text("nChw8c")
