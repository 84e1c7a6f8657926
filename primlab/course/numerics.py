"""The exercises on data types, quantization, post-ops and fusion."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from primlab.course.drawing import BLUE, PLOT_SIZE, RED, cell, grid
from primlab.course.feedback import Exercises, Feedback, real, right, text, whole, wrong
from primlab.errors import InvalidArguments
from primlab.memory.dims import whole as whole_window
from primlab.memory.dtypes import DataType
from primlab.ops import Binary
from primlab.ops.reference import steps
from primlab.views.numbers import number
from primlab.views.plot import Plot
from primlab.views.post_ops import precision
from primlab.views.post_ops.drawing import step_table
from primlab.views.post_ops.sample import Sample
from primlab.views.post_ops.trace import follow


def _stored(x: float, reach: float, why: str, hint: str, answer: Any) -> Feedback:
    guess, s8 = whole(answer), DataType.s8
    if not s8.lowest <= guess <= s8.highest:
        hint = f"s8 cannot hold {guess}: its 256 codes begin at -128."
    elif guess == x - 256:
        hint = f"oneDNN does not wrap around. {hint}"
    if guess == precision.stored_in(s8, np.array([x]))[0]:
        return right(why)
    xs = np.linspace(-reach, 0.6 * x, 801)  # any further, and the line would show the answer
    ys = precision.stored_in(s8, xs)
    plot = Plot([-reach, reach], [*ys, guess], "the f32 value", *PLOT_SIZE)
    plot.line(xs, ys, BLUE)
    for other in xs[-1] - np.arange(6) * reach / 4:
        plot.dot(other, precision.stored_in(s8, np.array([other]))[0], BLUE)
    plot.dot(x, guess, RED, size=9)
    plot.label(x, guess, f"yours: {guess}")
    return wrong(
        hint, [plot.figure("What s8 stores", "The line and its dots are oneDNN's conversion")]
    )


def _scale(answer: Any) -> Feedback:
    scale, s8 = real(answer), DataType.s8
    if scale < 1e-12:
        raise InvalidArguments(f"a scale is above 0, not {scale:g}")
    weights = np.linspace(-6.35, 6.35, 401)
    outside = precision.loss(s8, weights / scale).outside
    if not outside and scale <= 0.05 * (1 + 1e-6):
        return right("6.35 / 127 = 0.05, and no weight is then off by more than 0.025.")
    codes = precision.stored_in(s8, weights / scale)
    if outside:
        which = f"{precision.share(outside)} of the" if outside >= 0.01 else "The largest"
        message = f"{which} weights saturate: the scale is too small."
    elif scale > 1:
        message = (
            f"The weights use only {np.unique(codes).size} of the 256 codes: the scale is too "
            "large. A scale is the worth of one step, so storing divides by it."
        )
    else:
        message = (
            f"The largest weight is {6.35 / scale:.7g} steps from 0, short of the largest code: "
            "a finer scale fits too."
        )
    plot = Plot(weights, [*weights, *codes * scale], "the weight", *PLOT_SIZE)
    plot.line(weights, weights, BLUE, 1, is_dashed=True)
    plot.line(weights, codes * scale, RED)
    caption = "Solid: with your scale. Dashed: with no loss"
    return wrong(message, [plot.figure("Each weight, stored and read back", caption)])


def _chain(formula: Callable[[np.ndarray, float], np.ndarray], why: str, answer: Any) -> Feedback:
    """Any chain that computes the formula is right."""
    problem = Binary((129,), (1,), post_ops=text(answer))
    for reach, old in itertools.product((4, 16, 2**10, 2**24), (-2.0, 1.5)):
        xs = np.linspace(-reach, reach, 129, dtype=np.float32)
        sample = Sample(problem, {"src0": xs, "src1": np.zeros(1), "dst": np.full(xs.shape, old)})
        ys, wanted = xs, formula(xs, old)
        with np.errstate(all="ignore"):
            for step in steps(sample, whole_window(xs.shape)):
                ys = step.apply(ys)
        if not np.allclose(ys, wanted, atol=1e-5):
            break
    else:
        return right(why)
    worst = int(np.argmax(np.nan_to_num(np.abs(ys - wanted), nan=np.inf)))
    plot = Plot(xs, [*ys, *wanted], "x")
    plot.line(xs, wanted, BLUE, is_dashed=True)
    plot.line(xs, ys, RED)
    trace = follow(sample, (worst,))
    trace = replace(trace, stages=(trace.stages[0]._replace(name="x"), *trace.stages[3:-1]))
    return wrong(
        f"For x = {number(xs[worst])}"
        + f", where dst held {old:g}," * (formula(xs, 0) != wanted).any().item()
        + f" your chain gives {number(ys[worst])}, not {number(wanted[worst])}.",
        [step_table(trace), plot.figure("Your chain", "Solid: yours. Dashed: the formula")],
    )


def _unfused_traffic(answer: Any) -> Feedback:
    reads, writes, megabytes = (2, 1, 1), (1, 1, 1), whole(answer, 0)
    if megabytes == sum(reads + writes):
        return right("Fused, it is 3 MB: the steps in between stay in registers.")
    hints = {
        reads[0] + writes[0]: "That is the add alone. The later steps have passes of their own.",
        sum(reads): "Those are the reads. Each step also writes.",
        reads[0] + sum(writes): "A step in place both reads dst and writes it.",
    }
    first = [cell(move, BLUE) for move in ("read a", "read b", "write dst")]
    rows = {"add": first, "linear": [cell("?")], "relu": [cell("?")]}
    return wrong(
        hints.get(megabytes, "List what each step reads and what it writes."),
        [grid(rows, "The passes of the first step", "Each takes a whole tensor")],
    )


EXERCISES: Exercises = {
    "4.1": lambda answer: _stored(
        2.5,
        4,
        "A tie goes to the even neighbour, as with `np.rint`.",
        "2.5 is a tie. 1.5 and 3.5 go up, but 0.5 goes down: what do the results share?",
        answer,
    ),
    "4.2": lambda answer: _stored(
        200,
        300,
        "It saturates, where casting the integer 200 in NumPy wraps around to -56.",
        "See what the line does at its left end.",
        answer,
    ),
    "4.3": _scale,
    "5.1": lambda answer: _chain(
        lambda x, old: np.maximum(x + old, 0), "The steps run from left to right.", answer
    ),
    "5.2": lambda answer: _chain(
        lambda x, old: np.clip(2 * x + 1, 0, 6), "Your chain computes the formula.", answer
    ),
    "5.3": _unfused_traffic,
}
