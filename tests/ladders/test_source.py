import inspect
import textwrap
import traceback
from xml.etree import ElementTree

import pytest

import primlab as pl
from primlab.ladders.source import kernel_from, preamble, source_of

MATMUL = pl.parse("--matmul 2x3:3x4")


def test_a_rung_loses_the_lines_of_what_the_problem_lacks():
    plain = pl.ladder(MATMUL)["loop_order"]
    full = pl.ladder(MATMUL.replace(bia_dt="f32", post_ops="relu"))["loop_order"]
    assert [*inspect.signature(plain).parameters] == ["src", "wei", "dst"]
    assert [*inspect.signature(full).parameters] == ["src", "wei", "bia", "dst"]
    assert source_of(full).replace("bia, ", "").splitlines()[:-3] == source_of(plain).splitlines()


def test_a_rungs_source_gives_that_rung_again_so_nothing_is_compiled_twice():
    for rung in pl.ladder(MATMUL).values():
        assert kernel_from(source_of(rung), MATMUL) is rung


@pytest.mark.parametrize("indent", ["    ", "\N{NO-BREAK SPACE}" * 4])
def test_a_pasted_source_is_the_same_kernel(indent):
    clean = "@numba.njit\ndef mine(src, wei, dst):\n    dst[:] = 0\n"
    pasted = "".join(indent + line.replace("    ", indent) for line in clean.splitlines(True))
    assert kernel_from(pasted, MATMUL) is kernel_from(clean, MATMUL)


CLEAN = (
    "@njit\ndef one():\n    return 1\n\n@njit\ndef mine(src, wei, dst):\n    dst[0, 0] = one()\n"
)
INDENTED = textwrap.indent(CLEAN, "    ")


@pytest.mark.parametrize(
    ("pasted", "line"),
    [
        (INDENTED.replace("\n", "\r\n"), 7),
        (INDENTED.lstrip(), 7),
        (INDENTED.partition("\n")[2].lstrip(), 6),
        (f" {CLEAN}", 7),
        (f"# mine\n{INDENTED}", 8),
        (f"\N{BYTE ORDER MARK}{CLEAN}".replace("one(", "\N{ZERO WIDTH SPACE}one("), 7),
        (CLEAN.replace("\n\n", "\n\f\n"), 7),
        (f"```python\n{CLEAN}```\n", 8),
        (">>> " + CLEAN.replace("\n", "\n... "), 7),
    ],
)
def test_what_pasting_brings_is_dropped_and_the_lines_keep_their_numbers(pasted, line):
    (found,) = pl.trace(MATMUL, kernel_from(pasted, MATMUL)).lines
    assert (found.number, found.text) == (line, "    dst[0, 0] = one()")


def test_a_real_slip_of_indentation_is_not_guessed_at():
    with pytest.raises(IndentationError) as caught:
        kernel_from("def mine(dst):\n        def inner(): pass\n    dst[0] = 1\n", MATMUL)
    assert caught.value.lineno == 3


def test_an_edit_takes_the_constants_of_each_problem():
    source = "def helper():\n    return 1\n\ndef mine():\n    return STRIDE\n"
    strides = [kernel_from(source, pl.parse(f"--pool ic1ih8kh2sh{s}"))() for s in (2, 3)]
    assert strides == [(2, 2), (3, 3)]


def test_a_problem_without_a_ladder_still_has_the_imports():
    assert "njit" in preamble(pl.parse("--eltwise --alg=relu 3"))


def test_an_error_points_at_the_line_as_it_was_typed():
    with pytest.raises(ZeroDivisionError) as caught:
        kernel_from("def mine():\n    return 1 / 0\n", MATMUL)()
    frame = traceback.extract_tb(caught.tb)[-1]
    assert (frame.lineno, frame.line) == (2, "return 1 / 0")


def test_source_without_a_function_is_refused():
    with pytest.raises(pl.InvalidArguments, match="no function"):
        kernel_from("x = 1", MATMUL)


def test_a_ladder_shows_each_idea_and_source_as_text():
    ladder = pl.ladder('--pool ic1ih4kh2n"<b>"')
    page = ElementTree.fromstring(ladder._repr_html_().partition("</style>")[2])
    assert [own.text for own in page.iter("pre")][:-1] == [*map(source_of, ladder.values())]
    assert "Padded rows: " in "".join(page.itertext())
    assert page.find(".//b") is None
