"""Attention, `softmax(scale * query @ key + mask) @ value`, as a line of `--sdpa` says it."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

from primlab.attributes.bundle import Attributes
from primlab.attributes.text import format_exactly, parse_choice, parse_number
from primlab.errors import InvalidArguments, Unimplemented, quoted
from primlab.memory.dims import Dims, format_dims
from primlab.memory.dtypes import DataType
from primlab.memory.masks import with_leading_ones
from primlab.memory.tags import LETTERS
from primlab.ops.arguments import Argument, tensor
from primlab.ops.attention_descriptor import MATRIX_AXES, AttentionDescriptor, batch_axes
from primlab.ops.descriptor import Descriptor
from primlab.ops.options import (
    DTYPE,
    PROPAGATIONS,
    STRIDES,
    TAG,
    Option,
    Syntax,
    direction,
    one_of,
    per_tensor,
)
from primlab.ops.problem import Problem, format_shapes

_TENSORS = ("query", "key", "value", "dst")
_FLOATS = ("f32", "bf16", "f16", "f64")
_MASK_TYPES = (*_FLOATS, "u8", "s8")
_MASKS = {
    "none": "every query sees every key",
    "buffer": "a value for each score",
    "buffer_1d": "a value for each key",
    "buffer_2d": "a value for each query and key",
    "causal_top_left": "query i sees the keys up to i",
    "causal_bottom_right": "the last query sees every key",
}
_SCALE_KINDS = ("library", "mul", "div")
_FOLLOWERS = {"h": "hk", "q": "k", "d": "v"}  # sizes that stay equal, if they are
_TAG = replace(TAG, choices=("abx", "abdc", "acbd", "adbc", "acb", "ba"))


def _mask_name(text: str) -> str:
    """Logs, and the lines that oneDNN's converter makes of them, may say `causal:top_left`."""
    return text.replace("causal:", "causal_")


class Scale(NamedTuple):
    """Whether the scores are multiplied or divided, and by what.

    benchdnn gives no value: each kind then comes to `1 / sqrt(head size)`.
    """

    kind: str = "library"
    value: float | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """A number alone multiplies."""
        kind, _, number = (text if text[:1].isalpha() else f"mul:{text}").partition(":")
        scale = cls(parse_choice(kind, "scale", _SCALE_KINDS), parse_number(number or "1"))
        if number and (scale.kind == "library" or not abs(scale.factor(1)) <= DataType.f32.highest):
            raise InvalidArguments(
                f"{quoted(text)} is no scale: write a factor that f32 holds, as mul:0.125 or div:8"
            )
        return scale if number else cls(scale.kind)

    def __str__(self) -> str:
        return self.kind if self.value is None else f"{self.kind}:{format_exactly(self.value)}"

    def factor(self, head_size: int) -> float:
        if self.value is None:
            return max(1, head_size) ** -0.5
        return self.value if self.kind == "mul" else 1 / self.value if self.value else math.inf


