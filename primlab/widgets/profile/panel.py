"""The profile panel: from a torch model's time to one op in the explorer, and three questions."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from html import escape
from typing import Any

import ipywidgets
from IPython import get_ipython

from primlab.errors import InvalidArguments
from primlab.locks import new_lock
from primlab.measure.baselines.on_card import TORCH_ON_CARD
from primlab.measure.diffs.changes import RunDiff
from primlab.measure.diffs.diff import diff
from primlab.measure.precision.data import is_layer
from primlab.measure.precision.question import QUESTION
from primlab.measure.profiles.profile import Profile, ProfileRow
from primlab.measure.rows import Roofs
from primlab.ops.problem import Problem
from primlab.runtime.engines import CUDA
from primlab.views import to_html
from primlab.views.handout.page import Part
from primlab.views.log.pieces import action
from primlab.views.profile.page import ProfilePage
from primlab.views.profile.tree import GROUPINGS
from primlab.views.results.run_diff import diff_blocks
from primlab.widgets.controls import button, set_visible, styled, toolbar
from primlab.widgets.error_box import ErrorBox
from primlab.widgets.pages import ExplorerBox, HtmlView, StyledHtmlView
from primlab.widgets.panel import Frame
from primlab.widgets.profile.runs import ModelAnswersPanel, RoofsPanel
from primlab.widgets.results.answers import PrecisionPanel
from primlab.widgets.results.throughput import ThroughputPanel

_NO_OTHER = (
    "That takes a second profile. Change the model, keep both profiles in variables, as in "
    "<code>before = pl.profile(model, x)</code>, and click again."
)

_LINKS = (
    '<div class="aside">Click a row or a dot to open it in the explorer. '
    f'<a role="button"{action("download")}>Download the profile</a></div>'
)


class ProfilePanel(Frame):
    """`value` is the profile, `selected` a row of it, and `explorer` what that opened."""

    def __init__(self, profile: Profile, explore: Callable[[Problem], Any]) -> None:
        page = self._page = ProfilePage(profile)
        self._lock = new_lock()  # the roofs arrive on a thread of their own
        self._explore = explore
        self._explorer_box = ExplorerBox(self._explorer_with_torch, "profile")
        self._others: dict[str, Profile] = {}
        self.diff: RunDiff | None = None
        self.errors = ErrorBox()
        changed = button("What changed?", "Compare with another profile", self._offer_others)
        tip = "Try each type on the chosen row, or else on the slowest layer that has weights"
        types = button(QUESTION, tip, lambda: self._act("types"))
        self.what_if = ModelAnswersPanel(profile, changed, types)
        self.roofs = RoofsPanel(profile, self._take_roofs, bool(page.roofs or page.why_no_roofs))
        self._on_card = profile.device == "cuda" and not CUDA.why_unavailable()
        self.precision = PrecisionPanel(engine=CUDA.name if self._on_card else "cpu")
        set_visible(self.roofs, not (page.why_no_roofs or profile.roofs))
        self._summary = StyledHtmlView(self._act)
        self._choices, self._plot, self._table, self._facts = (
            HtmlView(self._act) for _ in range(4)
        )
        self._changes = ipywidgets.HTML()
        self._links = HtmlView(self._act)
        self._links.show(_LINKS)
        by = ipywidgets.ToggleButtons(options=[(f"by {name}", name) for name in GROUPINGS])
        by.observe(lambda change: self._act(f"by:{change['new']}"), "value")
        self._detail = styled(ipywidgets.VBox([self._facts, self.precision]), "detail")
        questions = self.what_if, self.errors, self._choices, self._changes
        tools = toolbar(by, self._links, self.roofs, self._save_button("profile"))
        middle = self._plot, tools, self._table
        super().__init__([self._summary, *questions, *middle, self._detail, self._explorer_box])
        styled(self, "panel", "log", "profile")
        self._show()

    @property
    def value(self) -> Profile:
        return self._page.profile

    @property
    def selected(self) -> ProfileRow | None:
        return self._page.selected

    @property
    def explorer(self) -> Any:
        return self._explorer_box.explorer

    def select(self, place: int) -> None:
        """Show a row of the profile, counted from 0, and open its problem in the explorer."""
        row = self._page.selected = self._page.row(place)
        self._show()
        set_visible(self.precision, row.problem is not None)
        set_visible(self._explorer_box, row.problem is not None)
        if row.problem:
            self.precision.show(row)
            self._explorer_box.open_on(row.problem, f"{row.module} {row.name}".strip())

    def ask_precision(self) -> None:
        """Try each type on the selected row, or else on the slowest layer that has weights."""
        if not (self.selected and self.selected.problem):
            rows = [(place, row.problem) for place, row in enumerate(self.value) if row.problem]
            if not rows:
                raise InvalidArguments("no row of this profile has a problem to try in other types")
            self.select(next((at for at, own in rows if is_layer(own.describe())), rows[0][0]))
        if not self.precision.is_running:
            self.precision.ask()

    def compare(self, before: Profile) -> None:
        """Show what changed from another profile to this one."""
        found = diff(before, self.value)
        assert isinstance(found, RunDiff)
        self.diff, self._changes.value = found, to_html(found)

    def _explorer_with_torch(self, problem: Problem) -> Any:
        explorer = self._explore(problem)
        if ThroughputPanel.name() in explorer.panels:
            engines = (CUDA.name, TORCH_ON_CARD) if self._on_card else ("cpu", "torch")
            explorer.panels[ThroughputPanel.name()].tick(engines)
        return explorer

    def _take_roofs(self, roofs: Roofs) -> None:
        self._page.roofs = roofs
        self._show()

    def _show(self) -> None:
        with self._lock:
            self._summary.show(self._page.summary().markup())
            self._plot.show(self._page.roofline())
            self._table.show(self._page.table())
            self._facts.show(self._page.detail())
            set_visible(self._detail, self.selected is not None)

    def _act(self, clicked: str) -> None:
        with self.errors.reporting():
            verb, _, name = clicked.partition(":")
            if verb == "row":
                self.select(int(name))
                self._facts.send({"reveal": True})
            elif verb == "types":
                self.ask_precision()
                self._facts.send({"reveal": True})
            elif verb == "download":
                self._links.send({"name": "profile.json", "text": self.value.to_json()})
            elif verb == "compare":
                self._compare_with(list(self._others)[int(name)])
            elif verb == "by":
                self._page.by = name
            else:
                self._page.toggle(name)
            self._show()

    def _offer_others(self) -> None:
        """The notebook's other profiles, by the names of their variables."""
        with self.errors.reporting():
            variables = list(getattr(get_ipython(), "user_ns", {}).items())
            named = {
                id(own): (name, own)
                for name, own in variables
                if type(own) is Profile and own is not self.value and not name.startswith("_")
            }
            self._others = dict(named.values())
            self._compare_with(next(iter(self._others)) if len(self._others) == 1 else "")

    def _compare_with(self, chosen: str) -> None:
        self.diff, self._changes.value = None, ""
        if chosen:
            self.compare(self._others[chosen])
        names = " ".join(
            f"<b>{escape(name)}</b>"
            if name == chosen
            else f'<a role="button"{action(f"compare:{place}")}>{escape(name)}</a>'
            for place, name in enumerate(self._others)
        )
        self._choices.show(f"Compare this profile with: {names}" if names else _NO_OTHER)

    def to_html(self) -> str:
        with self._lock:
            return self._page.to_html() + self._changes.value

    def _image(self, bare: bool) -> str:
        with self._lock:
            picture = self._page.picture()
        changes = [] if self.diff is None else diff_blocks(self.diff)
        return replace(picture, blocks=[*picture.blocks, *changes]).to_svg(bare=bare)

    def _page_parts(self) -> Iterator[Part]:
        with self._lock:
            own = *self._page.parts(), self._changes.value
        yield from (*own, *self._inner_parts())

    def __repr__(self) -> str:
        return repr(self.value)
