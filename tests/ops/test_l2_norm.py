"""A norm of the user's own needs nothing but its module."""

from pathlib import Path

import numpy as np
import pytest

import primlab as pl
from primlab.ops import PROBLEMS
from tests.engines.cuda.conftest import cuda  # noqa: F401
from tests.ops import l2_norm
from tests.widgets.driving import complaints

LINE = "--l2norm --tag=nChw8c --eps=0.5 --attr-post-ops=relu 2x17x5x4"


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(PROBLEMS, "l2norm", l2_norm.L2Norm)


def test_the_manual_shows_this_very_code():
    code = Path(l2_norm.__file__).read_text("utf-8").split("\n", 2)[2]
    assert code in (Path(__file__).parents[2] / "docs" / "extending.md").read_text("utf-8")


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize(("engine", "tuned"), [("cpu", "simd"), ("cuda", "rows")])
def test_it_runs_tuned_on_both_engines(engine, tuned):
    x = np.random.default_rng(0).normal(size=(2, 17, 5, 4))
    wanted = np.maximum(x / np.sqrt(np.square(x).sum(1, keepdims=True) + 0.5), 0)
    np.testing.assert_allclose(pl.run(LINE, {"src": x}, engine)["dst"], wanted, 1e-6)
    (row,) = pl.bench(LINE, engine, times=1)
    assert (row.status, row.impl.partition(":")[0]) == ("checked", tuned)


def test_the_check_knows_its_tolerance():
    def kernel(narrow):
        return lambda src, dst: np.divide(src, narrow(np.linalg.norm(src, axis=1))[:, None], dst)

    rows = pl.bench("--l2norm 9x300", [kernel(np.float32), kernel(np.float16)], times=1)
    assert [row.status for row in rows] == ["checked", "wrong"]


def test_it_reads_from_a_line_and_from_its_log(monkeypatch, capsys):
    problem = pl.parse(LINE)
    assert (problem.repro(), problem.eps) == (LINE, 0.5)
    monkeypatch.setenv("PRIMLAB_VERBOSE", "profile_exec")
    pl.run(problem)
    (record,) = pl.read_verbose(capsys.readouterr().out).records
    assert record.problem.describe() == problem.describe()


def test_it_draws():
    explorer = pl.explore(LINE)
    for panel in explorer.panels.values():
        panel.show(explorer.value)
    assert "<svg" in explorer.panels["broadcast"].to_html()
    assert complaints(explorer) == []
    explorer.close()
