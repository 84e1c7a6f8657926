"""A profile as HTML. In a panel, a click on what has `data-action` opens a row or a branch."""

import copy
from collections.abc import Iterator, Sequence
from html import escape

from primlab.errors import InvalidArguments, quoted
from primlab.measure.profiles.headroom import Work, slow_for_their_size, works
from primlab.measure.profiles.profile import Profile, ProfileRow
from primlab.measure.profiles.roofs import known_roofs, why_no_roofs
from primlab.measure.rows import Roofs
from primlab.views.handout.page import Part, one_of
from primlab.views.log import pieces
from primlab.views.log.pieces import action, div
from primlab.views.numbers import duration, short_percent
from primlab.views.profile import roofline
from primlab.views.profile.tree import GROUPINGS, Node, first_open, in_sight, tree
from primlab.words import counted, listed, printable, three_digits

_NAMED_SHARE = 0.08  # a narrower part of the bar has no room for its name
_MOST_LINES = 500
_MOST_NAMED = 3
_FLAGGED = 0.05
_TINY_MS = 0.02  # so short a call is mostly the cost of making it


def _text(words: str) -> str:
    return escape(printable(words))


def _tone(rows: Sequence[ProfileRow]) -> str:
    copying = sum(row.share if row.is_layout_copy else -row.share for row in rows)
    return "reorder" if copying > 0 else "compute" if rows[0].phase else "other"


def _reached(found: Sequence[Work], roofs: Roofs) -> str:
    reached = sum(w.reached(roofs) * w.time_ms for w in found) / sum(w.time_ms for w in found)
    return short_percent(reached) if reached <= 1 else "above"


