import functools
import itertools
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import primlab as pl
from primlab.course import EXERCISES, check

SOLUTIONS = Path(__file__).parents[2] / "notebooks" / "solutions.ipynb"


def copy_in(order, share=1):
    def copy(src, dst):
        sizes = {"c": 16 // share, "h": 4, "w": 6}
        for index in itertools.product(*(range(sizes[axis]) for axis in order)):
            at = (0, *(index[order.index(axis)] for axis in "chw"))
            dst[at] = src[at]

    return copy


def elementwise(formula):
    def kernel(src0, src1, dst):
        for i, j in np.ndindex(dst.shape):
            dst[i, j] = formula(src0[i, j], src1, i, j)

    return kernel


def maxima(start):
    """`start` gives what a row's largest value starts from."""

    def kernel(src, dst):
        for i in range(4):
            largest = start(dst, i)
            for j in range(4):
                largest = max(largest, src[i, j])
            dst[i, 0] = largest

    return kernel


def normalised(axis=1, spread=np.std):
    return lambda x: (x - x.mean(axis, keepdims=True)) / spread(x, axis=axis, keepdims=True)


def shortcut(x, **over):
    return np.sqrt((x * x).mean(**over) - x.mean(**over) ** 2)


MISTAKES = [
    ("1.1", 21, "the strides of `nchw`"),
    ("1.1", 68, "not bytes"),
    ("1.2", (60, 15, 3, 1), "in memory's order"),
    ("1.2", (240, 4, 60, 12), "Those are bytes"),
    ("1.2", (240, 60, 12, 4), "counts elements. They are in memory's order"),
    ("1.2", (60, 1, 3, 15), "The stride of c is right. A step along w"),
    ("1.2", (60, 1, 12, 3), "A step along h"),
    ("1.2", (30, 1, 15, 3), "A step along n"),
    ("1.3", pl.MemoryDesc((1, 3, 5, 4), "u8", "nhwc"), "h counts the rows"),
    ("1.3", pl.MemoryDesc((1, 3, 4, 5), "u8", "nwhc"), "row by row"),
    ("2.1", 128, "more than a byte"),
    ("4.2", 200, "s8 cannot hold 200"),
    ("4.3", 0.052, "a finer scale fits too"),
    ("4.3", 0.0501, "a finer scale fits too"),
    ("4.3", 6.35 / 128, "The largest weights saturate"),
    ("5.1", "sum+clip:0:6", "your chain gives 6, not 14"),
    ("11.2", 2, "still moves"),
    ("1.2", (60, 20, 5, 1), "side by side"),
    ("1.3", pl.MemoryDesc((1, 4, 5, 3), "u8", "nhwc"), "n=1, c=4, h=5, w=3"),
    ("1.3", pl.MemoryDesc((1, 3, 4, 5), "u8", "nchw"), "The dims are right"),
    ("1.3", pl.MemoryDesc((1, 3, 4, 5), "f32", "nhwc"), "not `f32`"),
    ("1.3", pl.MemoryDesc((4, 5, 3), "u8"), "four dims"),
    ("2.1", 192, "3 for each of the 16 pixels"),
    ("2.2", 94, "padding, at (n=0, c=14, h=1, w=2)"),
    ("2.3", "OIhw4o4i", "Compare the cards"),
    ("3.1", 12, "along h, w, not n, c. That is what counting from the right gives"),
    ("3.1", 0, "along nothing"),
    ("3.2", 2, "along k, not n"),
    ("3.3", (3,), "as `(1, 1, 1, 3)`"),
    ("4.1", 3, "a tie"),
    ("4.2", -56, "does not wrap"),
    ("4.3", 20, "only 1 of the 256 codes"),
    ("4.3", 0.025, "50% of the weights saturate"),
    ("5.1", "relu+sum", "where dst held -2"),
    ("5.1", "linear:1:-2+relu", "where dst held 1.5"),
    ("5.2", "clip:0:6+linear:2:1", "For x = 4 your chain gives 9, not 6"),
    ("5.3", 3, "the add alone"),
    ("5.3", 4, "Those are the reads"),
    ("5.3", 5, "both reads dst and writes"),
    ("5a.1", 480, "brings in a whole line"),
    ("5a.1", 6, "longer than one line"),
    ("5a.1", 5, "misses of one row"),
    ("5a.1", 8, "a float takes more than one"),
    ("5a.2", 768, "a line has only one set"),
    ("5a.2", 12, "That is one set"),
    ("5a.2", 2, "each holds several"),
    ("5a.3", copy_in("chw"), "24 lines of src are fetched 384 times"),
    ("5a.3", copy_in("hcw"), "Which axis has neighbours"),
    ("5a.3", copy_in("hwc", share=2), "not a copy"),
    ("6a.1", elementwise(lambda x, y, i, j: x * y[j, 0]), "each column"),
    ("6a.1", elementwise(lambda x, y, i, j: x * y[0, 0]), "the first factor"),
    ("6a.1", elementwise(lambda x, y, i, j: x + y[i, 0]), "That adds"),
    ("6a.1", elementwise(lambda x, y, i, j: x), "by hand"),
    ("6a.1", lambda src0, src1, dst: src0 * src1, "never writes dst"),
    ("6a.2", maxima(lambda dst, i: 0), "the value that you start from"),
    ("6a.2", maxima(lambda dst, i: dst[i - 1, 0] if i else -np.inf), "inherits"),
    ("6a.2", maxima(lambda dst, i: dst[i, 0]), "is read first"),
    ("6a.3", "mnk", "an addition can be lost"),
    ("6a.3", "m", "each of the others"),
    ("7a.1", (1, 1, 4, 5), "A 1 marks a dim that goes"),
    ("7a.1", (1, 3, 1, 1), "over n, h and w"),
    ("7a.2", 25, "instance norm"),
    ("7a.2", 50, "batch norm"),
    ("7a.2", 75, "counts the groups"),
    ("7a.2", 200, "Samples never share"),
    ("7a.2", 6, "Those are the means"),
    ("7a.3", lambda x: x, "should have the mean 0"),
    ("7a.3", normalised(axis=0), "each column"),
    ("7a.3", normalised(axis=None), "All the rows share"),
    ("7a.3", normalised(spread=np.var), "square of the unit"),
    ("7a.3", normalised(spread=functools.partial(np.std, ddof=1)), "one less"),
    ("7a.3", normalised(spread=shortcut), "loses digits"),
    ("7b.1", 8, "with no padding"),
    ("7b.1", 9, "both ends are padded"),
    ("7b.1", 11, "hangs over"),
    ("7b.1", 20, "moves by the stride"),
    ("7b.2", 9, "taps of one channel"),
    ("7b.2", 864, "a sum of its own"),
    ("7b.2", 784, "That is M"),
    ("7b.3", 96, "That is `nchw`"),
    ("7b.3", 288, "Those are the elements"),
    ("7b.3", 9, "do not fit into one line"),
    ("7c.1", 16, "one head"),
    ("7c.1", 48, "each is an f32"),
    ("7c.1", 183, "MiB"),
    ("7c.1", 6.144, "the queries take"),
    ("7c.2", np.tri(2, 5), "the last tokens"),
    ("7c.2", [[0, 0, 0, 0, 1], [0, 0, 0, 0, 0]], "not that it is hidden"),
    ("7c.2", np.tri(2, 5, 2), "sees itself"),
    ("7c.2", np.tri(5), "a row for each query"),
    ("7c.3", 4, "they must change"),
    ("7c.3", 10.39, "would overflow"),
    ("7c.3", 0.41, "has a term too"),
    ("7d.1", "bf16", "too few digits"),
    ("7d.1", "f32", "so is a narrower type"),
    ("7d.1", "f8_e4m3", "ends at 448"),
    ("7d.1", "s32", "rounds the small values"),
    ("7d.2", 4, "stored too"),
    ("7d.2", 20, "share their scale"),
    ("7d.2", 4.0625, "bytes of a scale"),
    ("7d.3", 3, "Negative values and 0"),
    ("7d.3", 6, "0 has a code"),
    ("7d.3", 255, "the outlier that sets"),
    ("3.2", 1, "counting from the right"),
    ("6.1", 192, "6 for each element"),
    ("6.2", 20, "memory still sets the pace"),
    ("6.2", 22, "fewer rows"),
    ("6.3", 4, "a larger one fits"),
    ("6.3", 6, "43 registers, so sums would spill"),
    ("7.1", "--binary --stag=nhwc:any --alg=mul 8x28x28x64:1x1x1x64", "dims and post-ops"),
    ("7.1", "--binary --alg=mul --attr-post-ops=relu 8x64x28x28:1x64x1x1", "channels-last"),
    ("7.2", "B", "often the slower"),
    ("7.3", 4, "not paid yet"),
    ("7.3", 6, "paid already"),
    ("8.1", 12.5, "The other ops alone take 30 ms"),
    ("8.1", 45, "leaves 15 ms for the op"),
    ("8.2", "matmul", "80% of its roof"),
    ("8.2", "gelu", "moves 8 GB/s, which is 80%"),
    ("8.3", "abcd", "contiguous before the permute"),
    ("8.3", "acdb", "its strides are (60, 15, 1, 3)"),
    ("10.1", 4, "the gaps come along"),
    ("10.1", 3, "Those are lines"),
    ("10.2", 7, "28 sectors. Some threads still share"),
    ("10.2", 32, "A shorter stride"),
    ("10.3", 7, "The CPU still wins"),
    ("11.1", 5, "can join the matmul"),
    ("11.1", 2, "Only a post-op can join"),
    ("11.2", 7, "moves some too"),
    ("11.2", 4, "reads x only once"),
    ("11.3", 54, "index 3 of backend 6. The backend goes into the low bits"),
]


@pytest.mark.parametrize(
    ("exercise", "answer", "hint", "other_hint"),
    [
        ("1.1", 30, "ends at offset 23", "bytes"),
        ("3.1", 19, "past the last dim", "varies along"),
        ("3.3", (4,), "cannot stretch", "no error"),
        ("4.2", 100, "its left end", "wrap"),
        ("4.3", 0.1, "finer", "divides"),
        ("11.3", 96, "names no backend", "cannot be read"),
    ],
)
def test_a_mistake_does_not_get_the_hint_of_another(exercise, answer, hint, other_hint):
    message = check(exercise, answer).message
    assert hint in message
    assert other_hint not in message


@functools.cache
def solutions():
    found = {}
    names = {"solve": found.__setitem__}
    for cell in json.loads(SOLUTIONS.read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]).replace("check(", "solve("), names)
    return found


