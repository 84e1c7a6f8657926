"""The Throughput panel: run or sweep the problem, and keep runs to compare."""

import html
import importlib.util
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import ipywidgets

from primlab.engines.knobs import Schedule, schedule_text
from primlab.errors import InvalidArguments, quoted, unknown
from primlab.interop.benchdnn.reader import as_problem
from primlab.measure import sweeps
from primlab.measure.baselines.libraries import LIBRARIES
from primlab.measure.baselines.on_card import TORCH_ON_CARD
from primlab.measure.bench import bench
from primlab.measure.entrants import Entrant, checked_engines
from primlab.measure.knob_sweeps import Values, bench_schedules, over_knobs
from primlab.measure.own_kernels.own_kernel import Kernel, kernel_name
from primlab.measure.results import Results
from primlab.measure.timing import Effort
from primlab.measure.tune import SECONDS, tune, winner_of
from primlab.ops.problem import Problem
from primlab.runtime.dispatch import threads_of
from primlab.runtime.engines import CUDA, ENGINES
from primlab.runtime.primitive_desc import PrimitiveDesc
from primlab.views.results.pieces import framed
from primlab.views.results.summary import PLOTS
from primlab.widgets.controls import button, dropdown, plain_label, row, set_visible
from primlab.widgets.results.knob_picker import KnobPicker
from primlab.widgets.running import RunPanel

_VARIANTS: dict[str, Callable[[Problem], list[Problem]]] = {
    "layouts": sweeps.over_layouts,
    "types": sweeps.over_types,
    "threads": sweeps.over_threads,
}
_OTHER_SWEEPS = {
    **{name: name for name in (*_VARIANTS, "implementations", "engines", "knobs")},
    "fused and unfused": "fusion",
    "warm and cold cache": "cache",
}
_GIVES_WAY = {"flex": "1 1 90px", "width": "90px", "max_width": "220px"}  # so that the row fits


