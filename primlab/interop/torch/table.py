"""From a call of an aten op to the problems that compute the same."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from primlab.errors import Unimplemented
from primlab.interop.torch import elementwise, products, rows, windows
from primlab.interop.torch.layer import FLOATS, Layer, Op, dims, is_dense, require, tag
from primlab.memory.desc import MemoryDesc
from primlab.memory.dims import format_dims
from primlab.ops.problem import Problem
from primlab.words import listed

ENTRIES = products.ENTRIES | windows.ENTRIES | rows.ENTRIES | elementwise.ENTRIES
COPY_IN = "copy in "  # before an op's name, for the copy that it makes of an argument
# A product leaves a transposed factor as it is, a convolution may copy to channels-last, and an
# interpolation may copy its result.
_MAKE_CONTIGUOUS = {
    name
    for name in rows.ENTRIES | windows.ENTRIES
    if not ("backward" in name or "upsample" in name)
}
_MOST_DESCRIBED = 6
_FOREACH = "aten::_foreach_"  # as optimizers use on a card: one op on each tensor of a list
_EACH = {"add", "sub", "mul", "div", "addcmul", "addcdiv", "lerp", "maximum", "minimum"}
_EACH |= {"sqrt", "neg", "abs", "reciprocal", "zero", "copy", "norm"}
_BY_SIZE = "torch takes a list of tensors in one op, whose time is split by their sizes."
_RECURRENT = "fused recurrent layer. With torch.backends.{}.enabled = False, torch runs its matmuls"
_LACKING = {
    "mkldnn_rnn_layer": _RECURRENT.format("mkldnn"),
    "_cudnn_rnn": _RECURRENT.format("cudnn"),
}


def tensors_in(*values: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def is_plain(tensor: Tensor) -> bool:
    """Whether it is elements in memory, with strides."""
    is_special = tensor.is_nested or tensor.is_quantized or tensor.is_meta
    is_wrapper = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return tensor.layout == torch.strided and not (is_special or is_wrapper)


def layers_of(name: str, arguments: Mapping[str, Any], result: Any) -> list[Layer]:
    """Raises a `PrimlabError` that says why, if no problem computes what torch did."""
    if name.startswith(COPY_IN):
        src = _copied_argument(name, arguments, result)
        return layers_of("aten::clone", {"self": src}, src.contiguous())
    short = name.removeprefix("aten::").removesuffix("_")
    if short.removeprefix("_foreach_") in _EACH and name.startswith(_FOREACH):
        each = (own for call in _one_by_one(name, arguments, result) for own in layers_of(*call))
        return [own._replace(note=f"{own.note} {_BY_SIZE}".strip()) for own in each]
    entry = ENTRIES.get(short)
    require(entry, _LACKING.get(short.removesuffix("_backward"), "primitive for this op"))
    tensors = tensors_in(dict(arguments)) + tensors_in(result)[:1]
    require(all(map(is_plain, tensors)), "problem for nested, sparse, quantized or wrapped tensors")
    require(all(own.numel() for own in tensors_in(result)[:1]), "work to do on an empty tensor")
    assert entry
    try:
        found = entry(Op(**{**arguments, "result": result, "inplace": name.endswith("_")}))
    except (AttributeError, IndexError, RuntimeError, TypeError) as error:
        # An entry serves all the overloads of a name, and torch adds new ones.
        raise Unimplemented("primlab has no problem for this form of the op") from error
    return [_checked(layer) for layer in (found if isinstance(found, list) else [found])]


def _one_by_one(
    name: str, arguments: Mapping[str, Any], results: list[Tensor]
) -> Iterator[tuple[str, dict[str, Any], Tensor]]:
    """A foreach op as calls of the plain op."""
    plain = name.replace(_FOREACH, "aten::").replace("::norm", "::linalg_vector_norm")
    number = "value" if "addc" in name else "other"
    names = {"scalar": number, "scalars": number, "tensors1": "end", "weights": "weight"}
    require(not isinstance(arguments.get("scalars"), Tensor), "problem for a tensor of factors")
    for place, result in enumerate(results):
        own = {
            names.get(key, key): value[place] if isinstance(value, list | tuple) else value
            for key, value in arguments.items()
        }
        yield plain, own, result


def _copied_argument(name: str, arguments: Mapping[str, Any], result: Any) -> Tensor:
    """The one that an op has made contiguous, if it has copied any."""
    given, made = tensors_in(dict(arguments)), tensors_in(result)[:1]
    is_known = name.removeprefix(f"{COPY_IN}aten::") in _MAKE_CONTIGUOUS
    if is_known and all(is_plain(own) for own in given + made) and made[0].is_contiguous():
        others = [own for own in given if not own.is_contiguous()]
        if len(others) == 1:
            return others[0]
    raise Unimplemented("primlab cannot tell which argument was copied")


def is_layout_copy(name: str, arguments: Mapping[str, Any], result: Any) -> bool:
    """Whether it moves elements to another layout, and does nothing else."""
    src = arguments.get("src" if name == "aten::copy_" else "self")
    if name not in ("aten::clone", "aten::_to_copy", "aten::copy_") or not isinstance(src, Tensor):
        return False
    if not is_plain(src) or (src.dtype, src.device) != (result.dtype, result.device):
        return False
    if name != "aten::copy_" and arguments["memory_format"] not in (None, torch.preserve_format):
        steps = zip(src.shape, src.stride(), result.stride(), strict=True)
        return any(size > 1 and old != new for size, old, new in steps)
    return (
        src.shape == result.shape and is_dense(src) and is_dense(result) and tag(src) != tag(result)
    )


def described(*values: Any) -> str:
    """The tensors in them, as in `f32 8x3x5 acb, f32 5 (strides 2)`."""
    words = []
    for tensor in tensors_in(*values)[:_MOST_DESCRIBED]:
        parts = [FLOATS.get(tensor.dtype, str(tensor.dtype).removeprefix("torch."))]
        if is_plain(tensor) and tensor.ndim:
            layout = (
                tag(tensor) if is_dense(tensor) else f"(strides {format_dims(tensor.stride())})"
            )
            parts += [format_dims(dims(tensor)), layout]
        words.append(" ".join(parts))
    return ", ".join(words)


@functools.lru_cache(maxsize=4096)
def _arguments(problem: Problem) -> dict[str, MemoryDesc]:
    return {name: argument.md for name, argument in problem.describe().args.items()}


def _checked(layer: Layer) -> Layer:
    """Its problem is valid and has torch's dims. The note names strides that it cannot state."""
    mds, others = _arguments(layer.problem), []
    for name, tensor in {**layer.inputs, **layer.outputs}.items():
        md = mds.get(name)
        require(md and md.dims == dims(tensor), f"problem with such a {name}")
        assert md
        steps = zip(md.dims, md.strides, tensor.stride(), strict=True)
        if any(size > 1 and own != real for size, own, real in steps):
            others.append(f"{name} has the strides {format_dims(tensor.stride())}")
    note = f"In torch {listed(others)}, which this problem cannot state." if others else ""
    return layer._replace(note=f"{layer.note} {note}".strip())
