"""The options of the array functions: their signature, and what a bare name stands for."""

import functools
import inspect
import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ParamSpec

import numpy as np

from primlab.attributes.algorithms import ELTWISE, parameters_of, short_name
from primlab.attributes.post_ops import BinaryOp, EltwiseOp, PostOp, PreluOp, parse_post_op
from primlab.attributes.text import parse_number, split_entries
from primlab.errors import SYNONYMS, InvalidArguments, about, quoted, unknown
from primlab.memory.dims import Dims
from primlab.memory.dtypes import DataType
from primlab.memory.masks import Mask, mask_of, mask_value
from primlab.ops import Problem
from primlab.runtime.arrays.replay import Trace, replayed

_P = ParamSpec("_P")
_SHARED = {
    "out": "an array or Memory that receives the result",
    "inputs": 'operands of attributes by name, as in {"post_ops.0": y, "scales.wei": s}',
    "engine": "cpu, cuda or onednn; cuda if an argument is on the GPU, and else cpu",
    "impl": "use only implementations whose name starts with this",
}


def array_function(
    kind: type[Problem], *settled: str
) -> Callable[[Callable[_P, Trace]], Callable[_P, Any]]:
    """Give a function's `**options` the names of a problem's, for help and completion.

    An option that is `None` is left out, and the function works it out or takes the default.
    The `settled` ones follow from the function's own arguments, and are not offered.
    """

    def decorate(function: Callable[_P, Trace]) -> Callable[_P, Any]:
        *own, _ = inspect.signature(function).parameters.values()
        names = [parameter.name for parameter in own]
        helps = _SHARED | {key: o.help for key, o in kind.options().items() if key not in _SHARED}
        helps = {key: text for key, text in helps.items() if key not in (*names, *settled)}

        @replayed
        @functools.wraps(function)
        def checked(*arguments: Any, **options: Any) -> Trace:
            for key in options.keys() - {*names, *helps, "name"}:
                raise unknown(f"{function.__name__} option", key, [*names, *helps])
            given = {k: value for k, value in options.items() if value is not None or k in names}
            return function(*arguments, **given)

        added = (inspect.Parameter(k, inspect.Parameter.KEYWORD_ONLY, default=None) for k in helps)
        checked.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        listing = "".join(f"\n    {key}: {text}" for key, text in helps.items())
        checked.__doc__ = f"{inspect.getdoc(function)}\n\nOptions:{listing}"
        return checked

    return decorate


def canonical_name(alg: Any) -> str:
    """An algorithm's name, which may be NumPy's or torch's, in primlab's spelling."""
    word = str(alg).strip()
    return SYNONYMS.get(word.lower(), word)


def axes_of(axes: Any, rank: int) -> set[int]:
    """One axis, several, or for `None` all. A negative one counts from the end."""
    if axes is None:
        return set(range(rank))
    try:
        given = [operator.index(axis) for axis in (axes if np.iterable(axes) else [axes])]
    except TypeError:
        raise InvalidArguments(f"axes is an integer, several, or None: {quoted(axes)}") from None
    if not given:  # NumPy would reduce none, and torch all
        raise InvalidArguments("axes is empty: name at least one, or pass None for all")
    if outside := [axis for axis in given if not -rank <= axis < rank]:
        raise InvalidArguments(f"there is no axis {outside[0]} in an array of {rank} dims")
    if len(found := {axis % rank for axis in given}) < len(given):
        raise InvalidArguments(f"axes names an axis twice: {quoted(axes)}")
    return found


def eltwise_options(alg: Any, alpha: Any = None, beta: Any = None) -> dict[str, Any]:
    """`alg`, `alpha` and `beta`. Those that are left out have the function's usual values."""
    name, *implied = canonical_name(alg).split(":")
    if (name := short_name(name)) not in ELTWISE:
        raise unknown("eltwise algorithm", alg, ELTWISE)
    pairs = zip((alpha, beta), (*implied, None, None), strict=False)
    words = (usual if value is None or str(value) == "" else value for value, usual in pairs)
    numbers = (None if word is None else parse_number(_number_text(word)) for word in words)
    return dict(zip(("alg", "alpha", "beta"), (name, *parameters_of(name, *numbers)), strict=True))


def _number_text(value: Any) -> str:
    return str(value.item() if getattr(value, "ndim", None) == 0 else value)


def post_ops_of(
    value: Any, operands: Mapping[str, tuple[Dims, DataType]], rank: int, channels: Mask
) -> list[PostOp]:
    """A chain, with what its text leaves out filled in.

    `operands` has a shape and a type for each operand that is given. `channels` is the mask that
    `per_oc` stands for.
    """
    chain: list[PostOp] = []
    with about(Problem.post_ops.flag):
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, PostOp):
                chain.append(item)
                continue
            for text in split_entries(str(item)):
                operand = operands.get(f"post_ops.{len(chain)}")
                chain.append(_post_op(text, operand, rank, channels))
    return chain


def _post_op(text: str, operand: tuple[Dims, DataType] | None, rank: int, channels: Mask) -> PostOp:
    name, *fields = text.split(":")
    op = parse_post_op(":".join([canonical_name(name).partition(":")[0], *fields]))
    if isinstance(op, EltwiseOp):
        return EltwiseOp(**eltwise_options(name, *fields[:2]))
    if not isinstance(op, BinaryOp | PreluOp):
        return op
    shape, dtype = operand or ((), DataType.f32)
    aligned = mask_of((1,) * (rank - len(shape)) + shape)
    if isinstance(op, BinaryOp) and not any(fields[:1]):
        op = replace(op, dtype=dtype)
    is_bare_prelu = isinstance(op, PreluOp) and not any(fields)
    if is_bare_prelu and len(shape) == 1 and aligned:
        return replace(op, mask=channels)  # as in torch
    if op.mask is None or is_bare_prelu:
        return replace(op, mask=aligned)  # as NumPy broadcasts
    if op.mask == "per_oc" and not (len(shape) > 1 and aligned == mask_value("per_oc", rank)):
        return replace(op, mask=channels)
    return op
