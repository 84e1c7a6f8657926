"""The parts of the profile panel that measure: the roofs, and the model in another layout."""

from collections.abc import Callable
from typing import Any

import ipywidgets

from primlab.measure.profiles.profile import Profile
from primlab.measure.profiles.roofs import measure_roofs
from primlab.measure.rows import Roofs
from primlab.measure.what_if.models import QUESTION, ModelWhatIf
from primlab.measure.what_if.question import MODEL_MS, what_if
from primlab.views import to_html
from primlab.views.profile.answers import answer_picture
from primlab.widgets.controls import button, toolbar
from primlab.widgets.panel import Image
from primlab.widgets.running import RunPanel


class ModelAnswersPanel(RunPanel):
    """`answer` is the last one. `others` are the buttons that share its line."""

    title = "What if"
    _name = "model-answers"

    def __init__(self, profile: Profile, *others: ipywidgets.Widget) -> None:
        self.max_ms = MODEL_MS
        self.answer: ModelWhatIf | None = None
        tip = "Time a copy of the model in both layouts, whole and layer by layer"
        start = button(QUESTION, tip, self._clicked(self.ask))
        super().__init__([start], [toolbar(start, *others)], [], "", profile)

    def ask(self) -> None:
        self._start(lambda profile: what_if(profile, max_ms=self.max_ms))

    def _present(self, answer: Any) -> None:
        self.answer, self._output.value = answer, to_html(answer)

    def _image(self, bare: bool) -> Image:
        return answer_picture(self.answer).to_svg() if self.answer else super()._image(bare)


class RoofsPanel(RunPanel):
    """Hands the roofs to `take`. Unless they are known, it starts once a browser shows it."""

    title = "Roofs"

    def __init__(self, profile: Profile, take: Callable[[Roofs], None], is_known: bool) -> None:
        self._take, self._is_due = take, not is_known
        tip = "Time this machine's peak arithmetic and its copy rate, which takes a few seconds"
        start = button("Measure the roofs", tip, self._clicked(self.measure))
        super().__init__([start], [], [start], "", profile)

    def measure(self) -> None:
        self._is_due = False
        self._start(self._measured_roofs)

    def _measured_roofs(self, profile: Profile) -> Roofs:
        self._progress(0.5, "measuring this machine's roofs")
        return measure_roofs(profile)

    def _count_views(self, change: dict[str, Any]) -> None:
        super()._count_views(change)
        if change["new"] and self._is_due:
            self.measure()

    def _present(self, roofs: Any) -> None:
        self._take(roofs)
