"""The Kernel panel's controls for the knobs of the tuned kernel."""

import html
from collections.abc import Callable, Mapping

import ipywidgets

from primlab.engines.knobs import Knob, Setting
from primlab.measure.arrangement import PLANNERS
from primlab.measure.knob_sweeps import parse_setting
from primlab.runtime.primitive_desc import PrimitiveDesc
from primlab.widgets.controls import (
    Choice,
    CopyButtons,
    Edits,
    resize,
    set_class,
    set_visible,
    styled,
)
from primlab.widgets.lifetime import lean


class _KnobField(ipywidgets.Box):
    """Empty while the planner chooses, and then its choice shows in grey."""

    def __init__(self, change: Callable[[str, Setting | None], None]) -> None:
        self._name, self._change, self._edits = "", change, Edits()
        self._caption = lean(ipywidgets.HTML)
        self._choice = self._edits.watch(Choice(()), self._read)
        super().__init__([self._caption, self._choice])
        styled(self, "field", "knob")

    def show(self, name: str, knob: Knob, is_set: bool, usual: Setting | None) -> None:
        self._name = name
        tip, words = html.escape(knob.about), html.escape(name)
        was = html.escape(f" planner: {usual}") * (is_set and usual is not None)
        self._caption.value = f'<span title="{tip}"><b>{words}</b>{was}</span>'
        set_class(self, "set", is_set)
        with self._edits.ignored():
            self._choice.value = str(knob.value) * is_set
        self._choice.children[0].placeholder = str(knob.value)
        self._choice.suggest([*[PLANNERS] * is_set, *map(str, knob.choices)])

    def _read(self, text: str) -> None:
        text = text.strip()
        self._change(self._name, None if text in ("", PLANNERS) else parse_setting(text))


class KnobControls(ipywidgets.Box):
    """`change` gets the knobs to change, with None for those that go back to the planner."""

    def __init__(self, change: Callable[[Mapping[str, Setting | None]], None]) -> None:
        self._change, self._wanted = change, list[str]()
        self._fields = styled(lean(ipywidgets.Box), "group")
        self._reset = lean(ipywidgets.Button, description="Reset", tooltip="Let the planner choose")
        self._reset.on_click(lambda _: change(dict.fromkeys(self._wanted)))
        self._copy = CopyButtons({"schedule": ""})
        self._notes = styled(lean(ipywidgets.HTML), "notes")
        super().__init__([self._fields, self._reset, self._copy, self._notes])
        styled(self, "knobs", "hidden")

    def show(self, pd: PrimitiveDesc, set_aside: Mapping[str, str]) -> None:
        usual = pd._scheduled({}).knobs.schedule
        applied, knobs = pd.asked, pd._plan.knobs.declared  # `pd.knobs` would plan each choice
        self._wanted = [*applied, *set_aside]
        resize(self._fields, len(knobs), lambda _: _KnobField(lambda n, v: self._change({n: v})))
        for field, (name, knob) in zip(self._fields.children, sorted(knobs.items()), strict=True):
            field.show(name, knob, name in applied, usual.get(name))
        self._reset.disabled = not self._wanted
        self._copy.texts = {
            "schedule": f"import primlab as pl\n\nproblem = pl.{pd.problem!r}\n"
            f"pd = pl.create(problem, {pd.engine!r}, schedule={applied or pd.schedule!r})\n"
        }
        self._notes.value = "".join(
            f'<div class="mathjax_ignore">{reason}</div>'
            for reason in map(html.escape, set_aside.values())
        )
        set_visible(self._notes, bool(set_aside))
        set_visible(self._copy, bool(knobs))
        set_visible(self, bool(knobs or set_aside))