def writing(feedback):
    """The sentences of a feedback, and the labels in its cells. Rulers are left out."""
    sentences, labels = [feedback.message], []
    for element in ElementTree.fromstring(feedback.picture.markup()).iter():
        if "faint" in element.get("class", "") or not (element.text or element.tail):
            continue
        places = [float(x) for x in element.get("x", "").split()]
        if len(places) > 1 or element.get("class") == "":  # a row of cells is one element
            gaps = (after - before > 6 for before, after in itertools.pairwise([0, *places]))
            row = "".join(" " * gap + sign for gap, sign in zip(gaps, element.text, strict=False))
            labels += row.split()
        else:
            sentences += filter(None, (element.text, element.tail))
    return " ".join(sentences), labels


def spellings(solution):
    if isinstance(solution, pl.MemoryDesc):
        return [f"1x3x4x5 {solution.dtype} as nhwc"]
    if isinstance(solution, tuple):
        return [", ".join(map(str, solution)), "x".join(map(str, solution))]
    if isinstance(solution, float):
        return [f"{solution:.3g}"]
    return [str(solution), ", ".join(str(solution))]


@pytest.mark.parametrize(("exercise", "answer", "hint"), MISTAKES)
def test_a_usual_mistake_is_named_and_drawn_and_the_solution_is_not(exercise, answer, hint):
    feedback = check(exercise, answer)
    assert feedback.is_right is False
    assert hint in feedback.message
    assert "<svg" in feedback.picture.markup()
    sentences, labels = writing(feedback)
    for spelling in spellings(solutions()[exercise]):
        assert not re.search(rf"(?<![\w.-]){re.escape(spelling)}(?!\w|\.\d)", sentences)
        assert spelling not in labels or len(spelling) == 1  # a digit may number any cell


