"""A log as it would run with its images in channels-last order."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from primlab.attributes.post_ops import BinaryOp
from primlab.interop.verbose.findings import ON_IMAGES
from primlab.interop.verbose.rewrites.layers import (
    Layer,
    Rewrite,
    Run,
    Substitution,
    activations,
    ends_of,
    images_of,
    only_changes_layout,
    substitution,
)
from primlab.memory.desc import MemoryDesc
from primlab.ops import Reorder
from primlab.ops.problem import Problem
from primlab.ops.slots import stating
from primlab.ops.weighted import WeightedProblem

_NO_IMAGES = "The log has no layer on images that primlab can run, so it has no channels to move."


def channels_last(layers: Sequence[Layer]) -> Rewrite:
    """Every image stays channels-last from the first layer to the last."""
    on_images = [own for own in layers if own.row.kind.startswith(ON_IMAGES)]
    on_images = [own for own in on_images if own.problem.ndims > 2]
    if not on_images:
        return Rewrite(why_none=_NO_IMAGES)
    images = {md for own in on_images for md in images_of(own).values()}
    weights = {md for own in layers for name, md in own.row.tensors.items() if "wei" in name}
    dims = {md.dims for md in images}

    def is_on_images(layer: Layer) -> bool:
        mds = set(images_of(layer).values())
        is_packing = isinstance(layer.problem, Reorder) and mds & weights and not mds & images
        can_move = "axb" in layer.problem._usual_tags and not is_packing
        return can_move and any(md.dims in dims for md in mds)

    moved = [own for own in layers if is_on_images(own)]
    spared = [own for own in moved if only_changes_layout(own)]

    def steps_in(tag: str) -> list[Substitution]:
        runs = {own.rank: [] if own in spared else [Run(_laid_out(own, tag))] for own in moved}
        return [substitution(own, *runs.get(own.rank, [Run(own.problem)])) for own in layers]

    steps = [*steps_in("axb"), *_at_the_ends(on_images, spared)]
    if _runs(steps, "logged") != _runs(steps, "changed"):
        return Rewrite(steps)
    steps = steps_in("abx")
    if all(step.logged == step.changed for step in steps):
        return Rewrite(why_none="With the dims of this log, both layouts are the same.")
    return Rewrite(steps, is_undoing=True)


def _runs(steps: Sequence[Substitution], side: str) -> Counter[Run]:
    runs = Counter[Run]()
    for step in steps:
        runs.update(dict.fromkeys(getattr(step, side), step.calls))
    return runs


def _laid_out(layer: Layer, tag: str) -> Problem:
    """Weights are left to the kernel, as they are when a framework converts a model."""
    problem, images = layer.problem, images_of(layer)
    if any(not md.is_dense for md in images.values()):
        return problem
    if all(md == MemoryDesc(md.dims, md.dtype, tag) for md in images.values()):
        return problem
    tags = {name: tag for name in activations(problem) if name in images}
    tags |= {"wei": "any"} if isinstance(problem, WeightedProblem) else {}
    chain = [replace(op, tag="any") if isinstance(op, BinaryOp) else op for op in problem.post_ops]
    return problem.replace(**stating(problem, "tag", tags), post_ops=tuple(chain))


def _at_the_ends(on_images: Sequence[Layer], reorders: Sequence[Layer]) -> Iterator[Substitution]:
    """Once a pass, the caller's data comes in and goes out in the layout that it has now."""
    in_order = sorted(on_images, key=lambda own: own.row.first_line)
    forward = [own for own in in_order if not own.descriptor.is_backward]
    backward = [own for own in in_order if own.descriptor.is_backward]
    ends = [(own, "dst", True) for own in backward[:1]]
    if forward:
        last = max(forward, key=lambda own: own.row.last_line)
        ends += (forward[0], "src", True), (last, "dst", False)
    passes = min(own.row.count for own, *_ in ends)
    for layer, name, is_input in ends:
        inner = images_of(layer).get(name, layer.descriptor.output.md)
        wanted = MemoryDesc(inner.dims, inner.dtype, "axb")
        logged = next((own for own in reorders if ends_of(own)[is_input] == inner), None)
        outer = ends_of(logged)[not is_input] if logged else inner
        if outer != wanted and outer.is_dense:
            tags = (outer.tag, wanted.tag) if is_input else (wanted.tag, outer.tag)
            threads = {key: str(getattr(layer.problem, key)) for key in ("ctx_init", "ctx_exe")}
            bare = Reorder(inner.dims, sdt=inner.dtype, ddt=inner.dtype, name="", **threads)
            reorder = (logged.problem if logged else bare).replace(stag=tags[0], dtag=tags[1])
            yield Substitution(layer, passes, (), (Run(reorder),), 0.0)
