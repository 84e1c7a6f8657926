"""Options. One declaration gives an option's parser, printer, control and help."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar, overload

import numpy as np

from primlab.attributes import text
from primlab.errors import InvalidArguments, about, quoted
from primlab.memory.dims import Dims, format_dims
from primlab.memory.dtypes import DataType
from primlab.memory.tags import COMMON_TAGS, check_tag, without_prefixes

T = TypeVar("T")
Role = Literal["type", "tag"]
EACH_SOURCE = ("src*",)  # what an option is `of`, where the problem says how many sources there are
PROPAGATIONS = {  # benchdnn's directions, and oneDNN's name for each
    "FWD_B": "forward_training",
    "FWD_D": "forward_training",
    "FWD_I": "forward_inference",
    "BWD_D": "backward_data",
    "BWD_WB": "backward_weights",
    "BWD_W": "backward_weights",
    "BWD_DW": "backward",
}


@dataclass(frozen=True)
class Syntax(Generic[T]):
    """How a value is written, and what a control offers for it."""

    parse: Callable[[str], T]
    format: Callable[[T], str] = str
    choices: tuple[str, ...] = ()  # of the value, or of each slot
    is_open: bool = True  # whether there are values beyond the choices
    slots: tuple[str, ...] = ()  # the tensors, if it is one value for each, joined by colons
    separator: str = ":"  # joins the items when Python gives the value as a sequence
    role: Role | None = None  # what it says about a tensor
    is_list: bool = False  # it is one value for all the sources, or one for each
    meanings: tuple[str, ...] = ()  # of the choices, in plain words

    @property
    def is_set(self) -> bool:
        """Whether the value is any number of the choices, run together."""
        return not self.separator

    def spell(self, value: object) -> str:
        """Any reasonable Python value as option text."""
        if value is None:
            return ""
        if isinstance(value, bool | np.bool_):
            return text.format_flag(bool(value))
        if isinstance(value, np.dtype | type):
            return DataType.parse(value)
        if isinstance(value, list) or type(value) is tuple:
            return self.separator.join(map(replace(self, separator="x").spell, value))
        return without_prefixes(str(value))


def one_of(what: str, choices: Iterable[str], normalise: Callable[[str], str] = str) -> Syntax[str]:
    names = tuple(choices)
    return Syntax(lambda word: text.parse_choice(normalise(word), what, names), str, names, False)


def per_tensor(item: Syntax[T], *slots: str, optional: int = 0) -> Syntax[tuple[T, ...]]:
    """A value for each tensor, or one for all. The last `optional` ones may be left out."""
    required = len(slots) - optional

    def parse(words: str) -> tuple[T, ...]:
        fields = words.split(":")
        fields *= required if len(fields) == 1 else 1
        if not required <= len(fields) <= len(slots):
            form = ":".join(slots[:required]).upper()
            raise InvalidArguments(f"{quoted(words)} has {len(fields)} values: give {form}")
        return tuple(map(item.parse, fields))

    def format_all(values: tuple[T, ...]) -> str:
        return ":".join(map(item.format, values))

    return Syntax(parse, format_all, item.choices, item.is_open, slots[:required], role=item.role)


def per_source(item: Syntax[T]) -> Syntax[tuple[T, ...]]:
    """Any number of values, joined by colons."""
    return Syntax(
        lambda words: tuple(map(item.parse, words.split(":"))),
        lambda values: ":".join(map(item.format, values)),
        item.choices,
        role=item.role,
        is_list=True,
    )


class Context(NamedTuple):
    """benchdnn's threading context. Only the thread count means anything here."""

    threads: int | None = None
    core_type: int | None = None
    threads_per_core: int | None = None

    @classmethod
    def parse(cls, words: str) -> Self:
        threads, *rest = text.split_fields(words, "THREADS[:CORE_TYPE[:THREADS_PER_CORE]]")
        fields = ((threads, 1), *((word, -1) for word in rest))
        return cls(
            *(None if w in ("", "auto") else text.parse_integer(w, low) for w, low in fields)
        )

    def __str__(self) -> str:
        return ":".join("auto" if value is None else str(value) for value in self)


def _parse_optional_type(word: str) -> DataType | None:
    return None if word == "undef" else text.parse_type(word)


def _parse_strides(word: str) -> Dims:
    return text.parse_sizes(word) if word else ()


