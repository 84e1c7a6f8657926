"""An array that notes each load and store, for a kernel that runs as plain Python."""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from primlab.errors import Unimplemented
from primlab.tracing.recording import out_of_bounds

if TYPE_CHECKING:
    from primlab.tracing.cpu import Recorder

_FACTS = {"shape", "ndim", "size", "dtype", "strides", "itemsize", "nbytes", "flags"}
_VIEWS = {"reshape", "ravel", "transpose", "swapaxes", "squeeze", "moveaxis", "expand_dims"}
_VIEWS |= {"broadcast_to", "flip", "atleast_1d", "atleast_2d", "sliding_window_view"}
_VIEWS |= {"asarray", "ascontiguousarray", "asfortranarray"}
_FOLDS = {"sum", "prod", "max", "min", "amax", "amin", "mean", "argmax", "argmin", "any", "all"}
_SPREADS = {"var", "std"}  # one pass for the mean, and another for the squares
_LIKES = {"empty_like", "zeros_like", "ones_like", "full_like"}
_caller = sys._getframe


def not_followed(what: str) -> Unimplemented:
    return Unimplemented(f"a trace cannot follow {what}: write it as a loop over elements")


class Watched(np.lib.mixins.NDArrayOperatorsMixin):
    """`values` and their `places` go through every view together."""

    def __init__(
        self, recorder: "Recorder", label: str, values: np.ndarray, places: np.ndarray
    ) -> None:
        self.recorder, self.label, self.values, self.places = recorder, label, values, places
        self._log, self._find = recorder.log.extend, places.data
        self._views: dict[int | str, Watched] = {}  # `a[i][j]` and `a.T[i, j]` ask again and again
        # numba widens integers before it computes with them, and NumPy does not.
        self._read = values.data if values.dtype.kind in "iu" else values

    # These two run for every access, so they call nothing that they can do without.
    def __getitem__(self, index: Any) -> Any:
        if type(index) is int and index in self._views:
            return self._views[index]
        try:
            place = self._find[index]
        except (TypeError, NotImplementedError, IndexError):
            return self._part(index)
        if type(place) is not int:
            return self._part(index)
        frame = _caller(1)
        self._log((place, frame.f_lasti, frame.f_code))
        return self._read[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        try:
            place = self._find[index]
        except (TypeError, NotImplementedError, IndexError):
            place = None
        if type(place) is not int:
            return self._part(index, whole=True)._assign(value)
        frame = _caller(1)
        self._log((~place, frame.f_lasti, frame.f_code))
        try:
            self.values[index] = value
        except (OverflowError, ValueError):  # numba wraps an integer that does not fit
            self.values[index] = np.array(value).astype(self.values.dtype)

    def _part(self, index: Any, whole: bool = False) -> Any:
        is_row = type(index) is int and self.values.ndim > 1
        parts = index if isinstance(index, tuple) else (index,)
        if any(isinstance(part, Watched | np.ndarray | list) for part in parts):
            raise not_followed(f"an array as an index of {self.label}")
        if whole and not is_row and all(part is not ... for part in parts):
            index = (*parts, ...)
        try:
            places = self.places[index]
        except IndexError as error:
            if "out of bounds" not in str(error):
                raise
            raise out_of_bounds(self.label, parts, self.values.shape) from None
        if isinstance(places, np.ndarray):
            view = Watched(self.recorder, self.label, self.values[index], places)
            return self._views.setdefault(index, view) if is_row else view
        self.recorder.note(places)
        return self.values[index]

    def _assign(self, value: Any) -> None:
        if not isinstance(value, Watched):
            self.recorder.note(~self.places)
        elif not self._is(value):  # `a[:] += b` ends by assigning the slice to itself
            self.recorder.note(value.places, ~self.places)
        self.values[...] = np.asarray(_plain(value)).astype(self.values.dtype, copy=False)

    def _is(self, other: "Watched") -> bool:
        return self.places.__array_interface__ == other.places.__array_interface__

    def __hash__(self) -> int:
        return id(self)  # so that a cast of it gets as far as `__array__`, which explains

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Any]:
        return map(self._part, range(len(self)))

    def _attribute(self, name: str) -> Any:
        if name in _FACTS:
            return getattr(self.values, name)
        if name == "T" or (name == "flat" and self.values.flags.c_contiguous):
            if name not in self._views:
                self._views[name] = self.apply(np.transpose if name == "T" else np.ravel)
            return self._views[name]
        if name in ("flat", "fill"):
            return _Flat(self) if name == "flat" else self._assign
        if not callable(method := getattr(np.ndarray, name)):
            raise not_followed(f"{self.label}.{name}")
        return functools.partial(self.apply, method)

    def apply(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """A function of NumPy, or a method, with this as its first argument."""
        name = function.__name__
        if name == "as_strided":
            return self._strided(*args, **options)
        if name in ("where", "clip") and len(args) == 2 and not options:
            return self._elementwise(function, self, *args)
        is_copy = name in ("copy", "astype", "flatten", "array")
        passes = (name in _FOLDS) + 2 * (name in _SPREADS)
        if not (name in _VIEWS | _LIKES | {"view", "shape", "size", "ndim"} or is_copy or passes):
            raise not_followed(f"{name}() of {self.label}")
        if any(isinstance(each, Watched) for each in (*args, *options.values())):
            raise not_followed(f"{name}() of two arrays")
        result = function(self.values, *args, **options)
        if name in _LIKES:
            return self.recorder.made(result, is_written=name != "empty_like")
        for _ in range(passes):
            if np.ndim(result):
                raise not_followed(f"{name}() along an axis")
            self.recorder.note(self.places)
        if not isinstance(result, np.ndarray):
            return result
        if name == "view" and result.itemsize != self.values.itemsize:
            raise not_followed(f"a view of {self.label} as a type of another width")
        if name in ("view", "astype", "array") or name.startswith("as"):
            places = self.places.reshape(result.shape)  # their arguments are about the type
        else:
            places = function(self.places, *args, **options)
        if np.may_share_memory(result, self.values) or not result.size:
            return Watched(self.recorder, self.label, result, places)
        copy = self.recorder.made(result, is_written=False)
        self.recorder.note(places, ~copy.places)
        return copy

    def _strided(self, shape: Any = None, strides: Any = None) -> "Watched":
        values = as_strided(self.values, shape, strides)
        if any(stride % values.itemsize for stride in values.strides):
            raise not_followed(f"strides that cut the elements of {self.label}")
        steps = [stride // values.itemsize * self.places.itemsize for stride in values.strides]
        places, whole = as_strided(self.places, shape, steps), self.places
        while whole.base is not None:
            whole = whole.base
        (first, end), (start, stop) = byte_bounds(places), byte_bounds(whole)
        if places.size and (first < start or end > stop):
            raise IndexError(f"as_strided reaches outside {self.label}")
        return Watched(self.recorder, self.label, values, places)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = (), **options: Any
    ) -> Any:
        if method != "__call__" or ufunc.signature or ufunc.nout > 1 or options:
            raise not_followed(f"{ufunc.__name__}{f'.{method}' * (method != '__call__')}()")
        return self._elementwise(ufunc, *inputs, out=out)

    def _elementwise(self, function: Callable[..., Any], *inputs: Any, out: Any = ()) -> Any:
        result = function(*map(_plain, inputs))
        target = out[0] if out else self.recorder.made(np.array(result), is_written=False)
        loads = [each.places for each in inputs if isinstance(each, Watched)]
        self.recorder.note(*loads, ~target.places)
        target.values[...] = result
        return target

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise not_followed(f"{self.label} into a library's function")


# Properties, since a class with `__getattr__` is slow to find each of its own attributes too.
for _name in dir(np.ndarray):
    if not _name.startswith("_"):
        setattr(Watched, _name, property(functools.partial(Watched._attribute, name=_name)))


class _Flat:
    """`.flat` of an array that `ravel` would copy."""

    def __init__(self, array: Watched) -> None:
        self._array = array

    def __getitem__(self, at: int) -> Any:
        return self._array._part(self._index(at))

    def __setitem__(self, at: int, value: Any) -> None:
        self._array._part(self._index(at), whole=True)._assign(value)

    def _index(self, at: int) -> tuple[Any, ...]:
        return np.unravel_index(range(self._array.values.size)[at], self._array.values.shape)


def _plain(value: Any) -> Any:
    return value.values if isinstance(value, Watched) else value
