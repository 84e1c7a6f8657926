"""Finds oneDNN's verbose lines in any text, and keeps them in a `Transcript`."""

import functools
import math
import re
from collections.abc import Iterable, Sequence

from primlab.errors import InvalidArguments
from primlab.interop.verbose import syntax
from primlab.interop.verbose.call import Call
from primlab.interop.verbose.markup import plain
from primlab.interop.verbose.syntax import ANY_MARKER, DESCRIPTOR_SIGN, MARKER_END, MARKERS
from primlab.interop.verbose.transcript import Refusal, Transcript
from primlab.interop.verbose.wraps import MOST_PIECES, Unwrapper, is_finished
from primlab.interop.verbose.writer import TEMPLATE

MOST_KEPT = 100  # of the lines not understood, and of different messages
_MOST_DISPATCHED = 20_000
_LONGEST_SHOWN = 600

_UTF16_MARKER = "\0".join(MARKER_END)
_RUNTIME_DIM = str(-(2**63))  # as oneDNN 2.0 printed it
_LIBRARIES = ("onednn", "dnnl", "mkldnn")
_PARTITION_INPUT = re.compile(r"\bin\d+_\w+:\d+:\w+:\w+:([\dx-]+)")
_OTHER = re.compile(
    rf"{syntax.START}(?:(primitive|graph|ukernel|common),)?([a-z_]+)(?::(\w+))?,(.*)"
)
_FACT = re.compile(
    r"(?P<version>(?:oneDNN|DNNL|Intel MKL-DNN|primlab) v\d+(?:\.\w+)+)"
    r"|cpu,runtime:[\w+]+,nthr:(?P<threads>\d{1,4})(?!\d)|cpu,isa:(?P<isa>[\w ,.&()/+-]*[\w)])"
)
_TEMPLATE_LINE = re.compile(r"(?:prim_)?template:(?:timestamp,)?([\w,]*\w)")
_VERSION_0 = re.compile(r",(?:exec|create),(?!cpu|gpu)\w+,[^,]*,\w+,")  # it names no engine
_MENTION = re.compile(r"[\w./-]|\s*$| [a-zA-Z]")  # as in onednn_verbose.log, or in a sentence
_TAIL = re.compile(rf".*{DESCRIPTOR_SIGN}|[\w:+ ,.-]*,[\d.]+$")  # of another line
_SOURCE_LINE = re.compile(r",[^,]*?\b(\w++)\.\w+(?::\d+)?(?:\W|\\[nr])*$")
_FIELDS = TEMPLATE.split(",")


def has_verbose_lines(text: str) -> bool:
    return any(map(plain(text).__contains__, (f"{marker}," for marker in MARKERS)))


def read_parts(parts: Iterable[str]) -> Transcript:
    """Each part is whole lines that end in a line feed. Many at once are much faster."""
    reader = _Reader()
    for part in parts:
        reader.read(part)
    return reader.finish()


