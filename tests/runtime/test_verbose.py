import pytest

import primlab as pl
from primlab.runtime import verbose

LINE = "--binary --impl=ref 2x3:1x3"


@pytest.mark.parametrize(
    ("level", "operations"),
    [
        ("", set()),
        ("0", set()),
        ("1", {"create", "exec"}),
        ("dispatch", {"create:dispatch"}),
        ("profile_exec,dispatch", {"create:dispatch", "exec"}),
        ("all", {"create:dispatch", "create", "exec"}),
    ],
)
def test_each_level_prints_its_lines(monkeypatch, capsys, level, operations):
    monkeypatch.setenv("PRIMLAB_VERBOSE", level)
    pl.run(LINE)
    with pytest.raises(pl.Unimplemented):
        pl.create("--binary --impl=jit,gemm 2x3:1x3")
    lines = [line.split(",") for line in capsys.readouterr().out.splitlines()]
    lines = [fields for fields in lines if "info" not in fields[:4]]
    assert all(fields[:3] == ["onednn_verbose", "v1", "primitive"] for fields in lines)
    assert {fields[3].partition(":cache")[0] for fields in lines} == operations
    for fields in lines:
        assert len(fields) == (15 if fields[3] == "create:dispatch" else 13)


def test_every_execution_prints_its_time(monkeypatch, capsys):
    monkeypatch.setenv("PRIMLAB_VERBOSE", "1")
    job = pl.prepare(LINE)
    capsys.readouterr()
    job()
    job()
    lines = [line.rsplit(",", 2) for line in capsys.readouterr().out.splitlines()]
    assert [(dims, float(ms) > 0) for _, dims, ms in lines] == [("2x3:1x3", True)] * 2


def test_when_off_a_launch_is_not_wrapped():
    assert verbose.traced("cpu", "ref", pl.parse(LINE).describe(), print) is print


def test_a_misspelt_level_is_refused(monkeypatch):
    monkeypatch.setenv("PRIMLAB_VERBOSE", "dispach")
    with pytest.raises(pl.InvalidArguments, match=r"PRIMLAB_VERBOSE.*did you mean dispatch"):
        pl.run(LINE)
