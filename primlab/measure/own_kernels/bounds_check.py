"""Makes numba check every index, and remember the user's line where something went wrong.

numba's own `boundscheck` names no line or index, covers no function that the kernel calls, and
loses its exception inside `prange`. So its code generator is hooked here, to write to a record on
the way to each exception. Importing this changes numba for good: only the first run's worker does.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from numba.core import callconv, cgutils, cpu, dispatcher, lowering
from numba.np import arrayobj

from primlab.measure.own_kernels.faults import at, is_users

# The slots of the record. The first two hold a place's number, and `AXIS` the axis plus 1.
RAISED, WRAPPED, AXIS, INDEX, SIZE = range(5)
_FLAT = -2  # the axis of `array.flat`
record = np.zeros(5, np.intp)
_places: dict[tuple[str, int], int] = {}  # the numbers, from 1, by file and line
lowered: ContextVar[int] = ContextVar("place", default=0)  # 0 outside the user's code
WORD = cgutils.intp_t


def forget() -> None:
    record[:] = 0


def out_of_bounds() -> str:
    if not record[AXIS]:
        return ""
    axis, index, size = record[AXIS:].tolist()
    if axis - 1 == _FLAT:
        return located(f"index {index} is out of bounds for flat, which takes 0 to {size - 1}")
    index -= size * (index < 0)  # numba has added the size
    return located(f"index {index} is out of bounds for axis {axis - 1}, whose size is {size}")


def wrapped() -> str:
    """Python allows it, so it is only a suspect, for when the result is wrong."""
    what = "an index is negative, and so counts from the end"
    return located(what, WRAPPED) if record[WRAPPED] else ""


def located(what: str, slot: int = RAISED) -> str:
    """With the line that an exception came from, if that was in compiled code."""
    if not record[slot]:
        return what
    file, line = list(_places)[record[slot] - 1]
    return at(file, line, what)


def _pointer(builder: Any, slot: int) -> Any:
    return builder.inttoptr(WORD(record[slot:].ctypes.data), WORD.as_pointer())


def _claim(builder: Any, slot: int, value: Any) -> Any:
    """Fill a slot if it is empty, and give whether it was."""
    swap = builder.cmpxchg(_pointer(builder, slot), WORD(0), value, "monotonic")
    return builder.extract_value(swap, 1)


def hook(owner: Any, name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The decorated function takes the place of `owner.name`, which it gets first."""

    def install(function: Callable[..., Any]) -> Callable[..., Any]:
        original = getattr(owner, name)
        hooked = functools.wraps(original)(lambda *a, **k: function(original, *a, **k))
        setattr(owner, name, hooked)
        return function

    return install


@hook(lowering.Lower, "lower_inst")
def lower_statement(original: Any, lower: Any, statement: Any) -> None:
    place = statement.loc.filename, statement.loc.line
    is_own = is_users(place[0])
    token = lowered.set(_places.setdefault(place, len(_places) + 1) if is_own else 0)
    try:
        original(lower, statement)
    finally:
        lowered.reset(token)


def _note_line(original: Any, convention: Any, builder: Any, *rest: Any, **options: Any) -> None:
    if place := lowered.get():
        _claim(builder, RAISED, WORD(place))
    original(convention, builder, *rest, **options)


for _way_out in "return_user_exc", "return_dynamic_user_exc", "return_status_propagate":
    hook(callconv.CPUCallConv, _way_out)(_note_line)


@hook(cgutils, "do_boundscheck")
def _check(original: Any, context: Any, builder: Any, index: Any, size: Any, axis: Any = 0) -> None:
    if not isinstance(context, cpu.CPUContext):
        return
    with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", index, size)):
        number = builder.add(WORD(axis) if isinstance(axis, int) else axis, WORD(1))
        with builder.if_then(_claim(builder, AXIS, number)):
            builder.store(index, _pointer(builder, INDEX))
            builder.store(size, _pointer(builder, SIZE))
        context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))


@hook(arrayobj, "make_array_flat_cls")
def _check_flat(original: Any, kind: Any) -> Any:
    """numba checks no index of `array.flat`, and counts none from the end."""
    flat = original(kind)

    def checked(access: Any, own: Any, context: Any, builder: Any, *rest: Any) -> Any:
        array, index = rest[1], builder.sext(rest[2], WORD)
        cgutils.do_boundscheck(context, builder, index, array.nitems, _FLAT)
        return access(own, context, builder, *rest)

    hook(flat, "getitem")(checked)
    hook(flat, "setitem")(checked)
    return flat


@hook(arrayobj, "fix_integer_index")
def _wrap(original: Any, context: Any, builder: Any, kind: Any, index: Any, size: Any) -> Any:
    if (place := lowered.get()) and kind.signed:
        with cgutils.if_unlikely(builder, builder.icmp_signed("<", index, index.type(0))):
            _claim(builder, WRAPPED, WORD(place))
    return original(context, builder, kind, index, size)


@hook(dispatcher.Dispatcher, "compile")
def _compile(original: Any, function: Any, signature: Any) -> Any:
    """Without the GIL, an endless loop cannot keep the worker from ending with its client."""
    function.targetoptions["nogil"] = function.targetoptions.get("nopython", False)
    return original(function, signature)


@hook(dispatcher.Dispatcher, "enable_caching")
def never_cache(*_: object) -> None:
    """What is on disk is unchecked, and what is compiled here holds this process's addresses."""
