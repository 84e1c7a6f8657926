"""Finds oneDNN's verbose lines in any text, and keeps them in columns.

A line is `onednn_verbose,[v1,][timestamp,][primitive,]operation,` and then the fields of `Call`.
The long texts repeat, so each is kept once and a line is a few numbers.
"""

import math
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from primlab.errors import InvalidArguments
from primlab.formats.pasted import COLOUR
from primlab.formats.verbose_call import Call
from primlab.formats.verbose_writer import MARKER, TEMPLATE

MOST_KEPT = 100  # of the lines not understood, and of different messages
_MOST_DISPATCHED = 20_000
_LONGEST_SHOWN = 600

_OLD_MARKERS = {
    "dnnl_verbose": MARKER,
    "mkldnn_verbose": MARKER,
    "onednn_graph_verbose": f"{MARKER},graph",
}
# GitHub shows the property :a: as an emoji.
_FROM_WEB_PAGES = {"\xa0": " ", "\u200b": "", "\ufe0f": "", "\U0001f170": ":a:"}
_UTF16_MARKER = "\0".join("_verbose")
_NUMBER = r"\d{1,15}+(?:[.,]\d++)?+(?:[eE][-+]?\d\d?)?+"  # some locales have a decimal comma
_END = r"(?!\w|[.,]\w)"
_START = rf",(?:v\d++,)?(?:({_NUMBER}),)?"
_TIMED = re.compile(
    rf"""{_START}(?:primitive,|ukernel,)?
    (exec|create(?:_nested)?(?::(?!dispatch|check|debug)\w++)?),
    (   [a-z][\w:]*+,\w++,[^,]*+,\w++,[^,]*+,      # engine to memory_descriptors
        [^,]*+(?:(?<=\d),\d[^,]*+){{0,64}}?        # attributes, perhaps with decimal commas
        (?:,(?!\d)[^,]*+(?:,\d++\ [^,]*+)*+(?:,\d++)??  # auxiliary, likewise,
          |(?=,\d++x\d++:))                        # which gemm_api leaves out
    ),([^,]*+),({_NUMBER}){_END}""",
    re.VERBOSE | re.ASCII,
)
_PARTITION = re.compile(
    rf"{_START}graph,(?:({_NUMBER}),)?(exec|compile(?::\w+)?),([\w:]+),\d+,(\w+),[^,]*,[^,]*,"
    rf"([^,]*),fpm:[^,]*,([a-z]\w*)(?:,[a-z]\w*)?,({_NUMBER}){_END}",
    re.ASCII,
)
_PARTITION_INPUT = re.compile(r"\bin\d+_\w+:\d+:\w+:\w+:([\dx-]+)")
_OTHER = re.compile(rf"{_START}(?:(primitive|graph|ukernel|common),)?([a-z_]+)(?::(\w+))?,(.*)")
_FACT = re.compile(
    r"(?P<version>(?:oneDNN|DNNL|Intel MKL-DNN|primlab) v\d+(?:\.\w+)+)"
    r"|cpu,runtime:[\w+]+,nthr:(?P<threads>\d+)|cpu,isa:(?P<isa>[\w ,.&()/+-]*[\w)])"
)
_TEMPLATE_LINE = re.compile(r"(?:prim_)?template:(?:timestamp,)?([\w,]*\w)")
_MENTION = re.compile(r"[\w./-]|\s*$| [a-zA-Z]")  # as in onednn_verbose.log, or in a sentence
_SOURCE_LINE = re.compile(r",[^,]*?\b(\w++)\.\w+(?::\d+)?(?:\W|\\[nr])*$")
_FIELDS = TEMPLATE.split(",")


def has_verbose_lines(text: str) -> bool:
    return any(f"{marker}," in text for marker in (MARKER, *_OLD_MARKERS))


class Texts:
    """A column of texts: each one once, and for each line its place among them."""

    def __init__(self) -> None:
        self.distinct: dict[str, int] = {}
        self.places = array("i")

    def extend(self, texts: Iterable[str]) -> None:
        distinct = self.distinct
        self.places.extend([distinct.setdefault(text, len(distinct)) for text in texts])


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
    passed_over: dict[tuple[object, ...], dict[str, str]] = field(default_factory=dict)
    unread: list[tuple[int, str]] = field(default_factory=list)
    unread_count: int = 0
    untimed_count: int = 0


def read_parts(parts: Iterable[str]) -> Transcript:
    """Each part is whole lines that end in a line feed. Many at once are much faster."""
    reader = _Reader()
    for part in parts:
        reader.read(part)
    return reader.transcript


def _cleaned(text: str) -> str:
    if "\x1b" in text:
        text = COLOUR.sub("", text)
    for old, new in (*_FROM_WEB_PAGES.items(), *_OLD_MARKERS.items()):
        text = text.replace(old, new)
    return text


