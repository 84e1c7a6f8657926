"""The code that reads a quantized factor as panels of words, and unpacks them to f32.

`quantized` describes the layouts.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from llvmlite import ir

from primlab.codegen.conversions import decode, is_signed_integer
from primlab.codegen.ir import F32, I8, I16, I32, Pointer, Value
from primlab.codegen.loops import Access
from primlab.codegen.matrices import DEPTH, OUTER, SCALES, ZERO_POINTS
from primlab.engines.cpu.contract.quantized import ACROSS_DEPTH, STAGE_BYTES, WIDTH, Quantized
from primlab.engines.cpu.contract.table import LaunchTable
from primlab.engines.cpu.contract.views import Factor, Line
from primlab.engines.cpu.emitter import CpuEmitter
from primlab.memory.buffer import ALIGNMENT
from primlab.memory.dtypes import DataType

_EXPONENT, _BIAS, _MANTISSA = 0x7F800000, 127, 23  # of an f32


def _zipped(x: Value, y: Value, element: ir.Type) -> list[Value]:
    """Interleave the low halves of each 128 bits, and the high halves: an instruction each."""
    x, y = x.view(element), y.view(element)
    each = 128 // element.width
    starts = [range(half, x.lanes, each) for half in (0, each // 2)]
    picks = [
        [start + i + side for start in own for i in range(each // 2) for side in (0, x.lanes)]
        for own in starts
    ]
    return [x.shuffle(own, y).view(I32) for own in picks]


def _nibbles_paired(x: Value, y: Value) -> list[Value]:
    """From two lines of nibbles, a byte for each place, with that of `x` in its low half."""
    swapped = ((x >> 4) ^ y) & 0x0F0F0F0F
    return _zipped(x ^ (swapped << 4), y ^ swapped, I8)


Use = Callable[[Value, int, list[Value]], None]


class Group(NamedTuple):
    """The part of a panel that has one scale and one zero point for each line."""

    first: Value  # line
    k: Value
    rows: Value  # of words. The last may be filled up with any values.
    words: Pointer
    dtype: DataType
    excess: dict[int, list[Value]]  # what is subtracted from a value, by its shift in a half word
    scales: list[Value] | None  # like each list here, a vector for each of the panel's
    prefetch: Callable[[Value], None]  # with each row of words, it asks for some of the next stage

    @contextlib.contextmanager
    def _each_row(self) -> Iterator[tuple[Value, Pointer]]:
        with self.k.e.loop(0, self.rows, may_unroll=False) as row:
            self.prefetch(row)
            yield self.k + row * (32 // self.dtype.bits), self.words + row * WIDTH

    def unpack(self, use: Use) -> None:
        """Call `use(k, place, vectors)` with the values at `k + place`, less their zero points.

        A value costs two instructions, both exact. Under an exponent that makes its lowest bit
        worth 1, and with the other bits masked off, it reads as the f32 `2**n + value`. One
        subtraction then takes out that power and the zero point.
        """
        e, bits = self.k.e, self.dtype.bits
        assert isinstance(e, CpuEmitter)
        signs = sum(_sign_bit(self.dtype) << shift for shift in self.excess)

        def half_word(x: Value, is_high: int) -> Value:
            """Pinned, or LLVM would set the exponent again for each value."""
            return e.pinned((x >> 16) ^ (signs | _EXPONENT) if is_high else x ^ signs | _EXPONENT)

        with self._each_row() as (k, words):
            for half in 0, 1:
                loaded = ((words + j).load(e.lanes) for j in range(0, WIDTH, e.lanes))
                halves = [half_word(x, half) for x in loaded]
                for shift, excess in self.excess.items():
                    mask = (_BIAS + _MANTISSA - shift) << _MANTISSA | (2**bits - 1) << shift
                    values = [(x & mask).view(F32) - y for x, y in zip(halves, excess, strict=True)]
                    use(k, (16 * half + shift) // bits, values)

    def unpack_raised(self, use: Use) -> None:
        """A shorter way for symmetric values, which gives them times `2 ** (32 - bits)`.

        Loading from a few bytes to the side puts a value at one end of each lane. One mask or
        shift leaves it alone at the top, where its sign is that of an i32, which is converted.
        """
        e, bits = self.k.e, self.dtype.bits
        assert isinstance(e, CpuEmitter)

        def raised(words: Pointer, bit: int) -> Value:
            if (bit + bits) % 8:
                return e.pointer(words.address + bit // 8, I32).load(e.lanes) << 32 - bits
            ending = e.pointer(words.address + ((bit + bits) // 8 - 4), I32)
            return ending.load(e.lanes) & -(1 << 32 - bits)

        with self._each_row() as (k, words):
            for place in range(32 // bits):
                vectors = (raised(words + j, place * bits) for j in range(0, WIDTH, e.lanes))
                use(k, place, [x.to(F32) for x in vectors])


def _sign_bit(dtype: DataType) -> int:
    """Flipping it adds as much to each value, and so makes it unsigned."""
    return 2 ** (dtype.bits - 1) * is_signed_integer(dtype)


class _Stage(NamedTuple):
    first: Value
    lines: Value
    k: Value
    depth: Value
    words: Pointer
    upcoming: Pointer  # where the next one lies


class Reader:
    """Goes through a factor a group at a time. `factor` must have its vectors along OUTER."""

    def __init__(
        self, launch: LaunchTable, factor: Factor, structure: Quantized, lines: Value
    ) -> None:
        """`lines` is how many the whole matrix has."""
        self.e, self._factor, self.structure = launch.e, factor, structure
        self._view = factor.views[0]
        self._staged = launch.area(launch.areas.staged + ALIGNMENT, I32)
        self._last = {OUTER: lines - 1, DEPTH: launch.blocks.k - 1}
        self._panel_words = structure.stage[1] // structure.per_word * WIDTH

    def _offset(self, line: Value, k: Value) -> Value:
        view = self._view
        return view.origin + view.offset(OUTER, line) + view.offset(DEPTH, k)

    @contextlib.contextmanager
    def groups(self, first: Value, count: Value, k_first: Value, depth: Value) -> Iterator[Group]:
        """Go through `count` lines of a block of K."""
        e, structure = self.e, self.structure
        with (
            self._stages(first, count, k_first, depth) as stage,
            e.blocks(0, stage.lines, WIDTH) as (j, live),
            self._stretches(stage.k, stage.k + stage.depth) as (k, stop),
        ):
            line, per_word = stage.first + j, structure.per_word
            row = j // WIDTH * (self._panel_words // WIDTH) + (k - stage.k) // per_word
            zeros = [e.constant(0, F32, e.lanes)] * (WIDTH // e.lanes)
            zero_points = self._part(ZERO_POINTS, structure.zero_point_group, line, live, k)
            excess = {
                shift: [
                    x + (2 ** (_MANTISSA - shift) + _sign_bit(structure.dtype))
                    for x in zero_points or zeros
                ]
                for shift in range(0, 16, structure.dtype.bits)
            }
            yield Group(
                line,
                k,
                (stop - k + (per_word - 1)) // per_word,
                stage.words + row * WIDTH,
                structure.dtype,
                excess,
                self._part(SCALES, structure.scale_group, line, live, k),
                lambda own: e.prefetch(stage.upcoming + self._cache_line(row + own), level=2),
            )

    @contextlib.contextmanager
    def _stretches(self, start: Value, stop: Value) -> Iterator[tuple[Value, Value]]:
        """Cut some of K where a scale or a zero point changes."""
        if not (group := self.structure.group):
            yield start, stop
            return
        with self.e.loop(start // group * group, stop, group, may_unroll=False) as k:
            yield k.at_least(start), (k + group).at_most(stop)

    def _part(
        self, part: int, group: int, first: Value, live: Value, k: Value
    ) -> list[Value] | None:
        """The zero points or the scales of a panel at `k`."""
        if not (view := self._factor.views.get(part)):
            return None
        e = self.e
        start = view.origin + (k // group * view.rules[DEPTH].stride if group else 0)
        line = Line(view, OUTER, view.buffer.moved(start), start)
        if group and view.structure.accesses[OUTER] is Access.contiguous:
            ahead = line.offset(first) + 2 * ALIGNMENT * 8 // view.buffer.dtype.bits
            e.prefetch(line.buffer.at(ahead), level=2)
        codes = e.choose(
            live >= WIDTH,
            lambda: line.load(first, WIDTH).spread(WIDTH),
            lambda: line.load(first, WIDTH, live).spread(WIDTH),
        )
        numbers = decode(codes, view.buffer.dtype, F32)
        return [numbers.shuffle(range(j, j + e.lanes)) for j in range(0, WIDTH, e.lanes)]

    @contextlib.contextmanager
    def _stages(self, first: Value, count: Value, k_first: Value, depth: Value) -> Iterator[_Stage]:
        e, along, buffer = self.e, self.structure.along, self._view.buffer
        most_lines, most_depth = self.structure.stage
        with (
            e.blocks(k_first, depth, most_depth) as (k, deep),
            e.blocks(first, count, most_lines) as (start, lines),
        ):
            goes_on = start + lines < first + count
            upcoming = e.where(goes_on, start + lines, first), e.where(goes_on, k, k + deep)
            words = self._staged
            if along is None:
                words = self._in_place(start, k, deep)
            elif along == DEPTH:
                self._stage_along(start, lines, k, deep)
            else:
                self._stage_across(start, lines, k, deep)
            yield _Stage(start, lines, k, deep, words, buffer.at(self._offset(*upcoming)))

    def _in_place(self, first: Value, k: Value, depth: Value) -> Pointer:
        """The words where they lie. `unpack_raised` reads past them, so both ends are copied."""
        e, per_word = self.e, self.structure.per_word
        words = e.pointer(self._view.buffer.at(self._offset(first, k)).address, I32)
        is_last = (first + WIDTH > self._last[OUTER]) & (k + depth > self._last[DEPTH])
        needs_copy = (first | k).equals(0) | is_last
        rows = e.where(needs_copy, (depth + (per_word - 1)) // per_word, 0)
        with e.loop(0, rows * WIDTH, WIDTH, may_unroll=False) as i:
            (self._staged + i).store((words + i).load(WIDTH))
        return e.pointer(e.where(needs_copy, self._staged.address, words.address), I32)

    def _cache_line(self, number: Value) -> Value:
        """The bytes from the start of a stage, where it lies, to one of its cache lines."""
        if (along := self.structure.along) is None:
            return number * ALIGNMENT
        pitch = self._view.rules[1 - along].stride * self.structure.dtype.bits >> 3
        if along == DEPTH:
            return number % WIDTH * pitch + number // WIDTH * ALIGNMENT
        each = STAGE_BYTES // ACROSS_DEPTH // ALIGNMENT
        return number // each * pitch + number % each * ALIGNMENT

    def _tile(self, line: Value, k: Value, count: int, words: int) -> Sequence[Value]:
        """So many words from each of `count` runs of memory that are neighbours.

        What lies past the end of a run is loaded too, but nothing past the end of the matrix.
        """
        e, buffer, along = self.e, self._view.buffer, self.structure.along
        assert along is not None
        first, pitch = self._offset(line, k), self._view.rules[1 - along].stride
        last = self._offset(self._last[OUTER], self._last[DEPTH])
        span = words * self.structure.per_word

        def loaded(offset: Value) -> Value:
            return e.pointer(buffer.at(offset).address, I32).load(words)

        def directly() -> list[Value]:
            step = pitch >> int(buffer.is_packed)
            starts = (buffer.at(first) + step * i for i in range(count))
            return [e.pointer(start.address, I32).load(words) for start in starts]

        def from_any_nibble(offset: Value) -> Value:
            if not buffer.is_packed:
                return loaded(offset)
            shift = (offset & 1).to(I32) * 4
            return loaded(offset) >> shift | loaded(offset + 1) << shift

        def carefully() -> list[Value]:
            found, bits = e.local(I32, count * words), buffer.dtype.bits
            with e.loop(0, count, may_unroll=False) as i:
                offset, target = first + pitch * i, found + i * words
                with e.either(offset + span <= last) as (inside, at_the_end):
                    with inside:
                        target.store(from_any_nibble(offset))
                    with at_the_end:
                        target.store(e.constant(0, I32, words))
                        with e.loop(0, (last + 1 - offset).at_most(span), may_unroll=False) as j:
                            code = buffer.element(offset + j) & 2**bits - 1
                            target[j * bits // 32] |= code << (j * bits % 32).to(I32)
            return [(found + i * words).load(words) for i in range(count)]

        is_aligned = ((first | pitch) & int(buffer.is_packed)).equals(0)
        is_inside = first + pitch * (count - 1) + span <= last
        return e.choose_all(is_aligned & is_inside, directly, carefully)

    def _stage_along(self, first: Value, lines: Value, k: Value, depth: Value) -> None:
        """The words are there already, and are transposed."""
        e, per_word = self.e, self.structure.per_word
        with e.loop(0, lines, e.lanes) as j, e.loop(0, depth, 4 * per_word) as step:
            target = self._staged + (step // per_word * WIDTH + j)
            for i, words in enumerate(e.transposed(self._tile(first + j, k + step, e.lanes, 4))):
                (target + i * WIDTH).store(words)

    def _stage_across(self, first: Value, lines: Value, k: Value, depth: Value) -> None:
        """Runs at neighbouring k are interleaved until each line has a word."""
        e, per_word = self.e, self.structure.per_word
        with e.loop(0, depth, per_word) as step, e.loop(0, lines, e.lanes * per_word) as j:
            runs = self._tile(first + j, k + step, per_word, e.lanes)
            quarters = [[run] for run in runs]  # each will be one byte of the words
            if per_word == 8:
                quarters = [_nibbles_paired(*runs[i : i + 2]) for i in range(0, 8, 2)]
            vectors = [
                words
                for a, b, c, d in zip(*quarters, strict=True)
                for low, high in zip(_zipped(a, b, I8), _zipped(c, d, I8), strict=True)
                for words in _zipped(low, high, I16)
            ]
            target = self._staged + (j // WIDTH * self._panel_words + step // per_word * WIDTH)
            fours = (x.shuffle(range(i, i + 4)) for i in range(0, e.lanes, 4) for x in vectors)
            for number, four in enumerate(fours):
                panel, line = divmod(4 * number, WIDTH)
                (target + (panel * self._panel_words + line)).store(four)
