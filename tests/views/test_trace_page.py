"""The picture of a trace, as it stands without script."""

import base64
import io
import json
import re

import numpy as np
import pytest
from PIL import Image

import primlab as pl
from primlab.views.trace.findings import findings
from primlab.views.trace.maps import COLOURS
from primlab.views.trace.page import page_of, picture_of
from primlab.widgets.kernel.trace import TracePlayer
from tests.tracing.walks import by_columns, by_rows

L1 = 32768, 8, 64


def images(trace):
    found = re.findall(r"image/png;base64,([^\"]*)", trace._repr_html_())
    return [np.array(Image.open(io.BytesIO(base64.b64decode(each)))) for each in found]


def test_a_stride_of_4096_bytes_is_explained():
    words = findings(pl.trace("--reorder --stag=ab --dtag=ba 16x1024", by_columns, cache=L1))
    assert "src misses on 100%" in words
    assert "1,024 cache lines are fetched 16,384 times" in words
    assert "4,096 bytes at a step" in words
    assert "only 1 of the 64 sets, with room for 8" in words
    assert "No cache line is fetched twice" in findings(pl.trace("--eltwise 4x64", by_rows))


def test_a_small_tensor_is_drawn_cell_by_cell_with_the_caches_own_lines():
    markup = pl.trace("--eltwise 4x16", by_rows, cache=(1024, 2, 32))._repr_html_()
    assert markup.count('class="miss" data-key') == 8 * 2 * 2  # two views of two tensors
    assert markup.count('class="hit" data-key') == 56 * 2 * 2
    assert "32-byte line" in markup


def test_a_large_tensor_shows_where_its_lines_start():
    trace = pl.trace("--reorder --stag=ab --dtag=ba 32x48", by_rows, cache=L1)
    src, _, dst, _ = ((image == COLOURS["miss"]).all(axis=-1) for image in images(trace))
    rows, columns = np.indices((32, 48))
    assert (src == (columns % 16 == 0)).all()
    assert (dst == (rows % 16 == 0)).all()


def flat(src, dst):
    for at in range(dst.size):
        dst.flat[at] = 0


@pytest.mark.parametrize(
    "line",
    [
        "--reorder --stag=abcd --dtag=aBcd8b 1x3x2x2",
        "--reorder --stag=abcd --dtag=aBcd16b 2x20x6x6",
        "--reorder --sdt=f32 --ddt=s4 8x8",
        "--reorder --strides=70x1:70x1 30x64",
        "--eltwise --dt=bf16 5000",
        "--eltwise 1x1",
        "--eltwise 0x4",
    ],
)
def test_any_layout_is_drawn(line):
    page = page_of(trace := pl.trace(line, flat))
    assert f">{trace.accesses['dst']:,}<" in page.markup
    assert f">{trace.accesses['dst']:,}<" in picture_of(trace).to_svg()
    assert len(json.dumps(page.data)) < 10_000  # regular walks pack into next to nothing


def test_source_stays_text_and_the_widget_saves_the_counts():
    def mine(src, dst):
        dst[0, 0] = src[0, 0]  # <img src=x>

    player = TracePlayer(pl.trace("--eltwise 2x2", mine))
    assert "# &lt;img src=x&gt;" in player.to_html()
    assert re.search(r"src +1 +1", repr(player))
    player.show(None)
    assert not player.to_html()
    player.close()
