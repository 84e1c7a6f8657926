"""Values, shares and times as the views print them."""

import numpy as np

from primlab.words import seconds


def number(value: float) -> str:
    """Whole numbers in full, and others with four digits."""
    value = float(value)
    return f"{value + 0:.0f}" if value.is_integer() and abs(value) < 1e10 else f"{value:.4g}"


def all_digits(value: float) -> str:
    """The shortest text that tells a number from its neighbours in f32, or else in f64."""
    with np.errstate(over="ignore"):
        single = np.float32(value)
    if value.is_integer() and abs(value) < 1e10:
        return number(value)
    return str(single) if float(single) == value else repr(value)


def percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    return "under 1%" if 0 < share < 0.01 else "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def cell_text(value: float) -> str:
    """Three digits, for a cell of a picture; but neighbouring integers must not look the same."""
    return number(value) if value.is_integer() and abs(value) < 1e5 else f"{value:.3g}"


def duration(ms: float) -> str:
    return seconds(ms / 1e3) if ms else "0 ms"


def short_percent(share: float) -> str:
    """For shares of a run's time, which fill narrow cells."""
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"
