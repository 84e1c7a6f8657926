"""How near the ops of a profile come to the roofs, and which are slow for their size."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from primlab.measure.profiles.profile import ProfileRow
from primlab.measure.rows import Roofs
from primlab.ops.problem import Problem

_SLOW = 1 / 3  # of its roof
_NOTABLE = 0.02  # of the wall time, that reaching its roof would save
_MULTIPLYING = "matmul", "conv", "deconv", "ip", "attention"
TENSOR_RATES = {"bf16": 1, "f16": 1, "tf32": 0.5}  # as in NVIDIA's data sheets since Ampere


class Work(NamedTuple):
    """The rows that have one op and one problem, slowest first, with their sums."""

    rows: Sequence[ProfileRow]
    time_ms: float
    share: float
    calls: int
    flops: int  # of one call; a copy counts as one operation an element
    bytes: int
    dtype: str

    @property
    def gflops(self) -> float:
        return self.flops * self.calls / self.time_ms / 1e6

    @property
    def gbps(self) -> float:
        return self.bytes * self.calls / self.time_ms / 1e6

    def has_roof(self, roofs: Roofs) -> bool:
        """Whether the peak of its type was measured."""
        return self.dtype == "f32" or bool(self._tensor_peak(roofs))

    def _tensor_peak(self, roofs: Roofs) -> float:
        """0 if it cannot use tensor cores."""
        problem = self.rows[0].problem
        is_product = problem is not None and problem.driver in _MULTIPLYING
        return is_product * roofs.tensor_gflops * TENSOR_RATES.get(self.dtype, 0)

    def limits(self, roofs: Roofs) -> tuple[float, float]:
        """The fractions of the peak and of the memory's copy rate that it reaches."""
        peak = self._tensor_peak(roofs) or roofs.gflops
        return self.gflops / peak, self.gbps / roofs.memory_gbps

    def reached(self, roofs: Roofs) -> float:
        return max(self.limits(roofs))

    def spare(self, roofs: Roofs) -> float:
        """The share of the wall time that reaching its roof would save."""
        return self.share * max(0, 1 - self.reached(roofs))


def works(rows: Iterable[ProfileRow]) -> list[Work]:
    """Slowest first. A row with no problem has no known cost, and so is left out."""
    groups: dict[tuple[str, Problem], list[ProfileRow]] = defaultdict(list)
    for row in rows:
        if row.problem and row.time_ms:
            groups[row.name, row.problem].append(row)
    found = []
    for (_, problem), own in groups.items():
        descriptor = problem.describe()
        time, share = sum(row.time_ms for row in own), sum(row.share for row in own)
        calls, dtype = sum(row.count for row in own), str(descriptor.tensors[0].md.dtype)
        dtype = "tf32" if (dtype, problem.fpmath.mode) == ("f32", "tf32") else dtype
        flops, size = descriptor.cost
        if size and (flops := flops or descriptor.output.md.count):
            found.append(Work(own, time, share, calls, flops, size, dtype))
    return sorted(found, key=lambda work: -work.time_ms)


def slow_for_their_size(found: Iterable[Work], roofs: Roofs) -> list[list[Work]]:
    """By op, those far under their roofs. The op that could save the most comes first."""
    by_op = defaultdict(list)
    for work in sorted(found, key=lambda work: -work.spare(roofs)):
        if work.reached(roofs) < _SLOW:
            by_op[work.rows[0].name].append(work)
    spare = {op: sum(work.spare(roofs) for work in own) for op, own in by_op.items()}
    return [by_op[op] for op in sorted(spare, key=lambda op: -spare[op]) if spare[op] >= _NOTABLE]