class _Reader:
    def __init__(self) -> None:
        self.transcript = Transcript()
        self._number = 1  # of the first line that is held
        self._held: list[str] = []  # the last verbose line, which the next part may continue
        self._template = _FIELDS
        self._unwrapper = Unwrapper(self._find_time)
        self._timed: list[tuple[str, ...]] = []
        self._pending: dict[str, Refusal] = {}  # by kind, until a line names their problem
        self._is_broken = False  # whether the last verbose line was not understood

    def read(self, part: str) -> None:
        if _UTF16_MARKER in part:
            raise InvalidArguments(
                "the log is in UTF-16, as PowerShell redirects it: set the encoding to utf-16 "
                '(pl.read_verbose(path, encoding="utf-16"), or --encoding=utf-16)'
            )
        new = plain(part).removesuffix("\n").split("\n")
        self._unwrapper.measure(new)
        lines = self._held + new
        last = range(max(0, len(lines) - MOST_PIECES), len(lines))
        end = max((place for place in last if MARKER_END in lines[place]), default=last.start)
        self._take_lines(lines, end)

    def finish(self) -> Transcript:
        self._take_lines([*self._held, ""], len(self._held))
        self._settle_refusals()
        self.transcript.joined_count = self._unwrapper.count
        return self.transcript

    def _take_lines(self, lines: list[str], end: int) -> None:
        """Those before `end`. The others are held."""
        match_whole, is_one_call, first = syntax.TIMED.fullmatch, syntax.is_one_call, self._number
        for place in range(end):
            line, number = lines[place], first + place
            prefix, _, text = line.partition(MARKER_END)
            if (  # the usual line, which takes the short way
                text
                and (match := match_whole(text))
                and is_one_call((fields := match.groups())[2], fields[3])
                and prefix.endswith(_LIBRARIES)
                and self._template is _FIELDS
                and (MARKER_END in lines[place + 1] or is_finished(fields[4], lines[place + 1]))
                and MARKER_END not in text
            ):
                self._take_timed(number, fields)
            elif line:
                self._unwrapper.join(lines, place)
                if MARKER_END in (line := lines[place]) or DESCRIPTOR_SIGN in line:
                    self._take_line(number, line, number > 1 or any(lines[1:MOST_PIECES]))
        self._number, self._held = self._number + end, lines[end:]
        if self._timed:
            self._add(*zip(*self._timed, strict=True))
            self._timed.clear()

    def _take_line(self, number: int, line: str, has_line_breaks: bool) -> None:
        """A line has several markers if line breaks were lost, or processes printed at once."""
        before, *parts = ANY_MARKER.split(line)
        if DESCRIPTOR_SIGN in before and not self._is_broken:
            self._take_unread(number, before)  # the end of a line that has lost its start
        for place, (marker, text) in enumerate(zip(parts[::2], parts[1::2], strict=True), 1):
            fields = self._fields(text)
            is_interrupted = has_line_breaks and 2 * place < len(parts) <= 6
            if fields and not (is_interrupted and _may_go_on(text, fields[-1])):
                self._take_timed(number, fields)
            elif self._take_untimed(number, ",graph" * ("graph" in marker) + text):
                self.transcript.untimed_count += 1
                self._is_broken = False
            elif DESCRIPTOR_SIGN in text or not _MENTION.match(text):
                self._take_unread(number, marker + text)
                self._is_broken = True
                if _VERSION_0.match(text) and ",reorder," not in self.transcript.version_0:
                    self.transcript.version_0 = _shown(marker + text)

    def _fields(self, text: str) -> tuple[str, ...]:
        """The timestamp, operation, head, shape and time of a whole timed line."""
        text = text if self._template is _FIELDS else self._sorted(text)
        if not (match := syntax.TIMED.match(text)):
            return _partition(text)
        is_whole = syntax.is_one_call(match[3], match[4]) and not _TAIL.match(text, match.end())
        return match.groups() if is_whole else ()

    def _find_time(self, text: str) -> int | None:
        fields = self._fields(text)
        return text.rfind(f",{fields[-1]}") + 1 if fields else None

    def _take_timed(self, number: int, fields: tuple[str, ...]) -> None:
        self._timed.append(fields)
        self.transcript.line_numbers.append(number)
        self._is_broken = False
        if self._pending:
            self._settle_refusals()

    def _sorted(self, piece: str) -> str:
        """A line under a template of its own, with the fields in the usual order."""
        words = piece.rstrip().split(",")
        named = dict(zip(reversed(self._template), reversed(words), strict=False))
        if named.get("operation", "").partition(":")[0] not in ("exec", "create", "create_nested"):
            return piece
        return ",".join([*words[: -len(self._template)], *(named.get(f, "") for f in _FIELDS)])

    def _add(self, *columns: Sequence[str]) -> None:
        kept = self.transcript
        stamps, operations, heads, shapes, times = columns
        kept.operations.extend(operations)
        kept.heads.extend(map(_trimmed, heads))
        kept.shapes.extend([shape.replace(_RUNTIME_DIM, "*") for shape in shapes])
        for numbers, new in (kept.times, times), (kept.stamps, stamps):
            numbers.extend([float(text.replace(",", ".")) if text else math.nan for text in new])

    def _take_unread(self, number: int, text: str) -> None:
        kept = self.transcript
        kept.unread_count += 1
        if len(kept.unread) < MOST_KEPT:
            kept.unread.append((number, _shown(text)))

    def _take_untimed(self, number: int, piece: str) -> bool:
        if not (match := _OTHER.match(piece)):
            return False
        _, component, event, detail, text = match.groups()
        if event == "info":
            self._take_info(text, component)
            return DESCRIPTOR_SIGN not in text
        if detail == "dispatch":
            if component != "graph":
                self._take_refusal(number, text)
        elif event in ("error", "warn", "warning") or detail == "check" or text.startswith("acl,"):
            messages, words = self.transcript.messages, _shown(f"{detail or event}: {text}")
            if words in messages or len(messages) < MOST_KEPT:
                messages[words] += 1
        else:  # an external kernel's time is part of its primitive's
            return event.startswith("debug") or detail in ("debug", "debuginfo", "external")
        return True

    def _take_info(self, text: str, component: str | None) -> None:
        template = _TEMPLATE_LINE.match(text.replace(" ", ""))
        if fact := _FACT.match(text):
            self.transcript.facts[str(fact.lastgroup)] = fact[str(fact.lastgroup)]
        elif template and component in (None, "primitive"):
            names = template[1].split(",")
            is_whole = {"operation", "primitive", "problem_desc", "exec_time"} <= set(names)
            self._template = names if is_whole and names != _FIELDS else _FIELDS

    def _take_refusal(self, number: int, text: str) -> None:
        """`kind,reason,file:line`, often with the fields of a call before the reason."""
        source = _SOURCE_LINE.search(text, max(0, text.rfind(",", 0, -3)))
        name, *words = text[: source.start() if source else None].strip().split(",")
        kind = name.rpartition("_")[2]  # brgemm_matmul speaks of a matmul
        if len(self._pending) >= MOST_KEPT:
            self._settle_refusals()
        pending = self._pending.setdefault(kind, Refusal(_shown(name)))
        pending.line = number
        if len(words) <= len(Call._fields) or ":" not in words[4]:
            if len(pending.reasons) < MOST_KEPT:
                pending.reasons[source[1] if source else kind] = _shown(",".join(words))
            return
        fields = (word.strip().replace(_RUNTIME_DIM, "*") for word in words[: len(Call._fields)])
        call, kept = Call(*fields), self.transcript.passed_over
        pending.reasons[call.impl] = _shown(",".join(words[len(Call._fields) :]))
        if (request := call.request) in kept or len(kept) < _MOST_DISPATCHED:
            _merge(kept.setdefault(request, Refusal(call.kind, call)), pending)
        del self._pending[kind]

    def _settle_refusals(self) -> None:
        """No line will name the problem of those that are pending."""
        kept = self.transcript.unnamed
        for kind, pending in self._pending.items():
            if kind in kept or len(kept) < MOST_KEPT:
                _merge(kept.setdefault(kind, Refusal(pending.kind)), pending)
        self._pending.clear()


