"""A profile as HTML or as a picture. In a panel, a click opens a row or a branch."""

import copy
from collections.abc import Iterator, Sequence
from html import escape

from primlab.errors import InvalidArguments, quoted
from primlab.measure.profiles.headroom import Work, slow_for_their_size, works
from primlab.measure.profiles.profile import IDLE, Profile, ProfileRow
from primlab.measure.profiles.roofs import known_roofs, why_no_roofs
from primlab.measure.rows import Roofs
from primlab.views import markup, svg
from primlab.views.handout.page import Part, one_of
from primlab.views.log import pieces
from primlab.views.log.pieces import action, div
from primlab.views.log.summary import Callout, Segment, Summary
from primlab.views.numbers import duration, short_percent
from primlab.views.picture import Block, Picture, Text, paragraph
from primlab.views.profile import roofline
from primlab.views.profile.tree import GROUPINGS, Node, first_open, in_sight, tree
from primlab.views.svg import Figure
from primlab.views.table import plain_table
from primlab.words import counted, listed, printable, three_digits

_NAMED_SHARE = 0.08  # a narrower part of the bar has no room for its name
_MOST_LINES = 500
_MOST_NAMED = 3
_FLAGGED = 0.05
_UNOPENED = 0.15
_TINY_MS = 0.02  # so short a call is mostly the cost of making it


def _text(words: str) -> str:
    return escape(printable(words))


def _tone(rows: Sequence[ProfileRow]) -> str:
    copying = sum(row.share if row.is_layout_copy else -row.share for row in rows)
    return "reorder" if copying > 0 else "compute" if rows[0].phase else "other"


def _reached(found: Sequence[Work], roofs: Roofs) -> str:
    reached = sum(w.reached(roofs) * w.time_ms for w in found) / sum(w.time_ms for w in found)
    return short_percent(reached) if reached <= 1 else "above"


def _about(row: ProfileRow | None) -> Iterator[Text]:
    if row is None:
        return
    time = f"{duration(row.time_ms)} in {counted(row.count, 'call')}, {short_percent(row.share)}"
    facts = time, row.op * bool(row.phase), row.tensors.replace("->", "→"), row.impl
    yield Text(f"**{row.name}**" + f" in {row.module}" * bool(row.module), "heading")
    yield Text(" · ".join(filter(None, facts)), "aside")
    yield Text("A layout forced this copy. " * row.is_layout_copy + row.note)


