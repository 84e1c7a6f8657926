"""A graph fused against the same graph op by op: checked, then timed in turns."""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from primlab import host
from primlab.errors import InvalidArguments, quoted
from primlab.graph import reference
from primlab.graph.execution import GraphJob
from primlab.graph.kinds import CONVERSIONS
from primlab.graph.model import Backends, Graph
from primlab.kernels.cuda import driver
from primlab.kernels.plan import RemoteLaunch
from primlab.measure import progress
from primlab.measure.exclusive import exclusive
from primlab.measure.results import Results
from primlab.measure.rows import GRAPH_LINE, Machine, Row
from primlab.measure.session import watch_machine
from primlab.measure.timing import Evictor, Schedule, Timer, host_timer, race, remote_timer
from primlab.memory.dims import slices_of, windows
from primlab.memory.dtypes import DataType

_VARIANTS = {"fused": "fusion", "unfused": "one-op-each"}
_JUMPING = (*CONVERSIONS, "GreaterEqual", "Round")  # a last bit can tip these
_TIPPED = 1e-3  # the share of elements that they may spoil
_LEAST_TOLERANCE = 1e-4
_USUAL = Schedule()


def bench_graph(
    graph: Graph,
    engines: Sequence[object] = ("cpu",),
    schedule: Schedule = _USUAL,
    caches: Sequence[str] = ("warm",),
    backends: Backends = None,
) -> Results:
    """Two rows for each engine and state of the cache. What is constant is done beforehand."""
    for engine in engines:
        if engine not in ("cpu", "cuda", "gpu"):
            raise InvalidArguments(f"a graph is timed on cpu or cuda, not {quoted(engine)}")
    with (
        progress.reporter() as report,
        exclusive(lambda: report(0, "waiting for another measurement to end")),
    ):
        started = datetime.now(UTC).isoformat(timespec="milliseconds")
        rows, jobs = list[Row](), dict[int, GraphJob]()
        for engine in map(str, engines):
            for variant in _VARIANTS:
                report(len(rows) / len(engines) / 4, f"compiling and checking {variant}")
                row, job = _checked(graph, engine, variant, backends, started)
                jobs |= {len(rows): job} if row.status == "checked" else {}
                rows.append(row)
        schedule = schedule.on_card() if any(row.card for row in rows) else schedule
        timed = []
        for cache in caches:
            evict, was_busy = Evictor() if cache == "cold" else None, watch_machine(rows[0].threads)
            timings = race(
                [_timer(job, evict) for job in jobs.values()],
                replace(schedule, cold=cache == "cold"),
                lambda share: report((1 + share) / 2, "timing"),
            )
            by_place, busy = dict(zip(jobs, timings, strict=True)), was_busy()
            for place, row in enumerate(rows):
                timed.append(replace(row, cache=cache, timing=by_place.get(place), busy=busy))
    return Results(tuple(timed))


def _checked(
    graph: Graph, engine: str, variant: str, backends: Backends, started: str
) -> tuple[Row, GraphJob]:
    start = time.perf_counter()
    compiled = graph.compile(engine, _VARIANTS[variant], backends)
    seconds, job = time.perf_counter() - start, compiled.bind()
    job()
    fault, count = disagreement(graph, job), sum(tensor.md.count for tensor in compiled.outputs)
    row = Row(
        repro=GRAPH_LINE + graph.name,
        engine=compiled.engine,
        variant=variant,
        impl=f"{len(job.launches)} kernel{'s' * (len(job.launches) != 1)}",
        threads=1 if compiled.engine == "cuda" else host.default_threads(),
        status="wrong" if fault else "checked",
        note=fault,
        compile_s=seconds,
        flops=_flops(graph),
        bytes=sum(tensor.plain_md.size for tensor in compiled.inputs + compiled.outputs),
        compared=count,
        elements=count,
        started=started,
        machine=Machine.here(),
        card=driver.current_card().name if compiled.engine == "cuda" else "",
    )
    return row, job


def _flops(graph: Graph) -> int:
    """One for each element that an op makes, but two for each product of a MatMul."""
    total = 0
    for op in graph.ops:
        if op.kind == "MatMul":
            k = op.inputs[0].shape[-2:][0 if op.attrs["transpose_a"] else -1]
            total += 2 * k * op.output.md.count
        elif not op.output.constant:
            total += op.output.md.count
    return total


def _timer(job: GraphJob, evict: Evictor | None) -> Timer:
    """On a GPU the card's own clock is used, unless a backend works on the host."""
    steps = [getattr(launch, "remote", launch) for launch in job.launches]
    remotes = [step for step in steps if isinstance(step, RemoteLaunch)]
    if remotes and len(remotes) == len(steps):
        return remote_timer(remotes, evict, is_on_card=True)
    return host_timer(job, evict)


def disagreement(graph: Graph, job: GraphJob) -> str:
    """How a job on seeded inputs differs from NumPy's evaluation; nothing if they agree.

    Errors are judged against an output's largest value and the graph's narrowest type.
    """
    primitives = (part for part in job.compiled.partitions if part.problem)
    unrounded = {
        op.output.name
        for part in primitives
        for op in part.ops
        if op.kind not in CONVERSIONS and op.output not in part.outputs
        if op.output.dtype in ("f16", "bf16")
    }
    types = (op.output.md.dtype for op in graph.ops if op.output.dtype != "boolean")
    tolerance = max([_LEAST_TOLERANCE, *(4 * _step(dtype) for dtype in types)])
    may_tip = any(op.kind in _JUMPING for op in graph.ops)
    got = job.outputs()
    for name, want in reference.evaluate(graph, None, unrounded).items():
        pair = np.atleast_1d(got[name], want)
        parts = [slices_of(window) for window in windows(pair[0].shape)]
        sizes = (np.abs(pair[1][part].astype(float)) for part in parts)
        largest = max((size[np.isfinite(size)].max(initial=0) for size in sizes), default=0)
        wrong = sum(_count_far(pair[0][at], pair[1][at], tolerance * largest) for at in parts)
        if wrong > may_tip * _TIPPED * want.size:
            return f"{wrong} of the {want.size} elements of {name} differ from NumPy's"
    return ""


def _step(dtype: DataType) -> float:
    """The distance between the largest numbers of a type, as a share of them."""
    return 2.0 ** -(dtype.bits if dtype.is_integer else dtype.mantissa_bits)


def _count_far(got: np.ndarray, want: np.ndarray, limit: float) -> int:
    is_near = np.isclose(got.astype(float), want.astype(float), 0, limit, equal_nan=True)
    return int(np.count_nonzero(~is_near))
