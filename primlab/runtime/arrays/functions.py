"""The primitives as functions on arrays. Dims, types and layouts are read from the arguments.

They give what NumPy or torch would, or refuse. Shapes of different rank are aligned at their last
dim. If an argument is on the GPU, the engine is cuda. torch and CuPy arrays give their own kind.
"""

import math
from typing import Any

from primlab.attributes.algorithms import COMPARISONS, short_name
from primlab.errors import InvalidArguments, quoted
from primlab.memory.buffer import Memory
from primlab.memory.desc import MemoryDesc
from primlab.memory.dims import format_dims
from primlab.memory.dtypes import DataType
from primlab.memory.masks import mask_of
from primlab.ops import Binary, Eltwise, LayerNorm, Matmul, Reduction, Reorder, Softmax, ZeroPad
from primlab.runtime.arrays.call import ArrayCall
from primlab.runtime.arrays.options import array_function, axes_of, canonical_name, eltwise_options
from primlab.runtime.arrays.replay import Trace, replayed
from primlab.runtime.primitive import prepare

_REDUCTION_SYNONYMS = {"prod": "mul", "amax": "max", "amin": "min"}
_USUAL_EPS = 1e-5  # torch's; benchdnn's 1/16 would change the result visibly


@array_function(Matmul)
def matmul(src: Any, wei: Any, bias: Any = None, **options: Any) -> Trace:
    """`src @ wei + bias`. Either matrix may be a SciPy sparse one.

    >>> matmul([[1.0, -2.0]], [[1.0, 0.0], [0.0, 1.0]], bias=[0, 1], post_ops="relu").tolist()
    [[1.0, 0.0]]

    For a post-op's operand, `per_oc` means the columns at any rank, unless the operand's shape,
    such as (1, M, 1), says otherwise.
    """
    call = ArrayCall(Matmul, options, {"src": src, "wei": wei}, bia=bias)
    if min(call.ranks["src"], call.ranks["wei"]) < 2:
        raise InvalidArguments(
            "matmul takes matrices: make a vector one with x[None] or x[:, None]"
        )
    a, b = call.md("src"), call.md("wei")
    found: dict[str, Any] = {
        "encoding": (_encoding(a), _encoding(b), ""),
        "strides": (_gapped_strides(a), _gapped_strides(b), ()),
        "stag": a.tag if a.is_dense else "any",
        "wtag": b.tag if b.is_dense else "any",
    }
    if bias is not None:
        found["bia_mask"] = mask_of(call.md("bia").dims)
    dst = DataType.s32 if call.common_type.is_integer else call.common_type
    return call.array(("src", "wei"), found, dst=dst)


@array_function(Binary)
def binary(src0: Any, src1: Any, alg: str = "add", src2: Any = None, **options: Any) -> Trace:
    """`src0 alg src1`, broadcast as in NumPy. `src2` is the condition of `select`.

    >>> binary([1, -2], [10, 100], "mul", ddt="s8")
    array([  10, -128], dtype=int8)

    A comparison gives 0 or 1 in the type of its sources.
    """
    alg = canonical_name(alg)
    call = ArrayCall(Binary, options, {"src0": src0, "src1": src1}, src2=src2)
    if short_name(alg) in COMPARISONS:
        call.round_numbers()
    mds = [*map(call.md, call.operands)]
    # In place, src0 is copied to be overwritten. A condition cannot have strides.
    gaps = [() if options.get("inplace") else _gapped_strides(mds[0]), _gapped_strides(mds[1]), ()]
    tags = ["any" if strides else md.tag for md, strides in zip(mds, gaps, strict=False)]
    found = {"alg": alg, "stag": tags, "strides": gaps}
    if 0 in gaps[0]:  # an expanded view has no order of dims for dst to follow
        found["dtag"] = "abx"
    return call.array(tuple(call.operands), found)


@array_function(Eltwise)
def eltwise(src: Any, alg: str, **options: Any) -> Trace:
    """`alg(src)`, for a function of one element such as `relu`, `gelu` or `sigmoid`.

    >>> eltwise([-1.0, 1.0, 3.0], "clip", alpha=0, beta=2).tolist()
    [0.0, 1.0, 2.0]

    `alpha` and `beta` default to torch's values, so `swish` is SiLU. `clip`, `linear` and `pow`
    need theirs. The same holds in `post_ops`. In a problem or a line they default to 0.
    """
    found = eltwise_options(alg, options.pop("alpha", None), options.pop("beta", None))
    call = ArrayCall(Eltwise, options, {"src": src})
    return call.array(("src",), found | {"tag": call.md("src").tag})


@array_function(Softmax)
def softmax(src: Any, axis: int = -1, **options: Any) -> Trace:
    """`exp(src) / sum(exp(src))` along `axis`; with `alg="logsoftmax"`, its logarithm.

    A negative axis counts from the end. A problem's `axis` is benchdnn's instead: it is 1 by
    default, and never negative.
    """
    options["alg"] = canonical_name(options.get("alg", "softmax"))
    call = ArrayCall(Softmax, options, {"src": src})
    md, axis = call.md("src"), Softmax.axis.parse(str(axis))
    found = {"stag": md.tag, "axis": axis + md.ndims if -md.ndims <= axis < 0 else axis}
    return call.array(("src",), found)


