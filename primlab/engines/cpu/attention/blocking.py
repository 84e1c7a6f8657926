"""The sizes of the blocks, the scratch that they need, and each thread's share of the work."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from primlab import host
from primlab.engines.cpu.attention.products import TILE_ROWS
from primlab.engines.cpu.attention.table import (
    LINE,
    Areas,
    Cut,
    Shape,
    padded,
    pitch_of,
    totals_pitch,
)
from primlab.engines.cpu.attention.upcoming import MOST_LINES
from primlab.engines.cpu.contract.arithmetic import Arithmetic
from primlab.engines.knobs import Extent, Knobs
from primlab.errors import Unimplemented
from primlab.memory.buffer import ALIGNMENT
from primlab.memory.dims import ceil_div, part_size_within, round_up

_THIN_ROWS = 12  # up to so many, staging K and V costs more than the register tile saves
_FEWEST_ROWS, _MOST_ROWS = 64, 512  # of an item, if there are so many
_ROW_LIMIT, _KEY_LIMIT = 4096, 4096  # of a step, which Cancel waits for
_WIDE_KEYS, _THIN_KEYS = 120, 1024
_STAGE_COST = 8  # a key is read in the time that so many rows take over it
_ROW_COST = 16  # a row is packed and written in the time that it takes over so many keys
_MOST_ITEMS = 1 << 22  # of a head, since the planner lists the cost of each
_MOST_ITEMS_BY_PANEL = 1 << 12  # more are shared out evenly with no look at their panels
_SLACK = 0.02  # of a share: how far a cut moves to leave an item whole


class Blocking(NamedTuple):
    is_thin: bool
    rows: int  # of an item
    keys: int  # of a step
    may_split: bool  # an item among threads


def blocking_of(shape: Shape, arithmetic: Arithmetic, threads: int, knobs: Knobs) -> Blocking:
    queries, width = shape.rows // shape.group, arithmetic.panel_width
    vectors = knobs.choose(
        "vectors",
        "along" if shape.rows <= _THIN_ROWS else "across",
        "Whether vectors go across the queries, or along key and value, which are then not copied.",
        ("across", "along"),
    )
    # The queries and totals of an item stay in half of L2, and more of them need fewer copies of K.
    fitting = host.caches().l2 // 2 // (4 * (padded(shape.depth) + padded(shape.columns) + 1))
    rows = min(_MOST_ROWS, fitting, ceil_div(shape.heads * shape.rows, threads))
    rows = max(_FEWEST_ROWS, rows)
    filling = width // math.gcd(width, shape.group)  # queries whose rows make whole panels
    step = filling if filling * shape.group <= rows else 1
    queries = knobs.block(
        "queries",
        min(max(1, queries), part_size_within(queries, rows // shape.group + step - 1, step)),
        "Queries that share each pass over key and value, in all heads of their group, along {}.",
        Extent(("q",), queries),
        multiple=1,
        most=_ROW_LIMIT // shape.group,
        step=step,
    )
    is_thin = vectors == "along"
    limit, step = (_THIN_KEYS, LINE) if is_thin else (_WIDE_KEYS, 4 * TILE_ROWS)
    keys = knobs.block(
        "keys",
        part_size_within(shape.keys, limit + step, step) if shape.keys < 4 * limit else limit,
        "Keys whose scores exist at once, along {}. The softmax is brought up to date after them.",
        Extent(("k",), shape.keys),
        multiple=1,
        most=_KEY_LIMIT,
        step=step,
    )
    about = "Whether threads may share the keys of a block of queries, and merge their results."
    may_split = knobs.choose("split_keys", True, about, (False, True))
    return Blocking(is_thin, queries * shape.group, keys, may_split)


def areas_of(shape: Shape, blocking: Blocking, width: int) -> Areas:
    """A thread's scratch, with margins: tiles and vectors reach past what they need."""
    is_thin, keys, rows = blocking.is_thin, blocking.keys, round_up(blocking.rows, width)
    totals = rows * totals_pitch(shape)

    def staged(columns: int) -> int:
        return 0 if is_thin else (pitch_of(keys) + LINE) * (pitch_of(columns) + LINE)

    floats = Areas(
        upcoming=0 if is_thin else 2 * MOST_LINES,
        queries=rows * pitch_of(shape.depth),
        keys=staged(shape.depth),
        values=staged(shape.columns),
        scores=(rows if is_thin else width) * pitch_of(keys + LINE),
        panels=0 if is_thin else totals,
        totals=totals,
        handed=totals,
        carried=2 * totals,
        end=0,
    )
    sizes = (round_up(4 * count, ALIGNMENT) for count in floats[:-1])
    return Areas(*itertools.accumulate(sizes, initial=ALIGNMENT))


