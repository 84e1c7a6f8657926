"""A panel that shows a picture: hover, a pin, sliders for the window, and the static forms."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from html import escape
from typing import Any, ClassVar

import anywidget
import ipywidgets
import traitlets

from primlab.errors import InvalidArguments, PrimlabError
from primlab.ops.problem import Problem
from primlab.views.handout.page import Live, Part, one_of
from primlab.views.picture import Picture, Span, Text, fragments
from primlab.widgets.assets import STYLES, asset
from primlab.widgets.controls import Edits, styled, toolbar
from primlab.widgets.lifetime import close_widgets, lean
from primlab.widgets.panel import Image, Panel, line_html
from primlab.widgets.variants import variants_of

_SCRIPT = asset("picture.js")
_MOST_TENSORS = 12  # on a saved page, besides the one on show


class PictureView(anywidget.AnyWidget):
    """The browser's half."""

    _esm = _SCRIPT
    _css = STYLES
    scene = traitlets.Unicode().tag(sync=True)  # JSON: both sides would walk a dict many times
    pinned = traitlets.Unicode().tag(sync=True)

    def on_action(self, act: Callable[[str], object]) -> None:
        """`act` is told the `data-action` of what was clicked."""
        self.on_msg(lambda _, message, __: act(message["action"]))

    def display(self, picture: Picture) -> None:
        self.scene = json.dumps(_scene(picture, self.pinned))


def _scene(picture: Picture, pinned: str) -> dict[str, Any]:
    lists: dict[tuple[str, ...], int] = {}  # the cells of a row all have the same links
    pieces: dict[str, int] = {}  # and details share most of their figures
    spots = {
        key: (
            note,
            lists.setdefault(tuple(links), len(lists)),
            *(pieces.setdefault(piece, len(pieces)) for piece in fragments(detail)),
        )
        for key, (note, links, detail) in picture.spots.items()
    }
    scene = {"spots": spots, "links": [*lists], "pieces": [*pieces], "example": picture.example}
    return scene | {"markup": picture.markup(pinned)}


def live_picture(name: str, picture: Picture, pinned: str = "") -> Live:
    """For a saved page."""
    scene = _scene(picture, pinned)
    return Live(name, _SCRIPT, {"scene": scene, "pinned": pinned}, scene["markup"])


class PicturePanel(Panel):
    """A subclass builds a `Picture` in `redraw`, from `self.starts`, and hands it to `present`."""

    _settings: ClassVar[tuple[str, ...]] = ()  # the attributes that its next picture depends on
    _problem: Problem | None = None

    def __init__(self, tools: Sequence[ipywidgets.Widget]) -> None:
        self.edits = Edits()
        self.starts: dict[str, int] = {}  # where the user has moved the window, by axis
        self.view = lean(PictureView)
        self.sliders = styled(lean(ipywidgets.Box), "sliders")
        self._save = self._save_button(self.name(), has_grid=True)
        super().__init__([*tools, self.view, self.sliders, self._save])
        self.present(Picture([Text("Nothing to draw yet.", "aside")]))

    def redraw(self) -> None:
        """Draw the present subject again, after a change to how it is shown."""
        raise NotImplementedError

    def present(self, picture: Picture) -> None:
        self._picture = picture
        self.view.display(picture)
        old = self.sliders.children
        self.sliders.children = tuple(map(self._slider, picture.spans))
        close_widgets(*(slider for slider in old if slider not in self.sliders.children))

    def _slider(self, span: Span) -> ipywidgets.IntSlider:
        """A slider never changes its range: the browser would report that as a move by the user."""
        track = {"description": span.axis, "max": span.size - span.extent, "step": span.step}
        for slider in self.sliders.children:
            if all(getattr(slider, name) == value for name, value in track.items()):
                with self.edits.ignored():
                    slider.value = span.start
                return slider
        slider = lean(ipywidgets.IntSlider, span.start, **track)
        return self.edits.watch(slider, self.errors.guarded(partial(self._slide, span.axis)))

    def _slide(self, axis: str, start: int) -> None:
        self.starts = {span.axis: span.start for span in self._picture.spans} | {axis: start}
        self.view.pinned = ""  # or the window would snap back to it
        self.redraw()

    def _set(self, name: str, value: object) -> None:
        """Set an attribute from its control."""
        with self.errors.reporting():
            setattr(self, name, value)

    def catch_up(self) -> None:
        """Draw what was put off."""

    def to_html(self) -> str:
        self.catch_up()
        return self._picture.to_html(self.view.pinned)

    def _image(self, bare: bool) -> Image:
        self.catch_up()
        return self._picture.to_svg(self.view.pinned, bare=bare)

    def _page_parts(self) -> Iterator[Part]:
        yield from self._varied_parts(None)

    def _varied_parts(self, variants: object) -> Iterator[Part]:
        subjects, chosen = variants_of(self._subject(), variants)
        options = {
            label: [line_html(own) if isinstance(own, Problem) else "", *parts]
            for (label, own), parts in zip(
                subjects.items(), self._drawn_apart(subjects.values()), strict=True
            )
        }
        yield from one_of("variant", options, chosen)
        yield from self._inner_parts()

    def _subject(self) -> Any:
        return self._problem

    def _drawn_apart(self, subjects: Iterable[Any]) -> Iterator[Sequence[Part]]:
        """How each would look here. A twin draws them, so that this panel stays as it is."""
        self.catch_up()
        with closing(type(self)()) as twin:  # type: ignore[call-arg]
            twin.schedules, twin._picture = self.schedules, self._picture
            for subject in subjects:
                with twin.edits.ignored():
                    for name in "starts", "_problem", *self._settings:
                        setattr(twin, name, getattr(self, name))
                twin.view.pinned = self.view.pinned
                try:
                    yield twin._pictures_of(subject)
                except PrimlabError as refusal:
                    yield [f"<p>{escape(str(refusal))}</p>"]

    def _pictures_of(self, subject: Any) -> Sequence[Part]:
        """Only a twin is asked."""
        if subject is not None:
            self.draw(subject)
        return [live_picture(self.name(), self._picture, self.view.pinned)]

    def _each_tensor(self, attribute: str, names: Sequence[str]) -> Sequence[Part]:
        """A menu of the pictures that setting `attribute` to each name gives."""
        chosen, options = getattr(self, attribute), dict[str, Sequence[Part]]()
        shown = [name for at, name in enumerate(names) if at < _MOST_TENSORS or name == chosen]
        before = {name: getattr(self, name) for name in ("starts", *self._settings)}
        for name in shown:
            for setting, value in before.items():
                setattr(self, setting, value)
            setattr(self, attribute, name)
            options[name] = [live_picture(f"{self.name()} {name}", self._picture, self.view.pinned)]
        return one_of(attribute, options, chosen)


class ProblemPanel(PicturePanel):
    """A picture of a problem, under a row of tools that may change it."""

    def __init__(self, tools: Sequence[ipywidgets.Widget]) -> None:
        self._tools = toolbar(*tools)
        super().__init__([self._tools])

    @property
    def problem(self) -> Problem:
        if self._problem is None:
            raise InvalidArguments("the panel has no problem yet: call show(problem)")
        return self._problem

    def redraw(self) -> None:
        self.draw(self.problem)

    def _saved_parts(self) -> Iterator[str]:
        yield line_html(self._problem) if self._problem else ""
        yield from super()._saved_parts()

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
