"""Filling in the launch table of a contraction, once its buffers are known."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from primlab.codegen.arguments import Address, Table
from primlab.codegen.indexing import MAX_LANES, Axis, Matrices, Rule
from primlab.codegen.loops import Access
from primlab.codegen.matrices import DEPTH, LEFT, OUTER, RIGHT
from primlab.engines.cpu import launching
from primlab.engines.cpu.compiler import load
from primlab.engines.cpu.contract import blocking, split
from primlab.engines.cpu.contract.lists import comes_in_runs
from primlab.engines.cpu.contract.loader import Listed
from primlab.engines.cpu.contract.multiply import UNROLL
from primlab.engines.cpu.contract.routines import WIDE_STRIP
from primlab.engines.cpu.contract.sparse import nonzeros_of
from primlab.engines.cpu.contract.table import Blocks, Calls, Strides
from primlab.engines.cpu.contract.weights import pads_with_wide_zero_point
from primlab.engines.plan import Launch
from primlab.errors import InvalidArguments
from primlab.memory.buffer import Memory
from primlab.memory.dims import whole
from primlab.memory.dtypes import DataType

if TYPE_CHECKING:
    from primlab.engines.cpu.contract.plan import Contract


def _ones(size: int) -> Table:
    """A vector of integers of `size` bytes, each 1."""
    return Table(tuple(np.ones(4 * MAX_LANES, f"i{size}").view(np.int64).tolist()))


def _rule(axis: Axis) -> Rule:
    """A listed axis has no use for one."""
    return (Axis() if axis.access is Access.listed else axis).rule()


def _check_zero_points(kernel: Contract, memories: Mapping[str, Memory]) -> None:
    if kernel.arithmetic.needs_compensation and pads_with_wide_zero_point(kernel.descriptor):
        memory, limits = memories["zero_points.src"], np.iinfo(np.int16)
        values = memory.read(whole(memory.md.dims))
        if ((values < limits.min) | (values > limits.max)).any():
            raise InvalidArguments(
                "the zero point of an 8-bit src must fit into 16 bits, because the padding "
                'holds it: use a smaller one, or impl="ref"'
            )


def launch_of(kernel: Contract, memories: Mapping[str, Memory], scratch: int) -> Launch:
    _check_zero_points(kernel, memories)
    memories = {**memories, **{name: memories[copy] for name, copy in kernel.copies.items()}}
    loaded = {name: load(routine) for name, routine in kernel.named.items()}
    addresses = {name: own.address for name, own in loaded.items()}
    absent = Matrices("", DataType.f32, (Axis(),) * len(kernel.operands.batch), (Axis(), Axis()))
    slots = [kernel.operands.slots.get(n, absent) for n in range(max(kernel.operands.slots) + 1)]
    views = [(Address(own.name) if own.name else 0, *map(_rule, own.axes)) for own in slots]
    batch = [
        (size, *(own.batch[dim].rule() for own in slots))
        for dim, size in reversed(list(enumerate(kernel.operands.batch)))
    ]
    name = kernel.left.name
    nonzeros = nonzeros_of(memories[name], name == "wei") if kernel.left.md.encoding else ()
    calls = Calls(
        multiply=addresses.get("multiply", addresses.get("multiply_listed", 0)),
        nocopy=addresses.get(kernel.nocopy, 0),
        finish=addresses["finish"],
        scratch=scratch,
        views=Table(tuple(views)),
        slots=len(slots),
        batch=Table(tuple(batch)),
        batch_rank=len(kernel.operands.batch),
        parameters=Table(tuple(map(float, kernel.program.parameters))),
        nonzeros=Table(nonzeros),
        group=kernel.arithmetic.group,
        panel_width=kernel.arithmetic.panel_width,
        sums_rows=bool(kernel.choice.excess(RIGHT)),
        sums_columns=bool(kernel.choice.excess(LEFT)),
        splits=kernel.splits,
        split_depth=0,
        kept=scratch + kernel.threads * kernel.areas.end,
        interleaved=1 if kernel.split_depth else kernel.interleaved,
        goes_across=kernel.goes_across,
    )
    left = _left_strides(kernel, addresses.get("pack_left", 0))
    right = _right_strides(kernel, addresses.get("pack_right", 0))
    blocks, areas = kernel.blocking
    routines = addresses.get("locate", 0), "multiply_listed" in addresses
    lists = kernel.lists.arguments(blocks, areas.end, *routines, _reach(kernel))
    kept = loaded, nonzeros, memories, lists

    def launch(blocks: Blocks, calls: Calls, threads: int, seconds: float) -> Launch:
        table = launching.table_of((blocks, kernel.areas, left, right, calls, lists), memories)
        return launching.launcher(loaded["driver"], table, threads, seconds, kept)

    if not kernel.split_depth:
        return launch(blocks, calls, kernel.threads, kernel.seconds)
    parts = blocks._replace(items=blocks.items * kernel.splits)
    keeping = calls._replace(finish=addresses["keep"], split_depth=kernel.split_depth)
    first = launch(parts, keeping, kernel.threads, kernel.seconds)
    thinner, threads = split.merging(kernel.operands.shape, blocks, kernel.splits, kernel.threads)
    second = launch(thinner, calls._replace(nocopy=addresses["merge"]), threads, 0)
    return launching.in_turn([first, second])


def _reach(kernel: Contract) -> int:
    """The elements that the padded factor spans."""
    if kernel.padded is None:
        return 0
    md = kernel.descriptor.args[kernel.operands.slots[kernel.padded].name].md
    return md.reach * 8 // md.dtype.bits


def _packed_line(kernel: Contract, width: int) -> int:
    words = kernel.blocking.blocks.depth // kernel.arithmetic.group
    return blocking.line_bytes(words, kernel.arithmetic, width)


def _left_strides(kernel: Contract, pack: int) -> Strides:
    word = kernel.arithmetic.word_bytes
    ones = _ones(word // kernel.arithmetic.group)
    if kernel.operands.alongs[LEFT] == OUTER:
        return Strides(pack, word, WIDE_STRIP * word, 0, ones)
    size = kernel.left.md.dtype.bits // 8
    depths = kernel.operands.slots[LEFT].axes[DEPTH]
    if isinstance(depths, Listed) and not pack:
        return Strides(0, 0, word * comes_in_runs(depths, UNROLL), size, ones)
    source_line = kernel.operands.slots[LEFT].axes[OUTER].stride * size
    return Strides(
        pack, _packed_line(kernel, 1) if pack else source_line, word, size, ones, source_line
    )


def _right_strides(kernel: Contract, pack: int) -> Strides:
    arithmetic = kernel.arithmetic
    width, word, group = arithmetic.panel_width, arithmetic.word_bytes, arithmetic.group
    if pack or kernel.nocopy == "sparse":
        return Strides(pack, _packed_line(kernel, width), width * word, 0, _ones(word // group))
    wei = kernel.descriptor.args["wei"].md
    size = wei.dtype.bytes_for(1)
    line = wei.strides[wei.inner_idxs[-1 - (group > 1)]] * size
    return Strides(0, line, width * group * size, size, _ones(size))
