"""The addresses that the 32 threads of a warp touch at once, in sectors and lines."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from primlab.memory.dims import ceil_div
from primlab.tracing.warps import SECTOR, is_coalesced
from primlab.views import svg
from primlab.views.numbers import percent
from primlab.views.picture import WIDTH, Spot
from primlab.views.svg import Figure
from primlab.words import counted

LINE = 128  # bytes: what a GPU looks up at once
_IN_ROW = 8
_PITCH = (WIDTH - 10) // _IN_ROW
_BOX, _HEIGHT, _ROW = _PITCH - 10, 16, 31
_HEAD = 17
_MOST_LINES = 32


class Touch(NamedTuple):
    """One load or store of a warp."""

    what: str  # such as "src is read"
    starts: Sequence[int | None]  # for each thread, the byte in the buffer; None if it sits out
    size: int  # bytes of each thread

    @property
    def touched(self) -> set[int]:
        starts = (start for start in self.starts if start is not None)
        return {start + byte for start in starts for byte in range(self.size)}

    @property
    def sectors(self) -> set[int]:
        return {byte // SECTOR for byte in self.touched}

    @property
    def lines(self) -> list[int]:
        return sorted({byte // LINE for byte in self.touched})

    @property
    def verdict(self) -> str:
        used, fetched = len(self.touched), len(self.sectors) * SECTOR
        if not used:
            return "no thread takes part"
        if len(starts := set(self.starts) - {None}) == 1 and self.starts.count(*starts) > 1:
            return "broadcast: one address serves all"
        is_tight = is_coalesced(used, len(self.sectors))
        word = "coalesced" if is_tight else "scattered"
        share = used / fetched if is_tight else min(used / fetched, 0.74)  # 75% is coalesced
        return f"{word}: {percent(share)} of the bytes are used"


def warp_figure(touches: Sequence[Touch], spots: dict[str, Spot], title: str) -> Figure:
    parts, top = list[str](), 2
    for place, touch in enumerate(touches):
        threads = counted(sum(start is not None for start in touch.starts), "thread")
        counts = f"{counted(len(touch.sectors), 'sector')} in {counted(len(touch.lines), 'line')}"
        facts = f"{threads}, {counted(touch.size, 'byte')} each: {counts}"
        parts += (
            svg.text(0, top + 11, touch.what, "small strong start"),
            svg.text(2 * _PITCH, top + 11, facts, "small start"),
            svg.text(_IN_ROW * _PITCH - 10, top + 11, touch.verdict, "small strong end"),
            *_lines(touch, top + _HEAD, f"thread {place}", spots),
        )
        top += _HEAD + ceil_div(min(len(touch.lines), _MOST_LINES), _IN_ROW) * _ROW + 5
    caption = (
        "A box is a 128-byte line, of four sectors. Colours run from thread 0 to 31. "
        "What is hatched is fetched, but not used"
    )
    return Figure("".join(parts), _IN_ROW * _PITCH, top, title, caption)


def _lines(touch: Touch, top: float, key: str, spots: dict[str, Spot]) -> Iterator[str]:
    lines, sectors, touched = touch.lines[:_MOST_LINES], touch.sectors, touch.touched
    corners = {
        line: (place % _IN_ROW * _PITCH, top + place // _IN_ROW * _ROW)
        for place, line in enumerate(lines)
    }
    each = _BOX * SECTOR // LINE
    for line, (x, y) in corners.items():
        yield svg.rect((x, y, _BOX, _HEIGHT), "card", 1, svg.INERT)
        yield svg.text(x, y + _HEIGHT + 10, f"{line * LINE:,}", "faint start")
        if line + 1 not in corners and line != lines[-1]:
            yield svg.text(x + _BOX + 5, y + 11, "…", "faint")
        for part in range(LINE // SECTOR):
            start = line * LINE + part * SECTOR
            if start // SECTOR in sectors and not touched >= set(range(start, start + SECTOR)):
                sector = x + part * each, y, each, _HEIGHT
                yield svg.cells([(sector, svg.Cell("", kind="padding"))])
    for start, threads in _threads_by_start(touch).items():
        name, end = f"{key} {threads[0]}", start + touch.size
        spots[name] = Spot(_note(touch, start, threads))
        for line in sorted(corners.keys() & range(start // LINE, ceil_div(end, LINE))):
            (x, y), first = corners[line], max(start, line * LINE)
            width = (min(end, (line + 1) * LINE) - first) * _BOX / LINE
            left = round(x + first % LINE * _BOX / LINE, 1)
            box = left, y, max(2, round(width - 0.6, 1)), _HEIGHT
            colour = svg.hue(threads[0] * 8 // len(touch.starts) * 2, 16)  # the deep ones
            yield svg.rect(box, "", 0, f' fill="{colour}" data-key="{name}"')
    cuts = ((x + part * each, y) for x, y in corners.values() for part in range(1, 4))
    yield svg.path((f"M{x} {y - 2}v{_HEIGHT + 2}" for x, y in cuts), "edge")


def _threads_by_start(touch: Touch) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {}
    for thread, start in enumerate(touch.starts):
        if start is not None:
            found.setdefault(start, []).append(thread)
    return found


def _note(touch: Touch, start: int, threads: Sequence[int]) -> str:
    others = f" and {len(threads) - 1} more" * (len(threads) > 1)
    return (
        f"{touch.what} by **thread {threads[0]}**{others}\n"
        f"Bytes {start:,} to {start + touch.size - 1:,}: "
        f"sector {start // SECTOR:,}, of line {start // LINE:,}"
    )
