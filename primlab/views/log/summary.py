"""The top of a log's page or a profile's: where the time goes, and what is wasted."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from primlab.views import svg
from primlab.views.log.pieces import action, div
from primlab.views.numbers import duration, short_percent
from primlab.views.picture import WIDTH, Block, Text, marked
from primlab.views.svg import Figure
from primlab.words import printable

_LABELLED_SHARE = 0.04
_REASONS = "The likely reasons:"
_BAR = 24  # its height in an image


class Segment(NamedTuple):
    """A part of the bar of all the time."""

    name: str
    time_ms: float
    tone: str


class Callout(NamedTuple):
    """A finding, in words. In its advice, `code` may be marked."""

    style: str
    amount: str
    title: str
    extent: str
    advice: str
    click: str

    def markup(self) -> str:
        topic = f"<b>{escape(self.title)}</b>{div('aside', escape(self.extent))}"
        cells = div("amount", escape(self.amount)) + div("topic", topic)
        cells += div("advice", marked(self.advice))
        tip = ' title="Show its largest part"'
        return div(f"finding {self.style}", cells, action(self.click) + tip)


class Summary(NamedTuple):
    headline: str
    facts: str
    time_ms: float
    segments: Sequence[Segment]
    callouts: Sequence[Callout]
    doubts: Sequence[str] = ()
    remarks: str = ""
    why_empty: Sequence[str] = ()

    def markup(self) -> str:
        bar = "".join(
            div(
                tone,
                f"<b>{escape(short_percent(share))}</b> {escape(name)}"
                * (share >= _LABELLED_SHARE),
                f' style="flex:{share:.4f}" title="{escape(name)}: {duration(time_ms)}"',
            )
            for share, (name, time_ms, tone) in self._shares()
        )
        reasons = "".join(f"<li>{marked(reason)}</li>" for reason in self.why_empty)
        parts = (
            div("headline", escape(self.headline)),
            div("aside", escape(self.facts)),
            div("note", f"{_REASONS}<ul>{reasons}</ul>") if reasons else div("shares", bar),
            *(div("note doubt", marked(doubt)) for doubt in self.doubts),
            div("findings", "".join(callout.markup() for callout in self.callouts)),
            div("aside", marked(self.remarks)),
        )
        return printable("".join(parts))

    def blocks(self) -> Iterator[Block]:
        """The same for an image."""
        yield from (Text(self.headline, "heading"), Text(self.facts, "aside"))
        if self.time_ms:
            yield [self._bar()]
        yield from map(Text, [*[_REASONS] * bool(self.why_empty), *self.why_empty, *self.doubts])
        for _, amount, title, extent, advice, _ in self.callouts:
            yield from (Text(f"{amount} {title} ({extent})", "title"), Text(advice))
        yield Text(self.remarks, "aside")

    def _shares(self) -> Iterator[tuple[float, Segment]]:
        rest = self.time_ms - sum(segment.time_ms for segment in self.segments)
        for segment in *self.segments, Segment("others", rest, "other"):
            if self.time_ms and (share := segment.time_ms / self.time_ms) > 1e-3:
                yield share, segment

    def _bar(self) -> Figure:
        parts, x = [], 0.0
        for share, (name, _, tone) in self._shares():
            width, label = WIDTH * share, f"{short_percent(share)} {name}"
            parts.append(svg.rect((x, 0, max(width - 2, 0.5), _BAR), f"share {tone}", 1))
            if share >= _LABELLED_SHARE:
                room = int((width - 10) / svg.text_width("x", 10.5))
                label = label if len(label) <= room else f"{label[: room - 1]}…"
                parts.append(svg.text(x + 6, 16, label, "start small"))
            x += width
        return Figure("".join(parts), WIDTH, _BAR)