@pytest.mark.parametrize("exercise", ["4.1", "4.2"])
def test_the_conversion_is_not_drawn_as_far_as_the_value_asked_for(exercise):
    root = ElementTree.fromstring(check(exercise, 1).picture.markup())
    *dots, yours = (float(dot.get("x")) for dot in root.iter("rect"))
    [line] = (path.get("d") for path in root.iter("path") if path.get("stroke"))
    assert max(*dots, *map(float, re.findall(r"L([\d.]+)", line))) < yours - 20


def test_overlapping_strides_are_not_drawn_as_the_right_ones():
    _, offsets = writing(check("1.2", (30, 1, 15, 3)))
    assert max(map(int, offsets)) == 30 + 2 * 1 + 3 * 15 + 4 * 3


@pytest.mark.parametrize(
    ("exercise", "answer", "cause"),
    [
        ("6a.1", elementwise(lambda x, y, i, j: x * y[i, j]), "out of bounds"),
        ("6a.1", lambda src, dst: None, "(src0, src1, dst)"),
        ("6a.2", "row_maxima", "with no quotes"),
        ("7a.3", lambda x: x - x.mean(1), "ValueError"),
        ("7a.3", lambda x: None, "must return floats"),
        ("8.3", "any", "names no order"),
    ],
)
def test_an_answer_that_cannot_run_gets_the_cause(exercise, answer, cause):
    feedback = check(exercise, answer)
    assert feedback.is_right is False
    assert cause in feedback.message


