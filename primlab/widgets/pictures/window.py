"""The Window panel."""

from collections.abc import Iterable

from primlab.errors import InvalidArguments, unknown
from primlab.memory.dims import Dims
from primlab.ops.problem import Problem
from primlab.views.kernel.planning import resolved
from primlab.views.layout.grid import checked_index, key_of
from primlab.views.window.drawing import window_picture
from primlab.views.window.field import Field, has_window
from primlab.widgets.picture_panel import ProblemPanel, index_in


class WindowPanel(ProblemPanel):
    """Which elements a window joins, and how many cache lines they lie in."""

    title = "Window"

    def __init__(self) -> None:
        super().__init__([])
        self.view.observe(self._follow_pin, "pinned")

    @classmethod
    def applies_to(cls, problem: Problem) -> bool:
        return has_window(problem)

    @property
    def value(self) -> Field:
        """It has the sides `src` and `dst`, and `partners(side, index)` in the other one."""
        if not self.applies_to(self.problem):
            raise InvalidArguments(f"{self.problem.driver} has no window")
        return Field(self.problem.describe())

    @property
    def pinned(self) -> tuple[str, Dims] | None:
        """The tensor and the index of the pinned cell."""
        name, index, *_ = *self.view.pinned.split(), "", ""
        return None if name in ("", "tap", "padding") else (name, index_in(index))

    def pin(self, index: Iterable[int] | None, tensor: str | None = None) -> None:
        """Keep a cell of dst, or of `tensor`, lit, and move the picture to it. None lets go."""
        field = self.value
        dims = {side.name: side.dims for side in (field.dst, field.src)}
        if (name := tensor or field.dst.name) not in dims:
            raise unknown("tensor", name, dims)
        key = "" if index is None else f"{name} {key_of(checked_index(index, dims[name]))}"
        self.view.pinned = key

    def _follow_pin(self, _: object) -> None:
        """A pin chooses the channel that is drawn."""
        if self._problem:
            with self.errors.reporting():
                self.redraw()

    def draw(self, problem: Problem) -> None:
        descriptor = problem.describe()
        if self.applies_to(problem):
            descriptor, _ = resolved(problem, "cpu", self.schedules.of("cpu"))
        is_resized = self._problem is None or problem.dims != self._problem.dims
        picture = window_picture(
            problem, descriptor, {} if is_resized else self.starts, self.pinned
        )
        self.present(picture)
        self._problem, self.starts = problem, {span.axis: span.start for span in picture.spans}
