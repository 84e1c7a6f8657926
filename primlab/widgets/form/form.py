"""The controls of a problem. They come from its declared options, so no primitive is named here."""

import re
from collections.abc import Callable
from typing import Any

import ipywidgets

from primlab.attributes.text import typed_sizes
from primlab.errors import PrimlabError, about
from primlab.interop.benchdnn.reader import parse
from primlab.memory.dims import format_dims
from primlab.ops import PROBLEMS, presets
from primlab.ops.options import Option
from primlab.ops.problem import Problem
from primlab.widgets.controls import (
    Checks,
    Choice,
    Edits,
    WholeNumber,
    field,
    resize,
    set_class,
    set_visible,
    styled,
    text_field,
)
from primlab.widgets.form.chain import ChainEditor
from primlab.widgets.form.sizes import SizeHistory
from primlab.widgets.form.switching import makes_sense, switched
from primlab.widgets.lifetime import close_widgets, lean

Change = Callable[[Problem], Problem]
_NO_PRESET = "a real model..."
_LONGEST_CAPTION = 20


def _name_in_menu(kind: type[Problem]) -> str:
    """`attention` says more than benchdnn's `sdpa`, which the line shows."""
    return re.sub(r"\B(?=[A-Z])", " ", kind.__name__).lower()


def _caption(option: Option[Any]) -> str:
    """The start of its help, if that is short enough."""
    if option is Problem.post_ops:
        return "post-ops"
    gist = re.split("[;,]", option.help)[0].removeprefix("the ")
    return gist if option.basic and len(gist) <= _LONGEST_CAPTION else ""


def _takes_post_ops(problem: Problem) -> bool:
    try:
        return bool(problem.describe().post_op_kinds)
    except PrimlabError:
        return True


def _is_per_dim(option: Option[Any]) -> bool:
    """Whether it is a number for all the spatial dims or for each, as a kernel is."""
    return option.is_entry and option.syntax.separator == "x"


def _sizes_and_options(problem: Problem) -> tuple[dict[str, int], list[Option[Any]]]:
    """What is both gets one control: the option's if that is basic, and else the size's."""
    sizes, options = problem.sizes(), []
    for option in problem.options().values():
        names = (option.name, option.flag, f"{option.flag}w") if option.is_entry else ()
        if option.basic:
            sizes = {axis: size for axis, size in sizes.items() if axis not in names}
        if sizes.keys().isdisjoint(names):
            options.append(option)
    return sizes, options


class OptionField:
    """The control of one option, or one for each of its tensors."""

    def __init__(self, option: Option[Any], edits: Edits, edit: Callable[[Change], None]) -> None:
        self.option, self._edit = option, edit
        slots = option.syntax.slots or ("",)
        self.controls = [edits.watch(self._control(slot), self._changed) for slot in slots]
        is_wide = len(slots) > 1 or not option.basic or option is Problem.post_ops
        is_wide |= bool(option.syntax.meanings) or option.syntax.is_list
        caption = _caption(option)
        flag = option.flag if (is_wide or not caption) and option.flag != f"--{caption}" else ""
        if _is_per_dim(option):
            caption, flag, is_wide = option.name.replace("_", " "), "", False
            styled(self.controls[0], "size")
        self.widget = field(caption, *self.controls, flag=flag, tip=f"{option.flag}: {option.help}")
        styled(
            self.widget,
            *["wide"] * is_wide,
            *["many"] * (len(slots) > 3),
            *["entry"] * _is_per_dim(option) * option.basic,
            f"option-{option.name}",
        )

    def _control(self, slot: str) -> ipywidgets.Widget:
        syntax = self.option.syntax
        if self.option is Problem.post_ops:
            return ChainEditor()
        if not syntax.choices:
            return text_field(slot, "" if slot else self.option.help)
        if syntax.is_set:
            return Checks()
        if syntax.meanings:
            labels = map("{}: {}".format, syntax.choices, syntax.meanings)
            return lean(ipywidgets.Dropdown, options=list(zip(labels, syntax.choices, strict=True)))
        if syntax.is_open:
            return Choice(syntax.choices, slot)
        return lean(ipywidgets.Dropdown, options=syntax.choices, description=slot)

    def _parts(self, problem: Problem) -> list[str]:
        words = str(self.option.format(getattr(problem, self.option.name)))
        return words.split(":") if self.option.syntax.slots else [words]

    def show(self, problem: Problem) -> None:
        for control, part in zip(self.controls, self._parts(problem), strict=False):
            if isinstance(control, ChainEditor):
                control.show(part)
            elif isinstance(control, Checks):
                pairs = zip(self.option.syntax.choices, self.option.syntax.meanings, strict=True)
                control.show({choice: f"{words} ({choice})" for choice, words in pairs}, part)
            else:
                control.value = part
        if self.option is Problem.post_ops:
            set_visible(self.widget, bool(problem.post_ops) or _takes_post_ops(problem))
        if needed := problem.options().get(self.option.needs):
            set_visible(self.widget, getattr(problem, needed.name) != needed.default)

    def _changed(self, _: object) -> None:
        def change(problem: Problem) -> Problem:
            parts = ["".join(control.value).strip() for control in self.controls]
            parts += self._parts(problem)[len(parts) :]  # of tensors that have no control
            changed = problem._choosing(self.option.name, ":".join(parts))
            if self.option is Problem.post_ops and makes_sense(problem):
                changed.describe()  # as a draft, one bad step would hold up edits of the others
            return changed

        self._edit(change)


