"""Assembly for reading: no directives, and the vector instructions set apart."""

import itertools
import re
from collections import Counter
from html import escape

from primlab.views import svg
from primlab.views.picture import WIDTH, Block, Text
from primlab.views.svg import Figure

_VECTOR = re.compile(r"%[xyz]mm\d|%k\d|\b[vq]\d+\b")  # the registers of x86 and of arm64
_LINE = 14
_FRAME = (
    "max-height:300px;overflow:auto;margin:4px 0 0;padding:6px 10px;background:#8881;"
    "border-radius:4px;font:12px/1.35 var(--jp-code-font-family,ui-monospace,monospace);"
    "white-space:pre;color:inherit"
)


def instructions(text: str) -> list[str]:
    """Labels and instructions."""
    lines = [line.expandtabs(14).replace(" " * 14, "  ", 1) for line in text.splitlines()]
    start = next((n for n, line in enumerate(lines) if line.rstrip().endswith("routine:")), 0)
    return [line for line in lines[start:] if line.strip() and not re.match(r"\s+\.", line)]


def summary(name: str, lines: list[str]) -> str:
    vector = Counter(line.split()[0] for line in lines if _VECTOR.search(line))
    total = sum(line.startswith(" ") for line in lines)
    commonest = ", ".join(f"{count} {word}" for word, count in vector.most_common(4))
    ending = f": {commonest}" + " and more" * (len(vector) > 4) if vector else ""
    return f"{name} has {total:,} instructions, of which {vector.total():,} are on vectors{ending}."


def tight_loop(lines: list[str]) -> list[str]:
    """Of the loops with no label inside, the one with the most vector instructions."""
    starts = [place for place, line in enumerate(lines) if not line.startswith(" ")]
    loops = [
        lines[start : place + 1]
        for start, end in itertools.pairwise([*starts, len(lines)])
        for place in range(start + 1, end)
        if f"{lines[place].split()[-1]}:" == lines[start].strip()
    ]
    return max([[], *loops], key=lambda loop: sum(bool(_VECTOR.search(line)) for line in loop))


def digest(lines: list[str]) -> list[str]:
    """The largest tight loop, then all of it with long stretches of scalar code folded."""
    loop = tight_loop(lines)
    kept = ["# The largest tight loop", *loop, "", "# The whole routine"] if loop else []
    for is_vector, group in itertools.groupby(lines, lambda line: bool(_VECTOR.search(line))):
        run = list(group)
        is_short = is_vector or len(run) < 8
        kept += run if is_short else [*run[:3], f"  ... {len(run) - 5} more lines", *run[-2:]]
    return kept


def listing_html(name: str, lines: list[str], is_folded: bool) -> str:
    marked = (
        f"<b>{escape(line)}</b>" if _VECTOR.search(line) else f"<span>{escape(line)}</span>"
        for line in (digest(lines) if is_folded else lines)
    )
    body = "\n".join(marked).replace("<span>", '<span style="opacity:.65">')
    return (
        f'<div class="primlab-picture"><div class="note">{escape(summary(name, lines))}</div>'
        f'<pre tabindex="0" style="{_FRAME}">{body}</pre></div>'
    )


def listing_blocks(name: str, lines: list[str], is_folded: bool) -> list[Block]:
    """The same for a static picture."""
    shown = digest(lines) if is_folded else lines
    body = "".join(
        svg.text(
            12 * line.startswith(" "),
            _LINE * (place + 1),
            line.strip(),
            "start small mono " + ("strong" if _VECTOR.search(line) else "faint"),
        )
        for place, line in enumerate(shown)
    )
    return [Text(summary(name, lines)), [Figure(body, WIDTH, _LINE * len(shown) + 4)]]
