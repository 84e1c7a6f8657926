"""The Post-ops, Dispatch and Kernel panels."""

from playwright.sync_api import expect

LINE = "--binary --stag=aBx8b:any --alg=mul --attr-post-ops=relu+tanh 2x17x5x4:1x17x1x1"


def test_from_one_element_to_the_assembly(lab):
    root = lab.run(f"import primlab as pl\nexplorer = pl.explore({LINE!r})\nexplorer")
    line = root.locator(".primlab-line input")

    lab.open_tab("Post-ops and types")
    panel = root.locator(".primlab-post-ops")
    panel.locator('[data-key="step 3"]').hover()
    expect(panel.locator(".readout")).to_contain_text("x if x > 0 else alpha * x")
    panel.get_by_role("button", name="↓").first.click()
    expect(line).to_have_value(LINE.replace("relu+tanh", "tanh+relu"))
    panel.get_by_role("button", name="s8", exact=True).press("Enter")
    expect(panel).to_contain_text("saturate to s8")
    dot = panel.get_by_role("group", name="The error of s8").locator("[data-key]").last
    index = tuple(map(int, dot.get_attribute("data-key").split(",")))
    dot.click()
    lab.wait_for_python("explorer.panels['post-ops'].value.index", repr(index))

    lab.open_tab("Kernel")
    panel = root.locator(".primlab-kernel")
    panel.locator('[data-key="loop 0 1"]').hover()
    expect(panel.locator(".readout")).to_contain_text("dst moves 160")
    panel.get_by_role("button", name="Show assembly").click()
    expect(panel.locator(".primlab-assembly b").first).to_be_attached()

    lab.open_tab("Dispatch")
    panel = root.locator(".primlab-dispatch")
    panel.locator('[data-key="query broadcast_dims"]').hover()
    expect(panel.locator(".readout")).to_contain_text("the opposite of a mask")
    panel.get_by_label("use", exact=True).select_option("ref")
    expect(panel.locator(".heading")).to_have_text("ref takes this binary on cpu")
    expect(root.locator(".primlab-error")).to_have_count(0)
