"""The explorer's panels. Each is made when its tab opens or Python asks for it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

import ipywidgets

from primlab.errors import InvalidArguments
from primlab.locks import new_lock
from primlab.ops.problem import Problem
from primlab.views.handout.page import Part, one_of
from primlab.widgets.controls import styled
from primlab.widgets.deferred import DeferredPanel
from primlab.widgets.kernel.dispatch import DispatchPanel
from primlab.widgets.kernel.panel import KernelPanel
from primlab.widgets.lifetime import lean
from primlab.widgets.picture_panel import PicturePanel
from primlab.widgets.pictures.broadcast import BroadcastPanel
from primlab.widgets.pictures.layout import LayoutPanel
from primlab.widgets.pictures.post_ops import PostOpsPanel
from primlab.widgets.pictures.window import WindowPanel
from primlab.widgets.results.answers import AnswersPanel
from primlab.widgets.results.throughput import ThroughputPanel
from primlab.widgets.results.what_if import WhatIfPanel
from primlab.widgets.running import RunPanel
from primlab.widgets.schedules import Schedules

TABS: tuple[Any, ...] = (
    WindowPanel,
    LayoutPanel,
    BroadcastPanel,
    PostOpsPanel,
    DispatchPanel,
    KernelPanel,
    AnswersPanel,
    WhatIfPanel,
)
BELOW: tuple[Any, ...] = (ThroughputPanel,)  # always in view, under the tabs
KINDS = {kind.name(): kind for kind in (*TABS, *BELOW)}


class Stage:
    """`widget` lays the panels out, and `made` has those that exist so far."""

    def __init__(
        self,
        names: Sequence[str],
        problem: Problem,
        propose: Callable[[Problem], None],
    ) -> None:
        self.names, self._problem, self._propose = names, problem, propose
        self.lock = new_lock()  # JupyterLab may run callbacks beside a cell's code
        self.made: dict[str, Any] = {}
        self._schedules = Schedules(lambda: self.show(self._problem, lambda: None))
        self._pictured = ""
        self._held: set[str] = set()
        self._behind: set[str] = set()
        tabbed = [name for name in names if KINDS[name] in TABS]
        self._pages = {name: lean(ipywidgets.VBox) for name in tabbed if len(tabbed) > 1}
        self._open = self._first = ""
        parts = [self._made_tabs()] if self._pages else [self.held(name) for name in tabbed]
        parts += [self.held(name) for name in names if name not in tabbed]
        self.widget = styled(lean(ipywidgets.VBox, parts), "stage")

    def fitting(self) -> list[str]:
        """The panels that apply to the problem, or all if none does."""
        return [n for n in self.names if KINDS[n].applies_to(self._problem)] or list(self.names)

    def held(self, name: str) -> Any:
        """A panel for Python to keep. From now on it follows the problem, even while closed."""
        with self.lock:
            self._held.add(name)
            return self._up_to_date(name)

    def show(self, problem: Problem, then: Callable[[], object]) -> None:
        """The panels in view draw first, which is what the user waits for, and closed ones last."""
        with self.lock:
            self._problem = problem
            self._behind = set(self.made)
            if self._pages:
                self._offer_tabs()
            for name in self.in_view():
                self._up_to_date(name)
            then()
            for name in self._held:
                self._up_to_date(name)

    def open(self, name: str) -> None:
        """Bring a panel's tab to the front, if it has one."""
        if name in self._pages:
            self._tabs.selected_index = list(self._pages).index(name)
            self._switch(name)

    def in_view(self) -> dict[str, Any]:
        return {name: panel for name, panel in self.made.items() if not self._is_closed(name)}

    def picture(self) -> PicturePanel | None:
        """The panel with a picture that was opened last."""
        with self.lock:
            names = (n for n in (self._pictured, *self.names) if n in self.fitting())
            name = next((n for n in names if issubclass(KINDS[n], PicturePanel)), None)
            return self._up_to_date(name) if name else None

    def foremost(self) -> Any:
        """The panel that stands for them all in an image."""
        with self.lock:
            if not self.names:
                raise InvalidArguments("there is no picture to save: add a panel such as layout")
            opened = self.made.get(self._open)
            has_plot = isinstance(opened, RunPanel) and opened.value is not None
            return opened if has_plot else self.picture() or next(iter(self.in_view().values()))

    def tabs_of(self, problems: Sequence[Problem]) -> list[Sequence[Part]]:
        """For a saved page: each problem's pictures, drawn as the panels are set now."""
        tabs: list[dict[str, Sequence[Part]]] = [{} for _ in problems]
        for name in self.names:
            kind = KINDS[name]
            places = [at for at, problem in enumerate(problems) if kind.applies_to(problem)]
            if issubclass(kind, PicturePanel) and places:
                with self._borrowed(name) as panel:
                    drawn = panel._drawn_apart(problems[at] for at in places)
                    for at, parts in zip(places, drawn, strict=True):
                        tabs[at][kind.title] = parts
        chosen = KINDS[self._pictured].title if self._pictured else ""
        return [one_of("panel", own, chosen, "tabs") for own in tabs]

    @contextmanager
    def _borrowed(self, name: str) -> Iterator[Any]:
        """The panel, or a passing one if its tab has never opened."""
        if name in self.made:
            yield self._up_to_date(name)
        else:
            with closing(KINDS[name]()) as panel:
                panel.schedules = self._schedules
                yield panel

    def parts_below(self) -> list[Part]:
        """For a saved page: the results, listings, edits and traces of all the panels."""
        panels = (self.made[name] for name in self.names if name in self.made)
        own = (p._inner_parts() if isinstance(p, PicturePanel) else p._page_parts() for p in panels)
        return [part for parts in own for part in parts]

    def _up_to_date(self, name: str) -> Any:
        if name not in self.made:
            panel = self.made[name] = KINDS[name]()
            panel.propose, panel.schedules = self._propose, self._schedules
            self._tell(name)
            panel.show(self._problem)
            if name in self._pages:
                self._pages[name].children = [panel]
        elif name in self._behind:
            self.made[name].show(self._problem)
        self._behind.discard(name)
        return self.made[name]

    def _made_tabs(self) -> ipywidgets.Tab:
        names = list(self._pages)
        tabs = self._tabs = lean(ipywidgets.Tab, list(self._pages.values()))
        self._offer_tabs()
        tabs.observe(lambda change: self._switch(names[change["new"] or 0]), "selected_index")
        return tabs

    def _offer_tabs(self) -> None:
        """The style sheet hides a tab with no title. Removing it would rebuild those after it."""
        offered = [name for name in self.fitting() if name in self._pages] or list(self._pages)
        for place, name in enumerate(self._pages):
            self._tabs.set_title(place, KINDS[name].title * (name in offered))
        is_ordered = list(self.names) != list(KINDS)  # by the user
        leading = (n for n in offered if not is_ordered and KINDS[n].comes_first_for(self._problem))
        before, self._first = self._first, next(leading, offered[0])
        # A tab that the user went to stays open for the next primitive.
        if self._open not in offered or self._open == before != self._first:
            self.open(self._first)

    def _switch(self, name: str) -> None:
        with self.lock:
            self._open = name
            if isinstance(self._up_to_date(name), PicturePanel):
                self._pictured = name
            for each in self.made:
                self._tell(each)

    def _is_closed(self, name: str) -> bool:
        return name in self._pages and name != self._open

    def _tell(self, name: str) -> None:
        if isinstance(panel := self.made[name], DeferredPanel):
            panel.set_open(not self._is_closed(name))


class Panels(Mapping[str, Any]):
    """A stage's panels by name."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self.fitting, self.open = stage, stage.fitting, stage.open

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(f"no panel is called {name!r}: there are {', '.join(self)}")
        return self._stage.held(name)

    def __contains__(self, name: object) -> bool:
        return name in self._stage.names

    def __iter__(self) -> Iterator[str]:
        return iter(self._stage.names)

    def __len__(self) -> int:
        return len(self._stage.names)

    def __repr__(self) -> str:
        return f"<panels: {', '.join(self)}>"
