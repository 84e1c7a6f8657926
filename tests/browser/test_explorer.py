import re

import pytest
from playwright.sync_api import expect

BINARY = "--binary --stag=aBx8b:any --alg=mul --attr-post-ops=relu 8x22x46x34:1x22x1x1"
MATMUL = "--matmul --wtag=ba --attr-post-ops=sum 256x768:768x3072"


class Page:
    """The parts of the explorer that the first notebook opens."""

    def __init__(self, lab):
        self.root = lab.run()
        self.line = self.root.locator(".primlab-line input")
        self.layout = self.root.locator(".primlab-layout")
        self.broadcast = self.root.locator(".primlab-broadcast")
        expect(self.layout).to_contain_text("c pads 17 to 24")


@pytest.fixture
def page(lab):
    return Page(lab)


def cell(panel, key):
    return panel.locator(f'[data-key="{key}"]')


def messages_to_the_kernel(lab):
    """Starts counting them. Gives a function that reads the count."""
    lab.page.evaluate("""() => {
        window.sent = 0;
        jupyterapp.shell.currentWidget.sessionContext.session.kernel.anyMessage.connect(
            (_, { direction, msg }) => {
                window.sent += direction == "send" && msg.header.msg_type == "comm_msg";
            });
    }""")
    return lambda: lab.page.evaluate("window.sent")


def test_from_a_line_to_its_pictures_and_its_plot(lab, page):
    throughput = page.root.locator(".primlab-throughput")
    for line, layout, mask, size in (
        (
            BINARY,
            "c pads 22 to 24",
            "src1: 1x22x1x1 varies along c, so its mask is 2",
            "8x22x46x34",
        ),
        (MATMUL, "src: 256x768 f32", "varies along k, n, so its mask is 3", "768x3072"),
    ):
        lab.enter(line)
        lab.open_tab("Layout")
        expect(page.layout).to_contain_text(layout)
        assert page.layout.locator(".padding[data-key]").first.is_visible() == (line is BINARY)
        lab.open_tab("Broadcast")
        expect(page.broadcast.locator(".heading")).to_contain_text(mask)
        expect(page.broadcast.locator(".heading")).to_be_visible()
        page.root.locator(".primlab-run").click()
        expect(throughput).to_contain_text(size)
        expect(throughput).to_contain_text("simd")
        expect(throughput.locator("svg, img").first).to_be_visible()
        expect(page.root.locator(".primlab-run")).to_be_enabled()
        expect(page.root.locator(".primlab-error")).to_have_count(0)


def test_hover_stays_in_the_browser_and_a_pin_reaches_python(lab, page):
    sent, readout = messages_to_the_kernel(lab), page.layout.locator(".readout")
    cell(page.layout, "0,10,2,3").first.hover()
    expect(readout).to_contain_text("0·480 + 1·160 + 2·32 + 3·8 + 2·1 = 250")
    expect(cell(page.layout, "0,10,2,3").last).to_have_attribute("data-lit", "self")
    cell(page.layout, "0,20,0,0").last.hover()
    expect(readout).to_contain_text("(n=0, c=20, h=0, w=0) is padding")
    expect(page.layout.locator("[data-lit]")).to_have_count(2)
    lab.open_tab("Broadcast")
    cell(page.broadcast, "src1 0,2,0,0").hover()
    expect(page.broadcast.locator('[data-lit="linked"]')).to_have_count(2 * 5 * 4)
    expect(page.broadcast.locator(".readout")).to_contain_text("dst[:, 2, :, :]")
    assert sent() == 1  # the change of tab

    cell(page.broadcast, "dst 1,0,4,3").click()
    page.line.hover()
    expect(page.broadcast.locator(".readout")).to_contain_text("reads src1[0, 0, 0, 0]")
    lab.wait_for_python("explorer.panels['broadcast'].pinned", "('dst', (1, 0, 4, 3))")

    lab.enter("--matmul 3x5:5x4")
    cell(page.broadcast, "dst 2,3").hover()
    for factor in "src 2,", "wei ":
        expect(page.broadcast.locator(f'[data-lit][data-key^="{factor}"]')).to_have_count(5)


