"""The part of the log panel that times the whole log channels-last, and fused."""

from typing import Any

from primlab.interop.verbose.log import Log
from primlab.measure.what_if.logs import MAX_S, LogWhatIf
from primlab.measure.what_if.problems import MAX_MS
from primlab.measure.what_if.question import what_if
from primlab.views import to_html
from primlab.widgets.controls import button
from primlab.widgets.running import RunPanel


class LogAnswersPanel(RunPanel):
    """`answer` is the last one, and `value` its timings. `engine` and `max_s` go to `what_if`."""

    title = "What if"
    _name = "log-answers"

    def __init__(self) -> None:
        self.engine: str | None = None
        self.max_s, self.max_ms = MAX_S, MAX_MS
        self.answer: LogWhatIf | None = None
        tip = "Time the log's problems as they ran and as they would, reorders included"
        start = button("Would channels-last or fusing help?", tip, self._clicked(self.ask))
        hint = "This times the log's costliest problems on this machine, for up to a minute."
        super().__init__([start], [], [start], hint)

    def follow(self, log: Log) -> None:
        """Answers are about one log, so another takes them away."""
        self.cancel()
        self.wait()
        self.problem, self.answer, self._results = log, None, None
        self._output.value = ""
        self._show_state()

    def ask(self) -> None:
        limits: dict[str, Any] = {"max_ms": self.max_ms, "max_s": self.max_s}
        self._start(lambda log: what_if(log, engine=self.engine, **limits))

    def _present(self, answer: Any) -> None:
        self.answer, self._results = answer, answer.results
        self._output.value = to_html(answer)

    def _remember(self, run: object) -> None:
        """A log has one answer, so there is no list of earlier ones."""
