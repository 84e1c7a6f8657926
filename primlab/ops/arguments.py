"""The arguments of a primitive: its tensors, and those that its attributes add."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal, Self

from primlab.attributes.bundle import Attributes
from primlab.attributes.post_ops import BinaryOp, PreluOp
from primlab.attributes.quantization import Quantization
from primlab.errors import InvalidArguments, about
from primlab.memory.desc import MemoryDesc, with_layout_of
from primlab.memory.dims import Dims, Window, format_dims
from primlab.memory.masks import masked_dims

NUMBERING = "logical index"
# What made-up data must keep to: a variance is positive, and a long product must stay in range.
Domain = Literal["any", "positive", "factor", "condition"]


class Role(StrEnum):
    input = "input"
    output = "output"
    both = "both"  # its old values are read, as by a sum post-op


@dataclass(frozen=True)
class Argument:
    """One buffer of a primitive."""

    name: str
    md: MemoryDesc
    given: MemoryDesc  # as the user gave it, so perhaps `any`
    role: Role = Role.input
    # The tensor whose indices it is read with, broadcast where it is 1. The index map sets it.
    spans: str = ""
    groups: Dims = ()  # for each dim, how many of those indices share one element
    runtime_mask: int = 0
    mask: int = 0  # of a scale or zero point: the dims that it varies along, even those of size 1
    domain: Domain = "any"
    # Of a pass's first output, if not all of it is written. The other operands have these dims.
    part: Window = ()

    @property
    def is_input(self) -> bool:
        return self.role is not Role.output

    @property
    def is_output(self) -> bool:
        return self.role is not Role.input

    def as_output(self) -> Self:
        return replace(self, role=Role.output)

    @property
    def is_quantization(self) -> bool:
        return self.name.startswith(("scales.", "zero_points."))

    def group(self, dim: int) -> int:
        return self.groups[dim] if self.groups else 1


def tensor(
    name: str,
    dims: Dims,
    dtype: str,
    tag: str,
    *,
    like: MemoryDesc | None = None,
    strides: Dims = (),
    domain: Domain = "any",
    runtime_mask: int = 0,
) -> Argument:
    """An input with a real layout. `any` takes that of `like`, or else is plain."""
    with about(name):
        if strides and tag != "any":
            raise InvalidArguments(f"it has both the tag {tag} and strides: drop one")
        given = (
            MemoryDesc(dims, dtype, strides=strides) if strides else MemoryDesc(dims, dtype, tag)
        )
        md = with_layout_of(given, like or MemoryDesc(dims)) if given.tag == "any" else given
        hidden = runtime_mask & (1 << len(dims)) - 1
        return Argument(name, md, given, runtime_mask=hidden, domain=domain)


def settled_tensor(
    name: str, dims: Dims, dtype: str, tag: str, strides: Dims = (), runtime_mask: int = 0
) -> Argument:
    """An argument that cannot be `any`. Strides stand in for its default tag, abx."""
    if tag == "any" and not strides:
        raise InvalidArguments(f"{name} needs a real layout, not any: give a tag such as abx")
    tag = "any" if strides and tag == "abx" else tag
    return tensor(name, dims, dtype, tag, strides=strides, runtime_mask=runtime_mask)


def require_floats(*arguments: Argument) -> None:
    for name, dtype in ((argument.name, argument.md.dtype) for argument in arguments):
        if dtype.is_integer:
            raise InvalidArguments(f"a backward pass takes floats, but {name} is {dtype}")


def gradient(of: Argument, like: MemoryDesc | None = None) -> Argument:
    """An input with a tensor's dims and type. It is `any`, and so lies as that tensor does."""
    md = of.md
    require_floats(of)
    laid_out = (like or md).with_dtype(md.dtype)
    return Argument(f"diff_{of.name}", laid_out, MemoryDesc(md.dims, md.dtype, "any"))


def source_and_result(
    shapes: Sequence[Dims], dtypes: Sequence[str], tag: str, is_backward: bool = False
) -> tuple[Argument, ...]:
    """src and dst, or diff_dst and diff_src. The source has the tag, and the result follows it."""
    src = settled_tensor("src", shapes[0], dtypes[0], tag)
    dst = tensor("dst", shapes[1], dtypes[1], tag)
    if is_backward:
        return replace(gradient(dst), given=dst.md), gradient(src).as_output()
    return src, replace(dst, given=MemoryDesc(shapes[1], dtypes[1], "any")).as_output()


def numbering_of(dims: Dims) -> Argument:
    """An operand with no buffer. Its offsets number the elements in logical order."""
    md = MemoryDesc(dims, "u8")
    return Argument(NUMBERING, md, md)


def attribute_arguments(
    attributes: Attributes, tensors: Mapping[str, Argument], output: Argument
) -> Iterator[Argument]:
    """The arguments that the attributes add to a primitive's own tensors."""
    for kind, entries in ("scales", attributes.scales), ("zero_points", attributes.zero_points):
        for entry in entries:
            yield _quantization(f"{kind}.{entry.tensor}", entry, tensors[entry.tensor])
    yield from (replace(own, spans=output.name) for own in _on_result(attributes, output.md))


def _on_result(attributes: Attributes, dst: MemoryDesc) -> Iterator[Argument]:
    for place, op in enumerate(attributes.post_ops):
        name = f"post_ops.{place}"
        if isinstance(op, BinaryOp):
            dims = masked_dims(dst.dims, int(op.mask or 0))
            is_vector = sum(size != 1 for size in dims) <= 1
            tag, like = "any" if op.strides else op.tag, None if is_vector else dst
            yield tensor(name, dims, op.dtype, tag, like=like, strides=op.strides)
        elif isinstance(op, PreluOp):
            yield tensor(name, masked_dims(dst.dims, int(op.mask)), "f32", "axb")
    if attributes.dropout:
        yield tensor("dropout.mask", dst.dims, "u8", attributes.dropout.tag, like=dst).as_output()
    if attributes.stochastic_rounding:
        yield tensor("rounding.seed", (1,) * dst.ndims, "s32", "abx")


def _quantization(name: str, entry: Quantization, owner: Argument) -> Argument:
    dims = masked_dims(owner.md.dims, int(entry.mask))
    groups = ((1,) * len(dims) + entry.groups)[-len(dims) :]
    groups = masked_dims(groups, int(entry.mask))
    if any(size % group for size, group in zip(dims, groups, strict=True)):
        raise InvalidArguments(
            f"{name}: the groups {format_dims(entry.groups)} must divide the last two dims of "
            f"{owner.name}, which is {format_dims(owner.md.dims)}"
        )
    md = MemoryDesc((size // group for size, group in zip(dims, groups, strict=True)), entry.dtype)
    return Argument(name, md, md, spans=owner.spans, groups=groups, mask=int(entry.mask))
