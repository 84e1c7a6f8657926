"""A small editor for Python, and the edits that are made in it."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import anywidget
import traitlets

from primlab.widgets.assets import STYLES, asset
from primlab.widgets.lifetime import shared_parts


class Editor(anywidget.AnyWidget):
    """Shows one of several texts, each under a key, and keeps what the user has made of each.

    Every keystroke is a message, so it arrives before the click that follows it. A message names
    its key, so one that crosses a change of key still goes to the text that it was typed into.
    """

    _esm = asset("dom.js", "editor.js")
    _css = STYLES + asset("editor.css")
    # A browser that is ahead of `echo`, its last keystroke, takes `text` only with a new `turn`.
    page: Any = traitlets.Dict({"key": "", "text": "", "turn": 0, "mark": 0}).tag(sync=True)

    def __init__(self, changed: Callable[[], object], run: Callable[[], object]) -> None:
        super().__init__(**shared_parts(type(self)))
        self.edits: dict[str, str] = {}
        self._originals: dict[str, str] = {"": ""}
        self._set_aside: dict[str, list[str]] = defaultdict(list)
        self._changed, self._run = changed, run
        self.on_msg(self._receive)

    @property
    def key(self) -> str:
        return self.page["key"]

    @property
    def text(self) -> str:
        return self.edits.get(self.key, self._originals[self.key])

    @property
    def earlier(self) -> list[str]:
        """Edits of this text that were replaced, the latest last."""
        shown = self.text, self._originals[self.key]
        return [text for text in self._set_aside[self.key] if text not in shown]

    def show(self, key: str, original: str) -> None:
        self._originals[key] = original
        if (key, self.edits.get(key, original)) != (self.key, self.page["text"]):
            self._turn_to(key)

    def replace(self, text: str | None, is_rotating: bool = False) -> None:
        """Set the edit aside for this text, or for the original."""
        edit, earlier = [self.text] * (self.key in self.edits), self.earlier
        self._set_aside[self.key] = edit + earlier if is_rotating else earlier + edit
        self._keep(self.key, self._originals[self.key] if text is None else text)
        self._turn_to(self.key)
        self._changed()

    def mark(self, line: int) -> None:
        """Light a line, until the next edit. 0 lights none."""
        self.page = self.page | {"mark": line}

    def _turn_to(self, key: str) -> None:
        text = self.edits.get(key, self._originals[key])
        self.page = {"key": key, "text": text, "turn": self.page["turn"] + 1, "mark": 0}

    def _keep(self, key: str, text: str) -> None:
        self.edits[key] = text
        if text == self._originals.get(key):
            del self.edits[key]

    def _receive(self, _: object, message: dict[str, Any], buffers: object) -> None:
        kind, key, text = message["kind"], message["key"], message["text"]
        if kind == "run":
            self._run()
            return
        if kind == "typed":
            self._keep(key, text)
            self.page = self.page | {"text": self.text, "mark": 0, "echo": message.get("id")}
        elif text not in (self.edits.get(key), *self._set_aside[key]):  # the browser recalls it
            self._set_aside[key].insert(0, text)
        self._changed()
