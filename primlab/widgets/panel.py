"""What every panel has in common, alone or inside the explorer."""

import html
from collections.abc import Callable, Iterator, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import ipywidgets

from primlab.errors import InvalidArguments
from primlab.interop.benchdnn.reader import as_problem
from primlab.ops.problem import Problem
from primlab.saving import checked_path, write
from primlab.views.handout.page import Part, page
from primlab.widgets.controls import has_class
from primlab.widgets.error_box import ErrorBox
from primlab.widgets.keeper import Keeper, in_kernel, view_of
from primlab.widgets.lifetime import close_widgets, lean
from primlab.widgets.save_button import SaveButton
from primlab.widgets.schedules import Schedules

if TYPE_CHECKING:
    from primlab.views.results.charts import Chart

Image: TypeAlias = "str | Chart"  # an SVG document, or a plot that makes its own PDF

_SUFFIXES = ".html", ".svg", ".png", ".pdf"


class Frame(ipywidgets.VBox):
    """A box that can end a cell, outlasts its kernel, saves as a file, and closes its parts."""

    _keeper: Keeper | None = None

    def to_html(self) -> str:
        """What it shows, but for the frames inside it, as HTML that needs no kernel."""
        return ""

    def to_svg(self) -> str:
        """What it shows now, as an SVG document that stands alone."""
        return _as_svg(self._image(False))

    def _image(self, bare: bool) -> Image:
        """What it shows now, to save as SVG, PDF or PNG."""
        raise InvalidArguments("there is nothing to save yet")

    def save(
        self, path: str | PathLike[str], *, variants: object = None, bare: bool = False
    ) -> None:
        """Write a page that needs no Python (.html), or an image (.svg, .png or .pdf).

        The reader of a page can switch between `variants`: tags, lines, problems or changes, in a
        list or by name in a dict. With `bare`, an image has the cells alone, without the notes.
        """
        path = checked_path(path, *_SUFFIXES)
        write(path, self._content(path.suffix.lower(), bare, variants, path.stem))

    def _content(self, suffix: str, bare: bool, variants: object = None, title: str = "") -> bytes:
        if suffix == ".html":
            if bare:
                raise InvalidArguments("only an image can be bare: save it as .svg, .png or .pdf")
            parts = list(self._page_parts() if variants is None else self._varied_parts(variants))
            if not any(parts):
                raise InvalidArguments("there is nothing to save yet")
            return page(title or repr(self).strip("<>"), parts).encode(errors="replace")
        if variants is not None:
            raise InvalidArguments("only a page has variants: save it as .html")
        image = self._image(bare)
        if suffix == ".svg":
            return _as_svg(image).encode(errors="replace")
        from primlab.views.handout.images import to_pdf, to_png

        pdf = to_pdf(image) if isinstance(image, str) else image.to_pdf()
        return pdf if suffix == ".pdf" else to_png(pdf)

    def _page_parts(self) -> Iterator[Part]:
        """What a saved page has of it, and of the frames inside it."""
        yield self.to_html()
        yield from self._inner_parts()

    def _inner_parts(self) -> Iterator[Part]:
        for frame in _frames_in(self):
            yield from frame._page_parts()

    def _varied_parts(self, variants: object) -> Iterator[Part]:
        raise InvalidArguments("only a picture of a problem or a tensor has variants")

    def _save_button(
        self, name: str, suffixes: Sequence[str] = _SUFFIXES, has_grid: bool = False
    ) -> SaveButton:
        return lean(SaveButton, self._content, suffixes, stem=f"primlab-{name}", has_grid=has_grid)

    def _saved_parts(self) -> Iterator[str]:
        yield self.to_html()
        for frame in _frames_in(self):
            yield from frame._saved_parts()

    def _saved_markup(self) -> str:
        return "".join(f"<div>{part}</div>" for part in self._saved_parts() if part)

    def _own_keeper(self) -> Keeper:
        """Made on first use: a frame that is only a part of another needs none."""
        if self._keeper is None:
            self._keeper = lean(Keeper, self, self._saved_markup)
            self.children += (self._keeper,)
        return self._keeper

    def _ipython_display_(self, **_: object) -> None:
        if not in_kernel():
            raise NotImplementedError  # which sends IPython on to `_repr_mimebundle_`
        self._own_keeper().display()

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        return {"text/plain": repr(self), "text/html": self._saved_markup(), **view_of(self)}

    def close(self) -> None:
        close_widgets(self.layout, *self.children)
        super().close()


def _as_svg(image: Image) -> str:
    return image if isinstance(image, str) else image.to_svg()


def _frames_in(box: ipywidgets.Widget) -> Iterator[Frame]:
    """The outermost frames that are in sight."""
    for child in getattr(box, "children", ()):
        if not has_class(child, "hidden"):
            yield from [child] if isinstance(child, Frame) else _frames_in(child)


def line_html(problem: Problem) -> str:
    return f"<code>{html.escape(problem.repro())}</code>"


class Panel(Frame):
    """One view of a problem.

    A subclass sets `title`, hands its widgets to `__init__`, and defines `draw`, `value` and
    `_image`. It makes its widgets once and updates them, so that changes leak nothing, and wraps
    its callbacks in `self.errors.reporting()`. Its CSS class is `primlab-` and its `name()`.
    """

    title: ClassVar[str]
    _name: ClassVar[str] = ""  # if it is not the title in lower case

    def __init__(self, children: Sequence[ipywidgets.Widget]) -> None:
        self.errors = ErrorBox()
        super().__init__([self.errors, *children])
        self.add_class("primlab-panel")
        self.add_class(f"primlab-{self.name()}")
        # A panel whose controls change the problem calls this. The explorer redirects it to
        # itself, so that the line and the other panels follow.
        self.propose: Callable[[Problem], None] = self.show
        self.schedules = Schedules()  # the explorer puts its own here

    def __repr__(self) -> str:
        return f"<{self.title} panel>"

    @classmethod
    def name(cls) -> str:
        """What `pl.explore(panels=...)` calls it."""
        return cls._name or cls.title.lower()

    @classmethod
    def applies_to(cls, problem: Problem) -> bool:
        """Whether the explorer gives it a tab."""
        return True

    @classmethod
    def comes_first_for(cls, problem: Problem) -> bool:
        """Whether it shows the primitive so well that the explorer opens on it."""
        return False

    def show(self, problem: Problem | str) -> None:
        """Draw the problem. If that fails, say why and keep the last good picture."""
        with self.errors.reporting():
            self.draw(as_problem(problem))

    def draw(self, problem: Problem) -> None:
        """Update the widgets, or raise before changing any. This must be quick: start no run."""
        raise NotImplementedError

    @property
    def value(self) -> Any:
        """What the panel shows now, for use in Python."""
        raise NotImplementedError
