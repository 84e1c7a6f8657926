"""A graph fused against the same graph op by op: checked, then timed in turns."""

import functools
import itertools
import time
from collections.abc import Sequence

from primlab import host
from primlab.engines.plan import RemoteLaunch
from primlab.errors import InvalidArguments, quoted
from primlab.graph.execution import GraphJob
from primlab.graph.model import Graph
from primlab.graph.ops import KINDS
from primlab.graph.partitioning import Backends
from primlab.graph.steps import IN_PYTHON
from primlab.measure.graphs.check import checked_job
from primlab.measure.results import Results
from primlab.measure.rows import BACKEND_IMPL, GRAPH_LINE, Machine, Row
from primlab.measure.session import TimerMaker, now, own_turn, with_timings
from primlab.measure.timing import Effort, Evictor, Timer, host_timer, remote_timer
from primlab.runtime.engines import ENGINES, find_engine
from primlab.runtime.primitive import Job
from primlab.words import counted, printable

_VARIANTS = {"fused": "fusion", "unfused": "one-op-each"}
_USUAL = Effort()


def bench_graph(
    graph: Graph,
    engines: Sequence[object] = ("cpu",),
    effort: Effort = _USUAL,
    caches: Sequence[str] = ("warm",),
    backends: Backends = None,
) -> Results:
    """Two rows for each engine and state of the cache. What is constant is done beforehand."""
    for engine in engines:
        if not ((known := find_engine(engine)) and known.is_own):
            raise InvalidArguments(f"a graph is timed on cpu or cuda, not {quoted(engine)}")
    entrants = list(itertools.product(map(str, engines), _VARIANTS))
    rows, makers = list[Row](), dict[int, TimerMaker]()
    with own_turn() as report:
        started = now()
        for place, (engine, variant) in enumerate(entrants):
            report(place / len(entrants) / (1 + len(caches)), f"compiling and checking {variant}")
            row, job = _checked(graph, engine, variant, backends, started)
            rows.append(row)
            if row.status == "checked":
                makers[place] = functools.partial(_timer, job)
        return Results(tuple(with_timings(rows, makers, effort, caches, report)))


def _checked(
    graph: Graph, engine: str, variant: str, backends: Backends, started: str
) -> tuple[Row, GraphJob]:
    start = time.perf_counter()
    compiled = graph.compile(engine, _VARIANTS[variant], backends)
    seconds = time.perf_counter() - start
    job, (fault, compared, elements) = checked_job(graph, compiled)
    row = Row(
        repro=GRAPH_LINE + printable(graph.name),
        engine=compiled.engine,
        variant=variant,
        impl=_kernels(job),
        threads=1 if ENGINES[compiled.engine].is_gpu else host.default_threads(),
        status="wrong" if fault else "checked",
        note=fault,
        compile_s=seconds,
        flops=_flops(graph),
        bytes=sum(tensor.plain_md.size for tensor in compiled.inputs + compiled.outputs),
        compared=compared,
        elements=elements,
        started=started,
        machine=Machine.here(),
        card=ENGINES[compiled.engine].card_name,
    )
    return row, job


def _kernels(job: GraphJob) -> str:
    """How many of primlab's kernels a call launches, and which other backends it runs."""
    parts = zip(job.compiled.partitions, job.compiled.impls, strict=True)
    in_python = (part for part, impl in parts if impl == IN_PYTHON)
    others = [part for part in in_python if not all(tensor.constant for tensor in part.outputs)]
    own = len(job.launches) - len(others)
    names = dict.fromkeys(BACKEND_IMPL + printable(part.backend) for part in others)
    return " + ".join([*[counted(own, "kernel")] * (own > 0 or not names), *names])


def _flops(graph: Graph) -> int:
    """Constant ops run beforehand, so they count for nothing."""
    return sum(KINDS[op.kind].flops(op) for op in graph.ops if not op.output.constant)


def _timer(job: GraphJob, evict: Evictor | None) -> Timer:
    """On a GPU the card's own clock is used, unless a backend works on the host."""
    steps = [launch._remote if isinstance(launch, Job) else launch for launch in job.launches]
    remotes = [step for step in steps if isinstance(step, RemoteLaunch)]
    if remotes and len(remotes) == len(steps):
        return remote_timer(remotes, evict, is_on_card=True)
    return host_timer(job, evict)
