"""The exercises on writing a kernel."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from primlab.course.drawing import BLUE, RED, cell, grid
from primlab.course.feedback import Exercises, Feedback, right, text, wrong
from primlab.course.own_code import traced
from primlab.errors import unknown
from primlab.views.numbers import number
from primlab.views.svg import Cell, Figure

# The first row has the largest value, and the last is all below 0.
_SRC = np.array([[1, 9, -2, 4], [3, -1, 5, 2], [2, 0, 1, 6], [-7, -3, -8, -4]], np.float32)
_LOOPS = "m", "n", "k"


def _values(name: str, array: np.ndarray, is_wrong: np.ndarray | None = None) -> Figure:
    def drawn(i: int, j: int) -> Cell:
        label = "" if np.isnan(array[i, j]) else number(array[i, j])
        if is_wrong is None:
            return cell(label)
        return cell(f"{label}?", RED) if is_wrong[i, j] else cell(label, BLUE)

    rows, columns = map(range, array.shape)
    caption = "A question mark is wrong" * (is_wrong is not None)
    return grid({f"i={i}": [drawn(i, j) for j in columns] for i in rows}, name, caption, side=28)


def _judged(
    line: str,
    inputs: Mapping[str, np.ndarray],
    wanted: np.ndarray,
    mistakes: Mapping[str, np.ndarray],
    why: str,
    answer: Any,
) -> Feedback:
    """`mistakes` has the hint for each dst that a usual mistake gives."""
    trace, dst = traced(line, answer, *inputs.values())
    if not (is_wrong := ~np.isclose(dst, wanted)).any():
        return right(why)
    hint = next((hint for hint, found in mistakes.items() if np.allclose(dst, found)), "")
    if not trace.accesses["dst"]:
        hint = "It never writes dst. A kernel returns nothing, and `dst = ...` only renames."
    elif np.isnan(dst).any():
        hint = "Some of dst is never written, or is read first: dst starts with any old values."
    figures = [_values(name, array) for name, array in inputs.items()]
    return wrong(
        hint or "Work out one of the marked elements by hand, and follow your loops to it.",
        [*figures, _values("your dst", dst, is_wrong)],
    )


def _scaled_rows(answer: Any) -> Feedback:
    factors = np.array([[2], [10], [-1], [3]], np.float32)
    return _judged(
        "--binary --alg=mul 4x4:4x1",
        {"src0": _SRC, "src1": factors},
        _SRC * factors,
        {
            "You scale each column. The factor belongs to the row.": _SRC * factors.T,
            "Every row gets the first factor.": _SRC * factors[0],
            "That adds, as the lesson's kernel did.": _SRC + factors,
        },
        "A dim of size 1 is read at index 0, and that is all there is to broadcasting.",
        answer,
    )


def _row_maxima(answer: Any) -> Feedback:
    maxima = _SRC.max(axis=1, keepdims=True)
    return _judged(
        "--reduction --alg=max 4x4:4x1",
        {"src": _SRC},
        maxima,
        {
            "What if all of a row is below the value that you start from?": maxima.clip(0),
            "A row inherits the largest value of those above it.": np.maximum.accumulate(maxima),
            "Those are the maxima of the columns.": _SRC.max(axis=0)[:, None],
            "That is the last element of each row.": _SRC[:, -1:],
        },
        "Each row starts afresh, from a value that no element is below.",
        answer,
    )


def _parallel_loops(answer: Any) -> Feedback:
    loops = [letter for letter in text(answer).lower().replace("and", "") if letter not in ", "]
    if not loops or not set(loops) <= set(_LOOPS):
        raise unknown("loop", answer, _LOOPS)
    if set(loops) == {"m", "n"}:
        return right("Along those, each thread has elements of dst that are its own.")
    loop = "k" if "k" in loops else loops[0]

    def writers(m: int, n: int) -> Cell:
        thread = (m if loop == "m" else n) // 2
        return cell("AB" if loop == "k" else "AB"[thread], RED if loop == "k" else BLUE)

    rows = {f"m={m}": [writers(m, n) for n in range(4)] for m in range(4)}
    figure = grid(rows, "Who writes dst", f"Threads A and B share the loop over {loop}")
    if loop == "k":
        return wrong("Both threads add to the same element, so an addition can be lost.", [figure])
    return wrong("That one is safe. Have you tried each of the others?", [figure])


EXERCISES: Exercises = {"6a.1": _scaled_rows, "6a.2": _row_maxima, "6a.3": _parallel_loops}
