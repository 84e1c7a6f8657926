"""benchdnn command lines and batch files, read into problems.

An option holds for every problem after it, until it is set again or `--reset`. A comma list
multiplies the problems. A driver flag, or a pasted command, starts afresh.
"""

import itertools
import math
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from primlab.attributes.text import parse_integer
from primlab.errors import InvalidArguments, PrimlabError, Unimplemented, about, quoted, unknown
from primlab.interop.benchdnn import harness, retired
from primlab.interop.benchdnn.harness import Harness
from primlab.interop.benchdnn.pasted import PROBLEM, PROBLEM_START, Line, driver_flags, lines_of
from primlab.memory.dims import Dims
from primlab.ops import drivers
from primlab.ops.problem import Problem, checked_name

MAX_PROBLEMS = 1_000_000
MAX_BATCH_DEPTH = 32
MAX_BATCH_READS = 10_000
MAX_TEXT = 64 << 20  # characters in all, batch files included

_FILTERS = {"--impl": "skip_impl", "--skip-impl": "impl"}  # setting one clears the other
_DIMS_WORD = re.compile(rf"(?<!\S){PROBLEM_START}")
_LASTING = (*harness.SETTINGS, "--global-")  # these outlive a driver flag


class Task(NamedTuple):
    problem: Problem
    harness: Harness


class _Family(NamedTuple):
    """One dims word with the options in force: a problem for each combination of their values."""

    kind: type[Problem]
    dims: tuple[Dims, ...]
    name: str
    values: dict[str, list[Any]]
    pattern: re.Pattern[str] | None
    harness: Harness

    def tasks(self) -> Iterator[Task]:
        options = self.kind.options()
        dependent = [
            (key, options[options[key].needs]) for key in self.values if options[key].needs
        ]
        for combination in itertools.product(*self.values.values()):
            values = dict(zip(self.values, combination, strict=True))
            idle = (key for key, on in dependent if values.get(on.name, on.default) == on.default)
            if any(values[key] != self.values[key][0] for key in idle):
                continue  # an option that means nothing does not multiply the problems
            problem = self.kind._from_parsed(self.dims, self.name, values)
            if self.pattern is None or self.pattern.search(problem.repro()):
                yield Task(problem, self.harness)


