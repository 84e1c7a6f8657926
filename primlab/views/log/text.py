"""A log in words, for the terminal and the page alike. `code` may be marked."""

import re
import textwrap
from collections.abc import Iterator

from primlab.attributes.algorithms import short_name
from primlab.interop.verbose.call import Call
from primlab.interop.verbose.findings import Finding
from primlab.interop.verbose.log import Log
from primlab.interop.verbose.reader import MOST_KEPT
from primlab.interop.verbose.table import Row
from primlab.interop.verbose.transcript import Refusal
from primlab.memory.dims import format_dims
from primlab.ops import logged_as
from primlab.views.numbers import duration, short_percent
from primlab.words import counted

TOP = 10
PARTS_OF_REORDERS = ("round trips", "weights")
FROM_THE_LOG = "All times are the log's own. Nothing was measured here."
_MOST_LISTED = 10
_MOST = 0.5
_WIDTH = 100


def headline(log: Log) -> str:
    """The one thing to know, after how much of the run the log covers."""
    if not log.executions:
        return " ".join(["This log has no executions.", *map(_refused, log.refused[-1:])])
    if refusal := _fatal_refusal(log):
        return _refused(refusal)
    return f"{_coverage(log)} {_largest_waste(log)}"


def _coverage(log: Log) -> str:
    if (coverage := log.coverage) is None:
        return "This log cannot tell how much of the run oneDNN fills."
    extent = f"{short_percent(coverage)} of the {duration(log.span_ms or 0)} that this log spans"
    if coverage < _MOST:
        return f"oneDNN fills only {extent}: most of the time goes elsewhere."
    return f"oneDNN fills {extent}."


def _largest_waste(log: Log) -> str:
    flagged = (f for f in log.findings.values() if f.is_flagged)
    worst = max(flagged, key=lambda finding: finding.time_ms, default=None)
    if worst is None:
        top = log.by("primitive")[0]
        largest = f"{short_percent(top.share)} of which is {top.kind}"
        return f"No waste stands out in oneDNN's time, {largest}."
    if worst.topic == "cache misses":
        return f"Creating primitives adds {short_percent(worst.share)} to the time of running them."
    what = "slow reference code" if worst.topic == "reference" else "reorders, which only copy data"
    return f"{short_percent(worst.share)} of oneDNN's time goes to {what}."


def _fatal_refusal(log: Log) -> Refusal | None:
    """One that ends the log, or leaves only copies in it. Others may be of nested primitives."""
    if not log.refused:
        return None
    last = log.refused[-1]
    has_only_copies = all(row.kind == "reorder" for row in log.by("primitive")[:2])
    return last if has_only_copies or last.line > log.records[-1].line else None


def _refused(refusal: Refusal) -> str:
    reason = [*refusal.reasons.values()][-1]
    return f"oneDNN declined {_asked(refusal)} ({reason}), and the log shows no run of it."


def _asked(refusal: Refusal) -> str:
    return f"{refusal.kind} {refusal.call.shape}" if refusal.call else refusal.kind


def totals(log: Log) -> str:
    info = log.info
    threads = info.get("threads") and counted(int(info["threads"]), "thread")
    runs = log.executions and f"{duration(log.time_ms)} in {counted(log.executions, 'execution')}"
    parts = log.name, runs, info.get("version"), info.get("isa"), threads
    return " · ".join(str(part) for part in parts if part)


def amount(finding: Finding) -> str:
    lead = "+" * (finding.topic == "cache misses")  # creation is not among the executions
    return (lead + short_percent(finding.share)).replace("+<", "<")


def extent(finding: Finding) -> str:
    noun = "creation" if finding.topic == "cache misses" else "call"
    return f"{duration(finding.time_ms)} in {counted(finding.count, noun)}"


def remarks(log: Log) -> Iterator[str]:
    """What was looked for and not found, and what the log cannot tell."""
    if not log.executions:
        return
    if log.unread_count:
        yield f"The sums leave out {counted(log.unread_count, 'line')} not understood."
        yield from log.why_unread
    if log.joined_count:
        yield f"The pieces of {counted(log.joined_count, 'wrapped line')} were joined."
    names = {"reference": "reference implementation", "reorders": "reorder"}
    if absent := [name for topic, name in names.items() if topic not in log.findings]:
        yield f"No {' and no '.join(absent)} ran."
    coverage = log.coverage
    if coverage is not None and coverage < _MOST:
        yield "A profiler of the whole program will show where the rest goes."
    elif not log.refused and not any(finding.is_flagged for finding in log.findings.values()):
        yield "Try smaller shapes, narrower types or more cores."
    if not any(operation.startswith(("create", "graph:compile")) for operation in log.operations):
        yield "`ONEDNN_VERBOSE=2` would add creation times."
    if {"exec", "graph:exec"} <= set(log.operations):
        yield "Graph partitions are counted through their primitives."
    if coverage is None:
        yield "Work outside oneDNN is not in the log."
    if log.span_ms is None:
        yield "`ONEDNN_VERBOSE_TIMESTAMP=1` would show how much that is."


def shape(call: Call) -> str:
    """Dims where oneDNN has a code: `2x3x8x8:16x3x3x3` for `mb2_ic3oc16_ih8oh8kh3...`."""
    dims = {tensor.name: tensor.dims for tensor in call.logged_tensors}
    known = [dims[name] for name in ("src", "data", "wei") if dims.get(name)]
    if not (known and call.shape[:1].isalpha()):
        return call.shape
    stride = re.search(r"sw(?!1\D)(\d+)", call.shape)
    return ":".join(map(format_dims, known)) + (f" stride {stride[1]}" if stride else "")


