"""The engines, each an ordered list of implementations with the reference last."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from primlab.errors import unknown
from primlab.kernels.cuda import driver
from primlab.kernels.plan import Plan
from primlab.ops.descriptor import Descriptor


class Implementation(NamedTuple):
    name: str
    plan: Callable[[Descriptor, int], Plan]  # takes the thread count; may raise Unimplemented


def _cpu(descriptor: Descriptor, threads: int) -> list[Implementation]:
    from primlab.kernels.cpu.ref import ReferencePlan
    from primlab.kernels.cpu.simd import SimdPlan
    from primlab.kernels.cpu.simple import SimplePlan
    from primlab.kernels.cpu.target import current_target

    target = current_target()
    return [
        Implementation(f"simd:{target.isa}", functools.partial(SimdPlan, target=target)),
        Implementation("simple", SimplePlan),
        Implementation("ref", ReferencePlan),
    ]


def _cuda(descriptor: Descriptor, threads: int) -> list[Implementation]:
    card = driver.current_card()
    from primlab.kernels.cuda import plan

    return [Implementation(*entry) for entry in plan.implementations(descriptor, card)]


def _onednn(descriptor: Descriptor, threads: int) -> list[Implementation]:
    from primlab.onednn import plan

    return [Implementation(*entry) for entry in plan.implementations(descriptor, threads)]


# An engine's modules load when it is first asked for. oneDNN's list depends on the problem.
ENGINES: dict[str, Callable[[Descriptor, int], list[Implementation]]] = {
    "cpu": _cpu,
    "cuda": _cuda,
    "onednn": _onednn,
}


def implementations(engine: str, descriptor: Descriptor, threads: int) -> list[Implementation]:
    if isinstance(engine, str) and engine in ENGINES:
        return ENGINES[engine](descriptor, threads)
    raise unknown("engine", engine, ENGINES)
