"""The Save button. The browser downloads the file, and so replaces none without asking."""

from collections.abc import Callable, Sequence
from typing import Any

import anywidget
import traitlets

from primlab.widgets.assets import asset
from primlab.widgets.error_box import message_of


class SaveButton(anywidget.AnyWidget):
    """`content` gives a file for one of `suffixes`, and for whether the bare grid is wanted."""

    _esm = asset("dom.js", "save_button.js")
    _css = asset("save_button.css")
    stem = traitlets.Unicode().tag(sync=True)
    suffixes = traitlets.List(traitlets.Unicode()).tag(sync=True)
    has_grid = traitlets.Bool().tag(sync=True)

    def __init__(
        self, content: Callable[[str, bool], bytes], suffixes: Sequence[str], **traits: Any
    ) -> None:
        super().__init__(suffixes=list(suffixes), **traits)
        self._content = content
        self.add_class("primlab-save")
        self.on_msg(self._answer)

    def _answer(self, _: object, question: dict[str, Any], buffers: object) -> None:
        try:
            self.send(question, [self._content(question["suffix"], question["bare"])])
        except Exception as error:
            self.send(question | {"error": message_of(error)})
