"""The Layout panel."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import ipywidgets

from primlab.attributes.text import typed_sizes
from primlab.errors import InvalidArguments, PrimlabError, about, quoted, unknown
from primlab.memory.buffer import Memory
from primlab.memory.desc import ENCODINGS, MemoryDesc, require_layout
from primlab.memory.dims import Dims, format_dims
from primlab.memory.dtypes import DataType
from primlab.memory.tags import COMMON_TAGS
from primlab.ops.problem import Problem
from primlab.runtime.engines import ENGINES
from primlab.views.handout.page import Part
from primlab.views.kernel.planning import has_open_layouts, resolved
from primlab.views.layout.drawing import Tensor, layout_picture
from primlab.views.layout.grid import checked_index, key_of
from primlab.views.layout.operands import dim_names
from primlab.views.layout.tag_reading import spellings
from primlab.widgets.controls import (
    Choice,
    EngineMenu,
    set_options,
    set_visible,
    styled,
    text_field,
    toolbar,
)
from primlab.widgets.lifetime import lean
from primlab.widgets.picture_panel import PicturePanel, index_in

_NAMED_TAGS = {
    2: ("ab", "ba", "BA16a16b", "BA4a8b"),
    4: ("nchw", "nhwc", "chwn", "nChw8c", "nChw16c", "hwio", "OIhw8i8o", "OIhw4i16o4i"),
}


class LayoutPanel(PicturePanel, EngineMenu):
    """Where each element of a tensor lies: an argument of a problem, or a descriptor alone."""

    title = "Layout"
    _settings = "engine", "_tensors", "_chosen", "_beside", "_dismissed"

    def __init__(self) -> None:
        self._tensors: dict[str, Tensor] = {}
        self._chosen = ""
        self._drawn: object = None
        self._beside = ""  # what the user asked for; nothing leaves it to the problem
        self._dismissed: object = None  # the layouts that the user does not want side by side
        self._names = lean(ipywidgets.ToggleButtons)
        self._dims = text_field("dims")
        self._dtype = lean(
            ipywidgets.Dropdown, options=[t.value for t in DataType], description="type"
        )
        self._layout = Choice((), "layout", "tag or strides")
        self._other = Choice((), "beside", "another tag")
        self._engine = styled(
            lean(ipywidgets.Dropdown, options=list(ENGINES), description="engine"), "hidden"
        )
        tools = self._names, self._engine, self._dims, self._dtype, self._layout, self._other
        super().__init__([toolbar(*tools)])
        self.edits.watch(self._names, lambda name: self._set("tensor", name))
        self.edits.watch(self._other, lambda other: self._set("compare", other))
        self.edits.watch(self._engine, self._change_engine)
        for control in self._dims, self._dtype, self._layout:
            self.edits.watch(control, self._edit_descriptor)

    @property
    def value(self) -> MemoryDesc:
        """The descriptor that is shown. Set it to show another."""
        return self._tensors[self.tensor].md if self._tensors else MemoryDesc(())

    @value.setter
    def value(self, md: MemoryDesc) -> None:
        if not isinstance(md, MemoryDesc):
            raise InvalidArguments(f"the layout panel's value is a MemoryDesc, not {quoted(md)}")
        self.show_tensor(Tensor(md))

    @property
    def tensor(self) -> str:
        """Which argument of the problem is shown."""
        return _among(self._tensors, self._chosen)

    @tensor.setter
    def tensor(self, name: str) -> None:
        if name not in self._tensors:
            raise unknown("tensor", name, self._tensors)
        self._update(self._tensors, name, self._beside)

    @property
    def compare(self) -> str:
        """A tag, strides or another argument to show beside the first, or nothing."""
        return self._other.value

    @compare.setter
    def compare(self, other: str) -> None:
        other = str(other or "").strip()
        if other:
            _second(self._tensors, self.tensor, other)  # refuses what does not fit
        self._dismissed = None if other else _layouts(self._tensors)
        self._update(self._tensors, self._chosen, other)

    @property
    def pinned(self) -> Dims | None:
        """The index of the pinned cell."""
        return index_in(self.view.pinned) or None

    def pin(self, index: Iterable[int] | None) -> None:
        """Keep a cell lit, and move the window to it. None lets go."""
        dims = self.value.padded_dims
        self.view.pinned = "" if index is None else key_of(checked_index(index, dims))
        self.redraw()

    def draw(self, problem: Problem) -> None:
        tensors = {}
        descriptor, chooser = resolved(problem, self.engine, self.schedules.of(self.engine))
        for name, argument in descriptor.args.items():
            axes = dim_names(problem, descriptor, name)
            notes = [f"It was given as `any`, {chooser}."]
            notes *= argument.given.tag == "any"
            notes += ["Some dims are given at execution."] * bool(argument.runtime_mask)
            tensors[name] = Tensor(argument.md, name, axes, notes)
        self._update(tensors, self._chosen, self._beside)
        self._problem = problem
        set_visible(self._engine, has_open_layouts(descriptor))

    def show_tensors(self, tensors: dict[str, Tensor]) -> None:
        """Show the arguments of a primitive that is no problem, such as a logged RNN."""
        set_visible(self._engine, False)
        self._update(tensors, self._chosen, self._beside)
        self._problem = None

    def show_tensor(self, tensor: Tensor) -> None:
        """Show a tensor that belongs to no problem, with controls of its own."""
        md = tensor.md
        self._update({"": tensor}, "", self._beside)
        self._given, self._problem = tensor, None
        set_visible(self._engine, False)
        with self.edits.ignored():
            self._dims.value, self._dtype.value = format_dims(md.dims), md.dtype.value
            self._layout.value = _layout_text(tensor)

    def redraw(self) -> None:
        self._update(self._tensors, self._chosen, self._beside)

    def _update(self, tensors: dict[str, Tensor], chosen: str, compare: str) -> None:
        if not tensors:
            raise InvalidArguments("the panel has nothing to draw yet: call show(problem)")
        name = _among(tensors, chosen)
        tensor, md = tensors[name], tensors[name].md
        peers = [n for n, other in tensors.items() if n != name and other.md.dims == md.dims]
        if self._dismissed != _layouts(tensors):
            self._dismissed = None
        if compare == name or not _suits(tensors, name, compare):  # asked of an earlier tensor
            compare = ""
        other_name = compare or ("" if self._dismissed else _default_beside(tensors, name))
        other = _second(tensors, name, other_name) if other_name else None
        starts = self.starts if md.padded_dims == self.value.padded_dims else {}
        subject = tensor, other, starts, self.pinned or ()
        spelled = [(each.md.layout, each.md.strides) for each in (tensor, other) if each]
        if (subject, spelled) != self._drawn:  # most edits of a problem leave this tensor alone
            self.present(layout_picture(*subject))
            self._drawn = subject, spelled
        self._tensors, self._chosen, self._beside, self.starts = tensors, chosen, compare, starts
        tags = _NAMED_TAGS.get(md.ndims, COMMON_TAGS)
        with self.edits.ignored():
            set_options(self._names, list(tensors), name)
            self._other.value = other_name
            self._other.suggest(["", *peers, *tags])
            self._layout.suggest(tags)
        set_visible(self._names, bool(name))
        for control in self._dims, self._dtype, self._layout:
            set_visible(control, not name)

    def _subject(self) -> Problem | MemoryDesc | None:
        return self.value if "" in self._tensors else self._problem

    def _pictures_of(self, subject: Problem | MemoryDesc | None) -> Sequence[Part]:
        if isinstance(subject, MemoryDesc):
            self.show_tensor(_redescribed(self._tensors[""], subject))
        elif subject:
            self.draw(subject)
        return self._each_tensor("tensor", list(self._tensors))

    def _change_engine(self, _: object) -> None:
        if self._problem:
            self.show(self._problem)

    def _edit_descriptor(self, _: object) -> None:
        with self.errors.reporting():
            old, layout = self._tensors[""], self._layout.value.strip()
            with about("dims"):
                dims = typed_sizes(self._dims.value)
            if dims == old.md.dims and layout == _layout_text(old):
                md = old.md.with_dtype(self._dtype.value)
            else:
                md = _described(dims, self._dtype.value, layout)
            self._update({"": _redescribed(self._given, md)}, "", self._beside)


def _redescribed(given: Tensor, md: MemoryDesc) -> Tensor:
    """Values are converted from those that were given, so no edit on the way loses any."""
    if md == given.md:
        return replace(given, md=md)
    if given.memory is not None and md.dims == given.md.dims:
        with contextlib.suppress(PrimlabError):  # such as `any`, or too large for a copy
            memory = Memory.from_numpy(given.memory.to_numpy(), md)
            return Tensor(memory.md, axes=given.axes, memory=memory)
    return Tensor(md, axes=given.axes if md.ndims == given.md.ndims else ())


def _default_beside(tensors: dict[str, Tensor], name: str) -> str:
    """A copy from one layout to another is best seen side by side."""
    pair = [each for each in tensors if "." not in each]
    if len(pair) != 2 or name not in pair:
        return ""
    other = pair[1 - pair.index(name)]
    first, second = tensors[name].md, tensors[other].md
    return other * (_suits(tensors, name, other) and first.with_dtype(second.dtype) != second)


def _suits(tensors: dict[str, Tensor], name: str, other: str) -> bool:
    try:
        return bool(other and _second(tensors, name, other))
    except InvalidArguments:
        return False


def _layouts(tensors: dict[str, Tensor]) -> dict[str, object]:
    """What a change of size, type or attributes leaves as it is."""
    return {name: tensor.md.layout for name, tensor in tensors.items() if "." not in name}


def _among(tensors: dict[str, Tensor], chosen: str) -> str:
    return chosen if chosen in tensors else next(iter(tensors), "")


def _layout_text(tensor: Tensor) -> str:
    md = tensor.md
    if md.format_kind != "blocked":
        return md.encoding or md.tag
    is_tag = md.is_dense or md.inner_blks or md.has_runtime_dims
    return spellings(md, tensor.axis_names)[0] if is_tag else format_dims(md.strides)


def _described(dims: Dims, dtype: str, layout: str) -> MemoryDesc:
    """A descriptor from a tag, strides such as `16x1` or `(16, 1)`, or a sparse encoding."""
    if layout in ENCODINGS:
        return MemoryDesc(dims, dtype, encoding=layout, nnz=MemoryDesc(dims).count // 5)
    if re.match(r"[-0-9]|.*[(\[{]", layout):
        with about("strides"):
            strides = typed_sizes(layout)
        return MemoryDesc(dims, dtype, strides=strides)
    return MemoryDesc(dims, dtype, layout)


def _second(tensors: dict[str, Tensor], name: str, other: str) -> Tensor:
    """The tensor that `other` stands for beside the one called `name`."""
    first = tensors[name]
    md = first.md
    second = tensors.get(other) or Tensor(_described(md.dims, md.dtype, other))
    for tensor in first, second:
        require_layout(tensor.md, "comparison")
    if second.md.dims != md.dims:
        raise InvalidArguments(
            f"{other} is {format_dims(second.md.dims)}, but {name} is {format_dims(md.dims)}: "
            "only tensors of the same dims can be set side by side"
        )
    return replace(second, axes=first.axis_names)
