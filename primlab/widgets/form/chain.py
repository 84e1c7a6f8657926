"""The editor of a post-op chain: a row for each step, to change, move or remove it."""

import ipywidgets
import traitlets

from primlab.attributes.algorithms import BINARY, ELTWISE
from primlab.attributes.post_ops import POST_OP_NAMES
from primlab.attributes.text import format_number, split_entries
from primlab.widgets.controls import DoubleClickGuard, Edits, resize, styled, text_field
from primlab.widgets.lifetime import close_widgets, lean, shared_parts

_ADD = "add a step..."


def _typical(name: str) -> str:
    """A step with the parameters that it usually has: with zeros, `clip` or `linear` is no use."""
    if name in ELTWISE:
        return ":".join([name, *map(format_number, ELTWISE[name].typical)])
    return {"sum": "sum", "prelu": "prelu:per_oc"}.get(name, f"{name}:f32:per_oc")


def _parameter_names(name: str) -> str:
    if name in ELTWISE:
        return ":".join(("alpha", "beta")[: len(ELTWISE[name].typical)])
    return "type:mask" if name in BINARY else {"sum": "scale", "prelu": "mask"}[name]


class _Row(ipywidgets.Box):
    """The controls of one step. `step` is what the problem has, whatever was typed since."""

    def __init__(self) -> None:
        self.step = ""
        self.name, self.parameters = lean(ipywidgets.Dropdown, options=POST_OP_NAMES), text_field()
        self.up, self.down, self.remove = (
            lean(ipywidgets.Button, description=sign, tooltip=tip)
            for sign, tip in (("↑", "Move earlier"), ("↓", "Move later"), ("✕", "Remove"))
        )
        controls = self.name, self.parameters, self.up, self.down, self.remove
        super().__init__(controls, **shared_parts(type(self)))
        styled(self, "step")

    def show(self, step: str) -> None:
        self.step = step
        self.name.value, _, self.parameters.value = step.partition(":")
        self.parameters.placeholder = _parameter_names(self.name.value)

    @property
    def typed(self) -> str:
        return f"{self.name.value}:{self.parameters.value.strip()}".rstrip(":")


class ChainEditor(ipywidgets.Box):
    """`value` is the chain as `--attr-post-ops` spells it.

    An edit changes one step of the chain that was last shown, so a refused one blocks no other.
    """

    value = traitlets.Unicode()

    def __init__(self) -> None:
        self._edits = Edits()
        self._rows = styled(lean(ipywidgets.Box), "group")
        self._add = lean(ipywidgets.Dropdown, options=(_ADD, *POST_OP_NAMES))
        self._edits.watch(self._add, self._append)
        super().__init__([self._rows, self._add, lean(DoubleClickGuard)])
        styled(self, "group")

    def show(self, chain: str) -> None:
        """Take a chain that is known to parse."""
        steps = split_entries(chain)
        with self._edits.ignored():
            self.value = chain
            resize(self._rows, len(steps), lambda _: self._new_row())
            for place, (row, step) in enumerate(zip(self._rows.children, steps, strict=True)):
                row.show(step)
                row.up.disabled, row.down.disabled = place == 0, place == len(steps) - 1

    def _new_row(self) -> _Row:
        row = _Row()
        self._edits.watch(row.name, lambda name: self._change(row, _typical(name)))
        self._edits.watch(row.parameters, lambda _: self._change(row, row.typed))
        row.up.on_click(lambda _: self._move(row, -1))
        row.down.on_click(lambda _: self._move(row, 1))
        row.remove.on_click(lambda _: self._remove(row))
        return row

    def _steps(self) -> list[str]:
        return [row.step for row in self._rows.children]

    def _append(self, name: str) -> None:
        with self._edits.ignored():
            self._add.value = _ADD
        self.value = "+".join([*self._steps(), _typical(name)])

    def _change(self, row: _Row, step: str) -> None:
        self.value = "+".join(step if each is row else each.step for each in self._rows.children)

    def _move(self, row: _Row, distance: int) -> None:
        steps, place = self._steps(), self._rows.children.index(row)
        steps.insert(max(0, place + distance), steps.pop(place))
        self.value = "+".join(steps)

    def _remove(self, row: _Row) -> None:
        """The row itself goes, so a click on it that is still on its way finds nothing."""
        self._rows.children = [each for each in self._rows.children if each is not row]
        close_widgets(row)
        self.value = "+".join(self._steps())
