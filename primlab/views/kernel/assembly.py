"""Assembly for reading: no directives, and the vector instructions set apart."""

import itertools
import re
from collections import Counter
from html import escape
from typing import NamedTuple

from primlab.views import svg
from primlab.views.kernel.control_flow import innermost_loops
from primlab.views.picture import WIDTH, Block, Text, framed

_VECTOR = re.compile(r"%[xyz]mm\d|%k\d|\b[vq]\d+\b")  # the registers of x86 and of arm64
_FRAME = (
    "max-height:300px;overflow:auto;margin:4px 0 0;padding:6px 10px;background:#8881;"
    "border-radius:4px;font:12px/1.35 var(--jp-code-font-family,ui-monospace,monospace);"
    "white-space:pre-wrap;color:inherit"
)


class Code(NamedTuple):
    """A routine, ready to be shown."""

    text: str  # as the compiler gave it
    lines: list[str]
    summary: str
    notable: re.Pattern[str] = _VECTOR  # the lines that are set apart


def read(name: str, text: str) -> Code:
    lines = instructions(text)
    return Code(text, lines, summary(name, lines))


def instructions(text: str) -> list[str]:
    """Labels and instructions."""
    lines = [line.expandtabs(14).replace(" " * 14, "  ", 1) for line in text.splitlines()]
    start = next((n for n, line in enumerate(lines) if line.rstrip().endswith("routine:")), 0)
    return [line for line in lines[start:] if line.strip() and not re.match(r"\s+\.", line)]


def summary(name: str, lines: list[str]) -> str:
    vector = Counter(line.split()[0] for line in lines if _VECTOR.search(line))
    total = sum(line.startswith(" ") for line in lines)
    ending = commonest(vector)
    return f"{name} has {total:,} instructions, of which {vector.total():,} are on vectors{ending}."


def commonest(counts: Counter[str]) -> str:
    """The end of a sentence that has counted some instructions."""
    listing = ", ".join(f"{count} {word}" for word, count in counts.most_common(4))
    return f": {listing}" + " and more" * (len(counts) > 4) if counts else ""


def tight_loop(lines: list[str], notable: re.Pattern[str] = _VECTOR) -> list[str]:
    """Of the innermost loops, the one with most notable instructions, weighted by their share.

    The share puts a main loop before that of its tail, which is longer for working out a mask.
    """

    def weight(loop: list[str]) -> float:
        count = sum(bool(notable.search(line)) for line in loop)
        return count * (count / len(loop)) ** 2

    return max(innermost_loops(lines), key=weight, default=[])


def digest(lines: list[str], notable: re.Pattern[str] = _VECTOR) -> list[str]:
    """The busiest inner loop, then all of it with long stretches of other code folded."""
    loop = tight_loop(lines, notable)
    kept = ["# The busiest inner loop", *loop, "", "# The whole routine"] if loop else []
    for is_notable, group in itertools.groupby(lines, lambda line: bool(notable.search(line))):
        run = list(group)
        is_short = is_notable or len(run) < 8
        kept += run if is_short else [*run[:3], f"  ... {len(run) - 5} more lines", *run[-2:]]
    return kept


def _shown(code: Code, is_folded: bool) -> list[str]:
    return digest(code.lines, code.notable) if is_folded else code.lines


def listing_html(code: Code, is_folded: bool) -> str:
    marked = (
        f"<b>{escape(line)}</b>" if code.notable.search(line) else f"<span>{escape(line)}</span>"
        for line in _shown(code, is_folded)
    )
    body = "\n".join(marked).replace("<span>", '<span style="opacity:.65">')
    return framed(
        f'<div class="note">{escape(code.summary)}</div>'
        f'<pre tabindex="0" style="{_FRAME}">{body}</pre>'
    )


def listing_blocks(code: Code, is_folded: bool) -> list[Block]:
    """The same for a static picture."""
    lines = _shown(code, is_folded)
    styled = [(line, "strong" if code.notable.search(line) else "faint") for line in lines]
    return [Text(code.summary), [svg.listing(styled, WIDTH)]]
