"""The functions that a user's kernel may call, found through its globals, closures and objects."""

import contextlib
import functools
import inspect
from collections.abc import Iterable
from itertools import islice
from typing import Any

from primlab.measure.own_kernels.faults import is_installed
from primlab.runtime.grids import names_in, python_of

_MOST_HELD = 256  # things that are looked at in one list or function


def is_compiled(function: object) -> bool:
    return type(function).__module__.startswith("numba") and callable(function)


def reached_from(kernel: object) -> list[Any]:
    """The kernel, and whatever can be called that it leads to through the user's code and data."""
    found, seen = [kernel], {id(kernel)}
    for each in found:
        for own in islice(_held_by(each, each is kernel), _MOST_HELD):
            if id(own) not in seen and len(found) < _MOST_HELD**2:
                seen.add(id(own))
                found.append(own)
    return list(filter(callable, found))


def _held_by(value: Any, is_kernel: bool) -> Iterable[Any]:
    if isinstance(value, dict | list | tuple):
        return value.values() if isinstance(value, dict) else value
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if inspect.ismethod(value):
        return value.__func__, value.__self__
    function = python_of(value) if is_compiled(value) else value
    if _is_users_function(function) or (is_kernel and inspect.isfunction(function)):
        names = set(names_in(function.__code__))
        named = [function.__globals__[name] for name in names & function.__globals__.keys()]
        with contextlib.suppress(ValueError):  # a cell may be empty
            named += [cell.cell_contents for cell in function.__closure__ or ()]
        modules = [vars(module) for module in named if inspect.ismodule(module)]
        named += [own[name] for own in modules for name in names & own.keys()]
        return *named, function.__defaults__
    kinds = (value if isinstance(value, type) else type(value)).__mro__
    methods = [own for kind in kinds for own in vars(kind).values() if _is_users_function(own)]
    return (*methods, getattr(value, "__dict__", None)) if methods else ()


def _is_users_function(function: object) -> bool:
    """Neither a library's function, nor one that it generates, such as a dataclass's methods."""
    if not inspect.isfunction(function):
        return False
    return not is_installed(function.__globals__.get("__file__") or function.__code__.co_filename)
