"""A primitive is one class pair and one line of registration: nothing else knows this one."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest

import primlab as pl
from primlab.cli import main
from primlab.measure import sweeps
from primlab.measure.chains.unfused import Unfused
from primlab.ops import PROBLEMS
from primlab.ops.arguments import tensor
from primlab.ops.changes import changes
from primlab.ops.descriptor import Descriptor
from primlab.ops.options import DTYPE, NUMBER, TAG, Option, per_tensor
from primlab.ops.problem import Problem
from tests.widgets.driving import complaints

LINE = "--lerp --ddt=bf16 --stag=aBc8b:acb --weight=0.25 --attr-post-ops=relu 2x3x4:1x3x4"
SOURCES = "src0", "src1"


@dataclass(frozen=True)
class LerpDescriptor(Descriptor):
    kind = "interpolation"
    post_op_kinds = ("eltwise",)

    weight: float = 0.5

    def compute(self, read, window):
        return read("src0", window) * (1 - self.weight) + read("src1", window) * self.weight


class Lerp(Problem):
    driver = "lerp"
    logged_as = ("interpolation",)
    shape_names = SOURCES
    example = "2x3:2x3"
    presets: ClassVar = {"A cross-fade": "--weight=0.75 1x3x8x8:1x3x8x8"}

    ddt = Option("--ddt", DTYPE, "f32", "dst type", basic=True, of=("dst",))
    stag = Option("--stag", per_tensor(TAG, *SOURCES), "abx", "layouts", basic=True, of=SOURCES)
    weight = Option("--weight", NUMBER, "0.5", "the share of src1", basic=True)

    def _describe(self, attributes):
        x, y = map(tensor, SOURCES, self.dims, ("f32", "f32"), self.stag)
        dst = tensor("dst", x.md.dims, self.ddt, "any", like=x.md)
        return LerpDescriptor((x, y, dst.as_output()), attributes, weight=self.weight)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(PROBLEMS, Lerp.driver, Lerp)


def test_it_parses_and_prints():
    assert pl.parse(f"$ ./benchdnn {LINE}").repro() == LINE
    assert [p.weight for p in pl.parse_all("--lerp --weight=0,1 2:2")] == [0, 1]
    assert "bf16" in pl.parse(LINE)._repr_html_()
    with pytest.raises(pl.InvalidArguments, match="--weight"):
        pl.parse("--lerp --wieght=1 2:2")


def test_a_descriptor_that_marks_no_output_is_told_how():
    own = pl.parse(LINE).describe()
    with pytest.raises(pl.InvalidArguments, match=r"dst\.as_output\(\)"):
        LerpDescriptor(own.tensors[:2], own.attributes, weight=0.5)


def test_it_runs_on_the_reference():
    pd = pl.create(LINE)
    assert (pd.impl, len(pd.rejected), pd.kind, pd.n_inputs) == ("ref", 2, "interpolation", 2)
    inputs = {"src0": np.full((2, 3, 4), 4), "src1": np.full((1, 3, 4), 8)}
    assert (pl.run(LINE, inputs)["dst"] == 5).all()


def test_its_log_reads_back(monkeypatch, capsys):
    monkeypatch.setenv("PRIMLAB_VERBOSE", "profile_exec")
    pl.run(LINE)
    log = pl.read_verbose(capsys.readouterr().out)
    assert [record.problem for record in log.records] == [pl.parse(LINE)]
    assert "interpolation +relu" in repr(log)


def test_it_is_timed_and_the_engines_that_lack_it_decline():
    rows = pl.bench(LINE, ["cpu", "numpy", "onednn"], times=1).rows
    assert [row.status for row in rows] == ["checked", "declined", "declined"]
    assert all("has no interpolation" in row.note for row in rows[1:])


def test_the_command_line_checks_it(capsys):
    assert main(["benchdnn", *LINE.split()]) == 0
    assert f"0:PASSED __REPRO: {LINE}" in capsys.readouterr().out


def test_its_variants_come_from_its_options():
    problem = pl.parse(LINE)
    texts = {change.text for change in changes(problem)}
    assert {"src1 tag acb → abx", "type bf16 → s8", "src1 expanded from 1x3x4 to 2x3x4"} <= texts
    assert [p.ddt for p in sweeps.over_types(problem)] == ["bf16", "f32", "f16", "u8"]
    assert ("axb", "any") in [p.stag for p in sweeps.over_layouts(problem)]
    assert list(pl.diff(problem, problem.replace(weight=1))) == [("weight", "0.25", "1")]
    assert Unfused(problem, "cpu").impl.startswith("ref + ")


def test_the_explorer_has_its_controls_and_draws_every_panel():
    explorer = pl.explore(LINE)
    explorer._form.fields["weight"].controls[0].value = "1"
    assert explorer.value.weight == 1
    explorer._form.preset.value = "A cross-fade"
    assert explorer.value.weight == 0.75
    for panel in explorer.panels.values():
        panel.show(explorer.value)
    assert "interpolation(src0, src1)" in explorer.panels["post-ops"].to_html()
    assert complaints(explorer) == []
    explorer.close()
