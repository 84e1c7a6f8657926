"""`pl.explore`: the widget that suits what it is given."""

import numbers
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import ipywidgets

from primlab.errors import InvalidArguments, quoted, unknown
from primlab.interop.benchdnn.reader import as_problem
from primlab.measure.profiles.profile import Profile
from primlab.ops import PROBLEMS
from primlab.ops.problem import Problem
from primlab.widgets.controls import styled
from primlab.widgets.explorer import FORM, Explorer
from primlab.widgets.form.switching import example_of
from primlab.widgets.lifetime import closing_on_error
from primlab.widgets.pictures.broadcast import BroadcastPanel
from primlab.widgets.pictures.layout import LayoutPanel
from primlab.widgets.pictures.post_ops import PostOpsPanel
from primlab.widgets.pictures.window import WindowPanel
from primlab.widgets.stage import KINDS, Panels
from primlab.widgets.subjects import is_graph, is_log, opened, tensor_of

if TYPE_CHECKING:
    from primlab.widgets.graph.panel import GraphPanel
    from primlab.widgets.log.panel import LogPanel
    from primlab.widgets.profile.panel import ProfilePanel

_ZOOMS = 0.5, 4


def explore(
    subject: object = None,
    *,
    panels: str | Iterable[str] | None = None,
    zoom: float = 1,
    pin: Iterable[int] | None = None,
    compare: str | None = None,
) -> "Explorer | GraphPanel | LayoutPanel | LogPanel | ProfilePanel":
    """A widget for a problem or its line; or for a descriptor, a memory or an array, its layout.

    `panels` names those to show, in order: `problem` (the controls), `window`, `layout`,
    `broadcast`, `post-ops`, `dispatch`, `kernel`, `answers`, `what-if`, `throughput`. `zoom`
    enlarges everything. `pin` is the index of a cell to keep lit in the first panel. `compare` is a
    tag to set beside the layout.

    A oneDNN log, its text or its path opens the log panel; `panels="log"` opens an empty one.
    A graph or its JSON file opens the graph panel; `panels="graph"` opens it on an example.
    A torch model's profile, or the path of a saved one, opens the profile panel.
    """
    names = _panel_names(None if panels in ("log", "graph") else panels)
    if not (isinstance(zoom, numbers.Real) and _ZOOMS[0] <= float(zoom) <= _ZOOMS[1]):
        raise InvalidArguments(f"zoom is from {_ZOOMS[0]} to {_ZOOMS[1]}, not {quoted(zoom)}")
    subject, explorer_of = opened(subject), partial(Explorer, names=names)
    widget: Explorer | GraphPanel | LayoutPanel | LogPanel | ProfilePanel
    shown: Mapping[str, Any]
    if isinstance(subject, Profile):
        from primlab.widgets.profile import panel as profile_panel

        widget, shown = profile_panel.ProfilePanel(subject, explorer_of), {}
    elif panels == "graph" or is_graph(subject):
        from primlab.widgets.graph import panel as graph_panel

        widget, shown = graph_panel.GraphPanel(subject, explorer_of), {}
    elif panels == "log" or is_log(subject):
        from primlab.widgets.log import panel as log_panel

        widget = log_panel.LogPanel(subject, explorer_of)
        shown = {LayoutPanel.name(): widget.picture}
    elif subject is None or isinstance(subject, Problem | str):
        problem = example_of(next(iter(PROBLEMS))) if subject is None else as_problem(subject)
        widget = explorer_of(problem)
        shown = widget.panels
    else:
        tensor = tensor_of(subject)
        if panels is not None and names != [LayoutPanel.name()]:
            raise InvalidArguments("a tensor alone has only the layout panel: pass a problem")
        widget = LayoutPanel()
        widget.show_tensor(tensor)
        shown = {LayoutPanel.name(): widget}
    with closing_on_error(widget):
        if compare is not None:
            _first(shown, LayoutPanel, "compare").compare = compare
        if pin is not None:
            _first(shown, WindowPanel | LayoutPanel | BroadcastPanel | PostOpsPanel, "pin").pin(pin)
    if zoom != 1:
        name = f"zoom-{zoom * 100:.0f}"
        rule = ipywidgets.HTML(f"<style>.primlab-{name} {{ zoom: {zoom:g} }}</style>")
        rule.layout.display = "none"
        styled(widget, name).children += (rule,)
    widget._own_keeper()  # so that it freezes inside a box of the user's too
    return widget


def _panel_names(panels: str | Iterable[str] | None) -> list[str]:
    known = [FORM, *KINDS]
    if panels is None:
        return known
    is_list = isinstance(panels, Iterable) and not isinstance(panels, str)
    words = panels if is_list else str(panels).replace(",", " ").split()
    names = list(dict.fromkeys(str(word).lower().replace("_", "-") for word in words))
    for name in names:
        if name not in known:
            raise unknown("panel", name, known)
    return names


def _first(panels: Mapping[str, Any], kind: Any, option: str) -> Any:
    for name in panels.fitting() if isinstance(panels, Panels) else panels:
        if issubclass(KINDS[name], kind):
            if isinstance(panels, Panels):
                panels.open(name)
            return panels[name]
    raise InvalidArguments(f"none of the chosen panels takes {option}: add layout to them")
