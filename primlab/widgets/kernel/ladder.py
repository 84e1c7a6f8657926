"""The ladder, inside the Kernel panel: read a rung, edit it, and race or trace the edit."""

import contextlib
import html
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import ipywidgets

from primlab.cancel import without_checkpoints
from primlab.engines.knobs import Schedule
from primlab.errors import InvalidArguments, PrimlabError, Unimplemented, quoted, unknown
from primlab.interop.benchdnn.reader import parse
from primlab.ladders.coverage import NoLadder, recipe_for
from primlab.ladders.ladder import ladder
from primlab.ladders.source import as_typed, kernel_from, preamble
from primlab.measure.bench import bench
from primlab.measure.own_kernels.cuda_kernel import for_simulator
from primlab.measure.own_kernels.faults import blaming, line_in
from primlab.measure.results import Results
from primlab.measure.timing import Effort
from primlab.ops.problem import Problem
from primlab.runtime.dispatch import create
from primlab.runtime.engines import CUDA, ENGINES
from primlab.tracing.limits import TooLarge
from primlab.tracing.run import trace
from primlab.tracing.trace import Trace
from primlab.views.handout.page import Part
from primlab.views.kernel.ladder import source_picture
from primlab.widgets.controls import (
    CopyButtons,
    button,
    dropdown,
    set_options,
    set_visible,
    styled,
    toolbar,
)
from primlab.widgets.kernel.editor import Editor
from primlab.widgets.kernel.trace import TracePlayer
from primlab.widgets.lifetime import lean
from primlab.widgets.panel import Image, line_html
from primlab.widgets.running import RunPanel

_HINT = "Run (Shift+Enter) checks this source, then races it against the rungs and tuned kernel."
_CACHES = {
    "this CPU's L1": None,
    "8 KiB": (8192, 4, 64),
    "2 KiB": (2048, 4, 64),
    "512 B": (512, 4, 64),
}


class Entrant(NamedTuple):
    """What Run and Trace work on."""

    problem: Problem
    engine: str
    schedule: Schedule  # of the tuned kernel
    rung: str
    source: str
    is_edited: bool

    @property
    def device(self) -> str:
        return _device_of(self.engine)

    def kernel(self, problem: Problem) -> Any:
        with blaming(), without_checkpoints():
            return kernel_from(self.source, problem, self.device)

    def cell(self) -> str:
        source = as_typed(self.source).strip()
        function = ["kernel", *re.findall(r"^def (\w+)", source, re.MULTILINE)][-1]
        jitted = re.findall(rf"^(\w+) = .*\({function}[,)]", source, re.MULTILINE)  # as by njit(f)
        function = [function, *jitted][-1]
        tuned = repr(self.engine)
        if self.schedule:
            tuned = f"pl.create(problem, {tuned}, schedule={dict(self.schedule)})"
        before = preamble(self.problem, self.device).replace("import primlab as pl\n", "")
        return (
            f"import primlab as pl\n{before.strip()}\n\n\n{source}\n\n\n"
            f"problem = pl.parse({self.problem.repro()!r})\n"
            f"ladder = pl.ladder(problem, {self.device!r})\n"
            f"pl.bench(problem, {{'your {self.rung}': {function}, **ladder, 'tuned': {tuned}}})\n"
        )


def _device_of(engine: str) -> str:
    """Whose ladder an engine's tuned kernel races."""
    return engine if ENGINES[engine].is_gpu else "cpu"


