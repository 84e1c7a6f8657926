"""`primlab lab`: the notebooks in a working folder, opened in JupyterLab."""

import argparse
import contextlib
import re
from pathlib import Path

from primlab.errors import InvalidArguments
from primlab.saving import write
from primlab.words import counted

_PACKAGE = Path(__file__).parents[1]
# A wheel has the notebooks inside the package, and a checkout has them beside it.
NOTEBOOKS = (_PACKAGE if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent) / "notebooks"
FIRST_NOTEBOOK = "00_start_here.ipynb"
_SOLUTIONS = "solutions.ipynb"


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "primlab lab",
        description="Copy the notebooks to a working folder and open the first in JupyterLab.",
        epilog="Other flags go to JupyterLab, such as --port=9000 or --no-browser.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--notebook-dir",
        "--ServerApp.root_dir",
        type=Path,
        default="primlab-notebooks",
        metavar="FOLDER",
        help="the working folder; files in it are never overwritten (default: %(default)s)",
    )
    options, jupyter_flags = parser.parse_known_args(words)
    folder = options.notebook_dir.expanduser().resolve()
    copy_notebooks(folder)
    print(f"Your notebooks are in {folder}", flush=True)
    if lacking := _solved_in(NOTEBOOKS) - _solved_in(folder):
        cure = "rename it and run this again to get them"
        print(f"Its {_SOLUTIONS} lacks {counted(len(lacking), 'solution')}: {cure}.", flush=True)

    from jupyterlab.labapp import LabApp

    first = f"--LabApp.default_url=/lab/tree/{FIRST_NOTEBOOK}"
    LabApp.launch_instance([f"--ServerApp.root_dir={folder}", first, *jupyter_flags])
    return 0


def _solved_in(folder: Path) -> set[bytes]:
    """The exercises that a folder's solutions check, which an upgrade may have added to."""
    with contextlib.suppress(OSError):
        return set(re.findall(rb'check\(\\"([\w.]+)', (folder / _SOLUTIONS).read_bytes()))
    return set()


def copy_notebooks(folder: Path) -> None:
    """Add the packaged files that `folder` lacks."""
    try:
        for source in NOTEBOOKS.rglob("*"):
            relative = source.relative_to(NOTEBOOKS)
            is_hidden = any(part.startswith((".", "__")) for part in relative.parts)
            if source.is_file() and not is_hidden and not (folder / relative).exists():
                (folder / relative).parent.mkdir(parents=True, exist_ok=True)
                write(folder / relative, source.read_bytes())
    except OSError as error:
        raise InvalidArguments(
            f"cannot copy the notebooks to {folder}: {error.strerror}; "
            "choose another folder with --notebook-dir"
        ) from None
