"""The routines that a matmul needs. Types and layouts choose them; sizes do not."""

from typing import NamedTuple

from primlab.codegen.loops import Access
from primlab.codegen.matrices import (
    DEPTH,
    FIRST_OPERAND,
    INDEX,
    LEFT,
    OUTER,
    RIGHT,
    SCALES,
    ZERO_POINTS,
    FactorStructure,
    Operands,
)
from primlab.engines.cpu.compiler import Routine
from primlab.engines.cpu.contract.arithmetic import Arithmetic, Product
from primlab.engines.cpu.contract.driver import emit_driver
from primlab.engines.cpu.contract.finish import Excess, FinishStructure, emit_finish
from primlab.engines.cpu.contract.lists import comes_in_runs
from primlab.engines.cpu.contract.loader import Listed
from primlab.engines.cpu.contract.multiply import (
    UNROLL,
    MultiplyStructure,
    emit_multiply,
    usual_unroll,
)
from primlab.engines.cpu.contract.pack import PackStructure, emit_pack
from primlab.engines.cpu.contract.quantized import Quantized, quantized_of
from primlab.engines.cpu.contract.register_tile import chosen_unroll
from primlab.engines.cpu.contract.sparse import SparseStructure, emit_sparse
from primlab.engines.cpu.contract.stretches import MOST_ROWS
from primlab.engines.cpu.contract.thin import ThinStructure, emit_thin, usual_height
from primlab.engines.cpu.target import Target
from primlab.engines.knobs import Knobs
from primlab.errors import Unimplemented
from primlab.ops.formula import Formula

WIDE_STRIP = 48  # rows of left that are packed across K: whole tiles, and whole vectors