class ProblemForm(ipywidgets.Box):
    """Each edit goes to `edit` as a function from the old problem to the new one."""

    _problem: Problem

    def __init__(self, edit: Callable[[Change], None]) -> None:
        self._edit, self._edits = edit, Edits()
        self.fields: dict[str, OptionField] = {}
        self._history = SizeHistory()
        self._in_use: set[tuple[str, str]] = set()  # drivers and their options
        watch = self._edits.watch
        self.preset = watch(
            lean(ipywidgets.Dropdown, options=(_NO_PRESET, *presets())), self._load_preset
        )
        drivers = [(_name_in_menu(kind), driver) for driver, kind in PROBLEMS.items()]
        self.driver = watch(lean(ipywidgets.Dropdown, options=drivers), self._change_driver)
        self.dims = watch(text_field(), self._change_dims)
        self.sizes = styled(lean(ipywidgets.Box), "group")
        self.reduced = watch(Checks(), lambda axes: edit(lambda old: old._reducing(axes)))
        self.sources = watch(WholeNumber(), self._change_sources)
        self._reduced = styled(field("reduced over", self.reduced), "wide", "reduced")
        self._sources = styled(field("sources", self.sources), "sources")
        self.more = lean(ipywidgets.ToggleButton, description="more options")
        watch(self.more, self._toggle_more)
        self._options = styled(lean(ipywidgets.Box), "group")
        super().__init__(
            [
                styled(field("preset", self.preset), "preset"),
                styled(field("primitive", self.driver), "driver"),
                styled(field("dims", self.dims), "wide", "dims"),
                styled(field("sizes", self.sizes), "wide", "sizes"),
                self._reduced,
                self._sources,
                self._options,
                styled(self.more, "more"),
            ]
        )
        styled(self, "problem")

    def show(self, problem: Problem) -> None:
        self._problem = problem
        sizes, options = _sizes_and_options(problem)
        self._history.note(problem)
        with self._edits.ignored():
            self.driver.value = problem.driver
            self.dims.value = ":".join(map(format_dims, problem.dims))
            if self.preset.value != _NO_PRESET and parse(presets()[self.preset.value]) != problem:
                self.preset.value = _NO_PRESET
            resize(self.sizes, len(sizes), self._new_size)
            for control, (axis, size) in zip(self.sizes.children, sizes.items(), strict=True):
                control.description, control.value = axis, size
            self._show_structure(problem)
            self._lay_out(problem, options)
            for option_field in self.fields.values():
                option_field.show(problem)
            self._fold(problem)

    def _fold(self, problem: Problem) -> None:
        """Above the picture there is room only for a layout and the options that have a value.

        One that goes back to its default stays, or it would vanish from under the pointer.
        """
        self._in_use = {pair for pair in self._in_use if pair[0] == problem.driver}
        layouts = [name for name, each in self.fields.items() if each.option.syntax.role == "tag"]
        for name, each in self.fields.items():
            is_set = getattr(problem, name) != each.option.default
            if is_set or each.option.is_entry or name in layouts[:1]:
                self._in_use.add((problem.driver, name))
            set_class(each.widget, "spare", (problem.driver, name) not in self._in_use)

    def _toggle_more(self, is_open: bool) -> None:
        self._in_use = set()
        self.show(self._problem)
        set_class(self, "unfolded", is_open)

    def _show_structure(self, problem: Problem) -> None:
        """Which dims are reduced and how many sources there are, where those are choices."""
        reduced = problem._reduced_axes
        set_visible(self._reduced, reduced is not None)
        axes = () if reduced is None else [a for a, n in problem.sizes().items() if n != 1]
        self.reduced.show({axis: axis for axis in axes}, reduced or ())
        set_visible(self._sources, bool(problem.most_sources))
        self.sources.value = len(problem.sources)

    def _change_sources(self, _: object) -> None:
        self._edit(lambda problem: problem._with_sources(self.sources.number("sources")))

    def _lay_out(self, problem: Problem, options: list[Option[Any]]) -> None:
        """A field for each option that is basic, asked for or in use."""
        wanted = [
            option
            for option in options
            if option.basic or self.more.value or getattr(problem, option.name) != option.default
        ]
        wanted.sort(
            key=lambda option: (
                not _is_per_dim(option),
                not option.basic,
                option is Problem.post_ops,
            )
        )
        old = {each.option: each for each in self.fields.values()}
        self.fields = {
            option.name: old.get(option) or OptionField(option, self._edits, self._edit)
            for option in wanted
        }
        self._options.children = [each.widget for each in self.fields.values()]
        close_widgets(*(each.widget for option, each in old.items() if option not in wanted))

    def _new_size(self, place: int) -> WholeNumber:
        control = WholeNumber()

        def change(problem: Problem) -> Problem:
            return self._history.resized(problem, control.description, control.number())

        return self._edits.watch(control, lambda _: self._edit(change))

    def _load_preset(self, name: str) -> None:
        if name != _NO_PRESET:
            self._edit(lambda _: parse(presets()[name]))

    def _change_driver(self, driver: str) -> None:
        self._edit(lambda problem: switched(problem, driver))

    def _change_dims(self, words: str) -> None:
        def change(problem: Problem) -> Problem:
            with about("dims"):
                shapes = [typed_sizes(shape) for shape in words.split(":")]
            return problem.replace(dims=shapes)

        self._edit(change)
