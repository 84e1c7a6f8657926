"""Making widgets cheaply, and closing them with all that they own."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import ipywidgets

W = TypeVar("W", bound=ipywidgets.DOMWidget)
_SHARED: dict[type, ipywidgets.Widget] = {}


def lean(kind: type[W], *args: Any, **options: Any) -> W:
    """A widget that only CSS classes dress. Its layout and style are shared: never change them."""
    return kind(*args, **shared_parts(kind), **options)


def shared_parts(kind: type[ipywidgets.Widget]) -> dict[str, ipywidgets.Widget]:
    """One layout and one style for all the controls that leave theirs alone.

    Each widget costs the browser a message, and these would be two in three of them.
    """
    traits = (name for name in ("layout", "style") if hasattr(kind, name))
    return {name: _shared(getattr(kind, name).klass) for name in traits}


def _shared(kind: type[ipywidgets.Widget]) -> ipywidgets.Widget:
    if kind not in _SHARED or _SHARED[kind].comm is None:  # as after `Widget.close_all()`
        _SHARED[kind] = kind()
    return _SHARED[kind]


def close_widgets(*widgets: ipywidgets.Widget) -> None:
    """Close widgets with all that they own: ipywidgets keeps each one alive until it is closed."""
    for widget in widgets:
        owned = [getattr(widget, name, None) for name in ("layout", "style")]
        close_widgets(*{*owned} - {None, *_SHARED.values()}, *getattr(widget, "children", ()))
        widget.close()


@contextmanager
def closing_on_error(widget: ipywidgets.Widget) -> Iterator[None]:
    """For setting a widget up: after a refusal, nobody has it to close."""
    try:
        yield
    except BaseException:
        widget.close()
        raise
