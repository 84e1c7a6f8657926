"""Small controls that the form and the panels share."""

import html
import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import anywidget
import ipywidgets
import traitlets

from primlab.errors import InvalidArguments, quoted, unknown
from primlab.widgets.assets import STYLES, asset
from primlab.widgets.lifetime import W, close_widgets, lean, shared_parts
from primlab.words import printable

LINE_BREAK = "\N{DOWNWARDS ARROW WITH CORNER LEFTWARDS}"  # as copy.js pastes one
_LOOK_ALIKES = str.maketrans("<>&", "\u2039\u203a\uff06")


def styled(widget: W, *names: str) -> W:
    for name in names:
        widget.add_class(f"primlab-{name}")
    return widget


def has_class(widget: ipywidgets.Widget, name: str) -> bool:
    return f"primlab-{name}" in widget._dom_classes


def set_class(widget: ipywidgets.DOMWidget, name: str, has_it: bool) -> None:
    (widget.add_class if has_it else widget.remove_class)(f"primlab-{name}")


def set_visible(widget: ipywidgets.DOMWidget, is_visible: bool) -> None:
    set_class(widget, "hidden", not is_visible)


def set_options(menu: ipywidgets.Widget, options: Sequence[Any], value: Any) -> None:
    with menu.hold_sync():
        if tuple(menu.options) != tuple(options):
            menu.options = tuple(options)
        menu.value = value


def resize(box: ipywidgets.Box, count: int, make: Callable[[int], ipywidgets.Widget]) -> None:
    """Give a box `count` children, keeping those that it has and closing the rest."""
    old = box.children
    box.children = (*old[:count], *map(make, range(len(old), count)))
    close_widgets(*old[count:])


def field(caption: str, *controls: ipywidgets.Widget, flag: str = "", tip: str = "") -> Any:
    """Controls under a caption."""
    words = html.escape(caption) + f" <tt>{html.escape(flag)}</tt>" * bool(flag)
    label = lean(ipywidgets.HTML, f'<span title="{html.escape(tip)}">{words}</span>')
    return styled(lean(ipywidgets.Box, [label, *controls]), "field")


def text_field(description: str = "", placeholder: str = "") -> ipywidgets.Text:
    """It reports on Enter or on leaving, so half a word is never an error."""
    return lean(
        ipywidgets.Text, description=description, placeholder=placeholder, continuous_update=False
    )


def button(text: str, tooltip: str, action: Callable[[], object]) -> ipywidgets.Button:
    made = ipywidgets.Button(description=text, tooltip=tooltip, layout={"width": "auto"})
    made.on_click(lambda _: action())
    return made


def dropdown(description: str, options: Sequence[str] = ()) -> ipywidgets.Dropdown:
    snug = {"style": {"description_width": "initial"}, "layout": {"width": "auto"}}
    return ipywidgets.Dropdown(options=options, description=description, **snug)


def row(*widgets: ipywidgets.Widget) -> ipywidgets.HBox:
    return ipywidgets.HBox(widgets, layout={"flex_flow": "row wrap", "align_items": "center"})


def toolbar(*controls: ipywidgets.Widget) -> ipywidgets.Box:
    return styled(lean(ipywidgets.Box, controls), "tools")


def plain_label(name: str) -> str:
    """A user's name as the description of a control, which ipywidgets 7 would take for HTML."""
    return printable(name).translate(_LOOK_ALIKES)