class _Reader:
    def __init__(self) -> None:
        self.transcript = Transcript()
        self._line = 1
        self._template = _FIELDS
        self._refusals: dict[str, dict[str, str]] = {}  # by kind: those that named no problem

    def read(self, part: str) -> None:
        if _UTF16_MARKER in part:
            raise InvalidArguments(
                "the log is in UTF-16, as PowerShell redirects it: set the encoding to utf-16 "
                '(pl.read_verbose(path, encoding="utf-16"), or --encoding=utf-16)'
            )
        # A line has several pieces if its line breaks were lost or escaped.
        before, *pieces = _cleaned(part).split(MARKER)
        number, timed = self._line + before.count("\n"), []
        for piece in pieces:
            text, line_feed, foreign = piece.partition("\n")
            match = _TIMED.match(text if self._template is _FIELDS else self._sorted(text))
            if fields := match.groups() if match else _partition(text):
                timed.append(fields)
                self.transcript.line_numbers.append(number)
                if self._refusals:
                    self._refusals.clear()
            else:
                self._take_other(number, text)
            if line_feed:
                number += 1 + foreign.count("\n")
        self._line = number
        if timed:
            self._add(*zip(*timed, strict=True))

    def _sorted(self, piece: str) -> str:
        """A line under a template of its own, with the fields in the usual order."""
        words = piece.rstrip().split(",")
        named = dict(zip(reversed(self._template), reversed(words), strict=False))
        if named.get("operation", "").partition(":")[0] not in ("exec", "create", "create_nested"):
            return piece
        return ",".join([*words[: -len(self._template)], *(named.get(f, "") for f in _FIELDS)])

    def _add(self, *columns: Sequence[str]) -> None:
        kept = self.transcript
        stamps, *texts, times = columns
        for column, new in zip((kept.operations, kept.heads, kept.shapes), texts, strict=True):
            column.extend(new)
        for numbers, new in (kept.times, times), (kept.stamps, stamps):
            numbers.extend([float(text.replace(",", ".")) if text else math.nan for text in new])

    def _take_other(self, number: int, text: str) -> None:
        kept = self.transcript
        if self._take_untimed(text):
            kept.untimed_count += 1
        elif not _MENTION.match(text):
            kept.unread_count += 1
            if len(kept.unread) < MOST_KEPT:
                kept.unread.append((number, _shown(MARKER + text)))

    def _take_untimed(self, piece: str) -> bool:
        if not (match := _OTHER.match(piece)):
            return False
        _, component, event, detail, text = match.groups()
        if event == "info":
            self._take_info(text, component)
        elif detail == "dispatch":
            if component != "graph":
                self._take_refusal(text)
        elif event in ("error", "warn", "warning") or detail == "check" or text.startswith("acl,"):
            messages, words = self.transcript.messages, _shown(f"{detail or event}: {text}")
            if words in messages or len(messages) < MOST_KEPT:
                messages[words] += 1
        else:  # an external kernel's time is part of its primitive's
            return event.startswith("debug") or detail in ("debug", "debuginfo", "external")
        return True

    def _take_info(self, text: str, component: str | None) -> None:
        if fact := _FACT.match(text):
            self.transcript.facts[str(fact.lastgroup)] = fact[str(fact.lastgroup)]
        elif (template := _TEMPLATE_LINE.match(text)) and component in (None, "primitive"):
            names = template[1].split(",")
            self._template = _FIELDS if names == _FIELDS or "primitive" not in names else names

    def _take_refusal(self, text: str) -> None:
        """`kind,reason,file:line`, often with the fields of a call before the reason."""
        source = _SOURCE_LINE.search(text, max(0, text.rfind(",", 0, -3)))
        kind, *words = text[: source.start() if source else None].strip().split(",")
        kind = kind.rpartition("_")[2]  # brgemm_matmul speaks of a matmul
        refusals = self._refusals.setdefault(kind, {}) if len(self._refusals) < MOST_KEPT else {}
        if len(words) <= len(Call._fields) or ":" not in words[4]:
            if len(refusals) < MOST_KEPT:
                refusals[source[1] if source else kind] = _shown(",".join(words))
            return
        call, kept = Call(*words[: len(Call._fields)]), self.transcript.passed_over
        refusals[call.impl] = _shown(",".join(words[len(Call._fields) :]))
        if (request := call.request) in kept or len(kept) < _MOST_DISPATCHED:
            kept.setdefault(request, {}).update(refusals)
        refusals.clear()


def _partition(text: str) -> tuple[str, ...]:
    """A line of the graph API, in the groups of `_TIMED`."""
    if not (match := _PARTITION.match(text)):
        return ()
    stamp, late_stamp, operation, engine, kind, tensors, impl, time = match.groups()
    head, shape = f"{engine},{kind},{impl},undef,,,", ":".join(_PARTITION_INPUT.findall(tensors))
    return stamp or late_stamp, f"graph:{operation}", head, shape, time


def _shown(text: str) -> str:
    """One line that a terminal or a page can take."""
    words = text.strip()
    words = words[:_LONGEST_SHOWN] + "..." * (len(words) > _LONGEST_SHOWN)
    return words if words.isprintable() else repr(words)[1:-1]
