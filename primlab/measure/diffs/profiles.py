"""Two profiles, matched by module."""

from collections.abc import Iterator
from dataclasses import replace

from primlab.measure.compare import Timed
from primlab.measure.diffs.changes import Item, RunDiff, matched
from primlab.measure.profiles.profile import IDLE, Profile, ProfileRow
from primlab.measure.timing import Timing

_SAME_OPS = (
    "Both ran the same ops on the same tensors, so the difference may come from the state of the "
    "machine or of the memory allocator. Profile both again before you trust it."
)
_WAITING = (
    "Most of the difference is in how long the card waits for Python, which varies with the host's "
    "speed. Profile both again before you trust it."
)


def diff_profiles(before: Profile, after: Profile) -> RunDiff:
    first, second = (
        [_item(row, own) for row in sorted(own.rows, key=lambda row: row.order)]
        for own in (before, after)
    )
    # In a Sequential, a new layer takes the number of another, but runs other ops.
    sites = [{(item.module, item.op) for item in side} for side in (first, second)]
    # The ops of a compiled model have no module, and neither has Python.
    kept = {module for module, _ in sites[0] & sites[1] if module}
    keys = (
        lambda item: (item.module, item.op, item.options, item.shape),
        lambda item: (item.module, item.op, item.options),
        lambda item: (item.module, item.op),
        # A module that has another name now is known by its problem.
        lambda item: id(item) if item.module in kept else (item.op, item.options, item.shape),
    )
    places = dict.fromkeys(own.place for own in (before, after))
    whose = f"Timed: torch's own kernels, on {', then on '.join(places)}."
    wholes = Timed(before.timing, before.busy), Timed(after.timing, after.busy)
    pairs = list(matched(first, second, keys))
    found = RunDiff.of(pairs, *wholes, whose, [*_doubts(before, after)])
    is_alike = all(row.before and row.after and not row.fields for row in found)
    if found.speedup and is_alike and not found.doubts:
        return replace(found, doubts=(_SAME_OPS,))
    is_waiting = before._waiting and after._waiting
    if found.speedup and is_waiting and any(row.op == IDLE and row.share > 0.5 for row in found):
        return replace(found, doubts=(*found.doubts, _WAITING))
    return found


def _shape(row: ProfileRow) -> str:
    """With the dims of its result, which also tell of strides, windows and further arguments."""
    made = [own.dims for own in row.operands[1][:1] if own.dims not in row.shape.split(":")]
    return " to ".join(filter(None, (row.shape, *made)))


def _item(row: ProfileRow, profile: Profile) -> Item:
    """A row's spread is that of its share, widened by that of the wall time.

    A card's kernels have their own times, however long Python takes.
    """
    wall, time = profile.timing, row.time_ms / 1e3
    low, high = min(row.low_ms / 1e3, time), max(row.high_ms / 1e3, time)
    if row.op == IDLE:
        low, high = max(0.0, low + wall.low - wall.median), high + wall.high - wall.median
    elif not profile.card:
        low, high = low * wall.low / wall.median, high * wall.high / wall.median
    options = (str(getattr(row.problem, name, "")) for name in ("dir", "alg"))
    return Item(
        module=row.module,
        op=row.name,
        shape=_shape(row),
        type=row.dtypes,
        layout=row.layouts,
        implementation=row.impl,
        options=" ".join(filter(None, options)),
        calls=row.count,
        time_ms=row.time_ms,
        timed=Timed(Timing(time, low, high, low, time, high, wall.samples), profile.busy),
        row=row,
    )


def _doubts(before: Profile, after: Profile) -> Iterator[str]:
    if (before.machine, before.place) != (after.machine, after.place):
        yield "The profiles come from different machines, devices, thread counts or versions."
    yield from dict.fromkeys((*before.notes, *after.notes))
