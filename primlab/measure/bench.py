"""`bench`: race engines, baselines and kernels of your own on some problems."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from primlab.errors import InvalidArguments, quoted, unknown
from primlab.interop.benchdnn.reader import parse_all
from primlab.measure.buffers import checked_inputs
from primlab.measure.ceilings import with_ceilings
from primlab.measure.contender import Contender
from primlab.measure.entrants import (
    Entrant,
    Entrants,
    checked_entrants,
    engine_of,
    entries,
    with_names,
)
from primlab.measure.own_kernels.own_kernel import Kernel, kernel_name
from primlab.measure.results import Results
from primlab.measure.session import Entry, measure
from primlab.measure.timing import Effort
from primlab.ops.problem import Problem
from primlab.runtime.primitive_desc import PrimitiveDesc
from primlab.words import listed

if TYPE_CHECKING:
    from primlab.graph.model import Graph

_CACHES = {"warm": ("warm",), "cold": ("cold",), "both": ("warm", "cold")}
_MAX_PROBLEMS = 10_000
_USUAL_ENGINES = ("cpu", "numpy")


def bench(
    problems: "Problem | str | Iterable[Problem | str] | Graph",
    engines: Entrant | Iterable[Entrant] | Mapping[str, Entrant] = _USUAL_ENGINES,
    inputs: Mapping[str, Any] | None = None,
    *,
    cache: str = "warm",
    unfused: bool = False,
    roofline: bool = False,
    max_ms: float = Effort.max_ms,
    times: int = 0,
) -> Results:
    """Check each engine on each problem against the reference, then time them in turns.

    >>> results = bench("--binary --stag=abx,axb 8x64x56x56:1x64x1x1")  # doctest: +SKIP

    An engine is a name (`cpu`, `cuda`, `numpy`, `torch`, `torch:cuda`), a name with an
    implementation (`cpu:simple`), or a function of your own that takes the input arrays and then
    the outputs. What `create` gives stands for its engine and schedule, on each of the problems.
    A dict of them gives each a name. `inputs` are your own arrays for one problem,
    as `run` takes them. `cache` is warm, cold or both.
    `unfused` adds each chain of post-ops as separate primitives, and `roofline` measures the
    machine's ceilings too. Each contender is timed for about `max_ms`, or else exactly `times`.
    A graph is timed fused and op by op, on cpu unless `engines` names cuda.
    """
    # Here, so that the explorer opens without the graph package.
    from primlab.graph.model import Graph
    from primlab.measure.graphs.bench import bench_graph

    effort, entrants = Effort(max_ms, times), checked_entrants(engines)
    if cache not in tuple(_CACHES):
        raise unknown("cache state", cache, _CACHES)
    if isinstance(problems, Graph):
        if isinstance(entrants, Mapping) or inputs is not None:
            raise InvalidArguments("a graph is timed on a list of engines, and on seeded inputs")
        entrants = ["cpu"] if engines is _USUAL_ENGINES else entrants
        results = bench_graph(problems, entrants, effort, _CACHES[cache])
        setup, subject = "# Define graph first.", "graph"
    else:
        chosen = _problems(problems)
        groups = [entries(problem, entrants, unfused) for problem in chosen]
        if inputs is not None:
            _hand_out(inputs, chosen, groups[0])
        results = Results(measure(groups, effort, _CACHES[cache]))
        setup, subject = _definition(chosen), "problems"
    options = {"cache": cache, "unfused": unfused, "roofline": roofline}
    options |= {"max_ms": max_ms, "times": int(times)}
    results = replace(results, code=_code(setup, subject, entrants, options, inputs))
    return with_ceilings(results) if roofline else results


def _hand_out(inputs: Mapping[str, Any], problems: list[Problem], group: list[Entry]) -> None:
    if len(problems) > 1:
        raise InvalidArguments(
            f"inputs belong to one problem, but there are {len(problems)}: call bench for each, "
            "and add the results with +"
        )
    memories = checked_inputs(problems[0], inputs)
    for entry in group:
        if isinstance(entry.contender, Contender):
            entry.contender.inputs = memories


def _problems(given: object) -> list[Problem]:
    items = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    problems: list[Problem] = []
    for item in items:
        if not isinstance(item, Problem | str):
            raise InvalidArguments(f"bench takes problems or benchdnn lines, not {quoted(item)}")
        problems += parse_all(item) if isinstance(item, str) else [item]
        if len(problems) > _MAX_PROBLEMS:
            raise InvalidArguments(
                f"over {_MAX_PROBLEMS} problems are too many to time: split them"
            )
    if not problems:
        raise InvalidArguments("there is no problem to time: give one, as in --matmul 64x32:32x16")
    return problems


def _definition(problems: Sequence[Problem]) -> str:
    lines = "".join(f"    {problem.repro()!r},\n" for problem in problems)
    return f"problems = [\n{lines}]"


def bench_code(problems: Sequence[Problem], engines: Entrants) -> str:
    return _code(_definition(problems), "problems", engines, {}, None)


def _code(
    setup: str,
    subject: str,
    engines: Entrants,
    options: dict[str, object],
    inputs: Mapping[str, Any] | None,
) -> str:
    """`setup` defines the variable `subject`."""
    named = with_names(engines)
    names = ", ".join(f"{name!r}: " * bool(name) + _expression(e) for name, e in named)
    names = f"{{{names}}}" if isinstance(engines, Mapping) else f"[{names}]"
    defaults = bench.__kwdefaults__ or {}
    changed = "".join(
        f", {key}={value!r}" for key, value in options.items() if value != defaults[key]
    )
    own = "".join(f"# Define {_variable(e)} first.\n" for _, e in named if callable(e))
    if inputs:
        own += f"# Define inputs first: these rows were timed on your own {listed([*inputs])}.\n"
        changed = f", inputs=inputs{changed}"
    return (
        f"import primlab as pl\n\n{own}{setup}\n"
        f"results = pl.bench({subject}, engines={names}{changed})"
    )


def _expression(engine: Entrant) -> str:
    if not isinstance(engine, PrimitiveDesc):
        return _variable(engine) if callable(engine) else repr(engine)
    given = engine.problem.repro(), *engine_of(engine).split(":")
    return f"pl.create({', '.join(map(repr, given))}, schedule={engine.asked})"


def _variable(kernel: Kernel) -> str:
    return name if (name := kernel_name(kernel)).isidentifier() else "kernel"