class _Reader:
    """The state that benchdnn keeps as it goes through its words."""

    def __init__(self) -> None:
        self.families: list[_Family] = []
        self.drivers = drivers()
        self.kind: type[Problem] | None = None
        self.harness = Harness()
        self.values: dict[str, list[Any]] = {}
        self.global_values: dict[str, list[Any]] = {}
        self.pattern: re.Pattern[str] | None = None
        self.minibatches = [0]  # each replaces the first dim, unless it is 0
        self.unused: list[str] = []  # options that no problem has followed yet
        self.open_files: list[Path] = []
        self.files: dict[Path, tuple[str, list[Line]]] = {}
        self.problem_count = self.dims_words = self.batch_reads = self.text_size = 0

    def read(self, lines: Iterable[Line]) -> None:
        outer = self.harness, self.global_values  # what was set before a batch file holds in it
        for number, words, is_command in lines:
            if is_command:
                self._warn_of_unused(self.unused)
                self.harness, self.global_values = outer
                self._reset()
            try:
                self._read_line(_drivers_first(words, has_driver=self.kind is not None))
            except PrimlabError:
                if not self.open_files and number == 1:
                    raise
                place = f"{self.open_files[-1].name}, " if self.open_files else ""
                with about(f"{place}line {number}"):
                    raise

    def finish(self) -> Iterator[Task]:
        self._warn_of_unused(self.unused)
        return (task for family in self.families for task in family.tasks())

    def count_text(self, size: int) -> None:
        self.text_size += size
        if self.text_size > MAX_TEXT:
            raise InvalidArguments(f"more than {MAX_TEXT >> 20} MiB of text: read it in parts")

    def count_dims(self, text: str) -> None:
        """Refuse a text with too many problems at a glance: reading them one by one takes long."""
        self.dims_words += _DIMS_WORD.subn("", text)[1]
        _check_count(self.dims_words)

    def _warn_of_unused(self, words: list[str]) -> None:
        if words:
            warnings.warn(
                f"no problem follows {' '.join(words)}, so it applies to nothing: "
                "options go after the driver and before the dims",
                stacklevel=2,
            )
        self.unused = []

    def _reset(self) -> None:
        self.values, self.pattern, self.minibatches = {}, None, [0]

    def _read_line(self, words: list[str]) -> None:
        for word in words:
            try:
                self._read_word(word)
            except InvalidArguments as error:
                if not PROBLEM.fullmatch(word) and os.path.isfile(word):
                    raise InvalidArguments(
                        f"{quoted(word, 200)} is a file: put --batch= in front of its name"
                    ) from None
                driver = self.kind.driver if self.kind else ""
                raise retired.refusal(word, words, driver) or error from None

    def _read_word(self, word: str) -> None:
        flag, has_value, text = word.partition("=")
        if not word.startswith("-") or re.match(r"-[0-9]", word):
            self._add_problem(word)
        elif word in self.drivers:
            self._warn_of_unused([w for w in self.unused if not w.startswith(_LASTING)])
            self.kind = self.drivers[word]
            self._reset()
        elif word == "--reset":
            self.unused = []
            self._reset()
        elif flag in harness.IGNORED or harness.VERBOSITY.fullmatch(word) or word in retired.EMPTY:
            return
        elif flag in harness.LACKING:
            if text or not has_value:
                raise Unimplemented(f"primlab lacks {flag}, which is for {harness.LACKING[flag]}")
        elif flag not in self._flags():
            raise self._unknown_flag(flag)
        elif not has_value:
            raise InvalidArguments(f"{flag} needs a value, joined with = and no space: {flag}=...")
        elif flag in harness.SETTINGS:
            self.harness = self.harness.with_flag(flag, text)
            self.unused.append(word)
        elif flag == "--batch":
            self._read_batch(text)
        else:
            self._set_option(flag, text)
            self.unused += [word] if text and not self.open_files else []

    def _flags(self) -> list[str]:
        options = (o for o in (self.kind or Problem).options().values() if not o.is_entry)
        own = [flag for option in options for flag in (option.flag, *option.aliases)]
        own += ["--mb"] * (self.kind or Problem).takes_minibatch
        return [
            *own,
            *harness.SETTINGS,
            "--batch",
            "--match",
            "--global-impl",
            "--global-skip-impl",
        ]

    def _unknown_flag(self, flag: str) -> PrimlabError:
        known = ", ".join(self.drivers)
        if flag in harness.OTHER_DRIVERS:
            hint = harness.OTHER_DRIVERS[flag]
            return Unimplemented(f"primlab has no {flag} driver, only {known}; {hint}".rstrip("; "))
        if self.kind is None:
            return unknown("driver", flag, self.drivers)
        return unknown(
            f"--{self.kind.driver} option", flag, [*self._flags(), "--reset", *self.drivers]
        )

    def _set_option(self, flag: str, text: str) -> None:
        if flag == "--match":
            try:
                self.pattern = re.compile(text)
            except (re.error, OverflowError) as error:
                raise InvalidArguments(f"--match: {quoted(text)} is no pattern: {error}") from None
            return
        if flag == "--mb":
            with about(flag):
                self.minibatches = [parse_integer(item or "0") for item in text.split(",")]
            return
        is_global, flag = flag.startswith("--global-"), flag.replace("--global-", "--")
        options = (self.kind or Problem).options().values()
        option = next(option for option in options if flag in (option.flag, *option.aliases))
        items = text.split(",") if option.takes_list else [text]
        _check_count(len(items))
        parsed = {item: option.parse(item) for item in dict.fromkeys(items)}
        changes = {option.name: [parsed[item] for item in items]}
        if flag in _FILTERS:
            changes[_FILTERS[flag]] = [()]
        if is_global:
            self.global_values = self.global_values | changes
        else:
            self.values = self.values | changes

    def _add_problem(self, word: str) -> None:
        if self.kind is None and PROBLEM.fullmatch(word):
            raise InvalidArguments(f"{quoted(word)} needs a driver: {', '.join(self.drivers)}")
        if self.kind is None:
            example = "--matmul 2x3:3x4"
            raise InvalidArguments(f"{quoted(word)} is neither an option nor dims like {example}")
        is_matmul = self.kind.driver == "matmul"
        shapes, entries, name = self.kind._read_word(
            retired.matmul_dims(word) if is_matmul else word
        )
        first, *others = self.kind._checked_shapes(shapes)
        chosen = self.values | self.global_values | {key: [value] for key, value in entries.items()}
        values = {key: chosen[key] for key in self.kind.options() if key in chosen}
        self.problem_count += math.prod(map(len, values.values())) * len(self.minibatches)
        _check_count(self.problem_count)
        name = checked_name(name)
        for size in self.minibatches:
            dims = ((size or first[0], *first[1:]), *others)
            self.families.append(_Family(self.kind, dims, name, values, self.pattern, self.harness))
        self.unused = []

    def _read_batch(self, name: str) -> None:
        path = self._find_batch(name)
        self.batch_reads += 1
        if path in self.open_files:
            chain = " -> ".join(file.name for file in (*self.open_files, path))
            raise InvalidArguments(f"the batch files form a cycle: {chain}")
        if len(self.open_files) >= MAX_BATCH_DEPTH or self.batch_reads > MAX_BATCH_READS:
            raise InvalidArguments(
                f"batch files may nest {MAX_BATCH_DEPTH} deep and be read {MAX_BATCH_READS} times"
            )
        self.count_text(path.stat().st_size)
        with about(path.name):
            text, lines = self.files.get(path) or (_read_text(path), [])
            self.count_dims(text)
            lines = lines or list(lines_of(text))
        self.files[path] = text, lines
        self.open_files.append(path)
        self.unused = [word for word in self.unused if not word.startswith(_LASTING)]
        try:
            self.read(lines)
        finally:
            self.open_files.pop()
        self.unused = []

    def _find_batch(self, name: str) -> Path:
        folders = [*(file.parent for file in reversed(self.open_files)), Path.cwd()]
        for folder in folders:
            if os.path.isfile(path := folder / os.path.expanduser(name)):
                return path.resolve()
        raise InvalidArguments(
            f"--batch: there is no file {quoted(name, 200)} in {folders[0]}: "
            "check its path, and put it in quotes if it has spaces"
        )


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidArguments("it is not UTF-8 text: save it as UTF-8") from None
    except OSError as error:
        raise InvalidArguments(f"it cannot be read: {error.strerror}") from None