class ProfilePage:
    """The parts of the page, and what they depend on: the roofs, the open branches, the choice."""

    def __init__(self, profile: Profile) -> None:
        self.profile, self.works = profile, works(profile)
        self.why_no_roofs = why_no_roofs(profile)
        self.roofs = known_roofs(profile)
        self.by, self.selected = GROUPINGS[0], None
        self._trees = {by: tree(profile.rows, by) for by in GROUPINGS}
        self._open = first_open(self._trees["module"])
        self._places = {id(row): place for place, row in enumerate(profile)}

    selected: ProfileRow | None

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

    def summary(self) -> str:
        profile, ops = self.profile, self._trees["op"]
        named = [own for own in ops if own.share >= _NAMED_SHARE] or ops[:1]
        parts = [(printable(n.name), n.share * profile.wall_ms, _tone(n.rows)) for n in named]
        headline = f"The model takes {duration(profile.wall_ms)}"
        headline += f", and {short_percent(ops[0].share)} of that is {ops[0].name}." if ops else "."
        facts = (
            f"torch's own kernels on {profile.place}",
            counted(sum(row.count for row in profile if row.phase), "call"),
            f"{short_percent(profile.coverage)} of the time opens as problems",
        )
        return "".join(
            [
                div("headline", _text(headline)),
                div("aside", _text(" · ".join(facts))),
                pieces.shares(parts, profile.wall_ms),
                *(div("note doubt", _text(note)) for note in profile.notes),
                div("findings", "".join([*self._copies(), *self._slow()])),
            ]
        )

    def _finding(self, tone: str, title: str, rows: Sequence[ProfileRow], advice: str) -> str:
        time, calls = sum(row.time_ms for row in rows), sum(row.count for row in rows)
        extent = f"{duration(time)} in {counted(calls, 'call')}"
        amount = short_percent(sum(row.share for row in rows))
        return pieces.finding(tone, amount, title, extent, _text(advice), self._click(rows[0]))

    def _copies(self) -> Iterator[str]:
        if rows := [row for row in self.profile if row.is_layout_copy]:
            site = rows[0].module, rows[0].op.removeprefix("copy in ")
            # A copy inside an op may have no tensors of its own.
            hosts = (own for own in self.profile if (own.module, own.op) == site)
            row = rows[0] if rows[0].tensors else next(hosts, rows[0])
            what = ", ".join(filter(None, (f"{row.name} {row.shape}".strip(), row.layouts)))
            advice = f"They only move data. The largest is in {row.module or 'the model'}: {what}."
            tone = "reorder" if sum(row.share for row in rows) >= _FLAGGED else "other"
            yield self._finding(tone, "Copies that a layout forced", rows, advice)

    def _slow(self) -> Iterator[str]:
        if not (roofs := self.roofs):
            return
        for group in self.slow[:_MOST_NAMED]:
            work = group[0]
            computing, moving = work.limits(roofs)
            peak = "the peak" if work.has_roof(roofs) else "the f32 peak"
            rate = (
                f"computes {three_digits(work.gflops)} GFLOP/s, {short_percent(computing)} of {peak}"
                if computing > moving
                else f"moves {three_digits(work.gbps)} GB/s, {short_percent(moving)} of a copy's rate"
            )
            advice = f"On {work.rows[0].shape}{roofline.modules_of(work)}, it {rate}."
            advice += " Its calls are too short to fill the machine." * (
                work.time_ms / work.calls < _TINY_MS
            )
            rows = [row for own in group for row in own.rows]
            yield self._finding("reference", f"Slow for its size: {rows[0].name}", rows, advice)

    def roofline(self) -> str:
        figure = roofline.roofline(self.works, self.roofs, self.slow, self._places, self.selected)
        return figure + div("aside", _text(" ".join(self._remarks(bool(figure)))))

    def _remarks(self, has_dots: bool) -> Iterator[str]:
        dots, roofs = self.works, self.roofs
        if not has_dots:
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
            yield "Data in a cache, tf32 or skipped products can lift a dot above the solid roof."

    def table(self) -> str:
        lines = list(in_sight(self._trees[self.by], self._open))
        reached = "of roof" * bool(self._yardstick)
        heads = "share", "time", "calls", reached, self.by, "shape", "layout"
        head = "".join(f"<th>{name}</th>" for name in heads)
        body = "".join(self._line(*line) for line in lines[:_MOST_LINES])
        more = f"The first {_MOST_LINES} lines of {len(lines):,}." * (len(lines) > _MOST_LINES)
        return div("rows", f"<table><tr>{head}</tr>{body}</table>") + div("aside", more)

    def _line(self, node: Node, depth: int) -> str:
        row, is_open = node.slowest, node in self._open
        name = node.name
        if self.by == "op" and depth:
            name = (row.module or "the model") + f" and {len(node.rows) - 1} more" * (
                len(node.rows) > 1
            )
        name = _text(name).replace(".", ".<wbr>")
        name += f"&nbsp;<b>&times;{node.repeats}</b>" * (node.repeats > 1)
        if node.children:
            click, tip, facts = f"toggle:{id(node)}", "", ["", "", ""]
            state = f' aria-expanded="{str(is_open).lower()}"'
            if self.by == "module" and node.share and not is_open:  # its name may be just a number
                op = tree(node.rows, "op")[0]
                part = f"{short_percent(op.share / node.share)} of it is {op.name}"
                name += f' <span class="aside">&middot; {_text(part)}</span>'
        else:
            click, tip = self._click(row), f"{row.module} {row.op} {row.tensors}"
            roofs = self._yardstick
            reached = _reached(found, roofs) if roofs and (found := works(node.rows)) else ""
            facts = [reached, row.shape, row.layouts]
            name += ' <b class="reorder">layout copy</b>' * row.is_layout_copy
            state = f' aria-selected="{str(any(r is self.selected for r in node.rows)).lower()}"'
        reached, shape, layouts = (_text(fact).replace(":", ":<wbr>") for fact in facts)
        cells = (
            pieces.meter(node.share, node.share, _tone(node.rows)),
            duration(sum(own.time_ms for own in node.rows)),
            f"{sum(own.count for own in node.rows):,}" * bool(row.phase),
            reached,
            f'<div class="branch" style="margin-left:{14 * depth}px">{name}</div>',
            shape,
            layouts,
        )
        markup = "".join(f"<td>{cell}</td>" for cell in cells)
        return f'<tr{action(click)}{state} title="{_text(tip)}">{markup}</tr>'

    def detail(self) -> str:
        if (row := self.selected) is None:
            return ""
        title = f"<b>{_text(row.name)}</b>" + f" in {_text(row.module)}" * bool(row.module)
        time = (
            f"{duration(row.time_ms)} in {counted(row.count, 'call')}, {short_percent(row.share)}"
        )
        facts = filter(
            None, (time, row.op * bool(row.phase), row.tensors.replace("->", "→"), row.impl)
        )
        note = "A layout forced this copy. " * row.is_layout_copy + row.note
        parts = div("heading", title), div("aside", _text(" · ".join(facts)))
        return "".join([*parts, div("note", _text(note))])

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
            pieces.standalone(self.summary() + div("", self.roofline())),
            *one_of("grouping", tables, f"by {self.by}"),
            *one_of("row", details, self._click(self.selected) if self.selected else "", "clicks"),
        ]

    def to_html(self) -> str:
        parts = self.summary(), div("", self.roofline()), self.table(), self.detail()
        return pieces.standalone("".join(parts))


def to_html(profile: Profile) -> str:
    return ProfilePage(profile).to_html()
