"""The exercises on choosing a type."""

from typing import Any

import numpy as np

from primlab.course.drawing import BLUE, PLOT_SIZE, RED, bars, cell, grid
from primlab.course.feedback import Exercises, Feedback, real, right, whole, wrong
from primlab.errors import InvalidArguments
from primlab.memory.dtypes import DataType
from primlab.views.numbers import number
from primlab.views.plot import Plot
from primlab.views.post_ops.precision import stored_in


def _narrowest(answer: Any) -> Feedback:
    dtype, values, allowed = DataType.parse(answer), np.geomspace(0.01, 3000, 400), 0.1

    def errors(own: DataType) -> np.ndarray:
        """In percent. What overflows is lost altogether."""
        return np.fmin(100, abs(stored_in(own, values) / values - 1) * 100)

    fewest = min(each.bits for each in DataType if errors(each).max() <= allowed)
    own = errors(dtype)
    if own.max() > allowed:
        hint = f"`{dtype}` is off by up to {own.max():.2g}%: it has too few digits."
        if dtype.highest < values[-1]:
            hint = f"`{dtype}` ends at {number(dtype.highest)}."
        elif dtype.is_integer:
            hint = "With no scale, an integer type rounds the small values to 0."
    elif dtype.bits > fewest:
        hint = f"`{dtype}` is exact enough, but so is a narrower type."
    else:
        return right("Its 11 significant bits err by at most 0.05%, and it reaches 65504.")
    xs = np.log10(values)
    plot = Plot(xs, [*own, 0, allowed], "the value's power of ten", *PLOT_SIZE)
    plot.line(xs, own, RED, 1)
    plot.line(xs, np.full_like(xs, allowed), BLUE, is_dashed=True)
    return wrong(hint, [plot.figure(f"The error of {dtype}, in percent", "Dashed: the limit")])


def _bits_a_weight(answer: Any) -> Feedback:
    group, bits, scale, given = 32, 4, 16, real(answer)
    if given == bits + scale / group:
        return right("A group takes 144 bits, so the weights take 28% of what they do in f16.")
    hints = {
        bits: "The scales are stored too.",
        bits + scale: "The weights of a group share their scale.",
        bits + 2 * scale / group: "These scales are f16, and not f32.",
        bits + scale / 8 / group: "You have added the bytes of a scale to the bits of a weight.",
        bits * group + scale: "That is a whole group.",
    }
    rows = {"weights": [cell("s4", BLUE)] * group, "scale": [cell("f16", RED)]}
    return wrong(hints.get(given, "Count the bits of a group first."), [grid(rows, "One group")])


def _codes_left(answer: Any) -> Feedback:
    scale, count = 40 / 127, whole(answer, 1)
    if count > 256:
        raise InvalidArguments(f"s8 has only 256 codes, and not {count}")
    used = np.unique(stored_in(DataType.s8, np.linspace(-1, 1, 201) / scale)).size
    if count == used:
        return right("They are -3 to 3. The outlier has turned 8 bits into fewer than 3.")
    hints = {
        used // 2: "Negative values and 0 have codes too.",
        used // 2 + 1: "Negative values have codes too.",
        used - 1: "0 has a code too.",
        **dict.fromkeys((254, 255, 256), "It is the outlier that sets the scale."),
    }
    spans = {"ordinary values": (2, 0), "your codes": (0, (count - 1) * scale)}
    figure = bars(spans, "From the lowest to the highest", "Neighbouring codes are one scale apart")
    return wrong(hints.get(count, "Find the scale, and then the codes of -1 and 1."), [figure])


EXERCISES: Exercises = {"7d.1": _narrowest, "7d.2": _bits_a_weight, "7d.3": _codes_left}
