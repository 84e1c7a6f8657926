"""What is left of a widget when its kernel is gone.

A notebook saves no widget, only its id. So a second output, which the live widget keeps out of
sight, holds the widget as HTML and is rewritten after each change.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import anywidget
import ipywidgets
import traitlets
from IPython import get_ipython
from IPython.display import publish_display_data

from primlab.locks import new_lock
from primlab.views.saved import saved_html
from primlab.widgets.assets import asset
from primlab.widgets.controls import has_class

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_QUIET = 0.1  # seconds with no change before the saved form follows, so that redrawing goes first
_BEHIND: set["Keeper"] = set()


def view_of(widget: ipywidgets.Widget) -> dict[str, Any]:
    return {WIDGET_VIEW: {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}}


def in_kernel() -> bool:
    return hasattr(get_ipython(), "kernel")


class Keeper(anywidget.AnyWidget):
    """A child of `root`. It saves `markup()`, and freezes `root` when the kernel goes."""

    _esm = asset("keeper.js", "steps.js")  # each widget on a page has one keeper
    _css = asset("keeper.css")
    key = traitlets.Unicode().tag(sync=True)

    def __init__(self, root: ipywidgets.Box, markup: Callable[[], str], **parts: Any) -> None:
        super().__init__(key=f"primlab-{root.model_id}", **parts)
        self._root, self._markup = root, markup
        self._saved: dict[str, str] | None = None  # None until it is displayed
        self._writing, self._waiting = new_lock(), new_lock()
        self._due = 0.0
        self.on_msg(lambda *_: self._resend())

    def display(self) -> None:
        """Add the widget and its saved form to the cell's output."""
        publish_display_data({**view_of(self._root), "text/plain": ""})
        with self._writing:
            self._publish(self._saved_form(), update=False)
        get_ipython().events.register("post_run_cell", _catch_up_all)

    def catch_up(self) -> None:
        with self._writing:
            with self._waiting:
                if self not in _BEHIND:
                    return
                _BEHIND.remove(self)
            if self._root.comm and (form := self._saved_form()) != self._saved:
                self._publish(form, update=True)

    def _saved_form(self) -> dict[str, str]:
        for widget in _watched(self._root):
            widget.observe(self._changed)  # traitlets keeps a handler once
        return {"text/plain": repr(self._root), "text/html": saved_html(self._markup(), self.key)}

    def _publish(self, form: dict[str, str], update: bool) -> None:
        self._saved = form
        publish_display_data(
            form, {"primlab": {"key": self.key}}, transient={"display_id": self.key}, update=update
        )

    def _resend(self) -> None:
        """A page that was loaded again has the notebook as it was last saved."""
        if self._saved is not None:
            self._saved = {}
            self._changed()

    def _changed(self, _: object = None) -> None:
        if sys.is_finalizing():  # widgets close as Python exits, when starting a thread would hang
            return
        with self._waiting:
            self._due = time.monotonic() + _QUIET
            if self not in _BEHIND:
                _BEHIND.add(self)
                threading.Thread(target=self._catch_up_when_quiet, daemon=True).start()

    def _catch_up_when_quiet(self) -> None:
        while (left := self._due - time.monotonic()) > 0:
            time.sleep(left)
        self.catch_up()


def _catch_up_all(_: object) -> None:
    """A notebook that is run by a script takes no output once its last cell has ended."""
    for keeper in list(_BEHIND):
        keeper.catch_up()


def _watched(widget: ipywidgets.Widget) -> Iterator[ipywidgets.Widget]:
    """All but a run's progress: saving that would take time from the cores under test."""
    if not (isinstance(widget, ipywidgets.FloatProgress) or has_class(widget, "status")):
        yield widget
    for child in getattr(widget, "children", ()):
        yield from _watched(child)
