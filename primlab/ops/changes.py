"""The problems that are one step away from a problem."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from primlab.attributes.post_ops import BinaryOp, PreluOp
from primlab.errors import PrimlabError
from primlab.memory.dims import format_dims
from primlab.memory.tags import LETTERS
from primlab.ops.descriptor import Descriptor
from primlab.ops.problem import Problem

Slot = tuple[str, int | None]  # an option, and the place in it if it has a value for each tensor

_ONE_TENSOR = {"src": ("tag", None)}, {"src": ("dt", None)}
_SLOTS: dict[str, tuple[Mapping[str, Slot], Mapping[str, Slot]]] = {  # of the tags, of the types
    "matmul": (
        {"src": ("stag", None), "wei": ("wtag", None), "dst": ("dtag", None)},
        {"src": ("dt", 0), "wei": ("dt", 1), "dst": ("dt", 2), "bia": ("bia_dt", None)},
    ),
    "binary": (
        {"src0": ("stag", 0), "src1": ("stag", 1), "src2": ("stag", 2), "dst": ("dtag", None)},
        {"src0": ("sdt", 0), "src1": ("sdt", 1), "dst": ("ddt", None)},
    ),
    "reorder": (
        {"src": ("stag", None), "dst": ("dtag", None)},
        {"src": ("sdt", None), "dst": ("ddt", None)},
    ),
}
_SLOTS["softmax"] = _SLOTS["reorder"]
_CHANNEL_TAGS = ("abx", "axb", "aBx8b", "aBx16b")
_TYPES = ("f32", "bf16", "s8", "u8")


class Change(NamedTuple):
    text: str  # as in "wei tag ba → ab"
    problem: Problem
    keeps_values: bool  # the same result can be had from it, once the data is laid out anew


_Edit = tuple[str, dict[str, Any]]  # a text, and what to pass to `Problem.replace`


def changes(problem: Problem) -> list[Change]:
    """Each valid change of a tag or all of them, a broadcast, a type, a mask or an attribute."""
    descriptor = problem.describe()
    tags, types = (_present(problem, slots) for slots in _SLOTS.get(problem.driver, _ONE_TENSOR))
    harmless = *_tags(problem, tags), *_expansions(problem, descriptor), *_fixed_dims(problem)
    others = *_types(problem, types), *_post_ops(problem), *_quantization(problem), *_bias(problem)
    seen, found = {_essence(descriptor)}, []
    for keeps_values, edits in (True, harmless), (False, others):
        for text, options in edits:
            with contextlib.suppress(PrimlabError):
                changed = problem.replace(**options)
                if (essence := _essence(changed.describe())) not in seen:
                    seen.add(essence)
                    found.append(Change(text, changed, keeps_values))
    return found


def _essence(descriptor: Descriptor) -> object:
    """Equal for two spellings of a problem. Only a matmul makes more of `any` than a copy."""
    is_open = descriptor.kind == "matmul"
    tensors = ((t.given if is_open else t.md, t.runtime_mask) for t in descriptor.tensors)
    operands = (argument.md for argument in descriptor.args.values())
    return *tensors, *operands, len(descriptor.attributes.post_ops), descriptor.reads_dst


def _present(problem: Problem, slots: Mapping[str, Slot]) -> dict[str, Slot]:
    return {
        name: (key, place)
        for name, (key, place) in slots.items()
        if getattr(problem, key) and (place is None or place < len(getattr(problem, key)))
    }


def _value(problem: Problem, slot: Slot) -> Any:
    key, place = slot
    return getattr(problem, key) if place is None else getattr(problem, key)[place]


def _setting(problem: Problem, slots: Sequence[Slot], value: str) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for key, place in slots:
        old = options.get(key, getattr(problem, key))
        options[key] = value if place is None else _swapped(old, place, value)
    return options


def _swapped(items: Sequence[Any], place: int, *new: Any) -> tuple[Any, ...]:
    return *items[:place], *new, *items[place + 1 :]


def _tags(problem: Problem, slots: Mapping[str, Slot]) -> Iterator[_Edit]:
    plain = LETTERS[: problem.ndims]
    is_matmul, strides = problem.driver == "matmul", getattr(problem, "strides", ())
    for tag in (plain, plain[:-2] + plain[:-3:-1], "any") if is_matmul else _CHANNEL_TAGS:
        for place, (name, slot) in enumerate(slots.items()):
            options, old = _setting(problem, [slot], tag), f"tag {_value(problem, slot)}"
            if strides and strides[place]:
                options["strides"] = _swapped(strides, place, "")
                old = f"strides {format_dims(strides[place])}"
            yield f"{name} {old} → {tag}" if len(slots) > 1 else f"{old} → {tag}", options
        if problem.driver != "reorder":  # which would be left with nothing to do
            dense = {"strides": ""} if strides else {}
            yield f"all tags → {tag}", _setting(problem, list(slots.values()), tag) | dense


def _expansions(problem: Problem, descriptor: Descriptor) -> Iterator[_Edit]:
    """A matmul's sources are broadcast along the batch only."""
    count = problem.ndims - 2 * (problem.driver == "matmul")
    for place, name in enumerate(problem.shape_names):
        old = problem.dims[place]
        full = (*descriptor.dst.dims[:count], *old[count:])
        text = f"{name} expanded from {format_dims(old)} to {format_dims(full)}"
        yield text, {"dims": _swapped(problem.dims, place, full)}


