"""Where a map may divide by `CudaEmitter.quotient`, and get the same results as by a division."""

from primlab.codegen.ir import Value
from primlab.memory.dtypes import DataType
from primlab.ops.formula import Apply, Formula, Load

_LARGE = 2.0**40


def final_division(formula: Formula) -> Apply | None:
    """`x / scale`, if it is then only given a zero point and rounded to 8 bits or fewer."""
    ((_, dtype, term),) = formula.stores
    if formula.stages or formula.real is not DataType.f32:
        return None
    match term:
        case Apply("add", (first, Load(_, zero_point))) if zero_point.is_integer:
            term = first
    match term:
        case Apply("div", (_, Load())) if dtype.is_integer and dtype.bits <= 8:
            return term
    return None


def is_moderate(scale: Value) -> Value:
    """With such a scale, a quotient that underflows is far too small to change the integer."""
    return (abs(scale) < _LARGE) & (abs(scale) > 1 / _LARGE)
