"""From the engines, baselines and kernels that a user names to the entries of a race."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from primlab.errors import InvalidArguments, about, quoted, unknown
from primlab.measure.baselines.baseline import Baseline
from primlab.measure.baselines.libraries import CPU_BACKENDS, LIBRARIES
from primlab.measure.baselines.on_card import CARD_BACKENDS, TORCH_ON_CARD, CardBaseline
from primlab.measure.chains.unfused import taken_apart
from primlab.measure.compare import maker_of
from primlab.measure.contender import Contender, EngineContender
from primlab.measure.own_kernels.cuda_kernel import CudaKernel
from primlab.measure.own_kernels.own_kernel import Kernel, OwnKernel, kernel_maker, kernel_name
from primlab.measure.session import Entry, enter, enter_schedule
from primlab.ops.problem import Problem
from primlab.runtime.engines import ENGINES, find_engine
from primlab.runtime.grids import is_cuda
from primlab.runtime.primitive_desc import PrimitiveDesc

Entrant = str | Kernel | PrimitiveDesc
Entrants = Sequence[Entrant] | Mapping[str, Entrant]
BASELINES = (*LIBRARIES, TORCH_ON_CARD, *CPU_BACKENDS, *CARD_BACKENDS)


def entries(problem: Problem, engines: Entrants, unfused: bool = False) -> list[Entry]:
    """The contenders on one problem. Nothing is compiled or allocated yet."""
    found = []
    with about(str(problem)):
        for name, engine in with_names(engines):
            if isinstance(engine, PrimitiveDesc):
                entry = enter_schedule(problem, engine_of(engine), engine.asked)
                maker = maker_of(entry.engine) * bool(name)
                found.append(entry._replace(engine=name or entry.engine, maker=maker))
                continue
            if callable(engine):
                label, maker = kernel_name(engine), kernel_maker(engine, problem)
            else:
                label, maker = engine, maker_of(engine) * bool(name)
            for variant, make in _variants(problem, engine, unfused).items():
                found.append(enter(problem, name or label, variant, make)._replace(maker=maker))
    return found


def engine_of(pd: PrimitiveDesc) -> str:
    """With its implementation, if another comes first."""
    return pd.engine + f":{pd.impl.partition(':')[0]}" * bool(pd.rejected)


def with_names(engines: Entrants) -> list[tuple[str, Entrant]]:
    return [*engines.items()] if isinstance(engines, Mapping) else [("", e) for e in engines]


def _variants(
    problem: Problem, engine: str | Kernel, unfused: bool
) -> dict[str, Callable[[], Contender]]:
    if callable(engine):
        own = CudaKernel if is_cuda(engine) else OwnKernel
        return {"": functools.partial(own, problem, engine)}
    if engine in BASELINES:
        return {"": functools.partial(baseline, problem, engine)}
    name, _, impl = engine.partition(":")
    kinds: dict[str, Callable[..., Contender]]
    kinds = {"fused": EngineContender, "unfused": taken_apart} if unfused else {"": EngineContender}
    return {
        variant: functools.partial(kind, problem, name, impl) for variant, kind in kinds.items()
    }


def baseline(problem: Problem, name: str) -> Baseline:
    if name.startswith(TORCH_ON_CARD):
        return CardBaseline(problem, CARD_BACKENDS.get(name, ""))
    return Baseline(problem, (CPU_BACKENDS.get(name) or LIBRARIES[name])())


def checked_entrants(given: object) -> Entrants:
    if not isinstance(given, Mapping):
        return checked_engines(given)
    for name in given:
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise InvalidArguments(f"a contender's name is one line of text, not {quoted(name)}")
    return dict(zip(given, checked_engines(given.values()), strict=True))


def checked_engines(given: object) -> list[Entrant]:
    if isinstance(given, str):
        given = given.replace(",", " ").split()
    engines: list[Any] = list(given) if isinstance(given, Iterable) else [given]
    if not engines:
        raise InvalidArguments('there is no engine to time: give one, as in ["cpu", "numpy"]')
    for engine in engines:
        is_named = find_engine(str(engine).partition(":")[0]) or str(engine) in BASELINES
        if not (is_named or callable(engine) or isinstance(engine, PrimitiveDesc)):
            raise unknown("engine", engine, [*ENGINES, *BASELINES])
    return engines