def test_controls_errors_copying_and_the_keyboard(lab, page):
    page.root.locator(".primlab-option-stag select").first.select_option("aBx16b")
    expect(page.layout).to_contain_text("c pads 17 to 32")
    page.root.locator(".primlab-problem .primlab-option-post_ops select").last.select_option("sum")
    expect(page.line).to_have_value(re.compile(r"aBx16b:any .*=relu\+sum "))
    good = page.line.input_value()

    lab.enter("--binary --stag=<i>x</i> 2:2")
    expect(page.root.locator(".primlab-error")).to_contain_text("<i>x</i>")
    expect(page.layout).to_contain_text("c pads 17 to 32")
    lab.enter(good)
    expect(page.root.locator(".primlab-error")).to_have_count(0)
    page.root.get_by_role("button", name="line", exact=True).click()
    expect(page.root.locator(".primlab-copy")).to_contain_text("copied")
    assert lab.page.evaluate("navigator.clipboard.readText()") == good

    lab.enter("--binary 2x3:1x3")
    expect(page.layout.locator(".readout")).to_contain_text("(n=1, c=2)")
    page.layout.get_by_role("group", name="Logical view").focus()
    for key in "ArrowUp", "ArrowLeft", "Enter":
        lab.page.keyboard.press(key)
    lab.wait_for_python("explorer.panels['layout'].pinned", "(0, 1)")
    lab.open_tab("Broadcast")
    expect(page.broadcast.get_by_text("click to toggle")).to_be_visible()
    page.broadcast.get_by_role("button", name="vary along n").press("Enter")
    expect(page.line).to_have_value("--binary 2x3:2x3")
    expect(page.broadcast.locator('[aria-pressed="true"]:focus')).to_have_count(1)


def test_a_pasted_command_keeps_its_comment_and_its_continued_line(lab, page):
    command = "# the last layer\r\n$ ./benchdnn --matmul \\\n  --wtag=ba 4x5:5x6\n"
    lab.page.evaluate("text => navigator.clipboard.writeText(text)", command)
    for key in "ControlOrMeta+a", "ControlOrMeta+v", "Enter":
        page.line.press(key)
    expect(page.line).to_have_value("--matmul --wtag=ba 4x5:5x6")


def test_rapid_edits_draw_only_the_last(lab, page):
    lab.python("explorer.panels['layout'].view.observe((drawn := []).append, 'scene')")
    page.line.evaluate("""field => {
        for (let c = 20; c <= 60; c++) {
            field.value = `--eltwise --tag=aBx8b 1x${c}x2x2`;
            field.dispatchEvent(new Event("change", { bubbles: true }));
        }
    }""")
    expect(page.layout).to_contain_text("c pads 60 to 64")
    expect(page.line).to_have_value(re.compile("1x60x2x2"))
    assert int(lab.python("len(drawn)")) <= 2  # the first is under way before the rest are made


def test_a_panel_alone_is_enlarged_and_follows_the_theme(lab):
    md = "pl.MemoryDesc((32, 32, 3, 3), 's8', 'OIhw4i16o4i')"
    panel = lab.run(f"import primlab as pl; pl.explore({md}, zoom=1.5, pin=(17, 5, 2, 2))")
    expect(panel.locator(".readout")).to_contain_text("(o=17, i=5, h=2, w=2)")
    assert cell(panel, "17,5,2,2").first.bounding_box()["height"] > 19
    label = panel.locator("text.mono").first
    expect(label).to_have_css("fill", "rgb(0, 0, 0)")
    lab.set_theme("Dark")
    expect(label).to_have_css("fill", "rgb(255, 255, 255)")
    lab.set_theme("Light")


