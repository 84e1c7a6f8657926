"""The memory that binding takes, known before any of it is allocated."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from primlab import host
from primlab.engines.plan import Plan
from primlab.errors import NotEnoughMemory
from primlab.memory import sparse
from primlab.memory.arrays import lies_as
from primlab.memory.buffer import Memory, bytes_needed
from primlab.ops.descriptor import Descriptor
from primlab.ops.problem import Problem
from primlab.ops.spatial import SpatialProblem
from primlab.runtime.engines import home_of
from primlab.words import format_bytes

_WORKING_BYTES_PER_NONZERO = 64  # coordinates and their sort order, while a sparse input is bound
_QUICKLY_PLANNED = 4096  # elements along a dim


def bytes_to_allocate(plan: Plan, given: Mapping[str, Any] | None = None) -> int:
    """What binding allocates on the host when the `given` arguments are passed."""
    descriptor, is_local = plan.descriptor, not home_of(plan).is_gpu
    total = plan.scratch_bytes * is_local + plan.bound_bytes
    for name, argument in descriptor.args.items():
        value, md = (given or {}).get(name), argument.md
        is_written = argument.is_output or name == descriptor.overwritten
        is_shared = isinstance(value, np.ndarray) and lies_as(value, md) and not is_written
        if argument.is_output and not (is_local or argument.is_input):
            continue
        if md.encoding and value is not None:
            total += _WORKING_BYTES_PER_NONZERO * _count_nonzero(value)
        elif not (is_shared or isinstance(value, Memory) or _is_in_place_result(descriptor, name)):
            total += bytes_needed(md) + _WORKING_BYTES_PER_NONZERO * md.nnz
    return total


def require_room_to_plan(problem: Problem, descriptor: Descriptor) -> None:
    """The plan of a layer on images has tables as long as its dims. They are not made for
    tensors that could never be held. Any other problem may be described however large it is.
    """
    mds = [argument.md for argument in descriptor.tensors]
    longest = max((size for md in mds for size in md.dims[1:]), default=0)  # the batch has no table
    if not isinstance(problem, SpatialProblem) or longest <= _QUICKLY_PLANNED:
        return
    if (size := sum(map(bytes_needed, mds))) > (total := host.total_memory()):
        raise NotEnoughMemory(
            f"this {descriptor.kind} needs {format_bytes(size)} of memory, but there is only "
            f"{format_bytes(total)}: use smaller dims or a narrower data type"
        )


def require_room(plan: Plan, given: Mapping[str, Any], more_on_host: int = 0) -> None:
    """Refuse before anything is allocated, if binding the `given` arguments would not fit."""
    what = f"this {plan.descriptor.kind}"
    if (engine := home_of(plan)).is_gpu:
        engine.require_memory(_bytes_on_card(plan, given), what)
    host.require_memory(bytes_to_allocate(plan, given) + more_on_host, what)


def _bytes_on_card(plan: Plan, given: Mapping[str, Any]) -> int:
    """The least that binding allocates there: arrays that must be converted need more."""
    descriptor = plan.descriptor
    absent = (
        argument.md
        for name, argument in descriptor.args.items()
        if not (
            isinstance(given.get(name), home_of(plan).memory)
            or _is_in_place_result(descriptor, name)
        )
    )
    return plan.scratch_bytes + sum(map(bytes_needed, absent))


def _is_in_place_result(descriptor: Descriptor, name: str) -> bool:
    return descriptor.inplace and name == descriptor.output.name


def _count_nonzero(value: Any) -> int:
    if isinstance(value, Memory):
        return value.md.nnz
    return int(value.nnz if sparse.is_scipy(value) else np.count_nonzero(value))
