"""Choosing the tile of the narrow kernel, and the turns in which its threads go through it.

A square tile suits a transpose of large dims. Three channels get a long, thin one, and small planes
share a tile. The turns go, if they can, along an axis on which the scales do not change.
"""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from primlab.codegen.loops import Box
from primlab.engines.cuda.buffers import access_elements, run_alignment
from primlab.engines.cuda.calls import WARP
from primlab.engines.cuda.card import Card
from primlab.engines.cuda.map.fitting import Launch
from primlab.engines.cuda.map.narrow.geometry import Ends, Staging, Turns
from primlab.engines.cuda.map.narrow.kernel import Narrow
from primlab.engines.cuda.map.routes import Place, SmallDivisor
from primlab.engines.cuda.map.tiles import SHARED_BYTES, UNITS, Axes, Grid, conflicts, tile_count
from primlab.memory.dims import ceil_div, power_of_two_at_most, round_up
from primlab.ops.formula import Load

_THREAD_BYTES = 256  # that a thread reads and writes
_MOST_ELEMENTS = 1 << 15  # of a tile, so that a `SmallDivisor` is exact
_BLOCKS_EACH = 4  # tiles shrink until each multiprocessor gets so many
_FINALISTS = 12  # so many choices get their bank conflicts counted
_SECTOR_BYTES = 32  # a store of less is slow
_COLUMNS, _ROWS, _PLANES = UNITS


class _Choice(NamedTuple):
    tile: Axes
    turns: Turns
    gap: int = 0  # vectors of skew


class _Work(NamedTuple):
    """What a choice makes the card do. A pass is one element for each thread of a warp."""

    warps: float
    passes: float
    slow_passes: float  # for each operand that must be read again
    conflicts: float
    ends: float  # passes
    lines: float  # that are fetched
    pieces: float  # of contiguous memory, that a warp stores
    shared: float  # KB


# About their times in instructions, fitted to timings of many tiles on Hopper.
_WEIGHTS = _Work(600, 4, 5, 7.5, 460, 16, 47, 160)


