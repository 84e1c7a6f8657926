"""The editor of a post-op chain: a row for each step, to change, move or remove it."""

import ipywidgets
import traitlets

from primlab.attributes.algorithms import BINARY, ELTWISE
from primlab.attributes.post_ops import POST_OP_NAMES
from primlab.attributes.text import format_number, split_entries
from primlab.widgets.controls import Edits, lean, resize, styled, text_field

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


class ChainEditor(ipywidgets.Box):
    """`value` is the chain as `--attr-post-ops` spells it."""

    value = traitlets.Unicode()

    def __init__(self) -> None:
        self._edits = Edits()
        self._rows = styled(lean(ipywidgets.Box), "group")
        self._add = lean(ipywidgets.Dropdown, options=(_ADD, *POST_OP_NAMES))
        super().__init__([self._rows, self._edits.watch(self._add, self._append)])
        styled(self, "group")

    def show(self, chain: str) -> None:
        """Take a chain that is known to parse."""
        steps = split_entries(chain)
        with self._edits.ignored():
            self.value = chain
            resize(self._rows, len(steps), self._new_row)
            for place, (row, step) in enumerate(zip(self._rows.children, steps, strict=True)):
                name, parameters, up, down, _ = row.children
                name.value, _, parameters.value = step.partition(":")
                parameters.placeholder = _parameter_names(name.value)
                up.disabled, down.disabled = place == 0, place == len(steps) - 1

    def _new_row(self, place: int) -> ipywidgets.Box:
        name, parameters = lean(ipywidgets.Dropdown, options=POST_OP_NAMES), text_field()
        self._edits.watch(name, lambda new: self._splice(place, [_typical(new)]))
        self._edits.watch(parameters, lambda _: self._splice(place, [], 0))
        up, down, remove = (
            lean(ipywidgets.Button, description=sign, tooltip=tip)
            for sign, tip in (("↑", "Move earlier"), ("↓", "Move later"), ("✕", "Remove"))
        )
        up.on_click(lambda _: self._swap(place - 1))
        down.on_click(lambda _: self._swap(place))
        remove.on_click(lambda _: self._splice(place, []))
        return styled(lean(ipywidgets.Box, [name, parameters, up, down, remove]), "step")

    def _append(self, name: str) -> None:
        with self._edits.ignored():
            self._add.value = _ADD
        self._splice(len(self._rows.children), [_typical(name)])

    def _steps(self) -> list[str]:
        pairs = (row.children[:2] for row in self._rows.children)
        return [f"{name.value}:{parameters.value}".rstrip(":") for name, parameters in pairs]

    def _swap(self, first: int) -> None:
        self._splice(first, self._steps()[first : first + 2][::-1], 2)

    def _splice(self, place: int, new: list[str], count: int = 1) -> None:
        steps = self._steps()
        steps[place : place + count] = new
        self.value = "+".join(steps)
