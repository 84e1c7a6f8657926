"""The generators, from short rows to long ones.

`rows`: the rows fit the registers of their thread groups.
`rows_staged`: the same, for short rows that allow no wide access.
`rows_kept`: longer rows wait in shared memory: that of one block, or of a cluster of them.
`rows_in_turns`: a group goes through its rows to fold them, and again if each element is stored.
`fold_parts`, then `merge_parts`: too few rows to fill the card, so blocks share each one.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from primlab.codegen.ir import I32, I64, Value, bits_of
from primlab.codegen.reducers import State
from primlab.engines.cuda.emitter import CudaEmitter
from primlab.engines.cuda.reduce import folding
from primlab.engines.cuda.reduce.cluster import Inbox
from primlab.engines.cuda.reduce.folding import Running, Turn
from primlab.engines.cuda.reduce.fragments import Fragment
from primlab.engines.cuda.reduce.groups import ThreadGroups
from primlab.engines.cuda.reduce.staging import KeptTurns, Stretch
from primlab.engines.cuda.reduce.structure import Structure
from primlab.ops.formula import loads_of

_MOST_TURNS = 256  # that add to one total, which would drift if it took many more


class Partials(NamedTuple):
    """In scratch memory: the state of each part of each row."""

    address: Any
    parts: Any


def emit_rows(e: CudaEmitter, structure: Structure, *arguments: Any) -> None:
    _in_registers(Fragment(e, structure, *arguments))


def emit_rows_staged(e: CudaEmitter, key: tuple[Structure, tuple[int, ...]], *rest: Any) -> None:
    structure, staged = key
    fragment = Fragment(e, structure, *rest)
    groups, length = fragment.grid.groups, fragment.grid.length
    rows = groups.per_block * structure.held_rows
    first = (e.block * rows).to(I64) * length.to(I64)
    count = (fragment.grid.rows - e.block * rows).at_most(rows) * length
    stretches, place = {}, e.integer(0)
    for operand in staged:
        buffer, start = fragment.buffers[operand], fragment.places[operand].start
        stretches[operand] = Stretch(buffer, start + first, count, place)
        fragment.buffers[operand] = stretches[operand].copy
        place += rows * length * (buffer.dtype.bits // 8)
    for operand in sorted({load.operand for load in loads_of(structure.formula)} & {*staged}):
        stretches[operand].fetch(groups.threads)
    e.ptx("cp.async.commit_group;")
    e.ptx("cp.async.wait_group 0;")
    e.sync()
    _in_registers(fragment)
    if written := [one.operand for one in structure.element_stores if one.operand in staged]:
        e.sync()
    for operand in written:
        stretches[operand].put_back(groups.threads)


def emit_rows_kept(e: CudaEmitter, key: tuple[Structure, bool], *arguments: Any) -> None:
    structure, is_in_cluster = key
    fragment = Fragment(e, structure, *arguments)
    groups, parts = fragment.grid.groups, fragment.grid.parts.value
    inbox = Inbox(e, structure.exchange_bytes(groups.threads))
    kept = KeptTurns(fragment, structure.kept_start(groups, parts))
    kept.start()
    if is_in_cluster:
        inbox.open(structure.inbox_bytes(groups, parts))
    states = _folded_in_turns(fragment, kept)
    if is_in_cluster:
        states = _merged_in_cluster(fragment, states, inbox)
    _write_in_turns(fragment, states, kept)


def emit_rows_in_turns(e: CudaEmitter, structure: Structure, *arguments: Any) -> None:
    fragment = Fragment(e, structure, *arguments)
    _write_in_turns(fragment, _folded_in_turns(fragment))


def emit_fold_parts(e: CudaEmitter, structure: Structure, partials: Partials, *rest: Any) -> None:
    fragment = Fragment(e, structure, *rest)
    for row, state in enumerate(_folded_in_turns(fragment)):
        with e.when(fragment.is_real[row] & fragment.member.equals(0)):
            addresses = _addresses(fragment, partials, row, fragment.part)
            for address, value in zip(addresses, folding.flat(state), strict=True):
                e.store(address, value)


def emit_merge_parts(e: CudaEmitter, structure: Structure, partials: Partials, *rest: Any) -> None:
    fragment = Fragment(e, structure, *rest)

    def read(row: int, part: Value) -> list[Value]:
        return [e.load(at, fragment.real)[0] for at in _addresses(fragment, partials, row, part)]

    states = _merged_parts(fragment, fragment.grid.groups, partials.parts.to(I32), read)
    _write_in_turns(fragment, states)


def _state_places(fragment: Fragment, start: Value, number: Value) -> Iterator[Value]:
    """Where the values of one state are, among those that lie from `start` on."""
    size, step = fragment.structure.state_bytes, bits_of(fragment.real) // 8
    return (start + number * size + at for at in range(0, size, step))


def _addresses(fragment: Fragment, partials: Partials, row: int, part: Value) -> Iterator[Value]:
    number = fragment.rows[row].to(I64) * partials.parts + part.to(I64)
    return _state_places(fragment, partials.address, number)


def _merged_parts(
    fragment: Fragment,
    groups: ThreadGroups,
    parts: Value,
    read: Callable[[int, Value], list[Value]],
) -> list[State]:
    """The order is fixed, so every block of a row gets the same totals, on every run."""
    e, running = fragment.e, Running(fragment)
    with e.loop(groups.member(e.thread), parts, groups.members, may_unroll=False) as part:
        running.merge([folding.state_of(read(row, part)) for row in range(len(fragment.rows))])
    return folding.merged_in_group(fragment, groups, running.states)


def _merged_in_cluster(fragment: Fragment, states: Sequence[State], inbox: Inbox) -> list[State]:
    """Each block sends its states to all. Each warp then merges them."""
    e, groups, parts = fragment.e, fragment.grid.groups, fragment.grid.parts.value

    def places(row: int, part: Value) -> Iterator[Value]:
        number = (part * len(states) + row) * groups.per_block + groups.number(e.thread)
        return _state_places(fragment, inbox.start, number)

    inbox.wait_for_others()
    with e.loop(fragment.member, parts, groups.members, may_unroll=False) as block:
        for row, state in enumerate(states):
            for place, value in zip(places(row, fragment.part), folding.flat(state), strict=True):
                inbox.send(block, place, value)
    inbox.wait_until_full()

    def read(row: int, part: Value) -> list[Value]:
        return [e.load_shared(place, fragment.real)[0] for place in places(row, part)]

    return _merged_parts(fragment, groups.in_warp, parts, read)


def _in_registers(fragment: Fragment) -> None:
    turn = Turn(fragment, [*fragment.runs(0), *fragment.ends()])
    states = turn.states(of_group=True)
    if stores := fragment.structure.element_stores:
        turn.write(folding.row_values(fragment, (store.term for store in stores), states))
    folding.write_rows(fragment, states)


def _turn(fragment: Fragment, number: Value, kept: KeptTurns | None) -> Turn:
    return kept.turn(number) if kept else Turn(fragment, fragment.runs(number))


def _folded_in_turns(fragment: Fragment, kept: KeptTurns | None = None) -> list[State]:
    e, whole, ends = fragment.e, Running(fragment), Turn(fragment, fragment.ends())
    ends.read(fragment.structure.folded_loads)
    with e.blocks(*fragment.turns, _MOST_TURNS) as (first, count):
        running = Running(fragment)
        with e.loop(first, first + count, may_unroll=False) as number:
            if kept:
                kept.wait_for(number)
            running.merge(_turn(fragment, number, kept).states())
        whole.merge(running.states)
    if ends.runs:
        with e.when(fragment.may_hold_ends):
            whole.merge(ends.states())
    return folding.merged_in_group(fragment, fragment.grid.groups, whole.states)


def _write_in_turns(
    fragment: Fragment, states: Sequence[State], kept: KeptTurns | None = None
) -> None:
    """Backwards, since what was read last is the likeliest to be in a cache."""
    folding.write_rows(fragment, states)
    if not (stores := fragment.structure.element_stores):
        return
    known = folding.row_values(fragment, (store.term for store in stores), states)
    (first, count), ends = fragment.turns, Turn(fragment, fragment.ends())
    ends.read(fragment.structure.stored_loads)
    with fragment.e.loop(0, count, may_unroll=False) as done:
        turn = _turn(fragment, first + count - 1 - done, kept)
        if kept:  # few warps fit beside the rows, too few to hide a late load
            turn.read(fragment.structure.element_loads)
        turn.write(known)
    with fragment.e.when(fragment.may_hold_ends):
        ends.write(known)
