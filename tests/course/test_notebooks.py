"""Every notebook runs from top to bottom. They share a kernel, which is cleared in between."""

import itertools
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from primlab.course import EXERCISES

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parents[2] / "notebooks"
NOTEBOOKS = {path.stem: nbformat.read(path, 4) for path in sorted(FOLDER.glob("*.ipynb"))}
PATH = [name for name in NOTEBOOKS if name != "solutions"]
LESSONS = [name for name in PATH if not name.startswith(("00", "09"))]  # those with exercises
WITHOUT_TORCH, HIDE_TORCH = "08 without torch", "import sys; sys.modules['torch'] = None"
# Runs after each notebook. Panels catch their own exceptions, so it asks them.
AUDIT = """
import gc, sys
from primlab.engines.cpu.compiler import compiled_count
from primlab.widgets.error_box import ErrorBox
print([box.message for box in gc.get_objects() if type(box) is ErrorBox and box.message])
print("compiled" if compiled_count() or "numba" in sys.modules else "nothing compiled")
%reset -f
"""


@pytest.fixture(scope="module")
def executed(tmp_path_factory):
    """For each notebook: the outputs of its code cells, and the lines of its audit."""
    cells = {
        name: [nbformat.v4.new_code_cell(c.source) for c in book.cells if c.cell_type == "code"]
        + [nbformat.v4.new_code_cell(AUDIT)]
        for name, book in (NOTEBOOKS | {WITHOUT_TORCH: NOTEBOOKS["08_why_is_this_slow"]}).items()
    }
    cells[WITHOUT_TORCH].insert(0, nbformat.v4.new_code_cell(HIDE_TORCH))
    joined = nbformat.v4.new_notebook()
    joined.cells = [cell for own in cells.values() for cell in own]
    folder = {"metadata": {"path": tmp_path_factory.mktemp("course")}}
    NotebookClient(joined, allow_errors=True, store_widget_state=False, resources=folder).execute()
    return {
        name: (
            [output for cell in own[:-1] for output in cell.outputs],
            "".join(output.text for output in own[-1].outputs).splitlines(),
        )
        for name, own in cells.items()
    }


def shown(outputs, kind="text/plain"):
    return [output.data[kind] for output in outputs if kind in output.get("data", {})]


def exercises_in(name):
    code = (cell.source for cell in NOTEBOOKS[name].cells if cell.cell_type == "code")
    return re.findall(r'check\(\s*"(.*?)"', "\n".join(code))


@pytest.mark.parametrize("name", [*NOTEBOOKS, WITHOUT_TORCH])
def test_it_runs_with_no_error_or_warning(executed, name):
    outputs, (complaints, _) = executed[name]
    assert [o for o in outputs if o.output_type == "error" or "Warning" in o.get("text", "")] == []
    assert complaints == "[]"
    texts = [text for text in shown(outputs) if "second_try" not in text]  # wrong on purpose
    assert not [text for text in texts if re.search("wrong:|failed:|declined:|False", text)]
    figures = [o for o in outputs if o.get("data", {}).get("text/plain", "").startswith("<Figure")]
    assert all(len(figure.data) > 1 for figure in figures)


@pytest.mark.parametrize("name", LESSONS)
def test_a_lesson_has_a_live_widget_and_open_exercises(executed, name):
    outputs, _ = executed[name]
    assert shown(outputs, "application/vnd.jupyter.widget-view+json")
    assert sum(text.startswith("Your turn") for text in shown(outputs)) == len(exercises_in(name))


def test_the_first_three_lessons_compile_nothing(executed):
    audits = [executed[name][1][1] for name in LESSONS[:4]]
    assert audits == ["nothing compiled"] * 3 + ["compiled"]


def test_the_saved_profiles_tell_the_story_of_their_lesson(executed):
    markup = "".join(shown(executed[WITHOUT_TORCH][0], "text/html"))
    for words in "Slow for its size: max_pool2d", "a layout forced", "The second run is":
        assert words in markup


def test_the_two_faulty_kernels_are_caught(executed):
    [table] = [text for text in shown(executed["06a_your_own_kernel"][0]) if "first_try" in text]
    assert "index 1 is out of bounds" in table
    assert "but the reference gives" in table


def test_the_cache_lesson_counts_what_it_says(executed):
    printed = "".join(output.get("text", "") for output in executed["05a_caches_and_loop_order"][0])
    assert re.findall(r"'dst': (\d+)", printed) == ["1024", "1024", "128"]


def test_an_outlier_hurts_int8_and_smoothing_helps(executed):
    printed = "".join(output.get("text", "") for output in executed["07d_choosing_a_type"][0])
    calm, spiky, smoothed = map(float, re.findall(r"int8 ([\d.]+)%", printed))
    assert spiky > 2 * max(calm, smoothed)


def test_every_exercise_is_set_and_solved(executed):
    in_order = [each for name in LESSONS for each in exercises_in(name)]
    assert exercises_in("solutions") == in_order
    assert sorted(in_order) == sorted(EXERCISES)
    assert [text[:8] for text in shown(executed["solutions"][0])] == ["✓ Right."] * len(EXERCISES)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_it_ships_without_outputs_and_its_links_lead_somewhere(name):
    cells = NOTEBOOKS[name].cells
    assert not any(cell.get("outputs") for cell in cells)
    links = re.findall(r"\]\((\w+)\.ipynb\)", "".join(cell.source for cell in cells))
    assert set(links) <= set(NOTEBOOKS)


def test_the_files_sort_into_one_path():
    assert re.findall(r"\]\((\w+)\.ipynb\)", NOTEBOOKS[PATH[0]].cells[-1].source) == PATH[1:]
    for name, following in itertools.pairwise(PATH[1:]):
        last = NOTEBOOKS[name].cells[-1].source
        assert re.findall(r"Next: \[.*?\]\((\w+)\.ipynb\)", last) == [following]
