"""Finds oneDNN's verbose lines in any text, and keeps them in columns.

A line is `onednn_verbose,[v1,][timestamp,][primitive,]operation,` and then the fields of `Call`.
The long texts repeat, so each is kept once and a line is a few numbers.
"""

import math
import re
from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from primlab.errors import InvalidArguments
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
_SOURCE_LINE = re.compile(r",[^,]*?(\w+)\.\w+(?::\d+)?(?:\W|\\[nr])*$")
_FIELDS = TEMPLATE.split(",")


def has_verbose_lines(text: str) -> bool:
    return any(f"{marker}," in text for marker in (MARKER, *_OLD_MARKERS))


@dataclass
class Transcript:
    """The timed lines as columns, and what the others say."""

    # Each text, with its place in the order of first appearance. A head is a call but its shape.
    operations: dict[str, int] = field(default_factory=dict)
    heads: dict[str, int] = field(default_factory=dict)
    shapes: dict[str, int] = field(default_factory=dict)
    places: array = field(default_factory=lambda: array("i"))  # line, operation, head, shape, ...
    times: array = field(default_factory=lambda: array("d"))  # time, timestamp or NaN, ...

    facts: dict[str, str] = field(default_factory=dict)  # version, threads, isa
    messages: Counter[str] = field(default_factory=Counter)  # errors, warnings and failed checks
    passed_over: dict[tuple[object, ...], dict[str, str]] = field(default_factory=dict)
    unread: list[tuple[int, str]] = field(default_factory=list)
    unread_count: int = 0
    untimed_count: int = 0


def read_lines(lines: Iterable[str]) -> Transcript:
    reader = _Reader()
    for number, line in enumerate(lines, 1):
        reader.read(number, line)
    return reader.transcript


class _Reader:
    def __init__(self) -> None:
        self.transcript = Transcript()
        self._template = _FIELDS
        self._refusals: dict[str, dict[str, str]] = {}  # by kind: those that named no problem

    def read(self, number: int, line: str) -> None:
        for old, marker in _OLD_MARKERS.items():
            line = line.replace(old, marker)
        pieces = line.split(MARKER)[1:]  # several, if the line breaks were lost or escaped
        if not pieces and _UTF16_MARKER in line:
            raise InvalidArguments(
                f"line {number} is in UTF-16, as PowerShell redirects it: set the encoding to "
                'utf-16 (pl.read_verbose(path, encoding="utf-16"), or --encoding=utf-16)'
            )
        for piece in pieces:
            if timed := _TIMED.match(piece if self._template is _FIELDS else self._sorted(piece)):
                self._add(number, *timed.groups())
            elif partition := _PARTITION.match(piece):
                self._add_partition(number, *partition.groups())
            elif self._take_untimed(piece):
                self.transcript.untimed_count += 1
            elif not _MENTION.match(piece):
                self.transcript.unread_count += 1
                if len(self.transcript.unread) < MOST_KEPT:
                    self.transcript.unread.append((number, _shown(MARKER + piece)))

    def _sorted(self, piece: str) -> str:
        """A line under a template of its own, with the fields in the usual order."""
        words = piece.rstrip().split(",")
        named = dict(zip(reversed(self._template), reversed(words), strict=False))
        if named.get("operation", "").partition(":")[0] not in ("exec", "create", "create_nested"):
            return piece
        return ",".join([*words[: -len(self._template)], *(named.get(f, "") for f in _FIELDS)])

    def _add(
        self, number: int, stamp: str | None, operation: str, head: str, shape: str, time: str
    ) -> None:
        kept = self.transcript
        operations, heads, shapes = kept.operations, kept.heads, kept.shapes
        kept.places.extend(
            (
                number,
                operations.setdefault(operation, len(operations)),
                heads.setdefault(head, len(heads)),
                shapes.setdefault(shape, len(shapes)),
            )
        )
        kept.times.append(float(time.replace(",", ".")))
        kept.times.append(float(stamp.replace(",", ".")) if stamp else math.nan)
        if self._refusals:
            self._refusals.clear()

    def _add_partition(self, number: int, *fields: str) -> None:
        stamp, late_stamp, operation, engine, kind, tensors, impl, time = fields
        shape = ":".join(_PARTITION_INPUT.findall(tensors))
        head = f"{engine},{kind},{impl},undef,,,"
        self._add(number, stamp or late_stamp, f"graph:{operation}", head, shape, time)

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


def _shown(text: str) -> str:
    """One line that a terminal or a page can take."""
    words = text.strip()
    words = words[:_LONGEST_SHOWN] + "..." * (len(words) > _LONGEST_SHOWN)
    return words if words.isprintable() else repr(words)[1:-1]
