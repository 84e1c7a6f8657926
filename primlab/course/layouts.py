"""The exercises on strides, tags, blocks and padding."""

import math
from typing import Any

from primlab.course.feedback import Exercises, Feedback, right, shape, text, whole
from primlab.errors import InvalidArguments, quoted
from primlab.memory.desc import MemoryDesc
from primlab.memory.dims import Dims, format_dims
from primlab.views import grid, tag_reading
from primlab.views.layout import Tensor, layout_picture

_IMAGE = "nchw"


def _drawn(message: str, md: MemoryDesc, pin: Dims = (), axes: str = _IMAGE) -> Feedback:
    picture = layout_picture(Tensor(md, axes=axes * (md.ndims == len(axes))), pin=pin)
    return Feedback(False, message, picture, grid.key_of(pin))


def _offset(md: MemoryDesc, index: Dims, answer: Any) -> Feedback:
    offset, wanted = whole(answer, 0), md.offset(index)
    if offset == wanted:
        return right(f"The sum is {tag_reading.offset_sum(md, index, wanted)}.")
    if offset >= (count := math.prod(md.padded_dims)):
        return _drawn(f"The buffer ends at offset {count - 1}. Count elements, not bytes.", md)
    found = md.index(offset)
    what = "the element" if grid.is_inside(found, md.dims) else "padding, at"
    plain = " You used the strides of `nchw`." * (offset == MemoryDesc(md.dims).offset(index))
    message = f"Offset {offset} holds {what} ({grid.named(_IMAGE, found)}), outlined below.{plain}"
    return _drawn(message, md, found)


def _strides(answer: Any) -> Feedback:
    md, strides = MemoryDesc((2, 3, 4, 5), "f32", "nhwc"), shape(answer)
    if strides == md.strides:
        return right("Strides stay in the order n, c, h, w. The 1 shows that c is innermost.")
    if strides == tuple(sorted(md.strides, reverse=True)):
        hint = "Those are the right numbers in memory's order. List them as n, c, h, w."
        return _drawn(
            f"{hint} As they stand, they put w innermost, as `nchw` does.", _nested(md, strides)
        )
    hint = "In `nhwc`, which axis has neighbours that lie side by side?"
    if strides == tuple(4 * stride for stride in md.strides):
        hint = "Those are bytes, as NumPy counts. oneDNN counts elements, so they leave gaps."
    return _drawn(f"{hint} Here is what your strides mean.", MemoryDesc(md.dims, strides=strides))


def _nested(md: MemoryDesc, strides: Dims) -> MemoryDesc:
    """The dense layout whose dims lie in the order of these strides."""
    order = sorted(range(md.ndims), key=lambda d: -strides[d])
    return MemoryDesc(md.dims, md.dtype, "".join(_IMAGE[d] for d in order))


def _photo(answer: Any) -> Feedback:
    wanted = MemoryDesc((1, 3, 4, 5), "u8", "nhwc")
    if not isinstance(answer, MemoryDesc):
        raise InvalidArguments(f"give a pl.MemoryDesc(dims, type, tag), not {quoted(answer)}")
    if answer == wanted:
        return right("The dims say what the axes are. The tag alone says how they lie.")
    if answer.dims != wanted.dims and answer.ndims == 4:
        hint = (
            f"oneDNN reads {format_dims(answer.dims)} as {grid.named(_IMAGE, answer.dims)}, "
            "whatever the tag. Do not permute the dims: the photo has 3 channels."
        )
    elif answer.dims != wanted.dims:
        hint = "A batch of images has four dims: n, c, h and w."
    elif answer.dtype is not wanted.dtype:
        hint = f"The photo's `uint8` is `u8`, not `{answer.dtype}`."
    else:
        hint = "The dims are right, but in the photo the 3 channels of a pixel lie side by side."
    return _drawn(hint, answer)


def _padded_size(answer: Any) -> Feedback:
    md, size = MemoryDesc((1, 3, 4, 4), "f32", "nChw8c"), whole(answer, 0)
    if size == md.size:
        return right("A block is never cut short, so 3 channels take the room of 8.")
    room = f"{size} bytes hold {size / 4:g} f32 values, or {size / 64:g} for each of the 16 pixels."
    return _drawn(f"{room} Count the cells of one pixel, hatched ones too.", md)


def _weights_tag(answer: Any) -> Feedback:
    wanted = MemoryDesc((8, 8, 2, 2), "s8", "OIhw2i4o2i")
    md = MemoryDesc(wanted.dims, wanted.dtype, text(answer))
    if md == wanted:
        return right("`OIhw4i16o4i` is the same idea, sized for a 64-byte register.")
    return _drawn(
        "Compare the cards below, your tag's loops, with those asked for.", md, (), "oihw"
    )


EXERCISES: Exercises = {
    "1.1": lambda answer: _offset(MemoryDesc((2, 3, 2, 2), "f32", "nhwc"), (1, 2, 0, 1), answer),
    "1.2": _strides,
    "1.3": _photo,
    "2.1": _padded_size,
    "2.2": lambda answer: _offset(
        MemoryDesc((1, 12, 2, 3), "f32", "nChw8c"), (0, 10, 1, 2), answer
    ),
    "2.3": _weights_tag,
}
