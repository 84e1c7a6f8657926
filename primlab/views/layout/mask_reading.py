"""A mask in words: a table with a column for each axis, and the mistakes that it invites."""

from collections.abc import Iterator, Sequence

from primlab.memory.dims import Dims, format_dims
from primlab.memory.masks import mask_of
from primlab.ops.problem import Problem
from primlab.views import svg
from primlab.views.layout.operands import Operand, policy_masks, quantization_of, takes_policy
from primlab.views.picture import Block, Text
from primlab.views.svg import Figure

_LEFT = 116
_ROW = 18
_BUTTON = 36


def _set_bits(mask: int) -> list[int]:
    return [d for d in range(mask.bit_length()) if mask >> d & 1]


def _along(axes: Sequence[str], mask: int) -> str:
    return ", ".join(axes[d] for d in _set_bits(mask))


def heading(operand: Operand, axes: Sequence[str]) -> Text:
    start = f"{operand.name}: {format_dims(operand.dims)}"
    varies = f"varies along **{_along(axes, operand.mask)}**" if operand.mask else "is one value"
    if max(operand.groups) > 1:
        varies += " (in groups)"
    if operand.is_output and (folded := mask_of(operand.target_dims) & ~operand.mask):
        varies += f" and is reduced over **{_along(axes, folded)}**"
    return Text(f"{start} {varies}, so its mask is **{operand.mask}**", "heading")


def explanation(problem: Problem, operand: Operand, axes: Sequence[str]) -> Iterator[Block]:
    if not operand.has_mask:
        return
    yield [mask_table(operand, axes), mask_names(operand, len(axes))]
    if operand.is_output:
        yield Text(
            f"**A reduction is the mirror of a broadcast.** Broadcasting {operand.name} would "
            f"copy each cell to just those of {operand.target} that go into it."
        )
    elif operand.is_adjustable:
        yield from pitfalls(operand, axes)
        yield from policy_notes(problem, operand)


def mask_table(operand: Operand, axes: Sequence[str]) -> Figure:
    """If the mask can change, each axis is a button whose action is the number of its dim."""
    target_dims = operand.target_dims
    bits = [operand.mask >> d & 1 for d in range(len(axes))]
    rows: list[tuple[str, Sequence[object]]] = [
        ("full size" if operand.name == operand.target else f"{operand.target} shape", target_dims),
        *[("group size", operand.groups)] * (max(operand.groups) > 1),
        (f"{operand.name} shape", operand.aligned_dims),
        ("place in the mask", [f"bit {d}" for d in range(len(axes))]),
        ("mask bits", bits),
        ("worth, if set", [1 << d for d in range(len(axes))]),
        ("broadcast_dims", operand.broadcast_dims),
    ]
    left = max(_LEFT, round(max(svg.text_width(name, 10.5) for name, _ in rows)) + 8)
    column = max(60, round(max(svg.text_width(str(size), 12) for size in target_dims)) + 12)
    width, height = left + column * len(axes), _BUTTON + 4 + _ROW * len(rows)
    parts = [
        svg.text(left - 8, 22, "click to toggle", "end small faint live")
    ] * operand.is_adjustable
    meanings = ("reduced", "kept") if operand.is_output else ("repeats", "varies")
    for d, (axis, bit) in enumerate(zip(axes, bits, strict=True)):
        x = left + d * column
        button = svg.button(d, f"vary along {axis}", bool(bit)) * operand.is_adjustable
        parts += (
            svg.rect((x + 2, 1, column - 4, _BUTTON - 1), "card on" if bit else "card", 5, button),
            svg.text(x + column / 2, 17, axis, "large mono strong"),
            svg.text(x + column / 2, 30, meanings[bit], "small"),
        )
    for row, (name, values) in enumerate(rows):
        y, is_mask = _BUTTON + 4 + _ROW * (row + 1), values is bits
        parts.append(svg.text(left - 8, y - 5, name, "end small " + ("strong" if is_mask else "")))
        parts.append(svg.path([f"M0 {y}H{width}"], "rule"))
        for d, value in enumerate(values):
            style = "strong" if is_mask and value else "" if bits[d] else "faint"
            parts.append(svg.text(left + (d + 0.5) * column, y - 5, value, f"medium {style}"))
    return Figure("".join(parts), width, height + 1)


