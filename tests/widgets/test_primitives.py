"""The explorer's controls and pictures, for every primitive in every direction."""

from xml.etree import ElementTree

import pytest

import primlab as pl
from primlab.ops import PROBLEMS
from primlab.views import to_html
from primlab.views.layout.operands import operand_names
from primlab.widgets.form.switching import example_of, makes_sense
from tests.ops.l2_norm import L2Norm
from tests.widgets.driving import click, complaints, control


@pytest.fixture(scope="module")
def explorer():
    widget = pl.explore()
    yield widget
    widget.close()


def in_each_direction(problem):
    option = problem.options().get("dir")
    others = (problem.replace(dir=name) for name in option.syntax.choices) if option else ()
    return list(dict.fromkeys([problem, *filter(makes_sense, others)]))


@pytest.mark.parametrize("driver", [*PROBLEMS, "l2norm"])
def test_every_picture_draws(explorer, driver, monkeypatch):
    monkeypatch.setitem(PROBLEMS, "l2norm", L2Norm)
    if driver == "l2norm":  # the menu of drivers is made with the form
        explorer = pl.explore(example_of(driver))
    presets = [pl.parse(f"--{driver} {line}") for line in PROBLEMS[driver].presets.values()]
    layout, broadcast, post_ops = (explorer.panels[n] for n in ("layout", "broadcast", "post-ops"))
    examples = in_each_direction(example_of(driver))
    for problem in *examples, *presets:
        explorer.value, descriptor = problem, problem.describe()
        assert post_ops.value.stages[-1].name.startswith(("store", "saturate"))
        assert f"{descriptor.output.name} (" in post_ops.to_html()
        assert all(explorer.panels[name].to_html() for name in ("dispatch", "kernel"))
        assert complaints(explorer) == []
        assert f"<code>{descriptor.output.name}[" in to_html(problem)
        for name in descriptor.args if problem in examples else ():
            layout.tensor = name
            assert layout.value.dims == descriptor.args[name].md.dims
        for name in operand_names(descriptor) if problem in examples else ():
            broadcast.operand = name
            assert f'data-key="{name} ' in broadcast.to_html()
        ElementTree.fromstring(broadcast.to_svg())


@pytest.mark.parametrize("line", ["--lnorm --flags=C 2x5", "--bnorm --flags=CHR ic2ih3"])
def test_the_steps_of_a_norms_gradient_add_up(explorer, line):
    explorer.value = pl.parse(line).replace(dir="BWD_D")
    steps = {stage.name: stage.value for stage in explorer.panels["post-ops"].value.stages}
    centred = steps["dy"] - steps["via the mean"] - steps["y"] * steps["via the variance"]
    expected = centred / (steps["variance"] + explorer.value.eps) ** 0.5
    assert steps["gradient"] == pytest.approx(expected, 1e-5)


def test_flags_direction_and_groups_have_controls(explorer):
    explorer.value, form = "--gnorm --flags=C g2ic8ih4", explorer._form
    control(form, "shift (H)").value = True
    control(form, "scale (C)").value = False
    form.fields["dir"].controls[0].value = "BWD_DW"
    form.fields["groups"].controls[0].value = "3"
    assert "must divide" in explorer.errors.message
    form.fields["groups"].controls[0].value = "4"
    assert explorer.value == pl.parse("--gnorm --dir=BWD_DW --flags=H g4ic8ih4")


def test_the_form_and_the_mask_both_choose_the_reduced_dims(explorer):
    explorer.value = "--reduction 2x6x3:2x6x1"
    control(explorer._form.reduced, "w").value = False
    assert "nothing is reduced" in explorer.errors.message
    control(explorer._form.reduced, "n").value = True
    explorer.panels["broadcast"].operand = "dst"
    click(explorer.panels["broadcast"], 1)
    assert (explorer.value.dims[1], explorer._form.reduced.value) == ((1, 1, 3), ("n", "c"))


@pytest.mark.parametrize(
    ("line", "count", "expected"),
    [
        ("--concat --stag=ab:ba 2x3:2x5", 3, "--concat --stag=ab:ba:ba 2x3:2x5:2x5"),
        ("--concat 2x3:2x5", 1, "--concat 2x3"),
        ("--sum --sdt=f32:s8 --scales=1:2 4", 3, "--sum --sdt=f32:s8:s8 --scales=1:2:2 4"),
        ("--sum --sdt=f32 4", 2, "--sum --sdt=f32:f32 4"),
        ("--sum 4", 99, "--sum 4"),
    ],
)
def test_the_number_of_sources_is_a_control(explorer, line, count, expected):
    explorer.value = line
    explorer._form.sources.value = str(count)
    assert explorer.value == pl.parse(expected)
    assert ("from 1 to 32" in explorer.errors.message) == (count == 99)


def test_another_driver_keeps_what_the_user_set_and_it_can_take(explorer):
    explorer.value = "--bnorm --dir=BWD_DW --dt=bf16 --tag=aBx8b --flags=C mb3ic12ih5"
    explorer._form.driver.value = "gnorm"
    kept = "--gnorm --dir=BWD_DW --dt=bf16 --tag=aBx8b:any --flags=C mb3g2ic12ih5"
    assert explorer.value == pl.parse(kept)
    explorer.value = example_of("binary")
    explorer._form.driver.value = "lnorm"
    assert explorer.value == example_of("lnorm")


@pytest.mark.parametrize("driver", PROBLEMS)
def test_all_sizes_pass_through_one(driver):
    explorer = pl.explore(example_of(driver), panels="problem broadcast")
    fields = [(each, each.value) for each in explorer._form.sizes.children]
    for each, size in *((each, 1) for each, _ in fields), *fields:
        each.value = str(size)
        assert "fault" not in " ".join(complaints(explorer))
    assert (explorer.value, complaints(explorer)) == (example_of(driver), [])


def test_a_batch_file_or_saved_results_open_or_name_the_cure(tmp_path):
    batch, saved = tmp_path / "my own.batch", tmp_path / "run.json"
    batch.write_text("--eltwise 2x3\n")
    assert pl.explore(str(batch), panels="layout").value == pl.parse("--eltwise 2x3")
    batch.write_text("--eltwise 2x3 4x5\n")
    with pytest.raises(pl.InvalidArguments, match="several problems") as refusal:
        pl.explore(batch)
    assert eval(str(refusal.value).partition("as in ")[2]).value == pl.parse("--eltwise 2x3")
    pl.bench("--eltwise 2", ["numpy"], times=1).save(saved)
    with pytest.raises(pl.InvalidArguments, match=r"Results\.load"):
        pl.explore(str(saved))
