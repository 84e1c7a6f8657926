import json
import re

import pytest
from playwright.sync_api import expect

LINE = "--binary --attr-post-ops=relu 2x16x14x14:1x16x1x1"


@pytest.fixture
def explorer(lab):
    output = lab.run(
        f"import primlab as pl\nexplorer = pl.explore({LINE!r}, panels=['answers', 'throughput'])\n"
        "for panel in explorer.panels.values(): panel.max_ms = 5\nexplorer"
    )
    expect(output.locator(".primlab-throughput .primlab-status")).to_contain_text("Run checks")
    return output


def test_a_sweep_is_plotted_downloaded_and_marked_stale(lab, explorer):
    panel = explorer.locator(".primlab-throughput")
    panel.get_by_label("at", exact=True).fill("8..24:8")
    panel.get_by_role("button", name="Sweep").click()
    expect(panel.locator("svg")).to_contain_text(re.compile(r"c \(a band.*cpu \(simd.*numpy", re.S))
    with lab.page.expect_download() as download:
        panel.get_by_role("link", name="JSON").click()
    assert len(json.loads(download.value.path().read_bytes())["rows"]) == 6
    lab.enter("--matmul 32x32:32x32")
    expect(panel.locator(".primlab-status")).to_contain_text("Stale")
    panel.get_by_label("plot", exact=True).select_option("roofline")
    expect(panel.locator("svg")).to_contain_text("f32 peak")
    expect(panel.locator(".primlab-status")).to_contain_text("Stale")


def test_the_controls_work_during_a_run_until_it_is_cancelled(lab, explorer):
    lab.python("setattr(explorer.panels['throughput'], 'max_ms', 600_000)")
    panel = explorer.locator(".primlab-throughput")
    panel.locator(".primlab-run").click()
    expect(panel.locator(".primlab-status")).to_contain_text("timing")
    expect(panel.locator(".primlab-run")).to_be_disabled()
    lab.enter("--matmul 32x32:32x32")
    expect(panel.get_by_label("over")).to_have_value("dim m")
    panel.get_by_role("button", name="Cancel").press("Enter")
    expect(panel.locator(".primlab-status")).to_contain_text("Cancelled")
    expect(panel.locator(".primlab-run")).to_be_enabled()


def test_each_question_is_answered(explorer):
    panel = explorer.locator(".primlab-answers")
    for question, variant in ("channels-last", "with reorders"), ("fusing", "unfused"):
        panel.get_by_role("button", name=f"Does {question} help?").click()
        expect(panel.locator("svg")).to_contain_text(variant)
        expect(panel).to_contain_text("primlab's own cpu kernels (simd")