def _fixed_dims(problem: Problem) -> Iterator[_Edit]:
    for key in problem.options().keys() & {"runtime_dims_masks", "runtime_dim_mask"}:
        yield "dims fixed at creation", {key: 0}


def _types(problem: Problem, slots: Mapping[str, Slot]) -> Iterator[_Edit]:
    for dtype in _TYPES:
        for name, slot in slots.items():
            text = f"{name} " * (len(slots) > 1) + f"type {_value(problem, slot)} → {dtype}"
            yield text, _setting(problem, [slot], dtype)
        yield f"all types → {dtype}", _setting(problem, list(slots.values()), dtype)


def _post_ops(problem: Problem) -> Iterator[_Edit]:
    chain = problem.post_ops
    channel = 1 << problem.ndims - 1 if problem.driver == "matmul" else "per_oc"
    for place, op in enumerate(chain):
        yield f"post-op {place} ({op}) dropped", {"post_ops": _swapped(chain, place)}
        variants: list[Any] = []
        if isinstance(op, BinaryOp | PreluOp):
            variants += [replace(op, mask=mask) for mask in ("common", channel, "per_tensor")]
        if isinstance(op, BinaryOp):
            variants.append(replace(op, dtype=op.dtype.f32))
        for new in variants:
            yield f"post-op {place} {op} → {new}", {"post_ops": _swapped(chain, place, new)}


def _quantization(problem: Problem) -> Iterator[_Edit]:
    for key, noun in ("scales", "scale"), ("zero_points", "zero point"):
        entries = problem.options()[key].format(getattr(problem, key)).split("+")
        for place, entry in enumerate(getattr(problem, key)):
            name = f"{entry.tensor} {noun}"
            yield f"{name} dropped", {key: _swapped(entries, place)}
            for mask, spelled in ("common", "common:2"), ("per_oc", "per_oc"):
                new = _swapped(entries, place, f"{entry.tensor}:{spelled}")
                yield f"{name} mask {entry.mask} → {mask}", {key: new}


def _bias(problem: Problem) -> Iterator[_Edit]:
    if getattr(problem, "bia_dt", None):
        old, channel = _value(problem, ("bia_mask", None)), 1 << problem.ndims - 1
        yield f"bias mask {old} → {channel}", {"bia_mask": channel}
        yield "bias dropped", {"bia_dt": "undef"}