def _parse_names(words: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in words.split(",") if name.strip())
    if any(set(name) & set(" \t\r\n\"'") for name in names):
        raise InvalidArguments(f"{quoted(words)} is not a list of implementation names")
    return names


_TYPE_NAMES = tuple(dtype.value for dtype in DataType)
DTYPE = Syntax(text.parse_type, str, _TYPE_NAMES, False, role="type")
OPTIONAL_DTYPE: Syntax[DataType | None] = Syntax(
    _parse_optional_type, lambda dt: dt or "undef", ("undef", *_TYPE_NAMES), False, role="type"
)
TAG = Syntax(check_tag, str, ("any", *COMMON_TAGS), role="tag")
FLAG = Syntax(text.parse_flag, text.format_flag, ("false", "true"), False)
NUMBER = Syntax(text.parse_number, text.format_exactly)
INTEGER: Syntax[int] = Syntax(text.parse_integer)
AXIS = Syntax(lambda word: text.parse_integer(word, lowest=-(2**31)))  # see `require_axis`
STRIDES = Syntax(_parse_strides, format_dims)
CONTEXT = Syntax(Context.parse)
NAMES = Syntax(_parse_names, ",".join, separator=",")


@dataclass(eq=False)
class Option(Generic[T]):
    """A field of a problem, which benchdnn sets with `flag`."""

    flag: str
    syntax: Syntax[T]
    default_text: str
    help: str
    # "changed": unless it has its default, but always in a canonical line; "set": not even there
    printed: Literal["always", "changed", "set"] = "changed"
    basic: bool = False  # whether the explorer shows its control from the start
    aliases: tuple[str, ...] = ()
    needs: str = ""  # another option: while that has its default, this one means nothing
    of: tuple[str, ...] = ()  # the tensors that it gives the type or the tag of, in its order
    name: str = field(init=False)

    def __post_init__(self) -> None:
        self.default = self.syntax.parse(self.default_text)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, problem: None, owner: type) -> Self: ...
    @overload
    def __get__(self, problem: object, owner: type) -> T: ...
    def __get__(self, problem: Any, owner: type) -> Self | T:
        # A problem's own value lives in its __dict__ and is found first.
        return self if problem is None else self.default

    @property
    def is_entry(self) -> bool:
        """Whether it stands in the problem word, as `g` does in `g2ic8`, and not before it."""
        return not self.flag.startswith("-")

    @property
    def takes_list(self) -> bool:
        """Whether commas part the values of several problems, not the items of one value."""
        return self.syntax.separator != ","

    def parse(self, value: object) -> T:
        """The value from its text or from a Python spelling. Nothing means the default."""
        with about(self.flag):
            is_undefined = value is None and "undef" in self.syntax.choices
            words = "undef" if is_undefined else self.syntax.spell(value)
            return self.syntax.parse(words) if words else self.default

    def format(self, value: T) -> str:
        return self.syntax.format(value)


def require_axis(axis: int, dims: Dims) -> None:
    if axis not in range(len(dims)):
        raise InvalidArguments(
            f"--axis={axis} is no dim of {format_dims(dims)}: "
            f"they count from 0, so the last is --axis={len(dims) - 1}"
        )


def in_place() -> Option[bool]:
    """`--inplace`, for a primitive that has one source and a backward pass."""
    return Option("--inplace", FLAG, "false", "write dst over src, or diff_src over diff_dst")


def direction(*backward: str, forward: tuple[str, ...] = ("FWD_D", "FWD_I")) -> Option[str]:
    """`--dir`, with the backward passes that a primitive has: by default BWD_D alone.

    As in benchdnn, a direction that it lacks means its last backward one, or its first forward one.
    """
    backward = backward or ("BWD_D",)
    known = (*forward, *backward)

    def nearest(word: str) -> str:
        if (name := word.upper()) in known or name not in PROPAGATIONS:
            return word
        return backward[-1] if name.startswith("BWD") else forward[0]

    meanings = tuple(PROPAGATIONS[name].replace("_", " ") for name in known)
    meanings = tuple(f"{m} data, weights" if m == "backward" else m for m in meanings)
    syntax = replace(one_of("direction", known, nearest), meanings=meanings)
    return Option("--dir", syntax, forward[0], f"direction; {'; '.join(meanings)}", basic=True)