def test_nothing_overflows_a_1280_pixel_window(lab, page):
    clipped = """root => [...root.querySelectorAll(".widget-box, .widget-tab-contents")]
        .filter(box => box.scrollWidth > box.clientWidth + 1 && box.clientWidth)
        .map(box => box.className)"""
    page.root.locator(".primlab-preset select").select_option("Llama 2 7B: int4 projection")
    expect(page.layout).to_contain_text("1x4096")
    for _ in "with the file browser", "without":
        for tab in "Broadcast", "Layout":
            lab.open_tab(tab)
            assert page.root.evaluate(clipped) == []
        run, forget = (page.root.get_by_role("button", name=name) for name in ("Run", "Forget"))
        assert run.bounding_box()["y"] == forget.bounding_box()["y"]
        lab.command("application:toggle-left-area")


def type_into(field, text):
    field.press("ControlOrMeta+a")
    field.press_sequentially(text)


def test_a_size_is_read_as_typed_and_may_pass_through_one(lab, page):
    size = page.root.locator(".primlab-problem").get_by_label("c", exact=True)
    for typed in "2.5", "2,5":
        type_into(size, f"{typed}\n")
        expect(page.root.locator(".primlab-error")).to_contain_text(f"not '{typed}'")
        expect(size).to_have_value(typed)
        expect(page.line).to_have_value(re.compile(" 2x17x5x4:1x17x1x1"))
    for typed in "1", "17":
        type_into(size, f"{typed}\n")
        expect(page.line).to_have_value(re.compile(f" 2x{typed}x5x4:1x{typed}x1x1"))
    size.press("ArrowUp")
    expect(page.line).to_have_value(re.compile(" 2x18x5x4:1x18x1x1"))
    box = size.bounding_box()
    size.hover()
    lab.page.mouse.click(box["x"] + box["width"] - 6, box["y"] + box["height"] - 5)
    expect(page.line).to_have_value(re.compile(" 2x17x5x4:1x17x1x1"))
    lab.open_tab("Broadcast")
    type_into(page.broadcast.get_by_label("mask", exact=True), "1.2\n")
    expect(page.broadcast.locator(".primlab-error")).to_contain_text("mask is a whole number")


def test_copy_takes_what_was_just_typed(lab, page):
    copy = page.root.locator(".primlab-copy button").first
    size = page.root.locator(".primlab-problem").get_by_label("c", exact=True)
    for field, typed, label, copied in (
        (page.line, "--eltwise 3x5", "copied", "3x5"),
        (size, "9", "copied", "3x9"),
        (page.line, "--eltwise 4y4", "refused", "3x9"),
    ):
        type_into(field, typed)
        copy.click()
        expect(copy).to_have_text(label)
        assert lab.page.evaluate("navigator.clipboard.readText()").endswith(f" {copied}")
        expect(copy).to_have_text("line")


def test_a_line_too_long_for_its_field_is_shown_whole(lab, page):
    whole = page.root.locator(".primlab-whole-line")
    expect(whole).to_be_hidden()
    page.root.locator(".primlab-preset select").select_option("Llama 2 7B: int4 projection")
    expect(page.layout).to_contain_text("1x4096")
    expect(page.line).to_have_value(re.compile("1x4096"))  # it comes in a message of its own
    assert page.line.evaluate("field => field.scrollWidth > field.clientWidth")
    expect(whole).to_have_text(page.line.input_value())
    expect(whole.locator("span").last).to_be_in_viewport(ratio=1)


def test_a_memory_keeps_its_values_through_another_type(lab):
    memory = "pl.Memory.from_numpy(np.float32([[0.5, 300], [7, 8]]))"
    panel = lab.run(f"import numpy as np, primlab as pl; pl.explore({memory})")
    for dtype, shown in ("s8", "127"), ("f32", "300"):
        panel.get_by_label("type", exact=True).select_option(dtype)
        expect(panel.locator(".heading")).to_contain_text(dtype)
        expect(panel.locator("text", has_text=shown).first).to_be_visible()


def test_a_warning_about_a_line_stands_under_it_until_the_next_edit(lab, page):
    notes = page.root.locator(".primlab-notes")
    lab.enter("--binary 3x3x3:3")
    expect(notes).to_contain_text("for NumPy's meaning write 3x3x3:1x1x3")
    expect(notes).to_be_visible()
    lab.enter("--binary 3x3x3:1x1x3")
    expect(notes).to_be_hidden()