def work(call: Call) -> str:
    """The primitive, with its algorithm, direction and post-ops."""
    alg = short_name(call.settings.get("alg", "")) if logged_as(call.kind) else ""
    words = [call.kind, alg.removeprefix(call.kind).lstrip("_").replace("direct", "")]
    words.append(call.prop_kind * call.prop_kind.startswith("backward"))
    chain = re.search(r"post[-_]ops:(\S+)", call.attributes)
    steps = re.findall(r"(?:^|[+;'])([a-z]\w+)", chain[1]) if chain else []
    return " ".join(filter(None, [*words, *(f"+{short_name(step)}" for step in steps)]))


def layouts(call: Call) -> str:
    """`f32 abcd → aBcd16b`: a type is repeated only where it changes."""
    words: list[str] = []
    last_type = ""
    for memory in call.memories:
        if memory.name not in _left_out(call):
            arrow = "→" * (memory.name == "dst" and not call.prop_kind.startswith("backward"))
            words += arrow, memory.dtype * (memory.dtype != last_type), memory.tag or "opaque"
            last_type = memory.dtype
    return " ".join(filter(None, words))


def _left_out(call: Call) -> tuple[str, ...]:
    """A convolution picks its weights' layout itself, and the name is long."""
    return ("bia", "wei") if call.kind.endswith("convolution") else ("bia",)


def heads(by: str) -> list[str]:
    names = {
        "problem": ["primitive", "implementation", "shape", "layouts"],
        "primitive": ["primitive", "problems"],
        "implementation": ["primitive", "implementation", "problems"],
        "shape": ["shape", "primitive", "problems"],
    }
    return ["share", "log time", "calls", "each", *names[by]]


def cells(row: Row, by: str) -> list[str]:
    """Those of `heads`."""
    makers = {
        "share": lambda: short_percent(row.share),
        "log time": lambda: duration(row.time_ms),
        "calls": lambda: f"{row.count:,}",
        "each": lambda: duration(row.time_ms / row.count),
        "primitive": lambda: work(row.call) if by == "problem" else _kinds(row, by),
        "implementation": lambda: row.impl,
        "shape": lambda: shape(row.call) if by == "problem" else row.shape,
        "layouts": lambda: layouts(row.call),
        "problems": lambda: f"{len(row.calls):,}",
    }
    return [makers[name]() for name in heads(by)]


def _kinds(row: Row, by: str) -> str:
    shown = row.calls[:_MOST_LISTED] if by == "shape" else [row]
    return ", ".join(dict.fromkeys(each.kind for each in shown))


def leftovers(log: Log) -> Iterator[tuple[str, list[str]]]:
    """The oneDNN lines that are not in the sums, under a heading for each sort."""
    if log.unread_count:
        lines = [f"line {number}: {text}" for number, text in log.unread]
        yield f"{counted(log.unread_count, 'oneDNN line')} not understood", lines
    if log.refused:
        lines = [
            f"{_asked(refusal)}: {reason} ({impl})"
            for refusal in reversed(log.refused[-MOST_KEPT:])
            for impl, reason in _distinct(refusal.reasons)
        ]
        yield f"{counted(len(log.refused), 'primitive')} declined, with no run in the log", lines
    if log.messages:
        lines = [f"{count:,} times: " * (count > 1) + text for text, count in log.messages.items()]
        yield f"{counted(sum(log.messages.values()), 'message')} from oneDNN", lines


def _distinct(reasons: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Each reason once, with the last implementation that gave it."""
    return ((impl, why) for why, impl in {why: impl for impl, why in reasons.items()}.items())


def as_text(log: Log, by: str = "problem", top: int = TOP) -> str:
    lines = [headline(log), totals(log).replace(" · ", ", "), ""]
    for reason in log.why_empty:
        lines.append(_wrapped(reason, "- ", "  "))
    for finding in log.findings.values():
        indent = "  " * (finding.topic in PARTS_OF_REORDERS)
        mark = "!" if finding.is_flagged else " "
        lines.append(f"{mark} {indent}{finding.title}: {amount(finding)}, {extent(finding)}")
        if finding.is_flagged:
            lines.append(_wrapped(finding.advice, *[indent + "    "] * 2))
    if log.executions:
        lines += [""] * bool(log.findings) + _table(log, by, top)
        lines += "", _wrapped(" ".join([*remarks(log), FROM_THE_LOG]))
    for title, entries in leftovers(log):
        lines += "", f"{title}:", *(f"  {entry}" for entry in entries[:_MOST_LISTED])
        lines += ["  ..."] * (len(entries) > _MOST_LISTED)
    text = "\n".join(lines).replace("→", "->")  # a redirected Windows console has no arrow
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)


def _wrapped(words: str, first: str = "", rest: str = "") -> str:
    plain = words.replace("`", "")
    return textwrap.fill(plain, _WIDTH, initial_indent=first, subsequent_indent=rest)


def _table(log: Log, by: str, top: int) -> list[str]:
    rows = log.by(by)
    table = [heads(by), *(cells(row, by) for row in rows[:top])]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    aligners = [str.rjust] * 4 + [str.ljust] * 4
    lines = [
        "  ".join(fit(c, w) for fit, c, w in zip(aligners, line, widths, strict=False)).rstrip()
        for line in table
    ]
    return lines + [f"and {len(rows) - top:,} more"] * (len(rows) > top)
