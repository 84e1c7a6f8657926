"""Primitives, which are compiled, and jobs, which are primitives bound to buffers."""

import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

from primlab.display import Displayable
from primlab.engines.knobs import Schedule
from primlab.engines.plan import Launch, Plan, RemoteLaunch
from primlab.engines.store.blobs import seal, unseal
from primlab.errors import InvalidArguments, allocating, quoted
from primlab.memory.arrays import has_numpy_view
from primlab.memory.buffer import Memory
from primlab.ops.descriptor import Descriptor
from primlab.ops.problem import Problem
from primlab.runtime import binding, results, verbose
from primlab.runtime.arguments import given_arguments, inputs_of, shape_of_argument
from primlab.runtime.borrowing import following
from primlab.runtime.cache import primitive_cache
from primlab.runtime.dispatch import create
from primlab.runtime.guard import with_guard
from primlab.runtime.primitive_desc import PrimitiveDesc
from primlab.runtime.room import require_room


class Job(Displayable):
    """A primitive bound to buffers. Calling it is one execution, and nothing else.

    It returns when the work is done. On onednn, a call also copies the buffers to the worker and
    back. On cuda, it copies only a host `Memory` or `out` that the caller passed: see `bind`.
    """

    def __init__(
        self,
        pd: PrimitiveDesc,
        plan: Plan,
        memories: dict[str, Memory],
        as_array: Callable[[Memory], Any] | None = None,
        guarded: bool = True,
    ) -> None:
        self.pd = pd
        self._as_array = as_array or (lambda memory: memory.to_numpy())
        self.descriptor: Descriptor = plan.descriptor  # with the run-time dims filled in
        self.memories: Mapping[str, Memory] = memories  # each argument, in its real layout
        latest: list[Launch] = []  # `bind` must not refer to the job, or its buffers would linger

        def bind() -> Launch:
            launch: Launch = plan.bind(memories) if plan.descriptor.has_results else lambda: None
            latest[:] = [launch]
            launch = verbose.traced(pd.engine, pd.impl, plan.descriptor, launch)
            return with_guard(pd, plan.descriptor, memories, launch) if guarded else launch

        self._latest, self._launch = latest, following(memories.values(), bind)

    @property
    def _remote(self) -> RemoteLaunch | None:
        return launch if isinstance(launch := self._latest[0], RemoteLaunch) else None

    def __call__(self) -> None:
        self._launch()

    def __repr__(self) -> str:
        return f"<Job {self.pd.impl} on {self.pd.engine}: {self.pd.problem}>"

    def outputs(self) -> dict[str, Any]:
        """The outputs in logical order. Those in a plain layout are views of the job's buffers.

        They are torch or CuPy arrays if an argument was one. On cuda, others are NumPy copies.
        """
        names = (name for name, argument in self.descriptor.args.items() if argument.is_output)
        return {name: self._as_array(self.memories[name]) for name in names}


