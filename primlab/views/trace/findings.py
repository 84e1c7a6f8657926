"""What a trace's counts come to, in a few sentences."""

import math
from collections.abc import Iterator

import numpy as np

from primlab.tracing.cache import Cache
from primlab.tracing.trace import Trace
from primlab.tracing.warps import SECTOR
from primlab.views.numbers import percent
from primlab.words import counted


def findings(trace: Trace) -> str:
    if not len(trace.step_sites):
        return "The kernel makes no access."
    return " ".join(_of_cache(trace, trace.cache) if trace.cache else _of_warps(trace))


def _worst_site(trace: Trace, cost: np.ndarray) -> int:
    return int(np.bincount(trace.step_sites, cost).argmax())


def _of_cache(trace: Trace, cache: Cache) -> Iterator[str]:
    (arrays, sites, site, *_), missed, addresses = trace.recording, trace.is_costly, trace.address
    again, fetched = missed.copy(), addresses[missed] // cache.line
    again[np.flatnonzero(missed)[np.unique(fetched, return_index=True)[1]]] = False
    if not again.any():
        yield "**No cache line is fetched twice**: each miss is the first touch of its line."
        if len(fetched) * cache.line <= cache.size:
            yield "Everything fits in this cache. A smaller cache shows what the loop order costs."
        return
    worst = _worst_site(trace, again)
    _, line, number, _ = sites[worst]
    name, own = arrays[number].name, trace.array == number
    misses, lines = int(missed[own].sum()), len(np.unique(addresses[own] // cache.line))
    yield (
        f"**{name} misses on {percent(misses / own.sum())} of its accesses**: "
        f"its {counted(lines, 'cache line')} {'are' if lines > 1 else 'is'} fetched "
        f"{counted(misses, 'time')}."
    )
    steps, counts = np.unique(np.diff(addresses[site == worst]), return_counts=True)
    is_regular = len(steps) and 2 * counts.max() > counts.sum()
    step = abs(int(steps[counts.argmax()])) if is_regular else 0
    if step < cache.line:
        yield f"Line {line} comes back to them only after others have taken their place."
        return
    yield (
        f"Line {line} moves {step:,} bytes at a step, so each access is in another cache line, "
        "which may be evicted before the rest of it is used."
    )
    sets = cache.sets // math.gcd(step // cache.line, cache.sets)
    if step % cache.line == 0 and sets < cache.sets:
        yield (
            f"That step reaches only {sets} of the {cache.sets} sets, with room for "
            f"{counted(sets * cache.ways, 'cache line')}."
        )


def _of_warps(trace: Trace) -> Iterator[str]:
    (arrays, sites, *_), costs = trace.recording, trace.costs
    scattered = trace.is_costly * costs["sectors"]
    if not scattered.any():
        yield "Every request to global memory is coalesced."
    for cost in scattered, costs["conflicts"]:
        if not cost.any():
            continue
        worst = _worst_site(trace, cost)
        (_, line, number, is_store), own = sites[worst], trace.step_sites == worst
        array, verb = arrays[number], "writes" if is_store else "reads"
        if cost is scattered:
            needed = np.ceil(costs["accesses"][own] * array.itemsize / SECTOR).mean()
            yield (
                f"**Line {line} {verb} {array.name} scattered**: on average a request takes "
                f"{costs['sectors'][own].mean():.3g} sectors, where neighbours would take "
                f"{needed:.3g}."
            )
        else:
            yield (
                f"**Line {line} {verb} {array.name} with bank conflicts**: threads want different "
                f"words of one bank, so a request takes {cost[own].mean():.3g} more passes "
                "on average."
            )
    if any(array.is_shared for array in arrays) and not costs["conflicts"].any():
        yield "Shared memory has no bank conflict."
