"""Using a widget from Python, as the browser would."""

import ipywidgets

from primlab.widgets.lifetime import _SHARED


def descendants(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from descendants(child)


def control(widget, description):
    """The control that has this label. For a text field with a menu, its text field."""
    return next(w for w in descendants(widget) if getattr(w, "description", "") == description)


def click(panel, action):
    """On the part of its picture that has this `data-action`."""
    panel.view._handle_custom_msg({"action": str(action)}, [])


def complaints(explorer):
    boxes = explorer.errors, *(panel.errors for panel in explorer.panels.values())
    return [box.message for box in boxes if box.message]


def live_widgets():
    """Apart from the layout and the styles that all controls share, which are made on first use."""
    return len({*ipywidgets.widgets.widget._instances.values()} - {*_SHARED.values()})
