"""What the explorer shows first for each primitive, and what it leaves out."""

from contextlib import closing

import pytest

import primlab as pl
from primlab.widgets.controls import has_class


@pytest.fixture
def explorer():
    with closing(pl.explore("--binary --alg=mul 2x3:1x3")) as made:
        yield made


def open_tab(explorer):
    tabs = explorer._stage._tabs
    return tabs.titles[tabs.selected_index]


def unfolded(explorer):
    fields = explorer._form.fields
    return [name for name, field in fields.items() if not has_class(field.widget, "spare")]


def test_each_primitive_opens_on_its_own_picture_until_the_user_picks_a_tab(explorer):
    for line, title in (
        ("--pool ic3ih4kh3", "Window"),
        ("--softmax 2x3", "Broadcast"),
        ("--reorder 2x3", "Layout"),
        ("--lnorm 2x3", "Broadcast"),
    ):
        explorer.value = line
        assert open_tab(explorer) == title
    explorer._stage._tabs.selected_index = explorer._stage._tabs.titles.index("Layout")
    explorer.value = "--pool ic3ih4kh3"
    assert open_tab(explorer) == "Layout"


@pytest.mark.parametrize(
    "options", [{"pin": (1, 2)}, {"compare": "ba"}, {"panels": ["layout", "broadcast"]}]
)
def test_what_is_asked_for_is_in_front(options):
    with closing(pl.explore("--softmax 2x3", **options)) as explorer:
        assert open_tab(explorer) == "Layout"


def test_if_no_chosen_tab_applies_all_are_offered():
    with closing(pl.explore("--eltwise 2x3", panels="window broadcast throughput")) as explorer:
        assert explorer._stage._tabs.titles == ("Window", "Broadcast")


def test_broadcast_is_absent_where_nothing_can_be_broadcast(explorer):
    for line, is_there in (
        ("--binary 2x3:2x3", True),
        ("--eltwise 2x3", False),
        ("--eltwise --attr-post-ops=add:f32:per_oc 2x3", True),
        ("--reorder 2x3", False),
        ("--reorder --attr-scales=src:per_dim_0 2x3", True),
        ("--sum 2x3", False),
    ):
        explorer.value = line
        assert ("Broadcast" in explorer._stage._tabs.titles) == is_there, line


def test_an_option_in_use_keeps_its_control_until_the_primitive_changes(explorer):
    assert unfolded(explorer) == ["stag", "alg"]
    explorer.value = "--binary --attr-post-ops=relu 2x3:1x3"
    assert unfolded(explorer) == ["stag", "alg", "post_ops"]
    explorer.value = "--matmul 2x3:3x2"
    assert unfolded(explorer) == ["stag"]


def test_only_questions_that_the_primitive_can_answer_are_asked(explorer):
    answers = explorer.panels["answers"]
    for line, hidden in (
        ("--binary 1x3x2x2:1x3x1x1", [False, False]),
        ("--matmul 2x3:3x2", [True, False]),
        ("--concat 1x3x2x2:1x3x2x2", [False, True]),
    ):
        explorer.value = line
        buttons = answers._channels_last, answers._fusing
        assert [has_class(button, "hidden") for button in buttons] == hidden, line
