"""The Dispatch panel."""

import contextlib
from collections.abc import Sequence

import ipywidgets

from primlab.errors import Unimplemented, unknown
from primlab.ops.problem import Problem
from primlab.runtime.engines import ENGINES
from primlab.runtime.primitive_desc import PrimitiveDesc
from primlab.views.dispatch import candidates, dispatch_picture
from primlab.widgets.controls import set_options
from primlab.widgets.deferred import DeferredPanel

_UNFILTERED = "the first that fits"


class EnginePanel(DeferredPanel):
    """A panel about what an engine makes of the problem. `use` writes the line's `--impl`."""

    def __init__(self, tools: Sequence[ipywidgets.Widget], problem: Problem | str | None) -> None:
        self._engine = ipywidgets.Dropdown(options=list(ENGINES), description="engine")
        self._filter = ipywidgets.Dropdown(description="use")
        super().__init__([self._engine, self._filter, *tools], problem)
        self.edits.watch(self._engine, lambda _: self.show(self.problem))
        self.edits.watch(self._filter, self._use)

    @property
    def engine(self) -> str:
        return self._engine.value

    @engine.setter
    def engine(self, name: str) -> None:
        if name not in ENGINES:
            raise unknown("engine", name, ENGINES)
        self._engine.value = name

    def show_filter(self, problem: Problem) -> None:
        names = []
        with contextlib.suppress(Unimplemented):  # the picture says why
            names = [each.name.partition(":")[0] for each in candidates(problem, self.engine)]
        chosen = ",".join(problem.impl) or _UNFILTERED
        with self.edits.ignored():
            set_options(self._filter, [*dict.fromkeys([_UNFILTERED, *names, chosen])], chosen)

    def _use(self, name: str) -> None:
        with self.errors.reporting():
            self.propose(self.problem.replace(impl="" if name == _UNFILTERED else name))


class DispatchPanel(EnginePanel):
    """Which implementation takes the problem and why, its layouts, and its queries."""

    title = "Dispatch"

    def __init__(self, problem: Problem | str | None = None) -> None:
        self._pd: PrimitiveDesc | None = None
        super().__init__([], problem)

    @property
    def value(self) -> PrimitiveDesc | None:
        """The primitive descriptor, or None if no implementation takes the problem."""
        self.catch_up()
        return self._pd

    def paint(self, problem: Problem) -> None:
        picture, self._pd = dispatch_picture(problem, self.engine)
        self.present(picture)
        self.show_filter(problem)
