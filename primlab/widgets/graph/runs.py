"""What the graph panel does in the background: compiling for layout ids, and the race."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import ipywidgets

from primlab.cancel import checkpoint
from primlab.errors import Unimplemented
from primlab.graph.partitioning import Partitions
from primlab.graph.parts import Tensor
from primlab.measure.answers import MAX_MS
from primlab.measure.findings import findings
from primlab.measure.graphs.bench import bench_graph
from primlab.measure.results import Results
from primlab.measure.session import own_turn
from primlab.measure.timing import Effort
from primlab.views.graph.partitions import saving
from primlab.widgets.controls import button, styled
from primlab.widgets.running import RunPanel


@dataclass(frozen=True)
class Setup:
    """Two are equal if they would compile to the same kernels."""

    parts: Partitions = field(compare=False)
    backends: tuple[str, ...]
    engine: str
    graph: tuple[object, ...]  # its ops and its outputs, since it may grow


class _SetupPanel(RunPanel):
    def prepare(self, setup: Setup) -> None:
        if setup != self.problem:
            self.errors.report("")
        self.problem = setup
        self._show_state()


class RacePanel(_SetupPanel):
    """`value` is the `Results` of the graph fused, and op by op."""

    title = "Race"

    def __init__(self) -> None:
        self.max_ms = MAX_MS  # for each of the two
        run = button("Run", "Check and time the graph both ways", self._clicked(self.run))
        run.button_style = "primary"
        heading = ipywidgets.HTML("<b>Fused against unfused</b>", layout={"margin": "0 10px 0 2px"})
        hint = "Run checks both ways against NumPy, then times them."
        super().__init__([styled(run, "run")], [heading, run], [], hint)

    def run(self) -> None:
        self._start(self._race)

    def _race(self, setup: Setup) -> Results:
        graph, effort = setup.parts.graph, Effort(self.max_ms)
        _require_support(graph.partitions("one-op-each", setup.backends))
        results = bench_graph(graph, [setup.engine], effort, backends=setup.backends)
        saved = saving(graph.partitions(backends=setup.backends)).replace("**", "")
        return replace(results, verdict=(*findings(results.rows), saved))


def _require_support(parts: Partitions) -> None:
    """A refusal in the panel's own terms. An op that no tick can help comes first."""
    left = [part for part in parts if not part.supported]
    if hopeless := next((part for part in left if not part.switched_off), None):
        op = hopeless.ops[0]
        raise Unimplemented(f"No backend runs the {op.kind} {op.name}, so this cannot be timed.")
    if left:
        names = " and ".join(dict.fromkeys(part.switched_off[0] for part in left))
        op = left[0].ops[0]
        raise Unimplemented(f"Tick {names}: no ticked backend takes the {op.kind} {op.name} alone.")


class CompilePanel(_SetupPanel):
    """Compiles what is supported, and tells `done` the setup and its tensors' layouts."""

    title = "Compile"

    def __init__(self, done: Callable[[Setup, Mapping[str, Tensor]], None]) -> None:
        self._done = done
        tip = "Compile the partitions, so that each chooses its layouts"
        start = button("Compile", tip, self._clicked(self.run))
        hint = "Compiling gives an opaque id to each layout that is given as “any”."
        super().__init__([start], [], [start], hint)

    def run(self) -> None:
        self._start(_settled)

    def _present(self, results: Any) -> None:
        self._done(*results)


def _settled(setup: Setup) -> tuple[Setup, dict[str, Tensor]]:
    tensors: dict[str, Tensor] = {}
    with own_turn() as report:
        for place, part in enumerate(setup.parts):
            checkpoint()
            report(place / len(setup.parts), f"compiling partition {place}")
            if part.supported:
                known = [tensors[t.name] for t in part.inputs if t.name in tensors]
                tensors |= part.compile(setup.engine, known).tensors
    return setup, tensors