class ProfilePage:
    """The parts of the page, and what they depend on: the roofs, the open branches, the choice."""

    def __init__(self, profile: Profile) -> None:
        self.profile, self.works = profile, works(profile)
        self.why_no_roofs = why_no_roofs(profile)
        self.roofs = known_roofs(profile)
        self.by = GROUPINGS[0]
        self.selected: ProfileRow | None = None
        self._trees = {by: tree(profile.rows, by) for by in GROUPINGS}
        self._open = first_open(self._trees["module"])
        self._places = {id(row): place for place, row in enumerate(profile)}

    @property
    def _yardstick(self) -> Roofs | None:
        """On a busy machine every op falls short of its roof, which says nothing about the op."""
        return None if self.profile.busy else self.roofs

    @property
    def slow(self) -> list[list[Work]]:
        return slow_for_their_size(self.works, roofs) if (roofs := self._yardstick) else []

    def toggle(self, key: str) -> None:
        """Open or close a branch. A key is an id, since a second click may overtake the redraw."""
        self._open ^= {
            n for n, _ in in_sight(self._trees[self.by], self._open) if key == str(id(n))
        }

    def row(self, place: int) -> ProfileRow:
        if place not in range(len(self.profile)):
            raise InvalidArguments(f"there is no row {quoted(place)}: it has {len(self.profile)}")
        return self.profile[place]

    def _click(self, row: ProfileRow) -> str:
        return f"row:{self._places[id(row)]}"

    def summary(self) -> Summary:
        profile, ops = self.profile, self._trees["op"]
        named = [own for own in ops if own.share >= _NAMED_SHARE] or ops[:1]
        segments = [Segment(n.name, n.share * profile.wall_ms, _tone(n.rows)) for n in named]
        headline = f"The model takes {duration(profile.wall_ms)}"
        if ops and ops[0].name == IDLE:
            headline += f", and for {short_percent(ops[0].share)} of that the card waits for Python"
        elif ops:
            headline += f", and {short_percent(ops[0].share)} of that is {ops[0].name}"
        facts = (
            f"torch's own kernels on {profile.place}",
            counted(sum(row.count for row in profile if row.phase), "call"),
            f"{short_percent(profile.coverage)} of the time opens as problems",
        )
        callouts = [*self._waiting(), *self._copies(), *self._reorders(), *self._slow()]
        callouts += self._unopened()
        return Summary(
            f"{headline}.", " · ".join(facts), profile.wall_ms, segments, callouts, profile.notes
        )

    def _callout(self, tone: str, title: str, rows: Sequence[ProfileRow], advice: str) -> Callout:
        time, calls = sum(row.time_ms for row in rows), sum(row.count for row in rows)
        extent = f"{duration(time)} in {counted(calls, 'call')}"
        amount = short_percent(sum(row.share for row in rows))
        return Callout(tone, amount, title, extent, advice, self._click(rows[0]))

    def _waiting(self) -> Iterator[Callout]:
        if idle := self.profile._waiting:
            advice = (
                f"The kernels take only {duration(self.profile.wall_ms - idle.time_ms)}, so faster "
                "ones may save nothing. A larger batch gives each launch more work, and "
                'torch.compile(model, mode="reduce-overhead") launches them all at once. '
                "Work on the CPU counts here too."
            )
            callout = self._callout("other", "The card waits for Python", [idle], advice)
            yield callout._replace(extent=duration(idle.time_ms))

    def _copies(self) -> Iterator[Callout]:
        if rows := [row for row in self.profile if row.is_layout_copy]:
            site = rows[0].module, rows[0].op.removeprefix("copy in ")
            # A copy inside an op may have no tensors of its own.
            hosts = (own for own in self.profile if (own.module, own.op) == site)
            row = rows[0] if rows[0].tensors else next(hosts, rows[0])
            what = ", ".join(filter(None, (f"{row.name} {row.shape}".strip(), row.layouts)))
            advice = f"They only move data. The largest is in {row.module or 'the model'}: {what}."
            tone = "reorder" if sum(row.share for row in rows) >= _FLAGGED else "other"
            yield self._callout(tone, "Copies that a layout forced", rows, advice)

    def _reorders(self) -> Iterator[Callout]:
        time = self.profile.reorders_ms
        hosts = (row for row in self.profile if "convolution" in row.op)
        if time >= _FLAGGED / 2 * self.profile.wall_ms and (host := next(hosts, None)):
            advice = (
                "It is part of the convolutions' time: cuDNN copies their tensors to the layout of "
                "its kernels, and back. Ask whether channels-last helps this model."
            )
            amount, title = short_percent(time / self.profile.wall_ms), "cuDNN converts layouts"
            yield Callout("reorder", amount, title, duration(time), advice, self._click(host))

    def _unopened(self) -> Iterator[Callout]:
        for op in self._trees["op"]:
            rows = [row for row in op.rows if row.phase and not (row.problem or row.is_layout_copy)]
            if sum(row.share for row in rows) >= _UNOPENED:
                yield self._callout("other", f"Does not open: {op.name}", rows, rows[0].note)

    def _slow(self) -> Iterator[Callout]:
        if not (roofs := self.roofs):
            return
        for group in self.slow[:_MOST_NAMED]:
            work = group[0]
            computing, moving = work.limits(roofs)
            peak = "the peak" if work.has_roof(roofs) else "the f32 peak"
            if computing > moving:
                rate = f"computes {three_digits(work.gflops)} GFLOP/s"
                rate += f", {short_percent(computing)} of {peak}"
            else:
                rate = f"moves {three_digits(work.gbps)} GB/s"
                rate += f", {short_percent(moving)} of a copy's rate"
            advice = f"On {work.rows[0].shape} in {roofline.modules_of(work.rows)}, it {rate}."
            advice += " Its calls are too short to fill the machine." * (
                work.time_ms / work.calls < _TINY_MS
            )
            rows = [row for own in group for row in own.rows]
            yield self._callout("reference", f"Slow for its size: {rows[0].name}", rows, advice)

    def roofline(self) -> str:
        figure = self._roofline()
        remarks = div("aside", _text(" ".join(self._remarks())))
        return svg.inline(figure, "roofline") + remarks if figure else remarks

    def _roofline(self) -> Figure | None:
        return roofline.roofline(self.works, self.roofs, self.slow, self._places, self.selected)

    def _remarks(self) -> Iterator[str]:
        dots, roofs = self.works, self.roofs
        if not dots:
            yield "No op has a problem, so there is no roofline."
            return
        yield "A dot is one problem, and grows with its time."
        if any(work.rows[0].is_layout_copy for work in dots):
            yield "Those with a dashed rim are layout copies, at one operation an element."
        if len(dots) > roofline.MOST_DOTS:
            yield f"These are the slowest {roofline.MOST_DOTS:,} of {len(dots):,}."
        if (rest := 1 - sum(work.share for work in dots)) > 0.005:
            yield f"{short_percent(rest)} of the time has no problem, and so no dot."
        if not roofs:
            yield self.why_no_roofs or "The roofs have not been measured yet."
            return
        if self.slow:
            yield "Solid red ones reach under a third of their roof, and would save the most."
        if self.profile.busy:
            yield "None is called slow, since the profile was made on a busy machine."
        saved = ", and saved with the profile" * (roofs is self.profile.roofs)
        yield f"The roofs were measured on {roofs.place}{saved}."
        if roofs.is_busy:
            yield "The machine was busy then, so the roofs may be far too low."
        if types := sorted({work.dtype for work in dots if not work.has_roof(roofs)}):
            yield f"Hollow dots are {listed(types)}, which the f32 peak does not bound."
        if any(work.reached(roofs) > 1 for work in dots):
            yield "Data in a cache or skipped products can lift a dot above the solid roof."

    def table(self) -> str:
        lines, more = self._lines()
        body = markup.row("th", self._heads()) + "".join(self._line(*line) for line in lines)
        return div("rows", f"<table>{body}</table>") + div("aside", more)

    def _lines(self) -> tuple[list[tuple[Node, int]], str]:
        """Each node in sight with its depth, and a note if there are too many."""
        lines = list(in_sight(self._trees[self.by], self._open))
        more = f"The first {_MOST_LINES} lines of {len(lines):,}." * (len(lines) > _MOST_LINES)
        return lines[:_MOST_LINES], more

    def _heads(self) -> tuple[str, ...]:
        reached = "of roof" * bool(self._yardstick)
        return "share", "time", "calls", reached, self.by, "shape", "layout"

    def _cells(self, node: Node, depth: int) -> list[str]:
        """Those of `_heads`. Only a node without children is one kind of work."""
        row, roofs, name, is_leaf = node.slowest, self._yardstick, node.name, not node.children
        if self.by == "op" and depth:
            name = roofline.modules_of(sorted(node.rows, key=lambda own: -own.time_ms))
        found = works(node.rows) if is_leaf else ()
        return [
            short_percent(node.share),
            duration(sum(own.time_ms for own in node.rows)),
            f"{sum(own.count for own in node.rows):,}" * bool(row.phase),
            _reached(found, roofs) if roofs and found else "",
            name,
            row.shape * is_leaf,
            row.layouts * is_leaf,
        ]

    def _remark(self, node: Node) -> str:
        """After a node's name, which for a closed branch may be just a number."""
        if not node.children:
            return "layout copy" * node.slowest.is_layout_copy
        if self.by != "module" or not node.share or node in self._open:
            return ""
        op = tree(node.rows, "op")[0]
        return f"{short_percent(op.share / node.share)} of it is {op.name}"

    def _line(self, node: Node, depth: int) -> str:
        row, remark = node.slowest, _text(self._remark(node))
        _, *numbers, name, shape, layouts = map(_text, self._cells(node, depth))
        name = name.replace(".", ".<wbr>")
        name += f"&nbsp;<b>&times;{node.repeats}</b>" * (node.repeats > 1)
        if node.children:
            click, tip = f"toggle:{id(node)}", ""
            state = f' aria-expanded="{str(node in self._open).lower()}"'
            name += remark and f' <span class="aside">&middot; {remark}</span>'
        else:
            click, tip = self._click(row), f"{row.module} {row.op} {row.tensors}"
            state = f' aria-selected="{str(any(r is self.selected for r in node.rows)).lower()}"'
            name += remark and f' <b class="reorder">{remark}</b>'
        cells = (
            pieces.meter(node.share, node.share, _tone(node.rows)),
            *numbers,
            f'<div class="branch" style="margin-left:{14 * depth}px">{name}</div>',
            *(words.replace(":", ":<wbr>") for words in (shape, layouts)),
        )
        return markup.row("td", cells, extra=f'{action(click)}{state} title="{_text(tip)}"')

    def _plain_line(self, node: Node, depth: int) -> list[str]:
        """A dot for each level of the tree, since SVG drops leading spaces."""
        *numbers, name, shape, layouts = self._cells(node, depth)
        name = "· " * depth + name + f" \N{MULTIPLICATION SIGN}{node.repeats}" * (node.repeats > 1)
        remark = self._remark(node)
        return [*numbers, f"{name} ({remark})" if remark else name, shape, layouts]

    def detail(self) -> str:
        return printable("".join(map(paragraph, _about(self.selected))))

    def picture(self) -> Picture:
        """What the page shows, for an image."""
        (lines, more), figure = self._lines(), self._roofline()
        blocks: list[Block] = [*self.summary().blocks(), *([[figure]] if figure else [])]
        table = plain_table(self._heads(), (self._plain_line(*line) for line in lines), range(4))
        blocks += Text(" ".join(self._remarks()), "aside"), [table], Text(more, "aside")
        return Picture([*blocks, *_about(self.selected)], style=pieces.STYLE)

    def parts(self) -> list[Part]:
        """For a saved page: the table in each grouping, and what a click on a row shows."""
        own, tables, details = copy.copy(self), {}, {"": [""]}
        for by in GROUPINGS:
            own.by = by
            tables[f"by {by}"] = [pieces.framed(own.table())]
        for place, row in enumerate(self.profile.rows[: roofline.MOST_DOTS]):
            own.selected = row
            line = f"<code>{escape(row.problem.repro())}</code>" if row.problem else ""
            details[f"row:{place}"] = [pieces.framed(own.detail() + div("note", line))]
        return [
            pieces.standalone(self.summary().markup() + div("", self.roofline())),
            *one_of("grouping", tables, f"by {self.by}"),
            *one_of("row", details, self._click(self.selected) if self.selected else "", "clicks"),
        ]

    def to_html(self) -> str:
        parts = self.summary().markup(), div("", self.roofline()), self.table(), self.detail()
        return pieces.standalone("".join(parts))


def to_html(profile: Profile) -> str:
    return ProfilePage(profile).to_html()
