"""A panel that shows a picture: hover, a pin, sliders for the window, and the static forms."""

import json
from collections.abc import Callable, Sequence

import anywidget
import ipywidgets
import traitlets

from primlab.errors import InvalidArguments, PrimlabError
from primlab.ops.problem import Problem
from primlab.views.picture import Picture, Text
from primlab.widgets.controls import STYLES, Edits, asset, lean, resize, styled
from primlab.widgets.panel import Panel, WithStaticForm


class PictureView(anywidget.AnyWidget):
    """The browser's half. A click on an element with `data-action` arrives as a message."""

    _esm = asset("picture.js")
    _css = STYLES
    scene = traitlets.Unicode().tag(sync=True)  # JSON: both sides would walk a dict many times
    pinned = traitlets.Unicode().tag(sync=True)

    def display(self, picture: Picture) -> None:
        markup = picture.markup(self.pinned)
        self.scene = json.dumps(
            {"markup": markup, "spots": picture.spots, "example": picture.example}
        )


class PicturePanel(WithStaticForm, Panel):
    """A subclass builds a `Picture` in `redraw`, from `self.starts`, and hands it to `present`."""

    def __init__(self, tools: Sequence[ipywidgets.Widget]) -> None:
        self.edits = Edits()
        self.starts: dict[str, int] = {}  # where the user has moved the window, by axis
        self.view = lean(PictureView)
        self.sliders = styled(lean(ipywidgets.Box), "sliders")
        super().__init__([*tools, self.view, self.sliders])
        self.present(Picture([Text("Nothing to draw yet.", "aside")]))

    def redraw(self) -> None:
        """Draw the present subject again, after a change to how it is shown."""
        raise NotImplementedError

    def present(self, picture: Picture) -> None:
        self._picture = picture
        self.view.display(picture)
        with self.edits.ignored():
            resize(self.sliders, len(picture.spans), self._new_slider)
            for slider, span in zip(self.sliders.children, picture.spans, strict=True):
                with slider.hold_sync():
                    slider.description, slider.max = span.axis, span.size - span.extent
                    slider.step, slider.value = span.step, span.start

    def _new_slider(self, place: int) -> ipywidgets.IntSlider:
        return self.edits.watch(lean(ipywidgets.IntSlider), lambda start: self._slide(place, start))

    def _slide(self, place: int, start: int) -> None:
        spans = self._picture.spans
        self.starts = {span.axis: span.start for span in spans} | {spans[place].axis: start}
        self.view.pinned = ""  # or the window would snap back to it
        with self.errors.reporting():
            self.redraw()

    def to_svg(self) -> str:
        return self._picture.to_svg(self.view.pinned)

    def to_html(self) -> str:
        return self._picture.to_html(self.view.pinned)


class ProblemPanel(PicturePanel):
    """A picture of a problem, under a row of tools that may change it."""

    def __init__(self, tools: Sequence[ipywidgets.Widget]) -> None:
        self._problem: Problem | None = None
        super().__init__([styled(lean(ipywidgets.Box, tools), "tools")])

    @property
    def problem(self) -> Problem:
        if self._problem is None:
            raise InvalidArguments("the panel has no problem yet: call show(problem)")
        return self._problem

    def _edit(self, change: Callable[[Problem], Problem]) -> None:
        with self.errors.reporting():
            try:
                changed = change(self.problem)
                changed.describe()
            except PrimlabError:
                self.redraw()  # so that the controls say again what the picture says
                raise
            self.propose(changed)


def index_in(key: str) -> tuple[int, ...]:
    """The index that a cell's key spells, or none."""
    fields = key.split(",")
    return tuple(map(int, fields)) if all(map(str.isdecimal, fields)) else ()