def mask_names(operand: Operand, ndims: int) -> Figure:
    worths = [str(1 << d) for d in _set_bits(operand.mask)]
    total = f"{' + '.join(worths)} = " * (1 < len(worths) < 7) + str(operand.mask)
    policy = ", ".join(operand.policies) or "none has this mask"
    rows = [
        ("mask", total),
        ("in binary, which prints bit 0 last", f"0b{operand.mask:0{ndims}b}"),
        ("benchdnn policy" + ", were it a post-op" * (not takes_policy(operand.name)), policy),
        ("oneDNN strategy", operand.strategy),
    ]
    parts = []
    for row, (name, value) in enumerate(rows):
        parts.append(svg.text(12, 14 + 37 * row, name, "start small faint"))
        parts.append(svg.text(12, 29 + 37 * row, value, "start medium mono strong"))
    width = max(max(svg.text_width(name, 9.6), svg.text_width(value, 12)) for name, value in rows)
    return Figure(svg.path(["M1 2V148"], "rule") + "".join(parts), round(width) + 16, 149)


def pitfalls(operand: Operand, axes: Sequence[str]) -> Iterator[Text]:
    ndims, mask = len(axes), operand.mask
    mirrored = sum(1 << ndims - 1 - d for d in _set_bits(mask))
    counted = f" Counting from the right gives {mirrored}, which means {_along(axes, mirrored)}."
    yield Text(
        f"**Bit 0 is the leftmost dim**, {axes[0]}.{counted * (mirrored != mask)} "
        "`broadcast_dims` is the opposite: 1 where a dim repeats."
    )
    if max(operand.groups) == 1 and (note := _alignment(operand.dims, axes, operand.target_dims)):
        yield Text(note)


def policy_notes(problem: Problem, operand: Operand) -> Iterator[Text]:
    """Where a policy's name misleads, or there is none."""
    scale, post_op = (policy_masks(problem, n).get("per_oc") for n in ("scales.wei", "post_ops.0"))
    if scale and post_op and scale != post_op:
        axes = problem.axes()
        yield Text(
            f"**`per_oc` has two meanings here.** For a scale or a zero point it is the last dim, "
            f"{_along(axes, scale)} in wei and dst. For a post-op it is dim 1, "
            f"{_along(axes, post_op)}: to go along {_along(axes, scale)}, give the mask {scale}."
        )
    if quantization_of(problem, operand.name) and not operand.policies:
        yield Text(
            f"**benchdnn has no policy for this mask** of {operand.name}, so the line has its "
            "number, which older versions of benchdnn refuse."
        )


def _alignment(dims: Dims, axes: Sequence[str], target_dims: Dims) -> str:
    """What becomes of the operand's shape when the ones at its ends are left out."""
    varying = [d for d, size in enumerate(dims) if size != 1]
    if not varying or (varying[0], varying[-1]) == (0, len(dims) - 1):
        return ""
    short = dims[varying[0] : varying[-1] + 1]
    if varying[-1] == len(dims) - 1:
        return (
            f"**benchdnn aligns shapes from the left**, unlike NumPy: it would put a bare "
            f"`{format_dims(short)}` on {', '.join(axes[: len(short)])}. "
            f"Write `{format_dims(dims)}`."
        )
    pairs = zip(short, target_dims[-len(short) :], strict=True)
    fails = any(size != other and 1 not in (size, other) for size, other in pairs)
    return (
        f"**NumPy would align it differently**, from the right: shape `{short}` lands on "
        f"{', '.join(axes[-len(short) :])}, {'and fails' if fails else 'with no error'}. "
        f"Reshape it to `{dims}`."
    )
