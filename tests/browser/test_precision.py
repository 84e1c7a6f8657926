from playwright.sync_api import expect

QUESTION = "Which type can I afford?"


def test_answers_sets_each_types_time_against_its_error(lab):
    output = lab.run(
        "import primlab as pl\n"
        "explorer = pl.explore('--matmul 32x64:64x32', panels='answers layout')\n"
        "explorer.panels['answers'].max_ms = 600_000\nexplorer"
    )
    panel = output.locator(".primlab-answers")
    panel.get_by_role("button", name=QUESTION).click()
    expect(panel.locator(".primlab-status")).to_contain_text("timing")
    panel.get_by_role("button", name="Cancel", exact=True).click()
    expect(panel.locator(".primlab-status")).to_contain_text("Cancelled")
    lab.python("setattr(explorer.panels['answers'], 'max_ms', 5)")
    panel.get_by_role("button", name=QUESTION).click()
    expect(panel.locator("svg")).to_contain_text("int8 by channel")
    expect(panel).to_contain_text("made-up")
    expect(panel.locator("table")).to_contain_text("checked (emulated)")
    results = panel.locator(".primlab-results").first
    assert results.evaluate("el => el.scrollWidth <= el.clientWidth")
    assert results.bounding_box()["width"] <= panel.bounding_box()["width"]


def test_the_panel_names_an_outlier_of_the_users_data(lab):
    output = lab.run(
        "import numpy as np\nfrom primlab.widgets.results.answers import PrecisionPanel\n"
        "x, w = np.random.default_rng(0).normal(size=(2, 64, 64))\nx[:, 23] *= 50\n"
        "panel = PrecisionPanel('--matmul --impl=ref 64x64:64x64', {'src': x, 'wei': w})\n"
        "panel.max_ms = 5\npanel"
    )
    output.get_by_role("button", name=QUESTION).dblclick()
    expect(output).to_contain_text("activations' channels, channel 23 causes")
    expect(output.locator(".primlab-error")).to_have_count(0)