class ThroughputPanel(RunPanel):
    """Times the problem on the ticked engines. `value` is a `Results`, kept runs included.

    From Python: `panel.sweep("c", [8, 16, 24])`, then `panel.wait()`.
    """

    title = "Throughput"
    stale = "Stale: the problem or a knob has changed since this was measured."

    def __init__(
        self, problem: Problem | str | None = None, engines: Iterable[Entrant] = ("cpu", "numpy")
    ) -> None:
        self.max_ms = Effort.max_ms  # for each contender on each problem
        self.tune_seconds: float = SECONDS
        self._kept: Results | None = None
        # By the start of each run: the knobs that were set then, and the winner of a search.
        self._set_then: dict[str, Mapping[str, Schedule]] = {}
        self._winners: dict[str, tuple[str, Schedule]] = {}
        self._boxes: dict[Entrant, ipywidgets.Checkbox] = {}
        self._run_button = button("Run", "Check and time this problem", self._clicked(self.run))
        self._run_button.button_style = "primary"
        self._run_button.add_class("primlab-run")
        sweep = button("Sweep", "Time variants of this problem", self._clicked(self._sweep_chosen))
        sweep.add_class("primlab-sweep")
        tip = "Search for a quicker schedule of the first ticked engine that has knobs"
        self._tune = button("Tune", tip, self._clicked(self.tune))
        self._apply = button("Apply", "Set the knobs as the search found them", self.apply)
        self._apply.button_style = "success"
        self._picker, self._knob_note = KnobPicker(), ipywidgets.HTML()
        self._over = dropdown("over")
        self._sizes = ipywidgets.Text(description="at", layout=_GIVES_WAY)
        self._sizes.style.description_width = "initial"
        self._plot = dropdown("plot", PLOTS)
        self._keep = button("Keep", "Keep these results beside the next ones", self.keep)
        self._forget = button("Forget", "Leave the kept results out of the next run", self.forget)
        self._engines, self._note = row(), ipywidgets.HTML()
        last = self._tune, self._plot, self._keep, self._forget
        starters = self._run_button, sweep, *last, self._apply
        top = self._run_button, sweep, self._over, self._sizes, *last, self._picker
        heading = ipywidgets.HTML(f"<b>{self.title}</b>", layout={"margin": "0 10px 0 2px"})
        hint = "Run checks each result against the reference, then times it."
        beside = self._engines, self._note, self._knob_note, self._apply
        super().__init__(starters, [heading, *top], beside, hint)
        self.schedules.on_change = lambda: self.show(self.problem)

        chosen = checked_engines(engines)
        installed = [name for name in LIBRARIES if importlib.util.find_spec(name)]
        no_gpu = CUDA.why_unavailable()
        installed += [TORCH_ON_CARD] * ("torch" in installed and not no_gpu)
        for engine in dict.fromkeys([*ENGINES, *installed, *chosen]):
            self._offer(engine, engine in chosen)
        if no_gpu and CUDA.name not in chosen:
            self._boxes.pop(CUDA.name).disabled = True
            note = f'<div class="aside">cuda is unavailable, since {html.escape(no_gpu)}.</div>'
            self._note.value = framed(note)
        self._over.observe(lambda _: self._show_sizes(), "value")
        self._plot.observe(lambda _: self._replot(), "value")
        if problem is not None:
            self.draw(as_problem(problem))

    @property
    def is_stale(self) -> bool:
        now = self.schedules.by_engine
        return super().is_stale or self._set_then.get(self._last_start(), now) != now

    def draw(self, problem: Problem) -> None:
        super().draw(problem)
        axes = (("dim " * (len(axis) < 3) + axis, axis) for axis in problem.sizes())
        options = [*axes, *_OTHER_SWEEPS.items()]
        if list(self._over.options) != options:
            before, values = self._over.value, [value for _, value in options]
            self._over.options = options
            self._over.value = next(v for v in (before, "c", "m", "q", values[0]) if v in values)
        self._show_sizes()

    def tick(self, engines: Iterable[Entrant]) -> None:
        """Tick just these, as far as this machine has them."""
        chosen = list(engines)
        for engine, box in self._boxes.items():
            box.value = engine in chosen

    def add_kernel(self, kernel: Kernel) -> None:
        """Race a function of your own, which takes the input arrays and then dst.

        It replaces an earlier one of the same name.
        """
        if not callable(kernel):
            raise InvalidArguments(f"a kernel is a function, not {quoted(kernel)}")
        for old in list(self._boxes):
            if callable(old) and kernel_name(old) == kernel_name(kernel):
                self._boxes[kernel] = self._boxes.pop(old)
        self._offer(kernel, True)

    def run(self) -> None:
        engines = self.schedules.contenders(self.problem, self._ticked())
        self._measure(lambda problem: bench(problem, engines, max_ms=self.max_ms))

    def sweep(self, over: str | Mapping[str, Values], sizes: Values = "") -> None:
        """`over`: an axis, layouts, types, threads, implementations, engines, fusion or cache.

        It may also be a knob, or a dict of one or two with their values, or None for their choices.
        """
        choices = [value for _, value in self._over.options if value != "knobs"]
        if isinstance(over, str) and over in choices:
            self._sweep_problem(over, sizes)
        elif isinstance(over, Mapping):
            self._sweep_knobs(over)
        elif (pd := self._tunable()) and str(over) in pd.schedule:
            self._sweep_knobs({over: sizes})
        else:
            raise unknown("sweep", over, [*choices, *(pd.schedule if pd else ())])

    def tune(self) -> None:
        """Run `pl.tune` for `tune_seconds`, on the first ticked engine that has knobs."""
        engine = self._with_a_knob().engine

        def search(problem: Problem) -> Results:
            results = tune(problem, engine, self.tune_seconds)
            if winner := winner_of(results):
                self._winners[results[-1].started] = engine, winner
            return results

        self._start(search)

    def apply(self) -> None:
        """Set the knobs as the winner of the search on show has them."""
        if self._last_start() not in self._winners:
            raise InvalidArguments("no search on show has found a quicker schedule: call tune()")
        self.schedules.set(*self._winners[self._last_start()])

    def keep(self, results: Results | None = None) -> None:
        """Keep the results on show, or others such as loaded ones, beside those of later runs."""
        if not isinstance(results, Results | None):
            raise InvalidArguments(f"keep takes results, not {quoted(results)}")
        results = self.value if results is None else results
        if results is not None and self._kept:
            known = set(self._kept)
            fresh = tuple(row for row in results if row not in known)
            if not known <= set(results):  # as when they were loaded since the last run
                results = self._kept + replace(results, rows=fresh) if fresh else self._kept
        self._kept = results or self._kept
        self._show_state(f"Kept {len(self._kept)} rows beside the next run." if self._kept else "")

    def forget(self) -> None:
        self._kept = None
        self._show_state("The next run will stand alone.")

    def _offer(self, engine: Entrant, is_ticked: bool) -> None:
        if engine not in self._boxes:
            name = kernel_name(engine) if callable(engine) else str(engine)
            if isinstance(engine, PrimitiveDesc):
                name = f"{engine.engine} with {schedule_text(engine.asked) or 'no knob set'}"
            snug = {"width": "auto", "margin": "0 14px 0 2px"}
            box = ipywidgets.Checkbox(description=plain_label(name), indent=False, layout=snug)
            box.observe(lambda _: self._show_sizes(), "value")
            self._boxes[engine] = box
            self._engines.children = (*self._engines.children, box)
        self._boxes[engine].value = is_ticked

    def _ticked(self) -> list[Entrant]:
        return [engine for engine, box in self._boxes.items() if box.value]

    def _sweep_chosen(self) -> None:
        over = self._picker.value if self._over.value == "knobs" else self._over.value
        self.sweep(over, self._sizes.value * self._sweeps_a_dim())

    def _tunable(self) -> PrimitiveDesc | None:
        return self.schedules.first_with_knobs(self.problem, self._ticked())

    def _with_a_knob(self) -> PrimitiveDesc:
        if pd := self._tunable():
            return pd
        raise InvalidArguments("no ticked engine has a knob for this problem: tick cpu or cuda")

    def _sweep_problem(self, over: str, sizes: Values) -> None:
        lowest = 0 if over in ("padding", "dilation") else 1
        points = sweeps.parse_sizes(sweeps.as_text(sizes), lowest)
        named = list(self._boxes) if over == "engines" else self._ticked()
        engines = self.schedules.contenders(self.problem, named)
        if over in ("fusion", "implementations"):  # variants that the knobs were not set for
            engines = [*dict.fromkeys(named + engines)]
        self._measure(lambda problem: self._swept(problem, over, points, engines))

    def _sweep_knobs(self, swept: Mapping[str, Values]) -> None:
        pd = self._with_a_knob()
        schedules = over_knobs(pd, swept)
        max_ms = self.max_ms / (2 if len(schedules) > 4 else 1)
        self._measure(lambda _: bench_schedules(pd, schedules, max_ms))

    def _swept(
        self, problem: Problem, over: str, sizes: list[int], engines: list[Entrant]
    ) -> Results:
        problems = [problem]
        if over in _VARIANTS:
            problems = _VARIANTS[over](problem)
        elif over == "implementations":
            problems = [problem.replace(impl="", skip_impl="")]  # which would leave some out
            own = (engine for engine in ENGINES if engine in engines)
            asked = problem.describe(), threads_of(problem)
            each = dict.fromkeys(
                f"{e}:{i.name}" for e in own for i in ENGINES[e].implementations(*asked)
            )
            engines = [*each, *(engine for engine in engines if engine not in ENGINES)]
        elif over in problem.sizes():
            problems = sweeps.over_sizes(problem, over, sizes, engines)
        cache = "both" if over == "cache" else "warm"
        max_ms = self.max_ms / (2 if len(problems) > 4 else 1)
        return bench(problems, engines, cache=cache, unfused=over == "fusion", max_ms=max_ms)

    def _measure(self, work: Callable[[Problem], Results]) -> None:
        set_then = self.schedules.by_engine

        def beside_kept(problem: Problem) -> Results:
            results = work(problem)
            self._set_then[results[-1].started] = set_then
            return self._kept + results if self._kept else results

        self._start(beside_kept)

    def _last_start(self) -> str:
        return self.value[-1].started if self.value else ""

    def _replot(self) -> None:
        self._plot_kind = self._plot.value
        if (results := self.value) is not None and not self.is_running:
            self._start(lambda _: results, self._measured)

    def _sweeps_a_dim(self) -> bool:
        return self.problem is not None and self._over.value in self.problem.sizes()

    def _show_sizes(self) -> None:
        set_visible(self._sizes, self._sweeps_a_dim())
        if self.problem and self._sweeps_a_dim():
            sizes = sweeps.default_sizes(self.problem, self._over.value)
            self._sizes.placeholder = ", ".join(map(str, sizes))
        pd = self._tunable() if self._over.value == "knobs" else None
        self._picker.show(pd._plan.knobs.declared if pd else {})
        scheduled = [
            own
            for own in self.schedules.contenders(self.problem, self._ticked())
            if isinstance(own, PrimitiveDesc)
        ]
        note = " ".join(f"{pd.engine} runs with {schedule_text(pd.asked)}." for pd in scheduled)
        self._knob_note.value = note and framed(f'<div class="aside">{html.escape(note)}</div>')

    def _show_state(self, note: str = "") -> None:
        super()._show_state(note)
        set_visible(self._apply, not self._apply.disabled)

    def _is_offered(self, control: ipywidgets.Widget) -> bool:
        if control is self._apply:
            engine, winner = self._winners.get(self._last_start(), ("", {}))
            return not self.is_stale and winner != self.schedules.of(engine)
        if control is self._keep:
            return self.value is not None and not set(self.value) <= set(self._kept or ())
        return self._kept is not None if control is self._forget else super()._is_offered(control)
