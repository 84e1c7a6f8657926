"""From text as people paste it to the words that benchdnn would have been given."""

import functools
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from primlab.errors import InvalidArguments, quoted
from primlab.interop.benchdnn.harness import OTHER_DRIVERS
from primlab.interop.benchdnn.retired import MATMUL_DIMS, matmul_dims
from primlab.ops import PROBLEMS
from primlab.ops.entries import ENTRY

_SIZES = rf"(?:[0-9]+(?:[x:][0-9]+)*|(?:{ENTRY})++)"  # dims or entries
PROBLEM = re.compile(rf"{_SIZES}(?:_?n.*)?")  # then perhaps a name
PROBLEM_START = rf"(?:[0-9]+x[0-9]|(?:{ENTRY}){{2}}|ic[0-9])"  # not likely to be anything else
COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")  # as grep puts around what it found

# What word processors and chat programs make of plain characters.
_TYPOGRAPHY = str.maketrans("\u201c\u201d\u2018\u2019\u00a0\u2212", "\"\"'' -", "\ufeff\u200b")
_LONG_DASH = re.compile(r"(?<!\S)[\u2013\u2014]-?(?=[a-z])")
_TIMES_SIGN = re.compile(r"(?<=[0-9])\u00d7(?=[0-9])")
_WORD = re.compile(r"""(?:[^\s"'\\]+|\\?"[^"]*"|'[^']*'|\S)+""")
_CONTINUED = re.compile(r"(\\|(?<=\s)[`^])\s*$")  # sh, PowerShell and cmd
_SHELL_TAIL = re.compile(r"[|;&]|[0-9]?>")
_PERF_ROW = re.compile(r"\bperf,(cpu|gpu|onednn),")
_ROW_PROBLEM = re.compile(r'(?>(?:^|.*?,)(?=--))(.*?\s[^\s,"-][^\s,"]*+(?:"[^"]*")?)(?:,|\s*$)')
_ROW_TIMES = re.compile(
    rf'\s(?={PROBLEM_START})(?>{_SIZES})(?:_?n"[^"]*")?(?:,[0-9]++)++(?:\.|e-)[0-9]'
)
_INLINE_CODE = re.compile(r"`([^`]*)`")
_NEXT_COMMAND = re.compile(r"(?:;|&&?|\|\|)(?=[^;&|]*benchdnn(?:\.exe)?\s+-)")
_PROGRAM = re.compile(r"(.*[/\\])?benchdnn(\.exe)?")
_NAME = re.compile(r'((?<=[0-9])_?n"[^"\n]*")')
_QUOTE_MARKS = re.compile(r"^\s*(>+\s+)+")  # of a reply, or a shell's prompt for a continued line
_CHATTER = re.compile(
    r"\s*(```\w*\s*$|=[= ]|(onednn|dnnl|mkldnn)_verbose,|tests:[0-9]|total[ :]"
    r"|(Output template|Template entries):)"
)
_VARIABLE = re.compile(r"\s*(\$ +)?(export +|set +|\$env:)?[A-Z_][A-Z0-9_]* ?= ?\S*\s*")
_BATCH_LINE = re.compile(rf"\s*(--[a-z]|{PROBLEM_START})")
_PROGRESS = re.compile(r"\b(?:create|run): (--.*)")
_OUTPUT = re.compile(f"__REPRO:|{_PERF_ROW.pattern}|{_ROW_TIMES.pattern}|{_PROGRESS.pattern}")
_BENCHDNN_WORD = re.compile(rf"(?<!\S)(--[a-z_-]+=|{PROBLEM_START})|^[0-9:]+\s*$")
_LOG_LINE = re.compile(r"^(onednn|dnnl|mkldnn)_verbose,", re.MULTILINE)


def driver_flags() -> frozenset[str]:
    """Those of primlab's primitives, and benchdnn's others."""
    return _with_others(*PROBLEMS)


