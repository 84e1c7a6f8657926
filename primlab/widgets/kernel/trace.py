"""The widget that plays a trace."""

import json
from collections.abc import Iterator

import anywidget
import traitlets

from primlab.errors import InvalidArguments
from primlab.tracing.trace import Trace
from primlab.views.handout.page import Live, Part
from primlab.views.trace.page import SCRIPT, page_of, picture_of
from primlab.widgets.assets import asset
from primlab.widgets.lifetime import lean
from primlab.widgets.panel import Frame

_SCRIPT = SCRIPT + asset("trace.js")


class _Screen(anywidget.AnyWidget):
    _esm = _SCRIPT
    page = traitlets.Unicode().tag(sync=True)  # JSON


class TracePlayer(Frame):
    """All playback is in the browser, so it outlasts its kernel."""

    def __init__(self, trace: Trace | None = None, has_button: bool = True) -> None:
        self._screen = lean(_Screen)
        button = [self._save_button("trace", has_grid=True)] if has_button else []
        super().__init__([self._screen, *button])
        self.show(trace)

    def show(self, trace: Trace | None) -> None:
        page = trace and page_of(trace)
        self.trace, self._markup = trace, page.markup if page else ""
        self._screen.page = json.dumps(page._asdict()) if page else ""

    def to_html(self) -> str:
        return self._markup

    def _image(self, bare: bool) -> str:
        if self.trace is None:
            raise InvalidArguments("there is no trace yet")
        return picture_of(self.trace).to_svg(bare=bare)

    def _page_parts(self) -> Iterator[Part]:
        if self._screen.page:
            yield Live("trace", _SCRIPT, {"page": self._screen.page}, self._markup)

    def __repr__(self) -> str:
        return repr(self.trace) if self.trace else "<no trace>"
