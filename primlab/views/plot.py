"""A small x-y plot as a figure. It takes a millisecond, so it can follow every edit."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from primlab.views import svg
from primlab.views.svg import Figure

_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 10, 6, 29
_LARGEST = 1e300  # beyond this, the distance between two values could overflow


def limits(values: ArrayLike) -> tuple[float, float]:
    """A range with a little room around the finite values."""
    array = np.asarray(values, np.float64)
    finite = array[np.abs(array) < _LARGEST]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    room = (high - low) / 16 or abs(high) / 2 or 1
    return low - room, high + room


def _ticks(low: float, high: float) -> Iterator[float]:
    power = 10.0 ** math.floor(math.log10(max((high - low) / 5, 1e-300)))
    step = next(power * n for n in (1, 2, 5, 10, 20) if (high - low) / (power * n) <= 5.5)
    return (n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1))


class Plot:
    """Axes that hold the values `xs` and `ys`. What lies outside them is not drawn."""

    def __init__(
        self, xs: ArrayLike, ys: ArrayLike, x_label: str, width: float = 260, height: float = 150
    ) -> None:
        self.width, self.height = width, height
        self._x, self._y = limits(xs), limits(ys)
        right, bottom = width - _RIGHT, height - _BOTTOM
        self._parts = [svg.text((_LEFT + right) / 2, height - 3, x_label, "small faint")]
        for value in _ticks(*self._x):
            x = self._at(value, self._y[0])[0]
            self._tick(f"M{x:.1f} {_TOP}V{bottom}", value, x, bottom + 11, "faint")
        for value in _ticks(*self._y):
            y = self._at(self._x[0], value)[1]
            self._tick(f"M{_LEFT} {y:.1f}H{right}", value, _LEFT - 4, y + 3, "end faint")

    def _tick(self, line: str, value: float, x: float, y: float, style: str) -> None:
        self._parts.append(svg.path([line], "rule" if value else "edge"))
        self._parts.append(svg.text(round(x, 1), round(y, 1), f"{value + 0:.7g}", style))

    def _at(self, x: float, y: float) -> tuple[float, float]:
        (left, right), (low, high) = self._x, self._y
        across, up = (x - left) / (right - left), (y - low) / (high - low)
        room = self.width - _LEFT - _RIGHT, self.height - _TOP - _BOTTOM
        return round(_LEFT + across * room[0], 1), round(_TOP + (1 - up) * room[1], 1)

    def _holds(self, x: float, y: float) -> bool:
        return self._x[0] <= x <= self._x[1] and self._y[0] <= y <= self._y[1]

    def line(
        self, xs: ArrayLike, ys: ArrayLike, colour: str, width: float = 2, is_dashed: bool = False
    ) -> None:
        steps, is_down = [], False
        for x, y in zip(np.ravel(xs).tolist(), np.ravel(ys).tolist(), strict=True):
            was_down, is_down = is_down, self._holds(x, y)
            if is_down:
                steps.append("{}{:g} {:g}".format("L" if was_down else "M", *self._at(x, y)))
        dashes = ' stroke-dasharray="5 4"' * is_dashed
        self._parts.append(
            f'<path d="{"".join(steps)}" stroke="{colour}" stroke-width="{width:g}"{dashes}/>'
        )

    def dot(self, x: float, y: float, colour: str, key: str = "", size: float = 6) -> None:
        if self._holds(x, y):
            left, top = self._at(x, y)
            extra = f' fill="{colour}"' + f' data-key="{key}"' * bool(key)
            box = left - size / 2, top - size / 2, size, size
            self._parts.append(svg.rect(box, "data" if key else "", size / 2, extra))

    def label(self, x: float, y: float, words: str) -> None:
        """Text beside a point, towards the middle of the plot."""
        if self._holds(x, y):
            left, top = self._at(x, y)
            side, style = (-8, "end") if left > (self.width + _LEFT) / 2 else (8, "start")
            lift = 14 if top < 22 else -6
            self._parts.append(svg.text(left + side, top + lift, words, f"small strong {style}"))

    def figure(self, title: str, caption: str = "") -> Figure:
        return Figure("".join(self._parts), self.width, self.height, title, caption)
