"""The launch table, and the shape of the stage: the f32 pixels of one run of tiles."""

from typing import Any, NamedTuple

from primlab.codegen.ir import Value
from primlab.engines.cpu.emitter import CpuEmitter

RUN = 32  # the most results along w that are staged at once
MAX_DEPTH = 64  # the most channels: as many as the widest panel has
PIXEL = MAX_DEPTH + 16  # floats; an odd count of cache lines spreads pixels over the cache's sets
STAGE_ROW = (RUN + 2) * PIXEL
SOURCE, WEIGHTS, FIRST_OPERAND = range(3)  # the places of the tensors
N, C, H, W = range(4)
GROUP, COLUMN, CHANNEL, TAP_Y, TAP_X = range(5)  # the dims of weights


class Shape(NamedTuple):
    groups: Any
    depth: Any  # channels of the source, in one group
    columns: Any  # and of the result
    source_height: Any
    source_width: Any
    height: Any
    width: Any
    top: Any  # padding
    left: Any
    tiles_down: Any  # of one image
    tiles_across: Any
    tiles: Any  # of all images


class Blocks(NamedTuple):
    """An item of work is so many `tiles` by a `span` of columns, of one group."""

    items: Any
    tiles: Any
    span: Any
    columns: Any  # that are multiplied at once
    depth: Any


class Areas(NamedTuple):
    """A thread's scratch, in bytes. The stage comes first. Each area has a matrix a position."""

    patches: Any  # (block of depth, position, tile, channel)
    patches_step: Any
    weights: Any  # (position, panel, channel, column)
    weights_step: Any
    totals: Any  # (position, tile, column)
    totals_step: Any
    end: Any


class Calls(NamedTuple):
    stage: Any
    transform_patches: Any
    transform_weights: Any
    multiply: Any
    transform_totals: Any
    finish: Any
    scratch: Any
    tensors: Any
    parameters: Any


class LaunchTable:
    """The table, as a routine reads it."""

    def __init__(self, e: CpuEmitter, table: Value) -> None:
        self.e = e
        parts = e.pointer(table).record((Shape, Blocks, Areas, Calls))
        self.shape, self.blocks, self.areas, self.calls = parts
