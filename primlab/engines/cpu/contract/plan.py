"""A contraction at one size: its path, its threads and its blocks."""

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from primlab.codegen.matrices import DEPTH, FIRST_OPERAND, LEFT, RIGHT, Operands
from primlab.engines.cpu import launching
from primlab.engines.cpu.compiler import Routine
from primlab.engines.cpu.contract import blocking, split
from primlab.engines.cpu.contract.arithmetic import Arithmetic
from primlab.engines.cpu.contract.binding import launch_of
from primlab.engines.cpu.contract.lists import OffsetLists, emit_locate
from primlab.engines.cpu.contract.loader import Listed, Padding, extents_of
from primlab.engines.cpu.contract.outline import outline_of
from primlab.engines.cpu.contract.quantized import Quantized
from primlab.engines.cpu.contract.routines import WIDE_STRIP, RoutineChoice
from primlab.engines.cpu.contract.thin import ThinStructure
from primlab.engines.cpu.contract.weights import (
    lies_in_panels,
    lies_in_words,
)
from primlab.engines.cpu.target import Target
from primlab.engines.knobs import Knobs
from primlab.engines.outline import Outline
from primlab.engines.plan import Launch
from primlab.memory.buffer import Memory
from primlab.memory.dims import ceil_div, part_size
from primlab.memory.dtypes import DataType
from primlab.ops.contraction import Contraction
from primlab.ops.program import Program

_ENOUGH = 4  # items for each thread, or steps of K for them all


def _thin_of(routine: Routine) -> ThinStructure:
    assert isinstance(routine.structure, ThinStructure)
    return routine.structure


class Resources(NamedTuple):
    """What the phases of a contraction have in common."""

    target: Target
    arithmetic: Arithmetic
    threads: int
    knobs: Knobs