@functools.cache  # it is asked for on every line of a batch file
def _with_others(*drivers: str) -> frozenset[str]:
    return frozenset((*(f"--{name}" for name in drivers), *OTHER_DRIVERS))


class Line(NamedTuple):
    number: int
    words: list[str]
    is_command: bool  # a whole command or report, which owes nothing to the lines before it


def lines_of(text: str) -> Iterator[Line]:
    """The lines that hold benchdnn words, without prompts, log prefixes, quotes and comments."""
    parts = _NAME.split(COLOUR.sub("", text))
    parts[::2] = map(_plain_characters, parts[::2])
    lines = [
        (number, command)
        for number, line in _joined_lines("".join(parts))
        if not (_CHATTER.match(line) or _VARIABLE.fullmatch(line))
        for command in _commands(line)
    ]
    if _LOG_LINE.search(text) and not any(line.strip() for _, line in lines):
        raise InvalidArguments(
            "this is a verbose log, not benchdnn text: read it with read_verbose or primlab verbose"
        )
    if any(_OUTPUT.search(line) for _, line in lines):
        return _reported(lines)
    return (_typed(number, line) for number, line in lines)


def _plain_characters(text: str) -> str:
    return _TIMES_SIGN.sub("x", _LONG_DASH.sub("--", text.translate(_TYPOGRAPHY)))


def _commands(line: str) -> list[str]:
    """The commands of a line that chains several, or that quotes them in a sentence."""
    is_prose = "`" in line.partition("--")[0]
    parts = _INLINE_CODE.findall(line) if is_prose else _NEXT_COMMAND.split(line)
    return [part for part in parts if "--" in part] or [line]


def _typed(number: int, line: str) -> Line:
    words = _words(line)
    start = _command_start(words)
    return Line(number, words[start:], start > 0)


def _reported(lines: Iterable[tuple[int, str]]) -> Iterator[Line]:
    """The problems in benchdnn's output, each once, though the command and a summary repeat it."""
    command: list[Line] = []  # the last one, until a report shows what it ran
    begun: dict[tuple[str, ...], Line] = {}  # problems with no report yet, as after a crash
    seen: set[str] = set()
    checked: list[str] = []
    for number, line in lines:
        progress, row = _PROGRESS.search(line), _row_words(line)
        if progress or row or "__REPRO:" in line:
            words = row or _words(progress[1] if progress else line.partition("__REPRO:")[2])
            yield from (typed for typed in command if not _may_come_from(words, typed.words))
            command, report = [], Line(number, words, True)
            if progress:
                begun[_after_driver(words)] = report
                continue
            begun.pop(_after_driver(words), None)
            if words != checked if row else line not in seen:  # a checked run reports itself twice
                yield report
            seen.add(line)
            checked = [] if row else words
        elif _PERF_ROW.search(line):
            if not command and not begun and not checked:
                _warn_of_unread(number, line, "a performance row needs the field %prb%")
        elif driver_flags() & set(line.split()):
            yield from (*command, *begun.values())
            command, begun, seen = [_typed(number, line)._replace(is_command=True)], {}, set()
        elif _BATCH_LINE.match(line) or MATMUL_DIMS.match(line.strip()):
            yield from command
            yield _typed(number, line)
            command = []
        elif _BENCHDNN_WORD.search(line):
            _warn_of_unread(number, line, "if it belongs to the line before, join the two")
    yield from (*command, *begun.values())


def _warn_of_unread(number: int, line: str, advice: str) -> None:
    warnings.warn(f"line {number} is not read, {quoted(line.strip())}: {advice}", stacklevel=2)


def _row_words(line: str) -> list[str]:
    """The problem in a performance row, if it is one and has a problem."""
    if not (_PERF_ROW.search(line) or _ROW_TIMES.search(line)):
        return []
    found = _ROW_PROBLEM.match(line.strip())
    words = _words(found[1] if found else "--" + line.partition(",--")[2])
    return words if driver_flags() & set(words) else []


