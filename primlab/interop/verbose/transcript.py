"""What was read from a log.

Its long texts repeat, so each is kept once and a line is a few numbers.
"""

from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from primlab.interop.verbose.call import Call


class Texts:
    """A column of texts: each one once, and for each line its place among them."""

    def __init__(self) -> None:
        self.distinct: dict[str, int] = {}
        self.places = array("i")

    def extend(self, texts: Iterable[str]) -> None:
        distinct = self.distinct
        self.places.extend([distinct.setdefault(text, len(distinct)) for text in texts])


@dataclass
class Refusal:
    """Why implementations declined a call, by name. Some lines name only the kind of call."""

    kind: str
    call: Call | None = None
    reasons: dict[str, str] = field(default_factory=dict)
    line: int = 0  # the last that speaks of it


@dataclass
class Transcript:
    """The timed lines as columns, and what the others say."""

    operations: Texts = field(default_factory=Texts)
    heads: Texts = field(default_factory=Texts)  # the fields of a call but its shape
    shapes: Texts = field(default_factory=Texts)
    line_numbers: array = field(default_factory=lambda: array("i"))
    times: array = field(default_factory=lambda: array("d"))
    stamps: array = field(default_factory=lambda: array("d"))  # NaN where there is none

    facts: dict[str, str] = field(default_factory=dict)  # version, threads, isa
    messages: Counter[str] = field(default_factory=Counter)  # errors, warnings and failed checks
    passed_over: dict[tuple[object, ...], Refusal] = field(default_factory=dict)  # by request
    unnamed: dict[str, Refusal] = field(default_factory=dict)  # by kind: those of no problem
    unread: list[tuple[int, str]] = field(default_factory=list)
    unread_count: int = 0
    untimed_count: int = 0
    joined_count: int = 0
    version_0: str = ""  # a line of MKL-DNN 0.x, if there is one: a reorder by preference
