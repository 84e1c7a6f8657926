"""What an `unpack` kernel is compiled for, and how it lays out shared memory."""

from typing import Any, NamedTuple

from primlab.codegen.matrices import DEPTH, SCALES, ZERO_POINTS
from primlab.engines.cuda.calls import ACCESS_BYTES, WARP
from primlab.engines.cuda.contract.factors import LINE_BYTES
from primlab.engines.cuda.contract.tiling import Tile
from primlab.memory.dims import round_up
from primlab.memory.dtypes import DataType

WARP_COLUMNS = 32
PIECE = 32  # of K: a warp unpacks so much at once, so a group must be a multiple of it
WORD_BYTES = 4
_SWIZZLE_BYTES = 8 * LINE_BYTES


class Box(NamedTuple):
    """One factor's part of a stage: lines that run along one of its axes."""

    dtype: DataType
    along: int
    extent: int  # of the tile, along M or N
    depth: int
    start: int = 0

    @property
    def lines(self) -> int:
        return self.extent if self.along == DEPTH else self.depth

    @property
    def chunks(self) -> int:
        """Of 16 bytes, in a line."""
        return self.size // self.lines // ACCESS_BYTES

    @property
    def size(self) -> int:
        return self.dtype.bytes_for(self.extent * self.depth)

    def offset(self, line: Any, chunk: Any, further: int = 0) -> Any:
        """Of a chunk of `line + further`. The XOR spreads a chunk of 8 lines over all the banks.

        Long lines are cut into slabs of 128 bytes, which lie as wgmma expects.
        """
        width = min(self.chunks * ACCESS_BYTES, LINE_BYTES)
        count, line = width // ACCESS_BYTES, line + further % 8
        inside = chunk % count ^ line * width // LINE_BYTES % count
        varying = (chunk // count * self.lines + line) * width + inside * ACCESS_BYTES
        return varying + (self.start + further // 8 * 8 * width)


class UnpackStructure(NamedTuple):
    tile: Tile
    half: DataType  # of src
    weights: DataType
    along: int  # of the weights
    parts: tuple[tuple[int, DataType], ...]  # the weights' zero points and scales, if any
    group: int  # every group along K is a multiple of this; 0 if there are none
    is_ragged: bool  # whether a line of either factor ends within a chunk
    warps: int
    uses_wgmma: bool
    stages: int = 0

    @property
    def shares(self) -> int:
        """The warps that have the same columns. Each takes a share of every step along K."""
        return self.warps * WARP_COLUMNS // self.tile.columns

    @property
    def warp_depth(self) -> int:
        return self.tile.depth // self.shares

    @property
    def run(self) -> int:
        """So much of a warp's K has one scale and one zero point for each column."""
        return min(self.warp_depth, self.group or self.warp_depth)

    @property
    def scales_weights(self) -> bool:
        """This rounds them. Scaling each group's sum does not, but takes twice the registers."""
        return SCALES in dict(self.parts) and self.tile.rows > 64

    @property
    def exact_points(self) -> tuple[float, float]:
        """The range of zero points whose difference from any weight fits the 16-bit type."""
        reach = 2 ** (self.half.mantissa_bits + 1)
        return self.weights.highest - reach, self.weights.lowest + reach

    @property
    def clamps_points(self) -> bool:
        """Whether a zero point's type lets it lie beyond that range."""
        dtype, (lowest, highest) = dict(self.parts).get(ZERO_POINTS), self.exact_points
        return dtype is not None and (dtype.lowest < lowest or dtype.highest > highest)

    # A stage holds src, the weights, and for each thread and run a word of each part.

    @property
    def boxes(self) -> tuple[Box, Box]:
        src = Box(self.half, DEPTH, self.tile.rows, self.tile.depth)
        return src, Box(self.weights, self.along, *self.tile[1:], src.size)

    def words_start(self, place: int, run: int = 0) -> int:
        row = place * (self.warp_depth // self.run) + run
        return sum(box.size for box in self.boxes) + row * self.warps * WARP * WORD_BYTES

    @property
    def stage_bytes(self) -> int:
        return round_up(self.words_start(len(self.parts)), _SWIZZLE_BYTES)
