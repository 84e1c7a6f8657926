"""The memory view: a buffer in address order, with the stretches outside the window left out."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from primlab.memory.buffer import ALIGNMENT
from primlab.memory.desc import MemoryDesc
from primlab.views import svg
from primlab.views.svg import Box, Cell, Figure

_ROW_HEIGHT = 14
_LINE_GAP = 2  # between cache lines
_SKIP_GAP = 7  # where rows are left out
_BYTE_GAP = 3  # between pairs of 4-bit values
_HEAD = 13


def place_of(md: MemoryDesc, offset: int) -> str:
    """An offset as hardware sees it."""
    byte = offset * md.dtype.bits // 8
    half = f", {('low', 'high')[offset % 2]} half" * (md.dtype.bits == 4)
    return f"byte {byte}{half}, cache line {byte // ALIGNMENT}"


@dataclass(frozen=True)
class Addresses:
    """The rows of a buffer that hold some offsets. No row crosses the edge of a cache line."""

    md: MemoryDesc
    wanted: Iterable[int]
    line: int = ALIGNMENT  # bytes

    @property
    def _per_line(self) -> int:
        return self.line * 8 // self.md.dtype.bits

    @property
    def _per_row(self) -> int:
        return min(16, self._per_line)

    @cached_property
    def _tops(self) -> dict[int, int]:
        """The y of each row, by its first offset."""
        per_row, per_line = self._per_row, self._per_line
        tops, y, expected = {}, _HEAD, None
        for start in sorted({offset - offset % per_row for offset in self.wanted}):
            if expected is not None:
                y += _SKIP_GAP if start > expected else _LINE_GAP * (start % per_line == 0)
            tops[start], y, expected = y, y + _ROW_HEIGHT, start + per_row
        return tops

    @property
    def height(self) -> int:
        return max(self._tops.values()) + _ROW_HEIGHT + 1

    @cached_property
    def _rows(self) -> list[range]:
        md = self.md
        end = max(md.reach, md.size * (md.offset0 == 0)) * 8 // md.dtype.bits
        return [range(start, min(start + self._per_row, end)) for start in self._tops]

    def offsets(self) -> Iterator[int]:
        return itertools.chain(*self._rows)

    def draw(
        self,
        cells: dict[int, Cell],
        title: str,
        caption: str,
        annotation: tuple[str, Callable[[int], str]] | None = None,
    ) -> Figure:
        """`annotation` is a column on the right: its head, and its text by first offset."""
        width = svg.cell_width(cell.label for cell in cells.values())
        left = round(max(6, len(str(max(self._tops)))) * svg.DIGIT_WIDTH) + 9
        byte_gap = _BYTE_GAP * (self.md.dtype.bits == 4)
        columns = [left + x * width + x // 2 * byte_gap for x in range(len(self._rows[0]))]
        right = columns[-1] + width
        boxes: dict[int, Box] = {
            offset: (x, self._tops[row.start], width, _ROW_HEIGHT)
            for row in self._rows
            for offset, x in zip(row, columns, strict=False)
        }
        marks = [svg.text(left - 8, 9, "offset", "end")]
        marks += (
            svg.text(x + width / 2, 9, f"+{n}", "faint")
            for n, x in enumerate(columns)
            if n % 4 == 0
        )
        marks += (svg.text(left - 8, y + 10, start, "end faint") for start, y in self._tops.items())
        marks += svg.path(self._cache_lines(left - 2), "cache-line"), self._skips(left, right)
        marks.append(svg.path(self._outlines(boxes), "edge"))
        if annotation:
            head, words = annotation
            labels = {9: head} | {y + 10: words(start) for start, y in self._tops.items()}
            marks += (svg.text(right + 5, y, label, "start faint") for y, label in labels.items())
            right += 5 + 5 * max(map(len, labels.values()))
        body = svg.cells((box, cells[offset]) for offset, box in boxes.items())
        return Figure(body + "".join(marks), right + 1, self.height, title, caption)

    def _cache_lines(self, x: float) -> Iterator[str]:
        for _, group in itertools.groupby(self._tops, lambda start: start // self._per_line):
            tops = [self._tops[start] for start in group]
            yield bracket(x, tops[0], tops[-1] + _ROW_HEIGHT - tops[0])

    def _skips(self, left: float, right: float) -> str:
        after = [b for a, b in itertools.pairwise(self._tops) if b > a + self._per_row]
        return svg.path((skip(left, self._tops[b] - _SKIP_GAP / 2, right) for b in after), "skip")

    def _outlines(self, boxes: dict[int, Box]) -> Iterator[str]:
        """A bar where a block starts, and a box around the two 4-bit values of a byte."""
        md = self.md
        block = md.levels[md.ndims].count * md.levels[md.ndims].stride if md.inner_blks else 0
        for offset, (x, y, width, height) in boxes.items():
            if block and (offset - md.offset0) % block == 0:
                yield f"M{x - 0.4:g} {y:g}v{height}M{x + 0.4:g} {y:g}v{height}"
            if md.dtype.bits == 4 and offset % 2 == 0:
                yield byte_mark(x, y + height - 1, 2 * width)


def bracket(x: float, y: float, height: float) -> str:
    return f"M{x:g} {y + 1:g}h-3v{height - 2:g}h3"


def skip(left: float, y: float, right: float) -> str:
    return f"M{left:g} {y:g}H{right:g}"


def byte_mark(x: float, y: float, width: float) -> str:
    return f"M{x + 0.5:g} {y - 3:g}v3h{width - 1:g}v-3"


def legend(mds: Sequence[MemoryDesc], bodies: str) -> Figure:
    """A key to those marks that occur in the drawn `bodies`."""

    def swatch(kind: str) -> str:
        return svg.cells([((0, 0, 17, 14), Cell("", kind=kind))])

    def occurs(style: str) -> bool:
        return f'class="{style}"' in bodies

    entries = [
        (svg.path([bracket(14, 0, 14)], "cache-line"), f"{ALIGNMENT}-byte cache line", True),
        (svg.path(["M1 1h15v12h-15z"], "edge"), "block", any(md.inner_blks for md in mds)),
        (swatch("padding"), "padding", occurs("padding")),
        (swatch("gap"), "gap", occurs("gap")),
        (
            svg.path([byte_mark(0, 11, 17)], "edge"),
            "byte, low half first",
            any(md.dtype.bits == 4 for md in mds),
        ),
        (swatch("other"), "outside the drawn part", occurs("other")),
        (svg.path([skip(0, 7, 17)], "skip"), "rows left out", occurs("skip")),
    ]
    parts, x = [], 0.0
    for mark, words, is_used in entries:
        if is_used:
            label = svg.text(22, 11, words, "start small faint")
            parts.append(f'<g transform="translate({x:g})">{mark}{label}</g>')
            x += 34 + svg.text_width(words, 9.4)
    return Figure("".join(parts), round(x), 15)
