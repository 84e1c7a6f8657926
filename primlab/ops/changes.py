"""The problems that are one step away from a problem."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from primlab.attributes.modes import FPMATH_MODES
from primlab.attributes.post_ops import BinaryOp, PreluOp
from primlab.errors import PrimlabError
from primlab.memory.dims import format_dims, power_of_two_at_least
from primlab.memory.dtypes import DataType
from primlab.ops.convolution import Conv, Deconv
from primlab.ops.descriptor import Descriptor
from primlab.ops.matmul import Matmul
from primlab.ops.pooling import Pool
from primlab.ops.problem import Problem
from primlab.ops.resampling import Resampling
from primlab.ops.slots import slots_of, stated, stating
from primlab.ops.weighted import WeightedProblem

_TYPES = ("f32", "bf16", "s8", "u8")


class Change(NamedTuple):
    text: str  # as in "wei tag ba → ab"
    problem: Problem
    keeps_values: bool  # the same result can be had from it, once the data is laid out anew


_Edit = tuple[str, dict[str, Any]]  # a text, and what to pass to `Problem.replace`


def changes(problem: Problem) -> list[Change]:
    """Each valid change of a tag or all of them, a broadcast, a type, a mask, an option."""
    descriptor = problem.describe()
    harmless = *_tags(problem, descriptor), *_expansions(problem, descriptor), *_fixed_dims(problem)
    harmless += *_integer_weights(problem), *_inference(problem)
    others = *_modes(problem, descriptor), *_types(problem), *_post_ops(problem)
    others += *_quantization(problem), *_bias(problem), *_algorithms(problem)
    seen, found = {_essence(descriptor)}, []
    for keeps_values, edits in (True, harmless), (False, others):
        for text, options in edits:
            with contextlib.suppress(PrimlabError):
                changed = problem.replace(**options)
                essence = _essence(described := changed.describe())
                if essence not in seen and not _dodges(descriptor, described):
                    seen.add(essence)
                    found.append(Change(text, changed, keeps_values))
    return found


def shrunk(problem: Problem, cost: Callable[[Problem], int], most: int) -> Problem:
    """With long axes cut to powers of two until its cost is at most `most`, or will not fall."""
    if cost(problem) > most:
        for axis, size in sorted(problem.sizes().items(), key=lambda pair: -pair[1]):
            with contextlib.suppress(PrimlabError):
                halved = problem.with_size(axis, power_of_two_at_least(size) // 2 or 1)
                if cost(halved) < cost(problem):
                    return shrunk(halved, cost, most)
    return problem


def _essence(descriptor: Descriptor) -> object:
    """Equal for two spellings of a problem."""
    is_open = descriptor.has_open_layouts
    tensors = ((t.given if is_open else t.md, t.runtime_mask) for t in descriptor.tensors)
    operands = (argument.md for argument in descriptor.args.values())
    attributes = descriptor.attributes
    modes = attributes.fpmath, attributes.acc_mode, descriptor.alg, descriptor.prop_kind
    return *tensors, *operands, *modes, len(attributes.post_ops), descriptor.output.is_input


def is_conversion(descriptor: Descriptor) -> bool:
    """Whether its whole job is to change one tensor's layout or type."""
    return descriptor.only_moves and len(descriptor.tensors) <= 2


def _dodges(old: Descriptor, new: Descriptor) -> bool:
    """Whether a reorder would be quicker only because it no longer does its job."""
    if not is_conversion(old):
        return False
    job, left = (_conversions(descriptor) for descriptor in (old, new))
    return bool(job) and job[0] not in left


def _conversions(descriptor: Descriptor) -> list[str]:
    src, dst = descriptor.tensors[0].md, descriptor.output.md
    return ["layout"] * (src.with_dtype(dst.dtype) != dst) + ["type"] * (src.dtype is not dst.dtype)


def _swapped(items: Sequence[Any], place: int, *new: Any) -> tuple[Any, ...]:
    return *items[:place], *new, *items[place + 1 :]


def _tags(problem: Problem, descriptor: Descriptor) -> Iterator[_Edit]:
    tags, strides = stated(problem, "tag"), getattr(problem, "strides", ())
    usual = {name: problem._usual_tags_of(name) for name in tags}
    for tag in dict.fromkeys(itertools.chain(*usual.values())):
        for place, name in enumerate(tags):
            if tag not in usual[name]:
                continue
            options, old = stating(problem, "tag", {name: tag}), f"tag {tags[name]}"
            if strides and strides[place]:
                options["strides"] = _swapped(strides, place, "")
                old = f"strides {format_dims(strides[place])}"
            yield f"{name} {old} → {tag}" if len(tags) > 1 else f"{old} → {tag}", options
        dense = {"strides": ""} if strides else {}
        if isinstance(problem, WeightedProblem):
            if tag in usual["src"]:
                text = f"all tags → {tag}" + ", but wei any" * (tag != "any")
                yield text, activations_in(problem, tag) | dense
        elif not is_conversion(descriptor):  # which would be left with nothing to do
            yield f"all tags → {tag}", stating(problem, "tag", dict.fromkeys(tags, tag)) | dense