class Tiling:
    """The ways to cut one box into tiles, and the best of them."""

    def __init__(self, structure: Narrow, places: Sequence[Place], box: Box, card: Card) -> None:
        self.structure, self.run, self.threads = structure, structure.run, structure.threads
        self.box, self.starts = box, [place.start for place in places]
        self.sizes = Axes(*(loop.extent for loop in Axes.of(box)))
        self.strides = [Axes(*own) for own in zip(*(x.strides for x in Axes.of(box)), strict=True)]
        self.is_padded = box.valid < box.lane.extent
        self.is_transposed = any(map(structure.is_transposed, structure.staged))
        read = sum(load.dtype.bits for load in structure.staged) * box.valid / box.lane.extent
        each = int(_THREAD_BYTES * 8 / (read + structure.dtype.bits))
        if self.is_transposed and structure.formula.is_exact:
            each //= 2  # it has instructions to spare, and smaller tiles are kinder to the memory
        share = box.count_with_padding // (_BLOCKS_EACH * card.multiprocessors)
        self.room = power_of_two_at_most(
            max(self.threads * self.run, min(self.threads * each, share, _MOST_ELEMENTS))
        )

    def launch(self, depth: int) -> Launch:
        best = self._finalists(self.room, self.room // 4)
        if self._cost(best[0])[0]:  # a short line takes far more shared memory than it has data
            best = self._finalists(self.room // 32)
        gaps = (0, 1, 2) if self.is_transposed else (0,)
        variants = (choice._replace(gap=gap) for choice in best for gap in gaps)
        choice = min(variants, key=lambda one: self._cost(one, counts_conflicts=True))
        grid, (stagings, shared_bytes) = (
            Grid.of(self.box, choice.tile, depth),
            self._stagings(choice),
        )
        arguments = tuple(self.strides), grid, stagings, choice.turns, self._ends(choice)
        return Launch(arguments, tile_count(self.box, choice.tile), shared_bytes)

    def _finalists(self, *rooms: int) -> list[_Choice]:
        choices = (
            _Choice(tile, turns) for tile in self._tiles(rooms) for turns in self._turns(tile)
        )
        return sorted(choices, key=self._cost)[:_FINALISTS]

    def _tiles(self, rooms: Sequence[int]) -> list[Axes]:
        sizes, tiles = self.sizes, []
        for room in rooms:
            widths = {*(2**n for n in range(4, room.bit_length())), max(1, room // sizes.rows)}
            for columns in sorted({_side(sizes.columns, most) for most in widths}):
                for most in room, min(room, self.threads * self.run):  # the latter for one turn
                    rows = _side(sizes.rows, max(1, most // columns))
                    tiles.append(
                        Axes(columns, rows, _side(sizes.planes, room // (columns * rows), 1))
                    )
        return list(dict.fromkeys(tiles))

    def _turns(self, tile: Axes) -> Iterator[Turns]:
        run, threads, (columns, rows, planes) = self.run, self.threads, tile
        _, row, plane = self.strides[0]

        def turns(runs: int, lines: int, planes: int, wrap: int, axis: Axes, step: int) -> Turns:
            is_quick = self._is_quick(wrap, axis.times(step < axis.dot(tile)))
            of = SmallDivisor.of
            return Turns(of(runs), of(lines), planes, of(wrap), axis, of(step), int(is_quick))

        def together(extent: int, each: int, stride: int) -> int:
            """The lines of a turn, if `each` threads take one. The next are aligned alike."""
            most = threads // each
            return extent if extent <= most else most - most % (run // math.gcd(run, stride))

        yield turns(1, 1, 0, 0, _ROWS, 1)  # all elements are ends
        if runs := columns // run:
            if lines := together(rows, runs * planes, row):
                yield turns(runs, lines, planes, 0, _ROWS, lines)
            if planes > 1 and (some := together(planes, runs * rows, plane)):
                yield turns(runs, rows, some, 0, _PLANES, some)
            if 0 < (fewer := threads // (rows * planes)) < runs and not self.is_padded:
                yield turns(fewer, rows, planes, 0, _COLUMNS, fewer * run)
        if row == columns == self.sizes.columns and (runs := rows * columns // run):
            unit = run // math.gcd(run, columns)  # rows that fill whole runs
            if step := threads // planes * run // (unit * columns) * unit:
                yield turns(step * columns // run, 1, planes, columns, _ROWS, step)
            if planes > 1 and (some := together(planes, runs, plane)):
                yield turns(runs, 1, some, columns, _PLANES, some)

    def _is_quick(self, wrap: int, move: Axes) -> bool:
        structure, box = self.structure, self.box
        loops = [loop for loop in (box.lane, box.row, *box.outer) if loop.extent > 1]
        steps = self.starts, *(loop.strides for loop in loops)

        def has_vectors(load: Load) -> bool:
            alignment = run_alignment(load.dtype, self.run)
            follows_dst = all((own[load.operand] - own[0]) % alignment == 0 for own in steps)
            return (
                follows_dst and wrap in (0, self.strides[load.operand].rows) and not self.is_padded
            )

        is_steady = not any(move.dot(self.strides[load.operand]) for load in structure.gathered)
        return is_steady and all(
            structure.is_transposed(x) or has_vectors(x) for x in structure.staged
        )

    def _alignment(self, operand: int, most: int, tile: Axes, line: Axes) -> int:
        """Of the starts of all lines, if they have the sizes `line`. It divides `most`."""
        sides = zip(self.sizes, tile, line, self.strides[operand], strict=True)
        steps = [n * stride for size, *both, stride in sides for n in both if n < size]
        steps += (loop.strides[operand] for loop in self.box.outer[:-1])
        return math.gcd(most, self.starts[operand], *steps)

    def _ends(self, choice: _Choice) -> Ends:
        (tile, turns, _), run = choice, self.run
        line = Axes(tile.columns, tile.rows if turns.wrap.value else 1, 1)
        slots = length = line.columns * line.rows
        if turns.planes:
            last = self.sizes.columns * (self.sizes.rows if turns.wrap.value else 1) % length
            leads = range(0, run, self._alignment(0, run, tile, line))
            slots = max(min(n, lead + (n - lead) % run) for lead in leads for n in (length, last))
        lines = tile.rows // line.rows
        return Ends(SmallDivisor.of(slots), SmallDivisor.of(lines), slots * lines * tile.planes)

    def _stagings(self, choice: _Choice) -> tuple[tuple[Staging, ...], int]:
        """Also the bytes that they take."""
        stagings, shared_bytes = [], 0
        for load in self.structure.staged:
            staging, size = self._staging(load, choice, shared_bytes)
            stagings.append(staging)
            shared_bytes += size
        return tuple(stagings), shared_bytes

    def _staging(self, load: Load, choice: _Choice, start: int) -> tuple[Staging, int]:
        """Rows and columns are those of the source here: see `Axes.by_source`."""
        is_transposed, width = self.structure.is_transposed(load), access_elements(load.dtype)
        tile, (_, row, plane) = choice.tile, self.strides[load.operand].by_source(is_transposed)
        needed = tile._replace(columns=max(1, min(tile.columns, self.box.valid)))
        columns, rows, planes = needed.by_source(is_transposed)

        # Rows that follow each other closely are one line, or one for each run between the gaps.
        gap, is_joined = choice.gap * width * is_transposed, row < columns + width
        group = 1 if not is_joined else min(rows, self.run) if gap else rows
        line = Axes(tile.by_source(is_transposed).columns, group, 1).by_source(is_transposed)
        slack = width - self._alignment(load.operand, width, tile, line)
        vectors, lines = ceil_div((group - 1) * row + columns + slack, width), ceil_div(rows, group)
        pitch = vectors * width + group * row % width  # from line to line
        if is_joined:
            skew = pitch + gap - group * row if lines > 1 else 0
            pitch, size = row, lines * (pitch + gap)
        else:
            skew, size = gap, lines * pitch + lines // self.run * gap
        size += (plane - size) % width
        pitches = Axes(1, pitch, size).by_source(is_transposed)

        # Each turn must leave a thread's vector aligned, and pass as many gaps for all threads.
        unit = math.lcm(
            width // math.gcd(width, group * row), self.run if gap and not is_joined else 1
        )
        units = Axes(1, unit, width // math.gcd(width, plane))
        axis, turn = _fetch_turn(Axes(vectors, lines, planes), units, self.threads)
        staging = Staging(
            start=start,
            pitches=pitches,
            skew=skew,
            group=group,
            vectors=SmallDivisor.of(turn.columns),
            lines=SmallDivisor.of(turn.rows),
            total=math.prod(turn),
            axis=axis,
            step=axis.dot(turn) * axis.dot(Axes(width, group, 1)),
            is_linear=int(self._is_linear(choice, pitches, skew)),
        )
        return staging, load.dtype.bytes_for(round_up(planes * size, width) + width)

    def _is_linear(self, choice: _Choice, pitches: Axes, skew: int) -> bool:
        """Whether no run crosses a gap, or the end of a row that the next does not follow."""
        tile, wrap = choice.tile, choice.turns.wrap.value
        runs_on = not skew and (not wrap or wrap * pitches.columns == pitches.rows)
        is_aligned = self._alignment(0, self.run, tile, Axes(tile.columns, 1, 1)) == self.run
        return (runs_on or (is_aligned and wrap % self.run == 0)) and not self.is_padded

    def _cost(self, choice: _Choice, *, counts_conflicts: bool = False) -> tuple[bool, float]:
        """Whether it needs too much shared memory, and a guide to its time."""
        stagings, shared_bytes = self._stagings(choice)
        work = self._work(choice, stagings, shared_bytes, counts_conflicts)
        return shared_bytes > SHARED_BYTES, sum(map(operator.mul, work, _WEIGHTS))

    def _work(
        self,
        choice: _Choice,
        stagings: Sequence[Staging],
        shared_bytes: int,
        counts_conflicts: bool,
    ) -> _Work:
        (tile, turns, _), structure, dst = choice, self.structure, self.strides[0]
        blocks = math.prod(map(ceil_div, self.sizes, tile))
        full = math.prod(self.sizes) / math.prod(tile)  # a ragged tile has fewer turns
        warps = ceil_div(turns.runs.value * turns.lines.value * turns.planes, WARP)
        passes = full * warps * ceil_div(turns.axis.dot(tile), turns.step.value) * self.run
        joins_rows = dst.rows == tile.columns and turns.axis != _COLUMNS
        piece = structure.dtype.bytes_for(turns.runs.value * self.run)
        splits_sectors = turns.axis == _COLUMNS and piece % _SECTOR_BYTES > 0
        runs = (turns.first_run(i, 0, dst, self.run) for i in range(WARP * counts_conflicts))
        firsts = [
            at for run in runs if (at := run.at(0)).is_within(tile._replace(columns=self.box.valid))
        ]
        lines = collisions = 0
        for load, staging in zip(structure.staged, stagings, strict=True):
            lines += ceil_div(tile.by_source(structure.is_transposed(load)).rows, staging.group)
            if structure.is_transposed(load) or not turns.is_quick:
                collisions += (
                    conflicts(load.dtype.bytes_for(staging.offset(at, self.run)) for at in firsts)
                    - 1
                )
        return _Work(
            warps=blocks * self.threads // WARP,
            passes=passes,
            slow_passes=passes * (1 + len(structure.gathered)) * (not turns.is_quick),
            conflicts=passes * collisions,
            ends=blocks * ceil_div(self._ends(choice).total, WARP),
            lines=full * tile.planes * lines,
            pieces=passes
            * WARP
            * (1 + 2 * splits_sectors)
            / (piece * (turns.lines.value if joins_rows else 1)),
            shared=blocks * shared_bytes / 1024,
        )


def _fetch_turn(extents: Axes, units: Axes, threads: int) -> tuple[Axes, Axes]:
    """The axis of the turns in which a block fetches vectors, lines and planes, and one turn."""
    options = []
    for place, (extent, unit) in enumerate(zip(extents, units, strict=True)):
        others = math.prod(extents) // extent
        some = min(extent, max(unit, threads // others // unit * unit, WARP * (place == 0)))
        cost = ceil_div(some * others, WARP) * (3 + ceil_div(extent, some))  # starting is dear
        options.append((cost, UNITS[place], extents._replace(**{Axes._fields[place]: some})))
    return min(options)[1:]


def _side(extent: int, most: int, unit: int = 16) -> int:
    """The side of equal tiles that cover a loop. A multiple of `unit` keeps their alignment."""
    if extent <= most:
        return extent
    unit = min(unit, power_of_two_at_most(most))
    return round_up(ceil_div(extent, ceil_div(extent, most - most % unit)), unit)
