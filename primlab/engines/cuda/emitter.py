"""What GPU kernels need beyond arithmetic: threads, memory spaces, barriers and inline PTX.

A kernel is written for one thread, so its values are scalars. Loop counters are i32.
"""

import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from primlab.codegen.ir import F32, F64, I8, I16, I32, I64, Emitter, Pointer, Value, bits_of
from primlab.engines.cuda.card import ADA, AMPERE, Capability
from primlab.memory.dtypes import DataType

_CONSTRAINTS = {I16: "h", I32: "r", I64: "l", F32: "f", F64: "d"}
# The greatest f32 that stays finite when it is rounded to f16, and then to each type.
_FP8_OVERFLOWS = {DataType.f8_e4m3: 464.125, DataType.f8_e5m2: 61424 - 2**-8}


class _Builder(ir.IRBuilder):
    def fneg(self, x: ir.Value) -> ir.Value:
        """NVVM reads the IR of LLVM 7, which has no fneg."""
        return self.fsub(ir.Constant(x.type, -0.0), x)

    def fmul(self, x: ir.Value, y: ir.Value) -> ir.Value:
        """A product that is rounded, as on the CPU, and not fused into a later sum."""
        name = f"llvm.nvvm.mul.rn.{'f' if x.type == F32 else 'd'}"
        signature = ir.FunctionType(x.type, [x.type] * 2)
        return self.call(self.module.declare_intrinsic(name, (), signature), [x, y])


class Saturated(Value):
    """A clamped integer. An instruction that saturates by itself can start from `unclamped`."""

    def __init__(self, value: Value, unclamped: Value) -> None:
        super().__init__(value.e, value.raw)
        self.unclamped = unclamped


