"""The AVX-512 code paths on any CPU: LLVM splits the wide vectors, and plain IR stands in for the
dot-product instructions. On a CPU that has them, test_simd.py runs the real thing.
"""

import pytest

import primlab as pl
from primlab.codegen.ir import F32, I8, I16, I32
from primlab.engines.cpu import target as targets
from primlab.engines.cpu.contract.arithmetic import Product
from primlab.engines.cpu.emitter import CpuEmitter
from tests.engines.cpu.guarded import assert_right
from tests.engines.cpu.random_attention import attention_problems
from tests.engines.cpu.random_layers import layer_problems
from tests.engines.cpu.random_problems import matmul_problems, stream_problems
from tests.engines.cpu.random_quantized import quantized_problems
from tests.engines.cpu.random_rows import KINDS, row_problems
from tests.engines.cpu.random_stencils import STENCILS, stencil_problems
from tests.engines.cpu.random_winograd import winograd_problems
from tests.engines.cpu.targets import SCALE
from tests.engines.cpu.test_schedules import assert_any_schedule_is_right


def add_groups(total, products):
    group = products.lanes // total.lanes
    return sum((products.shuffle(range(g, products.lanes, group)) for g in range(group)), total)


def add_pairs(x, y):
    both = x.to(I32) * y.to(I32)
    return both.shuffle(range(0, both.lanes, 2)) + both.shuffle(range(1, both.lanes, 2))


def widen_bf16(x):
    return (x.view(I16).to(I32) << 16).view(F32)


STAND_INS = {
    "llvm.x86.avx512bf16.dpbf16ps.512": lambda t, x, y: add_groups(
        t, widen_bf16(x) * widen_bf16(y)
    ),
    "llvm.x86.avx512.pmaddw.d.512": add_pairs,
    "llvm.x86.avx512.vpdpbusd.512": lambda t, x, y: add_groups(
        t, x.view(I8).to(I32, signed=False) * y.view(I8).to(I32)
    ),
}


@pytest.fixture(autouse=True)
def wide_target(monkeypatch):
    host = targets.current_target()
    if not host.is_x86:
        pytest.skip("the AVX-512 paths rely on how x86 converts floats")

    class Pretender(targets.Target):
        gains_from_bf16_pairs = True

        def has(self, feature):
            return feature in ("avx512vnni", "avx512bf16") or super().has(feature)

    pretender = Pretender("avx512", host.triple, host.cpu, host.features)
    call = CpuEmitter.call

    def call_or_stand_in(e, name, result, *arguments):
        return (
            STAND_INS[name](*arguments) if name in STAND_INS else call(e, name, result, *arguments)
        )

    monkeypatch.setattr(CpuEmitter, "call", call_or_stand_in)
    monkeypatch.setattr(targets, "_host", lambda wanted: pretender)
    monkeypatch.setenv("PRIMLAB_CACHE_MB", "0")


@pytest.mark.parametrize(
    ("options", "product"),
    [
        ("--dt=f32 --wtag=ba", Product.plain),
        ("--dt=bf16 --stag=ba --wtag=ab", Product.bf16_pairs),
        ("--dt=bf16", Product.bf16_pairs),
        ("--dt=s8:u8:s32 --wtag=ab --attr-zero-points=src:common:3+wei:per_oc", Product.byte_quads),
        ("--dt=s8:s8:f32", Product.byte_quads),
    ],
)
def test_each_product(options, product):
    for dims in "1x37:37x301", "13x2051:2051x65", "130x67:67x3", "50x33:33x117":
        problem = pl.parse(f"--matmul {options} {dims}")
        assert pl.create(problem)._plan.passes[0].arithmetic.product is product
        assert_right(problem)


@pytest.mark.parametrize("seed", range(4 * SCALE))
def test_random_problems(seed):
    for problem in (*stream_problems(-1 - seed), *matmul_problems(-1 - seed)):
        assert_right(problem)


@pytest.mark.parametrize(
    "kind",
    [pytest.param(kind, marks=[pytest.mark.slow] * (kind != "standardize")) for kind in KINDS],
)
@pytest.mark.parametrize("seed", range(2 * SCALE))
def test_random_rows(kind, seed):
    for problem in row_problems(kind, -1 - seed):
        assert_right(problem)


@pytest.mark.slow
@pytest.mark.parametrize("kind", STENCILS)
@pytest.mark.parametrize("seed", range(2 * SCALE))
def test_random_stencils(kind, seed):
    for problem in stencil_problems(kind, -1 - seed):
        assert_right(problem)


@pytest.mark.parametrize(
    "seed",
    [pytest.param(seed, marks=[pytest.mark.slow] * bool(seed)) for seed in range(12 * SCALE)],
)
def test_random_layers(seed):
    for problem in layer_problems(-1 - seed):
        assert_right(problem)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problems", "seed"),
    [
        *((quantized_problems, seed) for seed in range(4 * SCALE)),
        *((winograd_problems, seed) for seed in range(6 * SCALE)),
        *((attention_problems, seed) for seed in range(3 * SCALE)),
    ],
)
def test_other_random_problems(problems, seed):
    for problem in problems(-1 - seed):
        assert_right(problem)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["matmul", "layer", "winograd", "stencil"])
@pytest.mark.parametrize("seed", range(SCALE))
def test_any_schedule_is_right(family, seed):
    assert_any_schedule_is_right(family, -1 - seed)


@pytest.mark.parametrize("zero_point", ["128", "-3:s8"])
def test_padding_holds_any_zero_point(zero_point):
    options = f"--dt=s8:s8:s32 --attr-zero-points=src:common:{zero_point}"
    assert_right(pl.parse(f"--conv {options} ic8ih7oc7kh3ph1"))
