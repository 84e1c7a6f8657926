"""The rows of a log that can run here, and what a rewrite runs in their place."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from primlab.errors import PrimlabError
from primlab.interop.verbose.log import Log
from primlab.interop.verbose.table import Row
from primlab.memory.desc import MemoryDesc
from primlab.ops import Reorder
from primlab.ops.descriptor import Descriptor
from primlab.ops.problem import Problem
from primlab.ops.slots import stated, stating

MOST_ROWS = 400  # the costliest; the others are left out


class Layer(NamedTuple):
    """A row of the log that has a valid problem."""

    rank: int  # in the log's rows by problem
    row: Row
    problem: Problem  # with its activations in the layouts that ran, not `any`
    descriptor: Descriptor


class Run(NamedTuple):
    problem: Problem
    is_unfused: bool = False  # each of its post-ops is a primitive of its own


class Substitution(NamedTuple):
    """The log ran the `logged` primitives `calls` times. The rewrite runs `changed` instead."""

    layer: Layer  # the first of them, or the one that an added reorder serves
    calls: int
    logged: tuple[Run, ...]
    changed: tuple[Run, ...]
    time_ms: float  # of the log


class Rewrite(NamedTuple):
    steps: Sequence[Substitution] = ()
    is_undoing: bool = False  # the log already does what is asked about, and the change does not
    why_none: str = ""


def layers_of(log: Log) -> list[Layer]:
    layers = []
    for rank, row in enumerate(log.by("problem")[:MOST_ROWS]):
        if problem := row.problem:
            chosen = {
                own.name.removeprefix("diff_"): own.memory.tag
                for own in row.call.logged_tensors
                if own.memory.is_any and own.md
            }
            tags = {name: chosen[name] for name in activations(problem) if name in chosen}
            with contextlib.suppress(PrimlabError):
                problem = problem.replace(**stating(problem, "tag", tags))
                layers.append(Layer(rank, row, problem, problem.describe()))
    return layers


def activations(problem: Problem) -> list[str]:
    return [name for name in stated(problem, "tag") if name != "wei"]


def images_of(layer: Layer) -> dict[str, MemoryDesc]:
    """Its tensors other than weights and statistics. A gradient has the name of its tensor."""
    problem = layer.problem
    names = {*activations(problem), "src", "dst"}
    mds = {own.name.removeprefix("diff_"): own.md for own in layer.descriptor.tensors}
    return {name: md for name, md in mds.items() if name in names and md.ndims == problem.ndims}


def substitution(layer: Layer, *changed: Run, calls: int | None = None) -> Substitution:
    calls = layer.row.count if calls is None else calls
    return Substitution(layer, calls, (Run(layer.problem),), changed, each_ms(layer) * calls)


def each_ms(layer: Layer) -> float:
    return layer.row.time_ms / layer.row.count


def ends_of(layer: Layer) -> tuple[MemoryDesc, MemoryDesc]:
    """Its first input and its output."""
    return layer.descriptor.tensors[0].md, layer.descriptor.output.md


def only_changes_layout(layer: Layer) -> bool:
    src, dst = ends_of(layer)
    is_copy = isinstance(layer.problem, Reorder) and layer.descriptor.is_exact
    return is_copy and src != dst and src.is_dense and dst.is_dense
