"""Saved pages, opened from a file with the network off; and the Save button."""

import io

import numba
import pytest
from PIL import Image
from playwright.sync_api import expect

import primlab as pl
from tests.browser.lab import press
from tests.interop.verbose.made_up import MODEL
from tests.measure.made_up import row
from tests.measure.made_up_profiles import blocks
from tests.widgets.test_saving import HOSTILE, show_results

TAGS = ["nchw", "nhwc", "nChw8c"]


@pytest.fixture
def opened(lab, tmp_path):
    """Saves something, and gives its page. That may fetch nothing and fail in nothing."""
    contexts, complaints = [], []

    def save_and_open(subject, has_scripts=True, **options):
        subject.save(path := tmp_path / "lesson.html", **options)
        assert path.stat().st_size < 1e6
        browser = lab.page.context.browser
        contexts.append(browser.new_context(offline=True, java_script_enabled=has_scripts))
        page = contexts[-1].new_page()
        for event in "pageerror", "console", "dialog":
            page.on(event, lambda what: complaints.append(what))
        page.on("request", lambda own: own.url == path.as_uri() or complaints.append(own.url))
        page.goto(path.as_uri())
        if has_scripts:
            expect(page.locator("[data-part]")).to_have_count(0)
        return page

    yield save_and_open
    for context in contexts:
        context.close()
    assert complaints == []


def test_hover_pins_variants_tabs_and_results(opened):
    explorer = pl.explore("--binary --attr-post-ops=relu 1x10x3x2:1x10x1x1")
    show_results(explorer.panels["throughput"], row(str(explorer.value), 1e-3, engine="mine"))
    page = opened(explorer, variants=TAGS)
    cell, readout = page.locator('[data-key="0,9,1,0"]'), page.locator(".readout")
    cell.first.hover()
    expect(page.locator('[data-lit="self"]')).to_have_count(2)  # in both views
    expect(readout).to_contain_text("= 56")
    cell.first.click()
    for tag, offset in ("nhwc", 29), ("nChw8c", 65):
        press(page, tag)
        expect(readout).to_contain_text(f"= {offset}")
        expect(readout).to_have_attribute("data-hint", "pinned")
    press(page, "src1")
    expect(page.locator(".heading")).to_contain_text("src1: 1x10x1x1")

    press(page, "Broadcast")
    press(page, "nchw")  # which keeps the tab
    page.locator('[data-key="src1 0,1,0,0"]').hover()
    expect(readout).to_contain_text("dst[0, 1, :, :]")
    expect(page.locator('[data-lit="linked"]')).to_have_count(6)
    for tab in "Post-ops and types", "Dispatch", "Kernel":
        press(page, tab)
        expect(page.locator(".primlab-picture svg").first).to_be_visible()
        assert "click" not in page.locator("main").inner_text().lower()
        expect(page.locator("[data-action]")).to_have_count(0)
    expect(page.locator(".primlab-results svg")).to_contain_text("mine")


def test_the_window_follows_the_pointer_and_the_keys(opened):
    page = opened(pl.explore("--conv mb1ic16ih14oc16kh3ph1"), variants=TAGS)
    page.locator('[data-key="dst 0,0,0,0"]').hover()
    expect(page.locator(".readout")).to_contain_text("src[0, :, 0:2, 0:2]")
    expect(page.locator(".detail")).to_contain_text("nhwc (in use): 4 lines")
    page.locator('svg:has([data-key="dst 0,0,0,0"])').press("ArrowRight")
    expect(page.locator(".detail")).to_contain_text("nhwc (in use): 6 lines")


def test_names_stay_text(opened):
    explorer = pl.explore(pl.Eltwise((2, 3), name="</script><b>x"), panels="layout throughput")
    show_results(explorer.panels["throughput"], row("--eltwise 2x3", 1e-3, engine=HOSTILE))
    page = opened(explorer, variants={HOSTILE: "ba", "__proto__": "ab"})
    press(page, HOSTILE)
    expect(page.locator(".part > code")).to_contain_text("</script><b>x")
    expect(page.locator(".primlab-results table")).to_contain_text(HOSTILE)
    expect(page.locator("img")).to_have_count(0)


def test_with_no_script_the_first_picture_shows(opened):
    page = opened(pl.explore("--eltwise 2x3"), has_scripts=False, variants=["ba"])
    expect(page.locator('[data-key="1,2"]').first).to_be_visible()


def test_a_trace_plays(opened):
    @numba.njit
    def by_columns(src, dst):
        for j in range(src.shape[1]):
            for i in range(src.shape[0]):
                dst[i, j] = src[i, j]

    page = opened(pl.trace("--reorder --stag=ab --dtag=ab 40x40", by_columns, cache=(512, 4, 64)))
    press(page, "Step")
    expect(page.locator(".readout")).to_contain_text("Access 1 of 3,200: load of src")
    page.get_by_label("Speed").select_option("100000")
    press(page, "Play")
    expect(page.locator(".readout")).to_contain_text("Access 3,200 of 3,200")


def test_the_rows_of_a_log_and_a_profile_open(opened):
    page = opened(pl.explore(MODEL))
    page.locator('tr[data-action="row:1"]').click()
    press(page, "wei")
    expect(page.locator(".heading").last).to_contain_text("wei: 16x16x3x3")
    expect(page.locator('[aria-selected="true"]')).to_contain_text("convolution")

    page = opened(pl.explore(blocks()))
    press(page, "by op")
    page.locator('circle[data-action="row:1"]').press("Enter")
    expect(page.locator(".note code")).to_contain_text("--eltwise")


def test_a_graph_has_a_button_for_each_partition(opened):
    panel = pl.explore(panels="graph")
    panel.policy = "one-op-each"
    page = opened(panel)
    press(page, "partition 3")
    expect(page.locator(".chosen")).to_contain_text("--softmax")


def test_the_save_buttons_download(lab):
    output = lab.run('import primlab as pl\npl.explore("--binary 2x3:1x3")')

    def downloaded(button):
        with lab.page.expect_download() as waiting:
            button.click()
        return waiting.value.suggested_filename, waiting.value.path().read_bytes()

    name, content = downloaded(output.locator(".primlab-top").get_by_role("button", name="Save"))
    assert (name, content[:15]) == ("primlab-explorer.html", b"<!doctype html>")
    expect(output.locator(".primlab-throughput .primlab-save")).to_be_hidden()
    layout = output.locator(".primlab-layout")
    press(layout, "Save")
    name, content = downloaded(layout.get_by_role("button", name="PDF"))
    assert (name, content[:5]) == ("primlab-layout.pdf", b"%PDF-")
    layout.get_by_label("bare grid").check()
    name, content = downloaded(layout.get_by_role("button", name="PNG"))
    assert (name, Image.open(io.BytesIO(content)).format) == ("primlab-layout-grid.png", "PNG")