class RoutineChoice(NamedTuple):
    """What the routines are chosen from."""

    operands: Operands
    arithmetic: Arithmetic
    formula: Formula
    target: Target
    padded: int | None = None  # the slot of a factor that is read through a window
    in_words: str = ""  # the name of a quantized factor that lies in panels of words

    def sparse_routines(self) -> dict[str, Routine]:
        slots = self.operands.slots
        if LEFT + ZERO_POINTS in slots or LEFT + SCALES in slots:
            raise Unimplemented(
                f"the sparse kernel takes no zero point on {slots[LEFT].name}, and no scale along K"
            )
        right = self._across(RIGHT)
        structure = SparseStructure(slots[LEFT].structure(DEPTH), right, self.arithmetic.total)
        return {
            "driver": Routine(emit_driver, None, self.target),
            "sparse": Routine(emit_sparse, structure, self.target),
            "finish": self._finish(Excess(), Excess()),
        }

    def thin_routines(self, right_is_packed: bool) -> dict[str, Routine]:
        left, right = self.operands.factor(LEFT), self.operands.factor(RIGHT)
        if (
            Access.listed
            in left.values.accesses + right.values.accesses + self._zero_point_accesses()
        ):
            return {}
        structures = {"few_columns": self._thin(LEFT, right)}
        if not right_is_packed:
            structures["few_rows"] = self._thin(RIGHT, left)
        return {name: Routine(emit_thin, own, self.target) for name, own in structures.items()}

    def _thin(self, big: int, few: FactorStructure) -> ThinStructure:
        usual = ThinStructure(self.operands.factor(big), few, big == LEFT, self.arithmetic.total)
        if not (quantized := self.quantized(big)):
            return usual
        height = usual_height(self.target)
        return usual._replace(big=self._across(big), quantized=quantized, height=height)

    def _across(self, slot: int) -> FactorStructure:
        """A factor with its vectors across K, however it lies."""
        return self.operands._replace(alongs={slot: OUTER}).factor(slot)

    def quantized(self, slot: int) -> Quantized | None:
        in_words = self.operands.slots[slot].name == self.in_words
        return quantized_of(self.operands, slot, self.arithmetic.total, in_words)

    def tiled_routines(self, right_is_packed: bool, knobs: Knobs) -> dict[str, Routine]:
        operands, arithmetic, target = self.operands, self.arithmetic, self.target
        left, right = operands.factor(LEFT), operands.factor(RIGHT)
        holds_words = left.values.dtype is arithmetic.total
        holds_words &= left.zero_points is left.scales is None
        holds_rows = left.values.accesses[DEPTH] is Access.contiguous and all(left.values.is_linear)
        holds_lists = left.values.accesses[DEPTH] is Access.listed and left.along == DEPTH
        holds_lists &= arithmetic.rows <= MOST_ROWS
        packs_left = self._packs(LEFT, holds_words and (holds_rows or holds_lists), knobs)
        packs_right = self._packs(RIGHT, right_is_packed, knobs)
        if left.along == OUTER and WIDE_STRIP % arithmetic.rows:
            name = operands.slots[LEFT].name
            raise Unimplemented(f"tile_m must divide {WIDE_STRIP}, the rows of a strip of {name}")

        is_narrow = not packs_right and right.values.dtype.bits < arithmetic.packed.width
        narrow = right.values.dtype if is_narrow else None
        is_listed = holds_lists and not packs_left
        unroll = usual_unroll(arithmetic, narrow)
        if left.along == DEPTH or not packs_left:  # the unrolled loop needs unit strides
            unroll = self._unroll(unroll, is_listed, knobs)
        hot = Routine(
            emit_multiply, MultiplyStructure(arithmetic, narrow, is_listed, unroll), target
        )
        routines = {
            "driver": Routine(emit_driver, None, target),
            "multiply_listed" if is_listed else "multiply": hot,
        }
        if packs_right:
            routines["pack_right"] = self._pack(RIGHT, arithmetic.panel_width)
        if packs_left:
            routines["pack_left"] = self._pack(LEFT, 0 if left.along == DEPTH else WIDE_STRIP)
        return routines | {"finish": self._finish(self.excess(LEFT), self.excess(RIGHT))}

    def _packs(self, slot: int, is_readable: bool, knobs: Knobs) -> bool:
        name = self.operands.slots[slot].name
        reason = f"the hot loop cannot read this type and layout of {name} where it lies"
        return knobs.choose(
            f"pack_{name}",
            not is_readable,
            f"Whether each block of {name} is first copied into the order that the tile reads.",
            [True],
            lambda packs: None if packs else reason,
        )

    def _unroll(self, usual: int, is_listed: bool, knobs: Knobs) -> int:
        depths = self.operands.slots[LEFT].axes[DEPTH]
        if not is_listed:
            return chosen_unroll(usual, knobs)
        assert isinstance(depths, Listed)
        if not comes_in_runs(depths, UNROLL):  # the unrolled loop is there for other sizes
            return usual
        most = 2 * UNROLL if comes_in_runs(depths, 2 * UNROLL) else UNROLL
        return chosen_unroll(usual, knobs, most)

    def _zero_point_accesses(self) -> tuple[Access, ...]:
        """How the zero points of both factors are read."""
        own = (self.operands.slots.get(slot + ZERO_POINTS) for slot in (LEFT, RIGHT))
        return tuple(axis.access for matrices in own if matrices for axis in matrices.axes)

    def excess(self, slot: int) -> Excess:
        if not self.arithmetic.needs_compensation:
            return Excess()
        dtype, shift = self.operands.slots[slot].dtype, 0
        if self.arithmetic.product is Product.byte_quads:  # left must be unsigned, right signed
            shift = 128 * (dtype.lowest < 0) if slot == LEFT else -128 * (dtype.highest > 127)
        zero_points = self.operands.slots.get(slot + ZERO_POINTS)
        return Excess(zero_points.structure(OUTER) if zero_points else None, shift)

    def _pack(self, slot: int, width: int) -> Routine:
        is_padded = slot == self.padded
        reads_zero_points = is_padded or not self.arithmetic.needs_compensation
        factor = self.operands.factor(slot, with_zero_points=reads_zero_points)
        factor = factor._replace(is_padded=is_padded)
        structure = PackStructure(factor, self.arithmetic, self.excess(slot).shift, width)
        if slot == RIGHT and (quantized := self.quantized(slot)):
            structure = structure._replace(factor=self._across(slot), quantized=quantized)
        return Routine(emit_pack, structure, self.target)

    def _finish(self, left: Excess, right: Excess) -> Routine:
        slots, total = self.operands.slots, self.arithmetic.total
        views = tuple(slots[slot].structure(1) for slot in range(FIRST_OPERAND, max(slots) + 1))
        structure = FinishStructure(
            self.formula, views, slots[INDEX].structure(None), total, left, right
        )
        return Routine(emit_finish, structure, self.target)
