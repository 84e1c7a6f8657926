"""The explorer: one problem as a line, as controls and in panels."""

import html
import warnings
from collections.abc import Iterator, Sequence

import ipywidgets

from primlab.errors import PrimlabError
from primlab.interop.benchdnn.reader import as_problem
from primlab.ops.problem import Problem
from primlab.views.handout.page import Part, one_of
from primlab.widgets.controls import CopyButtons, Edits, set_visible, styled, text_field
from primlab.widgets.error_box import ErrorBox
from primlab.widgets.form.form import Change, ProblemForm
from primlab.widgets.lifetime import lean
from primlab.widgets.panel import Frame, Image, line_html
from primlab.widgets.running import RunPanel
from primlab.widgets.stage import Panels, Stage
from primlab.widgets.subjects import problem_of_line
from primlab.widgets.variants import variants_of

FORM = "problem"  # the name of the controls, among those of the panels


class Explorer(Frame):
    """`value` is the problem, and `panels` has the panels by name."""

    def __init__(self, problem: Problem, names: Sequence[str]) -> None:
        problem.describe()
        self._value = self._draft = problem
        self._edits = Edits()
        self.errors = ErrorBox()
        self._notes = styled(lean(ipywidgets.HTML), "notes", "hidden")
        self._line = self._edits.watch(styled(text_field(), "line"), self._change_line)
        self._form = ProblemForm(self._edit) if FORM in names else None
        self._copy = CopyButtons(_copies(problem))
        self._stage = Stage([name for name in names if name != FORM], problem, self._take)
        self.panels = Panels(self._stage)
        body = [*filter(None, [self._form]), self._stage.widget]
        save = self._save_button("explorer", [".html"])
        top = styled(lean(ipywidgets.Box, [self._line, self._copy, save]), "top")
        self._show_draft(problem)
        below = styled(lean(ipywidgets.Box, body), "body")
        super().__init__([top, self._notes, self.errors, below])
        styled(self, "explorer")

    @property
    def value(self) -> Problem:
        """The last problem that made sense. Set it to a problem or a line to show that."""
        return self._value

    @value.setter
    def value(self, problem: Problem | str) -> None:
        problem = as_problem(problem)
        problem.describe()
        self._take(problem)

    def _take(self, problem: Problem) -> None:
        self._edit(lambda _: problem)

    def _change_line(self, line: str) -> None:
        self._edit(lambda _: problem_of_line(line))

    def _edit(self, change: Change) -> None:
        """The controls hold a draft, since the way to a good problem may lead through a bad one."""
        with self._stage.lock, self.errors.reporting():
            draft = self._draft = self._read(change)
            try:
                draft.describe()
            except PrimlabError:
                self._show_draft(draft)
                raise
            self._value = draft
            self._stage.show(draft, then=lambda: self._show_draft(draft))

    def _read(self, change: Change) -> Problem:
        """The changed draft. JupyterLab hides a callback's warnings, so they go under the line."""
        self._copy.is_refused = True
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            try:
                draft = change(self._draft)
            finally:
                notes = dict.fromkeys(html.escape(str(each.message)) for each in caught)
                self._notes.value = "".join(f'<div class="mathjax_ignore">{n}</div>' for n in notes)
                set_visible(self._notes, bool(notes))
        self._copy.is_refused = False
        return draft

    def _show_draft(self, draft: Problem) -> None:
        with self._edits.ignored():
            self._line.value = draft.repro()
        self._copy.texts = _copies(draft)
        if self._form:
            self._form.show(draft)

    def to_html(self) -> str:
        """The line, the picture in view or else the last one that was, all results and edits."""
        with self._stage.lock:
            made = (own for panel in self._stage.made.values() for own in (panel, *panel.children))
            runs = [panel for panel in made if isinstance(panel, RunPanel)]
            panels = *filter(None, [self._stage.picture()]), *runs
            parts = line_html(self.value), *(panel.to_html() for panel in panels)
        return "".join(f"<div>{part}</div>" for part in parts if part)

    def _saved_parts(self) -> Iterator[str]:
        yield self.to_html()

    def _image(self, bare: bool) -> Image:
        """That of the picture in view, or else of the last one that was."""
        return self._stage.foremost()._image(bare)

    def _page_parts(self) -> Iterator[Part]:
        yield from self._varied_parts(None)

    def _varied_parts(self, variants: object) -> Iterator[Part]:
        """A tab for each picture, and the results below."""
        with self._stage.lock:
            problems, chosen = variants_of(self.value, variants)
            tabs = self._stage.tabs_of(list(problems.values()))
            options = {
                label: [line_html(problem), *own]
                for (label, problem), own in zip(problems.items(), tabs, strict=True)
            }
            below = self._stage.parts_below()
        yield from (*one_of("variant", options, chosen), *below)

    def __repr__(self) -> str:
        return f"<Explorer {self.value}>"


def _copies(problem: Problem) -> dict[str, str]:
    python = f"import primlab as pl\n\nproblem = pl.{problem!r}\noutputs = pl.run(problem)\n"
    return {"line": problem.repro(), "Python": python}
