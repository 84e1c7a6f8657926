"""What is compiled into a kernel of the reduce schedule, and what is passed to it at launch."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from primlab.codegen.loops import Access
from primlab.engines.cuda.calls import CACHE_LINE_BYTES, Divisor
from primlab.engines.cuda.reduce.cluster import BARRIER_BYTES
from primlab.engines.cuda.reduce.groups import ThreadGroups
from primlab.memory.dims import Dims
from primlab.memory.dtypes import DataType
from primlab.ops.formula import Count, Formula, Load, Reducer, Store, Term, within


class FragmentShape(NamedTuple):
    """One thread's elements. It loads them all before it uses any, to hide the latency."""

    stacks: int  # the sets of rows that it works on; several only if rows are short
    runs: int  # of a stack; those of a group's members alternate along the row
    run: int  # the elements of one access

    def kept_bytes(self, dtype: DataType) -> int:
        """Of the words that hold them. A single element is widened to a code."""
        bits = self.run * dtype.bits if self.run > 1 else max(32, dtype.bits)
        return self.stacks * self.runs * bits // 8


class RowOperand(NamedTuple):
    dtype: DataType
    steps: tuple[Dims, ...]  # of its walk along each extent
    is_dense: bool  # a row is one stretch of its memory, whatever the extents
    is_streamed: bool  # it is not broadcast, so it does not stay in a cache
    access: Access = Access.strided  # of a run


class Structure(NamedTuple):
    formula: Formula
    operands: tuple[RowOperand, ...]
    lead: int  # the operand whose layout the threads follow
    is_across: bool  # a run is one position of several rows, not several positions of one
    is_ragged: bool = False  # runs are aligned in memory but rows are not, so their ends are left
    shape: FragmentShape = FragmentShape(1, 1, 1)

    @property
    def reducer(self) -> Reducer:
        assert self.formula.reducer is not None
        return self.formula.reducer

    @property
    def row_stores(self) -> tuple[Store, ...]:
        return tuple(one for one in self.formula.stores if one.operand in self.reducer.per_row)

    @property
    def element_stores(self) -> tuple[Store, ...]:
        return tuple(one for one in self.formula.stores if one.operand not in self.reducer.per_row)

    def streamed(self, terms: Iterable[Term]) -> list[Load]:
        loads = (term for term in within(terms) if isinstance(term, Load))
        return list(dict.fromkeys(one for one in loads if self.operands[one.operand].is_streamed))

    @property
    def folded_loads(self) -> list[Load]:
        return self.streamed(self.reducer.terms)

    @property
    def stored_loads(self) -> list[Load]:
        return self.streamed(store.term for store in self.element_stores)

    @property
    def element_loads(self) -> list[Load]:
        """All that the stores load along a row, such as a norm's scale too."""
        terms = within(store.term for store in self.element_stores)
        loads = (term for term in terms if isinstance(term, Load))
        return [load for load in loads if load.operand not in self.reducer.per_row]

    @property
    def kept_loads(self) -> list[Load]:
        """What the stores need again, once the totals are known."""
        return [load for load in self.folded_loads if load in self.stored_loads]

    @property
    def main_operands(self) -> list[int]:
        """The large ones, which set the width of an access."""
        stored = [store.operand for store in self.element_stores[:1]]
        return sorted({self.lead, *stored, *(load.operand for load in self.folded_loads)})

    @property
    def is_counted(self) -> bool:
        """Whether merging two parts of a row needs their numbers of elements."""
        pivot, folds, _ = self.reducer
        is_mean = pivot is not None and pivot.op == "mean"
        return is_mean or Count() in within(fold.moved for fold in folds)

    @property
    def row_values(self) -> int:
        """The numbers that the threads of a group exchange for each row."""
        return self.is_counted + len(self.reducer.terms)

    @property
    def run_rows(self) -> int:
        return self.shape.run if self.is_across else 1

    @property
    def run_positions(self) -> int:
        return 1 if self.is_across else self.shape.run

    @property
    def held_rows(self) -> int:
        return self.shape.stacks * self.run_rows

    @property
    def state_bytes(self) -> int:
        """Of a count, a pivot and the totals."""
        return self.formula.real.bytes_for(2 + len(self.reducer.folds))

    def exchange_bytes(self, threads: Any) -> Any:
        """Shared memory starts with the slots where groups of several warps combine values."""
        return threads * self.formula.real.bytes_for(self.held_rows * self.row_values)

    def inbox_bytes(self, groups: ThreadGroups, parts: Any) -> Any:
        """If rows are kept, the states of all their parts come next."""
        return groups.per_block * parts * (self.held_rows * self.state_bytes)

    def kept_start(self, groups: ThreadGroups, parts: Any) -> Any:
        """And then the turns, from the start of a line."""
        end = self.exchange_bytes(groups.threads) + BARRIER_BYTES + self.inbox_bytes(groups, parts)
        return (end + CACHE_LINE_BYTES - 1) & -CACHE_LINE_BYTES


class RowPlace(NamedTuple):
    """Where an operand is. Offsets count elements."""

    address: Any
    start: Any
    row_jumps: tuple[Any, ...]  # for each row, and at each of the periods
    jumps: tuple[tuple[Any, ...], ...]  # of its walk along each extent


class RowGrid(NamedTuple):
    """In one turn, a thread group takes as much of its rows as its registers hold."""

    groups: ThreadGroups
    rows: Any
    length: Any
    periods: tuple[Divisor, ...]  # the rows after which each loop over them starts again
    extents: tuple[Divisor, ...]  # the lengths of all but the outermost
    parts: Divisor  # the blocks that share a row
    turns: Any  # of each of them
    row_turns: Any  # of all of them
