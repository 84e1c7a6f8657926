"""What the page of a log and that of a profile are made of. A click sends `data-action`."""

import re
from collections.abc import Iterable
from html import escape
from importlib.resources import files

from primlab.views import picture
from primlab.views.numbers import duration, short_percent

STYLE = files(__package__).joinpath("log.css").read_text(encoding="utf-8")
_LABELLED_SHARE = 0.04


def framed(body: str) -> str:
    return picture.framed(body, "primlab-picture primlab-log-page")


def standalone(body: str) -> str:
    return f"<style>{picture.STYLE}{STYLE}</style>{framed(body)}"


def div(style: str, markup: str, extra: str = "") -> str:
    return f'<div class="{style}"{extra}>{markup}</div>'


def coded(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))


def action(name: str) -> str:
    return f' data-action="{name}" tabindex="0"'


def shares(segments: Iterable[tuple[str, float, str]], total_ms: float) -> str:
    """A bar of all the time, from each part's name, time and tone."""
    parts, segments = [], list(segments)
    rest = "others", total_ms - sum(time for _, time, _ in segments), "other"
    for name, time, tone in *segments, rest:
        if total_ms and (share := time / total_ms) > 1e-3:
            label = f"<b>{escape(short_percent(share))}</b> {escape(name)}"
            tip = f' style="flex:{share:.4f}" title="{escape(name)}: {duration(time)}"'
            parts.append(div(tone, label * (share >= _LABELLED_SHARE), tip))
    return div("shares", "".join(parts))


def meter(share: float, length: float, tone: str) -> str:
    bar = f'<i class="{tone}" style="width:{length:.0%}"></i>'
    return f'<span class="meter">{bar}<span>{escape(short_percent(share))}</span></span>'


def finding(style: str, amount: str, title: str, extent: str, advice: str, click: str) -> str:
    """`advice` is markup, and the rest is text."""
    topic = f"<b>{escape(title)}</b>{div('aside', escape(extent))}"
    cells = div("amount", escape(amount)) + div("topic", topic) + div("advice", advice)
    return div(f"finding {style}", cells, action(click) + ' title="Show its largest part"')
