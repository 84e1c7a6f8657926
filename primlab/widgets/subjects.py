"""What the user has passed to `explore` or pasted into the line."""

import contextlib
import io
import itertools
import sys
from os import PathLike

from primlab.errors import InvalidArguments, PrimlabError, quoted
from primlab.interop.benchdnn.reader import parse, read_words
from primlab.interop.verbose.log import Log, read_verbose
from primlab.interop.verbose.reader import has_verbose_lines
from primlab.interop.verbose.sources import path_of
from primlab.measure.profiles.profile import Profile, is_saved_profile
from primlab.measure.results import Results
from primlab.memory.buffer import Memory
from primlab.memory.desc import MemoryDesc
from primlab.ops import drivers
from primlab.ops.problem import Problem
from primlab.views.layout.arrays import is_array, tensor_of_array
from primlab.views.layout.drawing import Tensor
from primlab.widgets.controls import LINE_BREAK


def opened(subject: object) -> object:
    """A saved profile, or a batch file's problem. Saved results would pass for a graph."""
    if (path := path_of(subject)) is None:
        return subject
    if is_saved_profile(path):
        return Profile.load(path)
    if path.suffix.lower() == ".batch":
        tasks = list(itertools.islice(read_words([f"--batch={path}"]), 2))
        if len(tasks) == 1:
            return tasks[0].problem
        whole = f'--batch="{path}"'
        raise InvalidArguments(
            f"{path.name} holds several problems, and the explorer shows one: "
            f"pass one of them, as in pl.explore(pl.parse_all({whole!r})[0])"
            if tasks
            else f"{path.name} holds no problem: give it a line such as --matmul 64x32:32x16"
        )
    if path.suffix.lower() == ".json" and _holds_results(path):
        raise InvalidArguments(
            f"{path.name} holds saved results: pl.Results.load({str(path)!r}) shows them, "
            "and pl.explore takes the repro of any of their rows"
        )
    return subject


def _holds_results(path: PathLike[str]) -> bool:
    with contextlib.suppress(PrimlabError):
        Results.load(path)
        return True
    return False


def is_graph(subject: object) -> bool:
    """Whether it is meant as a graph: one, its JSON text, or the path of a `.json` file."""
    if not isinstance(subject, str | PathLike):
        model = sys.modules.get("primlab.graph.model")  # no graph exists until this is loaded
        return model is not None and isinstance(subject, model.Graph)
    text = str(subject).strip("\ufeff \t\r\n")
    is_path = text.lower().endswith(".json") and "\n" not in text and text[0] != "-"
    return is_path or (text.startswith("{") and '"graph"' in text)


def tensor_of(subject: object) -> Tensor:
    if isinstance(subject, MemoryDesc):
        return Tensor(subject)
    if isinstance(subject, Memory):
        return Tensor(subject.md, memory=subject)
    if is_array(subject):
        return tensor_of_array(subject)
    raise InvalidArguments(
        f"cannot explore {quoted(subject)}: pass a problem, a benchdnn line, a MemoryDesc, "
        "a Memory, a graph, a profile, or a NumPy or PyTorch array"
    )


def is_log(subject: object) -> bool:
    """Whether it is meant as a log: one, its text, or a file by name, by path or open."""
    if isinstance(subject, str) and _is_log_text(subject):
        return True
    return isinstance(subject, Log | io.IOBase) or path_of(subject) is not None


def _is_log_text(text: str) -> bool:
    """Text with a benchdnn command in it is meant as that."""
    return has_verbose_lines(text) and not any(f"{flag} " in text for flag in drivers())


def problem_of_line(line: str) -> Problem:
    """The problem of a benchdnn line or of a verbose line, as a text field holds it."""
    line = line.replace(LINE_BREAK, "\n")
    if not _is_log_text(line):
        return parse(line)
    records = read_verbose(line).records
    if len(records) != 1:
        raise InvalidArguments(
            f"this holds {len(records)} whole verbose lines with a time: paste one, "
            "or pass the log to pl.explore"
        )
    if not (problem := records[0].problem):
        raise InvalidArguments(f"{records[0].call.notes[0]} pl.explore(line) draws its layouts.")
    return problem