class _AnyReduction(Reduction):
    """oneDNN refuses to reduce only axes of size 1, but NumPy does not."""

    def _check_shapes(self) -> None:
        pass


@array_function(Reduction)
def reduce(
    src: Any, alg: str = "sum", axes: Any = None, keepdims: bool = False, **options: Any
) -> Trace:
    """The `sum`, `mean`, `max`, `min`, `mul` or an Lp norm of `src` along `axes`, by default all.

    >>> reduce([[1, -2], [3, -4]], "mean", axes=-1).tolist()
    [-0.5, -0.5]

    A negative axis counts from the end. `keepdims` leaves the reduced axes in, with size 1, and a
    post-op that has an operand needs it. A NaN is passed on. Over an empty axis a sum is 0, a
    product 1 and a mean NaN, and `max` and `min` are refused.
    """
    alg = Reduction.alg.parse(_REDUCTION_SYNONYMS.get(str(alg).lower(), canonical_name(alg)))
    call = ArrayCall(_AnyReduction, options, {"src": src})
    md, rank = call.md("src"), call.ranks["src"]
    reduced = axes_of(axes, rank)
    if alg in ("max", "min") and not all(md.dims[d] for d in reduced):
        raise InvalidArguments(f"src is {format_dims(md.dims)}, and an empty axis has no {alg}")
    kept = tuple(1 if d in reduced else size for d, size in enumerate(md.dims))
    if not (keepdims and rank):
        shape = tuple(size for d, size in enumerate(kept[:rank]) if d not in reduced)
        call.reshape_result(shape, "pass keepdims=True")
    grows = call.common_type.is_integer and alg in ("sum", "mul")
    dst = DataType.s32 if grows else call.common_type
    return call.array(("src", kept), {"alg": alg, "stag": md.tag}, dst=dst)


@array_function(LayerNorm)
def layer_norm(
    src: Any,
    scale: Any = None,
    shift: Any = None,
    eps: float | None = _USUAL_EPS,
    rms: bool = False,
    **options: Any,
) -> Trace:
    """`(src - mean) / sqrt(variance + eps) * scale + shift`; with `rms`, the mean is taken as 0.

    The statistics are over the last dim, or over as many last dims as `scale` and `shift` have.
    `eps` defaults to torch's 1e-5. In a problem or a line it defaults to benchdnn's 1/16.
    """
    names = "scale", "shift"
    call = ArrayCall(LayerNorm, options, {"src": src}, names, scale=scale, shift=shift)
    dims, weights = call.md("src").dims, [name for name in names if name in call.operands]
    count = max([1, *(call.ranks[name] for name in weights)])
    for name in weights:
        if not call.ranks[name] or call.md(name).dims != dims[-count:]:
            shape = format_dims(call.md(name).dims) if call.ranks[name] else "a scalar"
            raise InvalidArguments(
                f"{name} is {shape}, but scale and shift must both have the last dims of src, "
                f"which is {format_dims(dims)}"
            )
    types, row = {call.md(name).dtype for name in weights}, math.prod(dims[-count:])
    is_shared = call.common_type is DataType.f64 or types == {call.common_type}
    ss_dt = call.common_type if is_shared and not call.common_type.is_integer else DataType.f32
    for name in weights:
        call.reshape(name, (row,), ss_dt)
    if (rows := (*(dims[:-count] or (1,)), row)) != dims:
        call.reshape("src", rows, call.md("src").dtype)
        call.reshape_result(dims, f"reshape src to {format_dims(rows)}")
    flags = "C" * (scale is not None) + "H" * (shift is not None) + "M" * bool(rms)
    found = {"dir": "FWD_I", "tag": call.md("src").tag, "flags": flags}
    return call.array(("src",), found | {"ss_dt": ss_dt, "eps": _USUAL_EPS if eps is None else eps})


@array_function(Reorder)
def reorder(src: Any, dtag: str = "abx", **options: Any) -> Trace:
    """`src` as a `Memory` in the layout `dtag`, and in the type `ddt` if that is given.

    The result is on the GPU if `src` is. If its layout is plain, `torch.from_dlpack` takes it.
    """
    call = ArrayCall(Reorder, options, {"src": src})
    md = call.md("src")
    found: dict[str, Any] = {"stag": md.tag} if md.is_dense else {"strides": (md.strides, ())}
    return call.memory(("src",), found | {"dtag": dtag})


@replayed
def zero_pad(memory: Memory) -> Trace:
    """Clear the padding of a memory, in place."""
    if not isinstance(memory, Memory):
        raise InvalidArguments(f"only a Memory has padding, not {quoted(memory)}")
    md = memory.md
    if md.encoding:
        raise InvalidArguments("a sparse memory has no padding")
    job = prepare(ZeroPad(md.dims, dt=md.dtype, tag=md.tag), {"dst": memory}, memory.engine)
    job()
    return Trace(None, job, {"dst": memory}, [])


def _encoding(md: MemoryDesc) -> str:
    return f"{md.encoding}+{1 - md.nnz / max(1, md.count)}" if md.encoding else ""


def _gapped_strides(md: MemoryDesc) -> tuple[int, ...]:
    return () if md.is_dense or md.encoding else md.strides