def activations_in(problem: WeightedProblem, tag: str) -> dict[str, Any]:
    """The options for src and dst in one layout, with the weights as the kernel likes them."""
    is_alike = len(problem.axes("dst")) == problem.ndims
    return {"stag": tag, "wtag": "any", "dtag": tag if is_alike else "any"}


def _inference(problem: Problem) -> Iterator[_Edit]:
    """For training, oneDNN's max pooling also records which element each window took."""
    if isinstance(problem, Pool) and (problem.dir, problem.alg) == ("FWD_D", "max"):
        yield "dir FWD_D → FWD_I", {"dir": "FWD_I"}


def _algorithms(problem: Problem) -> Iterator[_Edit]:
    """Winograd's rounds more than a direct sum, so it does not keep the values."""
    if isinstance(problem, Conv | Deconv):
        for alg in type(problem).alg.syntax.choices:
            yield f"alg {problem.alg} → {alg}", {"alg": alg}


def _expansions(problem: Problem, descriptor: Descriptor) -> Iterator[_Edit]:
    count = 0 if descriptor.is_backward else problem._broadcast_rank  # a gradient would grow too
    for place, name in enumerate(problem.shape_names):
        old = problem.dims[place]
        full = (*descriptor.output.md.dims[:count], *old[count:])
        text = f"{name} expanded from {format_dims(old)} to {format_dims(full)}"
        yield text, {"dims": _swapped(problem.dims, place, full)}


def _fixed_dims(problem: Problem) -> Iterator[_Edit]:
    for key in problem.options().keys() & {"runtime_dims_masks", "runtime_dim_mask"}:
        yield "dims fixed at creation", {key: 0}


def _integer_weights(problem: Problem) -> Iterator[_Edit]:
    """oneDNN's kernels multiply floats by integer weights only if the math mode says `:true`."""
    if isinstance(problem, Matmul) and problem.dt[1].is_integer and not problem.dt[0].is_integer:
        old, src = problem.fpmath, str(problem.dt[0])
        for mode in (*[src] * (src in FPMATH_MODES and old.mode == "strict"), old.mode):
            yield f"fpmath {old} → {mode}:true", {"fpmath": f"{mode}:true"}


def _modes(problem: Problem, descriptor: Descriptor) -> Iterator[_Edit]:
    if isinstance(problem, Matmul | WeightedProblem) and not problem.dt[0].is_integer:
        narrower = ("bf16", "tf32") if problem.dt[0] == "f32" else ()
        for mode in "strict", *narrower:
            new = mode + ":true" * problem.dt[1].is_integer
            yield f"fpmath {problem.fpmath} → {new}", {"fpmath": new}
    if descriptor.index_map.reduced and not isinstance(problem, Pool | Resampling):
        for mode in "strict", "relaxed", "any":
            yield f"acc-mode {problem.acc_mode} → {mode}", {"acc_mode": mode}


def _types(problem: Problem) -> Iterator[_Edit]:
    types, slots = stated(problem, "type"), slots_of(problem, "type")
    for dtype in _TYPES:
        for name, old in types.items():
            alike = [other for other in types if slots[other] == slots[name]]  # concat's sources
            who = "source " if len(alike) > 1 else f"{name} " * (len(types) > 1)
            yield f"{who}type {old} → {dtype}", stating(problem, "type", {name: dtype})
        yield f"all types → {dtype}", stating(problem, "type", dict.fromkeys(types, dtype))


def _post_ops(problem: Problem) -> Iterator[_Edit]:
    chain, channel = problem.post_ops, problem._channel_mask
    for place, op in enumerate(chain):
        yield f"post-op {place} ({op}) dropped", {"post_ops": _swapped(chain, place)}
        variants: list[Any] = []
        if isinstance(op, BinaryOp | PreluOp):
            variants += [replace(op, mask=mask) for mask in ("common", channel, "per_tensor")]
        if isinstance(op, BinaryOp):
            variants.append(replace(op, dtype=DataType.f32))
        for new in variants:
            yield f"post-op {place} {op} → {new}", {"post_ops": _swapped(chain, place, new)}


def _quantization(problem: Problem) -> Iterator[_Edit]:
    for key, noun in ("scales", "scale"), ("zero_points", "zero point"):
        entries = getattr(problem, key)
        for place, entry in enumerate(entries):
            name = f"{entry.tensor} {noun}"
            yield f"{name} dropped", {key: _swapped(entries, place)}
            for mask, spelled in ("common", "common:2"), ("per_oc", "per_oc"):
                new = _swapped(entries, place, f"{entry.tensor}:{spelled}")
                yield f"{name} mask {entry.mask} → {mask}", {key: new}


def _bias(problem: Problem) -> Iterator[_Edit]:
    if isinstance(problem, Matmul) and problem.bia_dt:
        old, channel = problem.bia_mask, problem._channel_mask
        yield f"bias mask {old} → {channel}", {"bia_mask": channel}
        yield "bias dropped", {"bia_dt": "undef"}
    if isinstance(problem, WeightedProblem) and "bia" in problem.describe().args:
        direction = "FWD_D" if problem.dir == "FWD_B" else problem.dir
        yield "bias dropped", {"bia_dt": "undef", "dir": direction}