class Edits:
    """Tells what the user does to controls from what `show` does to them."""

    def __init__(self) -> None:
        self._depth = 0

    @contextmanager
    def ignored(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def watch(self, control: W, act: Callable[[Any], object]) -> W:
        control.observe(lambda change: self._depth or act(change["new"]), "value")
        return control


class EngineMenu:
    """For a panel that shows what an engine makes of the problem, and has a menu of engines."""

    _engine: ipywidgets.Dropdown

    @property
    def engine(self) -> str:
        return self._engine.value

    @engine.setter
    def engine(self, name: str) -> None:
        if name not in self._engine.options:
            raise unknown("engine", name, self._engine.options)
        self._engine.value = name


class Choice(ipywidgets.Box):
    """Free text, with a menu of suggestions. A combobox hides those unlike its text."""

    value = traitlets.Unicode()

    def __init__(
        self, choices: Sequence[str], description: str = "", placeholder: str = ""
    ) -> None:
        text = text_field(description, placeholder)
        self._menu = lean(ipywidgets.Dropdown, options=tuple(choices), value=None)
        super().__init__([text, self._menu], **shared_parts(type(self)))
        styled(self, "choice")
        # A link would not let an observer put the old value back.
        self.observe(lambda _: setattr(text, "value", self.value), "value")
        text.observe(lambda _: setattr(self, "value", text.value), "value")
        self._menu.observe(self._take_suggestion, "value")

    def suggest(self, choices: Sequence[str]) -> None:
        self._menu.unobserve(self._take_suggestion, "value")
        set_options(self._menu, choices, None)
        self._menu.observe(self._take_suggestion, "value")

    def _take_suggestion(self, change: dict[str, Any]) -> None:
        if change["new"] is not None:
            self._menu.value = None
            self.value = change["new"]


class Checks(ipywidgets.Box):
    """A checkbox for each of some choices. `value` is those that are ticked."""

    value = traitlets.Tuple()

    def __init__(self) -> None:
        super().__init__(**shared_parts(type(self)))
        self._choices: Sequence[str] = ()
        self._edits = Edits()
        styled(self, "checks")

    @property
    def off(self) -> set[str]:
        return set(self._choices) - set(self.value)

    def show(self, labels: Mapping[str, str], ticked: Container[str]) -> None:
        self._choices = list(labels)
        with self._edits.ignored():
            resize(self, len(labels), self._new_box)
            for box, (choice, label) in zip(self.children, labels.items(), strict=True):
                box.description, box.value = label, choice in ticked
        self._read()

    def _new_box(self, place: int) -> ipywidgets.Checkbox:
        return self._edits.watch(lean(ipywidgets.Checkbox, indent=False), lambda _: self._read())

    def _read(self) -> None:
        boxes = zip(self._choices, self.children, strict=True)
        self.value = tuple(choice for choice, box in boxes if box.value)


class WholeNumber(ipywidgets.Text):
    """A number field would drop the point of 2.5 and read 25, so this one takes text."""

    value = traitlets.Union([traitlets.Int(), traitlets.Unicode()], default_value=0).tag(sync=True)

    def __init__(self, description: str = "") -> None:
        parts = shared_parts(type(self))
        super().__init__(description=description, continuous_update=False, **parts)
        styled(self, "size")

    def number(self, what: str = "") -> int:
        typed = str(self.value).strip()
        if not re.fullmatch(r"[+-]?[0-9]{1,19}(\.0)?", typed):
            raise InvalidArguments(
                f"{what or self.description} is a whole number in plain digits, not {quoted(typed)}"
            )
        return int(typed.removesuffix(".0"))


class CopyButtons(anywidget.AnyWidget):
    """A button for each of `texts`, by name, that copies it. It also looks after the line."""

    _esm = asset("dom.js", "copy.js")
    _css = STYLES
    texts = traitlets.Dict().tag(sync=True)

    def __init__(self, texts: dict[str, str]) -> None:
        super().__init__(texts=texts, **shared_parts(type(self)))
        self.is_refused = False  # what was typed last is no problem, so `texts` are of an older one
        self.on_msg(self._answer)

    def _answer(self, _: object, question: dict[str, Any], buffers: object) -> None:
        text = None if self.is_refused else self.texts[question["name"]]
        self.send({"id": question["id"], "text": text})


class DoubleClickGuard(anywidget.AnyWidget):
    """Put it in a box, and the buttons in that box take a double click as one click.

    It is for those whose second click would undo the first, or act on what has moved under it.
    """

    _esm = asset("double_click.js")
