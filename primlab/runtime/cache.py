"""The primitive cache: the most recently used primitives, whose code stays loaded."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from primlab.engines.plan import Plan
from primlab.errors import InvalidArguments, quoted
from primlab.locks import new_lock

_Replay = Callable[[list[int]], list[Any]]  # from addresses to a list of the value, or an empty one
_MOST_REPLAYS = 4  # of one signature, whose calls may differ by their values


class _Held:
    """A plan, found by identity: to hash its descriptor takes longer than a small kernel runs."""

    def __init__(self, key: Hashable, plan: Plan) -> None:
        self.key, self.plan = key, plan


class PrimitiveCache:
    """`primitive_cache` holds the `capacity` most recently made primitives. That can be set.

    It has `hits`, `misses` and a `len`. It also remembers as many calls of array functions, and
    each repeat is a hit. Machine code is unloaded when neither this cache nor a live primitive or
    job holds it.
    """

    def __init__(self, capacity: int = 1024) -> None:
        self._plans: dict[Hashable, _Held] = {}
        self._order: OrderedDict[_Held, None] = OrderedDict()  # the least recently used first
        self._replays: dict[Hashable, tuple[_Held, list[_Replay]]] = {}  # oldest first
        self._lock = new_lock()
        self._capacity = capacity
        self.hits = self.misses = 0

    def __len__(self) -> int:
        return len(self._plans)

    def __repr__(self) -> str:
        held = f"{len(self)} of {self.capacity} primitives"
        return f"<PrimitiveCache {held}, {self.hits} hits, {self.misses} misses>"

    @property
    def capacity(self) -> int:
        return self._capacity

    @capacity.setter
    def capacity(self, count: int) -> None:
        if not isinstance(count, int | np.integer) or count < 0:
            raise InvalidArguments(f"the capacity is a count of primitives, not {quoted(count)}")
        with self._lock:
            self._capacity = count
            self._trim()

    def clear(self) -> None:
        """Forget every primitive, and the counts."""
        with self._lock:
            for held in self._plans, self._order, self._replays:
                held.clear()
            self.hits = self.misses = 0

    def _trim(self) -> None:
        while len(self._plans) > self._capacity:
            oldest, _ = self._order.popitem(last=False)
            del self._plans[oldest.key]
            for key in [key for key, (held, _) in self._replays.items() if held is oldest]:
                del self._replays[key]
        while len(self._replays) > self._capacity:
            del self._replays[next(iter(self._replays))]

    def _compile(self, plan: Plan) -> bool:
        """Compile a plan unless its like is held, and hold it. Tells whether that was a hit."""
        plan.compile()  # finds the routines of a held plan already loaded
        if not plan.device:
            return False
        new = _Held(_key(plan), plan)
        with self._lock:
            held = self._plans.setdefault(new.key, new)
            is_hit, held.plan = held is not new, plan
            self.hits, self.misses = self.hits + is_hit, self.misses + (not is_hit)
            self._order[held] = None
            self._order.move_to_end(held)
            self._trim()
        return is_hit

    def _remember(self, key: Hashable, plan: Plan, replay: _Replay) -> None:
        """Hold the replays of a call for no longer than the plan of the latest."""
        with self._lock:
            if held := self._plans.get(_key(plan)):
                _, earlier = self._replays.get(key, (held, []))
                self._replays[key] = held, [replay, *earlier][:_MOST_REPLAYS]
                self._trim()

    def _replay(self, key: Hashable, addresses: list[int]) -> list[Any]:
        """A list of the value of the first replay that succeeds, which counts as a hit."""
        held, replays = self._replays.get(key, (None, []))
        for replay in replays:
            if found := replay(addresses):
                with self._lock:
                    self.hits += 1
                    if held and held in self._order:
                        self._order.move_to_end(held)
                if replay is not replays[0]:
                    replays[:] = [replay, *(other for other in replays if other is not replay)]
                return found
        return []


def _key(plan: Plan) -> Hashable:
    return type(plan), plan.device, plan.descriptor, plan.threads, *plan.knobs.schedule.items()


primitive_cache = PrimitiveCache()
