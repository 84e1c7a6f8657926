"""A field that takes text or a file from the browser, by paste, drop or file dialog."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import anywidget
import traitlets

from primlab.widgets.assets import STYLES, asset


class Source(anywidget.AnyWidget):
    """`take` gets the bytes and the file's name. A paste has no name, and is always UTF-8."""

    _esm = asset("dom.js", "source.js")
    _css = STYLES + asset("source.css")

    label = traitlets.Unicode().tag(sync=True)
    hint = traitlets.Unicode().tag(sync=True)

    def __init__(self, take: Callable[[io.BytesIO, str], None], label: str, hint: str) -> None:
        super().__init__(label=label, hint=hint)
        self._take, self._file = take, io.BytesIO()
        self.on_msg(self._receive)

    def _receive(self, _: object, part: dict[str, Any], buffers: Sequence[bytes]) -> None:
        self._file.truncate(self._file.seek(part["start"]))
        self._file.writelines(buffers)
        if part["isLast"]:
            whole, self._file = self._file, io.BytesIO()
            self._take(whole, part["name"])
            self.send("done")
