"""Numbers printed with four digits, and with more where four would make a sum read wrong."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from primlab.views.numbers import number

_FEWEST, _MOST = 4, 17


class Calculation(NamedTuple):
    """Numbers that are read together. `redo` works the result out from the terms, as readers do."""

    terms: Sequence[float]
    result: float
    redo: Callable[..., Any] | None = None


class Digits:
    """Prints the numbers of some calculations so that each holds as printed.

    Numbers that differ look different, only whole ones look whole, and the printed terms give the
    result to within one in its last digit. A number is printed the same way wherever it stands.
    """

    def __init__(self, calculations: Sequence[Calculation]) -> None:
        self._counts: dict[float, int] = {}
        while wanting := [x for each in calculations for x in self._wanting(each)]:
            self._counts |= {x: self._count(x) + 1 for x in wanting}

    def __call__(self, value: float) -> str:
        count = self._count(value)
        return number(value) if count == _FEWEST else f"{value:.{count}g}"

    def _count(self, value: float) -> int:
        return self._counts.get(value, _FEWEST)

    def _last_place(self, value: float) -> float:
        """What its last printed digit is worth."""
        place = 10.0 ** (math.floor(math.log10(abs(value) or 1)) + 1 - self._count(value))
        return min(place, 1) if abs(value) < 1e10 else place

    def _wanting(self, calculation: Calculation) -> list[float]:
        """Those of its numbers that need another digit."""
        terms, result, redo = calculation
        read = {x: float(self(x)) for x in (*terms, result) if math.isfinite(x)}
        wanting = [x for x in read if abs(x) < 1e10 and x % 1 and not read[x] % 1]
        for pair in itertools.pairwise(sorted(read)):
            wanting += pair * (read[pair[0]] >= read[pair[1]])
        if redo and result in read:
            error = _redone(redo, [read.get(x, x) for x in terms]) - _redone(redo, terms)
            wanting += [] if abs(error) <= self._last_place(result) / 2 else terms
        return [x for x in wanting if x in read and read[x] != x and self._count(x) < _MOST]


def _redone(redo: Callable[..., Any], terms: Sequence[float]) -> float:
    with np.errstate(all="ignore"):
        return float(redo(*np.array(terms, float)))
