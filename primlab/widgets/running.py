"""What the panels that measure have in common: a run in the background, and its results."""

import base64
import html
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets

from primlab.cancel import Cancelled, cancellable, checkpoint
from primlab.errors import InvalidArguments
from primlab.measure import stored
from primlab.measure.progress import listening
from primlab.measure.results import Results
from primlab.ops.problem import Problem
from primlab.views import report
from primlab.views import results as results_view
from primlab.widgets.controls import button, lean, row
from primlab.widgets.panel import Panel

_STALE = "Stale: the problem has changed since this was measured."
_PROGRESS_INTERVAL = 0.25  # seconds; drawing more often takes time from the cores under test
_QUEUED_CLICK = 0.2  # a click this soon after a foreground run was made during it


class RunPanel(Panel):
    """A panel that measures on request. `starters` are the controls that a run disables."""

    def __init__(
        self,
        starters: Sequence[ipywidgets.Widget],
        controls: Sequence[ipywidgets.Widget],
        beside_status: Sequence[ipywidgets.Widget],
        hint: str,
    ) -> None:
        # Colab does not pass on what a thread sends while no cell runs.
        self.background = "google.colab" not in sys.modules
        self.problem: Any = None  # what is measured: a problem, or a graph with its backends
        self._results: Results | None = None
        self._measured: Problem | None = None  # what the panel showed when the results were made
        self._plot_kind, self._hint, self._starters = "auto", hint, starters
        self._request, self._idle = threading.Event(), threading.Event()
        self._idle.set()
        self._lock = threading.RLock()  # a run ends on its own thread, perhaps amid an edit
        self._reported = self._ended = -_QUEUED_CLICK
        self._cancel = button("Cancel", "Stop the run", self.cancel)
        self._cancel.add_class("primlab-cancel")
        self._bar = ipywidgets.FloatProgress(max=1, layout={"width": "140px"})
        self._status, self._output, self._links = (lean(ipywidgets.HTML) for _ in range(3))
        self._status.add_class("primlab-status")
        state = row(*beside_status, self._cancel, self._bar, self._status)
        super().__init__([row(*controls), state, self._output, self._links])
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

    def to_svg(self) -> str:
        from primlab.views.throughput import figure

        if self._results is None:
            raise InvalidArguments("there is no plot yet: run a measurement first")
        return figure(self._results, self._plot_kind).to_svg()

    def cancel(self) -> None:
        self._request.set()

    def wait(self) -> Results | None:
        """Wait for the run to end, and give the results on show. Interrupt cancels the run."""
        try:
            while not self._idle.wait(0.1):
                pass
        except KeyboardInterrupt:
            self.cancel()
            raise
        with self._lock:
            return self._results

    def close(self) -> None:
        self.cancel()
        super().close()

    def _clicked(self, action: Callable[[], object]) -> Callable[[], None]:
        """`action` for a button: clicks that piled up behind a foreground run are dropped."""

        def guarded() -> None:
            if self.background or time.perf_counter() - self._ended > _QUEUED_CLICK:
                action()

        return guarded

    def _start(self, work: Callable[[Any], Any], about: Problem | None = None) -> None:
        """Show what `work` makes of the problem. During a run, this does nothing."""
        problem = about or self.problem
        with self._lock:
            if self.is_running or problem is None:
                return
            self._idle.clear()
            self._request.clear()
            self._bar.value, self._status.value = 0, "starting"
            self._show_state()
        if self.background:
            threading.Thread(target=self._run, args=(work, problem), daemon=True).start()
        else:
            self._run(work, problem)

    def _run(self, work: Callable[[Problem], Results], problem: Problem) -> None:
        note = ""
        try:
            with self.errors.reporting(), cancellable(self._request), listening(self._progress):
                try:
                    results = work(problem)
                    checkpoint()
                    self._measured = problem
                    self._present(results)
                except (Cancelled, KeyboardInterrupt):
                    note = "Cancelled."
        finally:
            with self._lock:
                self._ended = time.perf_counter()
                self._idle.set()
                self._show_state(note)

    def _progress(self, share: float, text: str) -> None:
        if (now := time.perf_counter()) - self._reported >= _PROGRESS_INTERVAL:
            self._reported, self._bar.value = now, share
        self._status.value = html.escape(text)

    def _present(self, results: Results) -> None:
        """The numbers are shown even if the chosen plot cannot be."""
        self._results, plot = results, ""
        try:
            plot = results_view.plot_markup(results, self._plot_kind)
        finally:
            self._output.value = results_view.to_html(results, plot)
            self._links.value = _downloads(results, plot)

    def _show_state(self, note: str = "") -> None:
        with self._lock:
            for control in self._starters:
                control.disabled = self.is_running or not self._is_offered(control)
            self._cancel.disabled = not self.background
            for widget in self._cancel, self._bar:
                widget.layout.display = None if self.is_running else "none"
            if not self.is_running:
                hint = self._hint if self._results is None else f"<b>{_STALE}</b>" * self.is_stale
                self._status.value = f"{note} {hint}".strip()
            mark = self._output.add_class if self.is_stale else self._output.remove_class
            mark("primlab-stale")

    def _is_offered(self, control: ipywidgets.Widget) -> bool:
        return self.problem is not None


def _downloads(results: Results, plot: str) -> str:
    files = {
        "report": ("html", "text/html", report.page(results, plot)),
        "JSON": ("json", "application/json", stored.to_json(vars(results))),
        "CSV": ("csv", "text/csv", stored.to_csv(results.rows)),
    }
    links = (
        f'<a download="primlab-results.{suffix}" '
        f'href="data:{kind};base64,{base64.b64encode(text.encode()).decode()}">{name}</a>'
        for name, (suffix, kind, text) in files.items()
    )
    return f'<div class="primlab-results">Download: {", ".join(links)}</div>'