def test_the_solutions_are_right():
    assert {name for name, own in solutions().items() if check(name, own).is_right} == {*EXERCISES}


def test_every_exercise_has_a_mistake_above():
    assert {exercise for exercise, _, _ in MISTAKES} == set(EXERCISES)


@pytest.mark.parametrize(
    ("exercise", "answer"),
    [
        (1.1, np.int64(17)),
        ("1.2", [60, 1, 15, 3]),
        ("2.3", " ABcd2b4a2b "),
        ("3.3", (3, 1, 1)),
        ("4.1", 2.0),
        ("4.3", np.float32(0.05)),
        ("4.3", 12.7 / 255 + 1e-6),
        ("5.2", "clip:-0.5:2.5+linear:2:1"),
        ("7.1", pl.Binary((8, 64, 28, 28), (1, 64, 1, 1), alg="mul", stag="axb", post_ops="relu")),
        ("7.2", "Unclear"),
        ("8.3", "nhcw"),
        ("5a.3", copy_in("whc")),
        ("6a.2", maxima(lambda dst, i: -np.inf)),
        ("6a.3", "N and M"),
        ("7a.3", normalised()),
        ("7c.2", np.tri(2, 5, 3, dtype=bool)),
        ("7c.3", 1.41),
        ("7d.1", np.float16),
    ],
)
def test_another_spelling_is_right_too(exercise, answer):
    assert check(exercise, answer).is_right


@pytest.mark.parametrize("exercise", EXERCISES)
def test_nonsense_gets_words_and_no_traceback(exercise):
    assert check(exercise, ...).is_right is None
    for answer in None, "<img>", "", -1, 10**11, 10**400, float("nan"), (), (0, -1), [[1]], 0:
        feedback = check(exercise, answer)
        assert feedback.is_right is False
        assert "<img>" not in feedback._repr_html_()


def test_an_unknown_exercise_is_refused():
    with pytest.raises(pl.InvalidArguments, match="unknown exercise"):
        check("9.9", 1)