class LadderPanel(RunPanel):
    """Set `rung` and `source`, call `run()` or `trace()`, and `wait()` gives the outcome."""

    title = "Ladder"
    children: tuple[ipywidgets.Widget, ...]
    stale = "Stale: the problem or the source has changed since this ran."

    def __init__(self) -> None:
        self.max_ms = Effort.max_ms  # for each contender
        self._subject: tuple[Problem, str, Schedule] | None = None
        self._sources: dict[str, str] = {}  # of the rungs, as they are shipped
        self._family = ""  # the ladder's name
        self._chosen: dict[str, str] = {}  # the rung that was last on show, by ladder
        self._refusal: NoLadder | None = None
        self._editor = Editor(self._show_source, self._pressed(self.run))
        self._rungs = lean(ipywidgets.ToggleButtons)
        self._idea, self._preamble = (styled(lean(ipywidgets.HTML), "words") for _ in range(2))
        self._nearest = button("Go to that problem", "", self._go_to_nearest)
        self._nearest.layout.align_self = "flex-start"
        run = styled(button("Run", "Check it, then race it", self._pressed(self.run)), "run")
        run.button_style = "primary"
        watch = button("Trace", "Watch it touch memory", self._pressed(self.trace))
        self._cache = dropdown("in a cache of", list(_CACHES))
        self._restore = button("Restore the rung", "Your edit is kept aside", self.restore)
        self._back = button("Bring back my edit", "The one that was set aside", self.bring_back)
        self._copy = CopyButtons({"cell": ""})
        self._player = TracePlayer(has_button=False)
        controls = run, watch, self._cache, self._restore, self._back, self._copy
        super().__init__([run, watch], controls, [], _HINT)
        errors, actions, state, *outcome = self.children
        rungs = toolbar(self._rungs)
        editing = lean(ipywidgets.VBox, [self._editor, self._preamble, actions])
        self._parts = rungs, editing  # of a problem with a ladder
        top = rungs, self._idea, self._nearest, editing
        self.children = *top, state, errors, *outcome, self._player
        self._edits.watch(self._rungs, lambda _: self._open(self.rungs[self._rungs.index]))

    @property
    def rungs(self) -> list[str]:
        return list(self._sources)

    @property
    def rung(self) -> str:
        """The one in the editor."""
        return self._entrant().rung

    @rung.setter
    def rung(self, name: str) -> None:
        self._entrant()
        if name not in self._sources:
            raise unknown("rung", name, self._sources)
        self._open(name)

    @property
    def source(self) -> str:
        """What is in the editor. Setting it runs nothing, and keeps the last edit aside."""
        return self._entrant().source

    @source.setter
    def source(self, text: str) -> None:
        self._entrant()
        if not isinstance(text, str):
            raise InvalidArguments(f"source is text, not {quoted(text)}")
        self._editor.replace(text)

    @property
    def edits(self) -> dict[str, str]:
        """Every edited source, under a name such as "cpu matmul tiling"."""
        return dict(self._editor.edits)

    @property
    def cell(self) -> str:
        """Python that stands alone, and races the source as Run does."""
        return self._entrant().cell()

    @property
    def is_stale(self) -> bool:
        """A race of the shipped rungs is the same whichever of them is on show."""
        then: Any = self._measured
        if isinstance(self._results, Results) and self.problem:
            is_edited = then.is_edited or self.problem.is_edited
            return super().is_stale if is_edited else then[:3] != self.problem[:3]
        return super().is_stale

    def restore(self) -> None:
        """Show the rung as it is shipped. `bring_back` undoes that."""
        self._editor.replace(None)

    def bring_back(self) -> None:
        """Show the edit that was last set aside. Calling it again goes on to earlier ones."""
        if earlier := self._editor.earlier:
            self._editor.replace(earlier[-1], is_rotating=True)

    def run(self) -> None:
        self._entrant()
        self._start(self._race)

    def trace(self) -> None:
        """On a smaller shape, if the problem's is too large."""
        cache = _CACHES[self._cache.value] if self._entrant().device == "cpu" else None
        self._start(lambda entrant: self._trace(entrant, cache))

    def draw(self, problem: Problem, engine: str = "cpu", schedule: Schedule | None = None) -> None:
        try:
            recipe = recipe_for(problem, _device_of(engine))
        except NoLadder as refusal:
            self._refusal, self._sources, self.problem = refusal, {}, None
            reason = html.escape(str(refusal))
            self._idea.value = (
                f'<span class="mathjax_ignore">{reason[0].upper()}{reason[1:]}</span>'
            )
        else:
            self._refusal, self._sources = None, recipe.sources(problem.describe())
            is_there = not ENGINES[engine].why_unavailable()  # or the rungs race by themselves
            self._subject = problem, engine, schedule if schedule and is_there else {}
            set_visible(self._cache, _device_of(engine) == "cpu")
            self._family = f"{_device_of(engine)} {Path(recipe.file).stem}"
            before = html.escape(preamble(problem, _device_of(engine)))
            self._preamble.value = (
                f"<details><summary>Names that it may use</summary><pre>{before}</pre></details>"
            )
            name = self._chosen.get(self._family, "")
            self._open(name if name in self._sources else self.rungs[0])
        set_visible(self._nearest, bool(self._refusal))
        for part in self._parts:
            set_visible(part, not self._refusal)
        self._hint = _HINT * (not self._refusal)
        self._show_state()

    def to_html(self) -> str:
        return self._edits_and_results() + self._player.to_html()

    def _edits_and_results(self) -> str:
        edits = (
            f"<b>Your edit of {html.escape(key)}</b><pre>{html.escape(text)}</pre>"
            for key, text in self.edits.items()
        )
        return "".join(edits) + super().to_html()

    def _page_parts(self) -> Iterator[Part]:
        if self.to_html():
            yield from (f"<h2>{self.title}</h2>", self._edits_and_results(), *self._inner_parts())

    def _image(self, bare: bool) -> Image:
        """The trace or the race on show, and before either the source."""
        if self._player.trace:
            return self._player._image(bare)
        if self._results is not None:
            return super()._image(bare)
        entrant = self._entrant()
        title = "Your edit of " * entrant.is_edited + self._editor.key
        return source_picture(title, entrant.source).to_svg(bare=bare)

    def _entrant(self) -> Entrant:
        if self.problem is None:
            raise self._refusal or InvalidArguments("the panel has no problem: call show(problem)")
        return self.problem

    def _pressed(self, action: Callable[[], None]) -> Callable[[], None]:
        return self._clicked(lambda: action() if self.problem else None)

    def _go_to_nearest(self) -> None:
        if self._refusal:
            self.propose(self._refusal.nearest)

    def _open(self, rung: str) -> None:
        self._chosen[self._family] = rung
        self._editor.show(f"{self._family} {rung}", self._sources[rung])
        idea = re.search(r'"""(.*?)(?:"""|\n)', self._sources[rung])
        self._idea.value = f"<b>{html.escape(idea[1] if idea else '')}</b>"
        self._show_source()

    def _show_source(self) -> None:
        if self._refusal or not self._subject:
            return
        editor, rung = self._editor, self._chosen[self._family]
        self.problem = Entrant(*self._subject, rung, editor.text, editor.key in editor.edits)
        labels = [n + " (edited)" * (f"{self._family} {n}" in editor.edits) for n in self._sources]
        with self._edits.ignored():
            set_options(self._rungs, labels, labels[self.rungs.index(rung)])
        self._copy.texts = {"cell": self.cell}
        set_visible(self._restore, self.problem.is_edited)
        set_visible(self._back, bool(editor.earlier))
        self._show_state()

    @contextlib.contextmanager
    def _marking(self, entrant: Entrant) -> Iterator[None]:
        self._editor.mark(0)
        try:
            yield
        except PrimlabError as error:
            if self._editor.text == entrant.source:
                self._editor.mark(line_in(str(error), entrant.source))
            raise

    def _race(self, entrant: Entrant) -> Results:
        if entrant.device == CUDA.name and CUDA.why_unavailable():
            entrant = entrant._replace(problem=for_simulator(entrant.problem))
        problem, engine, schedule, rung, _, is_edited = entrant
        contenders = {}
        if is_edited:  # first, so that the verdicts compare it with each of the others
            with self._marking(entrant):
                contenders[f"your {rung}"] = _checked(entrant)
        contenders |= ladder(problem, entrant.device)
        tuned = create(problem, engine, schedule=schedule) if schedule else engine
        return bench(problem, contenders | {"tuned": tuned}, max_ms=self.max_ms)

    def _trace(self, entrant: Entrant, cache: tuple[int, int, int] | None) -> Trace:
        problem = entrant.problem
        with self._marking(entrant):
            try:
                return trace(problem, entrant.kernel(problem), cache)
            except TooLarge as refusal:
                if not refusal.smaller:
                    raise
                return trace(refusal.smaller, entrant.kernel(refusal.smaller), cache)

    def _present(self, outcome: Any) -> None:
        is_trace = isinstance(outcome, Trace)
        self._player.show(outcome if is_trace else None)
        if is_trace:
            self._results, self._output.value, self._links.value = outcome, "", ""
        else:
            super()._present(outcome)
        measured: Any = self._measured
        ran = outcome.problem if is_trace else parse(outcome[0].repro)
        if ran.sizes() != measured.problem.sizes():
            task = "trace" if is_trace else "check without a GPU"
            note = f"<div>The problem is too large to {task}, so this is {line_html(ran)}.</div>"
            self._output.value = note + self._output.value


def _checked(entrant: Entrant) -> Any:
    """Its kernel. A fault is told at once, and not after a race of the others."""
    kernel = entrant.kernel(entrant.problem)
    (row,) = bench(entrant.problem, kernel, times=1)
    if row.status == "declined":
        raise Unimplemented(f"your kernel was not run: {row.note}")
    if row.status != "checked":
        # An edit outlives its problem, and may date from one without post-ops.
        lacks = entrant.problem.describe().attributes.post_ops and "POST_OPS" not in entrant.source
        hint = "; the problem has post-ops, which POST_OPS(x) applies" if lacks else ""
        raise InvalidArguments(f"your kernel's result is wrong: {row.note}{hint}")
    return kernel