class Work:
    """All steps in their order. Their cost is counted in scores, and every head's is the same."""

    def __init__(self, shape: Shape, blocking: Blocking, width: int) -> None:
        self._shape, self._blocking = shape, blocking
        self._down = ceil_div(shape.rows, blocking.rows)
        if self._down > _MOST_ITEMS:
            raise Unimplemented(f"a head has over {_MOST_ITEMS:,} blocks of queries")
        self._width = width if self._down <= _MOST_ITEMS_BY_PANEL else blocking.rows
        self.items = shape.heads * self._down
        self._rows, seen = self._panels(np.arange(self._down))
        self._keys = seen[:, -1]
        costs = (self._rows * (seen + _ROW_COST)).sum(1) + _STAGE_COST * self._keys
        self._costs = np.pad(costs, (1, 0)).cumsum()
        self._steps = np.pad(np.maximum(1, -(-self._keys // blocking.keys)), (1, 0)).cumsum()
        self.cost = shape.heads * int(self._costs[-1])

    def _panels(self, blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of each panel of some items, and the keys that its last row sees."""
        shape, height = self._shape, self._blocking.rows
        edges = np.minimum(np.arange(0, height + self._width, self._width), height)
        edges = np.minimum(blocks[:, None] * height + edges, shape.rows)
        seen = (edges[:, 1:] - 1) // shape.group + shape.diagonal + 1
        return np.diff(edges), np.clip(seen, 0, shape.keys)

    def _cut_at(self, cost: float, slack: float) -> Cut:
        head, cost = divmod(cost, self._costs[-1])
        block = int(np.searchsorted(self._costs, cost, "right")) - 1
        item = int(head) * self._down + block
        before, after = cost - self._costs[block], self._costs[block + 1] - cost
        if min(before, after) <= slack or not self._blocking.may_split:
            return Cut(item + int(after < before), 0)
        (rows,), (seen,) = self._panels(np.array([block]))
        ends = np.array([0, *seen])
        costs = np.minimum(ends[:, None], seen) @ rows + _STAGE_COST * ends
        key = round(np.interp(before - _ROW_COST * rows.sum() / 2, costs, ends) / 4) * 4
        return Cut(item, key) if key < seen[-1] else Cut(item + int(after < before), 0)

    def cuts(self, threads: int) -> list[Cut]:
        """The cuts between shares of equal cost. None is empty, or splits more than two items."""
        share = self.cost / threads
        inner = (self._cut_at(n * share, _SLACK * share) for n in range(1, threads))
        return sorted({Cut(0, 0), *inner, Cut(self.items, 0)})

    def steps_between(self, start: Cut, end: Cut) -> int:
        """How many steps lie between two cuts. It may count one too many."""

        def before(cut: Cut) -> int:
            head, block = divmod(cut.item, self._down)
            return int(head * self._steps[-1] + self._steps[block]) + cut.key // self._blocking.keys

        return before(end) - before(start) + (end.key > 0)

    @property
    def readings(self) -> int:
        """How many times each key that is seen is read, on average."""
        return round(self._keys.sum() / max(1, self._keys[-1]))
