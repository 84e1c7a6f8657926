"""The Broadcast panel."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import ipywidgets

from primlab.attributes.text import typed_sizes
from primlab.errors import about, unknown
from primlab.memory.dims import Dims, format_dims
from primlab.memory.masks import Mask
from primlab.ops.attention import Attention
from primlab.ops.attention_descriptor import AttentionDescriptor
from primlab.ops.concat import Concat
from primlab.ops.problem import Problem
from primlab.ops.reduction import Reduction
from primlab.ops.softmax import Softmax
from primlab.views.handout.page import Part
from primlab.views.layout import operands
from primlab.views.layout.attention import pinnable
from primlab.views.layout.broadcast import broadcast_picture
from primlab.views.layout.feeding import drawn_with
from primlab.views.layout.grid import checked_index, key_of
from primlab.views.layout.operands import Operand, Spelling
from primlab.widgets.controls import WholeNumber, set_options, set_visible, text_field
from primlab.widgets.lifetime import lean
from primlab.widgets.picture_panel import ProblemPanel, index_in


class BroadcastPanel(ProblemPanel):
    """Which elements feed which, and an operand's mask in every spelling."""

    title = "Broadcast"
    _settings = ("_chosen",)

    def __init__(self) -> None:
        self._chosen = ""
        self._former: dict[str, dict[int, Spelling]] = {}  # what each operand had, by mask
        self._left: dict[str, tuple[str, int, object]] = {}  # how this panel's last edit left it
        self._names = lean(ipywidgets.ToggleButtons)
        self._mask = WholeNumber("mask")
        self._policy = lean(ipywidgets.Dropdown, description="policy")
        self._groups = text_field("groups", "such as 32x1")
        tools = self._names, self._mask, self._policy, self._groups
        super().__init__(tools)
        self.edits.watch(self._names, lambda name: self._set("operand", name))
        self.edits.watch(self._mask, self._type_mask)
        self.edits.watch(self._policy, lambda name: self._edit_operand(self._with_mask, name))
        self.edits.watch(self._groups, lambda words: self._edit_operand(_with_groups, words))
        self.view.on_action(self._toggle)

    @classmethod
    def applies_to(cls, problem: Problem) -> bool:
        """Not where each element can only come from the same place of each source."""
        descriptor = problem.describe()
        index_map = descriptor.index_map
        has_masks = len(problem.shape_names) > 1 or any("." in name for name in descriptor.args)
        return has_masks or bool(index_map.reduced) or len({*index_map.indices.values()}) > 1

    @classmethod
    def comes_first_for(cls, problem: Problem) -> bool:
        is_norm = bool(problem.describe().shares_statistics_over)
        return is_norm or isinstance(problem, Attention | Concat | Reduction | Softmax)

    @property
    def value(self) -> Operand:
        """The operand that is shown, with its `mask`, `dims`, `policies` and `strategy`."""
        return operands.operand_of(self.problem, self.problem.describe(), self.operand)

    @property
    def operand(self) -> str:
        """Which argument is shown."""
        return self._names.value

    @operand.setter
    def operand(self, name: str) -> None:
        if name not in self._names.options:
            raise unknown("operand", name, self._names.options)
        self._chosen = name
        self.redraw()

    @property
    def pinned(self) -> tuple[str, Dims] | None:
        """The tensor and the index of the pinned cell."""
        name, _, index = self.view.pinned.partition(" ")
        return (name, index_in(index)) if name else None

    def pin(self, index: Iterable[int] | None, tensor: str | None = None) -> None:
        """Keep a cell of the operand, or of `tensor`, lit, and move the window to it."""
        descriptor = self.problem.describe()
        if isinstance(descriptor, AttentionDescriptor):
            name, drawn = tensor or "scores", pinnable(descriptor.attend)
        else:
            name = tensor or self.operand
            drawn = {n: descriptor.args[n].md.dims for n in drawn_with(descriptor, self.operand)}
        if name not in drawn:
            raise unknown("tensor", name, drawn)
        dims = drawn[name]
        self.view.pinned = "" if index is None else f"{name} {key_of(checked_index(index, dims))}"
        self.redraw()

    def draw(self, problem: Problem) -> None:
        descriptor = problem.describe()
        names = operands.operand_names(descriptor)
        name = self._chosen if self._chosen in names else operands.most_telling(descriptor)
        operand = operands.operand_of(problem, descriptor, name)
        is_resized = self._problem is None or problem.sizes() != self._problem.sizes()
        starts = {} if is_resized else self.starts
        self.present(broadcast_picture(problem, descriptor, name, starts, self.pinned))
        self._problem, self.starts = problem, starts
        entry = operands.quantization_of(problem, name)
        with self.edits.ignored():
            set_options(self._names, names, name)
            self._mask.value = operand.mask
            policy = self._policy.value if self._policy.value in operand.policies else None
            policies = [*operands.policy_masks(problem, name)]
            set_options(self._policy, policies, policy or next(iter(operand.policies), None))
            self._groups.value = format_dims(entry.groups if entry else ())
        has_choice = not isinstance(descriptor, AttentionDescriptor)  # whose picture shows all
        set_visible(self._names, has_choice)
        set_visible(self._mask, has_choice and operand.is_adjustable)
        set_visible(self._policy, has_choice and operand.is_adjustable and not operand.is_output)
        set_visible(self._groups, entry is not None)

    def _pictures_of(self, problem: Problem | None) -> Sequence[Part]:
        if problem is None or isinstance(problem.describe(), AttentionDescriptor):
            return super()._pictures_of(problem)
        self.draw(problem)
        return self._each_tensor("operand", self._names.options)

    def _type_mask(self, _: object) -> None:
        with self.errors.reporting():
            self._edit_operand(self._with_mask, self._mask.number())

    def _toggle(self, dim: str) -> None:
        self._edit_operand(self._with_mask, self.value.mask ^ 1 << int(dim))

    def _with_mask(self, problem: Problem, name: str, mask: Mask) -> Problem:
        """Going back to a mask brings back its value and groups, unless the line has moved on."""
        if self._left.get(name) != _state(problem, name):
            self._former[name] = {}
        if spelling := operands.spelling_of(problem, name):
            self._former[name][self.value.mask] = spelling
        changed = operands.with_mask(problem, name, mask, self._former[name])
        changed.describe()
        self._left[name] = _state(changed, name)
        return changed

    def _edit_operand(self, change: Callable[[Problem, str, Any], Problem], value: object) -> None:
        self._chosen = name = self.operand
        self._edit(lambda problem: change(problem, name, value))


def _state(problem: Problem, name: str) -> tuple[str, int, object]:
    spelling = operands.spelling_of(problem, name)
    return problem.driver, problem.ndims, spelling and spelling.mask


def _with_groups(problem: Problem, name: str, words: str) -> Problem:
    with about("groups"):
        return operands.with_groups(problem, name, typed_sizes(words) if words.strip() else ())
