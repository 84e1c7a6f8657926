"""Reading and writing elements of any type in device memory, singly or 16 bytes at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from primlab.codegen.conversions import code_type, is_signed_integer
from primlab.codegen.ir import I8, I32, I64, Value, bits_of
from primlab.engines.cuda.calls import ACCESS_BYTES
from primlab.engines.cuda.emitter import CudaEmitter, Saturated
from primlab.memory.dtypes import DataType


def access_elements(dtype: DataType) -> int:
    """How many fill the widest access."""
    return ACCESS_BYTES * 8 // dtype.bits


def run_alignment(dtype: DataType, count: int) -> int:
    """What the offset of a run of `count` elements must be a multiple of."""
    return min(count, access_elements(dtype))


def word_type(dtype: DataType, count: int) -> ir.Type:
    """The registers that hold a run. `count` is a power of two that fills a byte or more."""
    return ir.IntType(max(dtype.bits, min(32, dtype.bits * count)))


def unpacked(words: Sequence[Value], dtype: DataType) -> list[Value]:
    """The codes in some words."""
    if dtype.bits >= 32:
        return list(words)
    codes = []
    for word in words:
        wide = word.to(I32, signed=False)
        for end in range(dtype.bits, bits_of(word.element) + 1, dtype.bits):
            top, down = wide << (32 - end), 32 - dtype.bits
            codes.append(top.signed_shift(down) if is_signed_integer(dtype) else top >> down)
    return codes


def packed(codes: Sequence[Value], dtype: DataType) -> list[Value]:
    """The words that hold some codes."""
    if dtype.bits >= 32:
        return list(codes)
    if dtype.bits == 8 and len(codes) >= 4 and all(isinstance(x, Saturated) for x in codes):
        return [_saturated_word(codes[at : at + 4], dtype) for at in range(0, len(codes), 4)]
    element, words = word_type(dtype, len(codes)), []
    each = bits_of(element) // dtype.bits
    for first in range(0, len(codes), each):
        word = codes[first] & (2**dtype.bits - 1)
        for place in range(1, each):
            word |= (codes[first + place] & (2**dtype.bits - 1)) << place * dtype.bits
        words.append(word.to(element))
    return words


def _saturated_word(codes: Sequence[Any], dtype: DataType) -> Value:
    """One instruction clamps and packs two numbers. On Hopper, it also rounds them."""
    e, text = codes[0].e, f"cvt.pack.sat.{dtype}.s32.b32 $0, $1, $2, $3;"
    first, second, third, fourth = (code.unclamped for code in codes)
    return e.pure_ptx(text, second, first, e.pure_ptx(text, fourth, third, 0, gives=I32), gives=I32)


class Buffer(NamedTuple):
    """Offsets count elements, and are i32 or i64."""

    e: CudaEmitter
    address: Value
    dtype: DataType
    is_shared: bool = False  # the address is an offset in shared memory; not for nibbles

    def at(self, offset: Value) -> Value:
        """The address of an element, or of the byte that it shares."""
        wide = offset.to(I64, signed=False)
        return self.address + (wide >> 1 if self.dtype.bits == 4 else wide * (self.dtype.bits // 8))

    def _load(self, address: Value, element: ir.Type, count: int = 1) -> list[Value]:
        if self.is_shared:
            return self.e.load_shared(address.to(I32), element, count)
        return self.e.load(address, element, count)

    def _store(self, address: Value, *values: Value) -> None:
        if self.is_shared:
            self.e.store_shared(address.to(I32), *values)
        else:
            self.e.store(address, *values)

    def element(self, offset: Value) -> Value:
        if self.dtype.bits == 4:
            low, high = unpacked(self._load(self.at(offset), I8), self.dtype)
            return self.e.where((offset & 1).equals(0), low, high)
        (stored,) = self._load(self.at(offset), ir.IntType(self.dtype.bits))
        return stored.to(code_type(self.dtype), signed=is_signed_integer(self.dtype))

    def set_element(self, offset: Value, code: Value) -> None:
        if self.dtype.bits > 4:
            self._store(self.at(offset), code.to(ir.IntType(self.dtype.bits)))
            return
        # Another thread may own the other half of the byte, and atomics take whole words.
        address, change = self.at(offset), (self.element(offset) ^ code) & 15
        place = (address & 3).to(I32) * 8 + (offset & 1).to(I32) * 4
        self.e.atomic_xor(address.rounded_down(4), change << place)

    def load_words(self, offset: Value, count: int) -> list[Value]:
        """A run of elements, still packed. See `run_alignment`."""
        element, size = word_type(self.dtype, count), self.dtype.bytes_for(count)
        each = min(size, ACCESS_BYTES) * 8 // bits_of(element)
        starts = (self.at(offset) + start for start in range(0, size, ACCESS_BYTES))
        return [word for start in starts for word in self._load(start, element, each)]

    def load(self, offset: Value, count: int) -> list[Value]:
        return unpacked(self.load_words(offset, count), self.dtype)

    def store(self, offset: Value, codes: Sequence[Value]) -> None:
        self.store_words(offset, packed(codes, self.dtype))

    def store_words(self, offset: Value, words: Sequence[Value]) -> None:
        each = ACCESS_BYTES * 8 // bits_of(words[0].element)
        for number, first in enumerate(range(0, len(words), each)):
            self._store(self.at(offset) + number * ACCESS_BYTES, *words[first : first + each])
