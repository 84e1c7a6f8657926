"""Checking a compiled graph against NumPy, one partition at a time.

Each partition is judged on the inputs that it really got. So errors do not pile up with depth, and
the last partition of a deep graph is held as tightly as the first.
"""

import math
from typing import NamedTuple

import numpy as np

from primlab import host
from primlab.cancel import checkpoint
from primlab.check.execution import SAMPLE_SIZE
from primlab.check.sampling import sample
from primlab.graph import reference, values
from primlab.graph.backend import Group
from primlab.graph.execution import Compiled, GraphJob
from primlab.graph.made_up import hints_for
from primlab.graph.model import Graph
from primlab.graph.ops import KINDS
from primlab.graph.parts import BOOLEAN, Tensor
from primlab.graph.values import InputHints
from primlab.measure.graphs.windows import bounds_in
from primlab.measure.trials import TRIALS, Trial
from primlab.memory.dims import Window, slices_of
from primlab.runtime.seeded import generator

_TRIAL_SIZE = SAMPLE_SIZE // 8
# After a Log or a Sqrt, one negative value would make a whole sum NaN.
_POSITIVE = Trial("positive values", lambda random, dtype: abs(TRIALS[0].draw(random, dtype)))


class Verdict(NamedTuple):
    fault: str  # empty if there is none
    compared: int  # elements that partitions store, on seeded data
    elements: int


def checked_job(graph: Graph, compiled: Compiled) -> tuple[GraphJob, Verdict]:
    """A job on seeded inputs, and whether the graph is right on those and on harder ones."""
    reference.require_known(graph)
    size = sum(tensor.plain_md.size for tensor in graph.inputs)
    host.require_memory(size, "checking this graph against NumPy")
    fault, hints = "", hints_for(graph.ops)
    for trial in *TRIALS, _POSITIVE:
        drawn = {t.name: _drawn(graph, t, trial, hints) for t in graph.inputs if t.value is None}
        if found := _verdict(graph, compiled.bind(drawn), _TRIAL_SIZE).fault:
            fault = f"on inputs with {trial.name}, {found}"
            break
    del drawn  # before the next job takes its memory
    job = compiled.bind()
    verdict = _verdict(graph, job, SAMPLE_SIZE)
    return job, verdict._replace(fault=verdict.fault or fault)


def _drawn(graph: Graph, tensor: Tensor, trial: Trial, hints: InputHints) -> np.ndarray:
    """Weights shrink with the length of their sums, which would else saturate the next op."""
    random = generator(tensor.name)
    dtype, ops = tensor.md.dtype, graph.consumers(tensor)
    numbers = trial.draw(random, dtype)
    if not dtype.is_integer:
        reads = ((op, place) for op in ops for place, x in enumerate(op.inputs) if x == tensor)
        k = max((KINDS[op.kind].depth(op, place) for op, place in reads), default=1)
        numbers = numbers / math.sqrt(k or 1)
    numbers = abs(numbers) if tensor.name in hints.positive else numbers
    numbers = np.array([hints.numbers[tensor.name]]) if tensor.name in hints.numbers else numbers
    values = numbers > 0 if tensor.dtype == BOOLEAN else dtype.convert(numbers)
    return np.resize(values, tensor.shape)


def _verdict(graph: Graph, job: GraphJob, limit: int) -> Verdict:
    """Each partition is judged as soon as it has run, since later ones reuse its buffers."""
    compared = elements = 0
    for part, run in zip(job.compiled.partitions, job._partitions, strict=True):
        with np.errstate(all="ignore"):  # a backend in NumPy would warn of inputs that we chose
            run()
        ends = (*part.inputs, *part.outputs)
        loose = part.recipe.loosely_rounded if part.recipe else {}
        stored = {t.name: values.logical(t, job._buffers[t.name]) for t in ends}
        for tensor in part.outputs:
            elements += tensor.md.count
            for window in _windows(part, tensor, limit):
                checkpoint()
                bounds = bounds_in(window, tensor, part.ops, stored, graph.fpmath, loose)
                got = np.asarray(stored[tensor.name][slices_of(window)]).astype(np.float64)
                compared += got.size
                if not (is_right := bounds.admits(got)).all():
                    at = np.unravel_index(np.argmin(is_right), got.shape)
                    index = [int(along[i]) for along, i in zip(window, at, strict=True)]
                    fault = (
                        f"{tensor.name}{index} from {part.backend} is {got[at]:.9g}, but NumPy "
                        f"allows {bounds.low[at]:.9g} to {bounds.high[at]:.9g}"
                    )
                    return Verdict(fault, compared, elements)
    return Verdict("", compared, elements)


def _windows(part: Group, tensor: Tensor, limit: int) -> list[Window]:
    shape = tensor.shape
    if not shape or not tensor.md.count:
        return [()] * tensor.md.count
    rows: set[int] = set()
    for op in part.ops:
        for made, own in zip(op.outputs, KINDS[op.kind].labels(op)[len(op.inputs) :], strict=True):
            rows |= {d for d, label in enumerate(own) if made.shape == shape and label is None}
    largest = max(made.md.count for op in part.ops for made in op.outputs)
    limit = max(1, limit * tensor.md.count // largest)  # a row of attention needs all its scores
    return sample(shape, shape, limit, tuple(rows))
