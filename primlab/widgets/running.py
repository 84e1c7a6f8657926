"""What the panels that measure have in common: a run in the background, and its results."""

import html
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import ipywidgets

from primlab.cancel import Cancelled, cancellable
from primlab.errors import InvalidArguments
from primlab.locks import new_lock
from primlab.measure.ceilings import with_ceilings
from primlab.measure.progress import WAITING, listening
from primlab.measure.results import Results
from primlab.ops.problem import Problem
from primlab.views.handout.page import Part
from primlab.views.results import report
from primlab.views.results import summary as results_view
from primlab.widgets.controls import (
    Edits,
    button,
    dropdown,
    row,
    set_class,
    set_options,
    set_visible,
)
from primlab.widgets.lifetime import lean
from primlab.widgets.panel import Image, Panel, line_html

_PROGRESS_INTERVAL = 0.25  # seconds; drawing more often takes time from the cores under test
_QUEUED_CLICK = 0.2  # a click this soon after a foreground run was made during it
_UNSEEN = 2.0  # seconds; a panel that is only being drawn again is back sooner


class _Run(NamedTuple):
    problem: Any
    outcome: Any  # what `_present` takes


class RunPanel(Panel):
    """A panel that measures on request. `starters` are the controls that a run disables."""

    stale = "Stale: the problem has changed since this was measured."
    _running: ClassVar[set["RunPanel"]] = set()

    def __init__(
        self,
        starters: Sequence[ipywidgets.Widget],
        controls: Sequence[ipywidgets.Widget],
        beside_status: Sequence[ipywidgets.Widget],
        hint: str,
        subject: object = None,
    ) -> None:
        # Colab does not pass on what a thread sends while no cell runs.
        self.background = "google.colab" not in sys.modules
        self.problem: Any = subject  # what is measured: a problem, a log, a profile or a graph
        self._results: Results | None = None
        self._measured: Problem | None = None  # what the panel showed when the results were made
        self._plot_kind, self._hint, self._starters = "auto", hint, starters
        self._request, self._idle = threading.Event(), threading.Event()
        self._idle.set()
        self._lock = new_lock()  # a run ends on its own thread, perhaps amid an edit
        self._reported = self._ended = -_QUEUED_CLICK
        self._cancel = button("Cancel", "Stop the run", self.cancel)
        self._cancel.add_class("primlab-cancel")
        tip = "Stop the runs of this notebook's other panels, which this one waits for"
        self._cancel_others = button("Cancel the other run", tip, self._stop_others)
        self._runs: list[_Run] = []
        self._edits, self._earlier = Edits(), dropdown("show")
        self._edits.watch(self._earlier, self._recall)
        self._unseen_since: float | None = None
        self._waiters = 0
        self._bar = ipywidgets.FloatProgress(max=1, layout={"width": "140px"})
        self._status, self._output, self._links = (lean(ipywidgets.HTML) for _ in range(3))
        self._status.add_class("primlab-status")
        progress = self._cancel, self._bar, self._status, self._cancel_others
        state = row(*beside_status, self._earlier, *progress)
        self._save = self._save_button(self.name())
        super().__init__([row(*controls), state, self._output, self._links, self._save])
        self._view_count = 0  # which makes the browser count
        self.observe(self._count_views, "_view_count")
        self._show_state()

    @property
    def value(self) -> Results | None:
        """The results on show, or None before the first run."""
        return self._results

    @property
    def is_running(self) -> bool:
        return not self._idle.is_set()

    @property
    def is_stale(self) -> bool:
        return self._results is not None and self._measured != self.problem

    def draw(self, problem: Problem) -> None:
        problem.describe()
        self.problem = problem
        self._show_state()

    def _image(self, bare: bool) -> Image:
        from primlab.views.results.throughput import figure

        if self._results is None:
            raise InvalidArguments("there is no plot yet: run a measurement first")
        return figure(self._results, self._plot_kind)

    def to_html(self) -> str:
        return f"<b>{self.stale}</b>" * self.is_stale + self._output.value

    def _page_parts(self) -> Iterator[Part]:
        if markup := self.to_html():
            yield from (f"<h2>{html.escape(self.title)}</h2>", markup)

    def _saved_parts(self) -> Iterator[str]:
        yield line_html(self.problem) if isinstance(self.problem, Problem) else ""
        yield self.to_html()

    def cancel(self) -> None:
        self._request.set()

    def wait(self) -> Results | None:
        """Wait for the run to end, and give the results on show. Interrupt cancels the run."""
        self._waiters += 1
        try:
            while not self._idle.wait(0.1):
                pass
        except KeyboardInterrupt:
            self.cancel()
            raise
        finally:
            self._waiters -= 1
        with self._lock:
            return self._results

    def close(self) -> None:
        self.cancel()
        super().close()

    def _clicked(self, action: Callable[[], object]) -> Callable[[], None]:
        """`action` for a button: a refusal is shown, and clicks made during a run are dropped."""

        def guarded() -> None:
            is_queued = not self.background and time.perf_counter() - self._ended <= _QUEUED_CLICK
            if not (self.is_running or is_queued):
                with self.errors.reporting():
                    action()

        return guarded

    def _count_views(self, change: dict[str, Any]) -> None:
        is_lost = self.is_running and not change["new"]
        self._unseen_since = time.perf_counter() if is_lost else None

    def _stop_others(self) -> None:
        for panel in self._running - {self}:
            panel.cancel()

    def _start(self, work: Callable[[Any], Any], about: Any = None) -> None:
        """Show what `work` makes of the problem. With `about`, it shows an earlier run again."""
        problem = about or self.problem
        if self._request.is_set():  # the last run is about to end
            self.wait()
        with self._lock:
            if problem is None:
                raise InvalidArguments("there is nothing to measure: give panel.show() a problem")
            if self.is_running:
                raise InvalidArguments(
                    "this panel is still measuring: call its wait() or cancel() first"
                )
            self._idle.clear()
            self._request.clear()
            self._running.add(self)
            self._bar.value, self._status.value, self._unseen_since = 0, "starting", None
            self._show_state()
        arguments = work, problem, about is None
        if self.background:
            threading.Thread(target=self._run, args=arguments, daemon=True).start()
        else:
            self._run(*arguments)

    def _run(self, work: Callable[[Any], Any], problem: Any, is_new: bool) -> None:
        note, before = "", self._results
        try:
            with self.errors.reporting(), cancellable(self._request), listening(self._progress):
                try:
                    outcome = work(problem)
                    self._measured = problem
                    try:
                        self._present(outcome)
                    finally:
                        if is_new and self._results is not before:
                            self._remember(_Run(problem, outcome))
                except (Cancelled, KeyboardInterrupt):
                    note = "Cancelled."
        finally:
            with self._lock:
                self._ended = time.perf_counter()
                self._running.discard(self)
                self._idle.set()
                self._show_state(note)

    def _remember(self, run: _Run) -> None:
        self._runs.append(run)
        options = [(f"result {place + 1}", place) for place in range(len(self._runs))]
        with self._edits.ignored():
            set_options(self._earlier, options, len(options) - 1)

    def _recall(self, place: int | None) -> None:
        if place is not None and not self.is_running:
            problem, outcome = self._runs[place]
            self._start(lambda _: outcome, problem)

    def _progress(self, share: float, text: str) -> None:
        now, since = time.perf_counter(), self._unseen_since
        if since is not None and now - since > _UNSEEN and not self._waiters:
            self.cancel()  # its cell was run again or cleared, which took the Cancel button away
        if now - self._reported >= _PROGRESS_INTERVAL:
            self._reported, self._bar.value = now, share
        self._status.value = html.escape(text)
        is_blocked = text == WAITING and len(self._running) > 1
        set_visible(self._cancel_others, is_blocked)

    def _present(self, results: Results) -> None:
        """The numbers are shown even if the chosen plot cannot be."""
        self._results, plot = results, ""
        try:
            self._results = with_ceilings(results) if self._plot_kind == "roofline" else results
            plot = results_view.plot_markup(self._results, self._plot_kind)
        finally:
            self._output.value = results_view.to_html(self._results, plot)
            self._links.value = report.download_links(self._results, plot)

    def _show_state(self, note: str = "") -> None:
        with self._lock:
            for control in self._starters:
                control.disabled = self.is_running or not self._is_offered(control)
            self._cancel.disabled = not self.background
            for widget in self._cancel, self._bar:
                set_visible(widget, self.is_running)
            set_visible(self._earlier, len(self._runs) > 1)
            self._earlier.disabled = self.is_running
            if not self.is_running:
                set_visible(self._cancel_others, False)
                hint = (
                    self._hint if self._results is None else f"<b>{self.stale}</b>" * self.is_stale
                )
                self._status.value = f"{note} {hint}".strip()
            set_class(self._output, "stale", self.is_stale)
            set_visible(self._save, self._results is not None or bool(self._output.value))

    def _is_offered(self, control: ipywidgets.Widget) -> bool:
        return self.problem is not None
