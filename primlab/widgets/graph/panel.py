"""The graph panel: a graph in its partitions, with the backends to switch on and off."""

import io
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from os import PathLike
from pathlib import PurePath
from typing import Any

import ipywidgets

from primlab.errors import InvalidArguments, Unimplemented, about, quoted, unknown
from primlab.graph import registry
from primlab.graph.backend import FakeBackend
from primlab.graph.files import load
from primlab.graph.model import Graph
from primlab.graph.partitioning import Partition, Partitions
from primlab.graph.parts import Tensor
from primlab.measure.results import Results
from primlab.ops.problem import Problem
from primlab.runtime.engines import ENGINES
from primlab.views.graph.partitions import (
    FIRST_OP,
    MOST_OPS,
    facts,
    partitions_picture,
    tensor_table,
)
from primlab.views.handout.page import Part, one_of
from primlab.views.picture import Picture
from primlab.widgets.assets import asset
from primlab.widgets.controls import Checks, plain_label, toolbar
from primlab.widgets.graph.examples import EXAMPLES
from primlab.widgets.graph.partition import PartitionCard
from primlab.widgets.graph.runs import RacePanel, Setup
from primlab.widgets.lifetime import closing_on_error, lean
from primlab.widgets.picture_panel import PicturePanel, live_picture
from primlab.widgets.source import Source

_POLICIES = "fusion", "one-op-each"
_ENGINES = tuple(name for name, engine in ENGINES.items() if engine.is_own)


class _GraphSource(Source):
    _css = Source._css + asset("graph.css")


