"""The knobs that the user has set."""

import contextlib
from collections.abc import Callable, Sequence

from primlab.engines.knobs import Schedule, Setting
from primlab.errors import Unimplemented
from primlab.measure.entrants import Entrant
from primlab.ops.problem import Problem
from primlab.runtime.engines import ENGINES
from primlab.runtime.primitive_desc import PrimitiveDesc
from primlab.views.kernel.planning import scheduled


class Schedules:
    """A partial schedule for each engine. The panels of an explorer share one of these."""

    def __init__(self, on_change: Callable[[], object] = lambda: None) -> None:
        self.on_change = on_change
        self.by_engine: dict[str, Schedule] = {}  # replaced and never changed, so it can be kept

    def of(self, engine: str) -> Schedule:
        return self.by_engine.get(engine, {})

    def set(self, engine: str, schedule: Schedule) -> None:
        merged = self.by_engine | {engine: dict(schedule)}
        self.by_engine = {name: own for name, own in merged.items() if own}
        self.on_change()

    def applying(self, problem: Problem, engine: str) -> dict[str, Setting]:
        """Those of an engine's knobs that are not set aside for this problem."""
        pd = self._planned(problem, engine) if self.of(engine) else None
        return pd.asked if pd else {}

    def contenders(self, problem: Problem | None, engines: Sequence[Entrant]) -> list[Entrant]:
        """An engine whose knobs are set gives way to the primitive descriptor that has them."""
        planned = (
            self._planned(problem, e) if isinstance(e, str) and self.of(e) else None
            for e in engines
        )
        return [pd if pd and pd.asked else e for e, pd in zip(engines, planned, strict=True)]

    def first_with_knobs(
        self, problem: Problem | None, engines: Sequence[Entrant]
    ) -> PrimitiveDesc | None:
        own = (name for name, engine in ENGINES.items() if engine.is_own and name in engines)
        planned = (self._planned(problem, name) for name in own)
        return next((pd for pd in planned if pd and pd.schedule), None)

    def _planned(self, problem: Problem | None, engine: str) -> PrimitiveDesc | None:
        with contextlib.suppress(Unimplemented):
            return scheduled(problem, engine, self.of(engine)).pd if problem else None
        return None
