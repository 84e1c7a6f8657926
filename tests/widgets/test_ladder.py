"""The Kernel panel's ladder and its editor, from Python."""

import subprocess
import sys

import pytest

import primlab as pl
from primlab.engines.cuda import driver
from primlab.measure.own_kernels import cuda_kernel, first_run

MATMUL = "--matmul 5x4:4x3"
PLAIN = "def mine(src, wei, dst):\n    np.dot(src, wei, dst)\n"


@pytest.fixture
def explorer():
    made = pl.explore(MATMUL)
    yield made
    made.close()


@pytest.fixture
def ladder(explorer):
    panel = explorer.panels["kernel"]
    panel.tier, panel.ladder.max_ms = "ladder", 1
    assert not panel.errors.message + panel.ladder.errors.message
    return panel.ladder


def test_edits_survive_every_change_and_run_on_none(explorer, ladder, tmp_path):
    assert ladder.rungs == list(pl.ladder(MATMUL))
    edit = ladder.source = f"open({str(tmp_path / 'ran')!r}, 'w')  # <b>\n{PLAIN}"
    ladder.rung = ladder.rungs[1]
    assert ladder.source != edit
    explorer.value = "--softmax 3x4"
    assert ladder.source != edit
    for engine in "cuda", "onednn", "cpu":
        explorer.panels["kernel"].engine = engine
    explorer.value = "--matmul 8x8:8x8"
    ladder.rung = "naive"
    assert ladder.edits == {"cpu matmul naive": edit} == {"cpu matmul naive": ladder.source}
    assert "# &lt;b&gt;\ndef mine" in explorer.to_html()
    assert "8x8:8x8" in ladder.cell
    assert not (tmp_path / "ran").exists()


def test_a_keystroke_that_crosses_a_change_of_rung_goes_to_its_own(ladder):
    ladder.rung = ladder.rungs[1]
    ladder._editor._receive(None, {"kind": "typed", "key": "cpu matmul naive", "text": "x"}, [])
    assert ladder.edits == {"cpu matmul naive": "x"}


def test_every_replaced_edit_can_be_brought_back(ladder):
    shipped = ladder.source
    ladder.source = "first"
    ladder.source = "second"
    ladder.restore()
    ladder.restore()
    seen = [ladder.source]
    for _ in range(3):
        ladder.bring_back()
        seen.append(ladder.source)
    assert seen == [shipped, "second", "first", "second"]


def test_a_problem_without_a_ladder_is_offered_the_nearest(explorer, ladder):
    explorer.value = "--matmul --dt=bf16 5x4:4x3"
    with pytest.raises(pl.Unimplemented, match="no cpu ladder covers --dt=bf16"):
        ladder.run()
    ladder._nearest.click()
    assert explorer.value.describe() == pl.parse(MATMUL).describe()
    assert ladder.rung == "naive"


@pytest.mark.parametrize(
    ("source", "line", "message"),
    [
        (PLAIN + "  x", 3, "IndentationError"),
        (PLAIN + "    src[9]  # a remark", 3, "(src[9]): IndexError"),
        (PLAIN + "    dst += 1", 0, "result is wrong: dst[0, 0]"),
        ("def mine(src): pass", 0, "must take the arrays (src, wei, dst)"),
        (PLAIN + "    raise __import__('primlab').Unimplemented('no')", 0, "was not run: no"),
        ("", 0, "defines no function"),
    ],
)
def test_a_fault_is_told_and_marked_before_any_race(ladder, source, line, message):
    ladder.source = source
    ladder.run()
    assert ladder.wait() is None
    assert message in ladder.errors.message
    assert ladder._editor.page["mark"] == line


def test_an_edit_from_before_the_post_ops_is_told_of_them(explorer, ladder):
    ladder.source = PLAIN
    explorer.value = f"--matmul --attr-post-ops=linear:2:1 {MATMUL.split()[-1]}"
    ladder.run()
    ladder.wait()
    assert "POST_OPS(x) applies" in ladder.errors.message


def test_trace_takes_the_source_in_the_editor_and_marks_its_fault(ladder):
    ladder.source = ladder.source.replace("wei[k, j]", "wei[k, j] * wei[0, 0]")
    ladder.trace()
    assert ladder.wait().accesses["wei"] == 2 * 5 * 4 * 3
    ladder.source = "def mine(src, wei, dst):\n    dst[9, 9] = 0"
    assert ladder.is_stale
    ladder.trace()
    ladder.wait()
    assert ladder._editor.page["mark"] == 2


def test_a_small_cache_shows_the_column_walk(explorer, ladder):
    explorer.value = "--matmul 2x32:32x32"
    ladder.trace()
    ladder.wait()
    assert "A smaller cache shows" in ladder.to_html()
    ladder._cache.value = "512 B"
    ladder.trace()
    assert ladder.wait().misses["wei"] == 2 * 32 * 32


def test_the_knobs_reach_the_race(explorer, ladder):
    explorer.panels["kernel"].schedule = {"unroll": 1}
    assert "schedule={'unroll': 1}" in ladder.cell


def test_the_copied_cell_races_a_function_that_is_jitted_by_a_call(ladder):
    ladder.source = "def mine(src, wei, dst): pass\nfast = njit(mine, fastmath=True)"
    assert "'your naive': fast," in ladder.cell


@pytest.mark.slow
def test_run_and_the_copied_cell_race_the_same(ladder, monkeypatch):
    monkeypatch.delattr(first_run, "Worker")
    ladder.source = PLAIN
    ladder.run()
    raced = [(row.engine, row.status) for row in ladder.wait()]
    assert raced == [(name, "checked") for name in ("your naive", *ladder.rungs, "tuned")]
    monkeypatch.setattr(pl, "bench", lambda problem, named: raced.append([*named]))
    exec(ladder.cell, {})
    assert raced.pop() == [name for name, _ in raced]


@pytest.mark.slow
def test_a_cuda_rung_is_edited_and_its_first_run_checked(explorer, ladder):
    explorer.panels["kernel"].engine = "cuda"
    explorer.panels["kernel"].schedule = {"split_k": 1}  # with no card, this must not stop the race
    shipped = ladder.source
    ladder.source = shipped + "    dst[99, 0] = 0\n"
    ladder.run()
    ladder.wait()
    assert "out of bounds" in ladder.errors.message
    assert ladder._editor.page["mark"] == ladder.source.count("\n")
    ladder.source = shipped + "    # mine\n"
    ladder.run()
    assert [row.status for row in ladder.wait()][:2] == ["checked"] * 2, ladder.errors.message


@pytest.mark.slow
def test_without_a_gpu_a_large_problem_is_checked_on_a_smaller_shape(explorer, ladder, monkeypatch):
    monkeypatch.setattr(driver, "why_unavailable", lambda: "the test has none")
    monkeypatch.setattr(cuda_kernel, "_MOST_STEPS", 1 << 16)
    explorer.value = "--binary 4096x4096:1x4096"
    explorer.panels["kernel"].engine = "cuda"
    ladder.run()
    assert [row.status for row in ladder.wait()] == ["checked"] * 3 + ["declined"]
    assert "too large to check without a GPU" in ladder.to_html()
    assert not ladder.is_stale


def test_the_explorer_opens_without_numba():
    code = "import sys, primlab as pl; pl.explore(); assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
