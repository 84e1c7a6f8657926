"""What tensor cores take: which types, and which layouts. Other factors are repacked first."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from primlab.codegen.matrices import DEPTH, OUTER
from primlab.engines.cuda.buffers import access_elements
from primlab.engines.cuda.card import Card
from primlab.engines.cuda.contract.operands import VALUES, Nest, Operands
from primlab.engines.cuda.contract.tiling import Tile
from primlab.engines.cuda.contract.views import Source
from primlab.errors import Unimplemented
from primlab.memory.dtypes import DataType
from primlab.ops.contraction import Contraction

LINE_BYTES = 128  # a step along K; shared memory holds factors in swizzled lines of this size
INSTRUCTION_BYTES = 32  # of K
SQUARE = 64  # a factor that lies along M or N is held in squares of so many 16-bit elements

_T = DataType
FP8 = {_T.f8_e4m3, _T.f8_e5m2}
NARROW = {*FP8, _T.s8, _T.u8, _T.s4, _T.u4, _T.f4_e2m1, _T.f4_e3m0}  # exact in f16 and in bf16
_PTX_NAMES = {_T.f32: "tf32", _T.f8_e4m3: "e4m3", _T.f8_e5m2: "e5m2"}


def ptx_name(dtype: DataType) -> str:
    return _PTX_NAMES.get(dtype, str(dtype))


def keeps_fp8(descriptor: Contraction, card: Card) -> bool:
    """Only if allowed, since tensor cores keep only about 14 bits of a sum of fp8 products."""
    is_fp8 = all(descriptor.args[name].md.dtype in FP8 for name in descriptor.factors)
    is_relaxed = descriptor.attributes.acc_mode in ("relaxed", "any")
    return is_fp8 and is_relaxed and card.multiplies_fp8


def multiplied_types(descriptor: Contraction, card: Card) -> dict[str, DataType]:
    """The type in which tensor cores take each factor. Only fpmath lets it lose any bit."""
    attributes, args = descriptor.attributes, descriptor.args
    given = {name: args[name].md.dtype for name in descriptor.factors}
    types, is_integer = set(given.values()), descriptor.accumulator.is_integer
    is_convolution = bool(Nest.of(descriptor).sliding)  # see `compensation`
    for name in given:
        for part in f"scales.{name}", f"zero_points.{name}":
            if descriptor.varies_along_k(part) and not is_convolution:
                raise Unimplemented(f"{part} varies along K, inside the tensor cores' sum")
        if f"zero_points.{name}" in args and not is_integer:
            raise Unimplemented(f"tensor cores cannot subtract zero_points.{name} from floats")
    if not all(args[name].md.count for name in given):
        raise Unimplemented("K is 0, so there is nothing to multiply")
    if descriptor.compute_type is _T.f64 and not is_integer:
        raise Unimplemented("the sums are f64, and these tensor cores sum in f32")
    if is_integer and types <= NARROW:
        return {name: _T.u8 if dtype is _T.u8 else _T.s8 for name, dtype in given.items()}
    if keeps_fp8(descriptor, card):
        return given
    for half in _T.f16, _T.bf16:
        if types <= {half, *NARROW}:
            return dict.fromkeys(given, half)
    if types <= {_T.f32, _T.f16, _T.bf16, *NARROW}:
        if attributes.fpmath.mode == "strict" and _T.f32 in types:
            raise Unimplemented("tensor cores round f32 to tf32: allow it with --attr-fpmath=tf32")
        return dict.fromkeys(given, _T.f32)
    raise Unimplemented(f"tensor cores do not multiply {' by '.join(given.values())}")


class Panel(NamedTuple):
    """A factor that tensor cores can load: aligned lines that run along one of its axes."""

    source: Source
    along: int

    @property
    def dtype(self) -> DataType:
        return self.source.dtype

    @property
    def length(self) -> int:
        return self.source.size(self.along)

    @property
    def lines(self) -> int:
        return self.source.size(1 - self.along)

    @property
    def stride(self) -> int:
        """From one line to the next."""
        stride = self.source.axes[1 - self.along][-1].stride
        return stride if self.lines > 1 else access_elements(self.dtype)

    @property
    def is_matrix(self) -> bool:
        """Whether one stride leads through all its lines, so that TMA can copy boxes of them."""
        is_flat = all(len(digits) == 1 for digits in self.source.axes)
        return is_flat and self.stride > 0 and not self.source.coordinates

    @property
    def batch_unit(self) -> int:
        """Every matrix starts at a multiple of this offset."""
        return math.gcd(*(digit.stride for digit in self.source.batch)) or self.stride


def panel_of(source: Source, across: Collection[int]) -> Panel | None:
    """Only types with the bits in `across` may lie along M or N."""
    if any(own.blocks for own in source.coordinates):
        return None
    for along in (DEPTH, OUTER) if source.dtype.bits in across else (DEPTH,):
        if source.has_runs(along, access_elements(source.dtype)):
            return Panel(source, along)
    return None


def panels_of(operands: Operands, across: Collection[int]) -> list[Panel]:
    """The panel of each factor. The caller knows that both have one."""
    return [panel for own in operands.factors if (panel := panel_of(own.parts[VALUES], across))]


def why_repacked(given: DataType, multiplied: DataType) -> str:
    if given is multiplied:
        return "its lines are blocked, unaligned or not along K"
    way_out = "; --attr-acc-mode=relaxed keeps fp8 by fp8 as it is, where the card can"
    return f"to widen it to {multiplied}" + way_out * (given in FP8)


def fitting(shapes: Iterable[tuple[int, int]], panels: Sequence[Panel]) -> list[Tile]:
    """Those tiles that hold whole squares of a factor that lies along M or N."""
    depth = LINE_BYTES * 8 // panels[0].dtype.bits
    return [
        Tile(*shape, depth)
        for shape in shapes
        if all(
            p.along == DEPTH or size % SQUARE == 0 for p, size in zip(panels, shape, strict=True)
        )
    ]
