"""Knobs: the choices of a planner that a user can see and set. Their values are a *schedule*.

A planner calls `choose` where it decides, and goes on with the answer. That one call shows the
knob, sets it, refuses what is impossible, and tells sweeps and the tuner what to try.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from primlab.errors import ImpossibleSchedule, quoted, unknown
from primlab.memory.dims import ceil_div, round_up

Setting = bool | int | str
Schedule = Mapping[str, Setting]
Rule = Callable[[Any], str | None]  # gives the reason why a value is impossible
S = TypeVar("S", bool, int, str)

_KINDS = {bool: "True or False", int: "a whole number from 1", str: "a word"}
_LEAST_TRIED = 16  # of a block, if the dim is longer


class Extent(NamedTuple):
    """What a block is cut from: some axes of the index map, outermost first, counted as one."""

    axes: tuple[str, ...]
    size: int

    def __str__(self) -> str:
        return f"({', '.join(self.axes)})" if self.axes[1:] else "".join(self.axes)


class Knob(NamedTuple):
    value: Setting
    about: str
    choices: tuple[Setting, ...]  # worth trying, with `value` among them
    along: Extent | None = None  # of the size of a block or a tile


def checked_schedule(given: object) -> dict[str, Any]:
    """A plain dict, with NumPy's scalars as Python's."""
    if not isinstance(given, Mapping | None):
        raise ImpossibleSchedule(f"a schedule is a dict as in pd.schedule, not {quoted(given)}")
    return {k: v.item() if isinstance(v, np.generic) else v for k, v in (given or {}).items()}


def schedule_text(schedule: Schedule) -> str:
    return " ".join(f"{name}={value}" for name, value in schedule.items())


class Knobs:
    """The knobs of one plan: those of its main kernel, which is planned first."""

    def __init__(self, wanted: Schedule | None = None, usual: Schedule | None = None) -> None:
        """`usual` is what the planner chooses when nothing is wanted."""
        self._wanted, self._usual = wanted or {}, usual or {}
        self._is_claimed = self._follows = False
        self.declared: dict[str, Knob] = {}

    @property
    def schedule(self) -> dict[str, Setting]:
        return {name: knob.value for name, knob in self.declared.items()}

    @property
    def changed(self) -> dict[str, Setting]:
        """Where the schedule differs from the usual one. It is the same however it was asked."""
        pairs = self.schedule.items() if self._wanted else ()
        return {name: value for name, value in pairs if self._usual.get(name) != value}

    def claim(self) -> "Knobs":
        """The knobs for the next kernel. Later kernels follow what was changed, where they can."""
        if not self._is_claimed:
            self._is_claimed = True
            return self
        follower = Knobs(self.changed)
        follower._follows = True
        return follower

    def peek(self, name: str, default: S) -> S:
        """What is wanted of a knob that is chosen later, so that earlier choices can suit it."""
        value: Any = self._wanted.get(name)
        return value if _is_like(value, default) else default

    def choose(
        self,
        name: str,
        default: S,
        about: str,
        choices: Iterable[S],
        rule: Rule | None = None,
        along: Extent | None = None,
    ) -> S:
        """With no `rule`, only the `choices` are possible. The `default` always is."""
        value: Any = self._wanted.get(name, default)
        options: list[Any] = [*{default, *choices}]
        options.sort()
        if not _is_like(value, default):
            reason: str | None = f"it takes {_KINDS[type(default)]}"
        elif rule and value != default:
            reason = rule(value)
        else:
            reason = None if value in options else f"it takes {', '.join(map(repr, options))}"
        if reason and not self._follows:
            raise ImpossibleSchedule(f"{name}={quoted(value)} is impossible: {reason}")
        value = default if reason else value
        self.declared[name] = Knob(value, about, tuple(sorted({value, *options})), along)
        return value

    def block(
        self,
        name: str,
        default: int,
        about: str,
        along: Extent,
        multiple: int,
        most: int,
        rule: Rule = lambda size: None,
        step: int = 0,
    ) -> int:
        """The size of a block. Those worth trying double from `step`, until one holds it all."""

        def why_not(size: int) -> str | None:
            if size % multiple:
                return f"it must be a multiple of {multiple}, such as {round_up(size, multiple)}"
            return f"it can be {most} at most" if size > most else rule(size)

        step = step or multiple
        whole = round_up(max(1, along.size), step)
        doubled = (step << n for n in range((min(whole, most) // step).bit_length()))
        sizes = [size for size in doubled if size >= min(_LEAST_TRIED, whole // 4)]
        return self.choose(name, default, about.format(along), [*sizes, whole], why_not, along)

    def split(self, default: int, about: str, steps: int, most: int, fewest: int = 1) -> int:
        """How many parts a sum of so many steps is cut into. All but the last are equal."""

        def filled(parts: int) -> int:
            return ceil_div(steps, ceil_div(steps, parts))

        def why_not(parts: int) -> str | None:
            if parts < fewest:
                return f"so long a sum needs {fewest} parts or more to stay accurate"
            if parts > most:
                return f"it can be {most} at most"
            reason = f"the {steps} blocks of the sum fill only {filled(parts)} equal parts"
            return reason if filled(parts) < parts else None

        tried = (filled(1 << n) for n in range(min(steps, most).bit_length()))
        return self.choose("split_k", filled(default), about, tried, why_not)

    def withdraw(self, *names: str) -> None:
        """Take back knobs that the chosen kernel does not use."""
        self.declared = {name: own for name, own in self.declared.items() if name not in names}

    def require_all_used(self) -> None:
        for name in self._wanted:
            if name not in self.declared:
                raise ImpossibleSchedule(str(unknown("knob", name, self.declared)))


def _is_like(value: object, default: Setting) -> bool:
    return type(value) is type(default) and (type(value) is not int or value > 0)
