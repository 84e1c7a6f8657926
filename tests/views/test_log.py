import pytest

import primlab as pl
from primlab.views import log as log_view
from primlab.views import log_text
from tests.logs.made_up import CONVOLUTION, LAYER, MODEL, SLOW_MATMUL, line


@pytest.mark.parametrize(
    ("text", "headline"),
    [
        (MODEL, "62% of the time goes to slow reference code."),
        (LAYER, "47% of the time goes to reorders, which only copy data."),
        (line(CONVOLUTION), "No waste stands out: convolution itself takes 100% of the time."),
        (
            line(CONVOLUTION, 2) + line(CONVOLUTION, 1, "create:cache_miss"),
            "Creating primitives adds 50% to the time of running them.",
        ),
    ],
)
def test_the_headline_names_the_largest_waste(text, headline):
    assert f'"headline">{headline}<' in pl.read_verbose(text)._repr_html_()


def test_a_row_in_words():
    matmul, convolution, *_ = pl.read_verbose(MODEL).by()
    assert log_text.cells(matmul, "problem")[3:] == [
        "25.0 ms", "matmul +relu", "ref:any", "4x6:6x8", "f32 ab ba → ba"
    ]  # fmt: skip
    assert log_text.cells(convolution, "problem")[6] == "2x16x6x5:16x16x3x3"


def test_a_logs_text_stays_text():
    call = SLOW_MATMUL.replace("ref:any", '"><img>\x1b[2J').replace("4x6", "<img>")
    log = pl.read_verbose(line(call) + "onednn_verbose,<img>\nonednn_verbose,error,<img>")
    log.name = "<img>"
    tables = [log_view.table(log, by, 9) for by in ("shape", "implementation")]
    page = "".join([log._repr_html_(), log_view.detail(log, log.by()[0]), *tables])
    assert ("<img" in page, "&lt;img" in page, "\x1b" in repr(log)) == (False, True, False)
