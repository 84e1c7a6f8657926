"""A problem has a ladder, or is told the nearest one that has."""

from dataclasses import replace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import primlab as pl
from primlab.ladders.coverage import ENGINES, LADDERS, NoLadder, recipe_for
from primlab.ladders.cpu import matmul
from primlab.ladders.recipe import Limit
from primlab.ops import PROBLEMS
from tests.ops.test_problem import OPEN_VALUES, joined

KNOWN = [
    pl.parse(f"--{driver} {line}")
    for driver, kind in PROBLEMS.items()
    for line in (kind.example, *kind.presets.values())
]


@st.composite
def problems(draw):
    """One of the explorer's, with some options and sizes changed."""
    problem = draw(st.sampled_from(KNOWN))
    for name in draw(st.lists(st.sampled_from([*problem.options(), *problem.sizes()]), max_size=6)):
        try:
            if name in problem.sizes():
                changed = problem.with_size(name, draw(st.integers(0, 3)))
            else:
                syntax = problem.options()[name].syntax
                value = OPEN_VALUES.get(name, st.sampled_from(syntax.choices or ["0", "1"]))
                text = draw(joined(*[value] * max(1, len(syntax.slots))))
                changed = problem.replace(**{name: text})
            changed.describe()
        except pl.PrimlabError:
            continue
        problem = changed
    return problem


def refusal_of(problem, engine="cpu"):
    try:
        recipe_for(problem, engine)
    except NoLadder as refusal:
        return refusal
    return None


@settings(max_examples=max(100, settings().max_examples))
@given(problems(), st.sampled_from(ENGINES))
def test_the_nearest_problem_is_a_line_that_is_covered(problem, engine):
    assume(refusal := refusal_of(problem, engine))
    line = str(refusal).rpartition(" is --")[2]
    assert f"--{line}" == refusal.nearest.repro()
    assert refusal_of(pl.parse(f"--{line}"), engine) is None
    assert refusal_of(refusal.nearest, engine) is None


@pytest.mark.parametrize("driver", LADDERS)
def test_the_explorers_first_problem_is_covered(driver):
    assert pl.ladder(f"--{driver} {PROBLEMS[driver].example}")


@pytest.mark.parametrize(
    ("line", "what", "nearest"),
    [
        ("--matmul --dt=bf16 2x3x4:2x4x5", "bf16 or batch dims", "--matmul 3x4:4x5"),
        (
            "--matmul --attr-post-ops=sum+relu 3x4:4x5",
            "sum+relu",
            "--matmul --attr-post-ops=relu 3x4:4x5",
        ),
        ("--softmax --alg=SOFTMAX_INF_AS_ZERO 3x4", "INF_AS_ZERO", "--softmax 3x4"),
        ("--matmul 2x3x4:1x4x5", "batch dims", "--matmul 6x4:4x5"),
        ("--sdpa 5x4:4x6:6x3", "2 dims", "--sdpa 1x1x5x4:1x1x4x6:1x1x6x3"),
        (
            "--sdpa --dt=bf16 2x2x5x4:1x2x4x6:1x1x6x3",
            "bf16 or a broadcast key",
            "--sdpa 2x2x5x4:2x2x4x6:2x2x6x3",
        ),
        ("--prelu 2x3x4:1x3x1", "--prelu", "--binary --alg=mul 2x3x4:1x3x1"),
        ("--ip mb2ic3ih2oc5", "--ip", "--matmul 2x12:12x5"),
        ("--eltwise --alg=relu 2x3", "--eltwise", "--binary 2x3:2x3"),
        ("--softmax --dir=BWD_D 2x3", "a backward pass", "--softmax 2x3"),
        ("--softmax 0x3", "empty tensors", "--softmax 1x3"),
        ("--conv g2ic4ih5oc4kh3", "groups", "--conv ic4ih5oc4kh3"),
        ("--conv ic4iw5oc4kw3", "a 1-D window", "--conv ic4ih1iw5oc4kh1kw3"),
        ("--reorder --stag=nChw8c 2x9x3x3", "nChw8c to abx", "--reorder --dtag=aBx8b 2x9x3x3"),
        ("--reorder --dtag=cba 2x3x4", "swap", "--reorder --dtag=axb 2x3x4"),
        (
            "--binary --alg=div --stag=aBx8b 2x9:2x9",
            "padding",
            "--binary --alg=div --stag=abx --dtag=abx 2x9:2x9",
        ),
        (
            "--binary --stag=aBx4b:abx 3x1x2:3x5x1",
            "mix of layouts",
            "--binary --stag=abx --dtag=abx 3x1x2:3x5x1",
        ),
    ],
)
def test_a_refusal_names_what_is_not_covered(line, what, nearest):
    with pytest.raises(pl.Unimplemented) as caught:
        pl.ladder(line)
    assert what in str(caught.value).partition(". The nearest")[0]
    assert caught.value.nearest == pl.parse(nearest)


def test_a_limit_that_changes_nothing_ends_at_the_example(monkeypatch):
    def limits(problem):
        return [Limit("7 rows", problem)] * (problem.dims[0][0] == 7)

    monkeypatch.setattr(matmul, "RECIPE", replace(matmul.RECIPE, limits=limits))
    nearest = refusal_of(pl.parse("--matmul 7x2:2x2")).nearest
    assert nearest == pl.parse(f"--matmul {pl.Matmul.example}")


def test_an_engine_goes_by_its_alias_too():
    assert pl.ladder("--matmul 2x3:3x5", "gpu") == pl.ladder("--matmul 2x3:3x5", "cuda")


def test_a_wrong_problem_or_engine_is_refused_as_such():
    with pytest.raises(pl.InvalidArguments, match="K must agree"):
        pl.ladder("--matmul 2x3:4x5")
    with pytest.raises(pl.InvalidArguments, match="unknown engine"):
        pl.ladder("--matmul 2x3:3x5", "onednn")
