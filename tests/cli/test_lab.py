import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from jupyterlab.labapp import LabApp

from primlab.cli import lab, main

ROOT = Path(__file__).parents[2]
SHIPPED = ".py", ".js", ".css", ".txt", ".typed"


@pytest.fixture
def launches(monkeypatch, tmp_path):
    """The command lines that JupyterLab is started with, for two packaged notebooks."""
    packaged = tmp_path / "packaged"
    for name in lab.FIRST_NOTEBOOK, "solutions/01.ipynb", ".ipynb_checkpoints/old.ipynb":
        (packaged / name).parent.mkdir(parents=True, exist_ok=True)
        (packaged / name).write_text("packaged")
    calls = []
    monkeypatch.setattr(lab, "NOTEBOOKS", packaged)
    monkeypatch.setattr(LabApp, "launch_instance", calls.append)
    monkeypatch.chdir(tmp_path)
    return calls


def test_opens_the_first_notebook_and_passes_flags_on(launches, tmp_path):
    assert main(["lab", "--no-browser", "--port", "9000"]) == 0
    folder = (tmp_path / "primlab-notebooks").resolve()
    copied = {path.relative_to(folder).as_posix() for path in folder.rglob("*.ipynb")}
    assert copied == {"00_start_here.ipynb", "solutions/01.ipynb"}
    root, first = f"--ServerApp.root_dir={folder}", "/lab/tree/00_start_here.ipynb"
    assert launches == [[root, f"--LabApp.default_url={first}", "--no-browser", "--port", "9000"]]


def test_keeps_edits_and_restores_what_was_deleted(launches):
    main(["lab", "--notebook-dir", "my work"])
    edited, deleted = Path("my work", lab.FIRST_NOTEBOOK), Path("my work/solutions/01.ipynb")
    edited.write_text("mine")
    deleted.unlink()
    main(["lab", "--notebook-dir=my work"])
    assert (edited.read_text(), deleted.read_text()) == ("mine", "packaged")


def test_says_if_the_solutions_are_of_an_older_course_and_keeps_them(launches, capsys):
    shipped = (ROOT / "notebooks" / "solutions.ipynb").read_text(encoding="utf-8")
    (lab.NOTEBOOKS / "solutions.ipynb").write_text(shipped, encoding="utf-8")
    main(["lab"])
    assert "lacks" not in capsys.readouterr().out
    older = shipped.replace('check(\\"5a.1', "").replace('check(\\"7c.2', "")
    (own := Path("primlab-notebooks/solutions.ipynb")).write_text(older, encoding="utf-8")
    main(["lab"])
    assert "solutions.ipynb lacks 2 solutions" in capsys.readouterr().out
    assert own.read_text(encoding="utf-8") == older


def test_refuses_a_folder_that_cannot_be_made(launches, capsys):
    Path("taken").write_text("a file")
    assert main(["lab", "--notebook-dir=taken"]) == 2
    assert "choose another folder" in capsys.readouterr().err
    assert not launches


def test_the_wheel_holds_every_source_and_notebook(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = set(wheel.namelist())
    sources = (path for path in ROOT.glob("primlab/**/*.*") if path.suffix in SHIPPED)
    notebooks = ROOT.glob("notebooks/*.ipynb")
    assert {path.relative_to(ROOT).as_posix() for path in sources} <= names
    assert {f"primlab/notebooks/{path.name}" for path in notebooks} <= names
    assert {name.split("/")[0].split("-")[0] for name in names} == {"primlab"}
