"""An order in which nodes can run."""

import heapq
from collections.abc import Collection, Sequence


def runnable_order(needs: Sequence[Collection[int]]) -> tuple[list[int], list[int]]:
    """Order nodes after those that they need, and else as they come. Also gives a cycle, if any."""
    followers: list[list[int]] = [[] for _ in needs]
    for node, needed in enumerate(needs):
        for other in needed:
            followers[other].append(node)
    missing = list(map(len, needs))
    order, ready = [], [node for node, count in enumerate(missing) if not count]
    while ready:
        order.append(node := heapq.heappop(ready))
        for follower in followers[node]:
            missing[follower] -= 1
            if not missing[follower]:
                heapq.heappush(ready, follower)
    if len(order) == len(needs):
        return order, []
    path: dict[int, int] = {}
    node = next(node for node, count in enumerate(missing) if count)
    while node not in path:  # each node that is stuck needs another that is
        path[node] = len(path)
        node = next(other for other in needs[node] if missing[other])
    return order, list(path)[path[node] :][::-1]
