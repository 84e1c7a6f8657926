"""The loops around the routines. They hold no type or layout."""

from primlab.codegen.ir import Value, Variable
from primlab.engines.cpu.attention.table import Cut, Item, LaunchTable
from primlab.engines.cpu.emitter import CpuEmitter


def _step(e: CpuEmitter, table: Value, scratch: Value, at: Cut, start: Cut, end: Cut) -> Cut:
    """Take one step of the work from `start` to `end`. Gives where the next begins."""
    item = Item(e, table, at.item)
    blocks, areas, calls, work = item.blocks, item.areas, item.calls, (table, scratch, at.item)
    first = e.where(at.item.equals(start.item), start.key, 0)
    stop = e.where(at.item.equals(end.item), end.key, item.keys)
    done, keys = (at.key - first) // blocks.keys, (stop - at.key).at_most(blocks.keys)
    totals = scratch + e.where(first > 0, areas.handed, areas.totals)
    is_last, in_span = (at.key + keys).equals(stop), done % blocks.span

    def flag(condition: Value) -> Value:
        return e.where(condition, e.integer(1), 0)

    with e.when(done.equals(0)):
        e.run(calls.begin, *work)
    e.run(calls.step, *work, at.key, keys, flag(in_span.equals(0)), totals)
    with e.when(is_last | in_span.equals(blocks.span - 1)):
        with e.when(calls.settle.differs(0)):
            e.run(calls.settle, *work, totals)
        with e.when((at.key + keys < item.keys) | (done >= blocks.span)):
            e.run(calls.carry, *work, totals, flag(done < blocks.span))
        with e.when(first.equals(0) & (at.key + keys).equals(item.keys)):
            e.run(calls.finish, table, at.item, totals)
    return Cut(at.item + flag(is_last), e.where(is_last, 0, at.key + keys))


def emit_driver(
    e: CpuEmitter, _: None, table: Value, thread: Value, part: Value, parts: Value
) -> None:
    """A slice is a count of steps. The next goes on from what it leaves in the thread's scratch."""
    launch = LaunchTable(e, table)
    blocks, scratch = launch.blocks, launch.scratch_of(thread)
    start, end, reached = launch.cut_of(thread), launch.cut_of(thread + 1), e.pointer(scratch)
    slices = parts // blocks.threads
    with e.when(part < blocks.threads):
        reached[0], reached[1] = start
    with e.loop(0, (blocks.steps + slices - 1) // slices):
        at = reached.record(Cut)
        with e.when((at.item < end.item) | (at.item.equals(end.item) & (at.key < end.key))):
            reached[0], reached[1] = _step(e, table, scratch, at, start, end)


def emit_merge(
    e: CpuEmitter, _: None, table: Value, _thread: Value, part: Value, parts: Value
) -> None:
    """A thread that began an item and did not end it adds what the next ones handed over."""
    launch = LaunchTable(e, table)
    with e.loop(part, launch.blocks.threads, parts) as thread:
        start, end = launch.cut_of(thread), launch.cut_of(thread + 1)
        with e.when((end.key > 0) & ((start.item < end.item) | start.key.equals(0))):
            last = Variable(thread)
            with e.until(lambda: launch.cut_of(last.value + 1).item > end.item):
                last.value += 1
                handed = launch.scratch_of(last.value) + launch.areas.handed
                e.run(launch.calls.carry, table, launch.scratch_of(thread), end.item, handed, 0)
            handed = launch.scratch_of(last.value) + launch.areas.handed
            e.run(launch.calls.finish, table, end.item, handed)
