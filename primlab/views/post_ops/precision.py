"""What each data type can hold, and what it does to some values."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from primlab.memory.dtypes import DataType
from primlab.views import svg, table
from primlab.views.numbers import number, percent
from primlab.views.picture import live
from primlab.views.plot import Plot
from primlab.views.svg import Figure
from primlab.views.table import Column, Row

_COLUMNS = (
    Column("type", 62, "start mono"),
    Column("", 180),
    Column("up to", 72, "end"),
    Column("worst error", 72, "end"),
    Column("outside", 62, "end"),
    Column("become 0", 62, "end"),
)
_DECADES = 8  # the bars reach this many powers of ten each way


class Loss(NamedTuple):
    """What storing some values in a type does to them. The last two are shares."""

    worst: float
    outside: float
    zeroed: float


def stored_in(dtype: DataType, values: np.ndarray) -> np.ndarray:
    return dtype.convert(values).astype(np.float64)


def loss(dtype: DataType, values: np.ndarray) -> Loss:
    finite = values[np.isfinite(values.astype(np.float64))]
    if not finite.size:
        return Loss(0, 0, 0)
    exact, stored = finite.astype(np.float64), stored_in(dtype, finite)
    errors = np.nan_to_num(np.abs(stored - exact), nan=np.inf, posinf=np.inf)
    whole = np.rint(exact) if dtype.is_integer else exact
    outside = (whole < dtype.lowest) | (whole > dtype.highest)
    zeroed = (stored == 0) & (exact != 0) & ~outside
    return Loss(float(errors.max()), float(outside.mean()), float(zeroed.mean()))


def smallest(dtype: DataType) -> float:
    """The least magnitude above 0."""
    return 1.0 if dtype.is_integer else 2.0 ** (dtype.min_exponent - dtype.mantissa_bits)


def share(part: float) -> str:
    return percent(part) if part else ""


def _bar(low: float, high: float) -> tuple[float, float]:
    """Where magnitudes start and end in the second column."""
    left, room = _COLUMNS[0].width + 4, _COLUMNS[1].width - 8
    decades = (max(-_DECADES, min(math.log10(end), _DECADES)) for end in (low, high))
    start, end = (round(left + room * (d + _DECADES) / (2 * _DECADES), 1) for d in decades)
    return start, max(2, round(end - start, 1))


def type_table(values: np.ndarray, chosen: DataType) -> Figure:
    """A row for each type. Its action is `type:` and its name."""
    rows = []
    for dtype in DataType:
        worst, outside, zeroed = loss(dtype, values)
        highest = f"{dtype.highest:.3g}" if dtype.highest > 1e6 else number(dtype.highest)
        cells = dtype, "", highest, number(float(f"{worst:.2g}")), share(outside), share(zeroed)
        rows.append(Row(cells, action=f"type:{dtype}", is_marked=dtype is chosen))
    caption = "Bars: the magnitudes that a type holds. Band: the data's."
    caption += live(" Click a row to use it.")
    figure = table.table(_COLUMNS, rows, "Each type on this data", caption)
    marks = []
    sizes = np.abs(values.astype(np.float64))
    if (sizes := sizes[np.isfinite(sizes) & (sizes > 0)]).size:
        x, width = _bar(sizes.min(), sizes.max())
        marks.append(
            svg.rect((x, table.HEAD, width, figure.height - table.HEAD), "plain", 0, svg.INERT)
        )
    for place, dtype in enumerate(DataType):
        x, width = _bar(smallest(dtype), dtype.highest)
        box = x, table.HEAD + place * (table.LINE + 2) + 6, width, 5
        marks.append(svg.rect(box, "", 2, f' fill="{svg.hue(0, 1)}"{svg.INERT}'))
    for power in -6, -3, 0, 3, 6:
        label = f"1e{power}" if power else "1"
        marks.append(svg.text(_bar(10.0**power, 1)[0], table.HEAD - 5, label, "faint"))
    return replace(figure, body=figure.body + "".join(marks))


def error_plot(
    dtype: DataType, values: np.ndarray, keys: Sequence[str] = (), height: float = 250
) -> Figure:
    """A dot for each value. `keys` makes them spots."""
    exact = values.astype(np.float64)
    with np.errstate(invalid="ignore"):
        errors = stored_in(dtype, values) - exact
    plot = Plot(exact, [*errors, 0], "value before it is stored", height=height)
    for x, error, key in zip(exact, errors, keys or [""] * exact.size, strict=True):
        plot.dot(x, error, svg.hue(0, 1), key, 7 if key else 4)
    lost = int((~np.isfinite(errors)).sum())
    hint = f"; {lost} are not finite" if lost else live("; click to follow one") * bool(keys)
    caption = f"Stored minus exact{hint}" if errors.any() else "No error: try a narrower type"
    return plot.figure(f"The error of {dtype}", caption)
