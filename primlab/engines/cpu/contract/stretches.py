"""Reading left where it lies, by its lists, even where a tile's rows meet padding.

The hot loop takes K as *stretches*, each with an address for every row. Inside the image one
stretch is all of K. At the border each tap is one: a row that is in the padding reads zeros, and a
tap that is padding for every row is left out.
"""

from typing import Any, NamedTuple

from llvmlite import ir

from primlab.codegen.ir import I64, Pointer, Value, Variable
from primlab.codegen.matrices import DEPTH, LEFT, OUTER
from primlab.engines.cpu.contract.table import POSITIONS, LaunchTable
from primlab.engines.cpu.emitter import CpuEmitter

MOST_ROWS = _LANES = 8  # of a tile


class Stretch(NamedTuple):
    """The addresses of its rows follow it."""

    first: Any  # the address of its first entry in the list of K
    skipped: Any  # the words of the block before it
    words: Any


STRETCH_WORDS = len(Stretch._fields) + _LANES
HEADER_WORDS = 1  # the address at which the stretches end


def _has_bits(mask: Value, bits: int) -> Value:
    """Whether a vector of flags, read as one integer, equals `bits`: -1 for all, 0 for none."""
    e = mask.e
    return Value(e, e.builder.bitcast(mask.raw, ir.IntType(mask.lanes))).equals(bits)


def write_stretches(
    launch: LaunchTable,
    target: Pointer,
    start: Value,
    m: Value,
    rows: Value,
    k: Value,
    depth: Value,
) -> None:
    """For some `rows` of left from `m`, whose matrix is at the address `start`."""
    e: CpuEmitter = launch.e
    lists, size, end = launch.lists, launch.left.element, Variable((target + HEADER_WORDS).address)
    offsets = launch.listed(LEFT, DEPTH)

    def by_row(slot: int) -> Value:
        """Lanes beyond the last row repeat the first."""
        entries = launch.listed(slot, OUTER) + m
        return e.where(e.lane_numbers(_LANES, I64) < rows, entries.load(_LANES), entries.load())

    def append(first: Value, words: Value, addresses: Value) -> None:
        record = e.pointer(end.value)
        record[0], record[1], record[2] = (offsets + first).address, first - k, words
        (record + len(Stretch._fields)).store(addresses)
        end.value += 8 * STRETCH_WORDS

    addresses, done = by_row(LEFT) * size + start, Variable(k)
    with e.when(lists.pads_left > 0):
        positions, along = by_row(POSITIONS), launch.listed(POSITIONS, DEPTH)
        is_inside = _has_bits(launch.is_inside(positions + lists.first, positions + lists.last), -1)
        with e.until(lambda: is_inside | (done.value >= k + depth)):
            first = done.value
            words = launch.runs(along)[first].at_most(launch.runs(offsets)[first])
            here = positions + along[first]
            has_data = launch.is_inside(here, here)
            with e.when(_has_bits(has_data, 0) ^ 1):
                append(
                    first, words, e.where(has_data, addresses, lists.zeros - offsets[first] * size)
                )
            done.value += words
    with e.when(done.value < k + depth):
        append(k, depth, addresses)
    target[0] = end.value
