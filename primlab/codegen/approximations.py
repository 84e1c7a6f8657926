"""Transcendental functions as branch-free arithmetic, which runs on every lane at once.

In f32 each is within a few units in the last place. f64 is rare here, and asks the C library.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from primlab.codegen.ir import F32, F64, I32, Value

_LN2_HIGH = 0.693359375  # few bits, so that multiples of it are exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_NORMAL_TAIL_END = 14.0  # beyond this the tail is too small for an f32


def _c_library(name: str, *operands: Value) -> Value:
    first = operands[0]
    e, name = first.e, name + "f" * (first.element == F32)
    if not first.lanes:
        return e.call(name, first.element, *operands)
    lanes = ([x.lane(i) if x.lanes else x for x in operands] for i in range(first.lanes))
    return e.vector([e.call(name, first.element, *scalars) for scalars in lanes])


def _in_f32(approximation: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """Use the approximation for f32, and the C function of the same name for f64."""

    @functools.wraps(approximation)
    def function(x: Value) -> Value:
        return _c_library(approximation.__name__, x) if x.element == F64 else approximation(x)

    return function


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule. The constant term comes first."""
    result = x.e.constant(coefficients[-1], x.element)
    for coefficient in coefficients[-2::-1]:
        result = x.e.fma(x, result, coefficient)
    return result


@functools.cache
def _expm1_over_x() -> list[float]:
    reach = math.log(2) / 2
    fit = np.polynomial.Chebyshev.interpolate(lambda r: np.expm1(r) / r, 5, [-reach, reach])
    return [1.0, *fit.convert(kind=np.polynomial.Polynomial).coef[1:]]


def _reduced(x: Value) -> tuple[Value, Value]:
    """2**(n - 1) and r, where x = n ln 2 + r and r is small. Halving keeps n = 128 in range."""
    e, magic = x.e, 1.5 * 2**23 + 126  # adding it rounds, and leaves n + 126 in the low bits
    shifted = e.fma(x, 1 / math.log(2), magic)
    n = shifted - magic
    return (shifted.view(I32) << 23).view(F32), e.fma(n, -_LN2_LOW, e.fma(n, -_LN2_HIGH, x))


def _exp_in_range(x: Value) -> Value:
    half_scale, r = _reduced(x)
    return _polynomial(r, [2.0, *(2 * c for c in _expm1_over_x())]) * half_scale


@_in_f32
def exp(x: Value) -> Value:
    """As in oneDNN, results below about 1e-38 become 0."""
    return _exp_in_range(x.at_least(-87.5).at_most(89))


def _is_quick(x: Value) -> bool:
    return x.e.has_special_functions and x.element == F32


def decay(x: Value) -> Value:
    """exp(x) where x is at most 0, so that nothing can overflow."""
    if _is_quick(x):
        return x.e.quick_exp2(x * math.log2(math.e))
    return exp(x) if x.element == F64 else _exp_in_range(x.at_least(-87.5))


def damped(x: Value | float, z: Value) -> Value:
    """x / (1 + exp(z)), which the sigmoids are made of."""
    if _is_quick(z):
        return x * z.e.quick_inverse(1 + z.e.quick_exp2(z * math.log2(math.e)))
    return x / (1 + exp(z))


@_in_f32
def expm1(x: Value) -> Value:
    half_scale, r = _reduced(x.at_least(-87.5).at_most(88))
    scale = half_scale + half_scale
    return x.e.fma(scale, r * _polynomial(r, _expm1_over_x()), scale - 1)


@_in_f32
def tanh(x: Value) -> Value:
    grown = expm1((2 * x).at_most(40))
    return grown / (grown + 2)


@_in_f32
def log1p(x: Value) -> Value:
    """For x from -0.3 to 1 only: the series of 2 atanh(x / (2 + x))."""
    s = x / (2 + x)
    return s * _polynomial(s * s, [2 / n for n in range(1, 15, 2)])


@_in_f32
def log(x: Value) -> Value:
    e, is_subnormal = x.e, x < 2.0**-126
    bits = e.where(is_subnormal, x * 2**23, x).view(I32)
    exponent = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))).signed_shift(23)
    mantissa = (bits - (exponent << 23)).view(F32)  # from 0.71 to 1.41
    n = e.where(is_subnormal, exponent - 23, exponent).to(F32)
    result = e.fma(n, _LN2_HIGH, e.fma(n, _LN2_LOW, log1p(mantissa - 1)))
    special = e.where(x.equals(0), -math.inf, e.where(x < 0, math.nan, x))
    return e.where((x > 0) & (x < math.inf), result, special)


@functools.cache
def _log_normal_tail() -> list[float]:
    t = np.linspace(0, _NORMAL_TAIL_END, 1000)
    tail = np.array([math.erfc(value / math.sqrt(2)) / 2 for value in t])
    weights = tail * (1 + t) + 2e-8  # fit best where the tail is large enough to matter
    return list(np.polynomial.polynomial.polyfit(t, np.log(tail), 7, w=weights))


def normal_cdf(x: Value) -> Value:
    """(1 + erf(x / sqrt(2))) / 2. The logarithm of its tail is nearly a polynomial."""
    if x.element == F64:
        return _c_library("erfc", x * -math.sqrt(0.5)) / 2
    t = abs(x).at_most(_NORMAL_TAIL_END)
    if _is_quick(x):
        tail = x.e.quick_exp2(_polynomial(t, [c / math.log(2) for c in _log_normal_tail()]))
    else:
        tail = _exp_in_range(_polynomial(t, _log_normal_tail()).at_least(-87.5))
    return x.e.where(x > 0, 1 - tail, tail)


def power(x: Value, exponent: Value) -> Value:
    """The exponents that models use are quick and exact. Others ask the C library."""
    e = x.e
    quick: dict[float, Callable[[], Value]] = {
        2: lambda: x * x,
        1: lambda: x,
        0.5: lambda: e.intrinsic("sqrt", x),
        -1: lambda: 1 / x,
    }
    result: Callable[[], Value] = functools.partial(_c_library, "pow", x, exponent)
    for known, formula in quick.items():
        result = functools.partial(e.choose, exponent.equals(known), formula, result)
    return result()