class Contract:
    """The pass that multiplies. It has routines for every size, and picks among them by size."""

    def __init__(
        self,
        descriptor: Contraction,
        program: Program,
        operands: Operands,
        resources: Resources,
        padding: Padding | None = None,
        copies: Mapping[str, str] = MappingProxyType({}),
    ) -> None:
        """`copies` names the memory of a factor that is read from a copy."""
        self.descriptor, self.program, self.operands = descriptor, program, operands
        self.padded, self.copies = padding and padding.slot, copies
        target, self.arithmetic, available, knobs = resources
        knobs = knobs.claim()
        pairs = zip(extents_of(descriptor), operands.shape[1:], strict=True)
        self.extents = tuple(extent._replace(size=size) for extent, size in pairs)
        in_words = "wei" if lies_in_words(descriptor) else ""
        self.choice = RoutineChoice(
            operands, self.arithmetic, program.formula, target, self.padded, in_words
        )
        self.left = descriptor.args[self.operands.slots[LEFT].name]
        # `nocopy` names the routine that reads both factors in place, or is "" for the tiled path.
        if self.left.md.encoding:
            self.named, self.nocopy = self.choice.sparse_routines(), "sparse"
        else:
            self.named, self.nocopy = self._dense_routines(knobs)
        if self.nocopy:
            knobs.withdraw("tile_m", "tile_n")
        is_read = "pack_right" in self.named  # panels that lie ready need no list
        read = {slot: own for slot, own in operands.slots.items() if slot != RIGHT or is_read}
        self.lists = OffsetLists(operands, read, padding)
        if self.lists:
            self.named["locate"] = Routine(emit_locate, None, target)
        seconds = self._estimate(target)
        threads = launching.offered_threads(seconds, available, knobs)
        self.seconds = seconds + self._strided_elements() * launching.SECONDS_A_STRIDED_ELEMENT
        self.goes_across = not self.nocopy and self._loop_order(knobs) == "mnk"
        self.split_depth = self._depth_of_parts(threads, knobs)
        self.splits = ceil_div(operands.shape.k, self.split_depth) if self.split_depth else 1
        if self.split_depth or self._usually_splits:  # other sizes will need them
            self.named["keep"] = Routine(split.emit_keep, None, target)
            self.named["merge"] = Routine(split.emit_merge, None, target)
        self.blocking = self._blocking(max(1, threads // self.splits), knobs)
        pieces = self.blocking.blocks.items * self.splits
        self.threads = launching.chosen_threads(threads, available, knobs, pieces)
        if self.quantized:
            self.blocking = self.blocking.with_stage()
        blocks, areas = self.blocking
        list_bytes = self.lists.scratch_bytes(blocks, "multiply_listed" in self.named)
        self.areas = areas._replace(end=areas.end + list_bytes)
        kept = split.kept_bytes(operands.shape, self.splits) if self.split_depth else 0
        self.scratch_bytes = self.threads * self.areas.end + kept

    @property
    def routines(self) -> tuple[Routine, ...]:
        return tuple(self.named.values())

    @property
    def thin(self) -> ThinStructure | None:
        return _thin_of(self.named[self.nocopy]) if self.nocopy.startswith("few") else None

    @property
    def quantized(self) -> Quantized | None:
        """The factor that is unpacked from words, if one is."""
        if self.thin:
            return self.thin.quantized
        return None if self.nocopy else self.choice.quantized(RIGHT)

    def outline(self, axes: Sequence[str]) -> Outline:
        return outline_of(self)

    def _dense_routines(self, knobs: Knobs) -> tuple[dict[str, Routine], str]:
        """All of them, and the one that computes a whole item with no packing, if one should."""
        _, m, n, _ = self.operands.shape
        in_panels = lies_in_panels(self.descriptor, self.arithmetic)
        thin = self.choice.thin_routines(in_panels)
        few = {"few_columns": n if n < m else math.inf, "few_rows": m}
        name = next((name for name in thin if few[name] <= _thin_of(thin[name]).most_few), "")
        about = "thin streams the large factor past the small one, and tiled uses a register tile."
        if not name or knobs.choose("kernel", "thin", about, ["tiled"]) == "tiled":
            return self.choice.tiled_routines(in_panels, knobs) | thin, ""
        structure = _thin_of(thin[name])
        if structure.quantized:
            about = "Lines of the small factor that share each value once it is unpacked."
            height = knobs.choose("tile_few", structure.height, about, (1, 2, 4, 8))
            structure = structure._replace(height=height)
        else:
            about = "Lines of the large factor that are read side by side."
            streams = knobs.choose("unroll", structure.streams, about, (1, 2, 4, 8))
            structure = structure._replace(streams=streams)
        thin[name] = thin[name]._replace(structure=structure)
        return self.choice.tiled_routines(in_panels, Knobs()) | thin, name

    def _loop_order(self, knobs: Knobs) -> str:
        down, across, _ = self.extents
        about = f"The next block lies along {down} with nmk, and along {across} with mnk."
        return knobs.choose("loop_order", "nmk", about, ["mnk"])

    def _estimate(self, target: Target) -> float:
        batch, m, n, k = self.operands.shape
        vectors = batch * max(m, 4) * max(n, 4) * max(k, 8) / target.lanes
        if (left := self.left.md).encoding:
            vectors *= 8 * (left.nnz + m) / max(1, left.count)
        instructions = self.descriptor.output.md.count * self.program.formula.weight
        finishing = instructions * launching.SECONDS_AN_INSTRUCTION
        return vectors * launching.SECONDS_A_VECTOR + finishing

    def _strided_elements(self) -> int:
        """How many are gathered one by one. A sparse product reads too few to count."""
        if self.nocopy == "sparse":
            return 0
        (batch, m, n, k), parts = self.operands.shape, self.operands.strided_parts
        return batch * k * (m * parts(LEFT) + n * parts(RIGHT))

    @property
    def _usually_splits(self) -> bool:
        """A gradient of weights is a long sum with few results."""
        return "wei" not in self.descriptor.factors and self.arithmetic.total is DataType.f32

    def _depth_of_parts(self, threads: int, knobs: Knobs) -> int:
        """The length of each part of K, if the results are too few for the threads; else 0."""
        shape, k = self.operands.shape, self.operands.shape.k
        most = split.most_parts(shape, threads)
        if self.arithmetic.total is not DataType.f32 or self.nocopy or most == 1:
            return 0

        def step_cost(group: int) -> float:
            own = self._blocking(group, knobs).blocks
            return blocking.step_cost(shape, group, own.rows, own.columns)

        blocks = self._blocking(1, knobs).blocks
        is_split = (
            self._usually_splits
            and blocks.items < _ENOUGH * threads
            and k >= _ENOUGH * blocks.depth
        )
        steps = ceil_div(max(1, k), blocks.depth)
        about = f"Parts of the sum along {self.extents[2]} that threads take apart, and then add."
        usual = split.usual_parts(shape, blocks.depth, threads, step_cost) if is_split else 1
        parts = knobs.split(usual, about, steps, most=most)
        return part_size(k, parts, blocks.depth) if parts > 1 else 0

    @property
    def interleaved(self) -> int:
        """How many matrices share cache lines: a convolution's groups, if channels are last."""
        result, batch = self.operands.slots[FIRST_OPERAND], self.operands.shape.batch
        rows = result.axes[0]
        row_stride = rows.digits[-1].stride if isinstance(rows, Listed) else rows.stride
        return batch if len(result.batch) == 1 and 0 < result.batch[0].stride < row_stride else 1

    def _blocking(self, threads: int, knobs: Knobs) -> blocking.Blocking:
        shape, word = self.operands.shape, self.arithmetic.word_bytes
        slots, block_knobs = max(self.operands.slots) + 1, blocking.BlockKnobs(knobs, self.extents)
        if self.nocopy == "sparse":
            return blocking.sparse_blocking(shape, word, threads, slots, block_knobs)
        if self.thin:
            return blocking.thin_blocking(
                self.operands, word, self.thin, threads, slots, block_knobs
            )
        strip = self.arithmetic.rows if self.operands.alongs[LEFT] == DEPTH else WIDE_STRIP
        packs_right = "pack_right" in self.named
        return blocking.packed_blocking(
            shape,
            self.arithmetic,
            strip,
            packs_right,
            threads,
            slots,
            self.interleaved,
            block_knobs,
        )

    def bind(self, memories: Mapping[str, Memory], scratch: int) -> Launch:
        return launch_of(self, memories, scratch)