def _check_count(count: int) -> None:
    if count > MAX_PROBLEMS:
        raise InvalidArguments(
            f"the text holds more than {MAX_PROBLEMS:,} problems: split it, or shorten its lists"
        )


def _drivers_first(words: list[str], has_driver: bool) -> list[str]:
    """Move each driver flag in front of the options that lead up to it."""
    ordered: list[str] = []
    flags = driver_flags()
    start = 0  # of the options since the last problem
    for word in words:
        if word in flags:
            ordered.insert(start if has_driver else 0, word)
            has_driver, start = True, start + 1
        else:
            ordered.append(word)
            if not word.startswith("-") or word.startswith("--batch="):
                start = len(ordered)
    return ordered


def read_words(words: list[str]) -> Iterator[Task]:
    """The tasks of a command line that a shell has already split."""
    if len(words) == 1 and not words[0].startswith("--batch="):  # perhaps a whole line in quotes
        return _read_tasks(words[0])
    reader = _Reader()
    plain = [word.replace('"', "") if PROBLEM.fullmatch(word) else word for word in words]
    reader.read([Line(1, plain, False)])
    return reader.finish()


def _read_tasks(text: str) -> Iterator[Task]:
    if not isinstance(text, str):
        raise InvalidArguments(
            f"{quoted(text)} is not text: give a benchdnn line, or for a file --batch=FILE"
        )
    reader = _Reader()
    reader.count_text(len(text))
    reader.count_dims(text)
    reader.read(lines_of(text))
    return reader.finish()


def parse_all(text: str) -> list[Problem]:
    """Every problem in benchdnn text: comma lists, several dims, `--reset`, `--batch=FILE`.

    >>> parse_all("$ ./benchdnn --binary --alg=min,max 8:1  # two problems")
    [Binary((8,), (1,), alg='min'), Binary((8,), (1,), alg='max')]

    Only syntax is checked. Like `parse`, it takes text as it is pasted: with prompts, log prefixes,
    variables, the program's path, quotes, continuations and comments, or benchdnn's output with its
    `__REPRO:` lines and perf rows. It warns of options that no problem follows.
    """
    return [task.problem for task in _read_tasks(text)]


def parse(text: str) -> Problem:
    """The one problem in a benchdnn line, such as `--matmul --dt=bf16 64x32:32x16`."""
    tasks = list(itertools.islice(_read_tasks(text), 2))
    if not tasks:
        raise InvalidArguments(
            f"{quoted(text)} holds no problem: give a driver and dims, as in --matmul 64x32:32x16"
        )
    if len(tasks) > 1:
        raise InvalidArguments(
            f"{quoted(text)} holds several problems: keep one, or read them with parse_all"
        )
    return tasks[0].problem


def as_problem(problem: Problem | str) -> Problem:
    """Wherever a problem is taken, its line is too."""
    return problem if isinstance(problem, Problem) else parse(problem)
