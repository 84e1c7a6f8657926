"""What the log panel and the profile panel share: clickable markup, and one explorer."""

from collections.abc import Callable
from html import escape
from typing import Any

import anywidget
import ipywidgets
import traitlets

from primlab.ops.problem import Problem
from primlab.views.log import pieces
from primlab.widgets.assets import STYLES, asset

_MEASURED_HERE = (
    '<div class="aside">The explorer was opened on <b>{}</b>. It runs on this machine: its times '
    "are new measurements, not those of the {}.</div>"
)


class HtmlView(anywidget.AnyWidget):
    """`act` is told the `data-action` of what was clicked."""

    _esm = asset("dom.js", "pages.js")
    markup = traitlets.Unicode().tag(sync=True)

    def __init__(self, act: Callable[[str], object]) -> None:
        super().__init__()
        self.on_msg(lambda _, message, __: act(message["action"]))

    def show(self, body: str) -> None:
        self.markup = pieces.framed(body)


class StyledHtmlView(HtmlView):
    """It brings the styles of the whole panel."""

    _css = STYLES + pieces.STYLE + asset("log.css")


class ExplorerBox(ipywidgets.VBox):
    """The explorer of a log or a profile. There is one, so its results stay."""

    def __init__(self, explore: Callable[[Problem], ipywidgets.Widget], source: str) -> None:
        super().__init__()
        self._explore, self._source = explore, source
        self.explorer: Any = None

    def open_on(self, problem: Problem, label: str) -> None:
        if self.explorer is None:
            self.explorer = self._explore(problem)
            self.children = [ipywidgets.HTML(), self.explorer]
        elif self.explorer.value != problem:
            self.explorer.value = problem
        self.children[0].value = pieces.framed(_MEASURED_HERE.format(escape(label), self._source))