class CudaEmitter(Emitter):
    has_special_functions = True
    global_space, shared_space = 1, 3

    def __init__(self, function: ir.Function, capability: Capability) -> None:
        super().__init__(_Builder(function.append_basic_block("entry")))
        self.capability = capability

    def ptx(self, text: str, *operands: Any, gives: ir.Type | None = None) -> Any:
        """Instructions with an effect. `$0` is the result, if any; the operands follow it."""
        results = self.assembly(text, operands, [gives] if gives else [])
        return results[0] if gives else None

    def pure_ptx(self, text: str, *operands: Any, gives: ir.Type) -> Value:
        """Instructions that only compute, so the compiler may move or drop them."""
        return self.assembly(text, operands, [gives], is_pure=True)[0]

    def assembly(
        self,
        text: str,
        operands: Sequence[Any],
        gives: Sequence[ir.Type] = (),
        *,
        updates: Sequence[Value] = (),
        is_pure: bool = False,
    ) -> list[Value]:
        """The results come first in the numbering: new ones, or else registers that it updates."""
        types = [*gives, *(value.element for value in updates)]
        values = [*map(self.integer, operands)]
        constraints = [f"={_CONSTRAINTS[element]}" for element in types]
        constraints += [_CONSTRAINTS[value.element] for value in values]
        constraints += [*map(str, range(len(updates))), *["~{memory}"] * (not is_pure)]
        raws = [value.raw for value in (*values, *updates)]
        result = ir.LiteralStructType(types) if types[1:] else types[0] if types else ir.VoidType()
        signature = ir.FunctionType(result, [raw.type for raw in raws])
        out = self.builder.asm(signature, text, ",".join(constraints), raws, not is_pure)
        if not is_pure:  # or LLVM may copy a barrier into both sides of a branch
            out.attributes.add("convergent")
        if types[1:]:
            return [Value(self, self.builder.extract_value(out, i)) for i in range(len(types))]
        return [Value(self, out)] * len(types)

    # Threads

    def special_register(self, name: str) -> Value:
        return super().call(f"llvm.nvvm.read.ptx.sreg.{name}", I32)

    @property
    def thread(self) -> Value:
        return self.special_register("tid.x")

    @property
    def block(self) -> Value:
        return self.special_register("ctaid.x")

    @property
    def block_count(self) -> Value:
        return self.special_register("nctaid.x")

    def sync(self) -> None:
        """Wait for all threads of the block."""
        self.ptx("bar.sync 0;")

    def sync_warp(self) -> None:
        self.ptx("bar.warp.sync 0xffffffff;")

    def from_lane(self, value: Value, lane: Any) -> Value:
        """The value that another thread of the warp holds. All 32 must call it."""
        if bits_of(value.element) == 64:
            bits = value.view(I64)
            low, high = (self.from_lane((bits >> at).to(I32), lane) for at in (0, 32))
            return (low.to(I64, signed=False) | high.to(I64) << 32).view(value.element)
        text = "shfl.sync.idx.b32 $0, $1, $2, 31, 0xffffffff;"
        return self.ptx(text, value.view(I32), lane, gives=I32).view(value.element)

    def in_any_lane(self, condition: Value) -> Value:
        """Whether it holds in some thread of the warp. All 32 must call it."""
        text = "{ .reg .pred p; setp.ne.b32 p, $1, 0; vote.sync.ballot.b32 $0, p, 0xffffffff; }"
        return self.ptx(text, condition.to(I32, signed=False), gives=I32).differs(0)

    # Memory. An access of several elements must be aligned to its whole size.

    def load(self, address: Value, element: ir.Type, count: int = 1) -> list[Value]:
        return self._read(self._global(address, _shape(element, count)), count)

    def table_entry(self, table: Value, index: Value) -> Value:
        return self.load(table + index.to(I64) * 8, I64)[0]

    def store(self, address: Value, *values: Value) -> None:
        self._write(self._global(address, _shape(values[0].element, len(values))), values)

    def atomic_xor(self, address: Value, word: Value) -> None:
        self.builder.atomic_rmw("xor", self._global(address, I32), word.raw, "monotonic")

    def load_shared(self, offset: Any, element: ir.Type, count: int = 1) -> list[Value]:
        """`offset` counts bytes from the start of the block's shared memory."""
        return self._read(self._shared(offset, _shape(element, count)), count)

    def store_shared(self, offset: Any, *values: Value) -> None:
        self._write(self._shared(offset, _shape(values[0].element, len(values))), values)

    def copy_async(
        self,
        offset: Value,
        address: Value,
        size: Value,
        *,
        through_l1: bool = False,
        width: int = 16,
    ) -> None:
        """Start to fill `width` bytes of shared memory: `size` from `address`, and then zeros.

        A width of 4 or 8 must go through L1.
        """
        text = f"cp.async.{'ca' if through_l1 else 'cg'}.shared.global [$0], [$1], {width}, $2;"
        self.ptx(text, self.shared_address(offset), address, size)

    def shared_address(self, offset: Any) -> Value:
        """The number by which PTX knows a place in shared memory."""
        return Value(self, self.builder.ptrtoint(self.shared_memory(), I32)) + offset

    def shared_memory(self) -> ir.Value:
        module = self.builder.module
        if "shared" not in module.globals:
            memory = ir.GlobalVariable(module, ir.ArrayType(I8, 0), "shared", self.shared_space)
            memory.align = 1024  # the period of the widest swizzle
        return self.builder.bitcast(module.globals["shared"], I8.as_pointer(self.shared_space))

    def _global(self, address: Value, shape: ir.Type) -> ir.Value:
        return self.builder.inttoptr(address.raw, shape.as_pointer(self.global_space))

    def _shared(self, offset: Any, shape: ir.Type) -> ir.Value:
        place = self.builder.gep(self.shared_memory(), [self.integer(offset).raw], inbounds=True)
        return self.builder.bitcast(place, shape.as_pointer(self.shared_space))

    def _read(self, pointer: ir.Value, count: int) -> list[Value]:
        value = Value(self, self.builder.load(pointer, align=_size(pointer.type.pointee)))
        return [value.lane(place) for place in range(count)] if count > 1 else [value]

    def _write(self, pointer: ir.Value, values: Sequence[Value]) -> None:
        value = self.vector(values) if values[1:] else values[0]
        self.builder.store(value.raw, pointer, align=_size(pointer.type.pointee))

    def local(self, element: ir.Type, count: int) -> Pointer:
        pointer = super().local(element, count)
        pointer.raw.type = element.as_pointer()  # in LLVM 7, pointers have types
        return pointer

    # Arithmetic

    def integer(self, number: Any) -> Value:
        return number if isinstance(number, Value) else self.constant(number, I32)

    def high_product(self, x: Value, y: Value) -> Value:
        """The upper half of the product of two unsigned i32."""
        return self.pure_ptx("mul.hi.u32 $0, $1, $2;", x, y, gives=I32)

    def permute_bytes(self, low: Value, high: Value, picks: int) -> Value:
        """Each hex digit of `picks` takes one of the eight bytes of two i32."""
        return self.pure_ptx("prmt.b32 $0, $1, $2, $3;", low, high, picks, gives=I32)

    def call(self, name: str, result: ir.Type | None, *arguments: Value | Pointer) -> Any:
        """The C library of a GPU is libdevice."""
        is_intrinsic = name.startswith("llvm.")
        return super().call(name if is_intrinsic else f"__nv_{name}", result, *arguments)

    def intrinsic(self, name: str, first: Value, *others: Any) -> Value:
        if name == "fmuladd":
            return super().intrinsic("fma", first, *others)
        return self.call(name + "f" * (first.element == F32), first.element, first, *others)

    def larger(self, x: Value, y: Value) -> Value:
        return self.intrinsic("fmax", x, y)

    def saturated(self, x: Value, lowest: float, highest: float) -> Value:
        if x.element != F32:
            return super().saturated(x, lowest, highest)
        raised = self.intrinsic("fmax", x, self.constant(lowest, F32))  # which drops a NaN
        clamped = self.intrinsic("fmin", raised, self.constant(highest, F32))
        exact, unclamped = (
            self.pure_ptx("cvt.rni.s32.f32 $0, $1;", number, gives=I32)
            for number in (clamped, raised if lowest else x)  # rounding makes a NaN 0
        )
        return Saturated(exact, unclamped)

    def quotient(self, x: Value, y: Value, inverse: Value) -> Value:
        """`x / y` in four instructions, given `1 / y`. A division takes about twelve.

        One correction makes the product the rounded quotient (Brisebarre, Muller and Raina, 2004),
        unless something underflows. A zero may lose its sign.
        """
        rough = x * inverse
        corrected = self.intrinsic("fma", self.intrinsic("fma", -y, rough, x), inverse, rough)
        return self.where(abs(rough) < math.inf, corrected, rough)

    def quick_exp2(self, x: Value) -> Value:
        return self.pure_ptx("ex2.approx.ftz.f32 $0, $1;", x, gives=F32)

    def quick_inverse(self, x: Value) -> Value:
        return self.pure_ptx("rcp.approx.ftz.f32 $0, $1;", x, gives=F32)

    def e4m3_as_f16(self, codes: Value) -> Value:
        """The two low bytes of an i32 as its two halves. It needs sm_89."""
        return self.pure_ptx("cvt.rn.f16x2.e4m3x2 $0, $1;", codes.to(I16), gives=I32)

    def hardware_decode(self, code: Value, dtype: DataType) -> Value | None:
        if dtype is DataType.f8_e4m3 and self.capability >= ADA:
            return self.hardware_decode(self.e4m3_as_f16(code), DataType.f16)
        if dtype is DataType.f8_e5m2:  # the upper byte of an f16
            return self.hardware_decode(code << 8, DataType.f16)
        if dtype is DataType.f16:
            return self.pure_ptx("cvt.f32.f16 $0, $1;", code.to(I16), gives=F32)
        return None

    def hardware_encode(self, x: Value, dtype: DataType) -> Value | None:
        if dtype in (DataType.f16, DataType.bf16) and self.capability >= AMPERE:
            # The instruction for two numbers is quicker than the one for a single number.
            return self.pure_ptx(f"cvt.rn.{dtype}x2.f32 $0, 0f00000000, $1;", x, gives=I32)
        if dtype in _FP8_OVERFLOWS and self.capability >= ADA:
            halves = self.hardware_encode(x, DataType.f16)  # oneDNN rounds twice
            text = f"cvt.rn.satfinite.{dtype.removeprefix('f8_')}x2.f16x2 $0, $1;"
            code = self.pure_ptx(text, halves, gives=I16).to(I32, signed=False)
            # It saturates. The next code is infinity, or NaN in a type that has none.
            return self.where(abs(x) > _FP8_OVERFLOWS[dtype], code + 1, code)
        return None


def _shape(element: ir.Type, count: int) -> ir.Type:
    return ir.VectorType(element, count) if count > 1 else element


def _size(shape: ir.Type) -> int:
    if isinstance(shape, ir.VectorType):
        return shape.count * bits_of(shape.element) // 8
    return bits_of(shape) // 8
