"""Attention at one size: its routines, its blocks and its launch table."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from primlab.codegen.arguments import Table
from primlab.codegen.loops import Access
from primlab.engines.cpu import launching
from primlab.engines.cpu.attention import driver, thin, totals, wide
from primlab.engines.cpu.attention.blocking import Work, areas_of, blocking_of
from primlab.engines.cpu.attention.outline import outline_of
from primlab.engines.cpu.attention.products import ProductStructure, emit_product
from primlab.engines.cpu.attention.table import COLUMN, ROW, Blocks, Calls, Places, Shape, Structure
from primlab.engines.cpu.compiler import Routine, load
from primlab.engines.cpu.contract.arithmetic import Arithmetic, Product
from primlab.engines.cpu.target import Target
from primlab.engines.cpu.tensors import TensorStructure, entry_of
from primlab.engines.knobs import Knobs
from primlab.engines.outline import Outline
from primlab.engines.plan import Launch
from primlab.errors import Unimplemented
from primlab.memory.buffer import Memory
from primlab.memory.dims import Dims, ceil_div
from primlab.memory.dtypes import DataType
from primlab.ops.arguments import Argument
from primlab.ops.attention_pass import Attend

_SOFTMAX_COST = 24  # of a score, in multiply-adds
_LARGEST_GROUP = 128  # heads that share a pass over K and V
_SPAN = 4096  # keys whose totals are added in f32, a step or a few keys at a time


def _shape_of(attend: Attend) -> Shape:
    shared = math.gcd(*((1, *attend.sharing(own))[-1] for own in (attend.key, attend.value)))
    group = max(n for n in range(1, min(shared, _LARGEST_GROUP) + 1) if shared % n == 0)
    diagonal = attend.keys if attend.diagonal is None else attend.diagonal
    sizes = attend.keys, attend.head_size, attend.value_size
    return Shape(attend.heads // group, group, attend.queries * group, *sizes, diagonal)


class AttentionKernel:
    def __init__(self, attend: Attend, target: Target, threads: int, knobs: Knobs) -> None:
        self.attend, self._target = attend, target
        tensors = attend.query, attend.key, attend.value, attend.dst, attend.mask
        self._tensors = [own for own in tensors if own]
        if any(own.md.dtype is DataType.f64 for own in self._tensors):
            raise Unimplemented("its attention computes in f32, and takes no f64")
        self.shape = shape = _shape_of(attend)
        self.arithmetic = Arithmetic.on(target, Product.plain, DataType.f32)
        width = self.arithmetic.panel_width
        mask = self._structure(attend.mask) if attend.mask else None
        self.structure = Structure(self._structure(attend.key), self._structure(attend.value), mask)

        self.blocking = blocking_of(shape, self.arithmetic, threads, knobs)
        self.work = Work(shape, self.blocking, width)
        vectors = self.work.cost * (shape.depth + shape.columns + _SOFTMAX_COST) / target.lanes
        self.seconds = vectors * launching.SECONDS_A_VECTOR
        self.cuts = self.work.cuts(launching.threads_for(self.seconds, threads))
        self.threads = len(self.cuts) - 1
        self._areas = areas_of(shape, self.blocking, width)
        self.scratch_bytes = self.threads * self._areas.end

    def _matrix(self, tensor: Argument, of_each_dim: Dims) -> dict[int, int]:
        """The values for rows and columns. K is transposed, so that a row of it is one key."""
        rows, columns = of_each_dim[-2:][:: -1 if tensor is self.attend.key else 1]
        return {ROW: rows, COLUMN: columns}

    def _structure(self, tensor: Argument) -> TensorStructure:
        """K and V are read along their innermost dim, and the others along their columns."""
        attend, along = self.attend, COLUMN
        strides = self._matrix(tensor, attend.strides(tensor))
        if tensor is attend.key or tensor is attend.value:
            along = min((COLUMN, ROW), key=lambda dim: strides[dim] or math.inf)
        count = (
            attend.keys if tensor is attend.mask else self._matrix(tensor, tensor.md.dims)[along]
        )
        access = Access.contiguous if strides[along] == 1 or count <= 1 else Access.strided
        return TensorStructure(tensor.md.dtype, (False, True, True), along, access)

    @property
    def _paths(self) -> dict[bool, dict[str, Routine]]:
        """The routines of the table for `wide` and for `thin`, the busiest first."""
        arithmetic, tensors, width = self.arithmetic, self.structure, self.arithmetic.panel_width
        query, result = map(self._structure, (self.attend.query, self.attend.dst))

        def routine(emit: Any, structure: Any = None) -> Routine:
            return Routine(emit, structure, self._target)

        both = {
            "carry": routine(totals.emit_carry),
            "finish": routine(totals.emit_finish, result),
            "driver": routine(driver.emit_driver),
            "merge": routine(driver.emit_merge),
        }
        score = ProductStructure(arithmetic, tensors.key.along == COLUMN, accumulates=False)
        weigh = ProductStructure(arithmetic, tensors.value.along == ROW, accumulates=True)
        return {
            False: {
                "score": routine(emit_product, score),
                "weigh": routine(emit_product, weigh),
                "step": routine(wide.emit_wide, wide.WideStructure(tensors, query, result, width)),
                "begin": routine(wide.emit_pack_queries, wide.PackStructure(query, width)),
                "settle": routine(wide.emit_settle, width),
                **both,
            },
            True: {
                "step": routine(thin.emit_thin, tensors),
                "begin": routine(thin.emit_copy_queries, query),
                **both,
            },
        }

    @property
    def named(self) -> dict[str, Routine]:
        return self._paths[self.blocking.is_thin]

    @property
    def routines(self) -> tuple[Routine, ...]:
        """Those of both paths, so that another length compiles nothing."""
        return tuple(routine for path in self._paths.values() for routine in path.values())

    @property
    def merges(self) -> bool:
        return any(cut.key for cut in self.cuts)

    def outline(self, axes: Sequence[str]) -> Outline:
        return outline_of(self)

    def _entry(self, tensor: Argument) -> tuple[Any, ...]:
        strides = self._matrix(tensor, self.attend.strides(tensor))
        return entry_of(tensor.name, self.attend.offsets(tensor), strides[ROW], strides[COLUMN])

    def bind(self, memories: Mapping[str, Memory], scratch: int) -> Launch:
        loaded = {name: load(routine) for name, routine in self.named.items()}
        entries, blocking = tuple(map(self._entry, self._tensors)), self.blocking
        steps = max(itertools.starmap(self.work.steps_between, itertools.pairwise(self.cuts)))
        blocks = Blocks(
            self.work.items,
            blocking.rows,
            blocking.keys,
            ceil_div(_SPAN, blocking.keys),
            steps,
            self.threads,
        )
        addresses = {name: loaded[name].address if name in loaded else 0 for name in Calls._fields}
        arguments = self.shape, blocks, self._areas, Calls(**addresses)
        places = Places(scratch, Table(entries), Table(tuple(self.cuts)))
        table = launching.table_of((*arguments, places, np.float32(self.attend.scale)), memories)
        kept = loaded, entries, memories
        launches = [launching.launcher(loaded["driver"], table, self.threads, self.seconds, kept)]
        if self.merges:
            elements = self.threads * blocking.rows * self.shape.columns
            seconds = elements * launching.SECONDS_A_VECTOR
            threads = launching.threads_for(seconds, self.threads)
            launches.append(launching.launcher(loaded["merge"], table, threads, seconds, kept))
        return launching.in_turn(launches)
