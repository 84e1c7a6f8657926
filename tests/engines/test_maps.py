"""Concat, sum, PReLU and the eltwise gradients on the map kernels of both engines."""

import pytest

import primlab as pl
from primlab.check.execution import check
from tests.engines.cpu.conftest import use_isa  # noqa: F401
from tests.engines.cpu.guarded import assert_right
from tests.engines.cpu.targets import ISAS, SCALE
from tests.engines.cuda.conftest import cuda  # noqa: F401
from tests.engines.map_problems import map_problems

RARE = [
    "--concat --stag=aBx8b --dtag=aBx8b 2x3x9x9:2x5x9x9:2x11x9x9",
    "--concat --sdt=s4 --stag=axb 5x3x7:5x4x7:5x20x7",
    "--concat 2x0:2x0",
    "--prelu --dir=BWD_DW 0x3:1x3",
    "--prelu --dir=BWD_DW --stag=aBx8b:axb 3x11x5:3x11x5",
    f"--sum --sdt={':'.join(['f32'] * pl.Sum.most_sources)} --stag=aBx8b 2x19x5",
]


def assert_right_on_cuda(problem):
    result = check(pl.prepare(problem, engine="cuda"))
    assert result.passed, f"{problem}: {result.message}"


@pytest.mark.parametrize("seed", range(18 * SCALE))
def test_random_problems_on_the_cpu(seed, use_isa):  # noqa: F811
    use_isa(ISAS[seed // 6 % 3])
    for problem in map_problems(seed):
        assert_right(problem)


@pytest.mark.parametrize("seed", range(1, 1 + 5 * SCALE))
def test_random_problems_on_cuda(seed, cuda):  # noqa: F811
    for problem in map_problems(1000 + seed):
        assert_right_on_cuda(problem)


@pytest.mark.parametrize("line", RARE)
def test_rare_cases(line, cuda):  # noqa: F811
    assert_right(pl.parse(line))
    assert_right_on_cuda(line)
