"""The Kernel panel."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import ipywidgets

from primlab.engines.knobs import Schedule, Setting
from primlab.engines.outline import Listing, Nest
from primlab.errors import ImpossibleSchedule, Unimplemented, unknown
from primlab.ops.problem import Problem
from primlab.runtime.engines import ENGINES
from primlab.views.handout.page import Part
from primlab.views.kernel import assembly, ptx
from primlab.views.kernel.drawing import kernel_picture
from primlab.views.kernel.launches import launch_picture
from primlab.views.kernel.planning import planned, scheduled
from primlab.views.kernel.traffic import Traffic, traffic_of
from primlab.views.picture import Picture, Text
from primlab.widgets.controls import DoubleClickGuard, set_class, set_options, set_visible, styled
from primlab.widgets.kernel.dispatch import EnginePanel
from primlab.widgets.kernel.knobs import KnobControls
from primlab.widgets.lifetime import lean
from primlab.widgets.panel import Image, line_html

if TYPE_CHECKING:
    from primlab.widgets.kernel.ladder import LadderPanel

_TIERS = {"tuned": "Tuned kernel", "ladder": "Ladder: read and edit"}


class Kernel(NamedTuple):
    """What the panel shows."""

    impl: str
    nests: list[Nest]
    traffic: dict[str, Traffic]
    routines: tuple[str, ...]


class KernelPanel(EnginePanel):
    """Two tiers: the tuned kernel's loops, traffic and assembly, and the ladder with its editor."""

    title = "Kernel"

    def __init__(self, problem: Problem | str | None = None) -> None:
        self._kernel: Kernel | None = None
        self._ladder: LadderPanel | None = None
        self._tier = lean(ipywidgets.ToggleButtons, options=[(v, k) for k, v in _TIERS.items()])
        self._routines: dict[str, Listing] = {}
        self._listed: tuple[Hashable, assembly.Code] | None = None  # with the routine's key
        self._routine = ipywidgets.Dropdown(description="routine")
        self._ask = ipywidgets.Button(description="Show assembly", tooltip="This compiles it")
        self._fold = ipywidgets.Checkbox(True, description="fold scalar code", indent=False)
        self._ask.layout.width = self._fold.layout.width = "auto"
        self._listing = styled(ipywidgets.HTML(), "assembly")
        self._knobs = KnobControls(self._change_knobs)
        tools = self._routine, self._ask, self._fold, lean(DoubleClickGuard), self._knobs
        super().__init__(tools, problem)
        self.schedules.on_change = lambda: self.draw(self.problem)
        self.children += (self._listing,)
        self._tools.children = self._tier, *self._tools.children
        self.edits.watch(self._tier, self._switch)
        self._ask.on_click(self.errors.guarded(lambda _: self._toggle()))
        self.edits.watch(
            self._routine, self.errors.guarded(lambda _: self._listed and self.assembly())
        )
        self.edits.watch(self._fold, lambda _: self._show_listing())

    @property
    def value(self) -> Kernel | None:
        """`impl`, `nests`, `traffic` and `routines`; None if no implementation takes it."""
        self.catch_up()
        return self._kernel

    @property
    def schedule(self) -> dict[str, Setting]:
        """The knobs that you have set, as far as they apply. Set it to {} to reset them all."""
        return self.schedules.applying(self.problem, self.engine)

    @schedule.setter
    def schedule(self, schedule: Schedule) -> None:
        self._set_schedule(planned(self.problem, self.engine, schedule).asked)

    def _set_schedule(self, schedule: Schedule) -> None:
        was_listed = self._listed and self._routine.value
        self.schedules.set(self.engine, schedule)
        if was_listed and not self._listed:
            self.assembly(was_listed if was_listed in self._routines else None)

    def _change_knobs(self, changes: Mapping[str, Setting | None]) -> None:
        """Knobs that are set aside for this problem stay, behind those that apply."""
        with self.errors.reporting():
            kept = {k: v for k, v in self.schedules.of(self.engine).items() if k not in changes}
            asked = {name: kept[name] for name in self.schedule if name in kept}
            if changed := {name: value for name, value in changes.items() if value is not None}:
                try:
                    asked = planned(self.problem, self.engine, asked | changed).asked
                except ImpossibleSchedule:
                    self.redraw()  # so that the controls say again what the picture says
                    raise
            self._set_schedule(asked | kept)

    @property
    def tier(self) -> str:
        """The one on show: tuned or ladder."""
        return self._tier.value

    @tier.setter
    def tier(self, name: str) -> None:
        if name not in _TIERS:
            raise unknown("tier", name, _TIERS)
        self._tier.value = name

    @property
    def ladder(self) -> LadderPanel:
        """The rungs and their editor. It is made on first use, which imports numba."""
        if self._ladder is None:
            from primlab.widgets.kernel.ladder import LadderPanel

            self._ladder = LadderPanel()
            self._ladder.propose = lambda problem: self.propose(problem)
            self.children += (self._ladder,)
            self._tell_ladder(self._problem)
        return self._ladder

    def draw(self, problem: Problem) -> None:
        super().draw(problem)
        self._tell_ladder(problem)

    def _tell_ladder(self, problem: Problem | None) -> None:
        if self._ladder and problem:
            with self._ladder.errors.reporting():
                self._ladder.draw(
                    problem, self.engine, self.schedules.applying(problem, self.engine)
                )

    def _switch(self, tier: str) -> None:
        with self.errors.reporting():
            is_ladder = tier == "ladder" and self.ladder
            set_class(self, "on-ladder", bool(is_ladder))

    def assembly(self, routine: str | None = None) -> str:
        """Compile a routine, by default the chosen one. Show its assembly or PTX, and give it."""
        self.catch_up()
        if not self._routines:
            raise Unimplemented("this implementation has no generated assembly: use simd")
        name = routine or self._routine.value
        if name not in self._routines:
            raise unknown("routine", name, self._routines)
        _, own, text, report = self._routines[name]
        code = ptx.read(own, text(), report()) if report else assembly.read(own, text())
        self._listed = self._routines[name].key, code
        with self.edits.ignored():
            self._routine.value = name
        self._show_listing()
        return code.text

    def paint(self, problem: Problem) -> None:
        problem.describe()
        try:
            pd, set_aside = scheduled(problem, self.engine, self.schedules.of(self.engine))
        except Unimplemented as refusal:
            self.present(Picture([Text("There is no kernel", "heading"), Text(str(refusal))]))
            self._kernel, self._routines = None, {}
            set_visible(self._knobs, False)
        else:
            outline = pd._plan.outline()
            if pd._engine.is_gpu:
                self.present(launch_picture(pd, outline))
            else:
                self.present(kernel_picture(pd, outline, self.starts.get("nest", 0)))
            traffic = traffic_of(pd.descriptor)
            self._kernel = Kernel(pd.impl, outline.nests, traffic, tuple(outline.routines))
            self._routines = outline.routines
            self._knobs.show(pd, set_aside)
        self.show_filter(problem)
        names, name = list(self._routines), self._routine.value
        if self._listed and not (name in names and self._routines[name].key == self._listed[0]):
            self._listed = None  # it is of another kernel; a change of size keeps it
        with self.edits.ignored():
            set_options(self._routine, names, name if self._listed else next(iter(names), None))
        set_visible(self._routine, len(names) > 1)
        set_visible(self._ask, bool(names))
        if not self._listed:
            self._show_listing()

    def _toggle(self) -> None:
        if self._listed:
            self._listed = None
            self._show_listing()
        else:
            self.assembly()

    def _show_listing(self) -> None:
        listed, engine = self._listed, ENGINES[self.engine]
        self._listing.value = assembly.listing_html(listed[1], self._fold.value) if listed else ""
        self._ask.description = f"{'Hide' if listed else 'Show'} {engine.listing}"
        self._fold.description = "fold arithmetic" if engine.is_gpu else "fold scalar code"
        set_visible(self._listing, bool(listed))
        set_visible(self._fold, bool(listed))

    def _inner_parts(self) -> Iterator[Part]:
        if self._listed:  # it stays when the reader picks another variant
            yield f"<h2>The compiled kernel of {line_html(self.problem)}</h2>"
            yield self._listing.value
        yield from super()._inner_parts()

    def _image(self, bare: bool) -> Image:
        if self.tier == "ladder":
            return self.ladder._image(bare)
        self.catch_up()
        if bare or not self._listed:
            return super()._image(bare)
        blocks = *self._picture.blocks, *assembly.listing_blocks(self._listed[1], self._fold.value)
        return replace(self._picture, blocks=blocks).to_svg(self.view.pinned)
