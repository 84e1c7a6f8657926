"""The launch table, and an item as the routines see it."""

from typing import Any, NamedTuple

import numpy as np

from primlab.codegen.conversions import decode
from primlab.codegen.ir import F32, Pointer, Value
from primlab.engines.cpu.emitter import CpuEmitter
from primlab.engines.cpu.tensors import Tensor, TensorStructure

QUERY, KEY, VALUE, RESULT, MASK = range(5)  # the places of the tensors
HEAD, ROW, COLUMN = range(3)  # their dims. The heads are those of dst, and a row of K is one key.
LINE = 16  # floats: whole vectors, and a whole cache line
MAXIMUM, SUM = range(2)  # what follows the columns of a row's totals
# A maximum starts finite, so that a masked score lies infinitely far below it and makes no NaN.
LOWEST = float(np.finfo(np.float32).min)


class Shape(NamedTuple):
    heads: Any  # of K and V, in the whole batch
    group: Any  # heads of Q to each
    rows: Any  # of one head of K: the group's heads, for each query in turn
    keys: Any
    depth: Any  # the head size of Q and K
    columns: Any  # and of V
    diagonal: Any  # query i sees the keys up to i + diagonal


class Blocks(NamedTuple):
    items: Any
    rows: Any  # of an item
    keys: Any  # of a step
    span: Any  # steps whose totals are added in f32
    steps: Any  # that no thread exceeds
    threads: Any


class Cut(NamedTuple):
    """A place in the work. A thread does what lies from its own cut to the next."""

    item: Any
    key: Any


class Areas(NamedTuple):
    """A thread's scratch, in bytes. The `Cut` that it has reached comes first."""

    upcoming: Any
    queries: Any
    keys: Any  # a block of K, as f32
    values: Any
    scores: Any
    panels: Any  # the totals of `wide`: (panel, column, row)
    totals: Any  # (row, column)
    handed: Any  # those of an item that an earlier thread began, and will finish
    carried: Any  # those of the spans so far, in f64
    end: Any


class Calls(NamedTuple):
    begin: Any
    step: Any
    settle: Any  # or 0, if the steps leave the totals in rows
    score: Any
    weigh: Any
    carry: Any
    finish: Any


class Places(NamedTuple):
    scratch: Any
    tensors: Any
    cuts: Any


def padded(count: Any) -> Any:
    return (count + (LINE - 1)) // LINE * LINE


def pitch_of(count: Any) -> Any:
    """Floats from row to row. An odd count of lines spreads the rows over the cache's sets."""
    return padded(count) | LINE


def totals_pitch(shape: Shape) -> Any:
    return padded(shape.columns) + LINE


class Structure(NamedTuple):
    """What the code of a step assumes."""

    key: TensorStructure
    value: TensorStructure
    mask: TensorStructure | None


class Block(NamedTuple):
    """Part of K or V, as lines that run the way that it lies."""

    tensor: Tensor
    lines: Value
    length: Value

    def line(self, index: Any) -> Tensor:
        return self.tensor.at(ROW + COLUMN - self.tensor.structure.along, index)


class LaunchTable:
    """The table, as a routine reads it."""

    def __init__(self, e: CpuEmitter, table: Value) -> None:
        self.e, self.table = e, table
        parts = e.pointer(table).record((Shape, Blocks, Areas, Calls, Places, "f32"))
        self.shape, self.blocks, self.areas, self.calls, self.places, self.scale = parts

    def scratch_of(self, thread: Value) -> Value:
        return self.places.scratch + thread * self.areas.end

    def cut_of(self, thread: Value) -> Cut:
        return (self.e.pointer(self.places.cuts) + thread * len(Cut._fields)).record(Cut)

    def floats(self, address: Value) -> Pointer:
        return self.e.pointer(address, F32)

    @property
    def query_scale(self) -> Value:
        """A scale above 1 could make a query overflow, so it waits for `scale_scores`."""
        return self.e.where(abs(self.scale) > 1, 1, self.scale)

    def scale_scores(self, scores: Pointer, count: Value) -> None:
        e = self.e
        with e.when(abs(self.scale) > 1), e.loop(0, count, e.lanes, may_unroll=False) as j:
            (scores + j).store((scores + j).load(e.lanes) * self.scale)


class Item(LaunchTable):
    def __init__(self, e: CpuEmitter, table: Value, number: Value) -> None:
        super().__init__(e, table)
        shape, height = self.shape, self.blocks.rows
        down = (shape.rows + height - 1) // height
        self.number, self.first_head = number, number // down * shape.group
        self.first_row = number % down * height
        self.rows = (shape.rows - self.first_row).at_most(height)

    def seen(self, row: Value, first: Any, count: Value) -> Value:
        """How many of some keys a row sees. Rows past the last stand for the last."""
        query = self._row(row) // self.shape.group
        return (query + self.shape.diagonal + 1 - first).at_most(count).at_least(0)

    @property
    def keys(self) -> Value:
        """How many keys its last row sees, which is the most."""
        return self.seen(self.rows, 0, self.shape.keys)

    def _row(self, row: Value) -> Value:
        return self.first_row + row.at_most(self.rows - 1)

    def blocks_of(self, tensors: Structure, first: Value, keys: Value) -> tuple[Block, Block]:
        """Some keys of its head of K, and of V."""

        def block(place: int, structure: TensorStructure, columns: Value) -> Block:
            tensor = Tensor.of(self.e, self.places.tensors, place, structure)
            sizes = (keys, columns) if structure.along == COLUMN else (columns, keys)
            return Block(tensor.at(HEAD, self.first_head).at(ROW, first), *sizes)

        shape = self.shape
        return block(KEY, tensors.key, shape.depth), block(VALUE, tensors.value, shape.columns)

    def line(self, place: int, structure: TensorStructure, row: Value) -> Tensor:
        """One of its rows in Q, the mask or the result."""
        group, row = self.shape.group, self._row(row)
        tensor = Tensor.of(self.e, self.places.tensors, place, structure)
        return tensor.at(HEAD, self.first_head + row % group).at(ROW, row // group)


def read(line: Tensor, index: Value, lanes: int, count: Value | None = None) -> Value:
    return decode(line.load(index, lanes, count), line.structure.dtype, F32)


def masked(scores: Value, codes: Value, mask: TensorStructure) -> Value:
    """A mask of floats is added. One of integers keeps the scores where it is not zero."""
    if mask.dtype.is_integer:
        return scores.e.where(codes.differs(0), scores, -np.inf)
    return scores + decode(codes, mask.dtype, F32)