class Attention(Problem):
    """`Attention((1, 8, 128, 64), (1, 2, 64, 128), (1, 2, 128, 64), mask="causal_top_left")`

    As in oneDNN, the dims of key are those of the transposed keys. A fourth shape is the mask's.
    """

    driver = "sdpa"
    shape_names = ("query", "key", "value")
    example = "--mask=causal_top_left 1x4x768x16:1x2x16x768:1x2x768x16"
    presets: ClassVar = {
        "BERT: attention with a padding mask": (
            "--ktag=abdc --mask=buffer_1d 1x12x384x64:1x12x64x384:1x12x384x64"
        ),
        "ViT-B/16: attention": "--ktag=abdc 8x12x197x64:8x12x64x197:8x12x197x64",
        "Llama 3 8B: attention, prefill": (
            "--dt=bf16 --ktag=abdc --mask=causal_top_left 1x32x1024x128:1x8x128x1024:1x8x1024x128"
        ),
        "Llama 3 8B: attention, decode": (
            "--dt=bf16 --ktag=abdc 1x32x1x128:1x8x128x4096:1x8x4096x128"
        ),
    }

    dir = replace(direction(forward=("FWD_I", "FWD_D")), basic=False)
    dt = Option("--dt", per_tensor(DTYPE, *_TENSORS), "f32", "data types", basic=True, of=_TENSORS)
    qtag = Option("--qtag", _TAG, "abx", "query layout", basic=True, of=("query",))
    ktag = Option(
        "--ktag", _TAG, "abx", "key layout; abdc keeps each key together", basic=True, of=("key",)
    )
    vtag = Option("--vtag", _TAG, "abx", "value layout", basic=True, of=("value",))
    dtag = Option("--dtag", _TAG, "abx", "dst layout", basic=True, of=("dst",))
    strides = Option(
        "--strides", per_tensor(STRIDES, *_TENSORS, "mask"), "::::", "in place of the tags", "set"
    )
    mask = Option(
        "--mask",
        replace(one_of("mask", _MASKS, _mask_name), meanings=tuple(_MASKS.values())),
        "none",
        "mask, which says which keys a query sees",
        basic=True,
    )
    mdt = Option(
        "--mdt",
        replace(DTYPE, role=None),
        "f32",
        "the type of a mask's buffer: a float is added, and a u8 of 0 hides the key",
        needs="mask",
    )
    scale = Option(
        "--scale",
        Syntax(Scale.parse, choices=_SCALE_KINDS),
        "library",
        "of the scores: 1 / sqrt(d), unless it has a value, as in mul:0.5 or div:8",
    )

    @classmethod
    def _at_one_rank(cls, shapes: list[Dims]) -> tuple[Dims, ...]:
        raise InvalidArguments(
            f"the shapes need the same number of dims, unlike {format_shapes(shapes)}: "
            f"write {format_shapes(with_leading_ones(shapes))} for NumPy's meaning"
        )

    def _choosing(self, option: str, text: str) -> Self:
        dims = self.dims[:3] if option == "mask" else self.dims
        return self.replace(**{option: text}, dims=dims)

    def axes(self, tensor: str = "dst") -> tuple[str, ...]:
        """`hk` is the heads of key and value."""
        batch = batch_axes(self.ndims)
        if batch and tensor in ("key", "value"):
            batch = *batch[:-1], "hk"
        return (*batch, *MATRIX_AXES.get(tensor, MATRIX_AXES["dst"]))[-self.ndims :]

    def sizes(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for name, dims in zip(self.shape_names, self.dims, strict=False):
            found = dict(zip(self.axes(name), dims, strict=True)) | found
        return {a: found[a] for a in (*batch_axes(self.ndims), "hk", *"qkdv") if a in found}

    def with_size(self, axis: str, size: int) -> Self:
        sizes, resized = self.sizes(), super().with_size(axis, size)
        if sizes.get(follower := _FOLLOWERS.get(axis, "")) == sizes[axis]:
            return resized.with_size(follower, size)
        return resized

    @property
    def _shape_owners(self) -> tuple[str, ...]:
        return (*self.shape_names, "mask")

    def _grows(self, place: int, dim: int) -> bool:
        if self._shape_owners[place] == "mask":
            return dim == self.ndims - 1
        return dim >= self.ndims - 3 or self.dims[place][:-3] == self.dims[0][:-3]

    @property
    def _usual_tags(self) -> tuple[str, ...]:
        return self._usual_tags_of("query")

    def _usual_tags_of(self, tensor: str) -> tuple[str, ...]:
        """Plain, with each vector contiguous, and with a token's heads side by side."""
        plain = LETTERS[: self.ndims]
        tags = plain, plain, plain[:-3] + plain[-2] + plain[-3:-2] + plain[-1]
        swapped = str.maketrans(plain[-2:], plain[:-3:-1])
        return (plain, *(tag.translate(swapped) for tag in tags[1:])) if tensor == "key" else tags

    def _usual_sizes(self, axis: str) -> Iterable[int]:
        sizes = self.sizes()
        if axis == "hk":
            return (n for n in range(1, min(sizes["h"], 256) + 1) if sizes["h"] % n == 0)
        return (16, 32, 64, 128, 256) if axis in ("d", "v") else ()

    @property
    def _broadcast_rank(self) -> int:
        return self.ndims - 2

    def _describe(self, attributes: Attributes) -> Descriptor:
        if self.dir == "BWD_D":
            raise Unimplemented("primlab has no backward pass of attention: use --dir=FWD_I")
        self._check_dims()
        query, key, value = self.dims[:3]
        shapes = query, key, value, (*query[:-1], value[-1])
        tags = self.qtag, self.ktag, self.vtag, self.dtag
        *inputs, dst = map(self._tensor, _TENSORS, shapes, self.dt, tags)
        if dims := self._mask_dims():
            inputs.append(self._tensor("mask", dims, self.mdt, "abx"))
        return AttentionDescriptor(
            (*inputs, dst.as_output()),
            attributes,
            "softmax_accurate_inf_as_zero",
            PROPAGATIONS[self.dir],
            scale=self.scale.factor(query[-1]),
            causal=self.mask.partition("causal_")[2],
            scale_kind="div" if self.scale.kind == "div" else "mul",
        )

    def _tensor(self, name: str, dims: Dims, dtype: str, tag: str) -> Argument:
        if dtype not in (allowed := _MASK_TYPES if name == "mask" else _FLOATS):
            raise Unimplemented(f"{name} cannot be {dtype}: use one of {', '.join(allowed)}")
        strides = self.strides[(*_TENSORS, "mask").index(name)]
        tag = "any" if strides and tag == "abx" else tag
        made = tensor(name, dims, dtype, tag, strides=strides)
        return made if dtype in _FLOATS else replace(made, domain="condition")

    def _check_dims(self) -> None:
        query, key, value = self.dims[:3]
        if self.ndims < 2:
            raise InvalidArguments("each shape needs two dims or more, as in QxD:DxK:KxV")
        if query[-1] != key[-2]:
            swapped = format_dims((*key[:-2], key[-1], key[-2]))
            hint = f"; key is given transposed, so write {swapped}" * (query[-1] == key[-1])
            raise InvalidArguments(
                f"query and key need the same head size, not {query[-1]} and {key[-2]}{hint}"
            )
        if key[-1] != value[-2]:
            raise InvalidArguments(
                f"each key needs one value, but the counts are {key[-1]} and {value[-2]}"
            )
        for name, dims in ("key", key), ("value", value):
            if self.ndims > 2 and (query[-3] % dims[-3] if dims[-3] else query[-3]):
                raise InvalidArguments(
                    f"the heads of {name} must divide those of query, but they are {dims[-3]} "
                    f"and {query[-3]}"
                )
            if not _broadcasts(dims[:-3], query[:-3]):
                raise InvalidArguments(
                    f"each batch dim of {name} must be 1 or that of query, but the batches are "
                    f"{format_dims(dims[:-3])} and {format_dims(query[:-3])}"
                )

    def _mask_dims(self) -> Dims:
        """Empty, if there is no buffer."""
        scores = (*self.dims[0][:-1], self.dims[1][-1])
        if len(self.dims) == 3:
            kept = {"buffer": self.ndims, "buffer_1d": 1, "buffer_2d": 2}.get(self.mask)
            return (1,) * (self.ndims - kept) + scores[-kept:] if kept else ()
        dims = self.dims[3]
        if self.mask in ("none", "buffer_1d", "buffer_2d"):
            raise InvalidArguments(
                f"the fourth shape, {format_dims(dims)}, is a mask's: it needs --mask=buffer or a "
                f"causal mask, not --mask={self.mask}"
            )
        if not _broadcasts(dims, scores):
            raise InvalidArguments(
                f"mask is {format_dims(dims)}, but each dim must be 1 or that of the scores, "
                f"which are {format_dims(scores)}"
            )
        return dims


def _broadcasts(dims: Dims, to: Dims) -> bool:
    return all(own in (1, size) for own, size in zip(dims, to, strict=True))
