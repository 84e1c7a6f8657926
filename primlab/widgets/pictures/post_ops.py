"""The Post-ops and types panel."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

import ipywidgets

from primlab.attributes.post_ops import format_post_ops
from primlab.errors import InvalidArguments, quoted
from primlab.memory.dims import Dims
from primlab.ops.problem import Problem
from primlab.ops.slots import stated, stating
from primlab.views.layout.grid import checked_index, key_of
from primlab.views.post_ops.drawing import post_ops_picture
from primlab.views.post_ops.sample import checked_inputs
from primlab.views.post_ops.trace import ElementTrace
from primlab.widgets.controls import field, set_visible, styled, text_field
from primlab.widgets.deferred import DeferredPanel
from primlab.widgets.form.chain import ChainEditor
from primlab.widgets.picture_panel import index_in


class PostOpsPanel(DeferredPanel):
    """One element through the scales, the chain and the conversion, and what each type loses."""

    title = "Post-ops and types"
    _name = "post-ops"
    _settings = "_inputs", "_followed", "_curve"

    def __init__(self, problem: Problem | str | None = None) -> None:
        self._trace: ElementTrace | None = None
        self._inputs: dict[str, Any] = {}
        self._curve = -1
        self._followed: Dims = ()
        self.chain = ChainEditor()
        self._index = text_field()
        self._steps = styled(field("post-ops", self.chain), "wide", "option-post_ops")
        fields = styled(field("element", self._index), "element"), self._steps
        super().__init__([styled(ipywidgets.Box(fields), "fields", "chain")], problem)
        self.edits.watch(self.chain, lambda chain: self._edit(lambda p: p.replace(post_ops=chain)))
        self.edits.watch(self._index, self._type_index)
        self.view.on_action(self._click)
        self.view.observe(self._follow_pin, "pinned")

    @property
    def value(self) -> ElementTrace | None:
        """The element that is followed, if any: its `index`, `stages` and what is `stored`."""
        self.catch_up()
        return self._trace

    @property
    def inputs(self) -> dict[str, Any]:
        """Arrays or memories by name, as for `pl.run`. Each is used while it fits the problem."""
        return dict(self._inputs)

    @inputs.setter
    def inputs(self, inputs: Mapping[str, Any]) -> None:
        if not isinstance(inputs, Mapping):
            raise InvalidArguments(f"inputs are a dict such as {{'src': x}}, not {quoted(inputs)}")
        self._inputs = checked_inputs(self.problem.describe(), inputs)
        self.redraw()

    @property
    def pinned(self) -> Dims | None:
        return index_in(self.view.pinned) or None

    def pin(self, index: Iterable[int] | None) -> None:
        """Follow this element of dst. None leaves the choice to the panel."""
        dims = self.problem.describe().output.md.dims
        self._followed = () if index is None else checked_index(index, dims)
        self.view.pinned = key_of(self._followed)
        self.redraw()

    def paint(self, problem: Problem) -> None:
        descriptor = problem.describe()
        inputs: dict[str, Any] = {}
        for name, values in self._inputs.items():
            with contextlib.suppress(InvalidArguments):  # the picture names those that it uses
                inputs |= checked_inputs(descriptor, {name: values})
        picture, self._trace = post_ops_picture(problem, inputs, self._followed, self._curve)
        self.present(picture)
        with self.edits.ignored():
            set_visible(self._steps, bool(descriptor.post_op_kinds))
            self.chain.show(format_post_ops(problem.post_ops))
            self._index.value = ", ".join(map(str, self._trace.index if self._trace else ()))

    def _follow_pin(self, _: object) -> None:
        """Pinning a step, to keep its note in view, leaves the element as it is."""
        if self.pinned and self.pinned != self._followed:
            self._followed = self.pinned
            with self.errors.reporting():
                self.redraw()

    def _type_index(self, words: str) -> None:
        with self.errors.reporting():
            fields = re.split(r"[\s,x]+", words.strip("()[], "))
            if any(fields) and not all(f.isascii() and f.isdigit() and len(f) < 20 for f in fields):
                raise InvalidArguments(f"an index is a number for each dim, not {quoted(words)}")
            self.pin(map(int, fields) if any(fields) else None)

    def _click(self, action: str) -> None:
        kind, _, choice = action.partition(":")
        if kind == "type":
            self._edit(lambda problem: _with_dst_type(problem, choice))
        else:
            self._curve = int(choice)
            with self.errors.reporting():
                self.redraw()


def _with_dst_type(problem: Problem, dtype: str) -> Problem:
    """A gradient has its tensor's type. A result with none of its own has the first tensor's."""
    types = stated(problem, "type")
    result = problem.describe().output.name.removeprefix("diff_")
    names = [result] if result in types else list(types)[:1]
    for option, value in stating(problem, "type", dict.fromkeys(names, dtype)).items():
        problem = problem._choosing(option, problem.options()[option].syntax.spell(value))
    return problem
