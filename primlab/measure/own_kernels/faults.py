"""What went wrong in a user's kernel, in one sentence that starts with their line."""

import contextlib
import functools
import linecache
import re
import sysconfig
import traceback
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

from primlab.cancel import Cancelled
from primlab.errors import InvalidArguments, Unimplemented

_LIBRARIES = [sysconfig.get_path(kind) for kind in ("purelib", "platlib", "stdlib")]
_LIBRARIES.append(str(Path(__file__).parents[2]))
_PLACE = re.compile(r'File "(.+)", line (\d+)')
_NO_IMPLEMENTATION = re.compile(r"No implementation of function .*\s+>>> (.*)")
_PLAIN_WORDS = {
    r"Untyped global name '(\w+)': .*": r"numba cannot use \1: a kernel sees only numbers, tuples, "
    "arrays and jitted functions",
    r"(?:static_)?getitem\((.*)\)": r"these cannot be an array and its index: \1",
    r"(?:static_)?setitem\((.*)\)": r"these cannot be an array, its index and a new value: \1",
    r".*(NRT required|_array_allocate).*": "a CUDA "
    "kernel cannot make an array or a list: work on elements, or use cuda.local.array",
    r"Literal\[(\w+)\]\(.*?\)": r"\1",
    r"'(\w+)\.\d+'": r"'\1'",  # numba numbers the versions of a variable
    r",? defined at .*|\. Raised from .*": "",
}
_REFUSALS = {"NumbaError", "UnsupportedBytecodeError"}  # by name: numba-cuda has its own
_HEADINGS = "Failed in ", "- Resolution failure"
_LONGEST = 300  # characters
_home = ContextVar("home", default="")


class KernelFailed(InvalidArguments):
    """A kernel of the user's did not compile, or did not run to its end."""

    status = "failed"  # of its row


class ChangedInput(KernelFailed):
    """It ran, but what it left cannot be checked."""

    status = "wrong"


class NotCompiled(KernelFailed):
    """numba refused it."""


@contextlib.contextmanager
def blaming(file: str = "") -> Iterator[None]:
    """Any exception inside is a fault of the user's kernel, which was defined in `file`."""
    token = _home.set(file)
    try:
        yield
    except (Cancelled, KernelFailed, Unimplemented):
        raise
    except (Exception, SystemExit) as error:
        if _REFUSALS & {kind.__name__ for kind in type(error).__mro__}:
            raise NotCompiled(_from_numba(error)) from None
        raise KernelFailed(_from_python(error)) from error
    finally:
        _home.reset(token)


def without_comment(line: str) -> str:
    return line.strip().partition("  #")[0].strip()


def at(file: str, line: int, what: str) -> str:
    text = without_comment(linecache.getline(file, line))
    return f"line {line}{f' ({text})' * bool(text)}: {what}"


def line_in(message: str, source: str) -> int:
    """The line of `source` that a message names and quotes, or 0."""
    lines = dict(enumerate(source.split("\n"), 1))
    named = map(int, re.findall(r"\bline (\d+) ", message))
    return next((n for n in named if n in lines and without_comment(lines[n]) in message), 0)


@functools.cache
def is_installed(file: str) -> bool:
    return not file.startswith("<") and any(map(Path(file).resolve().is_relative_to, _LIBRARIES))


def is_users(file: str) -> bool:
    """`exec` and `python -c` call their code `<string>`, and so does numba what it generates."""
    if file.startswith("<"):
        return file == _home.get() or (file in linecache.cache and not file.startswith("<preamble"))
    return not is_installed(file)


def _from_python(error: BaseException) -> str:
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    text = "; ".join([str(error), *getattr(error, "__notes__", ())])
    if isinstance(error, SyntaxError):
        places, text = [*places, (error.filename or "", error.lineno)], error.msg
    what = f"{type(error).__name__}: {text}".removesuffix(": ")[:_LONGEST]
    what = re.sub(r"^KeyError: <ufunc '(\w+)'>", r"numba has no np.\1 here: try math's", what)
    places = [*reversed(places), *_being_compiled(error)]
    return next((at(f, n, what) for f, n in places if n and is_users(f)), what)


def _being_compiled(error: BaseException) -> list[tuple[str, int]]:
    """The statements that numba was at, innermost first. numba-cuda's errors often name none."""
    frames = [frame.f_locals for frame, _ in traceback.walk_tb(error.__traceback__)]
    holders = [own.get(name) for own in reversed(frames) for name in ("inst", "self")]
    locs = [
        getattr(own, "loc", None) for own in holders if type(own).__module__.startswith("numba")
    ]
    return [(loc.filename, loc.line) for loc in locs if loc and type(loc).__name__ == "Loc"]


def _from_numba(error: BaseException) -> str:
    """It starts with the innermost cause and place. The rest is about numba's own workings."""
    message = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    lines = (line.strip() for line in message.splitlines())
    what = next((line for line in lines if line and not line.startswith(_HEADINGS)), "")
    if call := _NO_IMPLEMENTATION.match(message, message.find(what)):
        what = call[1] if "etitem(" in call[1] else f"numba has no {call[1]}"
        if re.search(r"Function\(<function (shared|local)\.array", message):
            what = "its shape must be a constant, and its dtype one such as float32"
    for pattern, words in _PLAIN_WORDS.items():
        what = re.sub(pattern, words, what)
    places = [*_PLACE.findall(message), *re.findall(r"(?: at| from) (.+) \((\d+)\)", message)]
    if loc := getattr(error, "loc", None):
        places.append((loc.filename, loc.line))
    what, places = what[:_LONGEST], [*places, *_being_compiled(error)]
    return next((at(file, int(n), what) for file, n in places if is_users(file)), what)
