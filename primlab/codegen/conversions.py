"""Between the bits of each data type and the real numbers that kernels compute with.

A *code* is an element's bits in the low end of an i32 (an i64 for f64). Signed integers are
sign-extended, so their code is their value.
"""

import math

from llvmlite import ir

from primlab.codegen.ir import F32, F64, I32, I64, Value
from primlab.memory.dtypes import HIGHEST_S32_IN_F32, DataType


def real_type(dtype: DataType) -> ir.Type:
    """The IR type of f32, f64 or s32."""
    return {DataType.f32: F32, DataType.f64: F64, DataType.s32: I32}[dtype]


def code_type(dtype: DataType) -> ir.Type:
    return I64 if dtype is DataType.f64 else I32


def is_signed_integer(dtype: DataType) -> bool:
    return dtype.is_integer and dtype.lowest < 0


def decode(code: Value, dtype: DataType, real: ir.Type) -> Value:
    """The number that a code stands for."""
    if dtype.is_integer:
        return code.to(real)
    if dtype in (DataType.f32, DataType.f64):
        return code.view(real_type(dtype)).to(real)
    if dtype is DataType.bf16:
        return (code << 16).view(F32).to(real)
    if (number := code.e.hardware_decode(code, dtype)) is not None:
        return number.to(real)
    if dtype is DataType.e8m0:
        return _decode_exponent(code).to(real)
    return _decode_small_float(code, dtype).to(real)


def encode(x: Value, dtype: DataType) -> Value:
    """The code of the nearest number of a type, by oneDNN's rules."""
    if dtype.is_integer:
        return _encode_integer(x, dtype)
    if dtype is DataType.f64:
        return x.to(F64).view(I64)
    x = x.to(F32)
    bits = x.view(I32)
    if dtype is DataType.f32:
        return bits
    if (code := x.e.hardware_encode(x, dtype)) is not None:
        return code
    if dtype is DataType.bf16:
        return x.e.where(x.differs(x), 0x7FC00000, _plus_half_to_even(bits, 16)) >> 16
    if dtype is DataType.e8m0:
        return (bits >> 23) & 0xFF
    if dtype.bits == 8:  # oneDNN rounds twice, through f16
        x = decode(encode(x, DataType.f16), DataType.f16, F32)
    return _encode_small_float(x, dtype)


def rounded_at_random(x: Value, dtype: DataType, uniform: Value) -> Value:
    """Round down after adding a `uniform` share of the type's spacing. The result is an f64."""
    e, x = x.e, x.to(F64)
    if dtype.is_integer:
        return e.intrinsic("floor", x + uniform.to(F64))
    power = (abs(x).at_least(2.0**dtype.min_exponent).view(I64) & (0x7FF << 52)).view(F64)
    spacing = power * 2.0**-dtype.mantissa_bits
    rounded = e.intrinsic("floor", x / spacing + uniform.to(F64)) * spacing
    return e.where(abs(x) < math.inf, rounded, x)


def _encode_integer(x: Value, dtype: DataType) -> Value:
    e = x.e
    highest = min(dtype.highest, HIGHEST_S32_IN_F32) if x.element == F32 else dtype.highest
    if dtype.nan_value != dtype.lowest:
        x = e.where(x.differs(x), dtype.nan_value, x)
    return e.saturated(x, dtype.lowest, highest)


def _plus_half_to_even(bits: Value, dropped: int) -> Value:
    """Add what makes dropping the low bits round to the nearest, and ties to even."""
    return bits + (2 ** (dropped - 1) - 1) + ((bits >> dropped) & 1)


def _rebias(dtype: DataType) -> int:
    """The difference between the exponent field of an f32 and that of the type, in place."""
    return (126 + dtype.min_exponent) << 23


def _overflow_code(dtype: DataType) -> int:
    """Infinity; or, in a type without one, the code with all bits set: NaN or the largest."""
    if dtype in (DataType.f16, DataType.f8_e5m2):
        return (2**dtype.exponent_bits - 1) << dtype.mantissa_bits
    return 2 ** (dtype.bits - 1) - 1


def _decode_exponent(code: Value) -> Value:
    """e8m0 is the exponent field of an f32, but has neither zero nor infinity."""
    e, power = code.e, (code << 23).view(F32)
    return e.where(code.equals(0), 2.0**-127, e.where(code.equals(255), math.nan, power))


def _decode_small_float(code: Value, dtype: DataType) -> Value:
    e, sign_place, mantissa_bits = code.e, dtype.bits - 1, dtype.mantissa_bits
    magnitude = code & (2**sign_place - 1)
    widened = magnitude << (23 - mantissa_bits)
    subnormal = magnitude.to(F32) * 2.0 ** (dtype.min_exponent - mantissa_bits)
    bits = e.where(magnitude < 2**mantissa_bits, subnormal.view(I32), widened + _rebias(dtype))
    if dtype.bits > 4:  # the 4-bit types have neither infinity nor NaN
        bits = e.where(magnitude >= _overflow_code(dtype), widened | 0x7F800000, bits)
    sign = (code >> sign_place) << 31
    return (bits | sign).view(F32)


def _encode_small_float(x: Value, dtype: DataType) -> Value:
    e, dropped, sign_place = x.e, 23 - dtype.mantissa_bits, dtype.bits - 1
    size = abs(x)
    normal = _plus_half_to_even(size.view(I32) - _rebias(dtype), dropped) >> dropped
    magic = e.constant(2.0 ** (dtype.min_exponent + dropped), F32)  # adding it rounds a subnormal
    subnormal = (size + magic).view(I32) - magic.view(I32)
    code = e.where(size < 2.0**dtype.min_exponent, subnormal, normal.at_most(_overflow_code(dtype)))
    is_nan, sign = x.differs(x), (x.view(I32) >> 31) << sign_place
    return e.where(is_nan, 2**sign_place - 1, code | sign)
