"""Where a widget says what went wrong."""

import html
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import ipywidgets

from primlab.errors import PrimlabError
from primlab.widgets.lifetime import shared_parts

# Styled in place, so that a panel needs no style sheet to show it.
_ALERT = (
    '<div role="alert" style="padding:4px 10px;line-height:1.45;overflow-wrap:anywhere;'
    "border-left:3px solid var(--jp-error-color1,#d32f2f);border-radius:0 4px 4px 0;"
    'background:#f4433622">{}</div>'
)


class ErrorBox(ipywidgets.HTML):
    """Shows why something was refused. It has the class `primlab-error` only while it does."""

    def __init__(self) -> None:
        super().__init__(**shared_parts(type(self)))
        self.message = ""
        self.add_class("primlab-message")

    def report(self, message: str) -> None:
        """Show the message as plain text. An empty one clears the box."""
        self.message = message
        with self.hold_sync():
            self.value = message and _ALERT.format(html.escape(message))
            (self.add_class if message else self.remove_class)("primlab-error")

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Show what goes wrong inside: JupyterLab hides the exceptions of a widget's callbacks."""
        self.report("")
        try:
            yield
        except Exception as error:
            self.report(message_of(error))

    def guarded(self, action: Callable[..., object]) -> Callable[..., object]:
        """`action` as a callback, which reports here."""
        return self.reporting()(action)


def message_of(error: Exception) -> str:
    """Anything but a refusal is also logged, with its traceback."""
    if isinstance(error, PrimlabError):
        return str(error)
    logging.getLogger("primlab").error("a panel failed", exc_info=error)
    return f"a fault in primlab: {type(error).__name__}: {error}"