class Primitive(Displayable):
    """A primitive descriptor with its kernel compiled, or else loaded from a `blob`.

    On onednn, its jobs hold their results to the reference, unless `guarded` is false.
    """

    def __init__(
        self, pd: PrimitiveDesc, blob: bytes | None = None, *, guarded: bool = True
    ) -> None:
        if not isinstance(pd, PrimitiveDesc):
            raise InvalidArguments(f"Primitive takes what create gives, not {quoted(pd)}")
        self.pd, self._guarded = pd, guarded
        start = time.perf_counter()
        source = "cache_miss"
        if blob is not None and (code := _code_in(blob, pd)):
            pd._plan.adopt(code)
            source = "from_cache_blob"
        if primitive_cache._compile(pd._plan) and blob is None:
            source = "cache_hit"
        verbose.created(pd.engine, pd.impl, pd.descriptor, time.perf_counter() - start, source)

    @property
    def blob(self) -> bytes:
        """The sealed object code. It is empty where `pd.cache_blob_id` is."""
        blob_id = self.pd.cache_blob_id
        return seal(blob_id, self.pd._plan.code) if blob_id else b""

    def __repr__(self) -> str:
        return f"<Primitive {self.pd.impl} on {self.pd.engine}: {self.pd.problem}>"

    @allocating()
    def bind(
        self, inputs: Mapping[str, Any] | None = None, out: Any = None, *, seeded: bool = False
    ) -> Job:
        """Fix the buffers. Run-time dims come from the inputs.

        Give every input, or none to get seeded data. With `seeded`, the missing ones get it.

        An input is a `Memory`, used as it is, or a real array in logical order. An array that
        already has the right type and layout is shared, and never written. `out` receives dst.

        On cuda, a NumPy array is uploaded now, so that a call is kernel time alone; to change it
        later, use `job.memories[name].fill(array)`. A `Memory` of the host, and a NumPy `out`, are
        still used as they are, so each call copies them. Arrays on the GPU are shared, and a call
        runs on their library's current stream. `job.memories` can be bound to another job.
        """
        given, target = given_arguments(inputs, out)
        return self._bound(given, target, seeded, [out, *(inputs or {}).values()])

    def _bound(
        self,
        given: Mapping[str, Any],
        out: Any = None,
        seeded: bool = False,
        passed: Collection[Any] = (),
    ) -> Job:
        arguments = given if out is None else {**given, self.pd.descriptor.output.name: out}
        plan, common = _plan_for(self.pd, arguments), self.pd.problem._common_values()
        if plan is not self.pd._plan:
            primitive_cache._compile(plan)
        seeds = seeded or not given.keys() & inputs_of(plan.descriptor)
        memories = binding.bind_memories(plan, given, out, common, seeds)
        return Job(self.pd, plan, memories, results.wrapper_for(passed), self._guarded)


def _code_in(blob: bytes, pd: PrimitiveDesc) -> list[bytes]:
    if not isinstance(blob, bytes | bytearray | memoryview):
        raise InvalidArguments(f"a blob is the bytes of primitive.blob, not {quoted(blob)}")
    return unseal(pd.cache_blob_id, bytes(blob)) if blob or pd.cache_blob_id else []


def _plan_for(pd: PrimitiveDesc, arguments: Mapping[str, Any]) -> Plan:
    """The plan with its run-time dims taken from the arguments."""
    shapes = {name: shape_of_argument(value) for name, value in arguments.items()}
    problem = pd.problem._for_shapes(shapes)
    if problem.dims == pd.problem.dims:
        return pd._plan
    implementation, sized = pd._implementation, (problem.describe(), pd.threads)
    return implementation.scheduled(implementation.plan(*sized), *sized, pd.asked)


def prepare(
    problem: Problem | str,
    inputs: Mapping[str, Any] | None = None,
    engine: str = "cpu",
    impl: str | None = None,
    *,
    seeded: bool = False,
    schedule: Schedule | None = None,
) -> Job:
    """A job to call many times, as `%timeit job()` does. The arguments are those of `run`."""
    return Primitive(create(problem, engine, impl, schedule=schedule)).bind(inputs, seeded=seeded)


@allocating()
def run(
    problem: Problem | str,
    inputs: Mapping[str, Any] | None = None,
    engine: str = "cpu",
    impl: str | None = None,
    *,
    seeded: bool = False,
    schedule: Schedule | None = None,
) -> dict[str, Any]:
    """Execute a problem once, and give its outputs by name, in logical order.

    Give every input, or none to get seeded data. With `seeded`, the missing ones get it.
    `engine`, `impl` and `schedule` are as in `create`.
    """
    pd = create(problem, engine, impl, schedule=schedule)
    given, _ = given_arguments(inputs, None)
    plan = _plan_for(pd, given)
    outputs = (arg.md for arg in plan.descriptor.args.values() if arg.is_output)
    copies = sum(md.count * md.dtype.numpy.itemsize for md in outputs if not has_numpy_view(md))
    require_room(plan, given, copies)
    job = Primitive(pd)._bound(given, None, seeded, [*(inputs or {}).values()])
    job()
    return job.outputs()
