"""From packed weights in a stage to pairs of 16-bit floats, as the tensor cores want them.

Of a piece of 32 columns by 32 of K, the thread `4 * g + t` needs four columns, its *slots*. Of each
it needs k = 2t and 2t + 1 out of every eight, side by side in one register.
"""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from primlab.codegen.conversions import decode, encode, is_signed_integer
from primlab.codegen.ir import F32, I32, Value
from primlab.codegen.matrices import DEPTH
from primlab.engines.cuda.buffers import access_elements
from primlab.engines.cuda.calls import ACCESS_BYTES, WARP
from primlab.engines.cuda.contract.mma import load_matrices
from primlab.engines.cuda.contract.unpack.structure import PIECE, WARP_COLUMNS, UnpackStructure
from primlab.engines.cuda.emitter import CudaEmitter
from primlab.memory.dtypes import DataType

SLOTS = 4
_TWICE = 0x10001


class Weights:
    """Those of one warp, which start at `column` and `k` of every stage."""

    def __init__(self, e: CudaEmitter, structure: UnpackStructure, column: Value, k: Value) -> None:
        self.e, self.half, self.box = e, structure.half, structure.boxes[1]
        self.column, self.k, self.lane = column, k, e.thread % WARP

    def slot_column(self, slot: int) -> Value:
        """Which of the warp's columns a slot is. The order is the cheapest to load."""
        g = self.lane // 4
        if self.box.along == DEPTH:
            return g + 8 * slot
        each = 16 // self.box.dtype.bits
        return g * each + (slot // each * 8 * each + slot % each)

    def by_slot(self, own: Value) -> list[Value]:
        """Given each thread's value for the column of its own number."""
        return [self.e.from_lane(own, self.slot_column(slot)) for slot in range(SLOTS)]

    def twice(self, x: Value) -> Value:
        """An f32 as both halves of a register."""
        return encode(x, self.half) * _TWICE

    def fragments(
        self, stage: Value, k: int, less: Sequence[Value], times: Sequence[Value]
    ) -> list[list[Value]]:
        """Four registers for each slot. `less` and `times` are by slot too, or else empty."""
        read = self._read_along_k if self.box.along == DEPTH else self._read_along_n
        dtype = self.box.dtype
        floats = self._from_fp8 if dtype.bits == 8 else self._from_fp4
        widened = self._from_integers if dtype.is_integer else floats
        found = [[widened(pair) for pair in pairs] for pairs in read(stage, k)]
        for pairs, point in zip(found, less, strict=False):
            pairs[:] = [self._fma(point, -1.0, pair) for pair in pairs]
        for pairs, scale in zip(found, times, strict=False):
            pairs[:] = [self._fma(pair, scale, -0.0) for pair in pairs]
        return found

    # Both readers give registers with a weight at the low end of each half, and rubbish above it.

    def _read_along_n(self, stage: Value, k: int) -> list[list[Value]]:
        """To `ldmatrix`, 16 bits of a line are one element. Transposing pairs them along K."""
        box, found = self.box, []
        each = access_elements(box.dtype)
        for first in range(0, WARP_COLUMNS, each):
            offset = box.offset(self.k + self.lane, (self.column + first) // each, k)
            words = load_matrices(self.e, stage + offset, is_transposed=True)
            found += [[word >> low for word in words] for low in range(0, 16, box.dtype.bits)]
        return found

    def _read_along_k(self, stage: Value, k: int) -> list[list[Value]]:
        box, bits = self.box, self.box.dtype.bits

        def pair(slot: int, first: int) -> Value:
            chunk, inside = divmod(first * bits // 8, ACCESS_BYTES)
            line, before = self.column + self.lane // 4, self.k // access_elements(box.dtype)
            offset = box.offset(line, before + chunk, 8 * slot) + self.lane % 4 * (bits // 4)
            (both,) = self.e.load_shared(stage + offset + inside, ir.IntType(2 * bits))
            wide = both.to(I32, signed=False)
            if bits == 8:
                return wide | wide << 8
            # LLVM would make this two instructions, as above.
            return self.e.pure_ptx("mul.lo.u32 $0, $1, $2;", wide, 0x1001, gives=I32)

        return [[pair(slot, first) for first in range(k, k + PIECE, 8)] for slot in range(SLOTS)]

    def _from_integers(self, pair: Value) -> Value:
        """In the float 2**mantissa_bits, the last bit is worth 1. So an integer is put into its
        mantissa, and it is subtracted again. Flipping its sign bit makes an integer unsigned."""
        dtype, base = self.box.dtype, 2.0**self.half.mantissa_bits
        top, is_signed = 2 ** (dtype.bits - 1), is_signed_integer(dtype)
        if dtype.bits <= self.half.mantissa_bits:
            bias = base + top * is_signed
            return self._fma(self._masked(pair, 2 * top - 1, bias), 1.0, -bias)
        # bf16 holds seven bits. The eighth is an exponent's last, and chooses -128 or -256.
        high = self._masked(pair, top, -base if is_signed else -2 * base)
        signed = self._fma(self._masked(pair, top - 1, base), 1.0, high)
        return signed if is_signed else self._fma(signed, 1.0, base)

    def _from_fp8(self, pair: Value) -> Value:
        e = self.e
        if self.box.dtype is DataType.f8_e5m2:  # the upper byte of an f16
            halves = self._masked(pair << 8, 0xFF00, 0.0)
        else:
            halves = e.e4m3_as_f16(e.permute_bytes(pair, pair, 0x20))
        if self.half is DataType.f16:
            return halves
        low, high = (decode(code, DataType.f16, F32) for code in (halves, halves >> 16))
        return e.permute_bytes(low.view(I32), high.view(I32), 0x7632)

    def _from_fp4(self, pair: Value) -> Value:
        """With its fields moved to their places, the number lacks only the exponent's bias."""
        dtype, half = self.box.dtype, self.half
        shift = half.mantissa_bits - dtype.mantissa_bits
        moved = pair << shift & (7 << shift) * _TWICE | pair << 12 & 0x8000 * _TWICE
        return self._fma(moved, 2.0 ** (dtype.min_exponent - half.min_exponent), -0.0)

    def _masked(self, pair: Value, mask: int, number: float) -> Value:
        """`pair & mask ^ number`, in each half."""
        operands = pair, mask * _TWICE, self._constant(number)
        return self.e.pure_ptx("lop3.b32 $0, $1, $2, $3, 0x6a;", *operands, gives=I32)

    def _fma(self, *operands: Value | float) -> Value:
        pairs = (x if isinstance(x, Value) else self._constant(x) for x in operands)
        return self.e.pure_ptx(f"fma.rn.{self.half}x2 $0, $1, $2, $3;", *pairs, gives=I32)

    def _constant(self, number: float) -> Value:
        is_f16 = self.half is DataType.f16
        code = np.float16(number).view(np.uint16) if is_f16 else np.float32(number).view(np.uint32)
        return self.e.integer((int(code) >> 16 * (not is_f16)) * _TWICE)