class GraphPanel(PicturePanel):
    """`value` is the graph, and `partitions` what the policy and the backends make of it."""

    title = "Graph"

    def __init__(self, graph: object, explore: Callable[[Problem], ipywidgets.Widget]) -> None:
        self._off: set[str] = set()  # so that a backend that registers later starts switched on
        self._place = 0
        self._card, self.race = PartitionCard(explore, self.redraw), RacePanel()
        self._examples = lean(
            ipywidgets.Dropdown, options=list(EXAMPLES), value=None, description="example"
        )
        self._source = _GraphSource(self._read, "graph", "Paste a graph's JSON, or drop a file")
        self._boxes = Checks()
        self._policy = lean(ipywidgets.ToggleButtons, options=_POLICIES)
        self._engine = lean(ipywidgets.Dropdown, options=_ENGINES, description="engine")
        rows = [self._examples, self._source], [self._boxes, self._policy, self._engine]
        tools = [toolbar(*row) for row in rows]
        super().__init__([])
        # The slider is above the picture, whose height changes as it moves.
        below = self._save, self._card, self.race
        self.children = *tools, self.errors, self.sliders, self.view, *below
        self.view.on_action(self.errors.guarded(lambda place: self.select(int(place))))
        self.edits.watch(self._examples, self.show)
        self.edits.watch(self._boxes, lambda _: self._set("backends", _names_but(self._boxes.off)))
        self.edits.watch(self._policy, lambda policy: self._set("policy", policy))
        self.edits.watch(self._engine, lambda engine: self._set("engine", engine))
        with closing_on_error(self):
            self.value = next(iter(EXAMPLES)) if graph is None else graph

    @property
    def value(self) -> Graph:
        """Set it to a graph, its JSON file or an example's name to show that."""
        return self._setup.parts.graph

    @value.setter
    def value(self, subject: Any) -> None:
        is_example = isinstance(subject, str) and subject in EXAMPLES
        graph = EXAMPLES[subject]() if is_example else _graph_of(subject)
        self._take(graph.partitions(self._policy.value, self.backends), self._off)
        with self.edits.ignored():
            self._examples.value = subject if is_example else None

    @property
    def partitions(self) -> Partitions:
        return self._setup.parts

    @property
    def policy(self) -> str:
        return self.partitions.policy

    @policy.setter
    def policy(self, policy: str) -> None:
        self._take(self.value.partitions(policy, self.backends), self._off)

    @property
    def backends(self) -> tuple[str, ...]:
        """The names of those that are switched on. `fake_backend` always is."""
        return _names_but(self._off)

    @backends.setter
    def backends(self, names: str | Iterable[str]) -> None:
        names = (
            list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        )
        known = _names_but(set())
        for name in names:
            if name not in known:
                raise unknown("backend", name, known)
        off = {*known} - {*names, FakeBackend.name}
        self._take(self.value.partitions(self.policy, _names_but(off)), off)

    @property
    def engine(self) -> str:
        return self._setup.engine

    @engine.setter
    def engine(self, engine: str) -> None:
        if engine not in _ENGINES:
            raise unknown("engine", engine, _ENGINES)
        if reason := ENGINES[engine].why_unavailable():
            raise Unimplemented(f"{engine} is unavailable, since {reason}")
        with self.edits.ignored():
            self._engine.value = engine
        self._take(self.partitions, self._off)

    @property
    def selected(self) -> Partition | None:
        return self._card.partition

    @property
    def tensor(self) -> Tensor | None:
        """The chosen tensor. After compiling, one that was `any` has a `layout_id`."""
        return self._card.tensor

    @property
    def explorer(self) -> Any:
        return self._card.explorer

    def select(self, place: int, tensor: str | None = None) -> None:
        """Show a partition, counted from 0, and the layout of a tensor that it reads or writes."""
        parts = self.partitions
        if place not in range(len(parts)):
            raise InvalidArguments(f"there is no partition {quoted(place)}: it has {len(parts)}")
        self._place = place = int(place)
        first, start = sum(len(part.ops) for part in parts[:place]), self.starts.get(FIRST_OP, 0)
        if not start - len(parts[place].ops) < first < start + MOST_OPS:
            self.starts = {FIRST_OP: first}
        self.redraw()
        self._card.show(self._setup, place)
        if tensor is not None:
            self._card.choose(tensor)

    def open_in_explorer(self) -> None:
        """Show the selected partition's primitive in the explorer."""
        self._card.open_in_explorer()

    def run(self) -> None:
        """Time the graph fused and op by op, in the background."""
        self.race.run()

    def wait(self) -> Results | None:
        """Wait for compiling and timing to end, and give the results on show."""
        self._card.compiler.wait()
        return self.race.wait()

    def show(self, problem: Any) -> None:
        self._set("value", problem)

    def redraw(self) -> None:
        start, settled = self.starts.get(FIRST_OP, 0), self._card.settled
        self.present(partitions_picture(self.partitions, start, self._place, settled))

    def _drawn_apart(self, subjects: Iterable[Any]) -> Iterator[Sequence[Part]]:
        """The graph, and a button for each partition in sight."""
        parts, start, settled = self.partitions, self.starts.get(FIRST_OP, 0), self._card.settled
        ends = itertools.accumulate(len(part.ops) for part in parts)
        options = {
            f"partition {place}": [
                live_picture("partition", Picture([*facts(part), [tensor_table(part, settled)]]))
            ]
            for place, (part, end) in enumerate(zip(parts, ends, strict=True))
            if start < end < start + MOST_OPS + len(part.ops) or place == self._place
        }
        graph = live_picture("graph", partitions_picture(parts, start, None, settled))
        yield [graph, *one_of("partition", options, f"partition {self._place}")]

    def _take(self, parts: Partitions, off: set[str]) -> None:
        graph, old = parts.graph, getattr(self, "_setup", None)
        setup = Setup(parts, _names_but(off), self._engine.value, (graph.ops, graph.outputs))
        if old is None or old.graph != setup.graph:
            self._place, self.starts = 0, {}
        elif chosen := self.selected:  # stay with the same op
            self._place = next(at for at, part in enumerate(parts) if chosen.ops[0] in part.ops)
        self._setup, self._off = setup, off
        self._card.show(setup, self._place)
        self.redraw()
        self._show_controls()
        self.race.prepare(setup)

    def _show_controls(self) -> None:
        known = _names_but(set())
        with self.edits.ignored():
            self._policy.value, self._engine.value = self.policy, self.engine
            self._boxes.show({name: plain_label(name) for name in known}, self.backends)
        for box, name in zip(self._boxes.children, known, strict=True):
            box.disabled = name == FakeBackend.name

    def _set(self, name: str, value: object) -> None:
        super()._set(name, value)
        self._show_controls()  # after a refusal, they go back

    def _read(self, file: io.BytesIO, name: str) -> None:
        with self.errors.reporting():
            self.value = _uploaded(file.getvalue(), name)


def _names_but(off: set[str]) -> tuple[str, ...]:
    return tuple(backend.name for backend in registry.backends() if backend.name not in off)


def _graph_of(subject: object) -> Graph:
    if isinstance(subject, str | PathLike):
        return load(subject)
    if not isinstance(subject, Graph):
        raise InvalidArguments(f"{quoted(subject)} is no graph: pass a Graph or a JSON file's path")
    return subject


def _uploaded(content: bytes, name: str) -> Graph:
    text = content.decode(json.detect_encoding(content), "replace")
    with about(name or "the pasted text"):
        if not text.lstrip().startswith("{"):  # or `load` would take it for a path
            raise InvalidArguments("a oneDNN graph is JSON that begins with {, and this does not")
        graph = load(text)
    graph.name = PurePath(name).stem or graph.name
    return graph
