"""How NumPy and torch spell each operation. Every function takes `out=`."""

import contextlib
import functools
import importlib
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from primlab import host
from primlab.errors import Unimplemented
from primlab.measure.baselines.recipes import IN_NUMPY, IN_TORCH, Recipes
from primlab.memory.dtypes import DataType
from primlab.ops.descriptor import Descriptor

_LONG_NAMES = {
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "min": "minimum",
    "max": "maximum",
    "ge": "greater_equal",
    "gt": "greater",
    "le": "less_equal",
    "lt": "less",
    "ne": "not_equal",
}
ATTENTION_BACKENDS = {  # by their names in torch's SDPBackend
    "flash": "FLASH_ATTENTION",
    "math": "MATH",
    "cudnn": "CUDNN_ATTENTION",
    "efficient": "EFFICIENT_ATTENTION",
}


def _imported(module: str, package: str, why: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise Unimplemented(f"{why}: {host.pip_command('install', package)}") from None


class Library(ABC):
    name: ClassVar[str]
    recipes: ClassVar[Recipes]
    # Whether it has threaded kernels for 16-bit floats, and for more than matmul.
    is_tuned: ClassVar[bool]
    version: str
    module: ModuleType
    backend = ""  # of attention, if it is not left to the library

    def eight_bit_product(self, descriptor: Descriptor) -> str:
        """The function that multiplies this matmul's factors as they are, if it has one."""
        return ""

    @abstractmethod
    def function(self, name: str) -> Callable[..., object]: ...

    @abstractmethod
    def array(self, view: np.ndarray) -> Any:
        """The library's array on the same bytes."""

    @abstractmethod
    def constant(self, function: str, value: float, dtype: DataType) -> Any: ...

    @abstractmethod
    def threads(self, count: int) -> contextlib.AbstractContextManager[None]: ...


def _softmax(x: np.ndarray, axis: int, out: np.ndarray) -> None:
    np.subtract(x, x.max(axis, keepdims=True), out=out)
    np.exp(out, out=out)
    out /= out.sum(axis, keepdims=True)


def _log_softmax(x: np.ndarray, axis: int, out: np.ndarray) -> None:
    np.subtract(x, x.max(axis, keepdims=True), out=out)
    out -= np.log(np.exp(out).sum(axis, keepdims=True))


class NumPy(Library):
    name, is_tuned, recipes = "numpy", False, IN_NUMPY
    version, module = np.__version__, np

    def function(self, name: str) -> Callable[..., object]:
        if name == "erf":
            return _imported("scipy.special", "scipy", "NumPy has no erf, but SciPy does").erf
        own: dict[str, Callable[..., object]] = {
            "copy": lambda x, out: np.copyto(out, x, casting="unsafe"),
            "select": lambda keep, x, y, out: np.copyto(out, np.where(keep, x, y)),
            "zero": lambda out: out.fill(0),
            "round": np.rint,
            "eq": np.equal,
            "softmax": _softmax,
            "log_softmax": _log_softmax,
        }
        return own.get(name) or getattr(np, _LONG_NAMES.get(name, name))

    def array(self, view: np.ndarray) -> np.ndarray:
        return view

    def constant(self, function: str, value: float, dtype: DataType) -> Any:
        return dtype.numpy.type(value) if dtype.bits > 16 or value == 0 else np.float32(value)

    @contextlib.contextmanager
    def threads(self, count: int) -> Iterator[None]:
        with _blas().limit(limits=count), np.errstate(all="ignore"):
            yield


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class Torch(Library):
    name, is_tuned, recipes = "torch", True, IN_TORCH

    def __init__(self, backend: str = "") -> None:
        self.module = _imported("torch", "torch", "torch is not installed")
        self.version, self.backend = f"{self.module.__version__} {backend}".strip(), backend

    @contextlib.contextmanager
    def _only_backend(self) -> Iterator[None]:
        """torch declines with an error, and gives its reasons as warnings."""
        if not self.backend:
            yield
            return
        attention = importlib.import_module("torch.nn.attention")
        chosen = getattr(attention.SDPBackend, ATTENTION_BACKENDS[self.backend])
        with attention.sdpa_kernel(chosen), warnings.catch_warnings(record=True) as reasons:
            warnings.simplefilter("always")
            try:
                yield
            except RuntimeError as error:
                texts = (str(why.message).partition(" (Triggered")[0] for why in reasons)
                raise Unimplemented(
                    " ".join([f"torch's {self.backend} backend declines:", *texts, str(error)])
                ) from None

    def function(self, name: str) -> Callable[..., object]:
        torch, layers = self.module, self.module._C._nn  # the functional forms lack out=
        own: dict[str, Callable[..., object]] = {
            "copy": lambda x, out: out.copy_(x),
            "zero": lambda out: out.zero_(),
            "select": lambda keep, x, y, out: torch.where(keep.view(torch.bool), x, y, out=out),
            "gelu_tanh": functools.partial(layers.gelu, approximate="tanh"),
            **{n: getattr(layers, n) for n in ("gelu", "silu", "mish", "elu", "leaky_relu")},
        }
        return own.get(name) or getattr(torch, _LONG_NAMES.get(name, name))

    def array(self, view: np.ndarray) -> Any:
        if view.dtype == DataType.bf16.numpy:
            return self.module.from_numpy(view.view(np.int16)).view(self.module.bfloat16)
        return self.module.from_numpy(view)

    def constant(self, function: str, value: float, dtype: DataType) -> Any:
        needs_tensor = function in ("min", "max", "logaddexp")
        return self.module.tensor(float(value)) if needs_tensor else float(value)

    @contextlib.contextmanager
    def threads(self, count: int) -> Iterator[None]:
        before = self.module.get_num_threads()
        if count != before:  # setting it empties torch's caches of primitives
            self.module.set_num_threads(count)
        try:
            with self._only_backend():
                yield
        finally:
            if count != before:
                self.module.set_num_threads(before)


LIBRARIES: dict[str, Callable[[], Library]] = {"numpy": NumPy, "torch": Torch}
CPU_BACKENDS = {f"torch:{name}": functools.partial(Torch, name) for name in ("flash", "math")}
