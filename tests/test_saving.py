import csv
import errno
import os
import stat

import pytest

import primlab as pl
from tests.measure.made_up import results, row

ONE = results(row("--binary 8:8", 1))


@pytest.mark.parametrize("name", ["a.json", "a.csv"])
@pytest.mark.parametrize(
    ("mishap", "raised"),
    [
        (OSError(errno.ENOSPC, "No space"), pl.InvalidArguments),
        (KeyboardInterrupt, KeyboardInterrupt),
    ],
)
def test_a_save_that_fails_leaves_the_old_file(tmp_path, monkeypatch, name, mishap, raised):
    def fail(_):
        raise mishap

    (path := tmp_path / name).write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        ONE.save(path)
    assert ([*tmp_path.iterdir()], path.read_text()) == ([path], "old")


def test_a_save_keeps_links_and_permissions(tmp_path):
    (target := tmp_path / "target.json").write_text("old")
    target.chmod(0o640)
    (link := tmp_path / "link.json").symlink_to(target.name)
    ONE.save(link)
    assert link.is_symlink()
    assert (pl.Results.load(target), stat.S_IMODE(target.stat().st_mode)) == (ONE, 0o640)
    (usual := tmp_path / "usual").touch()
    ONE.save(new := tmp_path / "new.json")
    assert new.stat().st_mode == usual.stat().st_mode


def test_a_read_only_file_and_a_folder_are_not_replaced(tmp_path, monkeypatch):
    (tmp_path / "folder.json").mkdir()
    with pytest.raises(pl.InvalidArguments, match="not a plain file"):
        ONE.save(tmp_path / "folder.json")
    (path := tmp_path / "a.json").write_text("old")
    monkeypatch.setattr(os, "access", lambda *_: False)  # no mode holds root back
    with pytest.raises(pl.InvalidArguments, match="read-only"):
        ONE.save(path)
    assert path.read_text() == "old"


def test_no_format_is_written_over_another(tmp_path):
    ONE.save(saved := tmp_path / "run.json")
    for name in "link.html", "link.csv":
        (tmp_path / name).symlink_to(saved)
    for act, name in (ONE.report, "run.json"), (ONE.report, "link.html"), (ONE.save, "link.csv"):
        with pytest.raises(pl.InvalidArguments, match=r"end with \.html|a name for JSON"):
            act(tmp_path / name)
    assert pl.Results.load(saved) == ONE


@pytest.mark.parametrize("act", [ONE.save, pl.Results.load])
def test_a_path_that_names_nothing_is_refused(act):
    with pytest.raises(pl.InvalidArguments, match="~no-such-user is no home folder"):
        act("~no-such-user/a.json")
    with pytest.raises(pl.InvalidArguments, match="not the path"):
        act("a\0.json")


def test_line_ends_in_a_csv_cell_stay_in_it(tmp_path):
    notes = ["a\rb", "a\nb", "a\r\nb"]
    results(*(row("--binary 8:8", None, note=note) for note in notes)).save(tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(newline="") as file:
        assert [line["note"] for line in csv.DictReader(file)] == notes
