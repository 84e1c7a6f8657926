"""The Throughput panel's controls for a sweep over knobs."""

from collections.abc import Mapping

import ipywidgets

from primlab.engines.knobs import Knob
from primlab.widgets.controls import Edits, dropdown, set_options, set_visible

_NO_SECOND = "no other"


class KnobPicker(ipywidgets.HBox):
    """One knob or two, each with the values to try."""

    def __init__(self) -> None:
        self._knobs: Mapping[str, Knob] = {}
        self._edits = Edits()
        self._names = dropdown("knob"), dropdown("and")
        snug = {"style": {"description_width": "initial"}, "layout": {"width": "260px"}}
        self._values = [ipywidgets.Text(description=text, **snug) for text in ("values", "by")]
        for menu, field in zip(self._names, self._values, strict=True):
            self._edits.watch(menu, lambda _, field=field: self._picked(field))  # type: ignore[misc]
        pairs = zip(self._names, self._values, strict=True)
        super().__init__([own for pair in pairs for own in pair], layout={"flex_flow": "row wrap"})
        set_visible(self, False)

    @property
    def value(self) -> dict[str, str]:
        pairs = zip(self._names, self._values, strict=True)
        return {menu.value: field.value for menu, field in pairs if menu.value in self._knobs}

    def show(self, knobs: Mapping[str, Knob]) -> None:
        self._knobs, options = knobs, sorted(knobs)
        for menu, field in zip(self._names, self._values, strict=True):
            name = menu.value if menu.value in options else next(iter(options), "")
            field.value *= name == menu.value
            with self._edits.ignored():
                set_options(menu, options, name or None)
            field.placeholder = ", ".join(map(str, knobs[name].choices)) if name in knobs else ""
            set_visible(field, name in knobs)
            options = [_NO_SECOND, *(other for other in sorted(knobs) if other != name)]
        set_visible(self, bool(knobs))

    def _picked(self, field: ipywidgets.Text) -> None:
        field.value = ""
        self.show(self._knobs)
