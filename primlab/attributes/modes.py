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
    split_entries,
    split_fields,
)
from primlab.errors import InvalidArguments, Unimplemented, quoted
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
    host_scalars: bool = False  # where oneDNN keeps p and the seed, which changes no result

    @classmethod
    def parse(cls, text: str) -> Self:
        form = "PROBABILITY[:SEED[:TAG[:OFFSET[:HOST_SCALARS]]]]"
        p, seed, tag, offset, host_scalars = split_fields(text, form)
        if not 0 <= (probability := parse_number(p or "0")) <= 1:
            raise InvalidArguments(f"the dropout probability {p} is not from 0 to 1")
        if probability == 0:
            return cls()
        key, start = (parse_integer(word or "0", 0, 2**63 - 1) for word in (seed, offset))
        lacking = {
            "a seed of more than 32 bits": key >= 2**32,
            "the tag undef (no mask)": tag == "undef",
            "an offset": start,
        }
        if asked := [what for what, is_asked in lacking.items() if is_asked]:
            raise Unimplemented(
                f"primlab's dropout lacks {' and '.join(asked)}: use {p}:{key % 2**32}"
            )
        return cls(probability, key, check_tag(tag or "any"), parse_flag(host_scalars or "false"))

    def __bool__(self) -> bool:
        return self.p > 0

    def __str__(self) -> str:
        seed, tag = self.seed, self.tag
        fields = (self.p, True), (seed, seed != 0), (tag, tag != "any"), (0, False)
        return join_fields(*fields, (1, self.host_scalars)) if self else ""

    @property
    def scale(self) -> float:
        return 1 / (1 - self.p) if self.p < 1 else 0.0


def parse_rounding(text: str) -> str:
    """`dst:stochastic`, perhaps with `:SEED`, or nothing for the default, which rounds to even."""
    chosen = ""
    for entry in split_entries(text):
        entry = "dst" if entry.lower() == "environment" else entry
        tensor, mode, seed = split_fields(entry, "dst:MODE[:SEED]")
        if tensor.lower() in ("diff_src", "diff_weights"):
            raise Unimplemented(
                f"primlab rounds no gradient at random: drop the entry for {tensor}"
            )
        mode = parse_choice(mode or "environment", "rounding mode", ("environment", "stochastic"))
        if tensor.lower() != "dst":
            raise InvalidArguments(f"write dst:stochastic, not {quoted(entry)}: only dst rounds")
        seed = seed and f":{parse_integer(seed, -(2**31), 2**32 - 1)}"
        chosen = f"dst:stochastic{seed}" if mode == "stochastic" else ""
    return chosen


def rounding_seed(rounding: str) -> int | None:
    seed = rounding.split(":")[2:]
    return int(seed[0]) if seed else None
