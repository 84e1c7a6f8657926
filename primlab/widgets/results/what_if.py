"""The What if panel: one-step changes tried on real oneDNN, and two problems compared."""

from typing import Any

import ipywidgets

from primlab.interop.benchdnn.reader import as_problem
from primlab.measure.what_if.problems import MAX_MS, WhatIf
from primlab.measure.what_if.question import what_if
from primlab.ops import Attention
from primlab.ops.problem import Problem
from primlab.runtime.diff import Diff, diff
from primlab.runtime.engines import ONEDNN
from primlab.views import to_html
from primlab.views.results.diff import diff_picture
from primlab.widgets.controls import button, dropdown, row, set_options, set_visible, styled
from primlab.widgets.panel import Image
from primlab.widgets.running import RunPanel
from primlab.widgets.subjects import problem_of_line


class WhatIfPanel(RunPanel):
    """`answer` is the last `WhatIf`, `value` its timings, and `diff` the comparison on show."""

    title = "What if"
    _name = "what-if"

    def __init__(self, problem: Problem | str | None = None) -> None:
        self.max_ms = MAX_MS  # for each change
        self.answer: WhatIf | None = None
        self.diff: Diff | None = None
        self._other: Problem | None = None
        self._picked: Problem | None = None  # among the changes, and only while they are on offer
        tip = "Time each change of a tag, type, mask, broadcast or post-op"
        start = button("Try one-step changes", tip, self._clicked(self.ask))
        self._line = ipywidgets.Text(
            description="compare with",
            placeholder="another problem's line",
            continuous_update=False,
            style={"description_width": "initial"},
            layout={"flex": "1 1 300px"},
        )
        styled(self._line, "other")
        self._changes = dropdown("or")
        self._changes.layout.max_width = "45%"
        self._swap = button(
            "Switch to it", "Make it the problem, and keep this one here", self.swap
        )
        self._table = ipywidgets.HTML()
        hint = "Each change is dispatched, checked and timed by real oneDNN."
        super().__init__([start], [start], [], hint)
        self.children += (row(self._line, self._changes, self._swap), self._table)
        self._edits.watch(self._line, self._read_line)
        self._edits.watch(self._changes, self._pick)
        self._show_diff()
        if problem is not None:
            self.draw(as_problem(problem))

    @classmethod
    def applies_to(cls, problem: Problem) -> bool:
        return not isinstance(problem, Attention)  # which oneDNN cannot time

    def draw(self, problem: Problem) -> None:
        super().draw(problem)
        self._show_diff(may_dispatch=not self.is_running)  # a run can hold the worker for long

    def ask(self) -> None:
        self._start(lambda problem: what_if(problem, max_ms=self.max_ms))

    def _present(self, answer: Any) -> None:
        self.answer, self._results = answer, answer.results
        self._output.value = to_html(answer)
        self._picked = answer.best.problem if answer.best else None
        self._show_diff()

    def to_html(self) -> str:
        return super().to_html() + self._table.value

    def _image(self, bare: bool) -> Image:
        if self._results is None and self.diff is not None:
            return diff_picture(self.diff).to_svg(bare=bare)
        return super()._image(bare)

    def compare(self, other: Problem | str | None) -> None:
        """Show how another problem differs from the panel's. None clears the comparison."""
        if other is not None:
            other = as_problem(other)
            other.describe()
        self._other, self._picked = other, None
        self._show_diff()

    def swap(self) -> None:
        if (chosen := self._compared()) and self.problem:
            self._other, self._picked = self.problem, None
            self.propose(chosen)

    def _offered(self) -> list[tuple[str, Problem]]:
        """The last answer's changes, if they are changes of the problem on show."""
        if self.answer is None or self.is_stale:
            return []
        return [(outcome.change, outcome.problem) for outcome in self.answer if outcome.impl]

    def _compared(self) -> Problem | None:
        return self._picked if self._picked and self._offered() else self._other

    def _read_line(self, line: str) -> None:
        with self.errors.reporting():
            self.compare(problem_of_line(line) if line.strip() else None)

    def _pick(self, problem: Problem | None) -> None:
        with self.errors.reporting():
            self._picked = problem
            self._show_diff()

    def _show_diff(self, may_dispatch: bool = True) -> None:
        problem, other = self.problem, self._compared()
        engine = ONEDNN.name if may_dispatch and self.answer is not None else None
        self.diff = diff(problem, other, engine) if problem and other else None
        self._table.value = "" if self.diff is None else to_html(self.diff)
        offered = self._offered()
        with self._edits.ignored():
            self._line.value = str(other or "")
            set_options(self._changes, offered, other if other in dict(offered).values() else None)
        set_visible(self._changes, bool(offered))
        self._swap.disabled = other is None
