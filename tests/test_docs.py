"""The examples in docstrings and in the manual give what they show."""

import doctest
import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from primlab.formats import harness
from primlab.ops import PROBLEMS

ROOT = Path(__file__).parents[1]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def with_examples(paths):
    chosen = [path for path in paths if re.search(r"^\s*>>> ", path.read_text("utf-8"), re.M)]
    return pytest.mark.parametrize("path", chosen, ids=[path.name for path in chosen])


@with_examples(sorted(ROOT.glob("primlab/**/*.py")))
def test_docstrings(path):
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    assert doctest.testmod(importlib.import_module(name), optionflags=FLAGS).failed == 0


@with_examples(PAGES)
def test_manual(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = re.sub(r"^```.*", "", path.read_text("utf-8"), flags=re.M)
    examples = doctest.DocTestParser().get_doctest(text, {}, path.name, str(path), 0)
    assert doctest.DocTestRunner(optionflags=FLAGS).run(examples).failed == 0


def test_the_manuals_commands_print_what_it_shows():
    text = (ROOT / "docs/command-line.md").read_text("utf-8")
    sessions = re.findall(r"```console\n\$ (?:(\w+)=(\w+) )?(.*?)\n(.*?)```", text, re.S)
    assert sessions
    for variable, value, command, shown in sessions:
        environment = os.environ | ({variable: value} if variable else {})
        printed = subprocess.check_output(
            [sys.executable, "-m", *command.split()], env=environment, text=True
        )
        assert doctest.OutputChecker().check_output(shown, printed, FLAGS), printed


def test_the_manual_names_every_option():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    flags = [option.flag for kind in PROBLEMS.values() for option in kind.options().values()]
    assert {*flags, *harness.SETTINGS, *harness.IGNORED} <= set(re.findall(r"--[\w-]+", manual))


def test_links_lead_to_files_and_the_readme_lists_every_page():
    links = {
        page: {
            (page.parent / target).resolve()
            for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
        }
        for page in PAGES
    }
    assert [target for targets in links.values() for target in targets if not target.exists()] == []
    assert {page.resolve() for page in PAGES[1:]} <= links[PAGES[0]]
