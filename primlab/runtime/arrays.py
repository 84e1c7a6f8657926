"""The primitives as functions on arrays. Dims, types and layouts are read from the arguments.

Other options are those of the problem classes. `inputs` gives post-op operands, scales and the
like by name. Shapes of different rank are aligned as in NumPy, at their last dim.

If an argument is on the GPU, the engine is cuda. torch and CuPy arrays give a result of their kind.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from primlab.errors import InvalidArguments, about, quoted
from primlab.kernels.cuda.foreign import DeviceArray
from primlab.kernels.cuda.memory import DeviceMemory
from primlab.memory import sparse
from primlab.memory.buffer import Memory, has_numpy_view, own_layout
from primlab.memory.desc import MemoryDesc
from primlab.memory.dims import format_dims
from primlab.memory.dtypes import DataType
from primlab.memory.masks import mask_of
from primlab.ops import Binary, Eltwise, Matmul, Problem, Reorder, Softmax, ZeroPad
from primlab.runtime import on_card
from primlab.runtime.binding import as_operand, given_arguments
from primlab.runtime.primitive import Job, prepare

Inputs = Mapping[str, Any] | None


def matmul(src: Any, wei: Any, bias: Any = None, *, inputs: Inputs = None, **options: Any) -> Any:
    """`src @ wei + bias`. Either matrix may be a SciPy sparse one."""
    given = _operands(src=src, wei=wei)
    if min(map(_rank, given.values())) < 2:
        raise InvalidArguments(
            "matmul takes matrices: make a vector one with x[None] or x[:, None]"
        )
    given = _at_one_rank(given | _operands(bia=bias))
    a, b = _describe(given["src"]), _describe(given["wei"])
    result = _result_type(a, b)
    if a.dtype.is_integer and b.dtype.is_integer:
        result = DataType.f32 if options.get("scales") else DataType.s32
    found: dict[str, Any] = {
        "dt": (a.dtype, b.dtype, result),
        "encoding": (_encoding(a), _encoding(b), ""),
        "strides": (_gapped_strides(a), _gapped_strides(b), ()),
        "stag": a.tag if a.is_dense else "any",
        "wtag": b.tag if b.is_dense else "any",
    }
    if bias is not None:
        md = _describe(given["bia"])
        found |= {"bia_dt": md.dtype, "bia_mask": mask_of(md.dims)}
        if result is DataType.s32 and not md.dtype.is_integer:
            found["dt"] = a.dtype, b.dtype, md.dtype
    return _execute(Matmul, (a, b), found, options, given, inputs).outputs()["dst"]


def binary(
    src0: Any,
    src1: Any,
    alg: str = "add",
    src2: Any = None,
    *,
    inputs: Inputs = None,
    **options: Any,
) -> Any:
    """`src0 alg src1`. `src2` is the condition of `select`."""
    given = _at_one_rank(_operands(src0=src0, src1=src1, src2=src2))
    if isinstance(given.get("src2"), np.ndarray):
        given["src2"] = given["src2"] != 0
    elif isinstance(given.get("src2"), DeviceArray) and not given["src2"].md.dtype.is_integer:
        given["src2"] = as_operand(binary(given["src2"], 0, "ne", ddt="s8"))
    x, y = _describe(given["src0"]), _describe(given["src1"])
    # As in NumPy, a Python number does not widen a float result.
    typed = [md for md, value in ((x, src0), (y, src1)) if type(value) not in (int, float)]
    is_narrow = len(typed) == 1 and not typed[0].dtype.is_integer
    ddt = typed[0].dtype if is_narrow else _result_type(x, y)
    found = {"sdt": (x.dtype, y.dtype), "ddt": ddt, "stag": (x.tag, y.tag)}
    shapes = tuple(map(_describe, given.values()))
    return _execute(Binary, shapes, found, options | {"alg": alg}, given, inputs).outputs()["dst"]


def eltwise(src: Any, alg: str, *, inputs: Inputs = None, **options: Any) -> Any:
    """`alg(src)`, with the options `alpha` and `beta`."""
    given = _at_one_rank(_operands(src=src))
    md = _describe(given["src"])
    found = {"dt": md.dtype, "tag": md.tag}
    return _execute(Eltwise, (md,), found, options | {"alg": alg}, given, inputs).outputs()["dst"]


def softmax(src: Any, axis: int = -1, *, inputs: Inputs = None, **options: Any) -> Any:
    """`exp(src) / sum(exp(src))` along `axis`; with `alg="logsoftmax"`, its logarithm.

    A negative axis counts from the end. An integer `src` gives f32.
    """
    given = _at_one_rank(_operands(src=src))
    md, axis = _describe(given["src"]), Softmax.axis.parse(str(axis))
    found = {
        "sdt": md.dtype,
        "ddt": DataType.f32 if md.dtype.is_integer else md.dtype,
        "stag": md.tag,
        "axis": axis + md.ndims if -md.ndims <= axis < 0 else axis,
    }
    return _execute(Softmax, (md,), found, options, given, inputs).outputs()["dst"]


def reorder(src: Any, dtag: str = "abx", *, inputs: Inputs = None, **options: Any) -> Memory:
    """`src` as a `Memory` in the layout `dtag`, and in the type `ddt` if that is given.

    The result is on the GPU if `src` is.
    """
    given = _at_one_rank(_operands(src=src))
    md = _describe(given["src"])
    found: dict[str, Any] = {"sdt": md.dtype, "ddt": md.dtype, "dtag": dtag}
    found |= {"stag": md.tag} if md.is_dense else {"strides": (_gapped_strides(md), ())}
    result = _execute(Reorder, (md,), found, options, given, inputs).memories["dst"]
    return result if isinstance(given["src"], DeviceMemory) else result.on_host()


def zero_pad(memory: Memory) -> None:
    """Clear the padding of a memory, in place."""
    if not isinstance(memory, Memory):
        raise InvalidArguments(f"only a Memory has padding, not {quoted(memory)}")
    md = memory.md
    _execute(ZeroPad, (md,), {"dt": md.dtype, "tag": md.tag}, {}, {"dst": memory}, None)


def _execute(
    kind: type[Problem],
    shapes: tuple[MemoryDesc, ...],
    found: Mapping[str, Any],
    options: dict[str, Any],
    given: Mapping[str, Any],
    inputs: Inputs,
) -> Job:
    if kind is not Matmul and any(md.encoding for md in shapes):
        raise InvalidArguments(f"{kind.driver} takes no sparse matrix: pass its .toarray()")
    arguments = {**given, **given_arguments(inputs, None)[0]}
    is_on_card = any(isinstance(value, DeviceMemory) for value in arguments.values())
    engine, impl = options.pop("engine", "cuda" if is_on_card else "cpu"), options.pop("impl", None)
    if options.keys() & {"stag", "wtag"}:
        found = {key: value for key, value in found.items() if key != "strides"}
    problem = kind(*(md.dims for md in shapes), **{**found, **options})
    descriptor = problem.describe()
    needed = [name for name, argument in descriptor.args.items() if not argument.is_output]
    known = {*arguments, *problem._common_values(), "rounding.seed"}
    if missing := [name for name in needed + ["dst"] * descriptor.reads_dst if name not in known]:
        dims = format_dims(descriptor.args[missing[0]].md.dims)
        raise InvalidArguments(
            f'{missing[0]} ({dims}) is missing: pass inputs={{"{missing[0]}": ...}}'
        )
    job = prepare(problem, arguments, engine, impl)
    job()
    return job


def _operands(**values: Any) -> dict[str, Any]:
    operands = {}
    for name, value in values.items():
        if value is None and name in ("bia", "src2"):
            continue
        with about(name):
            operands[name] = _nameable(as_operand(value))
    numbers = [name for name in operands if type(values[name]) in (int, float)]
    others = [value for name, value in operands.items() if name not in numbers]
    for name in numbers:
        operands[name] = operands[name].astype(_scalar_type(others))
    return operands


def _nameable(value: Any) -> Any:
    """A problem cannot name every submemory, so such a one goes as an array or as a dense copy."""
    if not isinstance(value, Memory) or value.md.is_dense or value.md.encoding:
        return value
    if isinstance(value, DeviceArray):
        return value
    if isinstance(value, DeviceMemory):
        md = value.md
        return on_card.convert(value, DeviceMemory(MemoryDesc(md.dims, md.dtype, md.tag)))
    md, array = value.md, value.to_numpy()
    return (
        array
        if has_numpy_view(md)
        else Memory.from_numpy(array, MemoryDesc(md.dims, md.dtype, md.tag))
    )


def _scalar_type(others: list[Any]) -> Any:
    types = (other.md.dtype.numpy if isinstance(other, Memory) else other.dtype for other in others)
    return np.float64 if any(dtype == np.float64 for dtype in types) else np.float32


def _rank(value: Any) -> int:
    return value.md.ndims if isinstance(value, Memory) else int(value.ndim)


def _at_one_rank(operands: dict[str, Any]) -> dict[str, Any]:
    rank = max(1, *map(_rank, operands.values()))
    for name, value in operands.items():
        if isinstance(value, np.ndarray):
            operands[name] = value[(np.newaxis,) * (rank - value.ndim)]
        elif isinstance(value, DeviceArray):
            operands[name] = value.with_unit_dims((1,) * (rank - _rank(value)) + value.md.dims)
        elif _rank(value) != rank:
            raise InvalidArguments(f"{name} has {_rank(value)} dims, but the others have {rank}")
    return operands


def _describe(value: Any) -> MemoryDesc:
    if isinstance(value, Memory):
        return value.md
    if not sparse.is_scipy(value):
        return own_layout(value)
    encoding = "csr" if value.format == "csr" and value.ndim == 2 else "coo"
    nnz = min(value.nnz, math.prod(value.shape))  # entries may repeat
    return MemoryDesc(value.shape, DataType.holding(value.dtype), encoding=encoding, nnz=nnz)


def _encoding(md: MemoryDesc) -> str:
    return f"{md.encoding}+{1 - md.nnz / max(1, md.count)}" if md.encoding else ""


def _gapped_strides(md: MemoryDesc) -> tuple[int, ...]:
    return () if md.is_dense or md.encoding else md.strides


def _result_type(x: MemoryDesc, y: MemoryDesc) -> DataType:
    """The wider of two types. A float is wider than any integer."""
    first, second = ((not md.dtype.is_integer, md.dtype.bits) for md in (x, y))
    if first == second and x.dtype is not y.dtype:  # neither holds the other
        return DataType.s32 if x.dtype.is_integer else DataType.f32
    return x.dtype if first >= second else y.dtype
