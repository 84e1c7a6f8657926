"""A log as it would run with the steps after each contraction fused into it."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

from primlab.errors import PrimlabError
from primlab.interop.verbose.log import Log
from primlab.interop.verbose.rewrites.layers import (
    Layer,
    Rewrite,
    Run,
    Substitution,
    each_ms,
    ends_of,
    only_changes_layout,
    substitution,
)
from primlab.memory.desc import MemoryDesc
from primlab.memory.masks import mask_of
from primlab.ops import BatchNorm, Binary, Eltwise, Reorder
from primlab.ops.problem import Problem
from primlab.ops.weighted import WeightedProblem

_LONGEST_CHAIN = 8
_MOST_CHAINS = 1000
_NOTHING_TO_FUSE = (
    "The log has no post-ops, and no layer that an eltwise, a binary or a batch norm follows. A "
    "framework may run those outside oneDNN, where a log does not show them."
)
_TRAINING = "The log has backward passes, which need the values that fusing would not keep."


def fused(log: Log, layers: Sequence[Layer]) -> Rewrite:
    """Each contraction takes in the steps that follow it. With none, post-ops are taken apart."""
    is_training = any(own.descriptor.is_backward for own in layers)
    left, steps = Counter({own.rank: own.row.count for own in layers}), []
    for (head, *tail), calls in () if is_training else _chains(log, layers):
        problem, spared = _fused(head, tail)
        if spared:
            chain = head, *spared
            logged, time = tuple(Run(own.problem) for own in chain), sum(map(each_ms, chain))
            steps.append(Substitution(head, calls, logged, (Run(problem),), time * calls))
            for own in chain:
                left[own.rank] -= calls
    if steps:
        rest = (own for own in layers if left[own.rank])
        steps += (substitution(own, Run(own.problem), calls=left[own.rank]) for own in rest)
        return Rewrite(steps)
    apart = {o.rank for o in layers if o.problem.post_ops and not isinstance(o.problem, Reorder)}
    if not apart:
        return Rewrite(why_none=_TRAINING if is_training else _NOTHING_TO_FUSE)
    steps = [substitution(own, Run(own.problem, own.rank in apart)) for own in layers]
    return Rewrite(steps, is_undoing=True)


def _chains(log: Log, layers: Sequence[Layer]) -> list[tuple[list[Layer], int]]:
    """Each contraction with the lines right after it that may be fused, and how often that ran."""
    by_rank, ranks = {own.rank: own for own in layers}, log.ranks()
    heads = {own.rank for own in layers if own.descriptor.is_contraction}
    fusible = Reorder | Eltwise | Binary | BatchNorm
    tails = {own.rank for own in layers if isinstance(own.problem, fusible)}
    chains = Counter(
        (rank, *itertools.takewhile(tails.__contains__, ranks[place : place + _LONGEST_CHAIN]))
        for place, rank in enumerate(ranks, 1)
        if rank in heads
    )
    common = chains.most_common(_MOST_CHAINS)
    return [([by_rank[rank] for rank in chain], calls) for chain, calls in common]


def _fused(head: Layer, tail: Sequence[Layer]) -> tuple[Problem, list[Layer]]:
    """The problem with what it takes in, and the lines that this spares.

    A reorder among them stays, unless another leads back to the contraction's layout.
    """
    problem, result = head.problem, head.descriptor.output.md
    spared: list[Layer] = []
    moves: list[Layer] = []
    if result.dtype.is_integer or {"scales.dst", "zero_points.dst"} & head.descriptor.args.keys():
        return problem, spared
    value = result
    for layer in tail:
        src, dst = ends_of(layer)
        if only_changes_layout(layer) and src == value:
            value, moves = dst, [*moves, layer]
            if value == result and not spared:
                break
            if value == result:
                spared, moves = [*spared, *moves], []
            continue
        is_flat = all(md == MemoryDesc(md.dims, md.dtype) for md in (src, value))
        is_view = is_flat and (src.count, src.dtype) == (value.count, value.dtype)
        reads_it = src == value or (is_view and isinstance(layer.problem, Eltwise))
        if not (reads_it and src == dst and (options := _taking_in(problem, layer))):
            break
        try:
            (longer := problem.replace(**options)).describe()
        except PrimlabError:
            break
        problem, spared = longer, [*spared, layer]
    return problem, spared


def _taking_in(problem: Problem, layer: Layer) -> dict[str, Any]:
    """The options with which a problem does a layer's work too, or none if it cannot."""
    step, options = layer.problem, dict[str, Any]()
    if step.scales:
        return {}
    if isinstance(step, Eltwise):
        own = [f"{step.alg.removesuffix('_dst')}:{step.alpha!r}:{step.beta!r}"]
    elif isinstance(step, Binary):
        operand = layer.descriptor.args["src1"].md
        own = [f"{step.alg}:{operand.dtype}:{mask_of(operand.dims)}:{operand.tag}"]
    elif isinstance(step, BatchNorm) and isinstance(problem, WeightedProblem):
        if problem.post_ops or "G" not in step.flags or "A" in step.flags:
            return {}
        own = ["relu"] * ("R" in step.flags)  # the rest goes into the weights and the bias
        options = {} if "bia" in problem.describe().args else {"bia_dt": "f32"}
    else:
        return {}
    chain = *map(str, problem.post_ops), *own, *map(str, step.post_ops)
    return options | {"post_ops": "+".join(chain)}
