"""The explorer: one problem as a line, as controls and in panels."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any

import ipywidgets

from primlab.errors import InvalidArguments, quoted, unknown
from primlab.formats.benchdnn import as_problem
from primlab.memory.buffer import Memory
from primlab.memory.desc import MemoryDesc
from primlab.ops import PROBLEMS
from primlab.ops.problem import Problem
from primlab.views.arrays import is_array, tensor_of_array
from primlab.views.layout import Tensor
from primlab.widgets.answers import AnswersPanel
from primlab.widgets.broadcast import BroadcastPanel
from primlab.widgets.controls import CopyButtons, Edits, styled, text_field
from primlab.widgets.deferred import follow_tabs
from primlab.widgets.dispatch import DispatchPanel
from primlab.widgets.form import Change, ProblemForm, example_of
from primlab.widgets.kernel import KernelPanel
from primlab.widgets.layout import LayoutPanel
from primlab.widgets.log import LogPanel, is_log, problem_of_line
from primlab.widgets.panel import ErrorBox, Panel, close_widgets
from primlab.widgets.picture_panel import PicturePanel
from primlab.widgets.post_ops import PostOpsPanel
from primlab.widgets.throughput import ThroughputPanel
from primlab.widgets.what_if import WhatIfPanel

TABS: tuple[Any, ...] = (
    LayoutPanel,
    BroadcastPanel,
    PostOpsPanel,
    DispatchPanel,
    KernelPanel,
    AnswersPanel,
    WhatIfPanel,
)
BELOW: tuple[Any, ...] = (ThroughputPanel,)  # always in view, under the tabs
_FORM = "problem"
_ZOOMS = 0.5, 4


class Explorer(ipywidgets.VBox):
    """`value` is the problem, and `panels` has the panels by name."""

    def __init__(self, problem: Problem, names: Sequence[str]) -> None:
        problem.describe()
        self._value = self._draft = problem
        self._lock = threading.RLock()  # JupyterLab may run callbacks beside a cell's code
        self._edits = Edits()
        self.errors = ErrorBox()
        self.line = self._edits.watch(styled(text_field(), "line"), self._change_line)
        self.form = ProblemForm(self._edit) if _FORM in names else None
        self._copy = CopyButtons(texts=_copies(problem))
        kinds = {kind.name(): kind for kind in (*TABS, *BELOW)}
        self.panels: dict[str, Any] = {name: kinds[name]() for name in names if name != _FORM}
        for panel in self.panels.values():
            panel.propose = lambda new: self._edit(lambda _: new)
        tabbed = [panel for panel in self.panels.values() if type(panel) in TABS]
        below = [panel for panel in self.panels.values() if type(panel) in BELOW]
        self._tabs: Any = _tabs(tabbed) if len(tabbed) > 1 else None
        stage = [self._tabs] if self._tabs else tabbed
        body = [*filter(None, [self.form]), styled(ipywidgets.VBox([*stage, *below]), "stage")]
        top = styled(ipywidgets.Box([self.line, self._copy]), "top")
        super().__init__([top, self.errors, styled(ipywidgets.Box(body), "body")])
        styled(self, "explorer")
        self.value = problem

    @property
    def value(self) -> Problem:
        """The last problem that made sense. Set it to a problem or a line to show that."""
        return self._value

    @value.setter
    def value(self, problem: Problem | str) -> None:
        problem = as_problem(problem)
        problem.describe()
        self._edit(lambda _: problem)

    def _change_line(self, line: str) -> None:
        self._edit(lambda _: problem_of_line(line))

    def _edit(self, change: Change) -> None:
        """The controls hold a draft, since the way to a good problem may lead through a bad one."""
        with self._lock, self.errors.reporting():
            draft = self._draft = change(self._draft)
            try:
                draft.describe()
                self._value = draft
                for panel in sorted(self.panels.values(), key=self._is_hidden):
                    panel.show(draft)
            finally:  # after the pictures, which are what the user waits for
                self._show_draft(draft)

    def _is_hidden(self, panel: Panel) -> bool:
        tabs = self._tabs
        return bool(tabs) and panel is not tabs.children[tabs.selected_index or 0]

    def _show_draft(self, draft: Problem) -> None:
        with self._edits.ignored():
            self.line.value = draft.repro()
        self._copy.texts = _copies(draft)
        if self.form:
            self.form.show(draft)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """With the pictures besides the widget, for viewers that have no kernel."""
        pictures = [p.to_html() for p in self.panels.values() if isinstance(p, PicturePanel)]
        return super()._repr_mimebundle_(**options) | {
            "text/html": "<br>".join(filter(None, pictures))
        }

    def __repr__(self) -> str:
        return f"<Explorer {self.value}>"

    def close(self) -> None:
        close_widgets(self.layout, *self.children)
        super().close()


def _tabs(panels: Sequence[Panel]) -> ipywidgets.Tab:
    tabs = ipywidgets.Tab(panels)
    for place, panel in enumerate(panels):
        tabs.set_title(place, panel.title)
    follow_tabs(tabs)
    return tabs


def _copies(problem: Problem) -> dict[str, str]:
    python = f"import primlab as pl\n\nproblem = pl.{problem!r}\noutputs = pl.run(problem)\n"
    return {"line": problem.repro(), "Python": python}


def explore(
    subject: object = None,
    *,
    panels: str | Iterable[str] | None = None,
    zoom: float = 1,
    pin: Iterable[int] | None = None,
    compare: str | None = None,
) -> Explorer | LayoutPanel | LogPanel:
    """A widget for a problem or its line; or for a descriptor, a memory or an array, its layout.

    `panels` names those to show, in order: `problem` (the controls), `layout`, `broadcast`,
    `post-ops`, `dispatch`, `kernel`, `answers`, `what-if`, `throughput`. `zoom` enlarges
    everything. `pin` is the index of a cell to keep lit in the first panel. `compare` is a tag to
    set beside the layout.

    A oneDNN log, its text or its path opens the log panel; `panels="log"` opens an empty one.
    """
    names = _panel_names(None if panels == "log" else panels)
    if not (isinstance(zoom, int | float) and _ZOOMS[0] <= zoom <= _ZOOMS[1]):
        raise InvalidArguments(f"zoom is from {_ZOOMS[0]} to {_ZOOMS[1]}, not {quoted(zoom)}")
    widget: Explorer | LayoutPanel | LogPanel
    if panels == "log" or is_log(subject):
        widget = LogPanel(subject, lambda problem: Explorer(problem, names))
        shown = [widget.picture]
    elif subject is None or isinstance(subject, Problem | str):
        problem = example_of(next(iter(PROBLEMS))) if subject is None else as_problem(subject)
        widget = Explorer(problem, names)
        shown = list(widget.panels.values())
    else:
        tensor = _tensor_of(subject)
        if panels is not None and names != [LayoutPanel.name()]:
            raise InvalidArguments("a tensor alone has only the layout panel: pass a problem")
        widget = LayoutPanel()
        widget.show_tensor(tensor)
        shown = [widget]
    if compare is not None:
        _first(shown, LayoutPanel, "compare").compare = compare
    if pin is not None:
        _first(shown, LayoutPanel | BroadcastPanel | PostOpsPanel, "pin").pin(pin)
    if zoom != 1:
        name = f"zoom-{zoom * 100:.0f}"
        rule = ipywidgets.HTML(f"<style>.primlab-{name} {{ zoom: {zoom:g} }}</style>")
        rule.layout.display = "none"
        styled(widget, name).children += (rule,)
    return widget


def _panel_names(panels: str | Iterable[str] | None) -> list[str]:
    known = [_FORM, *(kind.name() for kind in (*TABS, *BELOW))]
    if panels is None:
        return known
    words = panels if isinstance(panels, Iterable) and not isinstance(panels, str) else [panels]
    names = list(dict.fromkeys(str(word).lower() for word in words))
    for name in names:
        if name not in known:
            raise unknown("panel", name, known)
    return names


def _tensor_of(subject: object) -> Tensor:
    if isinstance(subject, MemoryDesc):
        return Tensor(subject)
    if isinstance(subject, Memory):
        return Tensor(subject.md, memory=subject)
    if is_array(subject):
        return tensor_of_array(subject)
    raise InvalidArguments(
        f"cannot explore {quoted(subject)}: pass a problem, a benchdnn line, a MemoryDesc, "
        "a Memory, or a NumPy or PyTorch array"
    )


def _first(panels: Sequence[Panel], kind: Any, option: str) -> Any:
    for panel in panels:
        if isinstance(panel, kind):
            return panel
    raise InvalidArguments(f"none of the chosen panels takes {option}: add layout to them")