@functools.lru_cache(4096)
def _trimmed(head: str) -> str:
    """Some versions end the attributes with a space, which a wrap may swallow."""
    return head.replace(" ,", ",")


def _merge(refusal: Refusal, more: Refusal) -> None:
    refusal.line = more.line
    if len(refusal.reasons) < MOST_KEPT:
        refusal.reasons.update(more.reasons)


def _may_go_on(text: str, time: str) -> bool:
    return text.rstrip(".,").endswith(time) and syntax.digits_of(time) < syntax.TIME_DIGITS


def _partition(text: str) -> tuple[str, ...]:
    """A line of the graph API, in the groups of `syntax.TIMED`."""
    if not (match := syntax.PARTITION.match(text)):
        return ()
    stamp, late_stamp, operation, engine, kind, tensors, impl, time = match.groups()
    head, shape = f"{engine},{kind},{impl},undef,,,", ":".join(_PARTITION_INPUT.findall(tensors))
    return stamp or late_stamp, f"graph:{operation}", head, shape, time


def _shown(text: str) -> str:
    """One line that a terminal or a page can take."""
    words = text.strip()
    words = words[:_LONGEST_SHOWN] + "..." * (len(words) > _LONGEST_SHOWN)
    return words if words.isprintable() else repr(words)[1:-1]