def _after_driver(words: list[str]) -> tuple[str, ...]:
    flags = driver_flags()
    return tuple(words[next((place for place, w in enumerate(words) if w in flags), 0) :])


def _may_come_from(report: list[str], command: list[str]) -> bool:
    """Whether a report can be of this command, and not of one that was left out."""
    if _after_driver(command)[:1] != _after_driver(report)[:1]:
        return False
    ours, theirs = (
        {_landmark(word) for word in words if not word.startswith("-")}
        for words in (command, report)
    )
    return bool(ours & theirs) or any(word.startswith(("--batch=", "--mb=")) for word in command)


def _landmark(word: str) -> str:
    """A part of a problem word that benchdnn prints as it was typed: the first shape, or `ic`."""
    sizes = matmul_dims(word).partition("n")[0]
    channels = re.search("ic[0-9]+", sizes)
    return channels[0] if channels else re.split("[:_]", sizes)[0]


def _is_surely_problem(word: str) -> bool:
    return bool(PROBLEM.fullmatch(word)) and ("x" in word or "ic" in word)


def _joined_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each logical line, and the number of its first part."""
    parts: list[str] = []
    first = 1
    for number, line in enumerate(text.splitlines(), 1):
        line = _without_comment(_QUOTE_MARKS.sub(" ", line))
        continued = _CONTINUED.search(line)
        line = line[: continued.start()] if continued else line
        if not parts:
            first, parts = number, [line]
        elif _splits_a_value(parts[-1], line):
            parts[-1:] = parts[-1].rstrip(), line.lstrip()
        else:
            parts += " ", line
        if not continued:
            yield first, "".join(parts)
            parts = []
    if parts:
        yield first, "".join(parts)


def _splits_a_value(before: str, after: str) -> bool:
    """Whether a continuation falls inside an option's value, as it does in batch files."""
    end, start = before.rstrip()[-1:], after.split()[:1]
    if not (end and start) or start[0].startswith("--"):
        return False
    unspaced = not (before[-1].isspace() or after[0].isspace())
    is_problem = _is_surely_problem(start[0])
    return unspaced or end == "," or start[0][0] in ",+" or (end in "=+:" and not is_problem)


def _without_comment(line: str) -> str:
    if "#" in line and not re.match(r"\s*#\s*\S*benchdnn\s+--", line):  # the latter: root's prompt
        for word in _WORD.finditer(line):
            if word[0].startswith("#"):
                return line[: word.start()]
    return line


def _words(line: str) -> list[str]:
    line = line.strip().strip("`")
    if re.fullmatch(r"""(["'])\S+\s.*\1""", line) and line.count(line[0]) == 2:
        line = line[1:-1]
    words: list[str] = []
    for word in _WORD.findall(line):
        if words and _SHELL_TAIL.match(word) and any(w.startswith("--") for w in words):
            break
        words.append(_unquoted(word.removesuffix(";")))
    return words


def _unquoted(word: str) -> str:
    if '"' not in word and "'" not in word:
        return word
    if (name := re.fullmatch(rf'({_SIZES}_?n)"([^"]*)"', word)) and not name[2].endswith("\\"):
        return name[1] + name[2]
    plain = re.sub(r"""\\?"([^"]*?)\\?"|'([^']*)'""", lambda m: m[1] or m[2] or "", word)
    if plain.count('"') % 2:
        raise InvalidArguments(f"{quoted(word)} opens a quote that is never closed")
    return plain.replace('"', "")


def _command_start(words: list[str]) -> int:
    """How many words are a prompt, a log prefix, variables or the program's path."""
    flags = driver_flags()
    driver = next((place for place, word in enumerate(words) if word in flags), len(words))
    for place in reversed(range(driver)):
        if _PROGRAM.fullmatch(words[place]) and not words[place].startswith("--"):
            return place + 1
    if driver == len(words) or _is_surely_problem(words[0]):
        return 0
    return next(place for place, word in enumerate(words) if re.match(r"--|-v[0-9]+$", word))
