"""Dropout, and the modes that say how exactly a primitive must compute."""

from dataclasses import dataclass
from typing import Self

from primlab.attributes.text import (
    format_flag,
    join_fields,
    parse_choice,
    parse_flag,
    parse_integer,
    parse_number,
    split_fields,
)
from primlab.errors import InvalidArguments
from primlab.memory.tags import check_tag

FPMATH_MODES = ("strict", "bf16", "f16", "tf32", "any")
ACCUMULATION_MODES = ("strict", "relaxed", "any", "f32", "s32", "f16")
SCRATCHPAD_MODES = ("library", "user")


@dataclass(frozen=True)
class FpMath:
    """The narrowest type that f32 may be computed in, and whether integer weights may be too."""

    mode: str = "strict"
    apply_to_int: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        mode, apply_to_int = split_fields(text, "MODE[:APPLY_TO_INT]")
        mode = parse_choice(mode or "strict", "fpmath mode", FPMATH_MODES)
        return cls(mode, parse_flag(apply_to_int or "false"))

    def __str__(self) -> str:
        return join_fields((self.mode, True), (format_flag(True), self.apply_to_int))


@dataclass(frozen=True)
class Dropout:
    """Zeroes an element with probability `p`, and scales the others by `1 / (1 - p)`."""

    p: float = 0.0
    seed: int = 0
    tag: str = "any"  # of the mask

    @classmethod
    def parse(cls, text: str) -> Self:
        p, seed, tag = split_fields(text, "PROBABILITY[:SEED[:TAG]]")
        if not 0 <= (probability := parse_number(p or "0")) <= 1:
            raise InvalidArguments(f"the dropout probability {p} is not from 0 to 1")
        if probability == 0:
            return cls()
        return cls(probability, parse_integer(seed or "0", 0, 2**32 - 1), check_tag(tag or "any"))

    def __bool__(self) -> bool:
        return self.p > 0

    def __str__(self) -> str:
        seed, tag = self.seed, self.tag
        return join_fields((self.p, True), (seed, seed != 0), (tag, tag != "any")) if self else ""

    @property
    def scale(self) -> float:
        return 1 / (1 - self.p) if self.p < 1 else 0.0


def parse_rounding(text: str) -> str:
    """`dst:stochastic`, or nothing for the default, which rounds to even."""
    choices = ("dst:stochastic", "dst:environment", "environment", "")
    choice = parse_choice(text, "rounding mode", choices)
    return choice if choice == "dst:stochastic" else ""
