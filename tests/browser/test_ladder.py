import json
import re

import pytest
from playwright.sync_api import expect

from tests.browser.lab import press

LINE = "--eltwise --alg=relu 2x3"
MATMUL = "--matmul 24x16:16x32"
LADDER = "explorer.panels['kernel'].ladder"
SUM = "total += src[i, k] * wei[k, j]"


@pytest.fixture
def panel(lab):
    lab.page.evaluate("localStorage.clear()")
    output = lab.run(f"import primlab as pl\nexplorer = pl.explore({MATMUL!r})\nexplorer")
    lab.open_tab("Kernel")
    output.get_by_role("button", name="Ladder").click()
    panel = output.locator(".primlab-ladder")
    expect(editor(panel)).to_have_value(re.compile("def naive"))
    lab.python(f"setattr({LADDER}, 'max_ms', 5)")
    return panel


def editor(panel):
    return panel.get_by_label("kernel source")


def select(panel, text):
    editor(panel).evaluate(
        """(field, text) => {
            const at = field.value.indexOf(text);
            field.focus();
            field.setSelectionRange(at, at + text.length);
        }""",
        text,
    )


def test_an_edit_is_typed_undone_kept_saved_and_copied(lab, panel):
    field, keys = editor(panel), lab.page.keyboard
    shipped = field.input_value()
    expect(panel.locator(".def")).to_have_text("naive")
    field.click()
    keys.press("Control+End")
    keys.press("Tab")
    keys.type("if M:\ndd = 0\n")  # in JupyterLab, dd deletes a cell
    keys.press("Backspace")
    keys.type("b = '<b>'")
    edited = f"{shipped}    if M:\n        dd = 0\n    b = '<b>'"
    expect(field).to_have_value(edited)
    keys.press("Shift+Tab")
    expect(field).to_have_value(edited.replace("    b =", "b ="))
    keys.press("Control+z")
    expect(field).to_have_value(edited)

    press(panel, "tiling")
    expect(field).to_have_value(re.compile("def tiling"))
    press(panel, "naive (edited)")
    lab.enter(LINE)
    expect(panel).to_contain_text("No cpu ladder covers --eltwise")
    expect(field).to_be_hidden()
    press(panel, "Go to that problem")
    expect(field).to_be_visible()
    expect(lab.output.locator(".primlab-line input")).to_have_value(re.compile("--binary"))
    lab.open_tab("Layout")
    lab.enter("--matmul 8x8:8x8")
    assert "b = &#x27;&lt;b&gt;&#x27;" in json.dumps(lab.saved_outputs("dd = 0\\n"))
    lab.open_tab("Kernel")
    expect(field).to_have_value(edited)

    press(panel, "Restore the rung")
    expect(field).to_have_value(shipped)
    press(panel, "Bring back my edit")
    expect(field).to_have_value(edited)
    press(panel, "cell")
    expect(panel.get_by_role("button", name="copied")).to_be_visible()
    assert edited in lab.page.evaluate("navigator.clipboard.readText()")
    assert lab.python(f"{LADDER}.value") == "None"

    field.press("Control+End")
    keys.type(" # last")
    for typed in "# new", "# newer":  # typing in a new editor overwrites no earlier edit
        lab.run("explorer = pl.explore('--matmul 4x4:4x4', panels='kernel')\nexplorer")
        lab.output.get_by_role("button", name="Ladder").click()
        expect(field).to_have_value(shipped)
        field.fill(typed)
    for earlier in "# new", f"{edited} # last":
        press(panel, "Bring back my edit")
        expect(field).to_have_value(earlier)


def test_a_kernel_is_broken_mended_raced_and_traced(lab, panel):
    alert, keys = panel.get_by_role("alert"), lab.page.keyboard
    lines = editor(panel).input_value().split("\n")
    number = next(n for n, line in enumerate(lines, 1) if SUM in line)
    last = SUM
    for text, message in {
        "total += src[i, k] ** * 2": "SyntaxError",
        "total += src[i, k / 2]": "cannot be an array and its index",
        "total += src[i, k + 1]": "index 16 is out of bounds for axis 1",
    }.items():
        select(panel, last)
        keys.type(last := text)
        keys.press("Shift+Enter")
        expect(alert).to_contain_text(re.compile(f"line {number} .*{message}"))
        expect(panel.locator(f'.mark[data-line="{number}"]')).to_be_visible()
        expect(panel.locator(".primlab-run")).to_be_enabled()

    select(panel, last)
    keys.type(last := "while k < K: dst[i, j] += 1")
    press(panel, "Run")
    expect(panel.locator(".primlab-status")).to_contain_text(re.compile(r"run.* ([3-9]|\d\d+) s"))
    press(panel, "Cancel")
    expect(panel.locator(".primlab-status")).to_contain_text("Cancelled")

    select(panel, last)
    keys.type("total += wei[k, j] * src[i, k]")
    press(panel, "Run")
    expect(panel.locator("svg").first).to_contain_text("your naive", timeout=180_000)
    assert lab.python(f"{{row.status for row in {LADDER}.value}}") == "{'checked'}"

    lab.enter("--matmul 256x256:256x256")
    expect(panel.locator(".primlab-status")).to_contain_text("Stale")
    press(panel, "Trace")
    expect(panel).to_contain_text("too large to trace")
    expect(panel.locator(".primlab-trace")).to_contain_text("wei[k, j] * src[i, k]")
