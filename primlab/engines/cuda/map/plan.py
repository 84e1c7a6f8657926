"""From a program and the layouts of its operands to the launches of one map kernel."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType

from primlab.codegen.arguments import Address
from primlab.codegen.loops import Access, Box, LoopPlan, plan_loops
from primlab.engines.cuda.calls import ACCESS_BYTES, REGISTER_FILE, Call, parameters_of
from primlab.engines.cuda.card import Card
from primlab.engines.cuda.map.fitting import Fitting
from primlab.engines.cuda.map.kernels import (
    LONGEST_TRANSPOSED_RUN,
    Structure,
    emit_direct,
    emit_transposing,
)
from primlab.engines.cuda.map.narrow.kernel import Narrow, emit_narrow
from primlab.engines.cuda.map.narrow.planning import Tiling
from primlab.engines.cuda.map.narrow.structure import narrow_structure
from primlab.engines.cuda.map.narrow.warp import first_narrow_accesses
from primlab.engines.cuda.map.routes import THREADS, Place, Share
from primlab.engines.cuda.map.tiling import transposing
from primlab.engines.cuda.map.warp import first_accesses
from primlab.engines.outline import Outline, WarpAccess
from primlab.memory.dims import (
    power_of_two_at_most,
    round_up,
)
from primlab.memory.dtypes import DataType
from primlab.ops.arguments import NUMBERING, Argument
from primlab.ops.formula import Formula, loads_of, terms_of
from primlab.ops.program import Program, copy_program

MOST_ELEMENTS = 2**30  # that one launch visits or spans, so that its arithmetic is 32-bit
_MOST_STAGED = 2  # further transposed operands are read an element at a time
_COPY_WEIGHT = 2  # of a formula that is one load and one store
_NARROW_REGISTERS = 64  # the most for a thread of that kernel
_DEPTH_STEP = 4  # kernels have code for a multiple of this many loops


class Map:
    """The launches that run a program over some arguments: one for each box of its loop plan."""

    scratch_bytes = 0

    def __init__(
        self,
        program: Program,
        arguments: Mapping[str, Argument],
        card: Card,
        *,
        padding_only: bool = False,
        places: Mapping[str, Address] = MappingProxyType({}),
    ) -> None:
        self.program, self._card, self._padding_only = program, card, padding_only
        self.operands = program.arguments(arguments)
        self._addresses = [places.get(name, Address(name)) for name in program.operands]
        self.loops = plan_loops(self.operands, padding_only=padding_only)
        given = program.formula, self.operands, self.loops
        self._structure = narrow_structure(*given, card) or _structure(*given)
        deepest = max((len(box.outer) + 2 for box in self.loops.boxes), default=1)
        self._depth = round_up(deepest, _DEPTH_STEP)
        self.calls = tuple(self._call(part) for box in self.loops.boxes for part in _parts(box))

    @classmethod
    def zero_pad(cls, output: Argument, card: Card) -> "Map":
        program = copy_program(output.md.dtype, output.name, output.name)
        return cls(program, {output.name: output}, card, padding_only=True)

    def outline(self, axes: Sequence[str]) -> Outline:
        if self._padding_only:
            return Outline()
        structure, name = self._structure, self.operands[0].name
        if isinstance(structure, Narrow):
            summary = f"Each thread computes {structure.run} elements of {name} at a time, "
            summary += "from a tile that its block has copied to shared memory."
        else:
            summary = f"Each thread computes {structure.share.elements} elements of {name}."
            summary += " Tiles are transposed in shared memory." * bool(structure.staged)
        return Outline(summary, accesses=self.warp_accesses())

    def warp_accesses(self) -> dict[str, WarpAccess]:
        """What the first warp touches in its first access to each operand."""
        if isinstance(self._structure, Narrow):
            accesses = first_narrow_accesses(self.calls[0], self._structure)
        else:
            accesses = first_accesses(self.calls[0], self._structure) if self.calls else {}
        return {self.program.operands[operand]: one for operand, one in accesses.items()}

    def _call(self, box: Box) -> Call:
        structure, dtypes = self._structure, [operand.md.dtype for operand in self.operands]
        places = tuple(map(_place, self.operands, self._addresses, box.offsets))
        emit: Callable[..., None]
        if isinstance(structure, Narrow):
            launch = Tiling(structure, places, box, self._card).launch(self._depth)
            emit, threads = emit_narrow, structure.threads
            resident_blocks = REGISTER_FILE // (_NARROW_REGISTERS * threads)
        else:
            fitting = Fitting(structure, dtypes, places, box, self._depth)
            launch = transposing(fitting) if structure.staged else fitting.direct()
            emit, threads = emit_transposing if structure.staged else emit_direct, THREADS
            resident_blocks = _resident_blocks(structure)
        return Call.of(
            emit,
            structure,
            (parameters_of(self.program), places, *launch.arguments),
            capability=self._card.capability,
            threads=threads,
            blocks=launch.blocks,
            shared_bytes=launch.shared_bytes,
            resident_blocks=resident_blocks,
        )


def _structure(formula: Formula, operands: Sequence[Argument], loops: LoopPlan) -> Structure:
    loads = loads_of(formula)
    staged = [load for load in loads if loops.accesses[load.operand] is Access.transposed]
    main = [operand.md for operand in operands[:2]]  # dst and the first source
    bits = [md.dtype.bits for md in main]
    # A run fills 16 bytes of the wider of the two, but stays within their innermost blocks.
    limits = [size for md in main for size in md.inner_blks[-1:] if size in (4, 8)]
    limits += [ACCESS_BYTES * 8 // max(8, *bits), *[LONGEST_TRANSPOSED_RUN] * bool(staged)]
    # Each element is a copy of the formula's code, and holds a register for each load.
    terms = sum(1 for _ in terms_of(formula))
    if len(loads) > 4 or terms > 20 or formula.real is DataType.f64 or formula.numbering:
        elements = 4
    elif not staged and max(bits) >= 32:
        elements = 8
    elif staged and min(bits) <= 16 and formula.weight <= _COPY_WEIGHT:
        elements = 32  # narrow types need so many to keep the memory busy
    else:
        elements = 16
    run = min(elements, *limits)
    share = Share(elements // run, run)
    return Structure(formula, loops.accesses, share, tuple(staged[:_MOST_STAGED]))


def _resident_blocks(structure: Structure) -> int:
    """Left alone, the assembler gives a long copy so many registers that few blocks fit."""
    return 4 if structure.share.elements > 16 else 1


def _place(operand: Argument, address: Address, offset: int) -> Place:
    if operand.name == NUMBERING:
        return Place(offset, 0, 0)
    bits = operand.md.dtype.bits
    start, end = address.offset * 8 + offset * bits, (address.offset + operand.md.reach) * 8
    base = start - start % (ACCESS_BYTES * 8)
    last = min((end - base) // bits, 2**31) - 1
    return Place(Address(address.buffer, base // 8), (start - base) // bits, last)


def _parts(box: Box) -> Iterator[Box]:
    """A box, halved until its counts and offsets are small enough."""
    loops = [box.lane, box.row, *box.outer]
    spans = [[(loop.extent - 1) * stride for stride in loop.strides] for loop in loops]
    if max(box.count_with_padding, *map(sum, zip(*spans, strict=True))) <= MOST_ELEMENTS:
        yield box
        return
    place = max(range(len(loops)), key=lambda place: max(spans[place]))
    loop = loops[place]
    half = power_of_two_at_most(loop.extent - 1)  # a power of two keeps the alignment
    for first, extent in (0, half), (half, loop.extent - half):
        loops[place] = loop._replace(extent=extent)
        lane, row, *outer = loops
        valid = box.valid if place else max(0, min(extent, box.valid - first))
        offsets = tuple(at + first * s for at, s in zip(box.offsets, loop.strides, strict=True))
        if not valid:  # in padding only dst moves, as the other operands may have nothing there
            offsets = offsets[0], *box.offsets[1:]
        yield from _parts(Box(offsets, tuple(outer), row, lane, valid))
