"""Playing, stepping and scrubbing a trace."""

from playwright.sync_api import expect

from tests.browser.lab import press

COLUMNS = """
import numba, primlab as pl

@numba.njit
def by_columns(src, dst):
    for j in range(src.shape[1]):
        for i in range(src.shape[0]):
            value = src[i, j]
            dst[i, j] = value

trace = pl.trace("--reorder --stag=ab --dtag=ba {}", by_columns, cache={})
trace
"""
TRANSPOSE = """
import primlab as pl
from numba import cuda, float32

@pl.launch(grid=1, block=(32, 32))
@cuda.jit
def through_shared(src, dst):
    tile = cuda.shared.array((32, 32), float32)
    x, y = cuda.grid(2)
    tile[y, x] = src[x, y]
    cuda.syncthreads()
    dst[y, x] = tile[x, y]

pl.trace("--reorder --stag=ab --dtag=ab 32x32", through_shared)
"""


def shown(lab, code):
    root = lab.run(code).locator(".primlab-trace[data-position]")
    expect(root).to_be_visible()
    return root


def scrub(root, position):
    root.get_by_role("slider").fill(str(position))
    expect(root).to_have_attribute("data-position", str(position))


def totals(root):
    return root.locator(".totals td.count")


def test_step_scrub_and_play(lab):
    root = shown(lab, COLUMNS.format("8x16", (256, 2, 64)))
    readout, lit = root.locator(".readout"), root.locator(".listing tr[aria-current]")
    expect(totals(root)).to_have_text(["128", "128", "128", "8"])
    press(root, "Step")
    expect(readout).to_contain_text("Access 1 of 256: load of src[n=0, c=0]")
    expect(readout).to_contain_text("MISS")
    expect(lit).to_contain_text("value = src[i, j]")
    expect(root.locator("rect.miss")).to_have_count(2)  # in both views
    expect(root.locator("rect.fetched")).to_have_count(30)
    press(root, "Step")
    expect(lit).to_contain_text("dst[i, j] = value")
    scrub(root, 20)
    expect(readout).to_contain_text("store to dst[n=1, c=1]\nhit")
    expect(totals(root)).to_have_text(["10", "10", "10", "1"])
    press(root, "Back")
    expect(totals(root)).to_have_text(["10", "10", "9", "1"])
    press(root, "Next miss")
    expect(root).to_have_attribute("data-position", "21")
    root.get_by_label("Speed").select_option("1000")
    press(root, "Play")
    expect(root).to_have_attribute("data-position", "256")
    expect(totals(root)).to_have_text(["128", "128", "128", "8"])


def test_a_million_accesses_play_without_a_kernel(lab):
    root = shown(lab, COLUMNS.format("512x1024", (32768, 8, 64)))
    expect(root).to_contain_text("4,096 bytes at a step")
    lab.restart_kernel()
    scrub(root, 1025)
    expect(root.locator(".readout")).to_contain_text("load of src[n=0, c=1]\nMISS")
    expect(totals(root)).to_have_text(["513", "513", "512", "32"])
    press(root, "Play")
    expect(root).not_to_have_attribute("data-position", "1025")
    scrub(root, 1 << 20)
    expect(totals(root)).to_have_text(["524,288", "524,288", "524,288", "32,768"])
    assert "data:image/png" in str(lab.saved_outputs("32,768"))


def test_a_warps_sectors_and_banks(lab):
    root = shown(lab, TRANSPOSE)
    readout, request = root.locator(".readout"), root.locator(".request")
    press(root, "Step")
    expect(readout).to_contain_text("warp 0: load of src by 32 threads\nSCATTERED: 32 sectors")
    expect(request.locator("rect.fetched")).to_have_count(32)
    scrub(root, 33)
    expect(readout).to_contain_text("no bank conflict")
    press(root, "Next costly")
    expect(readout).to_contain_text("BANK CONFLICT")
    expect(request.locator("rect.miss")).to_have_count(32)
    expect(root.locator(".listing tr[aria-current]")).to_contain_text("tile[x, y]")
