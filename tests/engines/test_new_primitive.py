"""A primitive that the engines have never heard of."""

from dataclasses import dataclass

import pytest

import primlab as pl
from primlab.engines.cpu.simd import SimdPlan
from primlab.engines.cpu.simple import SimplePlan
from primlab.engines.cpu.target import current_target
from primlab.engines.cuda.engine import IMAGINED_CARD
from primlab.engines.cuda.plan import CudaPlan
from primlab.ops.descriptor import Descriptor

GENERATED = {
    "simd": lambda descriptor: SimdPlan(descriptor, 1, current_target()),
    "cuda": lambda descriptor: CudaPlan(descriptor, 1, IMAGINED_CARD, "stream"),
}


@dataclass(frozen=True)
class Unknown(Descriptor):
    kind = "unknown"


@dataclass(frozen=True)
class Doubling(Descriptor):
    kind = "doubling"

    def formula(self, write):
        return write.load("src") * 2


def made(kind):
    copy = pl.Reorder((3, 5)).describe()
    return kind(copy.tensors, copy.attributes)


@pytest.mark.parametrize("plan", [*GENERATED.values(), lambda d: SimplePlan(d, 1)])
def test_it_is_declined_and_not_run_as_a_copy(plan):
    with pytest.raises(pl.Unimplemented, match=r"it has no (kernel|loop) for unknown"):
        plan(made(Unknown))


@pytest.mark.parametrize("name", GENERATED)
def test_a_formula_goes_to_the_map_kernel(name):
    (kernel,) = GENERATED[name](made(Doubling)).passes
    assert kernel.program == made(Doubling).passes()[0].program
